// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "scenes.hpp"

// The setting of the connection manager's exact tests.
namespace rdmadev::test {

inline constexpr uint16_t kService = 7471;
inline constexpr uint16_t kClientPort = 50'000;
inline constexpr uint32_t kPeerId = 0xa1b2c3d4;
inline constexpr uint32_t kPeerPsn = 0xfedcba; ///< In its REQ or REP, so the device sends with it.
inline constexpr uint64_t kPeerGuid = 0x1112131415161718;
inline constexpr uint64_t kPeerTransaction = 0x2122232425262728;

inline constexpr Nanos kCmTimeout = 5s;
inline constexpr Nanos kTimewait = 60s;

/// How far the device has come.
enum class Stage : uint8_t {
    kReqSent,
    kRepUnpolled,
    kClient, ///< Established.
    kListening,
    kReqUnpolled,
    kReqPolled,
    kRefused,
    kRepSent,
    kServer, ///< Established.
    kDreqSent,
    kEnded,
};

/// Such as "REQUEST" or "FAILED REJECTED 28".
std::string summary(const rdmadev_cm_event &event);

Bytes private_data(const rdmadev_cm_event &event);

/// Valid while @p data lives.
rdmadev_cm_param carrying(const Bytes &data, rdmadev_cm_param param = {});

rdmadev_address address_of(const Address &host, uint16_t port = kService);

/// The option that spares a device from asking for a host's MAC.
std::string knowing(const Address &host);

/// A real device with one QP, whose peer's connection manager is the test.
class Negotiation {
public:
    /// The device knows the peer's MAC, unless the settings ask for ARP.
    explicit Negotiation(const Settings &chosen = {});
    /// What led there has been heard, and the events on the way have been taken.
    explicit Negotiation(Stage stage, const Settings &chosen = {});
    ~Negotiation();

    void connect(const rdmadev_cm_param &param = {});
    void lookup(const rdmadev_cm_param &param = {});
    void listen(uint16_t port = kService, uint32_t backlog = 0);
    /// These answer the latest REQUEST.
    void accept(const rdmadev_cm_param &param = {}, Side *onto = nullptr);
    void reject(const Bytes &data = {});

    /// As the peer would send it now, with the ids that it has heard.
    [[nodiscard]] Mad message(Cm kind) const;
    [[nodiscard]] Mad refusal(uint16_t reason, Answers answers) const;
    [[nodiscard]] Packet addressed(const Mad &mad) const;

    /// Lets the device do all it can, without time passing.
    void deliver(const Packet &packet);
    void say(const Mad &mad) { deliver(addressed(mad)); }
    void say(Cm kind) { say(message(kind)); }

    /// The frames with datagrams since the last call. The latest is then in `last`.
    std::vector<Frame> hear();
    /// The same, as "REJ 10 of REQ, DREQ".
    std::string heard();
    /// The events that wait now. The latest is then in `event`.
    std::string events();
    /// events(), then heard(), then the QP's state: "ESTABLISHED; RTU; RTS".
    std::string outcome();
    /// Lets time pass until there is an event.
    std::string next_event();

    Settings settings;
    Network net;
    Node node;
    Side side;
    Listener listener;

    Mad last{Cm::kReq};
    rdmadev_cm_event event{};
    uint32_t own_id = 0;
    uint32_t peer_id = kPeerId;
    uint64_t transaction = kPeerTransaction;

private:
    void reach_as_client(Stage stage);
    void reach_as_server(Stage stage);

    bool is_client_ = false;
    rdmadev_request *request_ = nullptr; ///< Refused in the end, unless it was answered.
    size_t frames_heard_ = 0;
};

} // namespace rdmadev::test

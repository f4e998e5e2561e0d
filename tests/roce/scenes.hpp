// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "network.hpp"
#include "support/pattern.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <vector>

// The two settings of the exact tests: a device and a peer played by the test, and two devices.
namespace rdmadev::test {

using namespace std::chrono_literals;

inline constexpr Address kOwn{{2, 0, 0, 0, 0, 1}, ipv4(0xc0000201)};
inline constexpr Address kPeer{{2, 0, 0, 0, 0, 2}, ipv4(0xc0000202)};
inline constexpr Address kStranger{{2, 0, 0, 0, 0, 3}, ipv4(0xc0000203)};

/// The hosts of one subnet.
struct Subnet {
    const char *name;
    Address own;
    Address peer;
    Address stranger;
    Ip beyond; ///< In another subnet.
};

inline constexpr Subnet kIpv4{"IPv4", kOwn, kPeer, kStranger, ipv4(0xc6336407)};
inline constexpr Subnet kIpv6{"IPv6",
                              {kOwn.mac, {0x20010db800000001, 0x1122334455667701}},
                              {kPeer.mac, {0x20010db800000001, 0x8899aabbccddee02}},
                              {kStranger.mac, {0x20010db800000001, 3}},
                              {0x20010db800000002, 7}};

inline void PrintTo(const Subnet &subnet, std::ostream *out)
{
    *out << subnet.name;
}

inline constexpr uint32_t kPeerQp = 0xabcdef;
inline constexpr Remote kPeerMemory{0x1122334455660000, 0x8899aabb};

/// The patterns that each end's memory and payloads hold.
inline constexpr uint64_t kOwnSeed = 1;
inline constexpr uint64_t kPeerSeed = 2;

inline constexpr uint32_t kMtu = 256;
inline constexpr uint8_t kTimeoutCode = 10;
inline constexpr Nanos kTimeout{4096 << kTimeoutCode};

struct Settings {
    std::string device; ///< Further options, such as ",window=4".
    /// Without it the window is fixed, at 256 unless `device` has another.
    bool congestion_control = false;
    Subnet subnet = kIpv4;
    std::optional<Tag> tag; ///< What the device's packets must carry. The peer's carry it too.
    uint32_t mtu = kMtu;
    /// Every test that sends three packets crosses the wrap.
    uint32_t own_psn = 0xfffffe;
    uint32_t peer_psn = 0xfffffd;
    uint32_t rd_atomic = 4;
    uint32_t access = kRemoteAccess;
    uint8_t timeout = kTimeoutCode;
    uint8_t retry_cnt = 7;
    uint8_t rnr_retry = 7;
    uint8_t min_rnr_timer = 1;
    bool lazy_acks = false;
    bool selective_recovery = false;
    uint8_t traffic_class = 0;
    uint8_t hop_limit = 64;
    uint8_t priority = 0;
    uint32_t flow_label = 0;
    bool arp = false; ///< Leaves the peer's MAC out of the path.
    SideOptions side;
};

rdmadev_gid to_gid(const Ip &ip);
Ip to_ip(const rdmadev_gid &gid);
std::string device_options(const Settings &settings);
rdmadev_path path_to(const Address &peer, const Settings &settings);

/// Adds an item to a list such as "a, b".
void append(std::string &list, const std::string &item);

/// Takes a QP from RESET to RTR or RTS. A UD QP gets the default Q_Key, and no peer.
void connect_to(Side &side, const Address &peer, uint32_t peer_qp, const Settings &settings,
                rdmadev_qp_state goal = RDMADEV_QPS_RTS);

/// What is in a CQ now, such as "1 SUCCESS, 2 WR_FLUSH_ERR" for requests 1 and 2.
std::string outcomes(rdmadev_cq *cq);

/// A worker's asynchronous events, such as "PORT_ERR, PORT_ACTIVE".
std::string event_names(Host &host);

Bytes pattern(size_t size, uint64_t seed, size_t offset = 0);

/// A timer may be an eighth late, but never early.
testing::AssertionResult is_about(Nanos actual, Nanos nominal);

/// Empties a pool for as long as the result is kept.
std::vector<Mbuf> take_all(rte_mempool *pool);

/// A QP on a real device, whose peer is the test. PSNs are counted from each direction's first.
class Dialogue {
public:
    explicit Dialogue(const Settings &chosen = {});
    ~Dialogue();

    /// The frame in which the peer would send a packet.
    [[nodiscard]] Packet addressed(Packet packet) const;

    /// Delivers packets in one burst and lets the device do all it can, without time passing.
    void say(const Packet &packet);
    void say(std::initializer_list<Packet> packets);
    void deliver(const Bytes &frame);

    /// What the device has sent since the last call. The fields that never vary on a connection
    /// are checked, and then cleared.
    std::vector<Packet> hear();
    /// The same, as "WriteFirst 0, WriteLast 1".
    std::string heard();
    /// say(), then heard().
    std::string reply_to(const Packet &packet);
    std::string reply_to(std::initializer_list<Packet> packets);

    /// Lets time pass until the device sends something, and returns how long that took. Throws
    /// if that is over @p limit.
    Nanos wait_for_frame(Nanos limit = 24h);

    /// outcomes(), once the device has done all it can.
    std::string sends();
    std::string receives();
    /// Such as "QP_REQ_ERR".
    std::string events();

    /// Requests of @p size bytes, from or into the QP's memory at @p offset.
    [[nodiscard]] Request send(size_t size, size_t offset = 0) const;
    [[nodiscard]] Request write(size_t size, size_t offset = 0) const;
    [[nodiscard]] Request read(size_t size, size_t offset = 0) const;
    [[nodiscard]] Request fetch_add(size_t offset = 0) const;

    /// Whether memory still holds its own pattern from @p offset on.
    [[nodiscard]] testing::AssertionResult untouched(size_t offset = 0) const;
    /// Whether memory starts with this much of the peer's pattern, and is otherwise untouched.
    [[nodiscard]] testing::AssertionResult placed(size_t size) const;

    Settings settings;
    Network net;
    Node node;
    Side side;
    Buffer &memory = side.memory;

private:
    size_t frames_heard_ = 0;
};

/// Packets for the peer to say. Payloads are the peer's pattern from @p offset on, and AckReq is
/// set on the last packet of a request.
namespace pkt {

Packet data(Op op, uint32_t psn, size_t size, size_t offset = 0);
/// The first or only packet of a WRITE of @p length bytes.
Packet write(Op op, uint32_t psn, Remote to, uint32_t length, size_t size);
Packet write_only(uint32_t psn, Remote to, uint32_t size);
Packet read(uint32_t psn, Remote from, uint32_t length);
Packet fetch_add(uint32_t psn, Remote target, uint64_t add);
Packet ack(uint32_t psn, uint8_t syndrome = kAckNoCredits);
Packet atomic_ack(uint32_t psn, uint64_t original);
Packet probe(uint32_t psn, uint16_t number);
Packet cnp();
/// From kPeerQp, with the default Q_Key.
Packet datagram(size_t size);

} // namespace pkt

/// Two real devices with a connected QP each. Each memory holds its own end's pattern.
struct Couple {
    explicit Couple(const Settings &settings = {});
    ~Couple();

    Network net;
    Node own_node;
    Node peer_node;
    Side own;
    Side peer;
};

/// Connects two real QPs. @p own gets the settings' own PSN.
void connect_both(Side &own, Side &peer, Settings settings);

} // namespace rdmadev::test

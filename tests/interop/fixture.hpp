// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "host_end.hpp"
#include "rig.hpp"

#include <gtest/gtest.h>

#include <initializer_list>
#include <random>
#include <tuple>

namespace rdmadev::interop {

enum class Direction { kRdmadevToRxe, kRxeToRdmadev };

inline std::string name_of(Direction direction)
{
    return direction == Direction::kRdmadevToRxe ? "RdmadevToRxe" : "RxeToRdmadev";
}

inline void PrintTo(Direction direction, std::ostream *out)
{
    *out << name_of(direction);
}

/// Where the two ends are. tests/vm/guest-main lists the guest's addresses.
struct Network {
    const char *name;
    const char *host_ip;
    const char *guest_ip;
    const char *device_keys = "mtu=4096";
};

inline void PrintTo(const Network &network, std::ostream *out)
{
    *out << network.host_ip << " with " << network.device_keys << ", and " << network.guest_ip;
}

inline constexpr Network kIpv4{"Ipv4", "192.0.2.1", "192.0.2.2"};
inline constexpr Network kIpv6{"Ipv6", "2001:db8::1", "2001:db8::2"};

struct Options {
    Direction direction = Direction::kRdmadevToRxe;
    uint32_t mtu = 1024;
    uint32_t psn = 0x100; ///< The requester's first.
    uint8_t rnr_retry = 7;
    rdmadev_qp_type type = RDMADEV_QPT_RC;
    bool host_srq = false;
    uint8_t traffic_class = 0; ///< For datagrams.
    Network network = kIpv4;
};

using Extents = std::vector<Extent>;

inline constexpr uint16_t kCmPort = 7471;

/// A new End on each side of the tap. Whatever waits here keeps the host's engine running, and
/// throws when its patience runs out.
class Interop : public testing::Test {
protected:
    /// Makes the two ends. start() connects them too.
    void open(const Options &options);
    void connect(End &end);
    void start(const Options &options);
    /// Connects two open ends through the connection manager, with the responder as the server.
    void establish();
    /// Replaces the host's end, and the guest is not told.
    void restart_host();
    void TearDown() override;

    HostEnd &host() { return host_.value(); }
    GuestEnd &rxe() { return rxe_.value(); }
    End &requester();
    End &responder();

    /// A signalled request with a new id. It is aimed at this offset of the responder's memory.
    Request request(uint32_t opcode, const Extents &local, uint32_t remote_offset = 0);
    uint64_t post_receive(const Extents &extents);
    /// Binds a window at the responder and returns its key.
    uint32_t bind(uint32_t type, uint32_t access, Extent extent);

    void wait_until(const char *what, const std::function<bool()> &condition);
    /// Takes the end's next completion, which must have this id and status.
    Completion await(End &end, uint64_t id, uint32_t status = RDMADEV_WC_SUCCESS);
    /// Posts at the requester, and awaits the completion.
    Completion execute(const Request &request, uint32_t status = RDMADEV_WC_SUCCESS);

    /// The requester asks for kCmPort.
    void call_responder(const PrivateData &data = {});
    /// Takes the end's next event of the connection manager, which must be of this type.
    CmEvent await(End &end, CmEvent::Type type);

    /// Puts random bytes in the extents and returns them, joined.
    Bytes fill(End &end, const Extents &extents);
    /// Fills the extents, and a margin around each, with a byte that expect_holds() looks for.
    static void blank(End &end, const Extents &extents);
    /// Checks that the extents begin with these bytes, and that all else is still blank.
    static void expect_holds(End &end, const Extents &extents, const Bytes &bytes);

    /// Moves a message with a SEND, WRITE or READ of any kind, and checks the memory that it went
    /// to and the completions on both sides. For WRITE and READ, @p remote is one extent.
    void transfer(uint32_t opcode, const Extents &local, const Extents &remote, uint32_t flags = 0);
    /// The same between two odd addresses.
    void transfer(uint32_t opcode, uint32_t size);
    /// Drops packets in both directions from here on.
    void lose_one_percent();
    void transfer_until_some_are_lost(uint32_t opcode);
    /// transfer() for UD. Returns the header that the responder received.
    Bytes datagram(uint32_t opcode, uint32_t size);

private:
    void open_host();

    Options options_;
    std::optional<HostEnd> host_;
    std::optional<GuestEnd> rxe_;
    Identity responder_identity_{};
    uint64_t next_id_ = 1;
    std::mt19937_64 random_{1};
};

/// Runs each test over some networks, with either stack as the requester.
class OnNetwork : public Interop,
                  public testing::WithParamInterface<std::tuple<Direction, Network>> {
public:
    template <class... Networks> static auto each_way(Networks... networks)
    {
        return testing::Combine(testing::Values(Direction::kRdmadevToRxe, Direction::kRxeToRdmadev),
                                testing::Values(networks...));
    }

    static std::string name(const testing::TestParamInfo<ParamType> &test)
    {
        return name_of(std::get<Direction>(test.param)) + std::get<Network>(test.param).name;
    }

protected:
    static bool we_ask() { return std::get<Direction>(GetParam()) == Direction::kRdmadevToRxe; }
    static Network network() { return std::get<Network>(GetParam()); }

    static Options here(Options options = {})
    {
        std::tie(options.direction, options.network) = GetParam();
        return options;
    }
};

} // namespace rdmadev::interop

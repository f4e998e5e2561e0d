// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "guest.hpp"
#include "host_end.hpp"

#include <gtest/gtest.h>

#include <initializer_list>
#include <random>

namespace rdmadev::interop {

enum class Direction { kRdmadevToRxe, kRxeToRdmadev };

struct Options {
    Direction direction = Direction::kRdmadevToRxe;
    uint32_t mtu = 1024;
    uint32_t psn = 0x100; ///< The requester's first.
    uint8_t rnr_retry = 7;
    const char *host_ip = "192.0.2.1";
};

using Extents = std::vector<Extent>;

/// A new End on each side of the tap. Whatever waits here keeps the host's engine running, and
/// throws when its patience runs out.
class Interop : public testing::Test {
protected:
    /// Makes the two ends. start() connects them too.
    void open(const Options &options);
    void connect(End &end);
    void start(const Options &options);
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

private:
    Options options_;
    std::optional<HostEnd> host_;
    std::optional<GuestEnd> rxe_;
    Identity responder_identity_{};
    uint64_t next_id_ = 1;
    std::mt19937_64 random_{1};
};

} // namespace rdmadev::interop

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "checks.hpp"
#include "support/counters.hpp"
#include "support/pattern.hpp"
#include "support/pools.hpp"
#include "testbed.hpp"

#include <gtest/gtest.h>

#include <array>
#include <optional>
#include <utility>

namespace rdmadev::test {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

/// The path MTU of a connection, unless a test asks for another.
inline constexpr uint32_t kMtu = 1024;
/// The room in each mbuf of Conformance::pool.
inline constexpr uint16_t kMbufRoom = 1500;
/// Differs from a key in its low byte alone.
constexpr uint32_t wrong(uint32_t key)
{
    return key ^ 0x55U;
}

inline constexpr std::array kTransfers{RDMADEV_WR_SEND, RDMADEV_WR_RDMA_WRITE,
                                       RDMADEV_WR_RDMA_READ};
inline constexpr std::array kAtomics{RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
                                     RDMADEV_WR_ATOMIC_CMP_AND_SWP};
inline constexpr std::array kOneSided{RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ,
                                      RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
                                      RDMADEV_WR_ATOMIC_CMP_AND_SWP};

inline constexpr std::array kQpTypes{RDMADEV_QPT_RC, RDMADEV_QPT_UC, RDMADEV_QPT_UD};

/// The bytes that come before a message in a receive.
constexpr uint32_t header_size(rdmadev_qp_type type)
{
    return type == RDMADEV_QPT_UD ? RDMADEV_GRH_SIZE : 0;
}

/// The right that a one-sided operation needs.
uint32_t right_for(rdmadev_wr_opcode opcode);

/// Atomics add 1, or swap 0 for 1.
Request one_sided(rdmadev_wr_opcode opcode, const Local &local, Remote remote);

/// What a test may change about a connection.
struct Link {
    uint32_t mtu = kMtu;
    std::optional<uint32_t> psn{};
    std::optional<uint32_t> max_rd_atomic{};
    uint32_t access = kRemoteAccess;
    /// About a second, so that a busy machine does not look like loss.
    uint8_t timeout = 18;
    uint8_t retry_cnt = 7;
    uint8_t rnr_retry = 7;
    uint8_t min_rnr_timer = 10;
};

/// UD sides are only enabled, with the default Q_Key.
void link(Side &a, Side &b, const Link &options = {});

/// Two more connected sides.
struct Pair {
    Pair(Host &near, Host &far, const SideOptions &near_options = {},
         const SideOptions &far_options = {}, const Link &options = {});
    Pair(Host &near, Host &far, rdmadev_qp_type type);

    /// A SEND from `a` to `b`, of whichever type they are.
    [[nodiscard]] Request send(const Local &from) const;
    /// Has `b` receive a fresh pattern from `a`, and checks it and both completions.
    void expect_message(uint32_t length);

    Side a;
    Side b;
    Ah ah; ///< For UD.
};

/// What a failed request leaves at its responder, which stays in RTS if there is neither.
struct AtResponder {
    std::optional<rdmadev_wc_status> receive{};
    std::optional<rdmadev_event_type> event{};
};
inline constexpr AtResponder kAccessEvent{.event = RDMADEV_EVENT_QP_ACCESS_ERR};
inline constexpr AtResponder kRequestEvent{.event = RDMADEV_EVENT_QP_REQ_ERR};

/// Starts with `a` on the near host connected to `b` on the far one, and a pool known to both.
class Conformance : public testing::TestWithParam<SetUpInfo> {
    std::unique_ptr<Testbed> testbed_;

public:
    Conformance();
    ~Conformance() override;

protected:
    /// Resets `a` and `b`, and connects them again.
    void reconnect(const Link &options = {});

    /// Lets both engines run for several round trips, before a check that nothing has happened.
    void settle();

    /// Posts on `a` so that the engine sees none of the requests before it can see them all.
    void post_together(std::initializer_list<Request> requests);

    /// A request for `a` that acts on the far buffer. Posts a receive on `b` if it will use one.
    Request prepare(rdmadev_wr_opcode opcode, const Local &local, const Buffer &far_buffer,
                    size_t offset = 0);

    /// Moves a fresh pattern between the buffers, which are longer than @p length, and checks it,
    /// the byte after it and the completions.
    void expect_transfer(rdmadev_wr_opcode opcode, const Buffer &near_buffer,
                         const Buffer &far_buffer, size_t length, size_t offset = 0);

    /// Posts the request on `a`, unsignalled, and another once it has failed. Checks the
    /// completions, states and events of both ends, then reconnects.
    void expect_failure(Request request, rdmadev_wc_status status, const AtResponder &far_end = {});

    /// An 8-byte access by `a` is refused by `b`.
    void expect_no_access(Remote remote, rdmadev_wr_opcode opcode = RDMADEV_WR_RDMA_READ);

    [[nodiscard]] const rdmadev_device_info &limits() const;

    Testbed &testbed;
    Host &near;
    Host &far;
    GuardedPool pool{63, kMbufRoom};

private:
    std::vector<PoolRegistration> registrations_;
    uint64_t next_seed_ = 1000;

protected:
    Side a;
    Side b;
};

/// Posts @p count signalled WRITEs of 8 bytes, whose ids count up from @p first_id.
void post_writes(Side &from, const Side &to, size_t count, uint64_t first_id = 0);

/// Posts @p count receives of 8 bytes each, side by side, whose ids count up from @p first_id.
void post_receives(Side &side, size_t count, uint64_t first_id = 0);

void await_state(const Side &side, rdmadev_qp_state state);

/// Waits until the worker's or QP's counter has reached @p value.
template <class Object>
void await_count(const Host &host, const Object &object, const char *name, uint64_t value = 1)
{
    host.await([&] { return counter(object, name) >= value; }, name);
}

/// The name of an address.
std::string text_of(const rdmadev_gid &gid);

/// Lets the calling thread run on the CPU of either lcore. It starts pinned to its parent's.
void use_both_cpus();

} // namespace rdmadev::test

/// Declares a suite whose tests run once on each of the given set-ups.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RUN_ON(suite, chosen)                                                                      \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(chosen), testing::PrintToStringParamName())
#define CONFORMANCE_SUITE(suite)                                                                   \
    using suite = Conformance;                                                                     \
    RUN_ON(suite, set_ups())
// NOLINTEND(bugprone-macro-parentheses)

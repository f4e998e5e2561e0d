// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "checks.hpp"
#include "deviations.hpp"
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
/// Names nothing, even to a device that ignores the low byte.
constexpr uint32_t unknown(uint32_t key)
{
    return key ^ 0x4000'0000U;
}

inline constexpr std::array kTransfers{RDMADEV_WR_SEND, RDMADEV_WR_RDMA_WRITE,
                                       RDMADEV_WR_RDMA_READ};
inline constexpr std::array kAtomics{RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
                                     RDMADEV_WR_ATOMIC_CMP_AND_SWP};
inline constexpr std::array kOneSided{RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ,
                                      RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
                                      RDMADEV_WR_ATOMIC_CMP_AND_SWP};

inline constexpr std::array kQpTypes{RDMADEV_QPT_RC, RDMADEV_QPT_UC, RDMADEV_QPT_UD};
inline constexpr std::array kWindowTypes{RDMADEV_MW_TYPE_1, RDMADEV_MW_TYPE_2};

/// The RDMADEV_CAP_* that it takes, if any.
uint32_t capability_for(rdmadev_wr_opcode opcode);
uint32_t capability_for(rdmadev_qp_type type);
uint32_t capability_for(rdmadev_mw_type type);
uint32_t capability_for(const Request &request);

/// The names of these RDMADEV_CAP_*, a space apart.
std::string capability_names(uint32_t capabilities);

/// Skips the test unless the device has all of these RDMADEV_CAP_*.
void need(const rdmadev_device_info &device, uint32_t capabilities);
/// named_device(), without which the test is skipped.
const char *need_named_device();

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

/// Connects by hand if the device can, and otherwise through the connection manager, whose other
/// events on the two workers are then lost. UD sides are only enabled, with the default Q_Key.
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

inline constexpr AtResponder kAccessEvent{.event = RDMADEV_EVENT_QP_ACCESS_ERR};
inline constexpr AtResponder kRequestEvent{.event = RDMADEV_EVENT_QP_REQ_ERR};

/// Waits until the worker's or QP's counter has reached @p value.
template <class Object>
void await_count(const Host &host, const Object &object, const char *name, uint64_t value = 1)
{
    host.await([&] { return counter(object, name) >= value; }, name);
}

/// Starts with `a` on the near host connected to `b` on the far one, and a pool known to both.
class Conformance : public testing::TestWithParam<SetUpInfo> {
    std::unique_ptr<Testbed> testbed_;

public:
    /// Skips the test unless the device has these capabilities.
    explicit Conformance(uint32_t needed = 0);
    ~Conformance() override;

protected:
    [[nodiscard]] bool has(uint32_t capabilities) const { return near.has(capabilities); }
    void need(uint32_t capabilities) const { test::need(limits(), capabilities); }

    /// Those of the opcodes, requests or types that the device has. Skips the test if that is none.
    template <class Range> [[nodiscard]] auto offered(const Range &all) const
    {
        std::vector kept(std::begin(all), std::end(all));
        std::erase_if(kept, [&](const auto &each) { return !has(capability_for(each)); });
        if (kept.empty()) {
            need(capability_for(*std::begin(all)));
        }
        return kept;
    }

    [[nodiscard]] bool deviates(Deviation deviation) const;
    /// Skips the test, with the deviation's reason, if the device has it.
    void skip_if(Deviation deviation) const;

    /// Whether the driver keeps this counter. A NIC's cannot see packets.
    [[nodiscard]] bool counts(const char *name) const { return has_counter(near.device, name); }
    /// Skips the test unless it does.
    void need_counter(const char *name) const;
    /// Checks a worker's or QP's counter, if the driver keeps it.
    template <class Object>
    void expect_count(const Object &object, const char *name, uint64_t value) const
    {
        if (counts(name)) {
            EXPECT_EQ(counter(object, name), value) << name;
        }
    }
    /// Waits until a counter has reached @p value, or settles if the driver does not keep it.
    template <class Object>
    void await_counted(const Object &object, const char *name, uint64_t value = 1)
    {
        if (counts(name)) {
            await_count(near, object, name, value);
        } else {
            settle();
        }
    }

    /// Resets `a` and `b`, and connects them again.
    void reconnect(const Link &options = {});

    /// Lets both engines run for several round trips, before a check that nothing has happened.
    void settle() { testbed.settle(); }

    /// All that is in a CQ of either host, where @p count completions are due by now.
    std::vector<rdmadev_wc> due(rdmadev_cq *cq, size_t count);

    /// Posts on `a` so that the engine sees none of the requests before it can see them all.
    void post_together(std::initializer_list<Request> requests);
    /// The same on any side. Returns how many were accepted.
    static uint32_t post_together(Side &side, std::span<const rdmadev_send_wr> batch);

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

    /// The statuses that the device gives where the headers name @p status.
    [[nodiscard]] Statuses failing(rdmadev_wr_opcode opcode, rdmadev_wc_status status,
                                   const AtResponder &far_end = {}) const
    {
        return outcome_on(limits(), opcode, status, far_end).request;
    }

    /// An atomic by `a` at this offset into the memory of `b` fails.
    void expect_misaligned(rdmadev_wr_opcode opcode, size_t offset);

    /// An 8-byte access by `a` is refused by `b`.
    void expect_no_access(Remote remote, rdmadev_wr_opcode opcode = RDMADEV_WR_RDMA_READ);

    [[nodiscard]] const rdmadev_device_info &limits() const { return near.info(); }

    Testbed &testbed;
    Host &near;
    Host &far;
    GuardedPool pool{63, kMbufRoom};

private:
    void expect_at_responder(const Outcome &outcome);

    std::vector<PoolRegistration> registrations_;
    uint64_t next_seed_ = 1000;

protected:
    Side a;
    Side b;
};

/// For a suite that is skipped on a device without these capabilities.
template <uint32_t Needed> struct Needing : Conformance {
    Needing() : Conformance(Needed) {}
};

/// Posts @p count signalled WRITEs of 8 bytes, whose ids count up from @p first_id.
void post_writes(Side &from, const Side &to, size_t count, uint64_t first_id = 0);

/// Posts @p count receives of 8 bytes each, side by side, whose ids count up from @p first_id.
void post_receives(Side &side, size_t count, uint64_t first_id = 0);

/// Starts what ends in one event for @p responder: a refused WRITE, or else a pause.
void provoke_event(Side &requester, Side &responder);

void await_state(const Side &side, rdmadev_qp_state state);

/// The name of an address.
std::string text_of(const rdmadev_gid &gid);
rdmadev_gid gid_of(const char *text);

/// Opens a device and closes it again. Returns what the first call to fail did.
int try_open(const std::string &spec);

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

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the user asked for, and the measurements that follow from it.
namespace rdmadev::perf {

enum class Verb : uint8_t { kWrite, kRead, kSend, kAtomic, kNone };

struct Test {
    std::string_view name;
    Verb verb;
    bool latency;
};

inline constexpr std::array kTests{
    Test{"bare", Verb::kNone, false},        Test{"write_bw", Verb::kWrite, false},
    Test{"read_bw", Verb::kRead, false},     Test{"send_bw", Verb::kSend, false},
    Test{"atomic_bw", Verb::kAtomic, false}, Test{"write_lat", Verb::kWrite, true},
    Test{"read_lat", Verb::kRead, true},     Test{"send_lat", Verb::kSend, true},
    Test{"atomic_lat", Verb::kAtomic, true},
};

enum class Memory : uint8_t { kPool, kRange, kHeap };
inline constexpr std::array<std::string_view, 3> kMemoryNames{"pool", "range", "heap"};

inline constexpr uint32_t kMaxSize = 1U << 30U;
inline constexpr uint32_t kMaxQps = 1U << 15U;
inline constexpr uint32_t kBareBurst = 32;
/// What fits in the request's own block. Past it, gathering is faster.
inline constexpr uint32_t kDefaultInline = 28;
/// More messages than any run sends.
inline constexpr uint64_t kUnlimited = uint64_t{1} << 46U;

/// The command line. What is left out gets a default that depends on the test and the size.
struct Options {
    std::vector<std::string> eal;
    std::vector<std::string> devices;
    bool service_engine = false;
    std::optional<uint32_t> mtu;

    std::vector<Test> tests;
    std::vector<uint32_t> sizes;
    std::optional<double> seconds;
    std::optional<uint64_t> iterations;
    uint32_t qps = 1;
    std::optional<uint32_t> depth;
    std::optional<uint32_t> burst;
    std::optional<uint32_t> signal_every;
    uint32_t inline_limit = kDefaultInline;
    std::optional<Memory> memory;
    rdmadev_wr_opcode atomic = RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
    std::optional<uint8_t> timeout;
    double loss = 0;
    uint64_t seed = 1;
    bool verify = false;
    bool beside_bare = true;
    bool json = false;

    /// For messages: the name that each option was given by, under its first long name.
    std::map<std::string, std::string> spellings;
};

/// One measurement, with every setting decided.
struct Case {
    Test test;
    rdmadev_wr_opcode opcode;
    uint32_t size;
    /// It ends after either.
    double seconds = std::numeric_limits<double>::infinity();
    uint64_t messages = kUnlimited;
    uint32_t qps;
    uint32_t depth;
    uint32_t burst;
    uint32_t signal_every;
    /// The size if messages are posted inline, or else 0.
    uint32_t inline_size;
    Memory memory;
    /// At each end. With verify every message in flight has its own.
    uint32_t buffers;
    uint8_t timeout;
    rdmadev_loss loss;
    bool verify;
    bool beside_bare;

    [[nodiscard]] bool is_bare() const { return test.verb == Verb::kNone; }
    [[nodiscard]] bool is_ping_pong() const
    {
        return test.latency && (test.verb == Verb::kWrite || test.verb == Verb::kSend);
    }
    [[nodiscard]] bool uses_receives() const
    {
        return opcode == RDMADEV_WR_SEND || opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    }
    /// A shallow queue gets spare receives, so that the sender need not wait. They share buffers,
    /// so verify has none.
    [[nodiscard]] uint32_t receive_depth() const;
    /// From one buffer to the next in a plain range.
    [[nodiscard]] size_t stride() const;
};

// These throw std::invalid_argument, naming the cause.

/// Names with commas between them, in any letter case.
std::vector<Test> parse_tests(std::string_view text);

/// Sizes and doubling sweeps with commas between them, such as "0,8..64,1m".
std::vector<uint32_t> parse_sizes(std::string_view text);

/// Each test at each size, or the tour if no test is named.
std::vector<Case> make_plan(const Options &options);

/// Refuses a plan that asks more of a QP than the device allows.
void check_limits(const std::vector<Case> &plan, const Options &options,
                  const rdmadev_device_info &device);

/// Enough EAL memory for the ports and for any one of the cases.
unsigned eal_memory_mib(const std::vector<Case> &plan);

} // namespace rdmadev::perf

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <rte_config.h>

#include <algorithm>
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

enum class Verb : uint8_t { kWrite, kRead, kSend, kAtomic, kChannel, kNone };

struct Test {
    std::string_view name;
    Verb verb;
    bool latency;
};

inline constexpr std::array kTests{
    Test{"bare", Verb::kNone, false},          Test{"write_bw", Verb::kWrite, false},
    Test{"read_bw", Verb::kRead, false},       Test{"send_bw", Verb::kSend, false},
    Test{"atomic_bw", Verb::kAtomic, false},   Test{"channel_bw", Verb::kChannel, false},
    Test{"write_lat", Verb::kWrite, true},     Test{"read_lat", Verb::kRead, true},
    Test{"send_lat", Verb::kSend, true},       Test{"atomic_lat", Verb::kAtomic, true},
    Test{"channel_lat", Verb::kChannel, true},
};

/// The client decides the run and times it. The server is the listener, or shares its process.
enum class Role : uint8_t { kClient, kServer };

enum class Memory : uint8_t { kPool, kRange, kHeap, kMapped };
inline constexpr std::array<std::string_view, 4> kMemoryNames{"pool", "range", "heap", "mapped"};

inline constexpr uint32_t kMaxSize = 1U << 30U;
inline constexpr uint32_t kMaxQps = 1U << 16U;
inline constexpr uint32_t kMaxDepth = 1U << 20U;
inline constexpr uint32_t kMaxInline = 1U << 16U;
inline constexpr uint32_t kMaxSge = 1U << 10U;
inline constexpr uint32_t kMaxOffset = 4095;
inline constexpr uint8_t kMaxTimeout = 31;
inline constexpr double kMaxSeconds = 1e6;
inline constexpr uint32_t kMinMtu = 256;
inline constexpr uint32_t kMaxMtu = 4096;
/// perftest's.
inline constexpr uint16_t kDefaultPort = 18515;
inline constexpr uint32_t kBareBurst = 32;
/// What fits in the request's own block. Past it, gathering is faster.
inline constexpr uint32_t kDefaultInline = 28;
/// The most that one of the buffers in a pool holds.
inline constexpr uint32_t kMaxPoolSize =
    UINT16_MAX - RTE_PKTMBUF_HEADROOM - RTE_CACHE_LINE_SIZE + 1;
/// What each mbuf of a channel's message holds.
inline constexpr uint16_t kSegmentSize = 2048;
/// Those of rdmadev_hub_attr.
inline constexpr uint32_t kMinWindow = 32U << 10U;
inline constexpr uint32_t kDefaultWindow = 512U << 10U;
inline constexpr uint32_t kMaxWindow = 64U << 20U;
inline constexpr uint64_t kDefaultCaptureLimit = 1U << 30U;
/// More messages than any run sends.
inline constexpr uint64_t kUnlimited = uint64_t{1} << 46U;

/// The command line. What is left out gets a default that depends on the test and the size.
struct Options {
    std::vector<std::string> eal;
    std::vector<std::string> devices;
    bool service_engine = false;
    std::optional<uint32_t> mtu;
    std::optional<uint16_t> queues;
    bool listen = false;
    bool forever = false;
    std::optional<rdmadev_address> connect;
    uint16_t port = kDefaultPort;
    std::optional<std::string> capture;
    rdmadev_capture_attr capture_limits{.max_file_size = kDefaultCaptureLimit};

    std::vector<Test> tests;
    std::vector<uint32_t> sizes;
    std::optional<double> seconds;
    std::optional<uint64_t> iterations;
    std::optional<uint32_t> qps;
    std::optional<uint32_t> busy_qps;
    rdmadev_qp_type transport = RDMADEV_QPT_RC;
    bool srq = false;
    bool bidirectional = false;
    bool echo = false;
    std::optional<uint32_t> window;
    std::optional<bool> lazy_acks;
    std::optional<bool> selective_recovery;
    std::optional<uint32_t> depth;
    std::optional<uint32_t> burst;
    std::optional<uint32_t> signal_every;
    uint32_t inline_limit = kDefaultInline;
    std::optional<Memory> memory;
    uint32_t sge = 1;
    uint32_t offset = 0;
    std::optional<uint32_t> buffers;
    bool region_each = false;
    rdmadev_wr_opcode atomic = RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
    std::optional<uint8_t> timeout;
    double loss = 0;
    uint64_t seed = 1;
    bool verify = false;
    bool beside_bare = true;
    bool histogram = false;
    bool json = false;

    /// For messages: the name that each option was given by, under its first long name.
    std::map<std::string, std::string> spellings;

    [[nodiscard]] bool two_processes() const { return listen || connect; }
};

enum class Path : uint8_t {
    kPort,
    kInternal, ///< Packets stay inside the one device.
    kNic,      ///< A device at either end is a NIC, which moves its packets by itself.
    kShm,      ///< There are no packets: messages go through shared memory.
};
inline constexpr std::array<std::string_view, 4> kPathNames{"port", "internal", "nic", "shm"};

/// What the two ends have between them. Until they have met, this is a guess.
struct Terms {
    uint32_t client_lcores = 1;
    uint32_t server_lcores = 1;
    uint32_t mtu = kMaxMtu;
    /// Whether --mtu holds a device of this process below its own.
    bool mtu_lowered = false;
    Path path = Path::kPort;
    /// Those that both devices have.
    uint32_t capabilities = UINT32_MAX;
    /// How much memory an end's buffers may pin, if the client's memlock limit applies.
    std::optional<uint64_t> lockable;

    [[nodiscard]] bool has(uint32_t capability) const { return (capabilities & capability) != 0; }
};

/// One measurement, with every setting decided.
struct Case {
    Test test;
    rdmadev_wr_opcode opcode;
    uint32_t size;
    /// It ends after either.
    double seconds = std::numeric_limits<double>::infinity();
    uint64_t messages = kUnlimited;
    rdmadev_qp_type transport;
    bool srq;
    bool bidirectional;
    bool lazy_acks;
    bool selective_recovery;
    uint32_t qps;
    /// The first so many carry the traffic.
    uint32_t busy_qps;
    /// QP n is on lcore n modulo these, at the client and at the server.
    std::array<uint32_t, 2> spread;
    /// 0 if only a channel's window limits what is on its way.
    uint32_t depth;
    uint32_t burst;
    uint32_t signal_every;
    /// The size if messages are posted inline, or else 0.
    uint32_t inline_size;
    Memory memory;
    /// The entries of a request's list, which cut its buffer into equal pieces.
    uint32_t sge;
    /// From the start of a cache line to that of a buffer.
    uint32_t offset;
    /// Whether each buffer has a region of its own, for its lkey.
    bool region_each;
    /// QP n goes round the `slots` buffers of group n modulo `groups`. One lcore at each end uses a
    /// group, and with verify one QP.
    uint32_t groups;
    uint32_t slots;
    /// At each end. If they are fewer than the slots, those share them.
    uint32_t buffers;
    uint8_t timeout;
    rdmadev_loss loss;
    bool verify;
    bool beside_bare;
    Path path;
    /// How often an end of a latency test looks for its message before it sees to other things.
    uint32_t looks_per_turn;
    /// See Credits.
    bool needs_credits;
    bool histogram;
    /// For channels. Each lcore has a pool of so many mbufs.
    bool echo;
    uint32_t channel_window;
    uint32_t mbufs;
    uint32_t mbuf_cache;

    [[nodiscard]] bool is_bare() const { return test.verb == Verb::kNone; }
    [[nodiscard]] bool is_channel() const { return test.verb == Verb::kChannel; }
    [[nodiscard]] bool is_ping_pong() const
    {
        return test.latency &&
               (test.verb == Verb::kWrite || test.verb == Verb::kSend || is_channel());
    }
    [[nodiscard]] bool is_reliable() const { return transport == RDMADEV_QPT_RC; }
    /// Whether its packets and all its queues are this process's own, and so can be counted.
    [[nodiscard]] bool is_in_sight() const
    {
        return path == Path::kPort || path == Path::kInternal;
    }
    [[nodiscard]] bool has_acks() const
    {
        return is_reliable() && !is_bare() && path != Path::kShm;
    }
    [[nodiscard]] const char *recovery() const
    {
        return selective_recovery ? "selective" : "go-back-n";
    }
    [[nodiscard]] bool is_symmetric() const { return bidirectional || is_ping_pong(); }
    [[nodiscard]] bool initiates(Role role) const
    {
        return role == Role::kClient || is_symmetric();
    }
    [[nodiscard]] bool responds(Role role) const { return role == Role::kServer || is_symmetric(); }
    [[nodiscard]] bool uses_receives() const
    {
        return test.verb == Verb::kSend || opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    }
    /// Whether a message counts when it is received, and not when its request completes.
    [[nodiscard]] bool counts_arrivals() const { return !is_reliable() || is_channel(); }
    /// Whether it counts only once the client has its answer.
    [[nodiscard]] bool counts_answers() const { return test.latency || echo; }
    /// Whether both ends set buffers up for some messages, and check them afterwards.
    [[nodiscard]] bool has_rounds() const { return verify && !is_bare() && !is_channel(); }
    /// The mbufs in a channel's message.
    [[nodiscard]] uint32_t segments() const { return (std::max(size, 1U) - 1) / kSegmentSize + 1; }
    /// Whether messages carry their numbers, since a receiver that may miss some cannot count.
    [[nodiscard]] bool is_numbered() const { return !is_reliable() && (verify || test.latency); }
    [[nodiscard]] uint32_t connections() const { return is_bare() ? 0 : qps; }
    [[nodiscard]] uint32_t lcores(Role role) const { return spread.at(static_cast<size_t>(role)); }
    /// The most requests that a QP has posted and not yet seen complete.
    [[nodiscard]] uint32_t window() const;
    [[nodiscard]] uint32_t send_depth() const;
    /// A shallow queue gets spare receives, so that the sender need not wait. They share buffers,
    /// so verify has none.
    [[nodiscard]] uint32_t receive_depth() const;
    /// Before each buffer: the offset, and room for the header that a datagram arrives with.
    [[nodiscard]] uint32_t headroom() const;
    /// From one buffer to the next in a plain range.
    [[nodiscard]] size_t stride() const;
};

/// What a QP's timeout setting stands for.
double timeout_seconds(uint8_t timeout);

// These throw std::invalid_argument, naming the cause.

/// Names with commas between them, in any letter case.
std::vector<Test> parse_tests(std::string_view text);

/// Sizes and doubling sweeps with commas between them, such as "0,8..64,1m".
std::vector<uint32_t> parse_sizes(std::string_view text);

Case make_case(const Test &test, uint32_t size, const Options &options, const Terms &terms);

/// Each test at each size. If no test is named, a tour of those that are possible.
std::vector<Case> make_plan(const Options &options, const Terms &terms = {});

struct Omission {
    std::string_view test;
    std::string why;
};

/// The tests that a tour leaves out for what the devices lack.
std::vector<Omission> omissions(const Options &options, const Terms &terms);

/// Refuses a plan that asks more of a QP than the device allows.
void check_limits(const std::vector<Case> &plan, const Options &options,
                  const rdmadev_device_info &device);

/// A timeout setting that outlasts the longest that an end of this plan may work without polling.
uint8_t control_timeout(const std::vector<Case> &plan);

/// Enough EAL memory for the ports and for any one of the cases.
unsigned eal_memory_mib(const std::vector<Case> &plan);

} // namespace rdmadev::perf

// SPDX-License-Identifier: BSD-3-Clause
#include "ports.hpp"

#include <rdmadev.h>

#include <fmt/core.h>
#include <rte_alarm.h>
#include <rte_devargs.h>
#include <rte_errno.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_log.h>
#include <rte_mbuf_pool_ops.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <ranges>
#include <stdexcept>
#include <string>
#include <thread>

namespace rdmadev::app {
namespace {

constexpr unsigned kLargestPathMtu = 4096;
constexpr unsigned kPoolCache = 256;
constexpr uint16_t kDescriptors = 1024;
/// What a worker may hold: its own bursts, and the packets that are handed to it.
constexpr unsigned kPacketsPerWorker = 300 + 1024;
constexpr std::chrono::milliseconds kRetryInterval{20};
/// To give up on a handshake that a slow server is still in can crash that server's driver.
constexpr std::chrono::milliseconds kFirstHandshake{1000};
constexpr const char *kMemifLog = "pmd.net.memif";

/// DPDK's names are global to the process.
std::string unique_name(const char *prefix)
{
    static unsigned serial = 0;
    return fmt::format("{}{}", prefix, serial++);
}

void check_port(int result, const char *action, uint16_t port_id)
{
    if (result < 0) {
        throw std::runtime_error(
            fmt::format("cannot {} port {}: {}", action, port_id, rte_strerror(-result)));
    }
}

rte_eth_dev_info info_of(uint16_t port_id)
{
    rte_eth_dev_info info{};
    check_port(rte_eth_dev_info_get(port_id, &info), "query", port_id);
    return info;
}

uint16_t limit_queues(const rte_eth_dev_info &info, unsigned wanted)
{
    const unsigned offered = std::min(info.max_rx_queues, info.max_tx_queues);
    return static_cast<uint16_t>(std::min(wanted, offered));
}

bool has_driver(uint16_t port_id, std::string_view driver) noexcept
{
    rte_eth_dev_info info{};
    return rte_eth_dev_info_get(port_id, &info) == 0 && info.driver_name == driver;
}

/// AF_XDP gives the pool's memory to the kernel as one array of objects, each within a page.
Mempool create_xdp_pool(unsigned count)
{
    constexpr unsigned kFillRing = 4096;
    Mempool pool{rte_mempool_create_empty(unique_name("packets").c_str(), count + kFillRing,
                                          sizeof(rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE, kPoolCache,
                                          sizeof(rte_pktmbuf_pool_private), SOCKET_ID_ANY,
                                          RTE_MEMPOOL_F_NO_IOVA_CONTIG)};
    if (!pool) {
        return pool;
    }
    int result = rte_mempool_set_ops_byname(pool.get(), rte_mbuf_best_mempool_ops(), nullptr);
    if (result == 0) {
        rte_pktmbuf_pool_init(pool.get(), nullptr);
        result = rte_mempool_populate_default(pool.get());
    }
    if (result < 0) {
        pool.reset();
        rte_errno = -result;
        return pool;
    }
    rte_mempool_obj_iter(pool.get(), rte_pktmbuf_init, nullptr);
    return pool;
}

Mempool create_usual_pool(unsigned count)
{
    // af_packet wants room for a whole slot of its ring, and slots come in powers of two.
    constexpr unsigned kFrame = kLargestPathMtu + RDMADEV_FRAME_OVERHEAD;
    const unsigned room = has_port_of("net_af_packet") ? std::bit_ceil(kFrame) : kFrame;
    return Mempool{rte_pktmbuf_pool_create(
        unique_name("packets").c_str(), count, std::min(kPoolCache, count / 4), 0,
        static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + room), SOCKET_ID_ANY)};
}

/// Keeps a part of DPDK from logging errors for as long as it lives.
class QuietLog {
public:
    explicit QuietLog(const char *name) : type_(rte_log_register(name))
    {
        rte_log_set_level(type_, RTE_LOG_CRIT);
    }
    QuietLog(const QuietLog &) = delete;
    QuietLog &operator=(const QuietLog &) = delete;
    ~QuietLog() { rte_log_set_level(type_, level_); }

private:
    int type_;
    int level_ = rte_log_get_level(type_);
};

bool has_interrupt_descriptor(uint16_t port_id)
{
    const QuietLog quiet{"lib.ethdev"};
    return rte_eth_dev_rx_intr_ctl_q_get_fd(port_id, 0) >= 0;
}

/// A memif frees its rings when it is stopped, and on EAL's interrupt thread when its peer leaves.
/// The two at once would free them twice, so it is stopped on that thread.
void stop_port(uint16_t port_id) noexcept
{
    struct Errand {
        std::atomic<uint16_t> port_id;
        std::atomic<bool> done;
    } errand{};
    errand.port_id.store(port_id, std::memory_order_release);
    const auto stop = [](void *argument) {
        auto &own = *static_cast<Errand *>(argument);
        rte_eth_dev_stop(own.port_id.load(std::memory_order_acquire));
        own.done.store(true, std::memory_order_release);
    };
    if (!is_memif(port_id) || rte_eal_alarm_set(1, stop, &errand) < 0) {
        stop(&errand);
    }
    while (!errand.done.load(std::memory_order_acquire)) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
}

bool is_memif_client(uint16_t port_id)
{
    if (!is_memif(port_id)) {
        return false;
    }
    const rte_devargs *devargs = rte_dev_devargs(info_of(port_id).device);
    const std::string_view arguments = devargs && devargs->args ? devargs->args : "";
    return arguments.find("role=server") == std::string_view::npos;
}

} // namespace

void create_memif(const std::string &arguments)
{
    // Without EAL's shared configuration the driver logs an error that means nothing.
    const QuietLog quiet{kMemifLog};
    if (rte_dev_probe(arguments.c_str()) < 0) {
        throw std::runtime_error(fmt::format(
            "cannot create the port '{}': check that no other server has its socket", arguments));
    }
}

bool wait_for_link(uint16_t port_id, std::chrono::milliseconds patience)
{
    const auto deadline = std::chrono::steady_clock::now() + patience;
    rte_eth_link link{};
    while (rte_eth_link_get_nowait(port_id, &link) == 0 && link.link_status == RTE_ETH_LINK_DOWN) {
        if (std::chrono::steady_clock::now() >= deadline) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    return true;
}

Mempool create_packet_pool(unsigned count)
{
    Mempool pool = has_port_of("net_af_xdp") ? create_xdp_pool(count) : create_usual_pool(count);
    if (!pool) {
        throw std::runtime_error(
            fmt::format("cannot create a pool of {} packets: {}", count, rte_strerror(rte_errno)));
    }
    return pool;
}

Mempool create_message_pool(unsigned count, unsigned cache_size)
{
    const auto init = [](rte_mempool *pool, void *argument, void *mbuf, unsigned index) {
        rte_pktmbuf_init(pool, argument, mbuf, index);
        constexpr int kFiller = 0x5a; // Wireshark would take zeros for a broken RPC.
        std::memset(rte_pktmbuf_mtod(static_cast<rte_mbuf *>(mbuf), void *), kFiller,
                    RTE_MBUF_DEFAULT_DATAROOM);
    };
    Mempool pool{rte_mempool_create(
        unique_name("channel").c_str(), count, sizeof(rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE,
        cache_size, sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr, init, nullptr,
        SOCKET_ID_ANY, rte_eal_has_hugepages() != 0 ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG)};
    if (!pool) {
        throw std::runtime_error(fmt::format("cannot allocate {} mbufs for messages: {}", count,
                                             rte_strerror(rte_errno)));
    }
    return pool;
}

unsigned packets_needed(unsigned queues, unsigned workers)
{
    // A cache is flushed only when it is half as large again as its nominal size.
    return queues * 2 * kDescriptors + workers * (kPacketsPerWorker + kPoolCache * 3 / 2);
}

bool is_memif(uint16_t port_id) noexcept
{
    return has_driver(port_id, "net_memif");
}

bool has_port_of(std::string_view driver) noexcept
{
    for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS;
         id = rte_eth_find_next(id + 1)) {
        if (has_driver(id, driver)) {
            return true;
        }
    }
    return false;
}

void close_port(uint16_t port_id) noexcept
{
    if (!is_memif(port_id)) {
        rte_eth_dev_close(port_id);
    }
}

uint16_t queues_for(uint16_t port_id, unsigned workers)
{
    return is_memif(port_id) ? 1 : limit_queues(info_of(port_id), workers);
}

StartedPort::StartedPort(uint16_t port_id, rte_mempool *rx_pool, const PortOptions &options)
    : id_(port_id), rx_interrupts_(options.rx_interrupts && !is_memif(port_id))
{
    configure(rx_pool, options.queues);
    start(options.patience);
    // Only a port that has started can be asked. A memif has none, and its peer would see a
    // restart.
    if (rx_interrupts_ && !has_interrupt_descriptor(id_)) {
        rx_interrupts_ = false;
        stop_port(id_);
        configure(rx_pool, options.queues);
        start(options.patience);
    }
    if (options.guard_memif && is_memif(id_) && queues_ == 1) {
        guard_.emplace(id_);
    }
}

void StartedPort::configure(rte_mempool *rx_pool, uint16_t queues)
{
    const rte_eth_dev_info info = info_of(id_);
    queues_ = limit_queues(info, queues);

    rte_eth_conf conf{};
    conf.intr_conf.rxq = rx_interrupts_ ? 1 : 0;
    const uint64_t hashes = info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
    if (queues_ > 1 && hashes != 0) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = hashes;
    }
    check_port(rte_eth_dev_configure(id_, queues_, queues_, &conf), "configure", id_);

    uint16_t rx_descriptors = kDescriptors;
    uint16_t tx_descriptors = kDescriptors;
    check_port(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_descriptors, &tx_descriptors),
               "size the queues of", id_);
    const auto socket = static_cast<unsigned>(rte_eth_dev_socket_id(id_));
    for (uint16_t queue = 0; queue < queues_; ++queue) {
        check_port(rte_eth_rx_queue_setup(id_, queue, rx_descriptors, socket, nullptr, rx_pool),
                   "set up an RX queue of", id_);
        check_port(rte_eth_tx_queue_setup(id_, queue, tx_descriptors, socket, nullptr),
                   "set up a TX queue of", id_);
    }
}

void StartedPort::start(std::chrono::milliseconds patience) const
{
    int result = rte_eth_dev_start(id_);
    if (!is_memif_client(id_)) {
        check_port(result, "start", id_);
        return;
    }
    // The driver has said once which socket it tried, and would say so again for each attempt.
    const QuietLog quiet{kMemifLog};
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (auto handshake = kFirstHandshake; std::chrono::steady_clock::now() < deadline;) {
        if (result < 0) {
            std::this_thread::sleep_for(kRetryInterval);
        } else if (wait_for_link(id_, handshake)) {
            return;
        } else {
            // A server that has not started, or has a client, hangs up. Nothing tells us that.
            stop_port(id_);
            handshake *= 2;
        }
        result = rte_eth_dev_start(id_);
    }
    if (result < 0) {
        throw NoMemifServer(
            fmt::format("cannot start port {}: no memif server appeared on its socket in {:g} s",
                        id_, std::chrono::duration<double>(patience).count()));
    }
}

StartedPort::~StartedPort()
{
    guard_.reset();
    stop_port(id_);
}

RingPair::RingPair(unsigned slots, uint16_t queues)
{
    for (auto &rings : rings_) {
        while (rings.size() < queues) {
            rings.push_back(rte_ring_create(unique_name("wire").c_str(), slots, SOCKET_ID_ANY,
                                            RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ));
            if (rings.back() == nullptr) {
                throw std::runtime_error(
                    fmt::format("cannot create a ring: {}", rte_strerror(rte_errno)));
            }
        }
    }
    for (unsigned end = 0; end < 2; ++end) {
        const int id =
            rte_eth_from_rings(unique_name("pair").c_str(), rings_.at(end).data(), queues,
                               rings_.at(1 - end).data(), queues, rte_socket_id());
        if (id < 0) {
            throw std::runtime_error(
                fmt::format("cannot create a ring port: {}", rte_strerror(rte_errno)));
        }
        ports_.at(end) = static_cast<uint16_t>(id);
    }
}

RingPair::~RingPair()
{
    for (const uint16_t id : ports_) {
        rte_eth_dev_info info{};
        if (rte_eth_dev_info_get(id, &info) == 0) {
            rte_dev_remove(info.device);
        }
    }
    for (auto *ring : rings_ | std::views::join) {
        void *packet = nullptr;
        while (rte_ring_dequeue(ring, &packet) == 0) {
            rte_pktmbuf_free(static_cast<rte_mbuf *>(packet));
        }
        rte_ring_free(ring);
    }
}

} // namespace rdmadev::app

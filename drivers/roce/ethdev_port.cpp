// SPDX-License-Identifier: BSD-3-Clause
#include "ethdev_port.hpp"

#include "error.hpp"
#include "kernel_clock.hpp"
#include "options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <rte_alarm.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include <ctime>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

namespace rdmadev::roce {
namespace {

class SocketHeap final : public std::pmr::memory_resource {
public:
    explicit SocketHeap(int socket_id) noexcept : socket_id_(socket_id) {}

private:
    void *do_allocate(size_t size, size_t alignment) override
    {
        const std::scoped_lock lock{mutex};
        void *memory =
            rte_malloc_socket("rdmadev", size, static_cast<unsigned>(alignment), socket_id_);
        if (memory == nullptr) {
            core::fail(ENOMEM,
                       "DPDK's heap on socket {} has no {} bytes free; ask for smaller queues, or "
                       "give EAL more memory",
                       socket_id_, size);
        }
        return memory;
    }

    void do_deallocate(void *memory, size_t /*size*/, size_t /*alignment*/) override
    {
        const std::scoped_lock lock{mutex};
        rte_free(memory);
    }
    [[nodiscard]] bool do_is_equal(const memory_resource &other) const noexcept override
    {
        return this == &other;
    }

    /// DPDK's heap has a lock of its own, which ThreadSanitizer cannot see.
    static inline std::mutex mutex;
    int socket_id_;
};

/// Keeps two workers off one queue of a port.
class QueueClaim {
public:
    QueueClaim(uint16_t port, std::string_view direction, uint16_t queue)
        : key_{port, direction, queue}
    {
        const std::scoped_lock lock{mutex};
        if (queue != RDMADEV_NO_QUEUE && !claimed.insert(key_).second) {
            core::fail(EBUSY, "another worker has {} queue {} of port {}", direction, queue, port);
        }
    }
    QueueClaim(const QueueClaim &) = delete;
    QueueClaim &operator=(const QueueClaim &) = delete;
    ~QueueClaim()
    {
        const std::scoped_lock lock{mutex};
        claimed.erase(key_);
    }

private:
    using Key = std::tuple<uint16_t, std::string_view, uint16_t>;
    static inline std::mutex mutex;
    static inline std::set<Key> claimed;
    Key key_;
};

/// Ethdev has no call for this, but gives a stopped port the same burst function as an absent one.
bool is_stopped(uint16_t port) noexcept
{
    constexpr uint16_t kLast = RTE_MAX_ETHPORTS - 1;
    return rte_eth_dev_is_valid_port(kLast) == 0 &&
           rte_eth_fp_ops[port].rx_pkt_burst == rte_eth_fp_ops[kLast].rx_pkt_burst;
}

/// Reads a port's link state on EAL's own thread, since that takes some drivers a system call or
/// milliseconds. Not every driver raises an interrupt for it, and only the application could turn
/// that on.
class LinkWatch {
public:
    LinkWatch(uint16_t port, std::function<void(bool)> report)
        : port_(port), report_(std::move(report))
    {
        look(this);
    }
    LinkWatch(const LinkWatch &) = delete;
    LinkWatch &operator=(const LinkWatch &) = delete;
    ~LinkWatch()
    {
        std::unique_lock lock{mutex};
        stopping_ = true;
        lock.unlock();
        rte_eal_alarm_cancel(look, this); // It waits for one that is running.
        lock.lock();
    }

private:
    static void look(void *argument) noexcept
    {
        constexpr uint64_t kPeriodUs = 100'000;
        const std::scoped_lock lock{mutex};
        auto &self = *static_cast<LinkWatch *>(argument);
        if (rte_eth_link link{}; !self.stopping_ && rte_eth_dev_is_valid_port(self.port_) != 0) {
            // A driver that cannot tell counts as up.
            self.report_(rte_eth_link_get_nowait(self.port_, &link) != 0 ||
                         link.link_status == RTE_ETH_LINK_UP);
            rte_eal_alarm_set(kPeriodUs, look, argument);
        }
    }

    /// Two devices may share a port. It also shows ThreadSanitizer the order that EAL keeps.
    static inline std::mutex mutex;
    uint16_t port_;
    std::function<void(bool)> report_;
    bool stopping_ = false;
};

class EthdevLink final : public Link {
public:
    EthdevLink(uint16_t port, const rdmadev_worker_attr &attr, const rte_eth_conf &conf)
        : rx_claim_(port, "RX", attr.rx_queue), tx_claim_(port, "TX", attr.tx_queue), port_(port),
          rx_queue_(attr.rx_queue), tx_queue_(attr.tx_queue),
          ns_per_cycle_((uint64_t{NS_PER_S} << kFractionBits) / rte_get_tsc_hz())
    {
        if (rx_queue_ != RDMADEV_NO_QUEUE && conf.intr_conf.rxq != 0) {
            interrupt_fd_ = rte_eth_dev_rx_intr_ctl_q_get_fd(port, rx_queue_);
        }
        // Not every driver reports a queue's own settings.
        rte_eth_txq_info queue{};
        if (tx_queue_ != RDMADEV_NO_QUEUE) {
            rte_eth_tx_queue_info_get(port, tx_queue_, &queue);
        }
        fast_free_ =
            ((conf.txmode.offloads | queue.conf.offloads) & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) != 0;
    }

    uint16_t receive(std::span<rte_mbuf *> frames) noexcept override
    {
        return rte_eth_rx_burst(port_, rx_queue_, frames.data(),
                                static_cast<uint16_t>(frames.size()));
    }

    uint16_t transmit(std::span<rte_mbuf *> frames) noexcept override
    {
        return rte_eth_tx_burst(port_, tx_queue_, frames.data(),
                                static_cast<uint16_t>(frames.size()));
    }

    void reclaim() noexcept override
    {
        // Drivers without the first, such as mlx5, take their completions in any burst.
        if (rte_eth_tx_done_cleanup(port_, tx_queue_, 0) == -ENOTSUP) {
            rte_mbuf *none = nullptr;
            rte_eth_tx_burst(port_, tx_queue_, &none, 0);
        }
    }

    std::chrono::nanoseconds now() noexcept override
    {
        const auto scaled = static_cast<unsigned __int128>(rte_rdtsc()) * ns_per_cycle_;
        return std::chrono::nanoseconds{static_cast<int64_t>(scaled >> kFractionBits)};
    }

    /// Reading the TSC takes some CPUs 40 ns, so it is read only when the kernel's clock has
    /// ticked.
    std::chrono::nanoseconds latest() noexcept override
    {
        if (const soft::Time tick = soft::KernelClock::last_tick(); tick != last_tick_)
            [[unlikely]] {
            last_tick_ = tick;
            next_tick_ = now() + soft::KernelClock::tick;
        }
        return next_tick_;
    }

    [[nodiscard]] bool has_dear_clock() const noexcept override { return true; }
    [[nodiscard]] bool takes_one_pool() const noexcept override { return fast_free_; }
    [[nodiscard]] int interrupt_fd() const noexcept override { return interrupt_fd_; }

    bool set_interrupts(bool on) noexcept override
    {
        if (interrupt_fd_ < 0) {
            return false;
        }
        const int result = on ? rte_eth_dev_rx_intr_enable(port_, rx_queue_)
                              : rte_eth_dev_rx_intr_disable(port_, rx_queue_);
        // Those of net_tap are always on. It may hold back a packet whose edge has passed, until a
        // signal has been handled, and then only the tick will do.
        pollfd pending{.fd = interrupt_fd_, .events = POLLIN};
        return result == 0 || (on && result == -ENOTSUP && poll(&pending, 1, 0) == 0);
    }

private:
    static constexpr unsigned kFractionBits = 32;

    QueueClaim rx_claim_;
    QueueClaim tx_claim_;
    uint16_t port_;
    uint16_t rx_queue_;
    uint16_t tx_queue_;
    uint64_t ns_per_cycle_;
    soft::Time last_tick_{};
    std::chrono::nanoseconds next_tick_{};
    int interrupt_fd_ = -1;
    bool fast_free_;
};

class EthdevPort final : public Port {
public:
    explicit EthdevPort(uint16_t id) noexcept : id_(id) {}

    [[nodiscard]] Properties properties() const override
    {
        Properties properties{.id = id_};
        check(rte_eth_macaddr_get(id_, &properties.mac));
        check(rte_eth_dev_get_mtu(id_, &properties.mtu));
        check(rte_eth_dev_get_name_by_port(id_, properties.name.data()));
        return properties;
    }

    std::unique_ptr<Link> attach(const rdmadev_worker_attr &attr) override
    {
        if (is_stopped(id_)) {
            core::fail(EINVAL,
                       "port {} is not started; configure it and call rte_eth_dev_start() first",
                       id_);
        }
        rte_eth_dev_info info{};
        check(rte_eth_dev_info_get(id_, &info));
        const auto check_queue = [this](uint16_t queue, uint16_t count, const char *direction) {
            if (queue >= count && queue != RDMADEV_NO_QUEUE) {
                core::fail(EINVAL,
                           "port {0} has {1} {2} queues, so not {2} queue {3}; a worker may do "
                           "without one, with RDMADEV_NO_QUEUE",
                           id_, count, direction, queue);
            }
        };
        check_queue(attr.rx_queue, info.nb_rx_queues, "RX");
        check_queue(attr.tx_queue, info.nb_tx_queues, "TX");
        return std::make_unique<EthdevLink>(id_, attr, configuration());
    }

    void watch_link(const std::function<void(bool)> &report) override
    {
        watch_.emplace(id_, report);
    }

    /// Setting the list of groups would replace the application's. A driver without this mode has
    /// no filter either.
    void accept_multicast() override
    {
        if (const int result = rte_eth_allmulticast_enable(id_); result != -ENOTSUP) {
            check(result, "let multicast into");
        }
    }

    void accept_vlan(uint16_t id) override
    {
        if ((configuration().rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0) {
            check(rte_eth_dev_vlan_filter(id_, id, 1), "add the VLAN to");
        }
    }

    std::pmr::memory_resource &memory(int socket_id) override
    {
        // Without hugepages rte_malloc_socket() would take any number.
        if (socket_id != SOCKET_ID_ANY && rte_malloc_heap_socket_is_external(socket_id) < 0) {
            core::fail(EINVAL,
                       "there is no memory on socket {}; use SOCKET_ID_ANY for the caller's",
                       socket_id);
        }
        const std::scoped_lock lock{heaps_mutex_};
        return heaps_.try_emplace(socket_id, socket_id).first->second;
    }

private:
    [[nodiscard]] rte_eth_conf configuration() const
    {
        rte_eth_conf conf{};
        check(rte_eth_dev_conf_get(id_, &conf));
        return conf;
    }

    void check(int result, const char *action = "query") const
    {
        if (result < 0) {
            core::fail(-result, "cannot {} port {}: {}", action, id_, rte_strerror(-result));
        }
    }

    uint16_t id_;
    std::mutex heaps_mutex_;
    std::map<int, SocketHeap> heaps_;
    std::optional<LinkWatch> watch_;
};

} // namespace

std::unique_ptr<Port> find_ethdev_port(const std::string &id_or_name)
{
    if (rte_lcore_count() == 0) {
        core::fail(ENODEV, "the roce driver needs EAL; call rte_eal_init() first");
    }
    std::vector<std::string> ports;
    for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS;
         id = rte_eth_find_next(id + 1)) {
        std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
        rte_eth_dev_get_name_by_port(id, name.data());
        if (id_or_name == std::to_string(id) ||
            core::lower(id_or_name) == core::lower(name.data())) {
            return std::make_unique<EthdevPort>(id);
        }
        ports.push_back(fmt::format("{} ({})", id, name.data()));
    }
    core::fail(ENODEV, "there is no port '{}'; EAL has {}", id_or_name,
               ports.empty() ? "no ports" : fmt::to_string(fmt::join(ports, ", ")));
}

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#include "testbed.hpp"

#include "devices.hpp"

#include <fmt/core.h>
#include <linux/capability.h>
#include <rte_ethdev.h>
#include <rte_pause.h>
#include <rte_service.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

constexpr unsigned kRingSlots = 1024;
/// The most that a ring port has.
constexpr unsigned kRingQueues = 16;
constexpr const char *kMemifName = "net_memif_perf";

std::string default_spec(const std::string &port, unsigned host, const Options &options)
{
    return fmt::format("roce,port={},ip=192.0.2.{},mtu={},engine={}", port, host,
                       options.mtu.value_or(kMaxMtu),
                       options.service_engine ? "service" : "inline");
}

bool makes_memif(const Options &options)
{
    return options.two_processes() && (options.eal.empty() || options.devices.empty());
}

/// How many bytes the process may pin, unless that is any number.
std::optional<uint64_t> memlock_limit()
{
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    const bool exempt = syscall(SYS_capget, &header, sets.data()) == 0 &&
                        (sets[0].effective & (1U << unsigned{CAP_IPC_LOCK})) != 0;
    rlimit limit{};
    if (exempt || getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY) {
        return std::nullopt;
    }
    return limit.rlim_cur;
}

} // namespace

std::string describe(const rdmadev_cm_event &event)
{
    std::array<char, RDMADEV_CM_EVENT_STRLEN> text{};
    return rdmadev_cm_event_format(&event, text.data());
}

Station::Station(std::string spec, Device device, rte_mempool *pool, unsigned lcores,
                 std::optional<uint16_t> queues)
    : spec_(std::move(spec)), packet_pool_(pool), device_(std::move(device)), pd_(device_),
      hubs_(lcores)
{
    if (app::has_port(info())) {
        const auto id = static_cast<uint16_t>(info().port_id);
        // A queue needs a worker to read it.
        const unsigned wanted =
            std::min<unsigned>(queues.value_or(app::queues_for(id, lcores)), lcores);
        port_.emplace(id, pool,
                      app::PortOptions{.queues = static_cast<uint16_t>(wanted),
                                       .guard_memif = rte_eth_dev_count_avail() == 1});
    }
    for (unsigned index = 0; index < lcores; ++index) {
        const auto queue =
            static_cast<uint16_t>(port_ && index < port_->queues() ? index : RDMADEV_NO_QUEUE);
        workers_.emplace_back(device_, rdmadev_worker_attr{.packet_pool = pool,
                                                           .rx_queue = queue,
                                                           .tx_queue = queue,
                                                           .socket_id = SOCKET_ID_ANY});
    }
}

std::shared_ptr<PooledHub> Station::hub(unsigned index, const Case &c)
{
    std::shared_ptr<PooledHub> shared = hubs_[index].lock();
    if (!shared) {
        hubs_[index] = shared = std::make_shared<PooledHub>(workers_[index], c);
    }
    return shared;
}

uint32_t Station::poll(unsigned workers) const
{
    uint32_t work = 0;
    for (const Worker &worker : std::span{workers_}.first(workers)) {
        work += rdmadev_worker_poll(worker);
    }
    return work;
}

void Station::dispatch(unsigned workers) const
{
    for (unsigned index = 0; index < workers; ++index) {
        const std::shared_ptr<PooledHub> taker = hubs_[index].lock();
        // One at a time, so that none is lost to a handler that throws.
        rdmadev_cm_event event; // NOLINT(*-member-init): written before it is read
        while (taker ? taker->take_event(event)
                     : rdmadev_cm_poll(workers_[index], &event, 1) != 0) {
            const CmTag &tag = *static_cast<const CmTag *>(event.context);
            tag.handler->on_event(event, tag.lane);
        }
    }
}

PacketCounts Station::packet_counts() const
{
    std::array<rdmadev_counter, RDMADEV_MAX_COUNTERS> all{};
    const auto counters =
        std::span{all}.first(check(rdmadev_device_counters(device_, all.data(), all.size())));
    const auto value = [&](std::string_view name) {
        const auto found = std::ranges::find(counters, name, &rdmadev_counter::name);
        return found == counters.end() ? 0 : found->value;
    };
    return {.dropped = value("injected_drops"),
            .resent = value("retransmitted_packets"),
            .mapped = value("mapped_requests")};
}

void Station::pause_engines()
{
    if (pauses_++ == 0) {
        run_services(false);
    }
}

void Station::resume_engines()
{
    if (--pauses_ == 0) {
        run_services(true);
    }
}

void Station::run_services(bool run) const
{
    if (!info().service_engine) {
        return;
    }
    for (const Worker &worker : workers_) {
        uint32_t id = 0;
        rdmadev_worker_service_id(worker, &id);
        rte_service_runstate_set(id, run ? 1 : 0);
        while (!run && rte_service_may_be_active(id) == 1) {
            rte_pause();
        }
    }
}

void Station::empty_queues() const
{
    // A memif holds no mbufs, and may be unmapping its rings because the peer has left.
    if (!port_ || app::is_memif(port_->id())) {
        return;
    }
    std::array<rte_mbuf *, kRingSlots> frames{};
    for (uint16_t queue = 0; queue < port_->queues(); ++queue) {
        rte_pktmbuf_free_bulk(frames.data(),
                              rte_eth_rx_burst(port_->id(), queue, frames.data(), kRingSlots));
    }
}

Testbed::Testbed(const Options &options)
{
    const std::vector<std::string> specs = provide_ports(options);
    const auto workers = static_cast<unsigned>(specs.size()) * crew_.lcores();
    for (const std::string &spec : specs) {
        Device device(spec.c_str());
        const bool has_port = app::has_port(device.info());
        if (!stations_.empty()) {
            const rdmadev_device_info &other = stations_.front().info();
            if (has_port && other.port_id == device.info().port_id) {
                throw std::runtime_error("two devices cannot share a port: give --device once");
            }
            if (app::is_shm(other) != app::is_shm(device.info())) {
                throw std::runtime_error("an shm device reaches only other shm devices");
            }
            if (!app::is_shm(other) && std::ranges::equal(other.gid.raw, device.info().gid.raw)) {
                throw std::runtime_error("the two devices need different addresses");
            }
        }
        if (has_port && !packet_pool_) {
            packet_pool_ = app::create_packet_pool(app::packets_needed(workers, workers));
        }
        add_station(spec, std::move(device), options);
    }
    if (packet_pool_) {
        mbufs_taken_ = rte_mempool_in_use_count(packet_pool_.get());
    } else if (options.queues) {
        throw std::invalid_argument("--queues is for an ethdev port, and the device has none");
    }
    settle_terms(options);
}

void Testbed::settle_terms(const Options &options)
{
    const rdmadev_device_info &near = stations_.front().info();
    const rdmadev_device_info &far = stations_.back().info();
    const uint32_t largest = std::min(near.mtu, far.mtu);
    terms_ = {.client_lcores = crew_.lcores(),
              .server_lcores = crew_.lcores(),
              .mtu = options.mtu.value_or(largest),
              .mtu_lowered = options.mtu.value_or(largest) < largest,
              .capabilities = near.capabilities & far.capabilities};
    if (app::is_shm(near)) {
        terms_.path = Path::kShm;
    } else if (app::is_nic(near) || app::is_nic(far)) {
        terms_.path = Path::kNic;
        if (const std::optional<uint64_t> limit = memlock_limit()) {
            // A quarter is left for the queues, which a NIC pins too.
            terms_.lockable = *limit / 4 * 3 / (options.two_processes() ? 1 : 2);
        }
    } else if (!options.two_processes() && stations_.size() == 1 && !near.loops_through_port) {
        terms_.path = Path::kInternal;
    }
    if (terms_.mtu > largest) {
        throw std::runtime_error(
            fmt::format("--mtu {} is more than the device's {}: {} raises that", terms_.mtu,
                        largest, packet_pool_ ? "mtu= in its SPEC" : "its interface's MTU"));
    }
}

void Testbed::add_station(const std::string &spec, Device device, const Options &options)
{
    try {
        stations_.emplace_back(spec, std::move(device), packet_pool_.get(), crew_.lcores(),
                               options.queues);
    } catch (const app::NoMemifServer &error) {
        if (!makes_memif(options)) {
            throw;
        }
        throw std::runtime_error(fmt::format(
            "{}. The port chooses the socket, so the listener must be on this host, with --port {}",
            error.what(), options.port));
    }
}

std::vector<std::string> Testbed::provide_ports(const Options &options)
{
    if (makes_memif(options) && std::ranges::none_of(options.devices, app::opens_without_port)) {
        // A frame that is longer than a slot would corrupt the ring.
        app::create_memif(fmt::format("{},role={},bsize=8192,socket=/rdmadev-perf-{}", kMemifName,
                                      options.listen ? "server" : "client", options.port));
    }
    if (!options.devices.empty()) {
        return options.devices;
    }
    if (options.two_processes()) {
        return {default_spec(kMemifName, options.listen ? 1 : 2, options)};
    }
    const app::RingPair &rings =
        rings_.emplace(kRingSlots, static_cast<uint16_t>(std::min(crew_.lcores(), kRingQueues)));
    return {default_spec(std::to_string(rings.port(0)), 1, options),
            default_spec(std::to_string(rings.port(1)), 2, options)};
}

unsigned Testbed::close()
{
    std::ranges::for_each(stations_, &Station::destroy_workers);
    std::ranges::for_each(stations_, &Station::empty_queues);
    stations_.clear();
    rings_.reset();
    // AF_XDP frees what it has sent only in a later burst, even if it is stopped.
    if (!packet_pool_ || app::has_port_of("net_af_xdp")) {
        return 0;
    }
    return std::max(rte_mempool_in_use_count(packet_pool_.get()), mbufs_taken_) - mbufs_taken_;
}

} // namespace rdmadev::perf

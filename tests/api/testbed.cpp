// SPDX-License-Identifier: BSD-3-Clause
#include "testbed.hpp"

#include "conformance.hpp"
#include "roce_testbed.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_service.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace rdmadev::test {
namespace {

uint16_t before_tx(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf ** /*frames*/, uint16_t count,
                   void *bursts)
{
    static_cast<std::atomic<unsigned> *>(bursts)->fetch_add(1, std::memory_order_release);
    return count;
}

uint16_t after_rx(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf ** /*frames*/, uint16_t count,
                  uint16_t /*room*/, void *bursts)
{
    if (count != 0) {
        std::ignore = static_cast<std::atomic<unsigned> *>(bursts)->load(std::memory_order_acquire);
    }
    return count;
}

void make_round_trips(Pair &probe)
{
    for (int round = 0; round < 8; ++round) {
        probe.a.complete(wr::write(probe.a.memory.sge(0, 8), probe.b.memory.remote()));
    }
}

} // namespace

Testbed::~Testbed() = default;

void Testbed::open(unsigned end)
{
    ends_.at(end).device = Device(spec(end).c_str());
    add_host(end, 0, 0);
}

void Testbed::open_all()
{
    for (unsigned end = 0; end < devices_; ++end) {
        open(end);
    }
}

void Testbed::close_all()
{
    for (auto &end : ends_) {
        end.hosts.clear();
        EXPECT_NO_THROW(end.device.reset());
    }
}

Host &Testbed::add_host(unsigned end, uint16_t rx_queue, uint16_t tx_queue)
{
    auto &[device, hosts] = ends_.at(end);
    Host &host =
        hosts.emplace_back(device, worker_attr(rx_queue, tx_queue), [this](const Condition &done) {
            return poll_until([this] { return step(); }, done);
        });
    host.confirm_writes = deviates(host.info(), Deviation::completes_when_sent);
    return host;
}

Host &Testbed::add_host(const Host &beside)
{
    return add_host(beside.device == ends_.front().device ? 0 : 1, RDMADEV_NO_QUEUE,
                    RDMADEV_NO_QUEUE);
}

void Testbed::remove(const Host &host)
{
    stopped_.erase(&host);
    for (auto &end : ends_) {
        end.hosts.remove_if([&](const Host &each) { return &each == &host; });
    }
}

void Testbed::set_running(Host &host, bool running)
{
    if (running) {
        stopped_.erase(&host);
    } else {
        stopped_.insert(&host);
    }
    if (host.info().service_engine) {
        uint32_t id = 0;
        check(rdmadev_worker_service_id(host.worker, &id));
        rte_service_runstate_set(id, running ? 1 : 0);
        poll_until([] { return false; },
                   [&] { return running || rte_service_may_be_active(id) != 1; });
    }
}

void Testbed::restart_far()
{
    auto &[device, hosts] = ends_.back();
    while (!hosts.empty()) {
        remove(hosts.back());
    }
    device.reset();
    open(1);
}

bool Testbed::step()
{
    uint32_t work = 0;
    for (auto &end : ends_) {
        for (auto &host : end.hosts) {
            work += stopped_.contains(&host) ? 0 : host.worker.poll();
        }
    }
    return work != 0;
}

VisibleWire::VisibleWire(uint16_t from_port, uint16_t to_port, uint16_t queue)
    : from_port_(from_port), to_port_(to_port), queue_(queue),
      on_tx_(rte_eth_add_tx_callback(from_port, queue, before_tx, &bursts_)),
      on_rx_(rte_eth_add_rx_callback(to_port, queue, after_rx, &bursts_))
{}

VisibleWire::~VisibleWire()
{
    rte_eth_remove_tx_callback(from_port_, queue_, on_tx_);
    rte_eth_remove_rx_callback(to_port_, queue_, on_rx_);
    rte_free(const_cast<rte_eth_rxtx_callback *>(on_tx_));
    rte_free(const_cast<rte_eth_rxtx_callback *>(on_rx_));
}

RingPorts::RingPorts(unsigned slots, uint16_t queues)
    : rings(slots, queues), first(rings.port(0), packets, {.queues = queues}),
      second(rings.port(1), packets, {.queues = queues})
{
    for (uint16_t queue = 0; queue < queues; ++queue) {
        wires_.emplace_back(first.id(), second.id(), queue);
        wires_.emplace_back(second.id(), first.id(), queue);
    }
}

std::string RingPorts::spec(unsigned end, const std::string &options, bool ipv6) const
{
    return fmt::format("roce,port={},ip={}{}/{}{}", rings.port(end),
                       ipv6 ? "2001:db8::" : "192.0.2.", end + 1, ipv6 ? 64 : 24, options);
}

rdmadev_worker_attr RingPorts::worker_attr(uint16_t rx_queue, uint16_t tx_queue) const
{
    return {packets, rx_queue, tx_queue, SOCKET_ID_ANY};
}

RoceTestbed::RoceTestbed(const RoceOptions &options)
    : Testbed(options.devices), options_(options), ports_(options.ring_slots, options.queues)
{
    if (options.service_engine) {
        service_core_.emplace();
    }
    open_all();
}

RoceTestbed::~RoceTestbed()
{
    close_all();
}

std::string RoceTestbed::spec(unsigned end) const
{
    const auto keys = fmt::format("{},tick_us=1000000,engine={}",
                                  end == 0 ? options_.near_keys : options_.far_keys,
                                  options_.service_engine ? "service" : "inline");
    return ports_.spec(end, keys, options_.ipv6);
}

rdmadev_worker_attr RoceTestbed::worker_attr(uint16_t rx_queue, uint16_t tx_queue) const
{
    return ports_.worker_attr(rx_queue, tx_queue);
}

void RoceTestbed::settle()
{
    Pair probe(near(), far());
    make_round_trips(probe);
}

rdmadev_gid RoceTestbed::absent_host() const
{
    return gid_of(options_.ipv6 ? "2001:db8::77" : "192.0.2.77");
}

rdmadev_gid RoceTestbed::unreachable_host() const
{
    return gid_of(options_.ipv6 ? "2001:db8:1::1" : "198.51.100.1");
}

bool RoceTestbed::step()
{
    if (pipeline) {
        pipeline();
    }
    return Testbed::step();
}

namespace {

// The addresses of the guest that tests/vm/run boots, whose network is known and holds nobody else.
constexpr const char *kGuestIpv4 = "192.0.2.2";
constexpr const char *kGuestIpv6 = "2001:db8::2";

std::chrono::nanoseconds coarse_time()
{
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Two devices on one NIC.
class NicTestbed final : public Testbed {
public:
    explicit NicTestbed(std::string spec) : Testbed(2), spec_(std::move(spec))
    {
        open_all();
        address_ = text_of(near().gid());
    }

    ~NicTestbed() override
    {
        probe_.reset();
        close_all();
    }

    void settle() override
    {
        using namespace std::chrono_literals;
        if (!probe_) { // On a worker of its own, so that no test hears of its connection.
            Host &host = add_host(near());
            probe_.emplace(host, host);
        }
        make_round_trips(*probe_);
        // Workers look for events once a millisecond, by a clock that moves in the kernel's ticks.
        for (const auto due = coarse_time() + 1ms; coarse_time() < due;) {
            std::this_thread::sleep_for(500us);
        }
        step();
    }

    [[nodiscard]] rdmadev_gid absent_host() const override
    {
        return in_guest("192.0.2.77", "2001:db8::77");
    }

    [[nodiscard]] rdmadev_gid unreachable_host() const override
    {
        return in_guest("198.18.0.1", "2001:db8:ffff::1");
    }

private:
    [[nodiscard]] std::string spec(unsigned /*end*/) const override { return spec_; }

    [[nodiscard]] rdmadev_worker_attr worker_attr(uint16_t /*rx_queue*/,
                                                  uint16_t /*tx_queue*/) const override
    {
        return {.socket_id = SOCKET_ID_ANY};
    }

    bool step() override
    {
        std::this_thread::yield(); // rxe and siw work in kernel threads, which may need this CPU.
        return Testbed::step();
    }

    [[nodiscard]] rdmadev_gid in_guest(const char *ipv4, const char *ipv6) const
    {
        if (address_ != kGuestIpv4 && address_ != kGuestIpv6) {
            skip("only in the test guest is an address known to be nobody's");
        }
        return gid_of(address_ == kGuestIpv4 ? ipv4 : ipv6);
    }

    std::string spec_;
    std::string address_;
    std::optional<Pair> probe_;
};

enum class ShmKind : uint8_t { heap, mapped, engines };

/// Two devices, which meet as they would from two processes.
class ShmTestbed final : public Testbed {
public:
    explicit ShmTestbed(ShmKind kind) : Testbed(2), kind_(kind)
    {
        Buffer::shareable = kind != ShmKind::heap;
        if (kind == ShmKind::engines) {
            service_core_.emplace();
        }
        open_all();
    }

    ~ShmTestbed() override
    {
        close_all();
        Buffer::shareable = false;
    }

    void settle() override
    {
        // A peer that has mapped the memory would go on without the other engine.
        const bool shareable = std::exchange(Buffer::shareable, false);
        Pair probe(near(), far());
        Buffer::shareable = shareable;
        make_round_trips(probe);
    }

    [[nodiscard]] rdmadev_gid absent_host() const override { return gid_of("192.0.2.77"); }
    [[nodiscard]] rdmadev_gid unreachable_host() const override { return gid_of("198.51.100.1"); }

private:
    /// Ports are shared with whatever else runs on this host, so the addresses are this process's.
    [[nodiscard]] std::string spec(unsigned end) const override
    {
        const auto id = static_cast<unsigned>(getpid()) * 2 + end;
        return fmt::format("shm,ip=10.{}.{}.{},engine={}", id >> 16U, id >> 8U & 0xffU, id & 0xffU,
                           kind_ == ShmKind::engines ? "service" : "inline");
    }

    [[nodiscard]] rdmadev_worker_attr worker_attr(uint16_t /*rx_queue*/,
                                                  uint16_t /*tx_queue*/) const override
    {
        return {.socket_id = SOCKET_ID_ANY};
    }

    ShmKind kind_;
    std::optional<ServiceCore> service_core_;
};

SetUpInfo shm(const char *name, ShmKind kind)
{
    return {name, true, [kind] { return std::make_unique<ShmTestbed>(kind); }};
}

SetUpInfo roce(const char *name, const RoceOptions &options)
{
    return {name, options.devices == 2,
            [options] { return std::make_unique<RoceTestbed>(options); }};
}

SetUpInfo nic(const char *name, const std::string &spec)
{
    return {name, true, [spec] { return std::make_unique<NicTestbed>(spec); },
            spec.find("classic") != std::string::npos};
}

} // namespace

unsigned scaled(unsigned count)
{
    return named_device() != nullptr ? (count + 9) / 10 : count;
}

std::ostream &operator<<(std::ostream &out, const SetUpInfo &set_up)
{
    return out << set_up.name;
}

std::vector<SetUpInfo> set_ups()
{
    if (named_device() != nullptr) {
        const std::string spec = named_device();
        return {nic("nic", spec), nic("nic_classic", spec + ",calls=classic")};
    }
    return {roce_set_up().front(),
            roce("roce_service", {.service_engine = true}),
            roce("roce_one_device", {.devices = 1}),
            shm("shm", ShmKind::heap),
            shm("shm_mapped", ShmKind::mapped),
            shm("shm_engines", ShmKind::engines)};
}

std::vector<SetUpInfo> set_ups_with_two_devices()
{
    auto chosen = set_ups();
    std::erase_if(chosen, [](const SetUpInfo &set_up) { return !set_up.two_devices; });
    return chosen;
}

std::vector<SetUpInfo> one_set_up()
{
    return {set_ups().front()};
}

std::vector<SetUpInfo> one_set_up_per_driver()
{
    auto chosen = one_set_up();
    if (named_device() == nullptr) {
        chosen.push_back(shm("shm", ShmKind::heap));
    }
    return chosen;
}

std::vector<SetUpInfo> roce_set_up()
{
    return {roce("roce_inline", {})};
}

std::vector<SetUpInfo> set_ups_and_ipv6()
{
    const std::string keys = ",mtu=4096,vlan=100";
    auto chosen = set_ups();
    if (named_device() == nullptr) {
        chosen.push_back(
            roce("roce_ipv6_vlan", {.ipv6 = true, .near_keys = keys, .far_keys = keys}));
    } else if (const auto spec = fmt::format("{},ip={}", named_device(), kGuestIpv6);
               try_open(spec) == 0) {
        chosen.push_back(nic("nic_ipv6", spec));
    }
    return chosen;
}

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
#include "testbed.hpp"

#include "roce_testbed.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_service.h>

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

} // namespace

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
    : options_(options), ports_(options.ring_slots, options.queues)
{
    if (options.service_engine) {
        service_core_.emplace();
    }
    for (unsigned end = 0; end < options.devices; ++end) {
        open(end);
    }
}

RoceTestbed::~RoceTestbed()
{
    for (auto &end : ends_) {
        end.hosts.clear();
        EXPECT_NO_THROW(end.device.reset());
    }
}

void RoceTestbed::open(unsigned end)
{
    const auto keys = fmt::format("{},tick_us=1000000,engine={}",
                                  end == 0 ? options_.near_keys : options_.far_keys,
                                  options_.service_engine ? "service" : "inline");
    ends_.at(end).device = Device(ports_.spec(end, keys, options_.ipv6).c_str());
    add_host(end, 0, 0);
}

Host &RoceTestbed::add_host(unsigned end, uint16_t rx_queue, uint16_t tx_queue)
{
    auto &[device, hosts] = ends_.at(end);
    return hosts.emplace_back(
        device, ports_.worker_attr(rx_queue, tx_queue),
        [this](const Condition &done) { return poll_until([this] { return step(); }, done); });
}

Host &RoceTestbed::add_host(const Host &beside)
{
    return add_host(beside.device == ends_.front().device ? 0 : 1, RDMADEV_NO_QUEUE,
                    RDMADEV_NO_QUEUE);
}

void RoceTestbed::remove(const Host &host)
{
    stopped_.erase(&host);
    for (auto &end : ends_) {
        end.hosts.remove_if([&](const Host &each) { return &each == &host; });
    }
}

void RoceTestbed::set_running(Host &host, bool running)
{
    if (running) {
        stopped_.erase(&host);
    } else {
        stopped_.insert(&host);
    }
    if (options_.service_engine) {
        uint32_t id = 0;
        check(rdmadev_worker_service_id(host.worker, &id));
        rte_service_runstate_set(id, running ? 1 : 0);
        poll_until([] { return false; },
                   [&] { return running || rte_service_may_be_active(id) != 1; });
    }
}

void RoceTestbed::restart_far()
{
    auto &[device, hosts] = ends_.back();
    while (!hosts.empty()) {
        remove(hosts.back());
    }
    device.reset();
    open(1);
}

rdmadev_gid RoceTestbed::absent_host() const
{
    rdmadev_gid gid{};
    check(rdmadev_gid_parse(options_.ipv6 ? "2001:db8::77" : "192.0.2.77", &gid));
    return gid;
}

rdmadev_gid RoceTestbed::unreachable_host() const
{
    rdmadev_gid gid{};
    check(rdmadev_gid_parse(options_.ipv6 ? "2001:db8:1::1" : "198.51.100.1", &gid));
    return gid;
}

bool RoceTestbed::step()
{
    if (pipeline) {
        pipeline();
    }
    uint32_t work = 0;
    for (auto &end : ends_) {
        for (auto &host : end.hosts) {
            work += stopped_.contains(&host) ? 0 : host.worker.poll();
        }
    }
    return work != 0;
}

namespace {

SetUpInfo roce(const char *name, const RoceOptions &options)
{
    return {name, options.devices == 2,
            [options] { return std::make_unique<RoceTestbed>(options); }};
}

} // namespace

std::ostream &operator<<(std::ostream &out, const SetUpInfo &set_up)
{
    return out << set_up.name;
}

std::vector<SetUpInfo> set_ups()
{
    return {roce("roce_inline", {}), roce("roce_service", {.service_engine = true}),
            roce("roce_one_device", {.devices = 1})};
}

std::vector<SetUpInfo> set_ups_with_two_devices()
{
    auto chosen = set_ups();
    std::erase_if(chosen, [](const SetUpInfo &set_up) { return !set_up.two_devices; });
    return chosen;
}

std::vector<SetUpInfo> one_set_up_of_each_driver()
{
    return {set_ups().front()};
}

std::vector<SetUpInfo> set_ups_and_ipv6()
{
    const std::string keys = ",mtu=4096,vlan=100";
    auto chosen = set_ups();
    chosen.push_back(roce("roce_ipv6_vlan", {.ipv6 = true, .near_keys = keys, .far_keys = keys}));
    return chosen;
}

} // namespace rdmadev::test

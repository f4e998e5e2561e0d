// SPDX-License-Identifier: BSD-3-Clause
#include "testbed.hpp"

#include "roce_testbed.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace rdmadev::test {

RingPorts::RingPorts(unsigned slots)
    : rings(slots), first(rings.port(0), packets), second(rings.port(1), packets)
{}

std::string RingPorts::spec(unsigned end, const std::string &options) const
{
    return fmt::format("roce,port={},ip=192.0.2.{}/24{}", rings.port(end), end + 1, options);
}

rdmadev_worker_attr RingPorts::worker_attr() const
{
    return {.packet_pool = packets, .socket_id = SOCKET_ID_ANY};
}

RoceTestbed::RoceTestbed(const RoceOptions &options) : ports_(options.ring_slots)
{
    if (options.service_engine) {
        service_core_.emplace();
    }
    const char *keys = options.service_engine ? ",mtu=4096,engine=service" : ",mtu=4096";
    for (unsigned end = 0; end < options.devices; ++end) {
        devices_.emplace_back(ports_.spec(end, keys).c_str());
        hosts_.emplace_back(devices_.back(), ports_.worker_attr(), [this](const Condition &done) {
            return poll_until([this] { return step(); }, done);
        });
    }
}

RoceTestbed::~RoceTestbed()
{
    hosts_.clear();
    for (auto &device : devices_) {
        EXPECT_NO_THROW(device.reset());
    }
}

bool RoceTestbed::step()
{
    uint32_t work = 0;
    for (auto &host : hosts_) {
        work += host.worker.poll();
    }
    return work != 0;
}

namespace {

template <RoceOptions Options> std::unique_ptr<Testbed> create_roce()
{
    return std::make_unique<RoceTestbed>(Options);
}

} // namespace

std::ostream &operator<<(std::ostream &out, const SetUpInfo &set_up)
{
    return out << set_up.name;
}

std::vector<SetUpInfo> set_ups()
{
    return {
        {"roce_inline", true, create_roce<RoceOptions{}>},
        {"roce_service", true, create_roce<RoceOptions{.service_engine = true}>},
        {"roce_one_device", false, create_roce<RoceOptions{.devices = 1}>},
    };
}

std::vector<SetUpInfo> set_ups_with_two_devices()
{
    auto chosen = set_ups();
    std::erase_if(chosen, [](const SetUpInfo &set_up) { return !set_up.two_devices; });
    return chosen;
}

} // namespace rdmadev::test

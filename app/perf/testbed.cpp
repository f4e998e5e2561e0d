// SPDX-License-Identifier: BSD-3-Clause
#include "testbed.hpp"

#include "text.hpp"

#include <fmt/core.h>
#include <rte_ethdev.h>
#include <rte_kvargs.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <span>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

/// Fills the queues of two ports both ways, with room to spare.
constexpr unsigned kPackets = 6143;

/// The value of a key in a device string, or "". The library is the judge of the string.
std::string spec_value(const std::string &spec, const char *key)
{
    const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> list{
        rte_kvargs_parse(spec.c_str(), nullptr), rte_kvargs_free};
    if (list) {
        for (const rte_kvargs_pair &pair : std::span{list->pairs}.first(list->count)) {
            if (strcasecmp(std::string{app::trim(pair.key)}.c_str(), key) == 0 &&
                pair.value != nullptr) {
                return std::string{app::trim(pair.value)};
            }
        }
    }
    return "";
}

std::optional<uint16_t> port_of(const std::string &spec)
{
    const std::string name = spec_value(spec, "port");
    if (name.empty()) {
        return std::nullopt;
    }
    uint16_t id = 0;
    const char *const end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data(), end, id);
    if (error == std::errc{} && stop == end
            ? rte_eth_dev_is_valid_port(id) != 0
            : rte_eth_dev_get_port_by_name(name.c_str(), &id) == 0) {
        return id;
    }
    throw std::runtime_error(
        fmt::format("there is no port '{}' among the {} that EAL found: ports come from EAL "
                    "options before --, such as --vdev=net_ring0",
                    name, rte_eth_dev_count_avail()));
}

} // namespace

Station::Station(std::string device_spec, rte_mempool *pool)
    : spec(std::move(device_spec)), packet_pool(pool)
{
    if (const auto id = port_of(spec)) {
        port.emplace(*id, pool);
    }
    device = Device(spec.c_str());
    pd = Pd(device);
}

Testbed::Testbed(const Options &options) : packet_pool_(app::create_packet_pool(kPackets))
{
    std::vector<std::string> specs = options.devices;
    if (specs.empty()) {
        const app::RingPair &rings = rings_.emplace();
        for (unsigned end = 0; end < 2; ++end) {
            specs.push_back(fmt::format("roce,port={},ip=192.0.2.{},mtu=4096,engine={}",
                                        rings.port(end), end + 1,
                                        options.service_engine ? "service" : "inline"));
        }
    }
    const bool two = specs.size() == 2;
    if (two && port_of(specs[0]) && port_of(specs[0]) == port_of(specs[1])) {
        throw std::runtime_error("two devices cannot share a port: give --device once");
    }
    for (const std::string &spec : specs) {
        stations_.emplace_back(spec, packet_pool_.get());
    }

    const rdmadev_device_info &near = client().device.info();
    const rdmadev_device_info &far = server().device.info();
    if (two && std::ranges::equal(near.gid.raw, far.gid.raw)) {
        throw std::runtime_error("the two devices need different addresses");
    }
    const uint32_t largest = std::min(near.mtu, far.mtu);
    mtu_ = options.mtu.value_or(largest);
    if (mtu_ > largest) {
        throw std::runtime_error(fmt::format(
            "--mtu {} is more than the device's {}: mtu= in its SPEC raises that", mtu_, largest));
    }
    crosses_port_ = client().port && server().port &&
                    (two || strcasecmp(spec_value(specs[0], "loopback").c_str(), "port") == 0);
}

} // namespace rdmadev::perf

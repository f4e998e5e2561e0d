// SPDX-License-Identifier: BSD-3-Clause
// The target "device_string": each step is a device string, and an address.

#include "script.hpp"

#include <gtest/gtest.h>

#include <bit>

namespace rdmadev::test::fuzz {
namespace {

void try_as_device(const std::string &text)
{
    static const GuardedPool pool(63);
    static const app::RingPair rings(16);
    static const app::StartedPort first(rings.port(0), pool);
    static const app::StartedPort second(rings.port(1), pool);

    rdmadev_set_last_error(EPROTO, "");
    rdmadev_device *opened = nullptr;
    if (const int result = rdmadev_open(text.c_str(), &opened); result != 0) {
        EXPECT_TRUE(result == -EINVAL || result == -ENODEV) << rdmadev_last_error();
        EXPECT_STRNE(rdmadev_last_error(), "");
        EXPECT_EQ(opened, nullptr);
        return;
    }
    const rdmadev_device_info &info = *rdmadev_device_get_info(opened);
    EXPECT_STREQ(info.driver, "roce");
    EXPECT_TRUE(std::has_single_bit(info.mtu) && info.mtu >= 256 && info.mtu <= 4096);
    EXPECT_TRUE(info.max_workers >= 1 && info.max_workers <= 256);
    EXPECT_LE(uint64_t{info.max_workers} * info.max_qps, 1U << 24U);
    EXPECT_EQ(info.mac[0] & 1U, 0U) << "its MAC address is a group's";
    if (!info.service_engine) { // What was accepted must be usable.
        Worker(opened, {.packet_pool = pool,
                        .rx_queue = RDMADEV_NO_QUEUE,
                        .tx_queue = RDMADEV_NO_QUEUE,
                        .socket_id = SOCKET_ID_ANY})
            .poll();
    }
    EXPECT_EQ(rdmadev_close(opened), 0);
    EXPECT_EQ(pool.in_use(), 0U);
}

void try_as_address(const std::string &text)
{
    rdmadev_address address{};
    if (const int result = rdmadev_address_parse(text.c_str(), 1, &address); result != 0) {
        EXPECT_EQ(result, -EINVAL);
        return;
    }
    std::array<char, RDMADEV_ADDRESS_STRLEN> written{};
    rdmadev_address again{};
    check(rdmadev_address_parse(rdmadev_address_format(&address, written.data()), 2, &again));
    EXPECT_TRUE(std::ranges::equal(again.gid.raw, address.gid.raw) && again.port == address.port);
}

void play_strings(const Script &script)
{
    for (const Bytes &step : std::span(script).first(std::min<size_t>(script.size(), 2))) {
        const std::string text(reinterpret_cast<const char *>(step.data()), step.size());
        try_as_device(text);
        try_as_address(text);
    }
}

Script strings_seed(uint64_t number)
{
    // Each has few keys, so that a change is likely to fall on a value.
    constexpr std::array kOptions{"vlan=5",
                                  "priority=3",
                                  "dscp=26",
                                  "mtu=1024",
                                  "engine=inline",
                                  "window=1k",
                                  "workers=3",
                                  "ip_shared=yes",
                                  "tick_us=50",
                                  "window=64",
                                  "loopback=port",
                                  "recovery=go_back_n",
                                  "congestion=off",
                                  "gateway=192.0.2.9",
                                  "neighbour=192.0.2.2@02:00:00:00:00:02",
                                  "neighbor=fe80::2@02-00-00-00-00-02;::3@2:0:0:0:0:3"};
    const bool ipv4 = number / kOptions.size() % 2 == 0;
    const std::string device =
        std::string(ipv4 ? "roce,port=0,ip=192.0.2.1/24," : "roce,port=0,ip=2001:db8::1,") +
        kOptions.at(number % kOptions.size());
    const std::string address = ipv4 ? "192.0.2.1:7471" : "[2001:db8::1]:7471";
    return {step_of(std::as_bytes(std::span(device))), step_of(std::as_bytes(std::span(address)))};
}

} // namespace

const Target kDeviceString{"device_string", play_strings, strings_seed};

} // namespace rdmadev::test::fuzz

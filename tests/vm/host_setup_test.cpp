// SPDX-License-Identifier: BSD-3-Clause
// The verbs driver on hosts that are set up in different ways, and wrongly. Each test rebuilds the
// guest's network and device, provokes a refusal, and then does what its message advises.
#include "command.hpp"
#include "support/host.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cstdlib>
#include <cstring>

namespace rdmadev::test {
namespace {

void shell(const std::string &line)
{
    Command(line).finish();
}

/// Checks that @p call throws an Error with this code, whose message has all these words.
template <class Call>
void expect_refusal(Call call, int code, std::initializer_list<std::string> words)
{
    try {
        call();
        ADD_FAILURE() << "it was not refused";
    } catch (const Error &error) {
        EXPECT_EQ(error.code(), code) << error.what();
        for (const std::string &word : words) {
            EXPECT_NE(std::string_view(error.what()).find(word), std::string_view::npos)
                << "no '" << word << "' in: " << error.what();
        }
    }
}

/// While it lives, the process is an ordinary user's, and may lock only so much.
class OrdinaryUser {
public:
    explicit OrdinaryUser(rlim_t locked_bytes)
    {
        allow(locked_bytes);
        EXPECT_EQ(seteuid(kNobody), 0);
    }
    OrdinaryUser(const OrdinaryUser &) = delete;
    OrdinaryUser &operator=(const OrdinaryUser &) = delete;

    ~OrdinaryUser()
    {
        EXPECT_EQ(seteuid(0), 0);
        allow(RLIM_INFINITY);
    }

    static void allow(rlim_t locked_bytes)
    {
        const rlimit limit{locked_bytes, RLIM_INFINITY};
        EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    }

private:
    static constexpr uid_t kNobody = 65534;
};

class HostSetup : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override
    {
        // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
        ASSERT_NE(std::getenv("RDMADEV_TEST_GUEST"), nullptr)
            << "this takes the network apart, so run it with tests/vm/run --siw";
        shell("for name in $(ls /sys/class/infiniband); do rdma link delete $name; done; "
              "test ! -e /sys/class/net/vlan100 || ip link delete vlan100; "
              "ip link set eth0 down && ip address flush eth0 && ip link set eth0 up");
    }

    static std::string name() { return GetParam() + "0"; }

    /// Gives eth0 these addresses, in this order, and then the device.
    static void set_up(std::initializer_list<const char *> addresses = {"192.0.2.2/24"})
    {
        std::string line;
        for (const char *address : addresses) {
            line += fmt::format("ip address add {} dev eth0 && ", address);
        }
        shell(fmt::format("{}rdma link add {} type {} netdev eth0", line, name(), GetParam()));
    }

    static std::string address_of(const char *spec)
    {
        std::array<char, RDMADEV_GID_STRLEN> text{};
        return rdmadev_gid_format(&Device(spec).info().gid, text.data());
    }

    static void expect_open_refused(const char *spec, int code,
                                    std::initializer_list<std::string> words)
    {
        expect_refusal([&] { const Device device(spec); }, code, words);
    }

    /// The kernel tells a device of its interface's changes a moment later.
    static bool opens_soon(const char *spec)
    {
        return poll_until([] { return false; },
                          [&] {
                              rdmadev_device *device = nullptr;
                              return rdmadev_open(spec, &device) == 0 && rdmadev_close(device) == 0;
                          });
    }
};

TEST_P(HostSetup, WithoutADeviceTheMessageSaysHowToGetOne)
{
    expect_open_refused("verbs", ENODEV, {"no RDMA device", "ib_uverbs", "rdma link add"});
    expect_open_refused("verbs,name=mlx5_0", ENODEV, {"no RDMA device", "rdma link add"});
    set_up();
    EXPECT_EQ(Device("verbs").info().name, name());
    expect_open_refused("verbs,name=mlx5_0", ENODEV, {"'mlx5_0'", "try " + name()});
    expect_open_refused("verbs,port=2", ENODEV, {"no port 2", "from 1 to 1"});
}

TEST_P(HostSetup, Ipv4IsChosenUnlessAnotherAddressIsNamed)
{
    set_up({"2001:db8::2/64", "192.0.2.2/24", "203.0.113.2/24"});
    EXPECT_EQ(address_of("verbs"), "192.0.2.2");
    EXPECT_EQ(address_of("verbs,ip=203.0.113.2"), "203.0.113.2");
    EXPECT_EQ(address_of("verbs,ip=2001:DB8::2/64"), "2001:db8::2");

    expect_open_refused("verbs,ip=192.0.2.9", EADDRNOTAVAIL, {"192.0.2.9", "ip address add"});
    shell("ip address add 192.0.2.9/24 dev eth0");
    EXPECT_TRUE(opens_soon("verbs,ip=192.0.2.9")) << rdmadev_last_error();
}

TEST_P(HostSetup, WithoutIpv4AGlobalAddressIsChosenBeforeTheLinkLocalOne)
{
    set_up({});
    ASSERT_TRUE(opens_soon("verbs")) << rdmadev_last_error();
    EXPECT_EQ(address_of("verbs"), "fe80::ff:fe00:2");
    shell("ip address add 2001:db8::2/64 dev eth0");
    ASSERT_TRUE(opens_soon("verbs,ip=2001:db8::2")) << rdmadev_last_error();
    EXPECT_EQ(address_of("verbs"), "2001:db8::2");
}

TEST_P(HostSetup, ADownPortIsRefusedUntilItIsBroughtUp)
{
    set_up();
    shell("ip link set eth0 down");
    expect_open_refused("verbs", ENETDOWN, {name(), "is down", "ip link set"});
    shell("ip link set eth0 up");
    EXPECT_TRUE(opens_soon("verbs")) << rdmadev_last_error();
}

TEST_P(HostSetup, EveryWorkerIsWokenWhenTheLinkFallsAndRises)
{
    set_up();
    const Device device("verbs");
    std::array workers{Worker(device, {}), Worker(device, {})};
    for (const bool up : {false, true, false, true}) {
        shell(up ? "ip link set eth0 up" : "ip link set eth0 down");
        for (Worker &worker : workers) {
            std::array<rdmadev_event, 2> room{};
            std::span<rdmadev_event> events;
            while (events.empty()) {
                ASSERT_TRUE(worker.wait(30'000));
                worker.poll();
                events = worker.poll_events(room);
            }
            EXPECT_EQ(events.size(), 1U);
            EXPECT_EQ(events[0].type, up ? RDMADEV_EVENT_PORT_ACTIVE : RDMADEV_EVENT_PORT_ERR);
        }
        EXPECT_EQ(rdmadev_link_is_up(device), up);
    }
}

TEST_P(HostSetup, ALowMemlockLimitIsNamedWithTheWayToRaiseIt)
{
    set_up();
    std::vector<std::byte> memory(size_t{1} << 20U);
    const OrdinaryUser user(0);
    const Device device("verbs");
    const Pd pd(device);
    const auto register_memory = [&] { const Mr mr(pd, memory, RDMADEV_ACCESS_LOCAL_WRITE); };
    expect_refusal(register_memory, ENOMEM, {"only 0 KiB", "ulimit -l"});
    OrdinaryUser::allow(64 * 1024);
    expect_refusal(register_memory, ENOMEM, {"only 64 KiB", "ulimit -l"});
    OrdinaryUser::allow(2 * memory.size());
    EXPECT_NO_THROW(register_memory());
}

TEST_P(HostSetup, ADeviceThatTheUserMayNotOpenNamesItsFolder)
{
    set_up();
    shell("chmod 600 /dev/infiniband/uverbs*");
    {
        const OrdinaryUser user(RLIM_INFINITY);
        EXPECT_THROW(Device("verbs"), Error);
        EXPECT_NE(std::strstr(rdmadev_last_error(), "/dev/infiniband"), nullptr)
            << rdmadev_last_error();
    }
    shell("chmod 666 /dev/infiniband/uverbs*");
    const OrdinaryUser user(RLIM_INFINITY);
    EXPECT_EQ(address_of("verbs"), "192.0.2.2");
}

INSTANTIATE_TEST_SUITE_P(, HostSetup, testing::Values("rxe", "siw"),
                         [](const auto &test) { return test.param; });

} // namespace
} // namespace rdmadev::test

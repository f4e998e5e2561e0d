// SPDX-License-Identifier: BSD-3-Clause
// What only ports with a kernel behind them can show. It runs in a network namespace of its own.

#include "support/counters.hpp"
#include "support/host.hpp"
#include "support/pattern.hpp"
#include "support/pools.hpp"
#include "vm/command.hpp"

#include <gtest/gtest.h>
#include <poll.h>
#include <rte_ethdev.h>

#include <chrono>

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

constexpr int kPatienceMs = 30'000;

void run(const char *command)
{
    Command(command).finish();
}

/// A virtual port, which is not started.
class Vdev {
public:
    Vdev(const char *name, const char *arguments) : name_(name)
    {
        if (rte_dev_probe((name_ + ',' + arguments).c_str()) != 0 ||
            rte_eth_dev_get_port_by_name(name, &id_) != 0) {
            throw std::runtime_error("cannot create " + name_);
        }
    }
    Vdev(const Vdev &) = delete;
    Vdev &operator=(const Vdev &) = delete;
    ~Vdev() { rte_eal_hotplug_remove("vdev", name_.c_str()); }

    [[nodiscard]] uint16_t id() const noexcept { return id_; }

private:
    std::string name_;
    uint16_t id_ = 0;
};

/// A device at 192.0.2.1 on a tap with RX interrupts. The kernel is 192.0.2.2 there.
class Tap : public testing::Test {
protected:
    static void SetUpTestSuite()
    {
        run("quiet=/proc/sys/net/ipv6/conf/default/disable_ipv6; [ ! -e $quiet ] || echo 1 "
            ">$quiet");
    }

    void open(const std::string &tick_us)
    {
        run("ip address add 192.0.2.2/24 dev wire");
        device = Device(("roce,port=net_tap0,ip=192.0.2.1,tick_us=" + tick_us).c_str());
        worker = Worker(device, {.packet_pool = pool, .socket_id = SOCKET_ID_ANY});
        while (worker.wait(0)) {
            worker.poll();
        }
    }

    /// Polls only when the descriptor says so. net_tap sends a signal for each packet, which would
    /// end rdmadev_worker_wait() whether or not the descriptor works.
    void sleep_on_the_descriptor_until(const Condition &done)
    {
        while (!done()) {
            check(rdmadev_worker_arm(worker));
            pollfd waiting{check(rdmadev_worker_fd(worker)), POLLIN, 0};
            if (TEMP_FAILURE_RETRY(poll(&waiting, 1, kPatienceMs)) != 1) {
                throw std::runtime_error("the descriptor did not become readable");
            }
            worker.poll();
        }
    }

    void expect_to_answer_ping()
    {
        const uint64_t before = counter(device.get(), "pings_answered");
        Command ping("ping -c 3 -i 0.05 192.0.2.1");
        sleep_on_the_descriptor_until(
            [&] { return counter(device.get(), "pings_answered") == before + 3; });
        EXPECT_NE(ping.finish().find("3 received"), std::string::npos);
    }

    rdmadev_event_type next_event()
    {
        rdmadev_event event{};
        sleep_on_the_descriptor_until([&] { return !worker.poll_events({&event, 1}).empty(); });
        return event.type;
    }

    GuardedPool pool{2047};
    Vdev tap{"net_tap0", "iface=wire"};
    app::StartedPort port{tap.id(), pool, {.rx_interrupts = true}};
    Device device;
    Worker worker;
};

TEST_F(Tap, AWorkerWithRxInterruptsDoesNotTickAndPacketsWakeIt)
{
    open("10");
    EXPECT_FALSE(worker.wait(100));
    expect_to_answer_ping();
}

TEST_F(Tap, APingEndsALongWait)
{
    open("1000000");
    Command ping("sleep 0.1; ping -c 1 192.0.2.1");
    const auto deadline = std::chrono::steady_clock::now() + kPatienceMs * 1ms;
    while (counter(device.get(), "pings_answered") == 0) {
        worker.wait(kPatienceMs);
        ASSERT_LT(std::chrono::steady_clock::now(), deadline);
        worker.poll();
    }
    EXPECT_NE(ping.finish().find("1 received"), std::string::npos);
}

TEST_F(Tap, TheLinkGoingDownAndUpWakesTheWorkerWithEvents)
{
    open("1000000");
    EXPECT_TRUE(rdmadev_link_is_up(device));
    run("ip link set wire down");
    EXPECT_EQ(next_event(), RDMADEV_EVENT_PORT_ERR);
    EXPECT_FALSE(rdmadev_link_is_up(device));
    run("ip link set wire up");
    EXPECT_EQ(next_event(), RDMADEV_EVENT_PORT_ACTIVE);
    EXPECT_TRUE(rdmadev_link_is_up(device));
    expect_to_answer_ping();
}

/// A device on VLAN 100, behind af_packet.
struct VlanHost {
    VlanHost(const char *name, const char *arguments, uint64_t rx_offloads, const char *ip,
             const RunUntil &run_until)
        : vdev(name, arguments)
    {
        const rte_eth_conf conf{.rxmode = {.offloads = rx_offloads}};
        if (rte_eth_dev_configure(vdev.id(), 1, 1, &conf) != 0 ||
            rte_eth_rx_queue_setup(vdev.id(), 0, 512, 0, nullptr, pool) != 0 ||
            rte_eth_tx_queue_setup(vdev.id(), 0, 512, 0, nullptr) != 0 ||
            rte_eth_dev_start(vdev.id()) != 0) {
            throw std::runtime_error(std::string("cannot start ") + name);
        }
        device = Device((std::string("roce,vlan=100,port=") + name + ",ip=" + ip).c_str());
        host.emplace(device, rdmadev_worker_attr{.packet_pool = pool, .socket_id = SOCKET_ID_ANY},
                     run_until);
    }

    GuardedPool pool{1023};
    Vdev vdev;
    Device device;
    std::optional<Host> host;
};

// The kernel takes each tag off, and af_packet puts it back unless it is asked to strip it.
TEST(AfPacket, TaggedFramesArriveWithAndWithoutStripping)
{
    run("ip link add left up type veth peer name right && ip link set right up");
    std::function<bool()> step;
    const RunUntil run_until = [&](const Condition &done) { return poll_until(step, done); };
    VlanHost left("net_af_packet0", "iface=left", 0, "192.0.2.1", run_until);
    VlanHost right("net_af_packet1", "iface=right", RTE_ETH_RX_OFFLOAD_VLAN_STRIP, "192.0.2.2",
                   run_until);
    step = [&] { return left.host->worker.poll() + right.host->worker.poll() != 0; };

    Side reader(*left.host);
    Side target(*right.host);
    connect(reader, target);
    fill_pattern(target.memory.bytes(), 1);
    reader.complete(wr::read(reader.memory.sge(), target.memory.remote()));
    EXPECT_TRUE(has_pattern(reader.memory.bytes(), 1));
}

} // namespace
} // namespace rdmadev::test

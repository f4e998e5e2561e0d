// SPDX-License-Identifier: BSD-3-Clause
// What telemetry.sh looks at, until its standard input ends.
//
// Device 0 stays. Its worker 0 is polled and its worker 1 is not, and they share 10,000 QPs. Device
// 1 and all that it has come and go without a pause, with its engine now inline and now on a
// service core. Each device talks only to itself.
#include "eal.hpp"
#include "ports.hpp"

#include <rdmadev.hpp>

#include <fmt/core.h>
#include <poll.h>
#include <rte_service.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

namespace {

using namespace rdmadev; // NOLINT(google-build-using-namespace)

constexpr uint32_t kIdleQps = 10'000;

struct Lane {
    Lane(rdmadev_device *device, rte_mempool *packets)
        : worker(device, {packets, RDMADEV_NO_QUEUE, RDMADEV_NO_QUEUE, SOCKET_ID_ANY}), pd(device),
          cq(worker, 64)
    {}

    Qp &add_qp()
    {
        return qps.emplace_back(
            worker,
            rdmadev_qp_init_attr{.pd = pd, .send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1}});
    }

    /// Adds a QP that is connected to itself, and posts a request of no bytes.
    Qp &add_busy_qp(rdmadev_wr_opcode opcode)
    {
        Qp &qp = add_qp();
        const rdmadev_endpoint self = qp.endpoint();
        rdmadev_conn_param patient = rdmadev_conn_param_default();
        patient.timeout = 0;
        qp.connect(self, self, patient);
        const rdmadev_send_wr wr{.opcode = opcode, .flags = RDMADEV_SEND_SIGNALED};
        if (qp.post({&wr, 1}) != 1) {
            throw Error{EINVAL};
        }
        return qp;
    }

    Worker worker;
    Pd pd;
    Cq cq;
    std::vector<Qp> qps;
};

Device open(uint16_t port, const char *engine)
{
    return Device{fmt::format("roce,port={},ip=192.0.2.1,engine={}", port, engine).c_str()};
}

void come_and_go(uint16_t port, rte_mempool *packets, const char *engine, Worker &steady)
{
    const Device device = open(port, engine);
    Lane lane{device, packets};
    for (int round = 0; round < 4; ++round) {
        lane.add_busy_qp(RDMADEV_WR_SEND);
        const Capture capture{device, "/dev/null"};
        lane.add_busy_qp(RDMADEV_WR_RDMA_WRITE);
        for (std::array<rdmadev_wc, 1> wc{}; lane.cq.poll(wc).empty();) {
            lane.worker.poll();
            steady.poll();
        }
        check(rdmadev_device_reset_counters(device));
        lane.qps.front().drain();
        lane.qps.clear();
    }
}

void dump_with_a_stopped_service(uint16_t port, rte_mempool *packets)
{
    const Device device = open(port, "service");
    Lane lane{device, packets};
    uint32_t service = 0;
    check(rdmadev_worker_service_id(lane.worker, &service));
    rte_service_runstate_set(service, 0);
    while (rte_service_may_be_active(service) == 1) {
    }
    check(rdmadev_qp_dump(stdout, lane.add_busy_qp(RDMADEV_WR_SEND)));
}

void run(const char *program)
{
    std::vector<std::string> options = app::Eal::standalone_options({.service_core = true});
    std::erase(options, "--no-telemetry");
    const app::Eal eal{program, options};
    const app::Mempool packets = app::create_packet_pool(2047);
    const app::RingPair rings;
    const app::StartedPort first{rings.port(0), packets.get()};
    const app::StartedPort second{rings.port(1), packets.get()};
    // Each engine has a pool of its own, since ThreadSanitizer cannot see into DPDK's.
    const app::Mempool other_packets = app::create_packet_pool(511);

    const Device device = open(first.id(), "inline");
    std::array lanes{Lane{device, packets.get()}, Lane{device, packets.get()}};
    const uint32_t refused = lanes[0].add_busy_qp(RDMADEV_WR_SEND).num();
    const uint32_t forgotten = lanes[1].add_busy_qp(RDMADEV_WR_SEND).num();
    // Two in three go again, which must leave no trace.
    for (uint32_t count = 0; count < 3 * kIdleQps; ++count) {
        lanes[count % 2].add_qp();
    }
    for (Lane &lane : lanes) {
        for (size_t index = 1; index < lane.qps.size(); ++index) {
            if (index % 3 != 1) {
                lane.qps[index].reset();
            }
        }
    }
    dump_with_a_stopped_service(second.id(), other_packets.get());
    for (int step = 0; step < 10; ++step) {
        lanes[0].worker.poll();
    }
    fmt::print("ready {} {}\n", refused, forgotten);
    static_cast<void>(std::fflush(stdout));

    for (pollfd input{.fd = 0, .events = POLLIN}; poll(&input, 1, 0) == 0;) {
        come_and_go(second.id(), other_packets.get(), "inline", lanes[0].worker);
        come_and_go(second.id(), other_packets.get(), "service", lanes[0].worker);
    }
}

} // namespace

int main(int /*argc*/, char **argv)
{
    try {
        run(argv[0]);
        return EXIT_SUCCESS;
    } catch (const std::exception &error) {
        static_cast<void>(std::fputs(error.what(), stderr));
        return EXIT_FAILURE;
    }
}

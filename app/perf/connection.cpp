// SPDX-License-Identifier: BSD-3-Clause
#include "connection.hpp"

#include <rte_memory.h>
#include <rte_pause.h>
#include <rte_service.h>

#include <algorithm>
#include <array>

namespace rdmadev::perf {
namespace {

std::vector<Worker> create_workers(const Testbed &testbed)
{
    std::vector<Worker> workers;
    for (const Station &station : testbed.stations()) {
        workers.emplace_back(station.device, rdmadev_worker_attr{.packet_pool = station.packet_pool,
                                                                 .socket_id = SOCKET_ID_ANY});
    }
    return workers;
}

} // namespace

End::End(const Station &station, rdmadev_worker *on, const Case &c, Roles roles) : worker(on)
{
    rdmadev_qp_cap cap{.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
    if (roles.initiates) {
        local.emplace(station.pd, c);
        cap.max_send_wr = c.depth;
        cap.max_inline_data = c.inline_size;
    }
    if (roles.responds) {
        exposed.emplace(station.pd, c);
        cap.max_recv_wr = c.uses_receives() ? c.receive_depth() : 1;
    }
    const uint32_t largest_cq = station.device.info().max_cq_size;
    send_cq = Cq(worker, std::min(c.qps * cap.max_send_wr, largest_cq));
    recv_cq = Cq(worker, std::min(c.qps * cap.max_recv_wr, largest_cq));
    const rdmadev_qp_init_attr attr{
        .pd = station.pd, .send_cq = send_cq, .recv_cq = recv_cq, .cap = cap};
    while (qps.size() < c.qps) {
        qps.emplace_back(worker, attr);
    }
}

std::vector<rdmadev_endpoint> End::endpoints(uint32_t mtu) const
{
    std::vector<rdmadev_endpoint> all;
    for (const Qp &qp : qps) {
        all.emplace_back(qp.endpoint()).mtu = mtu;
    }
    return all;
}

void End::connect(const std::vector<rdmadev_endpoint> &own,
                  const std::vector<rdmadev_endpoint> &peer, uint8_t timeout)
{
    rdmadev_conn_param param = rdmadev_conn_param_default();
    param.timeout = timeout;
    for (size_t lane = 0; lane < qps.size(); ++lane) {
        qps[lane].connect(own.at(lane), peer.at(lane), param);
    }
}

Connection::Connection(const Testbed &testbed, const Case &c)
    : workers_(create_workers(testbed)), client_(testbed.client(), workers_.front(), c,
                                                 {.initiates = true, .responds = c.is_ping_pong()}),
      server_(testbed.server(), workers_.back(), c,
              {.initiates = c.is_ping_pong(), .responds = true})
{
    const auto near = client_.endpoints(testbed.mtu());
    const auto far = server_.endpoints(testbed.mtu());
    client_.connect(near, far, c.timeout);
    server_.connect(far, near, c.timeout);
}

void Connection::inject_loss(rdmadev_loss loss)
{
    for (Worker &worker : workers_) {
        worker.inject_loss(loss);
        loss.seed = ~loss.seed; // The two directions must not drop in step.
    }
}

uint64_t Connection::counter(std::string_view name) const
{
    uint64_t sum = 0;
    for (const Worker &worker : workers_) {
        std::array<rdmadev_counter, RDMADEV_MAX_COUNTERS> counters{};
        const int count = check(rdmadev_worker_counters(worker, counters.data(), counters.size()));
        for (const rdmadev_counter &counter : std::span{counters}.first(count)) {
            sum += counter.name == name ? counter.value : 0;
        }
    }
    return sum;
}

Connection::Pause::Pause(const Connection &connection)
{
    for (const Worker &worker : connection.workers_) {
        if (uint32_t id = 0; rdmadev_worker_service_id(worker, &id) == 0) {
            services_.push_back(id);
            rte_service_runstate_set(id, 0);
        }
    }
    for (const uint32_t id : services_) {
        while (rte_service_may_be_active(id) == 1) {
            rte_pause();
        }
    }
}

Connection::Pause::~Pause()
{
    for (const uint32_t id : services_) {
        rte_service_runstate_set(id, 1);
    }
}

} // namespace rdmadev::perf

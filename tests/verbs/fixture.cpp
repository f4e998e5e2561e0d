// SPDX-License-Identifier: BSD-3-Clause
#include "fixture.hpp"

#include <rte_malloc.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <filesystem>

namespace rdmadev::test {
namespace {

size_t open_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

size_t blocks_in_dpdk_heap()
{
    size_t blocks = 0;
    for (unsigned i = 0; i < rte_socket_count(); ++i) {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(i), &stats);
        blocks += stats.alloc_count;
    }
    return blocks;
}

} // namespace

Nic::Nic(const std::vector<Profile> &profiles)
    : Provider(profiles), descriptors_(open_descriptors()), heap_blocks_(blocks_in_dpdk_heap())
{}

Nic::~Nic()
{
    EXPECT_EQ(audit(), std::vector<std::string>{});
    objects.clear();
    abandoned.clear();
    EXPECT_EQ(open_descriptors(), descriptors_);
    EXPECT_EQ(blocks_in_dpdk_heap(), heap_blocks_);
}

Rig::Rig(const Profile &profile, const char *spec)
    : nic({profile}), device(spec),
      host(device, {.socket_id = SOCKET_ID_ANY},
           [this](const Condition &done) {
               return poll_until([this] { return host.worker.poll() != 0; }, done);
           }),
      registration(host.pd, pool, RDMADEV_ACCESS_LOCAL_WRITE)
{}

Rig::~Rig() = default;

provider::Qp &Rig::start(Side &side)
{
    if (rdmadev_qp_get_type(side.qp) == RDMADEV_QPT_UD) {
        side.qp.enable();
    } else {
        connect_to_itself(side);
    }
    return behind(side);
}

rte_mbuf *Rig::mbuf(uint16_t length) const
{
    return make_chain(pool, {length}).release();
}

void Rig::read_events()
{
    check(rdmadev_worker_arm(host.worker));
    host.worker.poll();
}

std::vector<rdmadev_wc> Rig::collect(Side &side) const
{
    std::vector<rdmadev_wc> all;
    host.await(
        [&] {
            for (rdmadev_cq *cq : {side.send_cq, side.recv_cq}) {
                std::ranges::copy(poll_all(cq), std::back_inserter(all));
            }
            return side.qp.drained();
        },
        "the end of a drain");
    std::ranges::stable_sort(all, {}, [](auto &wc) { return wc.opcode & RDMADEV_WC_RECV; });
    return all;
}

void connect_to_itself(Side &side)
{
    side.qp.connect(side.qp.endpoint(), side.qp.endpoint());
}

uint32_t post(Side &side, const std::vector<Request> &requests)
{
    std::vector<rdmadev_send_wr> burst;
    std::ranges::transform(requests, std::back_inserter(burst), &Request::wr);
    return side.qp.post(burst);
}

std::vector<Request> writes(const Side &side, size_t count, uint64_t first_id)
{
    std::vector<Request> requests(count, wr::write(side.memory.sge(0, 8), kRemote));
    for (Request &request : requests) {
        request.id(first_id++);
    }
    return requests;
}

} // namespace rdmadev::test

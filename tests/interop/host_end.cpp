// SPDX-License-Identifier: BSD-3-Clause
#include "host_end.hpp"

#include "support/counters.hpp"

#include <rte_errno.h>
#include <rte_memory.h>

#include <bit>

namespace rdmadev::interop {
namespace {

/// 537 ms, so that seven retries outlast an emulated guest that waits for a busy CPU.
constexpr uint8_t kTimeoutCode = 17;
constexpr uint32_t kEveryRight = RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE |
                                 RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_ATOMIC |
                                 RDMADEV_ACCESS_MW_BIND;

} // namespace

HostEnd::HostEnd(const std::string &device, rte_mempool *packet_pool)
    : device_(device.c_str()), pd_(device_),
      mr_(pd_, std::as_writable_bytes(memory()), kEveryRight),
      worker_(device_, {.packet_pool = packet_pool, .socket_id = SOCKET_ID_ANY}),
      cq_(worker_, 2 * kQueueDepth),
      qp_(worker_, {.pd = pd_,
                    .send_cq = cq_,
                    .recv_cq = cq_,
                    .cap = {kQueueDepth, kQueueDepth, kMaxExtents, kMaxExtents, kMaxInline}})
{}

Identity HostEnd::identity()
{
    return {std::to_array(device_.info().gid.raw), qp_.num(), mr_.rkey(), address_of(0)};
}

void HostEnd::connect(const Connection &connection)
{
    rdmadev_endpoint local = qp_.endpoint();
    local.psn = connection.send_psn;
    local.max_rd_atomic = kReadsInFlight;
    const rdmadev_endpoint remote{std::bit_cast<rdmadev_gid>(connection.peer.gid),
                                  connection.peer.qp_num, connection.receive_psn, connection.mtu,
                                  kReadsInFlight};
    rdmadev_conn_param param = rdmadev_conn_param_default();
    param.timeout = kTimeoutCode;
    param.rnr_retry = connection.rnr_retry;
    param.min_rnr_timer = kRnrTimerCode;
    qp_.connect(local, remote, param);
}

uint32_t HostEnd::state()
{
    return qp_.query().state;
}

void HostEnd::post_send(const Request &request)
{
    post(request, sg_list<rdmadev_sge>(request, mr_.lkey()));
}

void HostEnd::post_through(const Request &request, uint32_t lkey)
{
    auto list = sg_list<rdmadev_sge>(request, lkey);
    for (auto &sge : list) {
        sge.addr -= address_of(0);
    }
    post(request, list);
}

void HostEnd::post_receive(const Request &request)
{
    const auto list = sg_list<rdmadev_sge>(request, mr_.lkey());
    const rdmadev_recv_wr wr{request.id, static_cast<uint16_t>(request.extent_count), list.data()};
    if (qp_.post({&wr, 1}) != 1) {
        throw Error(rte_errno);
    }
}

uint32_t HostEnd::post_bind(const Binding &binding)
{
    Window &window =
        windows_.emplace_back(worker_, pd_, static_cast<rdmadev_mw_type>(binding.window_type));
    const rdmadev_bind_info info{.window = window,
                                 .key = window.next_key(),
                                 .access = binding.access,
                                 .mr = mr_,
                                 .addr = address_of(binding.extent.offset),
                                 .length = binding.extent.length};
    post({.wr_id = binding.id,
          .opcode = RDMADEV_WR_BIND_MW,
          .flags = RDMADEV_SEND_SIGNALED,
          .bind = &info});
    return info.key;
}

uint32_t HostEnd::post_registration(const Request &request, uint64_t iova, uint32_t access)
{
    FastReg &region = regions_.emplace_back(worker_, pd_, kMaxExtents);
    const auto list = sg_list<rdmadev_sge>(request, mr_.lkey());
    const rdmadev_reg_info info{
        .region = region, .key = region.next_key(), .access = access, .iova = iova};
    post({.wr_id = request.id,
          .opcode = RDMADEV_WR_REG_MR,
          .flags = RDMADEV_SEND_SIGNALED,
          .num_sge = static_cast<uint16_t>(request.extent_count),
          .sg_list = list.data(),
          .reg = &info});
    return info.key;
}

std::optional<Completion> HostEnd::poll()
{
    rdmadev_wc wc{};
    if (cq_.poll({&wc, 1}).empty()) {
        return std::nullopt;
    }
    return Completion{wc.wr_id, wc.status, wc.opcode, wc.byte_len, wc.flags, wc.imm_data};
}

bool HostEnd::run()
{
    bool worked = false;
    while (worker_.poll() != 0) {
        worked = true;
    }
    return worked;
}

uint64_t HostEnd::counter(std::string_view name)
{
    return test::counter(device_.get(), name);
}

void HostEnd::post(const Request &request, std::span<const rdmadev_sge> list)
{
    post({.wr_id = request.id,
          .opcode = static_cast<rdmadev_wr_opcode>(request.opcode),
          .flags = static_cast<uint16_t>(request.flags),
          .num_sge = static_cast<uint16_t>(request.extent_count),
          .sg_list = list.data(),
          .remote_addr = request.remote_addr,
          .rkey = request.rkey,
          .imm_data = request.imm_or_key,
          .atomic = {request.compare_add, request.swap}});
}

void HostEnd::post(const rdmadev_send_wr &wr)
{
    if (qp_.post({&wr, 1}) != 1) {
        throw Error(rte_errno);
    }
}

} // namespace rdmadev::interop

// SPDX-License-Identifier: BSD-3-Clause
#include "host_end.hpp"

#include "support/counters.hpp"

#include <rte_errno.h>
#include <rte_memory.h>

#include <bit>
#include <utility>

namespace rdmadev::interop {
namespace {

/// 537 ms, so that seven retries outlast an emulated guest that waits for a busy CPU.
constexpr uint8_t kTimeoutCode = 17;
constexpr uint32_t kCmTimeoutMs = 30'000;
constexpr uint32_t kEveryRight = RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE |
                                 RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_ATOMIC |
                                 RDMADEV_ACCESS_MW_BIND;

rdmadev_conn_param patient_param()
{
    rdmadev_conn_param param = rdmadev_conn_param_default();
    param.timeout = kTimeoutCode;
    param.min_rnr_timer = kRnrTimerCode;
    return param;
}

} // namespace

HostEnd::HostEnd(const std::string &device, rte_mempool *packet_pool, rdmadev_qp_type type,
                 bool with_srq)
    : device_(device.c_str()), pd_(device_),
      mr_(pd_, std::as_writable_bytes(memory()), kEveryRight),
      worker_(device_, {.packet_pool = packet_pool, .socket_id = SOCKET_ID_ANY}),
      cq_(worker_, 2 * kQueueDepth),
      srq_(with_srq ? Srq(worker_, {pd_, kQueueDepth, kMaxExtents}) : Srq()),
      qp_(worker_, {.pd = pd_,
                    .send_cq = cq_,
                    .recv_cq = cq_,
                    .cap = {kQueueDepth, kQueueDepth, kMaxExtents, kMaxExtents, kMaxInline},
                    .type = type,
                    .srq = srq_})
{
    if (datagrams()) {
        qp_.enable();
    }
}

HostEnd::~HostEnd()
{
    if (request_ != nullptr) {
        rdmadev_reject(request_, worker_, nullptr, 0);
    }
}

Identity HostEnd::identity()
{
    return {std::to_array(device_.info().gid.raw), qp_.num(), mr_.rkey(), address_of(0)};
}

void HostEnd::connect(const Connection &connection)
{
    const auto peer = std::bit_cast<rdmadev_gid>(connection.peer.gid);
    if (datagrams()) {
        aim({.gid = peer, .traffic_class = connection.traffic_class}, connection.peer.qp_num,
            RDMADEV_DEFAULT_QKEY);
        return;
    }
    rdmadev_endpoint local = qp_.endpoint();
    local.psn = connection.send_psn;
    local.max_rd_atomic = kReadsInFlight;
    const rdmadev_endpoint remote{peer, connection.peer.qp_num, connection.receive_psn,
                                  connection.mtu, kReadsInFlight};
    rdmadev_conn_param param = patient_param();
    param.rnr_retry = connection.rnr_retry;
    qp_.connect(local, remote, param);
}

uint32_t HostEnd::state()
{
    return qp_.query().state;
}

uint32_t HostEnd::path_mtu()
{
    return qp_.query().path_mtu;
}

void HostEnd::manage(const CmCall &call)
{
    const rdmadev_conn_param conn = patient_param();
    const rdmadev_cm_param param{call.data.bytes.data(), call.data.length, kCmTimeoutMs, &conn};
    const rdmadev_address peer{std::bit_cast<rdmadev_gid>(call.peer), call.port};
    switch (call.action) {
    case CmCall::Action::kListen:
        listener_.reset();
        listener_ = Listener(worker_, {call.port, rdmadev_qp_get_type(qp_)});
        break;
    case CmCall::Action::kConnect:
        check(datagrams() ? rdmadev_lookup(worker_, &peer, &param)
                          : rdmadev_connect(qp_, &peer, &param));
        break;
    case CmCall::Action::kAccept:
        qp_.accept(std::exchange(request_, nullptr), param);
        break;
    case CmCall::Action::kReject:
        check(rdmadev_reject(std::exchange(request_, nullptr), worker_, param.private_data,
                             param.private_data_len));
        break;
    case CmCall::Action::kDisconnect:
        qp_.disconnect();
        break;
    }
}

std::optional<CmEvent> HostEnd::poll_cm()
{
    rdmadev_cm_event event{};
    if (worker_.poll_cm({&event, 1}).empty()) {
        return std::nullopt;
    }
    cause_ = event.cause;
    const auto as = [&](CmEvent::Type type) {
        return CmEvent{type, event.reject_reason, std::to_array(event.peer.gid.raw),
                       PrivateData({event.private_data, event.private_data_len})};
    };
    switch (event.type) {
    case RDMADEV_CM_REQUEST:
        request_ = event.request;
        return as(CmEvent::Type::kRequest);
    case RDMADEV_CM_RESOLVED:
        aim({.gid = event.peer.gid}, event.qp_num, event.qkey);
        [[fallthrough]];
    case RDMADEV_CM_ESTABLISHED:
        return as(CmEvent::Type::kEstablished);
    case RDMADEV_CM_DISCONNECTED:
        return as(CmEvent::Type::kDisconnected);
    case RDMADEV_CM_REPLIED:
    case RDMADEV_CM_FAILED:
        if (cause_ == RDMADEV_CM_CAUSE_REJECTED || cause_ == RDMADEV_CM_CAUSE_NO_LISTENER) {
            return as(CmEvent::Type::kRefused);
        }
    }
    std::array<char, RDMADEV_CM_EVENT_STRLEN> text{};
    throw std::runtime_error(rdmadev_cm_event_format(&event, text.data()));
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
    if ((srq_ != nullptr ? srq_.post({&wr, 1}) : qp_.post({&wr, 1})) != 1) {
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
    return Completion{wc.wr_id, wc.status,   wc.opcode, wc.byte_len,
                      wc.flags, wc.imm_data, wc.src_qp};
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

std::optional<rdmadev_event_type> HostEnd::poll_event()
{
    rdmadev_event event{};
    return worker_.poll_events({&event, 1}).empty() ? std::nullopt : std::optional(event.type);
}

void HostEnd::aim(const rdmadev_path &path, uint32_t qp_num, uint32_t qkey)
{
    ah_ = Ah(worker_, pd_, path);
    target_ = {ah_, qp_num, qkey};
}

void HostEnd::post(const Request &request, std::span<const rdmadev_sge> list)
{
    rdmadev_send_wr wr{.wr_id = request.id,
                       .opcode = static_cast<rdmadev_wr_opcode>(request.opcode),
                       .flags = static_cast<uint16_t>(request.flags),
                       .num_sge = static_cast<uint16_t>(request.extent_count),
                       .sg_list = list.data(),
                       .remote_addr = request.remote_addr,
                       .rkey = request.rkey,
                       .imm_data = request.imm_or_key,
                       .atomic = {request.compare_add, request.swap}};
    if (datagrams()) {
        wr.ud = target_;
    }
    post(wr);
}

void HostEnd::post(const rdmadev_send_wr &wr)
{
    if (qp_.post({&wr, 1}) != 1) {
        throw Error(rte_errno);
    }
}

} // namespace rdmadev::interop

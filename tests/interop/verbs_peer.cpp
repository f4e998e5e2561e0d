// SPDX-License-Identifier: BSD-3-Clause
// Runs in the guest: an End on libibverbs, driven as control.hpp describes until its input ends.

#include "control.hpp"
#include "verbs_cm.hpp"
#include "vm/command.hpp"

#include <endian.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <list>
#include <memory>
#include <string_view>

namespace rdmadev::interop {
namespace {

constexpr uint8_t kPort = 1;
constexpr uint8_t kTimeoutCode = 15; // 134 ms
constexpr uint8_t kRetryForEver = 7; // As rxe reads it.
/// rxe hands over the kernel's IB_WC_WITH_INVALIDATE as it is, though IBV_WC_WITH_INV is another
/// bit.
constexpr unsigned kKernelWithInvalidate = 1U << 2U;
constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

/// The guest's only device, as librdmacm has opened it for all its connections.
ibv_context *shared_context()
{
    const std::unique_ptr<ibv_context *, void (*)(ibv_context **)> list(rdma_get_devices(nullptr),
                                                                        rdma_free_devices);
    if (!list || *list == nullptr) {
        throw std::runtime_error("the guest has no RDMA device");
    }
    return *list;
}

uint8_t index_of(ibv_context *context, const Gid &gid)
{
    std::array<ibv_gid_entry, 32> table{};
    const ssize_t count = ibv_query_gid_table(context, table.data(), table.size(), 0);
    check(count < 0 ? static_cast<int>(-count) : 0, "ibv_query_gid_table");
    for (const ibv_gid_entry &entry : std::span(table).first(count)) {
        if (std::to_array(entry.gid.raw) == gid) {
            return static_cast<uint8_t>(entry.gid_index);
        }
    }
    throw std::runtime_error("the guest does not have that address");
}

class VerbsEnd final : public EndWithMemory {
public:
    explicit VerbsEnd(const Setup &setup)
        : type_(static_cast<ibv_qp_type>(setup.qp_type)), gid_(setup.gid)
    {
        ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                         .qkey = RDMA_UDP_QKEY,
                         .qp_access_flags = kRemoteAccess,
                         .port_num = kPort};
        modify(attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                         (type_ == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
        if (type_ == IBV_QPT_UD) {
            attr.qp_state = IBV_QPS_RTR;
            modify(attr, 0);
            attr.qp_state = IBV_QPS_RTS;
            modify(attr, IBV_QP_SQ_PSN);
        }
    }

    Identity identity() override { return {gid_, qp_->qp_num, mr_->rkey, address_of(0)}; }

    void connect(const Connection &connection) override
    {
        ibv_qp_attr attr{
            .qp_state = IBV_QPS_RTR,
            .path_mtu = static_cast<ibv_mtu>(std::countr_zero(connection.mtu / 128)),
            .rq_psn = connection.receive_psn,
            .sq_psn = connection.send_psn,
            .dest_qp_num = connection.peer.qp_num,
            .ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(connection.peer.gid),
                                .sgid_index = index_of(context_, gid_),
                                .hop_limit = 64,
                                .traffic_class = connection.traffic_class},
                        .is_global = 1,
                        .port_num = kPort},
            .max_rd_atomic = kReadsInFlight,
            .max_dest_rd_atomic = kReadsInFlight,
            .min_rnr_timer = kRnrTimerCode,
            .timeout = kTimeoutCode,
            .retry_cnt = kRetryForEver,
            .rnr_retry = connection.rnr_retry,
        };
        // The kernel asks for the peer's MAC address here, and fails without an answer.
        if (type_ == IBV_QPT_UD) {
            aim({.ah_attr = attr.ah_attr, .qp_num = attr.dest_qp_num, .qkey = RDMA_UDP_QKEY});
            return;
        }
        const bool reliable = type_ == IBV_QPT_RC;
        modify(attr, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
        attr.qp_state = IBV_QPS_RTS;
        modify(attr, IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
                                               : 0));
    }

    uint32_t state() override { return query().qp_state; }
    uint32_t path_mtu() override { return 128U << query().path_mtu; }

    void manage(const CmCall &call) override
    {
        rdma_conn_param param{.private_data = call.data.bytes.data(),
                              .private_data_len = call.data.length,
                              .responder_resources = kReadsInFlight,
                              .initiator_depth = kReadsInFlight,
                              .retry_count = kRetryForEver,
                              .rnr_retry_count = kRetryForEver,
                              .qp_num = qp_->qp_num};
        switch (call.action) {
        case CmCall::Action::kListen:
            cm_.listen(call.port);
            break;
        case CmCall::Action::kConnect:
            cm_.resolve(call.peer, call.port);
            give_qp_to_cm();
            check(rdma_connect(cm_.id(), &param), "rdma_connect");
            break;
        case CmCall::Action::kAccept:
            give_qp_to_cm();
            check(rdma_accept(cm_.id(), &param), "rdma_accept");
            break;
        case CmCall::Action::kReject:
            check(rdma_reject(cm_.id(), param.private_data, param.private_data_len), "rdma_reject");
            break;
        case CmCall::Action::kDisconnect:
            check(rdma_disconnect(cm_.id()), "rdma_disconnect");
            break;
        }
    }

    std::optional<CmEvent> poll_cm() override
    {
        const auto event = cm_.poll();
        if (!event) {
            yield_to_rxe();
        } else if (type_ == IBV_QPT_UD && event->type == CmEvent::Type::kEstablished) {
            aim(cm_.looked_up());
        }
        return event;
    }

    void post_send(const Request &request) override
    {
        auto list = sg_list<ibv_sge>(request, mr_->lkey);
        ibv_send_wr wr{.wr_id = request.id,
                       .sg_list = list.data(),
                       .num_sge = static_cast<int>(request.extent_count),
                       .opcode = static_cast<ibv_wr_opcode>(request.opcode),
                       .send_flags = request.flags};
        if (wr.opcode == IBV_WR_SEND_WITH_INV || wr.opcode == IBV_WR_LOCAL_INV) {
            wr.invalidate_rkey = request.imm_or_key;
        } else {
            wr.imm_data = htobe32(request.imm_or_key);
        }
        if (type_ == IBV_QPT_UD) {
            wr.wr.ud = {ah_.get(), target_.qp_num, target_.qkey};
        } else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
                   wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            wr.wr.atomic = {request.remote_addr, request.compare_add, request.swap, request.rkey};
        } else {
            wr.wr.rdma = {request.remote_addr, request.rkey};
        }
        post(wr);
    }

    void post_receive(const Request &request) override
    {
        auto list = sg_list<ibv_sge>(request, mr_->lkey);
        ibv_recv_wr wr{request.id, nullptr, list.data(), static_cast<int>(request.extent_count)};
        ibv_recv_wr *bad = nullptr;
        check(ibv_post_recv(qp_.get(), &wr, &bad), "ibv_post_recv");
    }

    uint32_t post_bind(const Binding &binding) override
    {
        const auto type = static_cast<ibv_mw_type>(binding.window_type);
        windows_.push_back(own(ibv_alloc_mw(pd_.get(), type), ibv_dealloc_mw, "ibv_alloc_mw"));
        ibv_mw *window = windows_.back().get();
        const ibv_mw_bind_info info{mr_.get(), address_of(binding.extent.offset),
                                    binding.extent.length, binding.access};
        if (type == IBV_MW_TYPE_1) {
            ibv_mw_bind bind{binding.id, IBV_SEND_SIGNALED, info};
            check(ibv_bind_mw(qp_.get(), window, &bind), "ibv_bind_mw");
            return window->rkey;
        }
        ibv_send_wr wr{
            .wr_id = binding.id, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
        wr.bind_mw = {window, ibv_inc_rkey(window->rkey), info};
        post(wr);
        return wr.bind_mw.rkey;
    }

    std::optional<Completion> poll() override
    {
        ibv_wc wc{};
        const int count = ibv_poll_cq(cq_.get(), 1, &wc);
        check(count < 0 ? EIO : 0, "ibv_poll_cq");
        if (count == 0) {
            yield_to_rxe();
            return std::nullopt;
        }
        // rxe claims a GRH for every receive, though only datagrams get one.
        uint32_t flags = wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV |
                                        (type_ == IBV_QPT_UD ? IBV_WC_GRH : 0));
        if ((wc.wc_flags & kKernelWithInvalidate) != 0) {
            flags |= IBV_WC_WITH_INV;
        }
        return Completion{
            wc.wr_id,  wc.status,
            wc.opcode, wc.byte_len,
            flags,     (flags & IBV_WC_WITH_IMM) != 0 ? be32toh(wc.imm_data) : wc.invalidated_rkey,
            wc.src_qp};
    }

private:
    /// The kernel's side of rxe needs the guest's only CPU.
    static void yield_to_rxe() { usleep(1000); }

    ibv_qp_init_attr init_attr()
    {
        return {
            .send_cq = cq_.get(),
            .recv_cq = cq_.get(),
            .cap = {kQueueDepth, kQueueDepth, kMaxExtents, kMaxExtents, kMaxInline},
            .qp_type = type_,
        };
    }

    Owned<ibv_qp> create_qp()
    {
        ibv_qp_init_attr attr = init_attr();
        return own(ibv_create_qp(pd_.get(), &attr), ibv_destroy_qp, "ibv_create_qp");
    }

    /// librdmacm moves only those QPs through their states that it has made.
    void give_qp_to_cm()
    {
        if (type_ != IBV_QPT_UD) {
            ibv_qp_init_attr attr = init_attr();
            check(rdma_create_qp(cm_.id(), pd_.get(), &attr), "rdma_create_qp");
            qp_.reset(cm_.id()->qp);
        }
    }

    void aim(const rdma_ud_param &target)
    {
        target_ = target;
        ah_ = own(ibv_create_ah(pd_.get(), &target_.ah_attr), ibv_destroy_ah, "ibv_create_ah");
    }

    ibv_qp_attr query()
    {
        ibv_qp_attr attr{};
        ibv_qp_init_attr init{};
        check(ibv_query_qp(qp_.get(), &attr, IBV_QP_STATE | IBV_QP_PATH_MTU, &init),
              "ibv_query_qp");
        return attr;
    }

    void modify(ibv_qp_attr &attr, int mask)
    {
        check(ibv_modify_qp(qp_.get(), &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
    }

    void post(ibv_send_wr &wr)
    {
        ibv_send_wr *bad = nullptr;
        check(ibv_post_send(qp_.get(), &wr, &bad), "ibv_post_send");
    }

    ibv_qp_type type_;
    Gid gid_;
    ibv_context *context_ = shared_context();
    VerbsCm cm_{type_, gid_};
    Owned<ibv_pd> pd_ = own(ibv_alloc_pd(context_), ibv_dealloc_pd, "ibv_alloc_pd");
    Owned<ibv_mr> mr_ = own(ibv_reg_mr(pd_.get(), memory().data(), memory().size(),
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | kRemoteAccess),
                            ibv_dereg_mr, "ibv_reg_mr");
    Owned<ibv_cq> cq_ = own(ibv_create_cq(context_, 2 * kQueueDepth, nullptr, nullptr, 0),
                            ibv_destroy_cq, "ibv_create_cq");
    Owned<ibv_ah> ah_{nullptr, ibv_destroy_ah};
    rdma_ud_param target_{};
    Owned<ibv_qp> qp_ = create_qp();
    std::vector<Owned<ibv_mw>> windows_;
};

template <class T> Bytes encode_if_any(const std::optional<T> &value)
{
    return value ? encode(*value) : Bytes{};
}

Bytes serve(std::optional<VerbsEnd> &end, std::list<test::Command> &commands, const Header &header,
            const Bytes &body)
{
    switch (header.code) {
    case Code::kRenew:
        end.emplace(decode<Setup>(body));
        return {};
    case Code::kIdentity:
        return encode(end.value().identity());
    case Code::kConnect:
        end.value().connect(decode<Connection>(body));
        return {};
    case Code::kState:
        return encode(end.value().state());
    case Code::kPathMtu:
        return encode(end.value().path_mtu());
    case Code::kManage:
        end.value().manage(decode<CmCall>(body));
        return {};
    case Code::kPollCm:
        return encode_if_any(end.value().poll_cm());
    case Code::kStore:
        end.value().store(header.offset, body);
        return {};
    case Code::kLoad:
        return end.value().load(decode<Extent>(body));
    case Code::kPostSend:
        end.value().post_send(decode<Request>(body));
        return {};
    case Code::kPostReceive:
        end.value().post_receive(decode<Request>(body));
        return {};
    case Code::kPostBind:
        return encode(end.value().post_bind(decode<Binding>(body)));
    case Code::kPoll:
        return encode_if_any(end.value().poll());
    case Code::kStart:
        commands.emplace_back(std::string(body.begin(), body.end()));
        return {};
    case Code::kFinish: {
        std::list<test::Command> latest;
        latest.splice(latest.end(), commands, std::prev(commands.end()));
        const std::string output = latest.back().finish();
        return {output.begin(), output.end()};
    }
    default:
        throw std::runtime_error("unknown command");
    }
}

int serve_all()
{
    std::optional<VerbsEnd> end;
    std::list<test::Command> commands;
    return answer_calls([&](const Header &header, const Bytes &body) {
        return serve(end, commands, header, body);
    });
}

} // namespace
} // namespace rdmadev::interop

int main()
{
    return rdmadev::interop::serve_all();
}

// SPDX-License-Identifier: BSD-3-Clause
// Runs in the guest: an End on libibverbs, driven as control.hpp describes until its input ends.

#include "control.hpp"

#include <endian.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <memory>
#include <string_view>
#include <system_error>

namespace rdmadev::interop {
namespace {

constexpr uint8_t kPort = 1;
constexpr uint8_t kIpv4GidIndex = 1;
constexpr uint8_t kTimeoutCode = 15; // 134 ms
constexpr uint8_t kRetryForEver = 7; // As rxe reads it.
/// rxe hands over the kernel's IB_WC_WITH_INVALIDATE as it is, though IBV_WC_WITH_INV is another
/// bit.
constexpr unsigned kKernelWithInvalidate = 1U << 2U;
constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

void check(int error, const char *call)
{
    if (error != 0) {
        throw std::system_error(error < 0 ? errno : error, std::generic_category(), call);
    }
}

template <class T> using Owned = std::unique_ptr<T, int (*)(T *)>;

template <class T> Owned<T> own(T *object, int (*destroy)(T *), const char *call)
{
    check(object == nullptr ? -1 : 0, call);
    return {object, destroy};
}

Owned<ibv_context> open_device()
{
    const std::unique_ptr<ibv_device *, void (*)(ibv_device **)> list(ibv_get_device_list(nullptr),
                                                                      ibv_free_device_list);
    if (!list || *list == nullptr) {
        throw std::runtime_error("the guest has no RDMA device");
    }
    return own(ibv_open_device(*list), ibv_close_device, "ibv_open_device");
}

class VerbsEnd final : public EndWithMemory {
public:
    VerbsEnd()
    {
        ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .qp_access_flags = kRemoteAccess};
        attr.port_num = kPort;
        modify(attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    }

    Identity identity() override
    {
        ibv_gid gid{};
        check(ibv_query_gid(context_.get(), kPort, kIpv4GidIndex, &gid), "ibv_query_gid");
        return {std::to_array(gid.raw), qp_->qp_num, mr_->rkey, address_of(0)};
    }

    void connect(const Connection &connection) override
    {
        ibv_qp_attr attr{
            .qp_state = IBV_QPS_RTR,
            .path_mtu = static_cast<ibv_mtu>(std::countr_zero(connection.mtu / 128)),
            .rq_psn = connection.receive_psn,
            .sq_psn = connection.send_psn,
            .dest_qp_num = connection.peer.qp_num,
            .ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(connection.peer.gid),
                                .sgid_index = kIpv4GidIndex,
                                .hop_limit = 64},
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
        modify(attr, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        attr.qp_state = IBV_QPS_RTS;
        modify(attr, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC);
    }

    uint32_t state() override
    {
        ibv_qp_attr attr{};
        ibv_qp_init_attr init{};
        check(ibv_query_qp(qp_.get(), &attr, IBV_QP_STATE, &init), "ibv_query_qp");
        return attr.qp_state;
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
        if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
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
            usleep(1000); // The kernel's side of rxe needs the guest's only CPU.
            return std::nullopt;
        }
        uint32_t flags = wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV);
        if ((wc.wc_flags & kKernelWithInvalidate) != 0) {
            flags |= IBV_WC_WITH_INV;
        }
        return Completion{
            wc.wr_id,  wc.status,
            wc.opcode, wc.byte_len,
            flags,     flags == IBV_WC_WITH_IMM ? be32toh(wc.imm_data) : wc.invalidated_rkey};
    }

private:
    Owned<ibv_qp> create_qp()
    {
        ibv_qp_init_attr attr{
            .send_cq = cq_.get(),
            .recv_cq = cq_.get(),
            .cap = {kQueueDepth, kQueueDepth, kMaxExtents, kMaxExtents, kMaxInline},
            .qp_type = IBV_QPT_RC,
        };
        return own(ibv_create_qp(pd_.get(), &attr), ibv_destroy_qp, "ibv_create_qp");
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

    Owned<ibv_context> context_ = open_device();
    Owned<ibv_pd> pd_ = own(ibv_alloc_pd(context_.get()), ibv_dealloc_pd, "ibv_alloc_pd");
    Owned<ibv_mr> mr_ = own(ibv_reg_mr(pd_.get(), memory().data(), memory().size(),
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | kRemoteAccess),
                            ibv_dereg_mr, "ibv_reg_mr");
    Owned<ibv_cq> cq_ = own(ibv_create_cq(context_.get(), 2 * kQueueDepth, nullptr, nullptr, 0),
                            ibv_destroy_cq, "ibv_create_cq");
    Owned<ibv_qp> qp_ = create_qp();
    std::vector<Owned<ibv_mw>> windows_;
};

Bytes serve(std::optional<VerbsEnd> &end, const Header &header, const Bytes &body)
{
    switch (header.code) {
    case Code::kRenew:
        end.emplace();
        return {};
    case Code::kIdentity:
        return encode(end.value().identity());
    case Code::kConnect:
        end.value().connect(decode<Connection>(body));
        return {};
    case Code::kState:
        return encode(end.value().state());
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
    case Code::kPoll: {
        const auto completion = end.value().poll();
        return completion ? encode(*completion) : Bytes{};
    }
    default:
        throw std::runtime_error("unknown command");
    }
}

bool say(const Bytes &bytes)
{
    return std::fwrite(bytes.data(), bytes.size(), 1, stdout) == 1 && std::fflush(stdout) == 0;
}

int serve_all()
{
    std::optional<VerbsEnd> end;
    Bytes answer = message(Code::kDone);
    Header header{};
    while (say(answer) && std::fread(&header, sizeof header, 1, stdin) == 1) {
        Bytes body(header.length);
        if (!body.empty() && std::fread(body.data(), body.size(), 1, stdin) != 1) {
            return 1;
        }
        try {
            answer = message(Code::kDone, serve(end, header, body));
        } catch (const std::exception &error) {
            const std::string_view reason = error.what();
            answer = message(Code::kFailed, Bytes(reason.begin(), reason.end()));
        }
    }
    return std::feof(stdin) != 0 ? 0 : 1;
}

} // namespace
} // namespace rdmadev::interop

int main()
{
    return rdmadev::interop::serve_all();
}

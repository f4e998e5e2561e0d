// SPDX-License-Identifier: BSD-3-Clause
// A QP's life and its states. Posting is in post_send.cpp and post_recv.cpp.

#include "nic_qp.hpp"

#include "memory.hpp"
#include "nic_srq.hpp"
#include "qp_state.hpp"

#include <thread>

namespace rdmadev::verbs {
namespace {

using namespace std::chrono_literals;

/// How long a provider gets to flush something. Not all of them flush everything.
constexpr soft::Time kFlushTime = 100ms;

static_assert(RDMADEV_QPS_ERR == unsigned{IBV_QPS_ERR} && RDMADEV_QPT_UD == unsigned{IBV_QPT_UD} &&
              RDMADEV_QP_DEST_QP_NUM == unsigned{IBV_QP_DEST_QPN});

/// All that the QP can be asked to post.
uint64_t operations_of(const core::Device &device, rdmadev_qp_type type) noexcept
{
    const bool connected = type != RDMADEV_QPT_UD;
    const bool reliable = type == RDMADEV_QPT_RC;
    const bool immediate = device.has(RDMADEV_CAP_IMMEDIATE);
    uint64_t operations = IBV_QP_EX_WITH_SEND;
    const auto add = [&](uint64_t some, bool present) { operations |= present ? some : 0; };
    add(IBV_QP_EX_WITH_SEND_WITH_IMM, immediate);
    add(IBV_QP_EX_WITH_RDMA_WRITE, connected);
    add(IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, connected && immediate);
    add(IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV,
        connected && device.has(RDMADEV_CAP_MW_TYPE_2));
    add(IBV_QP_EX_WITH_RDMA_READ, reliable);
    add(IBV_QP_EX_WITH_SEND_WITH_INV, reliable && device.has(RDMADEV_CAP_SEND_WITH_INV));
    add(IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
        reliable && device.has(RDMADEV_CAP_ATOMIC));
    return operations;
}

unsigned rights_of(const core::Qp &qp, uint32_t access) noexcept
{
    access &= qp.type() == RDMADEV_QPT_RC ? core::kRemoteAccess : RDMADEV_ACCESS_REMOTE_WRITE;
    return qp.worker().device().has(RDMADEV_CAP_ATOMIC) ? access
                                                        : access & ~RDMADEV_ACCESS_REMOTE_ATOMIC;
}

ibv_pd *try_parent_domain(const Worker &worker, const core::Pd &pd) noexcept
{
    ibv_parent_domain_init_attr attr{.pd = provider_pd(pd), .td = worker.thread_domain()};
    return attr.td != nullptr ? ibv_alloc_parent_domain(attr.pd->context, &attr) : nullptr;
}

} // namespace

QueuePair::QueuePair(Worker &worker, const rdmadev_qp_init_attr &attr)
    : core::Qp(worker, attr), Timer(worker.timers()),
      added_flags_(attr.signal_all ? IBV_SEND_SIGNALED : 0),
      invalidate_flag_(worker.nic().quirks().kernel_invalidate_flag
                           ? IBV_WC_IP_CSUM_OK | IBV_WC_WITH_INV
                           : IBV_WC_WITH_INV),
      sends_(*this, WorkQueue::Kind::send, static_cast<CompletionQueue &>(send_cq()),
             attr.cap.max_send_wr, nullptr),
      receives_(*this, WorkQueue::Kind::receive, static_cast<CompletionQueue &>(recv_cq()),
                attr.cap.max_recv_wr, static_cast<SharedQueue *>(srq())),
      addressee_{.mailbox = &worker.mailbox(), .qp = this},
      parent_domain_(try_parent_domain(worker, pd()))
{
    adopt(create());
    if (srq() != nullptr) {
        ++static_cast<SharedQueue *>(srq())->cqs()[&receives_.cq()];
    }
}

QueuePair::~QueuePair()
{
    owner().connections().forget(*this);
    await_last_receive();
    destroy_provider();
    clear();
    owner().qps().erase(num());
    if (srq() != nullptr) {
        auto &cqs = static_cast<SharedQueue *>(srq())->cqs();
        if (const auto ours = cqs.find(&receives_.cq()); --ours->second == 0) {
            cqs.erase(ours);
        }
    }
}

QueuePair::Created QueuePair::create()
{
    const Device &device = owner().nic();
    const rdmadev_qp_cap &cap = attr().cap;
    ibv_qp_init_attr classic{.qp_context = &addressee_,
                             .send_cq = sends_.provider_cq(),
                             .recv_cq = receives_.provider_cq(),
                             .srq = srq() != nullptr ? static_cast<SharedQueue *>(srq())->get()
                                                     : nullptr,
                             .cap = {cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge,
                                     cap.max_recv_sge, cap.max_inline_data},
                             .qp_type = static_cast<ibv_qp_type>(type())};
    ibv_pd *domain = parent_domain_ ? parent_domain_.get() : provider_pd(pd());
    if (!device.classic_calls()) {
        ibv_qp_init_attr_ex extended{.qp_context = classic.qp_context,
                                     .send_cq = classic.send_cq,
                                     .recv_cq = classic.recv_cq,
                                     .srq = classic.srq,
                                     .cap = classic.cap,
                                     .qp_type = classic.qp_type,
                                     .comp_mask =
                                         IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                     .pd = domain,
                                     .send_ops_flags = operations_of(device, type())};
        if (ibv_qp *qp = ibv_create_qp_ex(domain->context, &extended)) {
            return {Owned<ibv_qp>{qp}, ibv_qp_to_qp_ex(qp) != nullptr};
        }
    }
    ibv_qp *qp = ibv_create_qp(domain, &classic);
    if (qp == nullptr && errno == EINVAL) {
        core::fail(EINVAL,
                   "{} cannot have queues so deep with so many buffers and so much inline "
                   "data; ask for less of one of them",
                   device.info().name);
    }
    return {made(qp, "ibv_create_qp")};
}

void QueuePair::destroy_provider() noexcept
{
    if (sends_.with_provider() != 0 && !owner().windows().empty()) {
        fail(); // So that no bind takes effect unseen.
    }
    collect_all();
    while (!bound_windows_.empty()) {
        bound_windows_.front()->give_up();
    }
    qp_.reset();
}

/// An earlier one is destroyed.
void QueuePair::adopt(Created created)
{
    owner().qps().emplace(created.qp->qp_num, this);
    if (qp_) {
        state_ = RDMADEV_QPS_ERR;
        destroy_provider();
        collect_all();
        owner().qps().erase(num());
    }
    qp_ = std::move(created.qp);
    extended_ = created.extended;
    set_num(blank_.qp_num = qp_->qp_num);
}

int QueuePair::query_provider(ibv_qp_attr &attr) const noexcept
{
    ibv_qp_init_attr init{};
    return ibv_query_qp(qp_.get(), &attr, IBV_QP_STATE, &init);
}

/// Until then a NIC allows no move from SQD but that to ERR.
void QueuePair::await_drained_sends() const
{
    const soft::Time end = soft::KernelClock::now() + kFlushTime;
    for (ibv_qp_attr now{}; check(query_provider(now), "ibv_query_qp"), now.sq_draining != 0;
         std::this_thread::yield()) {
        if (soft::KernelClock::now() > end) {
            core::fail(EBUSY, "sends that had started are still under way; wait for SQ_DRAINED");
        }
    }
}

int QueuePair::move_provider(ibv_qp_state state) noexcept
{
    ibv_qp_attr attr{.qp_state = state};
    return ibv_modify_qp(qp_.get(), &attr, IBV_QP_STATE);
}

rdmadev_qp_state QueuePair::query_state()
{
    // A QP changes by itself only once it is connected, and only for the worse.
    if (state_ != RDMADEV_QPS_RESET && state_ != RDMADEV_QPS_INIT && state_ != RDMADEV_QPS_ERR) {
        ibv_qp_attr now{};
        check(query_provider(now), "ibv_query_qp");
        if (now.qp_state == IBV_QPS_ERR) {
            enter_error();
        } else if (now.qp_state == IBV_QPS_SQE && type() != RDMADEV_QPT_RC) {
            provider_in_sqe_ = true;
            state_ = RDMADEV_QPS_SQE;
            sends_.stop();
        }
    }
    return state_;
}

bool QueuePair::drained() noexcept
{
    return (state_ == RDMADEV_QPS_ERR || state_ == RDMADEV_QPS_RESET) && sends_.empty() &&
           receives_.empty() && sends_.in_backlog() + receives_.in_backlog() == 0 &&
           !owes_last_receive_;
}

void QueuePair::bring_up(const rdmadev_qp_attr &attr, const ibv_ah_attr &route)
{
    const auto forget_route = [](QueuePair *qp) { qp->route_ = nullptr; };
    const std::unique_ptr<QueuePair, decltype(forget_route)> guard{this};
    route_ = &route;
    core::bring_up(*this, attr);
}

void QueuePair::apply(const rdmadev_qp_attr &attr, uint32_t mask)
{
    if (attr.state == RDMADEV_QPS_RESET) {
        reset();
        return;
    }
    if (attr.state == RDMADEV_QPS_ERR) {
        move_to_error();
        owner().connections().on_error(*this);
        return;
    }
    const bool resumes = attr.cur_state == RDMADEV_QPS_SQE;
    if (resumes) {
        sends_.cq().collect();
        if (!sends_.empty()) {
            core::fail(EBUSY, "flushed sends have not all reached the CQ; poll it first");
        }
    }
    if (attr.cur_state == RDMADEV_QPS_SQD) {
        await_drained_sends();
    }
    modify_provider(attr, mask);
    if (attr.cur_state == RDMADEV_QPS_RTS && attr.state == RDMADEV_QPS_SQD) {
        owes_sq_drained_ = (mask & RDMADEV_QP_NOTIFY_SQ_DRAINED) != 0 && attr.notify_sq_drained;
    }
    state_ = attr.state;
    sends_.pause(state_ == RDMADEV_QPS_SQD);
    provider_in_reset_ = provider_in_sqe_ = false;
    may_fetch_ = attr.max_rd_atomic != 0;
    choose_posting();
    if (resumes) {
        sends_.restart();
    }
    if (attr.cur_state == RDMADEV_QPS_SQD && owner().nic().quirks().resumes_at_doorbell) {
        ibv_send_wr invalid{.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD}; // Refused, but it rings.
        ibv_send_wr *refused = nullptr;
        ibv_post_send(qp_.get(), &invalid, &refused);
    }
}

void QueuePair::modify_provider(const rdmadev_qp_attr &attr, uint32_t mask)
{
    const Device &device = owner().nic();
    constexpr uint8_t kEndless = 7;
    ibv_qp_attr next{.qp_state = static_cast<ibv_qp_state>(attr.state),
                     .cur_qp_state = IBV_QPS_SQE,
                     .qkey = attr.qkey,
                     .rq_psn = attr.rq_psn,
                     .sq_psn = attr.sq_psn,
                     .dest_qp_num = attr.dest_qp_num,
                     .qp_access_flags = rights_of(*this, attr.access),
                     .en_sqd_async_notify = attr.notify_sq_drained ? uint8_t{1} : uint8_t{0},
                     .max_rd_atomic = static_cast<uint8_t>(attr.max_rd_atomic),
                     .max_dest_rd_atomic = static_cast<uint8_t>(attr.max_dest_rd_atomic),
                     .min_rnr_timer = attr.min_rnr_timer,
                     .port_num = device.port().number(),
                     .timeout = attr.timeout,
                     .retry_cnt = device.quirks().endless_retries && attr.retry_cnt == kEndless
                                      ? uint8_t{kEndless - 1}
                                      : attr.retry_cnt,
                     .rnr_retry = attr.rnr_retry};
    mask &= ~(RDMADEV_QP_CUR_STATE | RDMADEV_QP_SELECTIVE_RECOVERY | RDMADEV_QP_LAZY_ACKS);
    mask |= IBV_QP_STATE;
    mask |= provider_in_sqe_ ? IBV_QP_CUR_STATE : 0;
    if (attr.cur_state == RDMADEV_QPS_RESET) {
        mask |= device.port().is_iwarp() ? IBV_QP_PORT : IBV_QP_PORT | IBV_QP_PKEY_INDEX;
    }
    if (device.port().is_iwarp() && attr.state != RDMADEV_QPS_INIT) {
        // The kernel's connection manager moves it on, and TCP has no use for the attributes.
        if (route_ == nullptr && attr.state != attr.cur_state) {
            device.require(RDMADEV_CAP_CONNECT_BY_HAND,
                           "way to connect or pause a QP by hand, since it is iWARP; use "
                           "rdmadev_connect() and rdmadev_accept()");
        }
        mask &= IBV_QP_ACCESS_FLAGS;
        if (mask == 0) {
            return;
        }
    }
    const IpAddress peer{attr.path.gid};
    if ((mask & IBV_QP_AV) != 0) {
        next.ah_attr = route_ != nullptr ? *route_
                                         : address_vector(device.port(), attr.path,
                                                          device.port().known_source(peer));
    }
    if ((mask & IBV_QP_PATH_MTU) != 0) {
        next.path_mtu = mtu_code<ibv_mtu>(attr.path_mtu);
    }
    if (const int result = ibv_modify_qp(qp_.get(), &next, static_cast<int>(mask)); result != 0) {
        if ((mask & IBV_QP_AV) != 0) {
            fail_to_reach(error_code(result), "ibv_modify_qp", peer);
        }
        check(result, "ibv_modify_qp");
    }
}

void QueuePair::move_to_error()
{
    if (provider_in_reset_) {
        return; // It is in ERR, and all was recalled.
    }
    check(move_provider(IBV_QPS_ERR), "ibv_modify_qp");
    const bool was_connected = state_ != RDMADEV_QPS_INIT;
    enter_error();
    if (!was_connected) { // Nothing has touched its receives, which some providers never flush.
        recall();
    }
}

void QueuePair::enter_error() noexcept
{
    if (std::exchange(state_, RDMADEV_QPS_ERR) == RDMADEV_QPS_ERR) {
        return;
    }
    note_state(state_);
    sends_.stop_for_good();
    receives_.stop_for_good();
    owes_last_receive_ = srq() != nullptr;
    unflushed_ = with_provider();
    if (unflushed_ != 0 || owes_last_receive_) {
        start(soft::KernelClock::now() + kFlushTime);
    }
}

void QueuePair::on_timer() noexcept
{
    collect_all();
    if (const uint32_t left = with_provider(); left != 0 && left < unflushed_) {
        unflushed_ = left;
        start(soft::KernelClock::now() + kFlushTime);
    } else if (left != 0) {
        recall();
    } else {
        tell_of_last_receive();
    }
}

/// RESET is the one state in which a provider is sure to be done with the buffers. iWARP has no way
/// back to it, but there ERR has closed the connection.
void QueuePair::recall() noexcept
{
    cancel();
    if (!owner().nic().port().is_iwarp()) {
        const int result = move_provider(IBV_QPS_RESET);
        warn_if_failed(result, "ibv_modify_qp");
        provider_in_reset_ = result == 0;
    }
    collect_all();
    sends_.recall();
    receives_.recall();
    tell_of_last_receive();
}

void QueuePair::tell_of_last_receive() noexcept
{
    if (owes_last_receive_) {
        receives_.cq().collect_all();
        owes_last_receive_ = false;
        owner().raise({RDMADEV_EVENT_QP_LAST_WQE_REACHED, this});
    }
}

void QueuePair::on_event(rdmadev_event_type type) noexcept
{
    if (ibv_qp_attr now{}; type == RDMADEV_EVENT_QP_LAST_WQE_REACHED && state_ != RDMADEV_QPS_ERR &&
                           query_provider(now) == 0 && now.qp_state != IBV_QPS_ERR) {
        return; // It is from before a reset.
    }
    if (type != RDMADEV_EVENT_COMM_EST && type != RDMADEV_EVENT_SQ_DRAINED) {
        enter_error();
    }
    if (type <= RDMADEV_EVENT_QP_ACCESS_ERR) {
        owner().device().log().write(core::LogLevel::warning, "{}: QP {:#x} has failed with {}",
                                     owner().device().info().name, num(), rdmadev_event_name(type));
    }
    if (type == RDMADEV_EVENT_QP_LAST_WQE_REACHED) {
        tell_of_last_receive();
    } else if (type != RDMADEV_EVENT_SQ_DRAINED ||
               std::exchange(owes_sq_drained_, false)) { // Providers raise it unasked too.
        owner().raise({type, this});
    }
}

void QueuePair::on_failed_completion(const WorkQueue &queue) noexcept
{
    ibv_qp_attr now{};
    if (queue.sends() && type() != RDMADEV_QPT_RC && state_ != RDMADEV_QPS_ERR &&
        query_provider(now) == 0 && now.qp_state != IBV_QPS_ERR) {
        provider_in_sqe_ = now.qp_state == IBV_QPS_SQE;
        state_ = RDMADEV_QPS_SQE;
        sends_.stop();
    } else {
        enter_error();
    }
}

void QueuePair::on_local_failure() noexcept
{
    if (state_ == RDMADEV_QPS_ERR) {
        return;
    }
    if (type() == RDMADEV_QPT_RC) {
        fail();
    } else {
        state_ = RDMADEV_QPS_SQE;
    }
}

void QueuePair::fail() noexcept
{
    if (state_ != RDMADEV_QPS_ERR) {
        warn_if_failed(move_provider(IBV_QPS_ERR), "ibv_modify_qp");
        enter_error();
    }
}

rdmadev_wc QueuePair::failure(uint64_t wr_id, rte_mbuf *mbuf, rdmadev_wc_status status,
                              rdmadev_wc_opcode opcode) noexcept
{
    const auto half = opcode == RDMADEV_WC_RECV ? core::Half::responder : core::Half::requester;
    count_failed(half, status);
    if (status != RDMADEV_WC_WR_FLUSH_ERR) {
        note_failure(half, status);
    }
    note_state(state_);
    return {.wr_id = wr_id,
            .mbuf = mbuf,
            .qp = this,
            .status = status,
            .opcode = opcode,
            .qp_num = num()};
}

/// A NIC deletes the completions of a QP that is reset or destroyed, and the SRQ would never learn
/// which of its receives those were.
void QueuePair::await_last_receive() noexcept
{
    if (srq() == nullptr || state_ == RDMADEV_QPS_RESET || state_ == RDMADEV_QPS_INIT ||
        owner().nic().port().is_iwarp() ||
        (state_ != RDMADEV_QPS_ERR && move_provider(IBV_QPS_ERR) != 0)) {
        return;
    }
    enter_error();
    for (const soft::Time end = soft::KernelClock::now() + kFlushTime;
         owes_last_receive_ && soft::KernelClock::now() < end; std::this_thread::yield()) {
        owner().catch_up();
    }
}

void QueuePair::reset()
{
    if (state_ == RDMADEV_QPS_RESET) {
        return;
    }
    if (state_ == RDMADEV_QPS_SQD) {
        fail(); // It may still be draining.
    }
    await_last_receive();
    collect_all();
    if (owner().nic().quirks().qps_serve_once) {
        Created fresh = create();
        owner().connections().forget(*this);
        adopt(std::move(fresh));
    } else {
        check(move_provider(IBV_QPS_RESET), "ibv_modify_qp");
        owner().connections().forget(*this);
    }
    clear();
}

void QueuePair::collect_all() noexcept
{
    if (!sends_.empty()) {
        sends_.cq().collect_all();
    }
    if (!receives_.empty() || srq() != nullptr) {
        receives_.cq().collect_all();
    }
}

/// Forgets all its work, which the provider has let go.
void QueuePair::clear() noexcept
{
    state_ = RDMADEV_QPS_ERR; // So that what is read now changes nothing.
    // Some providers leave completions behind, and those point to its slots.
    sends_.cq().collect_all();
    receives_.cq().collect_all();
    sends_.restart();
    receives_.restart();
    sends_.cq().remove(sends_.backlog_share());
    receives_.cq().remove(receives_.backlog_share());
    owner().forget_events(static_cast<rdmadev_qp *>(this));
    cancel();
    state_ = RDMADEV_QPS_RESET;
    provider_in_reset_ = true;
    provider_in_sqe_ = owes_last_receive_ = owes_sq_drained_ = false;
}

} // namespace rdmadev::verbs

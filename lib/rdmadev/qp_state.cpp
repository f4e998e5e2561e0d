// SPDX-License-Identifier: BSD-3-Clause
#include "qp_state.hpp"

#include "gid.hpp"
#include "random.hpp"
#include "roster.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace rdmadev::core {
namespace {

constexpr uint32_t kMaxTimerCode = 31;
constexpr uint32_t kMaxRetries = 7;

struct Move {
    rdmadev_qp_state from;
    rdmadev_qp_state to;
    uint32_t required;
    uint32_t optional;
};

// The table is that of all types together. Each type has only its own attributes.
constexpr uint32_t kRights = RDMADEV_QP_ACCESS | RDMADEV_QP_QKEY;
constexpr uint32_t kToInit = kRights;
constexpr uint32_t kToRtr = RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QP_NUM |
                            RDMADEV_QP_RQ_PSN | RDMADEV_QP_MAX_DEST_RD_ATOMIC |
                            RDMADEV_QP_MIN_RNR_TIMER;
constexpr uint32_t kRequesterLimits =
    RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT | RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_RD_ATOMIC;
constexpr uint32_t kToRts = RDMADEV_QP_SQ_PSN | kRequesterLimits;
constexpr uint32_t kAnswering = RDMADEV_QP_MIN_RNR_TIMER | RDMADEV_QP_LAZY_ACKS;
constexpr uint32_t kInRtr = kRights | kAnswering | RDMADEV_QP_SELECTIVE_RECOVERY;
constexpr uint32_t kInRts = RDMADEV_QP_CUR_STATE | kRights | kAnswering;
constexpr uint32_t kInSqd =
    RDMADEV_QP_PATH | kRequesterLimits | RDMADEV_QP_MAX_DEST_RD_ATOMIC | kRights | kAnswering;

constexpr std::array kMoves{
    Move{RDMADEV_QPS_RESET, RDMADEV_QPS_INIT, kToInit, 0},
    Move{RDMADEV_QPS_INIT, RDMADEV_QPS_INIT, 0, kRights},
    Move{RDMADEV_QPS_INIT, RDMADEV_QPS_RTR, kToRtr, kInRtr},
    Move{RDMADEV_QPS_RTR, RDMADEV_QPS_RTS, kToRts, kInRts},
    Move{RDMADEV_QPS_RTS, RDMADEV_QPS_RTS, 0, kInRts},
    Move{RDMADEV_QPS_RTS, RDMADEV_QPS_SQD, 0, RDMADEV_QP_NOTIFY_SQ_DRAINED},
    Move{RDMADEV_QPS_SQD, RDMADEV_QPS_RTS, 0, kInRts},
    Move{RDMADEV_QPS_SQD, RDMADEV_QPS_SQD, 0, kInSqd},
    Move{RDMADEV_QPS_SQE, RDMADEV_QPS_RTS, 0, kInRts},
};

constexpr uint32_t attributes_of(rdmadev_qp_type type) noexcept
{
    constexpr uint32_t kAny =
        RDMADEV_QP_STATE | RDMADEV_QP_CUR_STATE | RDMADEV_QP_NOTIFY_SQ_DRAINED | RDMADEV_QP_SQ_PSN;
    constexpr uint32_t kConnected = kAny | RDMADEV_QP_ACCESS | RDMADEV_QP_PATH |
                                    RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QP_NUM |
                                    RDMADEV_QP_RQ_PSN;
    switch (type) {
    case RDMADEV_QPT_RC:
        return kConnected | kRequesterLimits | RDMADEV_QP_MAX_DEST_RD_ATOMIC | kAnswering |
               RDMADEV_QP_SELECTIVE_RECOVERY;
    case RDMADEV_QPT_UC:
        return kConnected;
    case RDMADEV_QPT_UD:
        break;
    }
    return kAny | RDMADEV_QP_QKEY;
}

Move find_move(rdmadev_qp_type type, rdmadev_qp_state from, rdmadev_qp_state to)
{
    if (to == RDMADEV_QPS_RESET || (to == RDMADEV_QPS_ERR && from != RDMADEV_QPS_RESET)) {
        return {from, to, 0, 0};
    }
    const auto *move = std::ranges::find_if(
        kMoves, [&](const Move &each) { return each.from == from && each.to == to; });
    if (move == kMoves.end()) {
        fail(EINVAL, "a QP cannot move from {} to {}", rdmadev_qp_state_name(from),
             rdmadev_qp_state_name(to));
    }
    return {from, to, move->required & attributes_of(type), move->optional & attributes_of(type)};
}

/// Calls visit(bit, name, field) for each attribute that can be set, and for one with a range,
/// visit(bit, name, field, largest).
template <class Visit> void for_each_attribute(const rdmadev_device_info &device, Visit visit)
{
    using Attr = rdmadev_qp_attr;
    visit(RDMADEV_QP_CUR_STATE, "CUR_STATE", &Attr::cur_state);
    visit(RDMADEV_QP_NOTIFY_SQ_DRAINED, "NOTIFY_SQ_DRAINED", &Attr::notify_sq_drained);
    visit(RDMADEV_QP_ACCESS, "ACCESS", &Attr::access, kRemoteAccess | RDMADEV_ACCESS_LOCAL_WRITE);
    visit(RDMADEV_QP_QKEY, "QKEY", &Attr::qkey);
    visit(RDMADEV_QP_PATH, "PATH", &Attr::path);
    visit(RDMADEV_QP_PATH_MTU, "PATH_MTU", &Attr::path_mtu);
    visit(RDMADEV_QP_TIMEOUT, "TIMEOUT", &Attr::timeout, kMaxTimerCode);
    visit(RDMADEV_QP_RETRY_CNT, "RETRY_CNT", &Attr::retry_cnt, kMaxRetries);
    visit(RDMADEV_QP_RNR_RETRY, "RNR_RETRY", &Attr::rnr_retry, kMaxRetries);
    visit(RDMADEV_QP_RQ_PSN, "RQ_PSN", &Attr::rq_psn, kMax24Bits);
    visit(RDMADEV_QP_MAX_RD_ATOMIC, "MAX_RD_ATOMIC", &Attr::max_rd_atomic, device.max_rd_atomic);
    visit(RDMADEV_QP_MIN_RNR_TIMER, "MIN_RNR_TIMER", &Attr::min_rnr_timer, kMaxTimerCode);
    visit(RDMADEV_QP_SQ_PSN, "SQ_PSN", &Attr::sq_psn, kMax24Bits);
    visit(RDMADEV_QP_MAX_DEST_RD_ATOMIC, "MAX_DEST_RD_ATOMIC", &Attr::max_dest_rd_atomic,
          device.max_rd_atomic);
    visit(RDMADEV_QP_DEST_QP_NUM, "DEST_QP_NUM", &Attr::dest_qp_num, kMax24Bits);
    visit(RDMADEV_QP_SELECTIVE_RECOVERY, "SELECTIVE_RECOVERY", &Attr::selective_recovery);
    visit(RDMADEV_QP_LAZY_ACKS, "LAZY_ACKS", &Attr::lazy_acks);
}

std::string attribute_names(const rdmadev_device_info &device, uint32_t mask)
{
    std::vector<std::string> names;
    for_each_attribute(device, [&](uint32_t bit, const char *name, auto...) {
        if ((mask & bit) != 0) {
            names.emplace_back(name);
            mask &= ~bit;
        }
    });
    if (mask != 0) {
        names.push_back(fmt::format("the unknown bits {:#x}", mask));
    }
    return fmt::to_string(fmt::join(names, ", "));
}

void check_mask(const rdmadev_device_info &device, const Move &move, uint32_t mask)
{
    const uint32_t missing = move.required & ~mask;
    const uint32_t extra = mask & ~(move.required | move.optional | RDMADEV_QP_STATE);
    if (missing != 0 || extra != 0) {
        fail(EINVAL, "the move from {} to {} {} {}", rdmadev_qp_state_name(move.from),
             rdmadev_qp_state_name(move.to), missing != 0 ? "needs" : "cannot set",
             attribute_names(device, missing != 0 ? missing : extra));
    }
}

/// Returns @p base with the chosen attributes taken from @p changes, each checked.
rdmadev_qp_attr with_changes(const rdmadev_device_info &device, rdmadev_qp_attr base,
                             const rdmadev_qp_attr &changes, uint32_t mask)
{
    for_each_attribute(device, [&](uint32_t bit, const char *name, auto field, auto... largest) {
        if ((mask & bit) != 0) {
            if constexpr (sizeof...(largest) != 0) {
                in_range(changes.*field, 0, largest..., name);
            }
            base.*field = changes.*field;
        }
    });
    if ((mask & RDMADEV_QP_PATH_MTU) != 0) {
        check_mtu(changes.path_mtu, device.mtu, "PATH_MTU");
    }
    if ((mask & RDMADEV_QP_PATH) != 0) {
        check_path(changes.path);
    }
    return base;
}

void move_to(Qp &qp, rdmadev_qp_state state, rdmadev_qp_attr attr = {}, uint32_t mask = 0)
{
    attr.state = state;
    qp.modify(attr, (mask & attributes_of(qp.type())) | RDMADEV_QP_STATE);
}

void check_unused(Qp &qp, const char *action)
{
    const rdmadev_qp_state state = qp.query_state();
    if (state != RDMADEV_QPS_RESET && state != RDMADEV_QPS_INIT) {
        fail(EINVAL, "cannot {} a QP in {}; move it to RESET first", action,
             rdmadev_qp_state_name(state));
    }
}

/// Rule 5: whether a failed move to ERR is the expected refusal of an unused QP. Logs either way.
bool is_unused(Qp &qp, const Error &failed_move)
{
    rdmadev_qp_state state{};
    try {
        state = qp.query_state();
    } catch (const Error &failed_query) {
        log(LogLevel::warning,
            fmt::format("QP {:#x}: cannot query its state ({}) after a failed move to ERR ({})",
                        qp.num(), failed_query.what(), failed_move.what()));
        return false;
    }
    const bool unused = state == RDMADEV_QPS_RESET;
    if (unused) {
        log(LogLevel::debug, fmt::format("QP {:#x} is in RESET: nothing to drain", qp.num()));
    } else {
        log(LogLevel::warning, fmt::format("QP {:#x}: cannot move from {} to ERR: {}", qp.num(),
                                           rdmadev_qp_state_name(state), failed_move.what()));
    }
    return unused;
}

/// Never 0. Another version of the protocol would need other values.
uint32_t recovery_offer_of(const rdmadev_endpoint &end) noexcept
{
    constexpr uint32_t kNotZero = 1U << 31U;
    return (static_cast<uint32_t>(IpAddress{end.gid}.hash()) ^ end.qp_num) | kNotZero;
}

} // namespace

void check_mtu(uint32_t mtu, uint32_t largest, const char *name)
{
    if (!std::has_single_bit(mtu) || mtu < kSmallestMtu || mtu > largest) {
        fail(EINVAL, "{} is {}, and must be a power of two from {} to {}", name, mtu, kSmallestMtu,
             largest);
    }
}

rdmadev_qp_type checked_type(rdmadev_qp_type type, const rdmadev_device_info &device)
{
    if (type == rdmadev_qp_type{} || type == RDMADEV_QPT_RC) {
        return RDMADEV_QPT_RC;
    }
    in_range(type, RDMADEV_QPT_RC, RDMADEV_QPT_UD, "the QP type");
    if ((device.capabilities & (type == RDMADEV_QPT_UC ? RDMADEV_CAP_UC : RDMADEV_CAP_UD)) == 0) {
        fail(ENOTSUP, "this device has no {} QPs", rdmadev_qp_type_name(type));
    }
    return type;
}

void check_path(const rdmadev_path &path)
{
    in_range(path.priority, 0, 7, "the priority");
    in_range(path.flow_label, 0, 0xfffff, "the flow label");
}

void check_conn_param(const rdmadev_conn_param &param, const rdmadev_device_info &device)
{
    with_changes(device, {}, with_param({}, param),
                 RDMADEV_QP_ACCESS | kRequesterLimits | RDMADEV_QP_MIN_RNR_TIMER);
}

void check_connectable(Qp &qp)
{
    if (qp.type() == RDMADEV_QPT_UD) {
        fail(EINVAL, "a UD QP has no connection; see rdmadev_qp_enable() and rdmadev_lookup()");
    }
    check_unused(qp, "connect");
}

void Qp::modify(const rdmadev_qp_attr &attr, uint32_t mask)
{
    const rdmadev_device_info &device = worker().device().info();
    const rdmadev_qp_state from = query_state();
    const Move move = find_move(type(), from, (mask & RDMADEV_QP_STATE) != 0 ? attr.state : from);
    check_mask(device, move, mask);
    if ((mask & RDMADEV_QP_CUR_STATE) != 0 && attr.cur_state != from) {
        fail(EINVAL, "CUR_STATE is {}, but the QP is in {}", rdmadev_qp_state_name(attr.cur_state),
             rdmadev_qp_state_name(from));
    }
    rdmadev_qp_attr next = with_changes(device, attr_, attr, mask);
    next.cur_state = from;
    next.state = move.to;
    if (move.to == RDMADEV_QPS_RESET) { // No later move has to set these.
        next.lazy_acks = next.selective_recovery = false;
    }
    if (next.selective_recovery) {
        worker().device().require(RDMADEV_CAP_SELECTIVE_RECOVERY, "selective recovery");
    }
    apply(next, mask);
    if (move.to == RDMADEV_QPS_RESET || (from == RDMADEV_QPS_SQE && move.to == RDMADEV_QPS_RTS)) {
        failure_.store(RDMADEV_WC_SUCCESS, std::memory_order_relaxed);
    }
    const Roster excluding_readers;
    note_state(move.to);
    attr_ = next;
}

rdmadev_qp_attr with_param(rdmadev_qp_attr attr, const rdmadev_conn_param &param) noexcept
{
    attr.access = param.access;
    attr.timeout = param.timeout;
    attr.retry_cnt = param.retry_cnt;
    attr.rnr_retry = param.rnr_retry;
    attr.min_rnr_timer = param.min_rnr_timer;
    attr.lazy_acks = param.lazy_acks;
    attr.selective_recovery = attr.selective_recovery && !param.go_back_n;
    return attr;
}

void initialise(Qp &qp)
{
    if (qp.query_state() == RDMADEV_QPS_RESET) {
        move_to(qp, RDMADEV_QPS_INIT, qp.attr(), kToInit);
    }
}

void bring_up(Qp &qp, const rdmadev_qp_attr &attr)
{
    with_changes(qp.worker().device().info(), {}, attr,
                 (kToInit | kToRtr | kToRts) & attributes_of(qp.type()));
    const rdmadev_qp_state from = qp.query_state();
    initialise(qp);
    try {
        move_to(qp, RDMADEV_QPS_RTR, attr, kToRtr | kInRtr);
    } catch (...) { // The driver may refuse the path.
        move_to(qp, from);
        throw;
    }
    move_to(qp, RDMADEV_QPS_RTS, attr, kToRts);
}

bool can_recover_selectively(const Qp &qp) noexcept
{
    return qp.type() == RDMADEV_QPT_RC && qp.worker().device().has(RDMADEV_CAP_SELECTIVE_RECOVERY);
}

rdmadev_endpoint endpoint_of(const Qp &qp)
{
    const rdmadev_device_info &device = qp.worker().device().info();
    rdmadev_endpoint end{.gid = device.gid,
                         .qp_num = qp.num(),
                         .psn = unpredictable() >> 8U,
                         .mtu = device.mtu,
                         .max_rd_atomic = std::min(kDefaultRdAtomic, device.max_rd_atomic),
                         .max_send_wr = qp.attr().cap.max_send_wr};
    end.recovery_offer = can_recover_selectively(qp) ? recovery_offer_of(end) : 0;
    return end;
}

void connect(Qp &qp, const rdmadev_endpoint &local, const rdmadev_endpoint &remote,
             const rdmadev_conn_param &param)
{
    check_connectable(qp);
    if (local.qp_num != qp.num()) {
        fail(EINVAL, "the local endpoint is that of QP {:#x}, not of this one, {:#x}", local.qp_num,
             qp.num());
    }
    const auto useful = [](const rdmadev_endpoint &end) {
        return end.max_send_wr != 0 ? useful_rd_atomic(end.max_send_wr) : UINT32_MAX;
    };
    const auto offers = [](const rdmadev_endpoint &end) {
        return end.recovery_offer == recovery_offer_of(end);
    };
    bring_up(qp, with_param({.path = {.gid = remote.gid},
                             .path_mtu = std::min(local.mtu, remote.mtu),
                             .dest_qp_num = remote.qp_num,
                             .rq_psn = remote.psn,
                             .sq_psn = local.psn,
                             .max_rd_atomic = std::min(
                                 {local.max_rd_atomic, remote.max_rd_atomic, useful(local)}),
                             .max_dest_rd_atomic = std::min(local.max_rd_atomic, useful(remote)),
                             .selective_recovery = offers(local) && offers(remote)},
                            param));
}

void enable(Qp &qp, uint32_t qkey)
{
    if (qp.type() != RDMADEV_QPT_UD) {
        fail(EINVAL, "only a UD QP is enabled; connect this one, which is {}",
             rdmadev_qp_type_name(qp.type()));
    }
    check_unused(qp, "enable");
    bring_up(qp, {.qkey = qkey});
}

void drain(Qp &qp)
{
    try {
        move_to(qp, RDMADEV_QPS_ERR);
    } catch (const Error &error) {
        if (!is_unused(qp, error)) {
            throw;
        }
    }
}

} // namespace rdmadev::core

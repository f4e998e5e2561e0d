// SPDX-License-Identifier: BSD-3-Clause
#include "endpoints.hpp"

#include <algorithm>

namespace testrdma {
namespace {

using rdmadev::check;

/// A line of what is not left to the device, if anything.
std::string format_marks(const rdmadev_path &path)
{
    if (path.traffic_class == 0 && path.hop_limit == 0 && path.priority == 0 &&
        path.flow_label == 0) {
        return {};
    }
    return fmt::format("\ntraffic-class {:#x}, hop-limit {}, priority {}, flow-label {:#x}",
                       path.traffic_class, path.hop_limit, path.priority, path.flow_label);
}

} // namespace

std::string format_address(const rdmadev_address &address)
{
    char text[RDMADEV_ADDRESS_STRLEN];
    return rdmadev_address_format(&address, text);
}

Ah::Ah(Worker &worker, Pd &pd, const Correspondent &to)
    : Owner({worker.handle, pd.handle, to.path}, {&worker, &pd}), target(to)
{}

std::string Ah::describe() const
{
    return fmt::format(
        "{}, to {}{}{}{}", parents(), format_gid(target.path.gid),
        target.qp_num ? fmt::format(" qpn {:#x}", *target.qp_num) : "",
        target.qkey != Correspondent::kOwnQkey ? fmt::format(" qkey {:#x}", target.qkey) : "",
        format_marks(target.path));
}

std::vector<rdmadev_sge> Receiver::retire(uint64_t id)
{
    std::vector<rdmadev_sge> list;
    if (const auto found = std::ranges::find(posted, id, &Posted::id); found != posted.end()) {
        list = std::move(found->list);
        posted.erase(found);
    }
    return list;
}

Srq::Srq(Worker &worker, Pd &pd, uint32_t max_wr, uint32_t max_sge)
    : Owner({worker.handle, {pd.handle, max_wr, max_sge, this}}, {&worker, &pd}),
      Receiver(*this, pd)
{}

rdmadev_srq_attr Srq::query() const
{
    rdmadev_srq_attr attr{};
    check(rdmadev_srq_query(handle, &attr));
    return attr;
}

std::string Srq::describe() const
{
    const rdmadev_srq_attr attr = query();
    return fmt::format("{}, depth {}, sges {}, {}", parents(), attr.max_wr, attr.max_sge,
                       attr.limit != 0 ? fmt::format("armed at {}", attr.limit) : "not armed");
}

Qp::Qp(const QpRecipe &recipe)
    : Owner({recipe.worker.handle,
             {.pd = recipe.pd.handle,
              .send_cq = recipe.send_cq.handle,
              .recv_cq = recipe.recv_cq.handle,
              .cap = recipe.cap,
              .signal_all = recipe.signals_all,
              .context = this,
              .type = recipe.type,
              .srq = recipe.srq != nullptr ? recipe.srq->handle.get() : nullptr}},
            {&recipe.worker, &recipe.pd, &recipe.send_cq, &recipe.recv_cq, recipe.srq}),
      QpRecipe(recipe), Receiver(*this, recipe.pd)
{
    note_reset();
}

void Qp::release()
{
    handle.reset();
    reply_handles_.clear();
}

Receiver &Qp::receiver()
{
    return srq != nullptr ? static_cast<Receiver &>(*srq) : *this;
}

void Qp::note_reset()
{
    endpoint = handle.endpoint();
    posted.clear();
    sends_due.clear();
    ends_unsignalled = false;
    stage = Stage::kNone;
    partner.clear();
    last_sender.reset();
}

const rdmadev_ah *Qp::handle_for(const rdmadev_path &path)
{
    for (const auto &[known, ah] : reply_handles_) {
        if (std::ranges::equal(known.gid.raw, path.gid.raw) &&
            known.traffic_class == path.traffic_class && known.flow_label == path.flow_label) {
            return ah;
        }
    }
    return reply_handles_.emplace_back(path, rdmadev::Ah{worker.handle, pd.handle, path}).second;
}

std::string Qp::describe() const
{
    const rdmadev_qp_attr attr = handle.query();
    const bool sends = attr.state >= RDMADEV_QPS_RTS && attr.state != RDMADEV_QPS_ERR;
    std::string text =
        fmt::format("{}, {}, state {}, address {} qpn {:#x} psn {:#x}\n"
                    "send-depth {}, recv-depth {}, send-sges {}, recv-sges {}, inline {}",
                    parents(), rdmadev_qp_type_name(type), rdmadev_qp_state_name(attr.state),
                    format_gid(endpoint.gid), handle.num(), sends ? attr.sq_psn : endpoint.psn,
                    attr.cap.max_send_wr, attr.cap.max_recv_wr, attr.cap.max_send_sge,
                    attr.cap.max_recv_sge, attr.cap.max_inline_data);
    if (type == RDMADEV_QPT_UD) {
        return text + fmt::format(", qkey {:#x}", attr.qkey);
    }
    if (attr.state < RDMADEV_QPS_RTR || attr.path_mtu == 0) {
        return text;
    }
    text += fmt::format("\npeer {} qpn {:#x} psn {:#x}, mtu {}, access {}{}",
                        format_gid(attr.path.gid), attr.dest_qp_num, attr.rq_psn, attr.path_mtu,
                        format_access(attr.access), format_marks(attr.path));
    if (type == RDMADEV_QPT_RC) {
        text += fmt::format(
            "\nack-timeout {}, retries {}, rnr-retries {}, rnr-timer {}, reads {}, peer-reads {}"
            "\nrecovery {}",
            attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer, attr.max_rd_atomic,
            attr.max_dest_rd_atomic, attr.selective_recovery ? "selective" : "go-back-n");
    }
    return text;
}

Listener::Listener(Worker &owner, rdmadev_listen_attr attr, Policy own_policy)
    : Owner({owner.handle, {attr.port, attr.type, attr.backlog, this}},
            {&owner, own_policy.accept_onto}),
      worker(owner), type(attr.type), policy(std::move(own_policy))
{}

std::string Listener::describe() const
{
    std::string habit = fmt::format("{} requests waiting", waiting.size());
    if (policy.accept_onto != nullptr) {
        habit = "accepting onto " + policy.accept_onto->name;
    } else if (policy.reject) {
        habit = "rejecting";
    }
    return fmt::format("on {}, {} at {}, {}", worker.name, rdmadev_qp_type_name(type),
                       format_address({worker.device.handle.info().gid, handle.port()}), habit);
}

void Listener::release()
{
    refuse_waiting();
    handle.reset();
}

void Listener::refuse_waiting() noexcept
{
    for (; !waiting.empty(); waiting.pop_front()) {
        rdmadev_reject(waiting.front(), worker.handle, nullptr, 0);
    }
}

} // namespace testrdma

// SPDX-License-Identifier: BSD-3-Clause
// The stand-in's CQs, both ways of polling them, and their channels.

#include "inside.hpp"

#include <utility>

namespace rdmadev::test::provider {
namespace {

Cq *make_cq(ibv_context *context, const ibv_cq_init_attr_ex &attr)
{
    if (attr.cqe == 0 || attr.cqe > static_cast<uint32_t>(profile_of(context).max_cqe)) {
        return refuse(EINVAL);
    }
    const bool has_parent = (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0;
    auto &cq = make<Cq>("CQ", {&self(context), static_cast<CompletionChannel *>(attr.channel),
                               has_parent ? static_cast<Pd *>(attr.parent_domain) : nullptr});
    static_cast<ibv_cq_ex &>(cq) = the().cq_ops;
    cq.context = context;
    cq.channel = attr.channel;
    cq.cq_context = attr.cq_context;
    cq.cqe = static_cast<int>(attr.cqe);
    cq.init = attr;
    cq.init.flags = (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attr.flags : 0;
    return &cq;
}

bool at_rest(const Cq &cq)
{
    return require(!cq.current, "a CQ was used between ibv_start_poll() and ibv_end_poll()");
}

int poll_cq(ibv_cq *handle, int count, ibv_wc *wc)
{
    const std::scoped_lock lock(the().mutex);
    Cq &cq = self(handle);
    if (!at_rest(cq) || cq.entries.empty()) {
        return 0;
    }
    if (const int code = fault_in("ibv_poll_cq", Via::user_space)) {
        return -code;
    }
    int taken = 0;
    for (; taken < count && !cq.entries.empty(); ++taken) {
        wc[taken] = cq.take().wc;
    }
    return taken;
}

int advance(Cq &cq, std::string_view call)
{
    const int code = cq.entries.empty() ? ENOENT : fault_in(call, Via::user_space);
    if (code == 0) {
        cq.current = cq.take().wc;
        cq.wr_id = cq.current->wr_id;
        cq.status = cq.current->status;
    }
    return code;
}

int start_poll(ibv_cq_ex *handle, ibv_poll_cq_attr *attr)
{
    const std::scoped_lock lock(the().mutex);
    auto &cq = *static_cast<Cq *>(handle);
    return require(cq.extended && attr->comp_mask == 0, "ibv_start_poll() on a classic CQ") &&
                   at_rest(cq)
               ? advance(cq, "ibv_start_poll")
               : EINVAL;
}

int next_poll(ibv_cq_ex *handle)
{
    const std::scoped_lock lock(the().mutex);
    auto &cq = *static_cast<Cq *>(handle);
    return require(cq.current.has_value(), "ibv_next_poll() without a start")
               ? advance(cq, "ibv_next_poll")
               : EINVAL;
}

void end_poll(ibv_cq_ex *handle)
{
    const std::scoped_lock lock(the().mutex);
    auto &cq = *static_cast<Cq *>(handle);
    require(cq.current.has_value(), "ibv_end_poll() without a start that succeeded");
    cq.current.reset();
}

/// @tparam Wanted The flag that the CQ must have been created with, if any.
template <auto Field, uint64_t Wanted = 0> auto read_field(ibv_cq_ex *handle)
{
    const std::scoped_lock lock(the().mutex);
    const auto &cq = *static_cast<Cq *>(handle);
    require(cq.current.has_value(), "a field was read outside a poll");
    require((cq.init.wc_flags & Wanted) == Wanted, "a field was read that was not asked for");
    return cq.current.value_or(ibv_wc{}).*Field;
}

int req_notify_cq(ibv_cq *cq, int /*solicited_only*/)
{
    const std::scoped_lock lock(the().mutex);
    const int code = fault_in("ibv_req_notify_cq", Via::user_space);
    self(cq).armed |= code == 0;
    return code;
}

} // namespace

void Cq::add(const Entry &entry)
{
    require(std::ssize(entries) < cqe, "a CQ overran");
    entries.push_back(entry);
    if (std::exchange(armed, false) && channel != nullptr) {
        static_cast<CompletionChannel *>(channel)->events.push(this);
    }
}

Cq::Entry Cq::take()
{
    const Entry entry = entries.front();
    entries.pop_front();
    if (entry.slots_in_use != nullptr) {
        *entry.slots_in_use -= entry.slots;
    }
    return entry;
}

ibv_cq_ex *create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr)
{
    return attempt("ibv_create_cq_ex", [&]() -> ibv_cq_ex * {
        if (attr->comp_mask != 0 && !profile_of(context).single_threaded_cq) {
            return refuse(EOPNOTSUPP);
        }
        Cq *cq = make_cq(context, *attr);
        if (cq != nullptr) {
            cq->extended = true;
        }
        return cq;
    });
}

void install_polling(Provider &provider)
{
    provider.context_ops.poll_cq = poll_cq;
    provider.context_ops.req_notify_cq = req_notify_cq;
    provider.cq_ops = {
        .start_poll = start_poll,
        .next_poll = next_poll,
        .end_poll = end_poll,
        .read_opcode = read_field<&ibv_wc::opcode>,
        .read_vendor_err = read_field<&ibv_wc::vendor_err>,
        .read_byte_len = read_field<&ibv_wc::byte_len, IBV_WC_EX_WITH_BYTE_LEN>,
        .read_imm_data = read_field<&ibv_wc::imm_data, IBV_WC_EX_WITH_IMM>,
        .read_qp_num = read_field<&ibv_wc::qp_num, IBV_WC_EX_WITH_QP_NUM>,
        .read_src_qp = read_field<&ibv_wc::src_qp, IBV_WC_EX_WITH_SRC_QP>,
        .read_wc_flags = read_field<&ibv_wc::wc_flags>,
    };
}

extern "C" {

ibv_cq *ibv_create_cq(ibv_context *context, int size, void *cq_context, ibv_comp_channel *channel,
                      int /*vector*/)
{
    return attempt("ibv_create_cq", [&] {
        return ibv_cq_ex_to_cq(
            make_cq(context, {static_cast<uint32_t>(size), cq_context, channel}));
    });
}

int ibv_resize_cq(ibv_cq *handle, int size)
{
    return attempt("ibv_resize_cq", [&] {
        Cq &cq = self(handle);
        if (!profile_of(cq.context).resize) {
            return EOPNOTSUPP;
        }
        if (!at_rest(cq) || size < std::ssize(cq.entries) || size < 1 ||
            size > profile_of(cq.context).max_cqe) {
            return EINVAL;
        }
        cq.cqe = size;
        return 0;
    });
}

int ibv_destroy_cq(ibv_cq *handle)
{
    Cq &cq = self(handle);
    {
        const std::scoped_lock lock(the().mutex);
        at_rest(cq);
        if (auto *channel = static_cast<CompletionChannel *>(cq.channel)) {
            channel->events.drop([&](const Cq *subject) { return subject == &cq; });
        }
    }
    return destroy(cq);
}

ibv_comp_channel *ibv_create_comp_channel(ibv_context *context)
{
    return attempt("ibv_create_comp_channel", [&]() -> ibv_comp_channel * {
        auto &channel = make<CompletionChannel>("completion channel", {&self(context)});
        channel.context = context;
        channel.fd = channel.events.fd();
        return &channel;
    });
}

int ibv_destroy_comp_channel(ibv_comp_channel *channel)
{
    return destroy(*static_cast<CompletionChannel *>(channel));
}

int ibv_get_cq_event(ibv_comp_channel *channel, ibv_cq **cq, void **cq_context)
{
    const std::scoped_lock lock(the().mutex);
    const auto taken = static_cast<CompletionChannel *>(channel)->events.take("ibv_get_cq_event");
    if (!taken) {
        return -1;
    }
    (*taken)->unacknowledged.push_back(std::this_thread::get_id());
    *cq = ibv_cq_ex_to_cq(*taken);
    *cq_context = (*taken)->cq_context;
    return 0;
}

void ibv_ack_cq_events(ibv_cq *cq, unsigned count)
{
    for (; count != 0; --count) {
        acknowledge(self(cq));
    }
}

} // extern "C"
} // namespace rdmadev::test::provider

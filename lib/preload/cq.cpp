// SPDX-License-Identifier: BSD-3-Clause
// Completion queues and their channels.

#include "objects.hpp"

#include <arpa/inet.h>
#include <sched.h>

#include <algorithm>
#include <chrono>

namespace rdmadev::preload {
namespace {

constexpr uint32_t kFlagsOfVerbs = IBV_WC_GRH | IBV_WC_WITH_IMM | IBV_WC_WITH_INV;

[[gnu::cold]] void overflow(Cq &cq, Qp &qp)
{
    if (!std::exchange(cq.overrun, true)) {
        say("a CQ of %d entries has overrun", cq.face.visible.cqe);
        cq.raise({{.cq = cq.plain()}, IBV_EVENT_CQ_ERR});
    }
    if (!std::exchange(qp.failed_with_cq, true)) {
        rdmadev_qp_drain(qp.inner);
        qp.raise({{.qp = &qp.plain()}, IBV_EVENT_QP_FATAL});
    }
}

void notify(Cq &cq, const rdmadev_wc &wc)
{
    if (cq.notify == Cq::Notify::always || wc.status != RDMADEV_WC_SUCCESS ||
        (wc.flags & RDMADEV_WC_SOLICITED) != 0) {
        cq.notify = Cq::Notify::never;
        cq.channel->events.push(&cq);
    }
}

int req_notify_cq(ibv_cq *visible, int solicited_only)
{
    Cq &cq = Cq::of(visible);
    const Visit visit{cq.adapter};
    if (!visit) {
        return ENOENT;
    }
    if (cq.channel != nullptr) {
        cq.notify =
            std::max(cq.notify, solicited_only != 0 ? Cq::Notify::solicited : Cq::Notify::always);
        cq.adapter->engine.expect_sleep();
        cq.adapter->engine.leave();
    }
    return 0;
}

CompletionChannel &channel_of(ibv_comp_channel *channel) noexcept
{
    return decltype(CompletionChannel::face)::whole_of(channel);
}

} // namespace

uint64_t device_time() noexcept
{
    return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
void deliver(std::span<const rdmadev_wc> completions) noexcept
{
    for (const rdmadev_wc &wc : completions) {
        auto &qp = *static_cast<Qp *>(rdmadev_qp_context(wc.qp));
        const bool received = (wc.opcode & RDMADEV_WC_RECV) != 0;
        Cq &cq = received ? *qp.recv_cq : *qp.send_cq;
        if (cq.overrun || cq.count() == static_cast<uint32_t>(cq.face.visible.cqe)) [[unlikely]] {
            overflow(cq, qp);
            continue;
        }
        Completion &entry = cq.at(cq.tail++);
        entry.wc = {.wr_id = received ? wc.wr_id : qp.wr_ids[wc.wr_id & (qp.sends.depth - 1)],
                    .status = static_cast<ibv_wc_status>(wc.status),
                    .opcode = static_cast<ibv_wc_opcode>(wc.opcode),
                    .byte_len = wc.byte_len,
                    .imm_data = (wc.flags & RDMADEV_WC_WITH_IMM) != 0 ? htonl(wc.imm_data)
                                                                      : wc.invalidated_rkey,
                    .qp_num = wc.qp_num,
                    .src_qp = wc.src_qp,
                    .wc_flags = wc.flags & kFlagsOfVerbs,
                    .sl = qp.packet_type};
        entry.slots = received ? &qp.receives : &qp.sends;
        entry.freed = received ? ++qp.received : static_cast<uint32_t>(wc.wr_id) + 1;
        entry.time = cq.timestamps ? device_time() : 0;
        if (cq.notify != Cq::Notify::never) [[unlikely]] {
            notify(cq, wc);
        }
    }
}

int poll(Cq &cq, int count, ibv_wc *wc, uint64_t *time) noexcept
{
    int taken = 0;
    bool waits_long = false;
    {
        const Visit visit{cq.adapter};
        if (!visit) [[unlikely]] {
            return -ENOENT;
        }
        Engine &engine = cq.adapter->engine;
        waits_long = static_cast<int>(cq.count()) < count && engine.poll();
        for (; taken < count && cq.count() != 0; ++taken) {
            const Completion &entry = cq.at(cq.head++);
            wc[taken] = entry.wc;
            entry.slots->freed = entry.freed;
            *time = entry.time;
        }
        if (cq.count() == 0) {
            cq.head = cq.tail = 0; // So a large ring that is never full stays in the cache.
            if (taken != 0 || cq.notify != Cq::Notify::never) {
                engine.leave();
            }
            if (taken == 0 && cq.overrun) [[unlikely]] {
                return -EOVERFLOW;
            }
        }
    }
    if (waits_long) { // Unlike a NIC, the peer needs a CPU in order to answer.
        sched_yield();
    }
    return taken;
}

void Cq::resize(int least)
{
    require(least > 0 && static_cast<uint32_t>(least) <= kMaxCqe, "the CQ's size is out of range");
    require(static_cast<uint32_t>(least) >= count(), "the CQ holds more completions than that");
    const uint32_t size = std::bit_ceil(static_cast<uint32_t>(least) + 1); // As NICs round it.
    auto next = std::make_unique_for_overwrite<Completion[]>(size);
    for (uint32_t index = 0; index != count(); ++index) {
        next[index] = at(head + index);
    }
    ring = std::move(next);
    tail -= std::exchange(head, 0);
    face.visible.cqe = static_cast<int>(size - 1);
}

void Cq::purge(uint32_t qp_num) noexcept
{
    const uint32_t end = std::exchange(tail, head);
    for (uint32_t index = head; index != end; ++index) {
        if (at(index).wc.qp_num != qp_num) {
            at(tail++) = at(index);
        }
    }
}

void Cq::release()
{
    if (channel != nullptr) {
        channel->events.withdraw([this](const Cq *each) { return each == this; });
        --channel->face.visible.refcnt;
    }
}

Cq &make_cq(Adapter &adapter, ibv_context *context, const ibv_cq_init_attr_ex &attr)
{
    require(attr.comp_vector == 0, "the only completion vector is 0");
    require(attr.channel == nullptr || attr.channel->context == context,
            "the channel is of another context");
    auto cq = std::make_unique<Cq>();
    cq->adapter = &adapter;
    cq->face.visible = {.channel = attr.channel, .cq_context = attr.cq_context};
    cq->resize(static_cast<int>(attr.cqe));
    if (attr.channel != nullptr) {
        cq->channel = &channel_of(attr.channel);
        cq->channel->events.claim();
        ++attr.channel->refcnt;
    }
    return adapter.add(cq, cq->face.visible, context);
}

void add_cq_calls(verbs_context &verbs) noexcept
{
    verbs.context.ops.req_notify_cq = req_notify_cq;
    verbs.context.ops.poll_cq = [](ibv_cq *cq, int count, ibv_wc *wc) {
        uint64_t time = 0;
        return poll(Cq::of(cq), count, wc, &time);
    };
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

ibv_comp_channel *ibv_create_comp_channel(ibv_context *context)
{
    if (!is_ours(context)) {
        return REAL(ibv_create_comp_channel)(context);
    }
    return create([context](Adapter &) {
        auto *channel = new CompletionChannel;
        channel->face = {{.context = context, .fd = channel->events.fd()}, channel};
        return &channel->face.visible;
    });
}

int ibv_destroy_comp_channel(ibv_comp_channel *channel)
{
    if (!is_ours(channel->context)) {
        return REAL(ibv_destroy_comp_channel)(channel);
    }
    return control([channel](Adapter &) {
        if (channel->refcnt != 0) {
            fail(EBUSY, "a CQ still uses the channel");
        }
        delete &channel_of(channel);
    });
}

ibv_cq *ibv_create_cq(ibv_context *context, int cqe, void *cq_context, ibv_comp_channel *channel,
                      int comp_vector)
{
    if (!is_ours(context)) {
        return REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
    }
    const ibv_cq_init_attr_ex attr{static_cast<uint32_t>(cqe), cq_context, channel,
                                   static_cast<uint32_t>(comp_vector)};
    return create([&](Adapter &adapter) { return make_cq(adapter, context, attr).plain(); });
}

int ibv_resize_cq(ibv_cq *cq, int cqe)
{
    if (!is_ours(cq->context)) {
        return REAL(ibv_resize_cq)(cq, cqe);
    }
    return control([&](Adapter &adapter) { adapter.find<Cq>(cq).resize(cqe); });
}

int ibv_destroy_cq(ibv_cq *cq)
{
    return is_ours(cq->context) ? destroy<Cq>(cq) : REAL(ibv_destroy_cq)(cq);
}

int ibv_get_cq_event(ibv_comp_channel *channel, ibv_cq **cq, void **cq_context)
{
    if (!is_ours(channel->context)) {
        return REAL(ibv_get_cq_event)(channel, cq, cq_context);
    }
    const bool taken = channel_of(channel).events.take([&](Cq *next) {
        next->unacknowledged.add();
        *cq = next->plain();
        *cq_context = next->face.visible.cq_context;
    });
    return taken ? 0 : -1;
}

void ibv_ack_cq_events(ibv_cq *cq, unsigned nevents)
{
    if (!is_ours(cq->context)) {
        REAL(ibv_ack_cq_events)(cq, nevents);
        return;
    }
    const std::scoped_lock lock{the_lock};
    Cq::of(cq).unacknowledged.acknowledge(nevents);
}

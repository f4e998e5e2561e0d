// SPDX-License-Identifier: BSD-3-Clause
// Posting sends.
//
// A provider says nothing of an unsignalled request that succeeds. So the last of each batch is
// signalled whether or not the application asked: every slot and every mbuf then comes free in
// time, and a drain needs no marker.

#include "nic_qp.hpp"
#include "posters.hpp"

namespace rdmadev::verbs {
namespace {

using Requests = std::span<const rdmadev_send_wr>;

constexpr core::Opcodes kImmediates{RDMADEV_WR_SEND_WITH_IMM, RDMADEV_WR_RDMA_WRITE_WITH_IMM};

/// Reports an operation that the device lacks.
bool check_support(const core::Device &device, const rdmadev_send_wr &wr) noexcept
{
    const auto needs = [&](rdmadev_capability capability, const char *what) {
        if (!device.has(capability)) [[unlikely]] {
            core::report(ENOTSUP, "the verbs device {} has no {}",
                         fmt::make_format_args(device.info().name, what));
        }
        return device.has(capability);
    };
    switch (wr.opcode) {
    case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
    case RDMADEV_WR_SEND_WITH_IMM:
        return needs(RDMADEV_CAP_IMMEDIATE, "immediate data");
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
        return needs(RDMADEV_CAP_ATOMIC, "atomics");
    case RDMADEV_WR_LOCAL_INV:
        return needs(RDMADEV_CAP_MW_TYPE_2, "keys that can be invalidated");
    case RDMADEV_WR_SEND_WITH_INV:
        return needs(RDMADEV_CAP_SEND_WITH_INV, "SEND with invalidate");
    case RDMADEV_WR_REG_MR:
        return needs(RDMADEV_CAP_FASTREG, "fast registration");
    default:
        return true;
    }
}

bool has_operation(rdmadev_qp_type type, rdmadev_wr_opcode opcode) noexcept
{
    if (type == RDMADEV_QPT_UD) {
        return core::kDatagrams.has(opcode);
    }
    return type == RDMADEV_QPT_RC ||
           (!core::kFetches.has(opcode) && opcode != RDMADEV_WR_SEND_WITH_INV);
}

bool can_bind(const core::Qp &qp, const rdmadev_bind_info &bind) noexcept
{
    const ibv_mw &window = *window_of(bind);
    const auto *region = static_cast<const Region *>(bind.mr);
    if (window.pd != provider_pd(qp.pd()) ||
        (window.type == IBV_MW_TYPE_1 && (bind.access & RDMADEV_ACCESS_ZERO_BASED) != 0)) {
        return false;
    }
    return bind.length == 0 ? window.type == IBV_MW_TYPE_1
                            : &region->pd() == &qp.pd() &&
                                  region->may_show({bind.addr, bind.length}, bind.access);
}

/// The faults that the driver finds itself, since providers refuse them at the post, miss them or
/// cannot know of them.
rdmadev_wc_status foresee(const core::Qp &qp, const rdmadev_send_wr &wr, uint64_t length) noexcept
{
    if (!has_operation(qp.type(), wr.opcode) ||
        (core::kFetches.has(wr.opcode) && qp.attr().max_rd_atomic == 0)) {
        return RDMADEV_WC_LOC_QP_OP_ERR;
    }
    if ((core::kAtomics.has(wr.opcode) && length != sizeof(uint64_t)) ||
        (qp.type() == RDMADEV_QPT_UD && length > qp.worker().device().info().mtu)) {
        return RDMADEV_WC_LOC_LEN_ERR;
    }
    return wr.opcode != RDMADEV_WR_BIND_MW || can_bind(qp, *wr.bind) ? RDMADEV_WC_SUCCESS
                                                                     : RDMADEV_WC_MW_BIND_ERR;
}

/// The opcode, the flags and the number of buffers, as one word.
[[gnu::always_inline]] inline uint64_t exact_form(const rdmadev_send_wr &wr) noexcept
{
    uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const std::byte *>(&wr) + offsetof(rdmadev_send_wr, opcode),
                sizeof word);
    return word;
}

bool has_several_buffers(const rdmadev_send_wr &wr) noexcept
{
    return wr.num_sge > 1 || (wr.mbuf != nullptr && wr.mbuf->next != nullptr);
}

} // namespace

template <class Poster> class SendBurst {
public:
    explicit SendBurst(QueuePair &qp) noexcept
        : qp_(qp), queue_(qp.sends_), device_(qp.owner().nic())
    {}

    /// Returns how many it took. The queue has room for all.
    [[gnu::always_inline]] uint32_t post(Requests requests) noexcept
    {
        const rdmadev_send_wr *wr = requests.data();
        for (const rdmadev_send_wr *const end = wr + requests.size(); wr != end && !refused_;) {
            const size_t limit = std::min<size_t>(end - wr, Staging::kBatch);
            const uint32_t count = queue_.stopped() ? 0 : post_batch({wr, limit});
            wr += count;
            if (count != limit && !refused_) [[unlikely]] {
                refused_ = !post_apart(*wr);
                wr += refused_ ? 0 : 1;
            }
        }
        return static_cast<uint32_t>(wr - requests.data());
    }

private:
    /// A request that has passed the checks.
    struct Checked {
        core::BufferList buffers;
        uint32_t length;
        rdmadev_wc_status status;
    };

    /// Its flags for the provider, and the tags of its id.
    struct Marks {
        unsigned flags;
        uint64_t tags;
    };

    /// Posts with one doorbell, up to a request that is invalid or must go apart.
    [[gnu::always_inline]] uint32_t post_batch(Requests requests) noexcept
    {
        for (;;) {
            Poster poster{qp_.qp_.get(), qp_.extended_, qp_.owner().staging()};
            const uint32_t count = add_all(poster, requests);
            if (count == requests.size()) [[likely]] {
                return submit(poster.submit(count), requests);
            }
            // The one before should have been signalled, and may be written already.
            poster.abort();
            queue_.unfill(0, count);
            if (count == 0) {
                return 0;
            }
            requests = requests.first(count);
        }
    }

    [[gnu::always_inline]] uint32_t submit(Submitted submitted, Requests requests) noexcept
    {
        qp_.posting_counters().doorbells.add();
        if (submitted.count != requests.size()) [[unlikely]] {
            queue_.unfill(submitted.count,
                          static_cast<uint32_t>(requests.size()) - submitted.count);
            hidden_ = static_cast<uint32_t>(std::ranges::count_if(
                requests.first(submitted.count), [this](const rdmadev_send_wr &wr) {
                    return (marks_of(wr, false).tags & Slot::kHidden) != 0;
                }));
            report_refusal(submitted.result);
            refused_ = true;
        }
        queue_.push(submitted.count);
        if (hidden_ != 0) {
            queue_.note_hidden(hidden_);
        }
        if (submitted.result != 0 && !refused_) [[unlikely]] { // They would never start.
            qp_.fail();
        }
        return submitted.count;
    }

    [[gnu::always_inline]] uint32_t add_all(Poster &poster, Requests requests) noexcept
    {
        spare_ = qp_.owner().staging().buffers.get();
        hidden_ = 0;
        const auto size = static_cast<uint32_t>(requests.size());
        // A run's requests are all marked alike, so a last one that needs a signal is left out.
        const uint32_t alike = is_visible(requests.back()) ? size : size - 1;
        uint32_t count = 0;
        while (count != size) {
            const rdmadev_send_wr &wr = requests[count];
            const std::span<Slot> slots = queue_.free_slots(count);
            const size_t limit = std::min<size_t>(slots.size(), std::max(alike, count) - count);
            if (const uint32_t run = add_run(poster, &wr, slots.first(limit)); run != 0) {
                count += run;
            } else if (add_one(poster, wr, slots.front(), count + 1 == size)) {
                ++count;
            } else {
                break;
            }
        }
        return count;
    }

    [[nodiscard]] bool is_visible(const rdmadev_send_wr &wr) const noexcept
    {
        return (wr.flags & RDMADEV_SEND_SIGNALED) != 0 || qp_.signal_all_ ||
               (wr.mbuf != nullptr && core::kFetches.has(wr.opcode));
    }

    [[nodiscard, gnu::always_inline]] Marks marks_of(const rdmadev_send_wr &wr,
                                                     bool last) const noexcept
    {
        Marks marks{wr.flags, wr.mbuf != nullptr || core::kKeyChanges.has(wr.opcode) ? Slot::kCargo
                                                                                     : Slot::Tag{}};
        if (device_.quirks().overtakes_reads) [[unlikely]] {
            // There a READ cannot be fenced, and needs no fence. Its own completion is the only
            // proof that it has succeeded.
            const bool reads = wr.opcode == RDMADEV_WR_RDMA_READ;
            marks.flags = reads ? marks.flags & ~IBV_SEND_FENCE : marks.flags | IBV_SEND_FENCE;
            last = last || reads;
        }
        if (const bool visible = is_visible(wr); visible || last) {
            marks.flags |= IBV_SEND_SIGNALED;
            marks.tags |= visible ? 0 : Slot::kHidden;
        }
        return marks;
    }

    void note(const Marks &marks, uint32_t count) noexcept
    {
        hidden_ += (marks.tags & Slot::kHidden) != 0 ? count : 0;
        if ((marks.tags & Slot::kCargo) != 0) {
            queue_.note_cargo();
        }
    }

    /// Adds like requests of one buffer each, with a loop that is compiled for their kind.
    [[gnu::always_inline]] uint32_t add_run(Poster &poster, const rdmadev_send_wr *first,
                                            std::span<Slot> slots) noexcept
    {
        const rdmadev_qp_type type = qp_.type();
        if (slots.empty() || first->num_sge != (first->mbuf == nullptr ? 1 : 0) ||
            (first->flags & ~core::kSendFlags) != 0 || !has_operation(type, first->opcode) ||
            (kImmediates.has(first->opcode) && !device_.has(RDMADEV_CAP_IMMEDIATE))) {
            return 0;
        }
        const bool datagram = type == RDMADEV_QPT_UD;
        switch (first->opcode) {
        case RDMADEV_WR_RDMA_WRITE:
            return add_kind<RDMADEV_WR_RDMA_WRITE>(poster, first, slots);
        case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
            return add_kind<RDMADEV_WR_RDMA_WRITE_WITH_IMM>(poster, first, slots);
        case RDMADEV_WR_SEND:
            return datagram ? add_kind<RDMADEV_WR_SEND, true>(poster, first, slots)
                            : add_kind<RDMADEV_WR_SEND>(poster, first, slots);
        case RDMADEV_WR_SEND_WITH_IMM:
            return datagram ? add_kind<RDMADEV_WR_SEND_WITH_IMM, true>(poster, first, slots)
                            : add_kind<RDMADEV_WR_SEND_WITH_IMM>(poster, first, slots);
        case RDMADEV_WR_RDMA_READ:
            return qp_.attr().max_rd_atomic != 0 && (first->flags & RDMADEV_SEND_INLINE) == 0
                       ? add_kind<RDMADEV_WR_RDMA_READ>(poster, first, slots)
                       : 0;
        default:
            return 0;
        }
    }

    template <rdmadev_wr_opcode Opcode, bool Datagram = false>
    [[gnu::always_inline]] uint32_t add_kind(Poster &poster, const rdmadev_send_wr *first,
                                             std::span<Slot> slots) noexcept
    {
        return first->mbuf != nullptr ? add_alike<Opcode, Datagram, true>(poster, first, slots)
                                      : add_alike<Opcode, Datagram, false>(poster, first, slots);
    }

    template <rdmadev_wr_opcode Opcode, bool Datagram, bool Mbufs>
    [[gnu::noinline]] uint32_t add_alike(Poster &shared_poster, const rdmadev_send_wr *wr,
                                         std::span<Slot> slots) noexcept
    {
        Poster poster = shared_poster; // Copies stay in registers.
        rdmadev_sge *spare = spare_;
        const uint64_t form = exact_form(*wr);
        const Marks marks = marks_of(*wr, false);
        const bool is_inline = (wr->flags & RDMADEV_SEND_INLINE) != 0;
        const uint32_t largest =
            std::min(Datagram ? device_.info().mtu : device_.info().max_message_size,
                     is_inline ? qp_.attr().cap.max_inline_data : UINT32_MAX);
        const core::MbufUse push = is_inline ? core::MbufUse::copy : core::MbufUse::read;
        const core::MbufUse use = Opcode == RDMADEV_WR_RDMA_READ ? core::MbufUse::write : push;
        core::MbufBuffers mbufs{qp_.pd()};

        Slot *slot = slots.data();
        for (const Slot *const end = slot + slots.size(); slot != end; ++slot, ++wr) {
            const rdmadev_sge *const buffer = Mbufs ? spare : wr->sg_list;
            if (exact_form(*wr) != form || (wr->mbuf != nullptr) != Mbufs ||
                (Mbufs ? wr->mbuf->next != nullptr || !mbufs.find(*wr->mbuf, use, *spare)
                       : buffer == nullptr)) [[unlikely]] {
                break;
            }
            const uint32_t length = buffer->length;
            if (length - 1 >= largest || (Datagram && !core::check_target(qp_, wr->ud)))
                [[unlikely]] {
                break;
            }
            slot->wr_id = wr->wr_id;
            slot->outcome = {core::completion_opcode(Opcode), length};
            if constexpr (Mbufs) {
                slot->mbuf = wr->mbuf;
                ++spare;
            }
            poster.add(*wr, {Opcode, Datagram, is_inline, marks.flags,
                             slot->id() + (Mbufs ? marks.tags : marks.tags & Slot::kHidden),
                             core::OneBuffer{buffer, 1}});
        }
        const auto count = static_cast<uint32_t>(slot - slots.data());
        shared_poster = poster;
        spare_ = spare;
        note(marks, count);
        return count;
    }

    /// Reports what it refuses.
    [[gnu::always_inline]] std::optional<Checked> check(const rdmadev_send_wr &wr) noexcept
    {
        const rdmadev_qp_cap &cap = qp_.attr().cap;
        const rdmadev_device_info &limits = device_.info();
        if (!check_support(device_, wr) ||
            (core::kKeyChanges.has(wr.opcode) && !core::check_key_change(qp_, wr))) {
            return std::nullopt;
        }
        const auto buffers = core::list_buffers(qp_, wr, {spare_, cap.max_send_sge});
        if (!buffers || !core::check_form(wr, buffers->size())) {
            return std::nullopt;
        }
        const uint64_t length = core::total_length(*buffers);
        if (!core::check_length(length, (wr.flags & RDMADEV_SEND_INLINE) != 0,
                                {limits.max_message_size, cap.max_inline_data}) ||
            (qp_.type() == RDMADEV_QPT_UD && core::kDatagrams.has(wr.opcode) &&
             !core::check_target(qp_, wr.ud))) {
            return std::nullopt;
        }
        const core::BufferList list =
            without_empty(*buffers, spare_, device_.quirks().needs_a_buffer);
        if (wr.opcode == RDMADEV_WR_RDMA_READ && list.size() > limits.max_read_sge) {
            core::refuse("{} buffers exceed the device's max_read_sge of {}", list.size(),
                         limits.max_read_sge);
            return std::nullopt;
        }
        return Checked{list, static_cast<uint32_t>(length), foresee(qp_, wr, length)};
    }

    static void fill(Slot &slot, const rdmadev_send_wr &wr, const Checked &checked) noexcept
    {
        slot.wr_id = wr.wr_id;
        slot.outcome = {core::completion_opcode(wr.opcode), checked.length};
        slot.mbuf = wr.mbuf;
        if (wr.opcode == RDMADEV_WR_LOCAL_INV) {
            slot.outcome.length = wr.invalidate_rkey;
        } else if (wr.opcode == RDMADEV_WR_BIND_MW) {
            slot.outcome.length = wr.bind->key;
            slot.region = wr.bind->length != 0 ? static_cast<Region *>(wr.bind->mr) : nullptr;
            if (slot.region != nullptr) {
                slot.region->claim();
            }
        }
    }

    [[nodiscard]] bool binds_apart(const rdmadev_send_wr &wr) const noexcept
    {
        return wr.opcode == RDMADEV_WR_BIND_MW &&
               (window_of(*wr.bind)->type == IBV_MW_TYPE_1 || device_.quirks().fussy_binds);
    }

    [[gnu::noinline]] bool add_one(Poster &poster, const rdmadev_send_wr &wr, Slot &slot,
                                   bool last) noexcept
    {
        const std::optional<Checked> checked = check(wr);
        if (!checked || checked->status != RDMADEV_WC_SUCCESS || binds_apart(wr)) [[unlikely]] {
            return false;
        }
        Marks marks = marks_of(wr, last);
        if (checked->length == 0) {
            marks.flags &= ~IBV_SEND_INLINE;
        }
        fill(slot, wr, *checked);
        note(marks, 1);
        poster.add(wr,
                   {wr.opcode, qp_.type() == RDMADEV_QPT_UD, (marks.flags & IBV_SEND_INLINE) != 0,
                    marks.flags, slot.id() + marks.tags, checked->buffers});
        return true;
    }

    /// For a request that cannot go in a batch. Reports what it refuses.
    [[gnu::cold]] bool post_apart(const rdmadev_send_wr &wr) noexcept
    {
        spare_ = qp_.owner().staging().buffers.get();
        const std::optional<Checked> checked = check(wr);
        if (!checked) {
            return false;
        }
        Slot &slot = queue_.free_slots().front();
        fill(slot, wr, *checked);
        if (!queue_.stopped() && checked->status != RDMADEV_WC_SUCCESS) {
            queue_.doom(checked->status);
        }
        if (queue_.stopped()) {
            queue_.hold(1);
            return true;
        }
        return bind_apart(wr, slot);
    }

    bool bind_apart(const rdmadev_send_wr &wr, const Slot &slot) noexcept
    {
        const Marks marks = marks_of(wr, true);
        ibv_mw *const window = window_of(*wr.bind);
        ibv_mw_bind bind{slot.id() + marks.tags, marks.flags, provider_bind(*wr.bind)};
        int result = 0;
        if (device_.quirks().fussy_binds) {
            ibv_mr nothing{};
            bind.bind_info.mr = bind.bind_info.mr != nullptr ? bind.bind_info.mr : &nothing;
            ibv_send_wr post{
                .wr_id = bind.wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = marks.flags};
            post.bind_mw = {window, wr.bind->key, bind.bind_info};
            ibv_send_wr *refused = nullptr;
            result = ibv_post_send(qp_.qp_.get(), &post, &refused);
            window->rkey = result == 0 ? wr.bind->key : window->rkey;
        } else { // The call for type 1 gives the window the key after its last.
            window->rkey = key_before(wr.bind->key);
            result = ibv_bind_mw(qp_.qp_.get(), window, &bind);
        }
        hidden_ = 0;
        note(marks, 1);
        return submit({result == 0 ? 1U : 0U, result}, {&wr, 1}) == 1;
    }

    static constexpr uint32_t key_before(uint32_t key) noexcept
    {
        constexpr uint32_t kTag = 0xff;
        return (key & ~kTag) | ((key - 1) & kTag);
    }

    QueuePair &qp_;
    WorkQueue &queue_;
    const Device &device_;
    rdmadev_sge *spare_ = nullptr; ///< Room for lists that the request does not bring.
    uint32_t hidden_ = 0;          ///< In this batch.
    bool refused_ = false;
};

uint32_t QueuePair::post_send(Requests requests) noexcept
{
    if (!core::check_state_for_send(state_)) [[unlikely]] {
        return 0;
    }
    if (requests.size() > sends_.room()) {
        sends_.cq().collect();
    }
    const Requests fitting = requests.first(std::min<size_t>(requests.size(), sends_.room()));
    const bool extended =
        extended_ != nullptr && (!owner().nic().quirks().faulty_extended_calls ||
                                 std::ranges::none_of(fitting, has_several_buffers));
    const uint32_t count = extended ? SendBurst<ExtendedPoster>{*this}.post(fitting)
                                    : SendBurst<ClassicPoster>{*this}.post(fitting);
    posting_counters().send_requests.add(count);
    if (count == fitting.size() && count != requests.size()) {
        core::report_static(ENOSPC, "the send queue is full; poll the worker and the CQ");
    }
    return count;
}

} // namespace rdmadev::verbs

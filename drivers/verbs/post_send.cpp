// SPDX-License-Identifier: BSD-3-Clause
// Posting sends.
//
// A provider says nothing of an unsignalled request that succeeds. So the last of each batch is
// signalled whether or not the application asked: every slot and every mbuf then comes free in
// time, and a drain needs no marker.

#include "nic_qp.hpp"
#include "posters.hpp"
#include "send_checks.hpp"
#include "unrolled.hpp"

namespace rdmadev::verbs {
namespace {

using Sends = std::span<const rdmadev_send_wr>;

/// Where the one buffer of a request in a run is.
enum class Data : uint8_t { listed, inlined, mbuf };

/// The opcode, the flags and the number of buffers, which are compared as one word.
constexpr uint64_t form_of(rdmadev_wr_opcode opcode, uint16_t flags, uint16_t num_sge) noexcept
{
    struct Form {
        rdmadev_wr_opcode opcode;
        uint16_t flags;
        uint16_t num_sge;
    };
    return std::bit_cast<uint64_t>(Form{opcode, flags, num_sge});
}

[[gnu::always_inline]] inline uint64_t exact_form(const rdmadev_send_wr &wr) noexcept
{
    uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const std::byte *>(&wr) + offsetof(rdmadev_send_wr, opcode),
                sizeof word);
    return word;
}

/// The test for a run: whether a request is valid, and like the first but for its addresses.
template <rdmadev_wr_opcode Opcode, bool Datagram, Data Kind> class Likeness {
public:
    [[gnu::always_inline]] Likeness(const QueuePair &qp, const rdmadev_send_wr &first,
                                    uint32_t largest, uint32_t largest_inline) noexcept
        : qp_(qp), mbufs_(qp.pd()), checked_ah_(first.ud.ah),
          // With its own flags, a request that has a wrong one is not even like itself.
          form_((exact_form(first) & form_of({}, kAllowed, 0)) |
                form_of(Opcode, 0, kMbufs ? 0 : 1)),
          flags_(first.flags | qp.added_flags() | (kReads && kMbufs ? IBV_SEND_SIGNALED : 0)),
          largest_(is_inline() ? largest_inline : largest)
    {}

    [[nodiscard]] unsigned flags() const noexcept { return flags_; }
    [[nodiscard]] bool is_inline() const noexcept
    {
        return kMbufs ? (flags_ & IBV_SEND_INLINE) != 0 : Kind == Data::inlined;
    }

    /// Puts an mbuf's buffer in @p found. The first request's target has been checked.
    [[gnu::always_inline]] bool admits(const rdmadev_send_wr &wr, rdmadev_sge &found) noexcept
    {
        if (rarely(exact_form(wr) != form_) || rarely((wr.mbuf != nullptr) != kMbufs)) {
            return false;
        }
        if constexpr (kMbufs) {
            const core::MbufUse push = is_inline() ? core::MbufUse::copy : core::MbufUse::read;
            if (rarely(wr.mbuf->next != nullptr) ||
                rarely(!mbufs_.find(*wr.mbuf, kReads ? core::MbufUse::write : push, found)) ||
                rarely(found.length - 1 >= largest_)) {
                return false;
            }
        } else if (rarely(wr.sg_list == nullptr) || rarely(wr.sg_list->length > largest_)) {
            return false;
        }
        if (Datagram &&
            (rarely(wr.ud.ah != checked_ah_) || rarely(wr.ud.qp_num > core::kMax24Bits))) {
            checked_ah_ = wr.ud.ah;
            return core::check_target(qp_, wr.ud);
        }
        return true;
    }

private:
    static constexpr bool kReads = Opcode == RDMADEV_WR_RDMA_READ;
    static constexpr bool kMbufs = Kind == Data::mbuf;
    static constexpr auto kAllowed =
        static_cast<uint16_t>(core::kSendFlags & ~(kReads ? RDMADEV_SEND_INLINE : 0U));

    const QueuePair &qp_;
    core::MbufBuffers mbufs_;
    const rdmadev_ah *checked_ah_;
    uint64_t form_;
    unsigned flags_;
    uint32_t largest_;
};

bool has_several_buffers(const rdmadev_send_wr &wr) noexcept
{
    return wr.num_sge > 1 || (wr.mbuf != nullptr && wr.mbuf->next != nullptr);
}

/// A request's flags for the provider, and the tags of its id.
struct Marks {
    unsigned flags;
    uint64_t tags;

    [[nodiscard]] uint32_t hidden() const noexcept { return (tags & Slot::kHidden) != 0 ? 1 : 0; }
};

Marks marks_of(const QueuePair &qp, const rdmadev_send_wr &wr, bool must_signal) noexcept
{
    const bool cargo = wr.mbuf != nullptr || core::kKeyChanges.has(wr.opcode);
    Marks marks{wr.flags | qp.added_flags(), cargo ? Slot::kCargo : Slot::Tag{}};
    if (wr.mbuf != nullptr && core::kFetches.has(wr.opcode)) {
        marks.flags |= IBV_SEND_SIGNALED;
    }
    if (wr.opcode == RDMADEV_WR_RDMA_READ && qp.owner().nic().quirks().overtakes_reads) {
        // There a READ cannot be fenced, and only its own completion proves that it has succeeded.
        marks.flags &= ~IBV_SEND_FENCE;
        must_signal = true;
    }
    if (must_signal && (marks.flags & IBV_SEND_SIGNALED) == 0) {
        marks.flags |= IBV_SEND_SIGNALED;
        marks.tags |= Slot::kHidden;
    }
    return marks;
}

bool binds_apart(const QueuePair &qp, const rdmadev_send_wr &wr) noexcept
{
    return wr.opcode == RDMADEV_WR_BIND_MW &&
           (window_of(*wr.bind)->type == IBV_MW_TYPE_1 || qp.owner().nic().quirks().fussy_binds);
}

/// Returns the provider's result.
int bind_apart(const QueuePair &qp, const rdmadev_bind_info &info, ibv_mw_bind bind) noexcept
{
    ibv_mw *const window = window_of(info);
    if (!qp.owner().nic().quirks().fussy_binds) {
        // The call for type 1 gives the window the key after its last.
        constexpr uint32_t kTag = 0xff;
        window->rkey = (info.key & ~kTag) | ((info.key - 1) & kTag);
        return ibv_bind_mw(qp.get(), window, &bind);
    }
    ibv_mr nothing{};
    bind.bind_info.mr = bind.bind_info.mr != nullptr ? bind.bind_info.mr : &nothing;
    ibv_send_wr post{.wr_id = bind.wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind.send_flags};
    post.bind_mw = {window, info.key, bind.bind_info};
    ibv_send_wr *refused = nullptr;
    const int result = ibv_post_send(qp.get(), &post, &refused);
    window->rkey = result == 0 ? info.key : window->rkey;
    return result;
}

} // namespace

/// Posts sends with one doorbell. A run of like requests with one buffer each goes through a loop
/// that is compiled for their kind, and the rest one by one.
template <class Poster> class SendBatch {
public:
    /// With @p alone, it also sees to whatever it cannot take.
    static uint32_t post(QueuePair &qp, Sends requests, bool alone) noexcept
    {
        Poster::start(qp.get());
        // Where all are alike, as they mostly are, the first run is the batch.
        const size_t done = add_run(qp, requests.data(), requests.size(), qp.sends_.head(), 0);
        if (done != requests.size()) {
            return go_on(qp, requests, done, alone);
        }
        return submit(qp, requests, 0);
    }

    static void choose_runs(QueuePair &qp) noexcept
    {
        const bool datagram = qp.type() == RDMADEV_QPT_UD;
        qp.runs_ = {kRuns<RDMADEV_WR_RDMA_WRITE>, kRuns<RDMADEV_WR_RDMA_WRITE_WITH_IMM>,
                    datagram ? kRuns<RDMADEV_WR_SEND, true> : kRuns<RDMADEV_WR_SEND>,
                    datagram ? kRuns<RDMADEV_WR_SEND_WITH_IMM, true>
                             : kRuns<RDMADEV_WR_SEND_WITH_IMM>,
                    kRuns<RDMADEV_WR_RDMA_READ>};
        for (unsigned index = 0; index < qp.runs_.size(); ++index) {
            const auto opcode = static_cast<rdmadev_wr_opcode>(index);
            if (!can_start(qp, opcode) ||
                (opcode == RDMADEV_WR_RDMA_READ && qp.owner().nic().quirks().overtakes_reads)) {
                qp.runs_[index].fill([](auto &, auto...) noexcept { return size_t{0}; });
            }
        }
    }

private:
    /// What the requests that go one by one share.
    struct Rest {
        rdmadev_sge *spare; ///< Room for their lists.
        uint32_t hidden = 0;
    };

    /// Adds up to @p count requests from @p slot on, which is at @p place in the batch, and returns
    /// how many. It leaves the last unless that is signalled.
    [[gnu::always_inline]] static size_t add_run(QueuePair &qp, const rdmadev_send_wr *wr,
                                                 size_t count, Slot *slot, size_t place) noexcept
    {
        if (wr->opcode >= qp.runs_.size()) {
            return 0;
        }
        const Data listed = (wr->flags & RDMADEV_SEND_INLINE) != 0 ? Data::inlined : Data::listed;
        const Data data = wr->mbuf != nullptr ? Data::mbuf : listed;
        return qp.runs_[wr->opcode][static_cast<size_t>(data)](qp, wr, count, slot, place);
    }

    template <rdmadev_wr_opcode Opcode, bool Datagram, Data Kind>
    static size_t add_alike(QueuePair &qp, const rdmadev_send_wr *first, size_t count, Slot *slots,
                            size_t place) noexcept
    {
        constexpr bool kMbufs = Kind == Data::mbuf;
        Likeness<Opcode, Datagram, Kind> like{qp, *first, qp.largest_, qp.largest_inline_};
        Staging &staging = qp.owner().staging();
        rdmadev_sge *const found = &staging.single_buffers[place];
        const Poster poster{qp.get(), staging, place, {Opcode, like.flags(), 1}};
        if constexpr (kMbufs) {
            qp.sends_.note_cargo();
        }
        if (Datagram && !core::check_target(qp, first->ud)) {
            return 0;
        }

        const auto add = [&](size_t index) RDMADEV_INLINE {
            const rdmadev_send_wr &wr = first[index];
            const rdmadev_sge *const buffer = kMbufs ? &found[index] : wr.sg_list;
            if (!like.admits(wr, found[index])) {
                return false;
            }
            Slot &slot = slots[index];
            slot.outcome.length = buffer->length;
            slot.outcome.opcode = core::completion_opcode(Opcode);
            slot.wr_id = wr.wr_id;
            if constexpr (kMbufs) {
                slot.mbuf = wr.mbuf;
            }
            poster.add(index, wr,
                       {Opcode, Datagram, like.is_inline(), slot.id() + (kMbufs ? Slot::kCargo : 0),
                        kMbufs ? buffer : wr.sg_list, 1, qp.attr().qkey});
            return true;
        };
        count -= (like.flags() & IBV_SEND_SIGNALED) == 0 ? 1 : 0;
        const std::span run{slots, std::min(count, qp.sends_.before_end(slots))};
        if constexpr (kMbufs || Datagram) {
            return count_singly(run, add);
        } else {
            return count_while(run, add);
        }
    }

    template <rdmadev_wr_opcode Opcode, bool Datagram = false>
    static constexpr std::array<AddRun, 3> kRuns{add_alike<Opcode, Datagram, Data::listed>,
                                                 add_alike<Opcode, Datagram, Data::inlined>,
                                                 add_alike<Opcode, Datagram, Data::mbuf>};

    [[gnu::always_inline]] static uint32_t submit(QueuePair &qp, Sends requests,
                                                  uint32_t hidden) noexcept
    {
        return qp.conclude(Poster::submit(qp.get(), qp.owner().staging(), requests.size()),
                           requests, hidden);
    }

    [[gnu::noinline]] static uint32_t go_on(QueuePair &qp, Sends requests, size_t done,
                                            bool alone) noexcept
    {
        Rest rest{qp.owner().staging().buffers.get()};
        for (bool try_run = done != 0; done != requests.size();) {
            Slot *const slot = qp.sends_.after(qp.sends_.head(), done);
            const size_t left = requests.size() - done;
            size_t added = try_run ? add_run(qp, &requests[done], left, slot, done) : 0;
            if (added == 0 && add_any(qp, rest, requests[done], *slot, done, left == 1)) {
                added = 1;
            }
            if (added == 0) [[unlikely]] {
                // The one before should have been signalled, and may be written already.
                Poster::abort(qp.get());
                qp.sends_.unfill(0, static_cast<uint32_t>(done));
                const uint32_t count = done != 0 ? qp.post_batch(requests.first(done), false) : 0;
                return alone && count == done ? qp.post_awkward(requests, count) : count;
            }
            done += added;
            try_run = true;
        }
        return submit(qp, requests, rest.hidden);
    }

    /// False if the request is invalid, or must go apart.
    [[gnu::noinline]] static bool add_any(QueuePair &qp, Rest &rest, const rdmadev_send_wr &wr,
                                          Slot &slot, size_t place, bool last) noexcept
    {
        const std::optional<CheckedSend> checked = check_send(qp, wr, rest.spare);
        if (!checked || checked->status != RDMADEV_WC_SUCCESS || binds_apart(qp, wr)) [[unlikely]] {
            return false;
        }
        Marks marks = marks_of(qp, wr, last);
        if (checked->length == 0) {
            marks.flags &= ~IBV_SEND_INLINE;
        }
        record_send(slot, wr, checked->length);
        rest.hidden += marks.hidden();
        if ((marks.tags & Slot::kCargo) != 0) {
            qp.sends_.note_cargo();
        }
        const Poster poster{qp.get(),
                            qp.owner().staging(),
                            place,
                            {wr.opcode, marks.flags, checked->buffers.size()}};
        poster.add(0, wr,
                   {wr.opcode, qp.type() == RDMADEV_QPT_UD, (marks.flags & IBV_SEND_INLINE) != 0,
                    slot.id() + marks.tags, checked->buffers.data(), checked->buffers.size(),
                    qp.attr().qkey});
        return true;
    }
};

void QueuePair::choose_posting() noexcept
{
    const Device &device = owner().nic();
    largest_ = type() == RDMADEV_QPT_UD ? device.info().mtu : device.info().max_message_size;
    largest_inline_ = std::min(largest_, attr().cap.max_inline_data);

    if (extended_) {
        SendBatch<ExtendedPoster>::choose_runs(*this);
        post_batch_ = device.quirks().faulty_list_calls ? post_lists_classically
                                                        : SendBatch<ExtendedPoster>::post;
    } else {
        SendBatch<ClassicPoster>::choose_runs(*this);
        post_batch_ = SendBatch<ClassicPoster>::post;
    }
}

uint32_t QueuePair::post_lists_classically(QueuePair &qp, Sends requests, bool alone) noexcept
{
    if (std::ranges::none_of(requests, has_several_buffers)) {
        return SendBatch<ExtendedPoster>::post(qp, requests, alone);
    }
    SendBatch<ClassicPoster>::choose_runs(qp);
    qp.post_batch_ = SendBatch<ClassicPoster>::post; // Where there is one list, there are more.
    return qp.post_batch(requests, alone);
}

[[gnu::always_inline]] inline uint32_t QueuePair::conclude(Submitted submitted, Sends requests,
                                                           uint32_t hidden) noexcept
{
    posting_counters().doorbells.add();
    if (submitted.result != 0) [[unlikely]] {
        return conclude_failure(submitted, requests, hidden);
    }
    const auto count = static_cast<uint32_t>(requests.size());
    posting_counters().send_requests.add(requests.size());
    sends_.push(requests.size());
    if (hidden != 0) {
        sends_.note_hidden(hidden);
    }
    return count;
}

uint32_t QueuePair::conclude_failure(Submitted submitted, Sends requests, uint32_t hidden) noexcept
{
    const Sends refused = requests.subspan(submitted.count);
    for (const rdmadev_send_wr &wr : refused) {
        hidden -= marks_of(*this, wr, &wr == &refused.back()).hidden();
    }
    posting_counters().send_requests.add(submitted.count);
    sends_.unfill(submitted.count, static_cast<uint32_t>(refused.size()));
    sends_.push(submitted.count);
    sends_.note_hidden(hidden);
    if (refused.empty()) {
        fail(); // The doorbell failed, so they would never start.
    } else {
        report_refusal(submitted.result);
        provider_refused_ = true;
    }
    return submitted.count;
}

uint32_t QueuePair::post_apart(const rdmadev_send_wr &wr) noexcept
{
    rdmadev_sge *spare = owner().staging().buffers.get();
    const std::optional<CheckedSend> checked = check_send(*this, wr, spare);
    if (!checked) {
        return 0;
    }
    Slot &slot = *sends_.head();
    record_send(slot, wr, checked->length);
    if (!sends_.stopped() && checked->status != RDMADEV_WC_SUCCESS) {
        sends_.doom(checked->status);
    }
    if (sends_.stopped()) {
        sends_.hold(1);
        posting_counters().send_requests.add();
        return 1;
    }
    const Marks marks = marks_of(*this, wr, true);
    sends_.note_cargo();
    const int result =
        bind_apart(*this, *wr.bind, {slot.id() + marks.tags, marks.flags, provider_bind(*wr.bind)});
    return conclude({result == 0 ? 1U : 0U, result}, {&wr, 1}, marks.hidden());
}

uint32_t QueuePair::post_send(Sends requests) noexcept
{
    if (requests.size() - 1 >= Staging::kBatch || requests.size() > sends_.room() ||
        state_ < RDMADEV_QPS_RTS || sends_.stopped()) [[unlikely]] {
        return post_awkward(requests, 0);
    }
    return post_batch(requests, true);
}

[[gnu::noinline]] uint32_t QueuePair::post_awkward(Sends requests, uint32_t done) noexcept
{
    if (!core::check_state_for_send(state_)) {
        return 0;
    }
    if (requests.size() - done > sends_.room()) {
        sends_.cq().collect();
    }
    // A full CQ may hide the completions that would free unsignalled requests.
    const rdmadev_qp_cap &cap = attr().cap;
    if (sends_.room() == 0 && sends_.expects_hidden() && sends_.in_backlog() < cap.max_send_wr &&
        receives_.in_backlog() <= cap.max_recv_wr + sends_.cq().size()) {
        sends_.cq().collect_all();
    }
    for (provider_refused_ = false; !provider_refused_ && done != requests.size();) {
        const Sends rest = requests.subspan(done);
        const size_t fitting = std::min({rest.size(), size_t{sends_.room()}, Staging::kBatch});
        if (fitting == 0) {
            core::report_static(ENOSPC, "the send queue is full; poll the worker and the CQ");
            break;
        }
        uint32_t count = sends_.stopped() ? 0 : post_batch(rest.first(fitting), false);
        count = count == 0 && !provider_refused_ ? post_apart(rest.front()) : count;
        if (count == 0) {
            break;
        }
        done += count;
    }
    return done;
}

} // namespace rdmadev::verbs

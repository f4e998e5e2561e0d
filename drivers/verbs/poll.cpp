// SPDX-License-Identifier: BSD-3-Clause
// From the provider's completions to the application's.

#include "mbuf_buffers.hpp"
#include "nic_qp.hpp"
#include "nic_srq.hpp"
#include "readers.hpp"

#include <fmt/format.h>

#include <variant>

namespace rdmadev::verbs {
namespace {

static_assert(RDMADEV_WC_GRH == unsigned{IBV_WC_GRH} &&
              RDMADEV_WC_WITH_IMM == unsigned{IBV_WC_WITH_IMM} &&
              RDMADEV_WC_WITH_INV == unsigned{IBV_WC_WITH_INV});

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
[[gnu::cold]] rdmadev_wc_status failed_status(ibv_wc_status status, uint32_t vendor_error) noexcept
{
    if (status != IBV_WC_WR_FLUSH_ERR) {
        core::log(core::LogLevel::debug, fmt::format("a request failed with status {} and the "
                                                     "vendor's code {:#x}",
                                                     static_cast<int>(status), vendor_error));
    }
    switch (status) {
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_WR_FLUSH_ERR:
    case IBV_WC_MW_BIND_ERR:
    case IBV_WC_BAD_RESP_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
    case IBV_WC_REM_ABORT_ERR:
    case IBV_WC_FATAL_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
        return static_cast<rdmadev_wc_status>(status);
    default: // The rest belong to transports that the driver does not use.
        return RDMADEV_WC_GENERAL_ERR;
    }
}

template <class Reader> rdmadev_wc_status status_of(Reader reader) noexcept
{
    return reader.status() == IBV_WC_SUCCESS
               ? RDMADEV_WC_SUCCESS
               : failed_status(reader.status(), reader.vendor_error());
}

/// Writes the completions of a QP's successes, 16 bytes at a time.
class Stamp {
public:
    explicit Stamp(const QueuePair &qp) noexcept
    {
        std::memcpy(&middle_, field(&qp.blank(), kMiddle), sizeof middle_);
        std::memcpy(&end_, field(&qp.blank(), kEnd), sizeof end_);
    }

    /// As a receive, with the slot's mbuf, and without its length.
    [[gnu::always_inline]] void begin(rdmadev_wc &wc, const Slot &slot) const noexcept
    {
        std::memcpy(field(&wc, 0), &slot, kMiddle);
        std::memcpy(field(&wc, kMiddle), &middle_, sizeof middle_);
        std::memcpy(field(&wc, kEnd), &end_, sizeof end_);
    }

    [[gnu::always_inline]] static void describe_send(rdmadev_wc &wc, const Slot &slot) noexcept
    {
        std::memcpy(field(&wc, offsetof(rdmadev_wc, opcode)), &slot.outcome, sizeof slot.outcome);
    }

private:
    using Part = uint64_t __attribute__((vector_size(16)));
    static constexpr size_t kMiddle = offsetof(rdmadev_wc, qp);
    static constexpr size_t kEnd = offsetof(rdmadev_wc, imm_data);
    static_assert(offsetof(rdmadev_wc, mbuf) == offsetof(Slot, mbuf) &&
                  kMiddle + sizeof(Part) == offsetof(rdmadev_wc, byte_len) &&
                  offsetof(rdmadev_wc, opcode) + sizeof(Slot::Outcome) == kEnd &&
                  kEnd + sizeof(Part) == offsetof(rdmadev_wc, src_qp) + sizeof(uint32_t));

    static std::byte *field(rdmadev_wc *wc, size_t offset) noexcept
    {
        return reinterpret_cast<std::byte *>(wc) + offset;
    }
    static const std::byte *field(const rdmadev_wc *wc, size_t offset) noexcept
    {
        return reinterpret_cast<const std::byte *>(wc) + offset;
    }

    Part middle_;
    Part end_;
};

uint64_t room_of_chain(const rte_mbuf *segment) noexcept
{
    uint64_t room = 0;
    for (; segment != nullptr; segment = segment->next) {
        room += core::receive_room(*segment);
    }
    return room;
}

template <class Reader>
[[gnu::noinline]] void read_extras(Reader reader, rdmadev_wc &wc, unsigned flags) noexcept
{
    auto &qp = static_cast<QueuePair &>(*wc.qp);
    if (qp.type() == RDMADEV_QPT_UD) {
        wc.flags = RDMADEV_WC_GRH;
        wc.src_qp = reader.source_qp();
    }
    if ((flags & IBV_WC_WITH_IMM) != 0) {
        wc.flags |= RDMADEV_WC_WITH_IMM;
        wc.imm_data = ntohl(reader.immediate());
        // irdma calls them all receives, and its length must not be given to a shorter mbuf.
        if (reader.opcode() == IBV_WC_RECV_RDMA_WITH_IMM ||
            (wc.mbuf != nullptr && wc.byte_len > room_of_chain(wc.mbuf))) {
            wc.opcode = RDMADEV_WC_RECV_RDMA_WITH_IMM;
        }
    } else if ((flags & qp.invalidate_flag()) != 0) {
        wc.flags |= RDMADEV_WC_WITH_INV;
        wc.invalidated_rkey = reader.immediate();
        qp.owner().note_key_change(wc.invalidated_rkey, nullptr, qp);
    }
}

/// Fills in what is particular to a receive that has succeeded.
template <bool Cargo, class Reader>
[[gnu::always_inline]] inline void describe_receive(Reader reader, rdmadev_wc &wc,
                                                    Slot &slot) noexcept
{
    wc.byte_len = reader.length();
    // A UD receive always has a header, and a WRITE's has an immediate.
    if (const unsigned flags = reader.flags(); rarely(flags != 0)) {
        read_extras(reader, wc, flags);
    }
    if constexpr (Cargo) {
        core::trim_received(*std::exchange(slot.mbuf, nullptr),
                            wc.opcode == RDMADEV_WC_RECV ? wc.byte_len : 0);
    }
}

/// One reading of a hardware CQ. Each of the take_ functions starts at a completion, and returns
/// whether the reader has gone on.
template <class Reader> class Reading {
public:
    /// Fills all the room unless the CQ is empty, and returns how many it wrote.
    static uint32_t read(ibv_cq *cq, rdmadev_wc *out, size_t room) noexcept
    {
        typename Reader::Room entries; // NOLINT(*-member-init)
        Reading reading{out, room};
        while (reading.reader_.start(cq, reading.room_, entries)) {
            while (reading.take_some() && reading.room_ != 0 && reading.reader_.valid()) {
            }
            if (reading.reader_.finish(entries) || reading.room_ == 0) {
                break;
            }
        }
        return static_cast<uint32_t>(room - reading.room_);
    }

private:
    Reading(rdmadev_wc *out, size_t room) noexcept : out_(out), room_(room) {}

    bool next() noexcept { return reader_.next(room_ == 0); }
    /// It may reach past the ring, but no completion matches what lies there.
    std::span<Slot> run_from(Slot &first) const noexcept { return {&first, room_}; }
    void wrote(size_t count) noexcept
    {
        out_ += count;
        room_ -= count;
    }

    [[gnu::always_inline]] bool take_some() noexcept
    {
        const uint64_t id = reader_.id();
        if (id % alignof(Slot) != 0 || id != Slot::at(id).queue->oldest_id() ||
            reader_.status() != IBV_WC_SUCCESS) {
            Reading copy = *this; // Only that leaves the registers.
            const bool more = copy.take_other();
            *this = copy;
            return more;
        }
        return take_plain(Slot::at(id));
    }

    [[gnu::always_inline]] bool take_plain(Slot &first) noexcept
    {
        WorkQueue &queue = *first.queue;
        if (!queue.sends()) {
            return take_run<false, false>(first);
        }
        bool more = true;
        const size_t count = reader_.skip_run(run_from(first), more);
        const Stamp stamp{queue.qp()};
        count_while(std::span{&first, count}, [&](size_t index) RDMADEV_INLINE {
            stamp.begin(out_[index], (&first)[index]);
            Stamp::describe_send(out_[index], (&first)[index]);
            return true;
        });
        wrote(count);
        queue.pop_to(&first + count);
        return more;
    }

    [[gnu::noinline]] bool take_other() noexcept
    {
        const uint64_t id = reader_.id();
        Slot &slot = Slot::of(id);
        if ((id & Slot::kShared) != 0) {
            return (id & Slot::kCargo) != 0 ? take_shared<true>(slot) : take_shared<false>(slot);
        }
        WorkQueue &queue = *slot.queue;
        if ((id & ~uint64_t{Slot::kCargo}) != queue.oldest_id() ||
            reader_.status() != IBV_WC_SUCCESS) {
            if (!queue.reach(id, status_of(reader_))) {
                return next();
            }
        }
        if ((id & Slot::kCargo) == 0) {
            return take_plain(slot);
        }
        return queue.sends() ? take_run<true, true>(slot) : take_run<false, true>(slot);
    }

    /// Successes of a queue's oldest requests, one after the other.
    template <bool Sends, bool Cargo> [[gnu::always_inline]] bool take_run(Slot &first) noexcept
    {
        WorkQueue &queue = *first.queue;
        const Stamp stamp{queue.qp()};
        std::conditional_t<Sends, soft::SpentMbufs, std::monostate> spent;
        bool more = true;
        const auto describe = [&, slots = &first, out = out_](size_t index, Reader reader)
                                  RDMADEV_INLINE {
                                      stamp.begin(out[index], slots[index]);
                                      if constexpr (Sends) {
                                          out[index].mbuf = queue.unload(slots[index], spent);
                                          Stamp::describe_send(out[index], slots[index]);
                                      } else {
                                          describe_receive<Cargo>(reader, out[index], slots[index]);
                                      }
                                  };
        const size_t count =
            reader_.template visit_run<Cargo ? Slot::kCargo : 0>(run_from(first), more, describe);
        wrote(count);
        queue.pop_to(&first + count);
        return more;
    }

    /// Receives of an SRQ that one QP took.
    template <bool Cargo> [[gnu::noinline]] bool take_shared(Slot &first) noexcept
    {
        SharedQueue &srq = *first.shared;
        const uint32_t number = reader_.qp_num();
        QueuePair *const qp = srq.find_qp(number);
        if (qp == nullptr || reader_.status() != IBV_WC_SUCCESS) [[unlikely]] {
            wrote(srq.fail(first, qp, status_of(reader_), *out_) ? 1 : 0);
            return next();
        }
        constexpr uint64_t kTags = Cargo ? Slot::kShared | Slot::kCargo : Slot::kShared;
        const Stamp stamp{*qp};
        Slot **freed = srq.freed();
        Reader reader = reader_;
        rdmadev_wc *out = out_;
        const rdmadev_wc *const end = out + room_;
        bool more = true;
        for (uint64_t address = first.id();;) {
            Slot &slot = Slot::at(address);
            *--freed = &slot;
            stamp.begin(*out, slot);
            describe_receive<Cargo>(reader, *out, slot);
            more = reader.next(++out == end);
            address = reader.id() - kTags;
            if (rarely(!more) || rarely(address % alignof(Slot) != 0) ||
                rarely(reader.status() != IBV_WC_SUCCESS) || rarely(reader.qp_num() != number)) {
                break;
            }
        }
        reader_ = reader;
        wrote(static_cast<size_t>(out - out_));
        srq.set_freed(freed);
        return more;
    }

    Reader reader_;
    rdmadev_wc *out_;
    size_t room_;
};

} // namespace

HardwareCq::Read HardwareCq::way_to_read(bool extended) noexcept
{
    return extended ? Reading<ExtendedReader>::read : Reading<ClassicReader>::read;
}

rdmadev_wc *CompletionQueue::take_fresh(rdmadev_wc *out, const rdmadev_wc *end) noexcept
{
    out = take_flushed(out, end); // First too, or a busy QP could keep them waiting for ever.
    for (auto each = hardware_.begin(); each != hardware_.end() && out != end; ++each) {
        out += each->read(out, static_cast<size_t>(end - out));
    }
    if (out == end) { // They take turns at being first.
        hardware_.splice(hardware_.end(), hardware_, hardware_.begin());
    }
    return take_flushed(out, end);
}

uint32_t CompletionQueue::poll(std::span<rdmadev_wc> completions) noexcept
{
    polled_ = true;
    return only_source_ != nullptr && !completions.empty()
               ? only_source_->read(completions.data(), completions.size())
               : poll_all_sources(completions);
}

[[gnu::noinline]] uint32_t
CompletionQueue::poll_all_sources(std::span<rdmadev_wc> completions) noexcept
{
    const rdmadev_wc *const end = completions.data() + completions.size();
    const rdmadev_wc *const out = take_fresh(backlog_.take(completions.data(), end), end);
    const bool one = backlog_.empty() && flushing_.empty() && hardware_.size() == 1;
    only_source_ = one ? &hardware_.front() : nullptr;
    return static_cast<uint32_t>(out - completions.data());
}

} // namespace rdmadev::verbs

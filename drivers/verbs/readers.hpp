// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "slot.hpp"
#include "unrolled.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>

// The two ways to read a provider's CQ, behind one cursor, which is no more than a pointer:
//
//     if (reader.start(...)) {
//         do { ... } while (reader.next(full) && reader.valid());
//         reader.finish(...);
//     }
namespace rdmadev::verbs {

inline constexpr uint32_t kReadAtOnce = 64;

class ClassicReader {
public:
    struct Room {
        std::array<ibv_wc, kReadAtOnce + 1> entries;
        int limit;
    };

    /// False if there is nothing to read. It stops by itself after @p limit.
    bool start(ibv_cq *cq, size_t limit, Room &room) noexcept
    {
        room.limit = static_cast<int>(std::min<size_t>(limit, kReadAtOnce));
        const int count = ibv_poll_cq(cq, room.limit, room.entries.data());
        if (count <= 0) {
            return false;
        }
        room.entries[count].wr_id = 0; // No slot's id, so a run needs no other test for the end.
        at_ = room.entries.data();
        return true;
    }
    bool next(bool /*full*/) noexcept
    {
        ++at_;
        return true;
    }
    [[nodiscard]] bool valid() const noexcept { return id() != 0; }

    /// From a success of the first slot, goes on over the successes of the next ones, whose ids
    /// have the same tags. Calls @p visit with the index and a reader of each, and returns how many
    /// there were. It clears @p more where next() would give false.
    template <uint64_t Tags, class Visit>
    [[gnu::always_inline]] size_t visit_run(std::span<Slot> slots, bool & /*more*/,
                                            Visit visit) noexcept
    {
        const size_t count = count_while(slots, [&](size_t index) RDMADEV_INLINE {
            ClassicReader one;
            one.at_ = at_ + index;
            if (rarely(one.id() != slots[index].id() + Tags) ||
                rarely(one.status() != IBV_WC_SUCCESS)) {
                return false;
            }
            visit(index, one);
            return true;
        });
        at_ += count;
        return count;
    }

    /// The same, for untagged slots that need no visit.
    [[gnu::always_inline]] size_t skip_run(std::span<Slot> slots, bool & /*more*/) noexcept
    {
        size_t count = count_while(
            slots, [&](size_t index) { return !rarely(at_[index].wr_id != slots[index].id()); });
        while (at_[count - 1].status != IBV_WC_SUCCESS) { // In a queue, none follows a failure.
            --count;
        }
        at_ += count;
        return count;
    }

    /// Returns whether another start() is of no use, even with room to spare.
    [[nodiscard]] bool finish(const Room &room) const noexcept
    {
        return at_ != &room.entries[room.limit];
    }

    [[nodiscard]] uint64_t id() const noexcept { return at_->wr_id; }
    [[nodiscard]] ibv_wc_status status() const noexcept { return at_->status; }
    [[nodiscard]] ibv_wc_opcode opcode() const noexcept { return at_->opcode; }
    [[nodiscard]] uint32_t vendor_error() const noexcept { return at_->vendor_err; }
    [[nodiscard]] uint32_t length() const noexcept { return at_->byte_len; }
    [[nodiscard]] uint32_t immediate() const noexcept { return at_->imm_data; }
    [[nodiscard]] uint32_t qp_num() const noexcept { return at_->qp_num; }
    [[nodiscard]] uint32_t source_qp() const noexcept { return at_->src_qp; }
    [[nodiscard]] unsigned flags() const noexcept { return at_->wc_flags; }

private:
    const ibv_wc *at_ = nullptr;
};

/// It reads in place, and only the fields that are asked for.
class ExtendedReader {
public:
    static constexpr uint64_t kFields = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM |
                                        IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP;
    using Room = ibv_poll_cq_attr;

    bool start(ibv_cq *cq, size_t /*limit*/, Room &attr) noexcept
    {
        cq_ = reinterpret_cast<ibv_cq_ex *>(cq); // As ibv_cq_ex_to_cq(), the other way.
        attr = {};
        return ibv_start_poll(cq_, &attr) == 0;
    }
    [[nodiscard]] bool next(bool full) const noexcept { return !full && ibv_next_poll(cq_) == 0; }
    static bool valid() noexcept { return true; }

    template <uint64_t Tags, class Visit>
    [[gnu::always_inline]] size_t visit_run(std::span<Slot> slots, bool &more,
                                            Visit visit) const noexcept
    {
        const Run run = follow<Tags>(*this, slots, visit);
        more = run.more;
        return run.count;
    }

    [[gnu::always_inline]] size_t skip_run(std::span<Slot> slots, bool &more) const noexcept
    {
        return visit_run<0>(slots, more, [](size_t, ExtendedReader) {});
    }

    [[nodiscard]] bool finish(const Room & /*attr*/) const noexcept
    {
        ibv_end_poll(cq_);
        return true;
    }

    [[nodiscard]] uint64_t id() const noexcept { return cq_->wr_id; }
    [[nodiscard]] ibv_wc_status status() const noexcept { return cq_->status; }
    [[nodiscard]] ibv_wc_opcode opcode() const noexcept { return ibv_wc_read_opcode(cq_); }
    [[nodiscard]] uint32_t vendor_error() const noexcept { return ibv_wc_read_vendor_err(cq_); }
    [[nodiscard]] uint32_t length() const noexcept { return ibv_wc_read_byte_len(cq_); }
    [[nodiscard]] uint32_t immediate() const noexcept { return ibv_wc_read_imm_data(cq_); }
    [[nodiscard]] uint32_t qp_num() const noexcept { return ibv_wc_read_qp_num(cq_); }
    [[nodiscard]] uint32_t source_qp() const noexcept { return ibv_wc_read_src_qp(cq_); }
    [[nodiscard]] unsigned flags() const noexcept { return ibv_wc_read_wc_flags(cq_); }

private:
    struct Run {
        size_t count;
        bool more;
    };

    /// Apart, since only a few variables stay in registers over the provider's calls.
    template <uint64_t Tags, class Visit>
    [[gnu::noinline]] static Run follow(ExtendedReader reader, std::span<Slot> slots,
                                        Visit visit) noexcept
    {
        visit(0, reader);
        bool more = false;
        const size_t further = count_while(slots.subspan(1), [&](size_t before) RDMADEV_INLINE {
            const int none = ibv_next_poll(reader.cq_);
            if (rarely((none | static_cast<int>(reader.status())) != 0) ||
                rarely(reader.id() != slots[before + 1].id() + Tags)) {
                more = none == 0;
                return false;
            }
            visit(before + 1, reader);
            return true;
        });
        return {further + 1, more};
    }

    ibv_cq_ex *cq_ = nullptr;
};

} // namespace rdmadev::verbs

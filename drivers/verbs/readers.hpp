// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>

// The two ways to read a provider's CQ, behind one cursor. Each reads up to a limit.
namespace rdmadev::verbs {

inline constexpr uint32_t kReadAtOnce = 64;

class ClassicReader {
public:
    using Room = std::array<ibv_wc, kReadAtOnce>;

    /// False if there is nothing to read.
    bool start(ibv_cq *cq, uint32_t limit, Room &room) noexcept
    {
        const int count = ibv_poll_cq(cq, static_cast<int>(limit), room.data());
        at_ = room.data();
        end_ = at_ + std::max(count, 0);
        all_ = static_cast<uint32_t>(count) != limit;
        return count > 0;
    }
    bool next() noexcept { return ++at_ != end_; }
    /// Returns whether the CQ was read to its end.
    [[nodiscard]] bool finish() const noexcept { return all_; }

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
    const ibv_wc *end_ = nullptr;
    bool all_ = false;
};

/// It reads in place, and only the fields that are asked for.
class ExtendedReader {
public:
    static constexpr uint64_t kFields = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM |
                                        IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP;
    using Room = ibv_poll_cq_attr;

    bool start(ibv_cq *cq, uint32_t limit, Room &attr) noexcept
    {
        cq_ = reinterpret_cast<ibv_cq_ex *>(cq); // As ibv_cq_ex_to_cq(), the other way.
        left_ = limit;
        attr = {};
        return ibv_start_poll(cq_, &attr) == 0;
    }
    bool next() noexcept { return --left_ != 0 && ibv_next_poll(cq_) == 0; }
    [[nodiscard]] bool finish() const noexcept
    {
        ibv_end_poll(cq_);
        return left_ != 0;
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
    ibv_cq_ex *cq_ = nullptr;
    uint32_t left_ = 0;
};

} // namespace rdmadev::verbs

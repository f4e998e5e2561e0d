// SPDX-License-Identifier: BSD-3-Clause
#include "credits.hpp"

#include "lanes.hpp"

#include <algorithm>
#include <atomic>

namespace rdmadev::perf {
namespace {

/// So a count goes up by less than twice this between two READs, and cannot wrap unseen.
constexpr uint32_t kUnitsPerQueue = 16;

} // namespace

// The answer to a READ comes over iWARP as a WRITE does, so its buffer has that right.
Credits::Credits(rdmadev_pd *pd, const Case &c)
    : receives_(c.receive_depth()), unit_(std::max(receives_ / kUnitsPerQueue, 1U)),
      limits_sender_(c.uses_receives()), lanes_(c.busy_qps), counts_(2 * lanes_.size()),
      mr_(pd, std::as_writable_bytes(std::span{counts_}),
          RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ)
{}

void Credits::describe(RemoteBuffers &exposed) const
{
    exposed.credits_address = reinterpret_cast<uintptr_t>(counts_.data());
    exposed.credits_rkey = mr_.rkey();
}

void Credits::grant(uint32_t lane)
{
    std::atomic_ref{counts_[lane]}.store(static_cast<uint8_t>(++lanes_[lane].replaced / unit_),
                                         std::memory_order_release);
}

bool Credits::ask(rdmadev_qp *qp, uint32_t lane, uint64_t wr_id, uint64_t posted, bool is_last)
{
    Lane &own = lanes_[lane];
    const bool needed =
        is_last ? own.asked_after < posted : allowed(lane) - posted <= receives_ / 2;
    if (own.asking || !needed) {
        return false;
    }
    const rdmadev_sge copy = mr_.sge(std::as_bytes(std::span{&counts_[lanes_.size() + lane], 1}));
    const rdmadev_send_wr read{.wr_id = wr_id,
                               .opcode = RDMADEV_WR_RDMA_READ,
                               .flags = RDMADEV_SEND_SIGNALED,
                               .num_sge = 1,
                               .sg_list = &copy,
                               .remote_addr = remote_.credits_address + lane,
                               .rkey = remote_.credits_rkey};
    if (rdmadev_post_send(qp, &read, 1) != 1) {
        fail_post();
    }
    own.asked_after = posted;
    own.asking = true;
    return true;
}

void Credits::take_answer(uint32_t lane)
{
    Lane &own = lanes_[lane];
    own.peer_units += static_cast<uint8_t>(counts_[lanes_.size() + lane] - own.peer_units);
    own.asking = false;
}

uint64_t Credits::allowed(uint32_t lane) const
{
    return limits_sender_ ? receives_ + lanes_[lane].peer_units * unit_ : UINT64_MAX;
}

} // namespace rdmadev::perf

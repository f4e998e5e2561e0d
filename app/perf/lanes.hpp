// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "connection.hpp"
#include "verify.hpp"

#include <rte_branch_prediction.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

// What each end does in the timed loops. A lane is one QP with its requests, which are built once
// and posted again and again. Without Verify nothing here touches a message's bytes.
namespace rdmadev::perf {

inline constexpr uint32_t kCompletionBurst = 64;

// Both throw std::runtime_error with the cause.
[[noreturn]] void fail_completion(const rdmadev_wc &wc);
[[noreturn]] void fail_post();

/// Requests that repeat with a period, laid out so that a burst from any place is one array.
template <class Request> class RequestRing {
public:
    RequestRing(const Buffers &buffers, size_t lane, uint32_t period, uint32_t burst,
                Request request)
        : period_(period), sges_(period + burst - 1)
    {
        for (rdmadev_sge &sge : sges_) {
            sge = buffers.at(lane, requests_.size()).sge();
            request.sg_list = &sge;
            request.num_sge = sge.length == 0 ? 0 : 1;
            requests_.push_back(request);
        }
    }
    RequestRing(const RequestRing &) = delete;
    RequestRing(RequestRing &&) noexcept = default;
    RequestRing &operator=(const RequestRing &) = delete;
    ~RequestRing() = default;

    [[nodiscard]] std::span<Request> all() { return requests_; }
    [[nodiscard]] Request *from(MessageId id) { return &requests_[id % period_]; }

private:
    uint32_t period_;
    std::vector<rdmadev_sge> sges_;
    std::vector<Request> requests_;
};

/// Posts requests and takes their completions, keeping each QP as full as the depth allows.
template <bool Verify> class Initiator {
public:
    Initiator(const End &end, const Buffers &remote, const Case &c)
        : case_(c), local_(end.local.value()), remote_(remote), cq_(end.send_cq),
          flags_(c.inline_size == 0 ? 0 : uint16_t{RDMADEV_SEND_INLINE})
    {
        // A compare-and-swap of the filler for itself succeeds every time.
        const rdmadev_send_wr model{
            .opcode = c.opcode, .flags = flags_, .atomic = {kFiller, kFiller}};
        for (const Qp &qp : end.qps) {
            const size_t index = lanes_.size();
            const MessageId first = first_message(index);
            lanes_.push_back({qp, first, first, first, {local_, index, c.depth, c.burst, model}});
            for (uint64_t place = 0; rdmadev_send_wr & request : lanes_.back().requests.all()) {
                const Buffer &target = remote.at(index, place++);
                request.remote_addr = target.address();
                request.rkey = target.rkey;
            }
        }
    }

    /// Shares out more messages among the QPs, in turn, and starts posting them.
    void start(uint64_t messages)
    {
        unfinished_ += messages;
        for (size_t left = std::min<uint64_t>(messages, lanes_.size()); left > 0; --left) {
            const uint64_t share = left == 1 ? messages : messages / left;
            messages -= share;
            Lane &lane = lanes_[next_lane_];
            next_lane_ = next_lane_ + 1 == lanes_.size() ? 0 : next_lane_ + 1;
            lane.limit += share;
            top_up(lane);
        }
    }

    /// Gives up the messages that come after each QP's next signalled one.
    void wind_down()
    {
        for (Lane &lane : lanes_) {
            const uint64_t every = case_.signal_every;
            const MessageId limit = std::min(lane.limit, (lane.posted + every - 1) / every * every);
            unfinished_ -= lane.limit - limit;
            lane.limit = limit;
        }
    }

    void step()
    {
        const std::span taken{wc_.data(), rdmadev_cq_poll(cq_, wc_.data(), kCompletionBurst)};
        for (const rdmadev_wc &wc : taken) {
            if (unlikely(wc.status != RDMADEV_WC_SUCCESS)) {
                fail_completion(wc);
            }
            complete(lanes_[lane_of(wc.wr_id)], wc.wr_id + 1);
        }
        for (const rdmadev_wc &wc : taken) {
            top_up(lanes_[lane_of(wc.wr_id)]);
        }
    }

    [[nodiscard]] bool idle() const { return unfinished_ == 0; }
    [[nodiscard]] uint64_t completed() const { return completed_; }
    /// The message that start() posts first.
    [[nodiscard]] Transfer upcoming() const { return transfer(lanes_[next_lane_].posted); }

private:
    struct Lane {
        rdmadev_qp *qp;
        // Each is the first message that is not so: completed <= posted <= limit.
        MessageId completed;
        MessageId posted;
        MessageId limit;
        RequestRing<rdmadev_send_wr> requests;
    };

    [[nodiscard]] Transfer transfer(MessageId id) const
    {
        return {id, local_.of(id).bytes, remote_.of(id).bytes};
    }

    void complete(Lane &lane, MessageId end)
    {
        if constexpr (Verify) {
            for (MessageId id = lane.completed; id < end; ++id) {
                confirm(case_.opcode, transfer(id));
            }
        }
        completed_ += end - lane.completed;
        unfinished_ -= end - lane.completed;
        lane.completed = end;
    }

    void top_up(Lane &lane)
    {
        const MessageId end = std::min(lane.limit, lane.completed + case_.depth);
        while (lane.posted < end) {
            post(lane, static_cast<uint32_t>(std::min<uint64_t>(end - lane.posted, case_.burst)));
        }
    }

    void post(Lane &lane, uint32_t count)
    {
        const std::span burst{lane.requests.from(lane.posted), count};
        if constexpr (Verify) {
            for (MessageId id = lane.posted; rdmadev_send_wr & request : burst) {
                stage(request, transfer(id++));
            }
        }
        const uint32_t every = case_.signal_every;
        const uint64_t first_signalled = every - 1 - lane.posted % every;
        const auto flag_signalled = [&](uint16_t flags) {
            const auto set = [&](uint64_t i) {
                burst[i].wr_id = lane.posted + i;
                burst[i].flags = flags;
            };
            for (uint64_t i = first_signalled; i < count; i += every) {
                set(i);
            }
            if (lane.posted + count == lane.limit) {
                set(count - 1);
            }
        };
        flag_signalled(flags_ | RDMADEV_SEND_SIGNALED);
        // The queue is as deep as the lane, so it has room.
        if (unlikely(rdmadev_post_send(lane.qp, burst.data(), count) != count)) {
            fail_post();
        }
        flag_signalled(flags_);
        lane.posted += count;
    }

    Case case_;
    const Buffers &local_;
    const Buffers &remote_;
    rdmadev_cq *cq_;
    uint16_t flags_;
    std::vector<Lane> lanes_;
    size_t next_lane_ = 0;
    uint64_t unfinished_ = 0;
    uint64_t completed_ = 0;
    std::array<rdmadev_wc, kCompletionBurst> wc_{};
};

/// Takes the completions of receives, and posts as many again.
template <bool Verify> class Receiver {
public:
    Receiver(const End &end, const Case &c)
        : buffers_(end.exposed.value()), cq_(end.recv_cq), depth_(c.receive_depth())
    {
        for (const Qp &qp : end.qps) {
            const size_t index = lanes_.size();
            lanes_.push_back(
                {qp, first_message(index), {buffers_, index, c.depth, depth_, {.wr_id = index}}});
            post(lanes_.back(), depth_);
        }
    }

    void step()
    {
        const uint32_t count = rdmadev_cq_poll(cq_, wc_.data(), kCompletionBurst);
        for (uint32_t next = 0; next < count;) {
            const uint64_t index = wc_[next].wr_id;
            Lane &lane = lanes_[index];
            uint32_t run = 0;
            for (; next < count && wc_[next].wr_id == index; ++next) {
                run += take(wc_[next], lane.posted - depth_ + run) ? 1 : 0;
            }
            received_ += run;
            post(lane, run);
        }
    }

    [[nodiscard]] uint64_t received() const { return received_; }

private:
    struct Lane {
        rdmadev_qp *qp;
        MessageId posted;
        RequestRing<rdmadev_recv_wr> requests;
    };

    /// A flushed receive is passed over, since a send's completion will give the cause.
    [[nodiscard]] bool take(const rdmadev_wc &wc, MessageId id) const
    {
        if (unlikely(wc.status != RDMADEV_WC_SUCCESS)) {
            if (wc.status != RDMADEV_WC_WR_FLUSH_ERR) {
                fail_completion(wc);
            }
            return false;
        }
        if constexpr (Verify) {
            check_received(buffers_.of(id).bytes, wc.byte_len, id);
        }
        return true;
    }

    void post(Lane &lane, uint32_t count)
    {
        if constexpr (Verify) {
            for (MessageId id = lane.posted; id < lane.posted + count; ++id) {
                spoil_pattern(buffers_.of(id).bytes, id);
            }
        }
        if (unlikely(rdmadev_post_recv(lane.qp, lane.requests.from(lane.posted), count) != count)) {
            fail_post();
        }
        lane.posted += count;
    }

    const Buffers &buffers_;
    rdmadev_cq *cq_;
    uint32_t depth_;
    std::vector<Lane> lanes_;
    uint64_t received_ = 0;
    std::array<rdmadev_wc, kCompletionBurst> wc_{};
};

} // namespace rdmadev::perf

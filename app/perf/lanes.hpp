// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "credits.hpp"
#include "testbed.hpp"

#include <rte_branch_prediction.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

// What an lcore does in the timed loops. A lane is one QP of a case. Requests are built once for
// each group of buffers and posted again and again, so a further busy lane adds only its counts,
// and an idle one nothing. Without verify nothing here touches a message's bytes.
namespace rdmadev::perf {

inline constexpr uint32_t kCompletionBurst = 64;

/// Without a division for the usual divisors, which are powers of two.
inline uint32_t remainder(uint64_t value, uint32_t divisor)
{
    return static_cast<uint32_t>((divisor & (divisor - 1)) == 0 ? value & (divisor - 1)
                                                                : value % divisor);
}

/// A failed completion, with its status and what to check.
std::string describe(const rdmadev_wc &wc);

// Both throw std::runtime_error with the cause.
[[noreturn]] void fail_completion(const rdmadev_wc &wc);
[[noreturn]] void fail_post();

struct Link {
    CmTag tag;
    Qp qp;
    /// For UD.
    uint32_t peer_qp_num = 0;
};

/// One lcore's part of an end.
struct Share {
    rdmadev_worker *worker;
    Cq send_cq;
    Cq recv_cq;
    Srq srq;
    uint32_t srq_depth = 0;
    Ah ah;
    /// In the order of their lanes.
    std::vector<const Link *> busy;
};

/// Requests that go round a group of buffers, laid out so that a burst from any place is one array.
template <class Request> struct RequestRing {
    RequestRing(const Buffers &buffers, size_t lane, uint32_t length, uint32_t pieces,
                uint32_t header, Request request)
        : sges(size_t{length} * pieces)
    {
        while (requests.size() < length) {
            const std::span list = std::span{sges}.subspan(requests.size() * pieces, pieces);
            request.sg_list = list.data();
            request.num_sge = buffers.of(message_id(lane, requests.size())).cut(list, header);
            requests.push_back(request);
        }
    }
    RequestRing(const RequestRing &) = delete;
    RequestRing(RequestRing &&) noexcept = default;
    RequestRing &operator=(const RequestRing &) = delete;
    ~RequestRing() = default;

    std::vector<rdmadev_sge> sges;
    std::vector<Request> requests;
};

/// Posts requests and takes their completions, keeping each QP as full as the window allows.
class Sender {
public:
    Sender(const Case &c, const Share &share, const Buffers &local, RemoteBuffers remote,
           Credits *credits);

    /// Shares out more messages among the QPs, in turn, and starts posting them.
    void start(uint64_t messages);
    /// Gives up the messages that come after each QP's next signalled one.
    void wind_down();

    /// Builds the request for the message that send_one() is likely to be given next.
    void prepare(MessageId id);

    /// Posts a message, now or when there is room, and polls the worker so that it leaves. For the
    /// one that was prepared, nothing else comes before that.
    void send_one(MessageId id)
    {
        if (unlikely(id != prepared_.id)) {
            send_unprepared(id);
            return;
        }
        if (unlikely(rdmadev_post_send(prepared_.qp, &prepared_.request, 1) != 1)) {
            fail_post();
        }
        rdmadev_worker_poll(worker_);
        Lane &lane = lanes_[lane_of(std::exchange(prepared_.id, kNoMessage))];
        lane.limit = ++lane.posted;
        ++posted_;
        awaited_ += prepared_.request.wr_id != kUnsignalled ? 1 : 0;
    }
    /// After send_one(): has the unsignalled messages acknowledged.
    void flush();

    /// Returns how many completions it took.
    uint32_t step()
    {
        const std::span taken{wc_.data(), rdmadev_cq_poll(cq_, wc_.data(), kCompletionBurst)};
        for (const rdmadev_wc &wc : taken) {
            if (unlikely(wc.status != RDMADEV_WC_SUCCESS)) {
                fail(taken);
            }
            lanes_[lane_of(wc.wr_id)].completed = place_of(wc.wr_id) + 1;
        }
        awaited_ -= taken.size();
        for (const rdmadev_wc &wc : taken) {
            top_up(lanes_[lane_of(wc.wr_id)], wc.opcode == RDMADEV_WC_RDMA_READ);
        }
        return static_cast<uint32_t>(taken.size());
    }

    /// A lane with messages left to post always has a signalled one out.
    [[nodiscard]] bool idle() const { return awaited_ == 0; }
    [[nodiscard]] uint64_t posted() const { return posted_; }

    /// While the QPs drain: takes completions of any status. Returns how many were flushed.
    uint64_t collect();

private:
    static constexpr uint64_t kUnsignalled = UINT64_MAX;
    static constexpr MessageId kNoMessage = UINT64_MAX;

    struct Prepared {
        MessageId id = kNoMessage;
        rdmadev_qp *qp = nullptr;
        rdmadev_send_wr request{};
    };

    struct Lane {
        rdmadev_qp *qp;
        rdmadev_send_wr *requests;
        uint32_t number;
        uint32_t peer_qp_num;
        // Each is the first place that is not so: completed <= posted <= limit.
        uint64_t completed = 0;
        uint64_t posted = 0;
        uint64_t limit = 0;
    };

    void top_up(Lane &lane, bool after_read)
    {
        if (unlikely(credits_ != nullptr)) {
            top_up_on_credit(lane, after_read);
        } else {
            post_until(lane, lane.limit);
        }
    }

    void post_until(Lane &lane, uint64_t limit)
    {
        const uint64_t end = std::min(limit, lane.completed + window_);
        while (lane.posted < end) {
            post(lane, static_cast<uint32_t>(std::min<uint64_t>(end - lane.posted, case_.burst)),
                 lane.posted);
        }
    }

    void post(Lane &lane, uint32_t count, uint64_t place)
    {
        const std::span burst{lane.requests + remainder(place, case_.slots), count};
        if (unlikely(personal_)) {
            personalise(burst, lane, place);
        }
        const uint32_t every = case_.signal_every;
        const uint64_t first_signalled = every - 1 - remainder(lane.posted, every);
        const bool signal_last = lane.posted + count == lane.limit && ends_signalled_ &&
                                 remainder(lane.posted + count, every) != 0;
        const auto for_signalled = [&](auto act) {
            for (uint64_t i = first_signalled; i < count; i += every) {
                act(burst[i], i);
            }
            if (signal_last) {
                act(burst.back(), count - 1);
            }
        };
        const MessageId first = message_id(&lane - lanes_.data(), lane.posted);
        for_signalled([&](rdmadev_send_wr &request, uint64_t i) {
            request.wr_id = first + i;
            request.flags = flags_ | RDMADEV_SEND_SIGNALED;
        });
        // The queue is as deep as the window, so it has room.
        if (unlikely(rdmadev_post_send(lane.qp, burst.data(), count) != count)) {
            fail_post();
        }
        for_signalled([&](rdmadev_send_wr &request, uint64_t /*i*/) {
            request.wr_id = kUnsignalled;
            request.flags = flags_;
            ++awaited_;
        });
        lane.posted += count;
        posted_ += count;
    }

    void send_unprepared(MessageId id);
    void top_up_on_credit(Lane &lane, bool after_read);
    void personalise(std::span<rdmadev_send_wr> burst, const Lane &lane, uint64_t place) const;
    [[noreturn]] void fail(std::span<const rdmadev_wc> taken);
    void account(std::span<const rdmadev_wc> taken);

    Case case_;
    rdmadev_worker *worker_;
    rdmadev_cq *cq_;
    Credits *credits_;
    uint32_t window_;
    uint16_t flags_;
    bool ends_signalled_;
    /// Whether requests differ by more than their buffers.
    bool personal_;
    std::vector<RequestRing<rdmadev_send_wr>> rings_;
    std::vector<Lane> lanes_;
    size_t next_lane_ = 0;
    Prepared prepared_;
    /// Signalled requests that have not completed.
    uint64_t awaited_ = 0;
    uint64_t posted_ = 0;
    uint64_t flushed_ = 0;
    std::array<rdmadev_wc, kCompletionBurst> wc_{};
};

/// Takes the completions of receives, and posts as many again.
class Receiver {
public:
    Receiver(const Case &c, const Share &share, const Buffers &buffers, Credits *credits);

    /// Takes all that has arrived, and returns how much that was.
    uint32_t step()
    {
        const uint64_t before = received_;
        for (bool more = true; more;) {
            const std::span<const rdmadev_wc> taken = take(kCompletionBurst);
            if (unlikely(case_.verify)) {
                for (const rdmadev_wc &wc : taken) {
                    identify(wc);
                }
            }
            restock(taken);
            if (unlikely(credits_ != nullptr)) {
                grant(taken);
            }
            more = taken.size() == kCompletionBurst;
        }
        return static_cast<uint32_t>(received_ - before);
    }

    // The parts of step(), for a ping-pong to put its reply between.
    std::span<const rdmadev_wc> take(uint32_t most)
    {
        const std::span taken{wc_.data(), rdmadev_cq_poll(cq_, wc_.data(), most)};
        stock_ -= taken.size();
        for (const rdmadev_wc &wc : taken) {
            if (unlikely(wc.status != RDMADEV_WC_SUCCESS)) {
                fail(taken);
            }
        }
        received_ += taken.size();
        return taken;
    }

    /// Says which message it was, and with verify checks it.
    MessageId identify(const rdmadev_wc &wc)
    {
        const uint32_t lane = lane_number(wc);
        uint64_t &next = next_place_[lane];
        // The immediate holds the low bits of the place.
        const int64_t gap = numbered_ ? static_cast<int32_t>(wc.imm_data - next) : 0;
        const MessageId id = message_id(lane, place_of(next + gap));
        next = place_of(id) + 1;
        if (unlikely(case_.verify)) {
            check(wc, id);
        }
        return id;
    }

    void restock(std::span<const rdmadev_wc> taken)
    {
        if (unlikely(case_.verify)) {
            for (const rdmadev_wc &wc : taken) {
                post_own_buffer(wc.qp, wc.wr_id);
            }
            return;
        }
        while (!taken.empty()) {
            rdmadev_qp *qp = taken.front().qp;
            auto run = static_cast<uint32_t>(srq_ != nullptr ? taken.size() : 1);
            while (run < taken.size() && taken[run].qp == qp) {
                ++run;
            }
            post_shared_buffers(qp, run);
            taken = taken.subspan(run);
        }
    }

    [[nodiscard]] uint64_t received() const { return received_; }

    /// While the QPs drain: takes completions of any status. Returns how many were flushed.
    uint64_t collect();
    /// An SRQ keeps the receives that no QP had taken.
    [[nodiscard]] bool all_returned() const { return stock_ == 0 || srq_ != nullptr; }

private:
    static uint32_t lane_number(const rdmadev_wc &wc)
    {
        return static_cast<const CmTag *>(rdmadev_qp_context(wc.qp))->lane;
    }

    void post(rdmadev_qp *qp, const rdmadev_recv_wr *requests, uint32_t count)
    {
        const uint32_t accepted = srq_ != nullptr ? rdmadev_post_srq_recv(srq_, requests, count)
                                                  : rdmadev_post_recv(qp, requests, count);
        stock_ += accepted;
        if (unlikely(accepted != count)) {
            fail_post();
        }
    }

    void post_shared_buffers(rdmadev_qp *qp, uint32_t count)
    {
        post(qp, &ring_.requests[next_slot_], count);
        next_slot_ = remainder(next_slot_ + count, case_.slots);
    }

    void post_own_buffer(rdmadev_qp *qp, size_t index);
    void grant(std::span<const rdmadev_wc> taken);
    void check(const rdmadev_wc &wc, MessageId id) const;
    [[noreturn]] void fail(std::span<const rdmadev_wc> taken);

    Case case_;
    const Buffers &buffers_;
    rdmadev_cq *cq_;
    rdmadev_srq *srq_;
    Credits *credits_;
    bool numbered_;
    uint32_t header_size_;
    RequestRing<rdmadev_recv_wr> ring_;
    uint32_t next_slot_ = 0;
    std::vector<rdmadev_sge> list_;
    /// By lane.
    std::vector<uint64_t> next_place_;
    /// Receives that have not completed.
    uint64_t stock_ = 0;
    uint64_t received_ = 0;
    uint64_t flushed_ = 0;
    std::array<rdmadev_wc, kCompletionBurst> wc_{};
};

} // namespace rdmadev::perf

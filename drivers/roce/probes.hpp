// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "psn.hpp"
#include "round_trip.hpp"

namespace rdmadev::roce {

/// When a requester probes, and what has come of its last probe. A peer that recovers selectively
/// is asked a numbered question. Any other gets a duplicate of the oldest packet.
class Probes {
public:
    /// How long it waits for news before the next falls due, which may be for ever.
    [[nodiscard]] soft::Time delay(const RoundTrip &round_trip, bool selective) const noexcept
    {
        if (are_used_up() || !(selective || round_trip.is_known())) {
            return soft::kNever;
        }
        const soft::Time first =
            round_trip.is_known()
                ? std::max(round_trip.overdue(), selective ? kSoonestQuestion : kSoonestDuplicate)
                : kUnmeasured;
        return first * (int64_t{1} << doublings_);
    }
    [[nodiscard]] bool are_used_up() const noexcept { return doublings_ == kMostDoublings; }
    void reset_delay() noexcept { doublings_ = 0; }

    /// The delay has passed. The next is twice as long.
    void fall_due() noexcept
    {
        ++doublings_;
        is_due_ = true;
    }
    [[nodiscard]] bool is_due() const noexcept { return is_due_; }
    void clear_due() noexcept { is_due_ = false; }

    /// Notes a question about all before @p end, and gives its number.
    uint16_t ask(Psn end) noexcept
    {
        last_ = Last::question;
        end_ = end;
        return ++number_;
    }
    /// Notes a duplicate of the PSNs up to @p end.
    void note_duplicate(Psn end) noexcept
    {
        last_ = Last::duplicate;
        end_ = end;
    }
    /// That of the last question.
    [[nodiscard]] uint16_t number() const noexcept { return number_; }
    /// The PSN after those that the last was about.
    [[nodiscard]] Psn end() const noexcept { return end_; }
    [[nodiscard]] bool is_asking() const noexcept { return last_ == Last::question; }
    /// Whether the peer has acknowledged the duplicate, and nothing after it.
    [[nodiscard]] bool found_only_duplicate() const noexcept
    {
        return last_ == Last::acknowledged_duplicate;
    }

    /// Whether a report with this number is the first answer to the last question.
    bool take_answer(uint16_t number) noexcept
    {
        const bool answers = is_asking() && number == number_;
        last_ = answers ? Last::settled : last_;
        return answers;
    }
    /// A probe is settled as soon as it is passed, since its PSN comes round again.
    void note_progress(Psn unacked) noexcept
    {
        is_due_ = false;
        if (last_ != Last::settled && end_ <= unacked) [[unlikely]] {
            last_ = last_ == Last::duplicate && end_ == unacked ? Last::acknowledged_duplicate
                                                                : Last::settled;
        }
    }
    /// None is due, and the last is of no interest.
    void forget() noexcept
    {
        is_due_ = false;
        last_ = Last::settled;
    }

private:
    /// A needless question costs the peer one small answer, and a needless duplicate more.
    static constexpr soft::Time kSoonestQuestion = std::chrono::microseconds{25};
    static constexpr soft::Time kSoonestDuplicate = std::chrono::microseconds{200};
    static constexpr soft::Time kUnmeasured = std::chrono::milliseconds{1};
    static constexpr uint8_t kMostDoublings = 16;

    enum class Last : uint8_t { settled, question, duplicate, acknowledged_duplicate };

    Psn end_;
    uint16_t number_ = 0;
    uint8_t doublings_ = 0;
    Last last_ : 2 = Last::settled;
    bool is_due_ : 1 = false;
};

} // namespace rdmadev::roce

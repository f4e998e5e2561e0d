// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "roce/faults.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace rdmadev::test::sim {

using namespace std::chrono_literals; // NOLINT(google-build-using-namespace)

inline constexpr Nanos kNever = Nanos::max();

class Alarm;

/// Virtual time, and what is to happen in it.
class Agenda {
public:
    [[nodiscard]] Nanos now() const { return now_; }

    /// Jumps to the next alarm and rings it. Those of one moment ring in the order in which they
    /// were set. Returns false, with the time unchanged, if none is set for @p limit or before.
    bool ring_next(Nanos limit);

    void run_for(Nanos duration)
    {
        const Nanos end = now_ + duration;
        while (ring_next(end)) {
        }
        now_ = end;
    }

private:
    friend Alarm;
    using Entries = std::multimap<Nanos, Alarm *>;

    Entries entries_;
    Nanos now_ = 1s;
};

class Alarm {
public:
    Alarm(Agenda &agenda, std::function<void()> action)
        : agenda_(agenda), action_(std::move(action)),
          node_(agenda.entries_.extract(agenda.entries_.emplace(kNever, this)))
    {}
    Alarm(const Alarm &) = delete;
    Alarm &operator=(const Alarm &) = delete;
    ~Alarm() { clear(); }

    /// Rings once, at this moment or at an earlier one for which it is set already.
    void ring_by(Nanos moment)
    {
        moment = std::max(moment, agenda_.now_);
        if (moment < (node_.empty() ? place_->first : kNever)) {
            clear();
            node_.key() = moment;
            place_ = agenda_.entries_.insert(std::exchange(node_, {}));
        }
    }

private:
    friend Agenda;

    void clear()
    {
        if (node_.empty()) {
            node_ = agenda_.entries_.extract(place_);
        }
    }

    Agenda &agenda_;
    std::function<void()> action_;
    Agenda::Entries::node_type node_; ///< Its entry, while it is not set.
    Agenda::Entries::iterator place_;
};

inline bool Agenda::ring_next(Nanos limit)
{
    if (entries_.empty() || entries_.begin()->first > limit) {
        return false;
    }
    const auto [moment, alarm] = *entries_.begin();
    now_ = moment;
    alarm->clear();
    alarm->action_();
    return true;
}

} // namespace rdmadev::test::sim

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <list>

namespace rdmadev::channel {

class Channel;

/// A queue of channels, each of which has a place for it. Joining and leaving allocate nothing.
class Roster {
public:
    class Place {
    public:
        Place(Roster &roster, Channel &channel) : roster_(roster), away_{this}, channel_(channel) {}
        Place(const Place &) = delete;
        Place &operator=(const Place &) = delete;
        ~Place() { leave(); }

        [[nodiscard]] bool joined() const noexcept { return away_.empty(); }

        /// At the back, unless it is there already.
        void join() noexcept
        {
            if (!joined()) {
                roster_.places_.splice(roster_.places_.end(), away_);
            }
        }
        void leave() noexcept
        {
            if (joined()) {
                away_.splice(away_.end(), roster_.places_, node_);
            }
        }

    private:
        friend Roster;

        Roster &roster_;
        std::list<Place *> away_; ///< Holds its node while the roster does not.
        std::list<Place *>::iterator node_ = away_.begin();
        Channel &channel_;
    };

    [[nodiscard]] bool empty() const noexcept { return places_.empty(); }
    [[nodiscard]] size_t size() const noexcept { return places_.size(); }
    [[nodiscard]] Channel &front() const noexcept { return places_.front()->channel_; }
    Channel &pop() noexcept
    {
        Channel &first = front();
        places_.front()->leave();
        return first;
    }

private:
    std::list<Place *> places_;
};

/// All that lets a hub find the channels that need it without looking at the others.
struct Rosters {
    Roster due;           ///< They may have something to send, or may be over.
    Roster watched;       ///< By the time of their next probe.
    Roster news;          ///< For the application.
    Roster arrivals;      ///< Clients that it has yet to accept.
    bool wakeful = false; ///< There has been news, or a client, since the last wait.
};

} // namespace rdmadev::channel

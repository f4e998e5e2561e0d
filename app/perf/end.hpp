// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "protocol.hpp"
#include "statistics.hpp"
#include "testbed.hpp"
#include "traffic.hpp"

#include <memory>
#include <optional>
#include <vector>

namespace rdmadev::perf {

/// One end of a case: its memory, its lanes on all lcores, and their traffic. A lane is a QP or a
/// channel. No call blocks on the peer, so that one lcore can run both ends.
class End : private Duty {
public:
    End(const End &) = delete;
    End &operator=(const End &) = delete;
    virtual ~End();

    [[nodiscard]] const Case &settings() const { return case_; }
    /// What its own requests name, and what the peer's reach. It has one or both, unless its
    /// messages are mbufs and there is no bare beside them.
    [[nodiscard]] const std::optional<Buffers> &local() const { return local_; }
    [[nodiscard]] const std::optional<Buffers> &exposed() const { return exposed_; }
    [[nodiscard]] virtual message::Directions directions() const = 0;
    virtual void meet(const rdmadev_address &peer, const message::Directions &directions) = 0;

    /// Does its part in connecting, and says whether all lanes are connected.
    virtual bool connect_more(uint64_t token) = 0;
    /// For a server, whose listeners hear the requests for QPs.
    virtual void accept(const rdmadev_cm_event & /*request*/, const message::Lane & /*lane*/)
    {
        refuse_qp();
    }

    // A slice calls these in this order. Between start() and conclude() the crew works.

    /// Before the peer may send. If the case has rounds, each QP is to carry @p round messages.
    void expect(uint32_t round);
    void start(Limit limit, bool lossy);
    /// For the client, once it has finished: what it says to the server must not be dropped.
    void stop_losing();
    /// Once the peer has finished, having sent so many since the case began.
    void wrap_up(uint64_t peer_sent);
    /// Whether it has finished too, and has all that is going to arrive.
    bool settled();
    /// Checks the round. Returns how long it waited for messages that did not come.
    double conclude();

    /// Steps the shares that are the main lcore's.
    uint32_t turn()
    {
        uint32_t work = 0;
        for (unsigned share = 0, end = crew_.shares_of_main(); share < end; ++share) {
            work += step(share);
        }
        return work;
    }

    /// Whether all that it started has completed.
    [[nodiscard]] bool finished() const
    {
        return std::ranges::all_of(traffic_, [](const auto &part) { return part->finished(); });
    }
    /// Once it has finished.
    [[nodiscard]] uint64_t sent() const;
    [[nodiscard]] uint64_t received() const;
    [[nodiscard]] RoundTrips &round_trips() { return round_trips_; }

    /// Throws if a send has failed, which would explain why a receive was flushed.
    virtual void check_sends() {}
    /// From now on the peer may disconnect, so completions are left to drain().
    void let_go() { letting_go_ = true; }
    /// Then does its part in closing the lanes that need it, and says whether that is over.
    virtual bool close_more() { return true; }
    /// Takes back all that was posted, and adds what it found to @p ending.
    void drain(Ending &ending);

protected:
    /// Attempts to connect that are under way at once. Any port's queues hold as many requests.
    static constexpr uint32_t kAttempts = 256;

    End(Station &station, Crew &crew, const Case &c, Role role);

    [[nodiscard]] Station &station() const { return station_; }
    [[nodiscard]] Role role() const { return role_; }
    /// How many lcores have lanes, and how many busy ones a share has.
    [[nodiscard]] unsigned shares() const;
    [[nodiscard]] uint32_t busy_lanes(unsigned share) const;
    [[nodiscard]] unsigned share_of(uint32_t lane) const { return lane % case_.lcores(role_); }
    [[nodiscard]] bool is_letting_go() const { return letting_go_; }
    [[nodiscard]] bool has_begun() const { return slices_ > 0; }
    uint32_t poll_workers() const { return station_.poll(crew_.lcores()); }
    [[noreturn]] static void refuse_qp();
    /// Before what the traffic uses is destroyed.
    void end_traffic();

private:
    /// For a share that has a busy lane.
    virtual std::unique_ptr<Traffic> make_traffic(unsigned share) = 0;
    /// In place of a step, for a share that has no traffic now.
    virtual uint32_t poll(unsigned share) { return rdmadev_worker_poll(station_.worker(share)); }
    virtual void begin_round(uint32_t /*messages*/) {}
    virtual void check_round() const {}
    virtual void take_back(Ending &ending) = 0;

    void adopt(unsigned share) final { rdmadev_worker_adopt(station_.worker(share)); }
    uint32_t step(unsigned share) final
    {
        return likely(share < traffic_.size() && !letting_go_) ? traffic_[share]->step()
                                                               : poll(share);
    }
    void inject_loss(double fraction);

    Station &station_;
    Crew &crew_;
    Case case_;
    Role role_;
    std::optional<Buffers> local_;
    std::optional<Buffers> exposed_;
    bool letting_go_ = false;

    RoundTrips round_trips_;
    /// For the shares that have a busy lane, which are the first.
    std::vector<std::unique_ptr<Traffic>> traffic_;
    uint64_t slices_ = 0;
    bool losing_ = false;
    uint64_t due_ = 0;
    uint64_t seen_ = 0;
    uint64_t seen_at_ = 0;
    /// Those that earlier slices waited for in vain.
    uint64_t missing_ = 0;
    double waited_seconds_ = 0;
};

/// For what needs nothing more from the peer.
inline constexpr double kPatienceSeconds = 10;

/// How much that has grown, for each of @p qps.
uint64_t growth_per_qp(uint64_t heap_before, uint32_t qps);

} // namespace rdmadev::perf

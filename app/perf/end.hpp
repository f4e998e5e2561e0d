// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "protocol.hpp"
#include "traffic.hpp"

#include <memory>
#include <optional>
#include <vector>

namespace rdmadev::perf {

/// One end of a case: its memory, its QPs on all lcores, and their traffic. No call blocks on the
/// peer, so that one lcore can run both ends.
class End final : private Duty, private CmHandler {
public:
    End(Station &station, Crew &crew, const Case &c, Role role, uint32_t mtu);
    ~End();

    [[nodiscard]] const Case &settings() const { return case_; }
    /// What its own requests name, and what the peer's reach. It has one or both.
    [[nodiscard]] const std::optional<Buffers> &local() const { return local_; }
    [[nodiscard]] const std::optional<Buffers> &exposed() const { return exposed_; }
    [[nodiscard]] RemoteBuffers describe_exposed() const;
    void meet(const rdmadev_address &peer, RemoteBuffers remote);

    /// The client's part in connecting, to be called until connected(), and the server's.
    void connect_more(uint64_t token);
    void accept(const rdmadev_cm_event &request, const message::Lane &lane);
    [[nodiscard]] bool connected() const { return established_ == links_.size(); }

    // A slice calls these in this order. Between start() and conclude() the crew works.

    /// Before the peer may send. With verify, each QP is to carry @p round messages.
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
    void check_sends();
    /// From now on the peer may disconnect, so completions are left to drain().
    void let_go() { letting_go_ = true; }
    /// Takes back all that was posted, and adds what it found to @p ending.
    void drain(Ending &ending);

private:
    void adopt(unsigned share) override { rdmadev_worker_adopt(station_.worker(share)); }
    uint32_t step(unsigned share) override
    {
        return likely(share < traffic_.size() && !letting_go_)
                   ? traffic_[share]->step()
                   : rdmadev_worker_poll(station_.worker(share));
    }
    void on_event(const rdmadev_cm_event &event, uint32_t lane) override;

    void add_share(unsigned index);
    Link &create_qp(uint32_t lane);
    void inject_loss(double fraction);
    template <class Act> void for_round(Act act) const;

    Station &station_;
    Crew &crew_;
    Case case_;
    Role role_;
    uint32_t mtu_;
    rdmadev_conn_param conn_;
    std::optional<Buffers> local_;
    std::optional<Buffers> exposed_;
    std::optional<Credits> credits_;
    rdmadev_address peer_{};
    RemoteBuffers remote_;
    std::vector<Share> shares_;
    std::vector<Link> links_;
    uint32_t begun_ = 0;
    uint32_t established_ = 0;
    bool letting_go_ = false;

    RoundTrips round_trips_;
    /// For the shares that have a busy QP, which are the first.
    std::vector<std::unique_ptr<Traffic>> traffic_;
    uint64_t slices_ = 0;
    bool losing_ = false;
    /// The places, on each QP, of this round's messages.
    uint64_t round_begin_ = 0;
    uint64_t round_end_ = 0;
    uint64_t due_ = 0;
    uint64_t seen_ = 0;
    uint64_t seen_at_ = 0;
    /// Those that earlier slices waited for in vain.
    uint64_t missing_ = 0;
    double waited_seconds_ = 0;
};

/// What DPDK's heap and the C library's have handed out.
uint64_t heap_bytes();

/// How much that has grown, for each of @p qps.
uint64_t growth_per_qp(uint64_t heap_before, uint32_t qps);

} // namespace rdmadev::perf

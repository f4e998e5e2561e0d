// SPDX-License-Identifier: BSD-3-Clause
// Seeded random use of the API on several hosts, against the model of roce/actor.hpp. The seed also
// chooses the hosts, the switch and the faults. seeds.hpp tells how to run one seed, or many.
#include "party.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <set>

namespace rdmadev::test::sim {
namespace {

constexpr uint64_t kModelSeeds = 300;

SwitchOptions pick_switch(Dice dice)
{
    const uint64_t buffer = dice.pick({10'000U, 40'000U, 1U << 20U});
    const uint64_t mark_from = dice.pick({0U, 5000U});
    return {.buffer = buffer,
            .ecn = dice.chance(0.6),
            .mark_from = mark_from,
            .mark_all_from = mark_from + dice.pick({1U, 30'000U})};
}

Faults pick_faults(Dice &dice, double most)
{
    const auto rate = [&] { return most * dice.pick({0.0, 0.1, 0.5, 1.0}); };
    return {.drop = rate(),
            .duplicate = 2 * rate(),
            .delay = 2 * rate(),
            .corrupt = rate() / 4,
            .longest_delay = dice.pick<Nanos>({2us, 2us, 50us, 10ms})};
}

Hardware pick_hardware(Dice &dice, const Faults &faults)
{
    return {.gbps = dice.pick({1.0, 10.0, 100.0, 100.0}),
            .delay = Nanos(dice.between(0, dice.pick({1000U, 50'000U}))),
            .tx_ring = dice.pick({2U, 32U, 1024U, 1024U}),
            .rx_ring = dice.pick({8U, 64U, 1024U, 1024U}),
            .faults = faults,
            .packet_cost = dice.pick<Nanos>({0ns, 100ns, 2us}),
            .poll_interval = dice.pick<Nanos>({200ns, 2us, 20us}),
            .tick = dice.chance(0.1) ? 1ms : 0ms,
            .time_slice = dice.chance(0.1) ? 200us : 0us,
            .pause = 500us};
}

/// One seed's run.
class Play {
public:
    Play(uint64_t seed, Totals &totals)
        : simulation_(seed, pick_switch(Dice(~seed)), seed % 3 == 0), totals_(totals)
    {
        const bool harsh = dice_.chance(0.25);
        const double most_faults = harsh ? 0.3 : dice_.pick({0.0, 0.03, 0.03});
        const char *const vlan = dice_.chance(0.2) ? ",vlan=9" : "";
        const uint32_t hosts = dice_.between(2, 4);
        for (uint32_t port = 0; port < hosts; ++port) {
            add_player(pick_hardware(dice_, pick_faults(dice_, most_faults)),
                       vlan + pick_device(port, hosts));
        }
        for (uint32_t count = dice_.between(1, 3); count > 0; --count) {
            // Most meet at the first host, and a few stay within one.
            const uint32_t one = dice_.pick({0U, dice_.between(0, hosts - 1)});
            const uint32_t other =
                (one + dice_.between(dice_.chance(0.1) ? 0 : 1, hosts - 1)) % hosts;
            connections_.emplace_back(simulation_, players_.at(one).party, players_.at(other).party,
                                      harsh, totals);
        }
    }

    /// Returns the simulation's fingerprint.
    uint64_t run()
    {
        // Far more than any seed needs: it ends an engine that is busy for ever.
        constexpr uint64_t kMostEvents = 5'000'000;
        uint64_t events = 0;
        const auto over = [&] { return std::ranges::all_of(connections_, &Connection::over); };
        simulation_.run_until([&] { return over() || ++events == kMostEvents; }, 10min);
        if (!over()) {
            report_hang();
        }
        simulation_.agenda.run_for(20ms); // For the frames that are still on their way.
        for (Player &player : players_) {
            audit(player);
        }
        connections_.clear();
        players_.clear();
        simulation_.finish();
        return simulation_.fingerprint();
    }

private:
    using End = Connection::End;

    /// A party's application. It takes turns after steps of its engine, or some time later.
    struct Player {
        Player(Play &play, Machine &machine)
            : party(machine, play.pool_, play.dice_), eagerness(play.dice_.pick({0.05, 0.5, 1.0})),
              longest_delay(play.dice_.pick<Nanos>({1us, 30us, 300us})),
              turn(play.simulation_.agenda, [this, &play] {
                  if (play.take_turn(*this)) {
                      party.machine.wake();
                  }
              })
        {}

        Party party;
        double eagerness;
        Nanos longest_delay;
        Alarm turn;
    };

    std::string pick_device(uint32_t port, uint32_t hosts)
    {
        std::string options = ",workers=1";
        if (dice_.chance(0.4)) {
            options += fmt::format(",window={}", dice_.pick({1, 2, 5, 16, 100}));
        }
        options += dice_.chance(0.1) ? ",recovery=go_back_n" : "";
        options += dice_.chance(0.2) ? ",congestion=off" : "";
        for (uint32_t other = 0; other < hosts; ++other) {
            options += other != port && dice_.chance(0.7) ? simulation_.neighbours(other) : "";
        }
        return options;
    }

    void add_player(const Hardware &hardware, const std::string &options)
    {
        Machine &machine = simulation_.add_machine(hardware, options);
        Player &player = players_.emplace_back(*this, machine);
        machine.application = [this, &player] {
            if (dice_.chance(player.eagerness)) {
                return take_turn(player);
            }
            promise_turn(player);
            return false;
        };
    }

    void promise_turn(Player &player)
    {
        player.turn.ring_by(simulation_.agenda.now() +
                            Nanos(dice_.between(0, player.longest_delay.count())));
    }

    /// A turn that does nothing asks for no other, so a wake-up that the engine owes shows as a
    /// hang.
    bool take_turn(Player &player)
    {
        Party &party = player.party;
        bool acted = party.stock && party.stock->refill();
        acted |= take_completions(party);
        acted |= take_events(party);
        for (Connection &connection : connections_) {
            for (End &end : connection.ends) {
                if (&end.party == &party) {
                    acted |= connection.act(end);
                    if (end.next_post > simulation_.agenda.now()) {
                        player.turn.ring_by(end.next_post);
                    }
                }
            }
        }
        if (acted) { // Actors wait for each other.
            std::ranges::for_each(players_, [this](Player &each) { promise_turn(each); });
        }
        return acted;
    }

    std::pair<Connection &, End &> owner_of(const rdmadev_qp *qp)
    {
        for (Connection &connection : connections_) {
            for (End &end : connection.ends) {
                if (qp != nullptr && end.side->qp.get() == qp) {
                    return {connection, end};
                }
            }
        }
        throw std::runtime_error("a completion or an event outlived its QP");
    }

    bool take_completions(Party &party)
    {
        bool acted = false;
        for (Cq &cq : party.cqs) {
            if (dice_.chance(0.03)) {
                resize_at_random(cq, dice_);
                acted = true;
            }
            std::array<rdmadev_wc, 8> room; // NOLINT(*-member-init)
            for (const rdmadev_wc &wc : cq.poll(std::span(room).first(dice_.between(1, 8)))) {
                End &end = owner_of(wc.qp).second;
                require(end.actor.has_value(), "a completion came after the drain was over");
                end.actor->check(wc);
                acted = true;
            }
        }
        return acted;
    }

    bool take_events(Party &party)
    {
        Worker &worker = party.machine.host.worker;
        if (rdmadev_event event{}; !worker.poll_events({&event, 1}).empty()) {
            const auto [connection, end] = owner_of(event.qp);
            connection.handle(end, event);
            return true;
        }
        rdmadev_cm_event event; // NOLINT(*-member-init)
        if (worker.poll_cm({&event, 1}).empty()) {
            return false;
        }
        if (event.type != RDMADEV_CM_REQUEST) {
            const auto [connection, end] = owner_of(event.qp);
            connection.handle(end, event);
        } else if (std::ranges::none_of(connections_,
                                        [&](Connection &each) { return each.accept(event); })) {
            check(rdmadev_reject(event.request, worker, nullptr, 0));
        }
        return true;
    }

    [[noreturn]] void report_hang()
    {
        std::string text = "traffic is stuck";
        for (Connection &connection : connections_) {
            text += connection.status();
            for (End &end : connection.ends) {
                if (end.actor && !end.actor->abandoned()) {
                    rdmadev_qp_dump(stdout, end.side->qp);
                }
            }
        }
        throw std::runtime_error(text);
    }

    void audit(Player &player)
    {
        Party &party = player.party;
        take_completions(party);
        if (party.stock) {
            party.stock->audit();
        }
        std::array<rdmadev_counter, RDMADEV_MAX_COUNTERS> all{};
        const int count =
            check(rdmadev_device_counters(party.machine.host.device, all.data(), all.size()));
        for (const rdmadev_counter &counter : std::span(all).first(count)) {
            if (const auto total = totals_.find(counter.name); total != totals_.end()) {
                total->second += counter.value;
            }
        }
    }

    GuardedPool pool_{63};
    Simulation simulation_;
    Dice &dice_ = simulation_.dice;
    Totals &totals_;
    std::deque<Player> players_;
    std::list<Connection> connections_;
};

TEST(Model, HoldsOverRandomUseOfTheApi)
{
    for_each_seed(kModelSeeds,
                  {"send_requests", "tx_packets", "reused QPs", "managed connections", "pauses",
                   "early drains", "early resets and destructions", "cq_full_waits", "tx_port_full",
                   "rx_icrc_errors", "duplicate_request", "rnr_nak_retry_err",
                   "local_ack_timeout_err", "req_remote_access_errors",
                   "req_transport_retries_exceeded"},
                  [](uint64_t seed, Totals &totals) { Play(seed, totals).run(); });
}

TEST(Model, RepeatsExactlyFromItsSeed)
{
    Totals none;
    std::set<uint64_t> fingerprints;
    for (uint64_t seed = 1; seed <= 10; ++seed) {
        const uint64_t first = Play(seed, none).run();
        EXPECT_EQ(Play(seed, none).run(), first) << "seed " << seed;
        fingerprints.insert(first);
    }
    EXPECT_EQ(fingerprints.size(), 10U);
}

} // namespace
} // namespace rdmadev::test::sim

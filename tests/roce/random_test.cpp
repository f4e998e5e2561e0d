// SPDX-License-Identifier: BSD-3-Clause
// Seeded random traffic between two devices, over links from clean to nearly useless.
//
// RDMADEV_TEST_SEED=N runs that seed alone. RDMADEV_TEST_SEEDS=COUNT runs that many, from
// RDMADEV_TEST_SEED if it is set.
#include "actor.hpp"
#include "scenes.hpp"
#include "seeds.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

namespace rdmadev::test {
namespace {

constexpr uint64_t kDefaultSeeds = 100;

enum class Weather {
    kClean, ///< Nothing may be sent twice.
    kMild,  ///< Nothing may fail for want of retries.
    kHarsh,
};

/// A device with the actors on it, which share two small CQs.
struct Party {
    Party(Network &net, const Address &address, const char *options, Dice &dice)
        : node(net, address,
               fmt::format(",window={}{}", dice.pick({1, 2, 5, 16, 100, 256, 256}), options)),
          registration(node.host.pd, pool, RDMADEV_ACCESS_LOCAL_WRITE),
          cqs{Cq(node.host.worker, dice.between(1, 8)), Cq(node.host.worker, dice.between(1, 64))}
    {
        node.station.rx_burst = dice.pick({size_t{1}, size_t{5}, Station::kUnlimited});
        node.station.rx_segment = dice.chance(0.2) ? dice.between(600, 2048) : Station::kUnlimited;
    }

    Actor &add_actor(Script script, Dice &dice)
    {
        SideOptions options = Actor::pick_options(dice);
        options.send_cq = cqs.at(dice.between(0, 1));
        options.recv_cq = cqs.at(dice.between(0, 1));
        script.signal_all = options.signal_all;
        return actors.emplace_back(sides.emplace_back(node.host, options), pool, script, dice);
    }

    /// Returns whether anything completed.
    bool poll_cqs(Dice &dice)
    {
        bool completed = false;
        for (Cq &cq : cqs) {
            if (dice.chance(0.03)) {
                resize_at_random(cq, dice);
            }
            std::array<rdmadev_wc, 8> room{};
            for (const rdmadev_wc &wc : cq.poll(std::span(room).first(dice.between(0, 8)))) {
                const auto has_qp = [&](const Actor &actor) {
                    return actor.side.qp.get() == wc.qp;
                };
                actors.at(std::ranges::find_if(actors, has_qp) - actors.begin()).check(wc);
                completed = true;
            }
        }
        return completed;
    }

    GuardedPool pool{63};
    Node node;
    PoolRegistration registration;
    std::array<Cq, 2> cqs;
    std::deque<Side> sides;
    std::deque<Actor> actors;
};

class Trial {
public:
    Trial(Weather weather, uint64_t seed)
        : weather_(weather), dice_(seed), subnet_(seed % 3 == 0 ? kIpv6 : kIpv4),
          vlan_(seed % 4 == 0 ? ",vlan=9" : ""),
          parties_{Party(net_, subnet_.own, vlan_, dice_), Party(net_, subnet_.peer, vlan_, dice_)}
    {
        net_.recording = false;
        net_.latency = Nanos(dice_.between(0, 5000));
        if (weather != Weather::kClean) {
            const double most = weather == Weather::kMild ? 0.02 : 0.3;
            const auto rate = [&] { return most * dice_.pick({0.0, 0.1, 0.5, 1.0}); };
            const Faults faults{.drop = rate(),
                                .duplicate = 3 * rate(),
                                .delay = rate(),
                                .corrupt = rate(),
                                .longest_delay = dice_.pick<Nanos>({2us, 50us, 3 * kTimeout})};
            net_.rule = random_faults(faults, dice_.any());
        }
        for (uint32_t count = dice_.between(1, 4); count > 0; --count) {
            add_connection();
        }
    }

    void play()
    {
        constexpr Nanos kLongestSilence = 10s;
        const double port_hiccups = dice_.pick({0.0, 0.0, 0.5});
        const double eagerness = dice_.pick({0.05, 0.5, 1.0});
        unsigned idle_turns = 0;
        for (Nanos last_completion = net_.now(); !wind_up();) {
            for (Party &party : parties_) {
                party.node.station.tx_budget =
                    dice_.chance(port_hiccups) ? dice_.between(0, 3) : Station::kUnlimited;
                if (act(party, eagerness)) {
                    last_completion = net_.now();
                }
            }
            idle_turns = net_.poll() ? 0 : idle_turns + 1;
            net_.advance(net_.now() + (idle_turns < 4 ? 100ns : kTimeout));
            if (net_.now() - last_completion > kLongestSilence) {
                throw std::runtime_error("traffic is stuck" + status());
            }
        }
    }

    void audit()
    {
        net_.run_for(4 * kTimeout); // For the frames that are still on their way.
        for (Party &party : parties_) {
            for (const Actor &actor : party.actors) {
                actor.audit();
            }
            EXPECT_EQ(outcomes(party.cqs[0]) + outcomes(party.cqs[1]), "");
        }
        if (weather_ == Weather::kClean) {
            for (const char *name :
                 {"retransmitted_packets", "duplicate_request", "out_of_sequence", "out_of_buffer",
                  "local_ack_timeout_err", "rx_malformed", "rx_icrc_errors"}) {
                EXPECT_EQ(count(name), 0U) << name;
            }
        }
    }

    [[nodiscard]] uint64_t count(const char *name) const
    {
        return parties_[0].node.count(name) + parties_[1].node.count(name);
    }

private:
    [[nodiscard]] std::string status() const
    {
        std::string lines;
        for (const Party &party : parties_) {
            for (const Actor &actor : party.actors) {
                lines += "\n" + actor.status();
            }
        }
        return lines;
    }

    uint32_t pick_psn()
    {
        const uint32_t edge = dice_.pick({kPsnMask, kPsnMask / 2, dice_.between(0, kPsnMask)});
        return (edge - dice_.between(0, 200)) & kPsnMask;
    }

    void add_connection()
    {
        const bool harsh = weather_ == Weather::kHarsh;
        const Settings settings{
            .subnet = subnet_,
            .mtu = dice_.pick({256U, 256U, 512U, 1024U, 2048U, 4096U}),
            .own_psn = pick_psn(),
            .peer_psn = pick_psn(),
            .rd_atomic = dice_.pick({1U, 2U, 3U, 16U}),
            .retry_cnt = static_cast<uint8_t>(harsh ? dice_.pick({7U, dice_.between(0, 7)}) : 7),
            .rnr_retry = static_cast<uint8_t>(harsh ? dice_.pick({7U, dice_.between(0, 7)}) : 7),
            .min_rnr_timer = static_cast<uint8_t>(dice_.between(1, 14)),
            // A thousand idle polls take longer than the timeout here, so packets are resent.
            .lazy_acks = weather_ != Weather::kClean && dice_.chance(0.2),
            .arp = dice_.chance(0.2)};
        Script script{.requests = dice_.between(1, 40),
                      .mtu = settings.mtu,
                      .receives_first = weather_ == Weather::kClean || dice_.chance(0.3),
                      .loses_packets = weather_ != Weather::kClean,
                      .may_run_out_of_retries = harsh};
        Actor &own = parties_[0].add_actor(script, dice_);
        script.uses_bad_key = dice_.chance(0.1);
        Actor &peer = parties_[1].add_actor(script, dice_);
        own.face(peer);
        peer.face(own);
        connect_both(own.side, peer.side, settings);
    }

    bool act(Party &party, double eagerness)
    {
        for (Actor &actor : party.actors) {
            if (dice_.chance(0.5)) {
                actor.post_sends();
            }
            if (dice_.chance(eagerness)) {
                actor.post_receives();
            }
        }
        return dice_.chance(eagerness) && party.poll_cqs(dice_);
    }

    /// Drains the connections that have no more to send. Returns whether all are drained.
    bool wind_up()
    {
        bool over = true;
        for (size_t index = 0; index < parties_[0].actors.size(); ++index) {
            Actor &own = parties_[0].actors[index];
            Actor &peer = parties_[1].actors[index];
            if (own.sends_over() && peer.sends_over()) {
                own.drain();
                peer.drain();
            }
            over = over && own.drained() && peer.drained();
        }
        return over;
    }

    Weather weather_;
    Dice dice_;
    const Subnet &subnet_;
    const char *vlan_;
    Network net_;
    std::array<Party, 2> parties_;
};

void run_seeds(Weather weather, std::initializer_list<const char *> symptoms)
{
    for_each_seed(kDefaultSeeds, symptoms, [weather](uint64_t seed, Totals &totals) {
        Trial trial(weather, seed);
        trial.play();
        trial.audit();
        for (auto &[name, total] : totals) {
            total += trial.count(name.c_str());
        }
    });
}

TEST(RandomTraffic, OnACleanLinkIsSentOnce)
{
    run_seeds(Weather::kClean, {"tx_packets", "cq_full_waits", "tx_port_full", "req_cqe_error"});
}

TEST(RandomTraffic, SurvivesMildFaults)
{
    run_seeds(Weather::kMild,
              {"tx_packets", "rx_icrc_errors", "duplicate_request", "packet_seq_err",
               "implied_nak_seq_err", "rnr_nak_retry_err", "local_ack_timeout_err"});
}

TEST(RandomTraffic, IsIntactOrFailsCleanlyUnderHarshFaults)
{
    run_seeds(Weather::kHarsh, {"tx_packets", "req_cqe_error", "resp_cqe_error"});
}

} // namespace
} // namespace rdmadev::test

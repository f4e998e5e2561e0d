// SPDX-License-Identifier: BSD-3-Clause
// Hosts that connect, accept, refuse, disconnect, reset and restart at random. Each attempt carries
// a number of its own as private data, by which the two ends of a connection are matched.
#include "dice.hpp"
#include "negotiation.hpp"
#include "seeds.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

namespace rdmadev::test {
namespace {

constexpr uint64_t kDefaultCmSeeds = 60;
constexpr int kSteps = 400;
constexpr size_t kWorkers = 2;
constexpr size_t kEndsPerWorker = 6;
/// Longer than every timeout and delay, and than what each may set off.
constexpr Nanos kAftermath = 30s;

Bytes as_data(uint64_t attempt)
{
    Writer write;
    write(attempt);
    return write.bytes;
}

uint64_t attempt_in(const rdmadev_cm_event &event)
{
    return Reader(private_data(event)).number(8);
}

/// A QP, and what its application knows about it.
struct End : Side {
    enum class Phase : uint8_t { kIdle, kTrying, kEstablished, kOver };

    End(Host &owner, rdmadev_qp_type type)
        : Side(owner, {.cq_size = 8, .memory_size = 8192, .type = type})
    {}

    Phase phase = Phase::kIdle;
    bool is_client = false;
    bool leaving = false;
    uint64_t attempt = 0;
};

/// One life of a host.
struct Machine {
    Machine(Network &net, const Address &address, Dice &dice)
        : node(net, address, fmt::format(",mtu={}", dice.pick({512, 1024, 4096})))
    {
        hosts = {&node.host, &node.add_worker({1, dice.pick<uint16_t>({1, RDMADEV_NO_QUEUE})})};
        node.station.steer = [&dice] { return static_cast<uint16_t>(dice.any() % kWorkers); };
        for (size_t index = 0; index < kWorkers * kEndsPerWorker; ++index) {
            ends.emplace_back(*hosts.at(index % kWorkers),
                              index % 3 == 2 ? RDMADEV_QPT_UC : RDMADEV_QPT_RC);
        }
        listen(dice);
    }

    ~Machine()
    {
        for (const rdmadev_cm_event &request : requests) {
            rdmadev_reject(request.request, node.host.worker, nullptr, 0);
        }
    }

    void listen(Dice &dice)
    {
        listeners.clear();
        for (const rdmadev_qp_type type : {RDMADEV_QPT_RC, RDMADEV_QPT_UC}) {
            listeners.emplace_back(hosts.at(dice.any() % kWorkers)->worker,
                                   rdmadev_listen_attr{kService, type, dice.pick({1U, 0U, 0U})});
        }
    }

    Node node;
    std::array<Host *, kWorkers> hosts{};
    std::deque<End> ends;
    std::vector<Listener> listeners;
    std::vector<rdmadev_cm_event> requests; ///< Not yet answered.
    std::set<uint64_t> requested;
    /// An earlier life may have had these tried again under a new id, so both may be reported.
    uint64_t attempts_before = 0;
};

class CmTrial {
public:
    CmTrial(bool stormy, uint64_t seed, Totals &totals)
        : stormy_(stormy), dice_(seed), subnet_(seed % 2 == 0 ? kIpv4 : kIpv6),
          addresses_{subnet_.own, subnet_.peer, subnet_.stranger}, totals_(totals)
    {
        net_.recording = false;
        net_.latency = 20us;
        if (stormy) {
            net_.rule = random_faults({.drop = dice_.pick({0.05, 0.2, 0.5}),
                                       .duplicate = 0.2,
                                       .delay = 0.3,
                                       .corrupt = 0.02,
                                       .longest_delay = dice_.pick<Nanos>({1ms, 30ms, 500ms})},
                                      seed);
        }
        for (size_t index = 0; index < machines_.size(); ++index) {
            machines_.at(index).emplace(net_, addresses_.at(index), dice_);
        }
    }

    void play()
    {
        for (int step = 0; step < kSteps; ++step) {
            act(dice_.any() % machines_.size());
            if (dice_.chance(0.7)) {
                net_.run_for(dice_.pick<Nanos>({0us, 10us, 30us, 1ms, 20ms}));
            }
        }
        net_.rule = {};
        calm_down();
        check_connections();
        for_each_end([](End &end) {
            if (end.phase == End::Phase::kEstablished) {
                end.qp.disconnect();
                end.leaving = true;
            }
        });
        calm_down();
        for_each_end([](End &end) { end.move_to(RDMADEV_QPS_RESET); });
        require(net_.run_out(2 * kAftermath), "the network never goes quiet");
        for (auto &machine : machines_) {
            require(machine->node.packets_in_use() + net_.rx_pool.in_use() == 0, "an mbuf is kept");
            for (const char *name : {"cm_retries", "cm_duplicates", "handed_off", "tx_relayed"}) {
                note(name, machine->node.count(name));
            }
        }
    }

private:
    void note(const std::string &symptom, uint64_t times = 1)
    {
        if (const auto found = totals_.find(symptom); found != totals_.end()) {
            found->second += times;
        }
    }

    void for_each_end(const std::function<void(End &)> &visit)
    {
        for (auto &machine : machines_) {
            std::ranges::for_each(machine->ends, visit);
        }
    }

    rdmadev_cm_param param(const Bytes &data)
    {
        return carrying(data, {.timeout_ms = stormy_ ? dice_.pick({50U, 500U, 3000U}) : 0});
    }

    void act(size_t index)
    {
        Machine &machine = *machines_.at(index);
        End &end = machine.ends.at(dice_.any() % machine.ends.size());
        const uint32_t roll = dice_.between(0, 199);
        if (roll < 90) {
            take_events(*machine.hosts.at(dice_.any() % kWorkers), machine);
        } else if (roll < 140) {
            answer(machine);
        } else if (roll < 180) {
            use(end);
        } else if (roll < 190 && end.phase != End::Phase::kIdle) {
            end.qp.disconnect();
            end.leaving = true;
        } else if (roll < 196) {
            reset(end);
        } else if (roll < 198) {
            machine.listen(dice_);
        } else if (stormy_ && roll == 199) {
            machine.node.station.set_link(false); // So that it dies without a word.
            machines_.at(index).emplace(net_, addresses_.at(index), dice_).attempts_before =
                attempts_;
        }
    }

    static void reset(End &end)
    {
        end.move_to(RDMADEV_QPS_RESET);
        end.phase = End::Phase::kIdle;
    }

    static void begin(End &end, bool is_client, uint64_t attempt)
    {
        // A client that failed may try again as it is.
        if (end.state() != RDMADEV_QPS_INIT) {
            reset(end);
        }
        end.phase = End::Phase::kTrying;
        end.is_client = is_client;
        end.leaving = false;
        end.attempt = attempt;
    }

    static bool is_free(const End &end)
    {
        return end.phase == End::Phase::kIdle || end.phase == End::Phase::kOver;
    }

    /// Connects to any host, its own included.
    void use(End &end)
    {
        if (is_free(end)) {
            begin(end, true, ++attempts_);
            const Address &server = addresses_.at(dice_.any() % addresses_.size());
            end.qp.connect(address_of(server, dice_.chance(0.9) ? kService : kService + 1),
                           param(as_data(end.attempt)));
        }
    }

    void answer(Machine &machine)
    {
        if (machine.requests.empty()) {
            return;
        }
        std::swap(machine.requests.at(dice_.any() % machine.requests.size()),
                  machine.requests.back());
        const rdmadev_cm_event request = machine.requests.back();
        machine.requests.pop_back();
        const Bytes data = as_data(attempt_in(request));
        const auto end = std::ranges::find_if(machine.ends, [&](const End &candidate) {
            return is_free(candidate) && rdmadev_qp_get_type(candidate.qp) == request.qp_type;
        });
        if (end == machine.ends.end() || dice_.chance(0.15)) {
            check(rdmadev_reject(request.request, machine.hosts.at(dice_.any() % kWorkers)->worker,
                                 data.data(), static_cast<uint32_t>(data.size())));
        } else {
            begin(*end, false, attempt_in(request));
            end->qp.accept(request.request, param(data));
        }
    }

    void take_events(Host &host, Machine &machine)
    {
        for (const rdmadev_cm_event &event : host.cm_events()) {
            note(summary(event));
            if (event.type == RDMADEV_CM_REQUEST) {
                machine.requests.push_back(event);
                require(machine.requested.insert(attempt_in(event)).second ||
                            attempt_in(event) <= machine.attempts_before,
                        fmt::format("attempt {} was reported twice", attempt_in(event)));
            } else {
                follow(*static_cast<End *>(static_cast<Side *>(event.context)), event);
            }
        }
    }

    void follow(End &end, const rdmadev_cm_event &event) const
    {
        const std::string what = fmt::format("{} for the {} of attempt {}", summary(event),
                                             end.is_client ? "client" : "server", end.attempt);
        const bool ends_connection = event.type == RDMADEV_CM_DISCONNECTED;
        require(end.phase == (ends_connection ? End::Phase::kEstablished : End::Phase::kTrying),
                "out of turn: " + what);
        require(event.cause != RDMADEV_CM_CAUSE_LOCAL || end.leaving, "unasked: " + what);
        require(stormy_ || (event.cause != RDMADEV_CM_CAUSE_TIMED_OUT &&
                            event.cause != RDMADEV_CM_CAUSE_NO_NEIGHBOUR),
                "on a clean link: " + what);
        if (event.type == RDMADEV_CM_ESTABLISHED) {
            require(!end.is_client || attempt_in(event) == end.attempt, "misdirected: " + what);
            end.phase = End::Phase::kEstablished;
        } else {
            const bool reusable = end.is_client && !ends_connection && !end.leaving;
            require(end.state() == (reusable ? RDMADEV_QPS_INIT : RDMADEV_QPS_ERR),
                    "wrong QP state after " + what);
            end.phase = End::Phase::kOver;
        }
    }

    /// Serves all events and requests until everything that was started must have ended.
    void calm_down()
    {
        const auto serve = [this] {
            for (auto &machine : machines_) {
                for (Host *host : machine->hosts) {
                    take_events(*host, *machine);
                }
                while (!machine->requests.empty()) {
                    answer(*machine);
                }
            }
            return false;
        };
        net_.run_until(serve, kAftermath);
        for_each_end([](const End &end) {
            require(end.phase != End::Phase::kTrying &&
                        !(end.phase == End::Phase::kEstablished && end.leaving),
                    fmt::format("attempt {} has no outcome", end.attempt));
        });
    }

    void check_connections()
    {
        for (auto &machine : machines_) {
            machine->node.station.steer = {}; // UC's packets must stay in order.
        }
        std::map<uint64_t, std::vector<End *>> connections;
        for_each_end([&](End &end) {
            if (end.phase == End::Phase::kEstablished) {
                connections[end.attempt].push_back(&end);
            }
        });
        for (const auto &[attempt, ends] : connections) {
            // One end may outlive the other if that died, or all that it said was lost.
            require(ends.size() == 2 || (ends.size() == 1 && stormy_),
                    fmt::format("attempt {} has {} ends", attempt, ends.size()));
            if (ends.size() == 2) {
                pass_data(*ends[0], *ends[1]);
                pass_data(*ends[1], *ends[0]);
                note("working connections");
            }
        }
    }

    void pass_data(End &from, End &to)
    {
        const uint64_t seed = dice_.any();
        fill_pattern(from.memory.bytes(), seed);
        to.post_recv(to.memory.sge());
        from.complete(wr::send(from.memory.sge()));
        require(to.next_recv().status == RDMADEV_WC_SUCCESS &&
                    bool{has_pattern(to.memory.bytes(), seed)},
                fmt::format("the connection of attempt {} does not work", from.attempt));
    }

    bool stormy_;
    Dice dice_;
    const Subnet &subnet_;
    std::array<Address, 3> addresses_;
    Totals &totals_;
    uint64_t attempts_ = 0;
    Network net_;
    std::array<std::optional<Machine>, 3> machines_;
};

TEST(RandomConnections, OnACleanLinkNeverTimeOutOrStayHalfOpen)
{
    for_each_seed(kDefaultCmSeeds,
                  {"working connections", "FAILED NO_LISTENER", "FAILED REJECTED 28",
                   "FAILED LOCAL", "DISCONNECTED PEER", "handed_off", "tx_relayed"},
                  [](uint64_t seed, Totals &totals) { CmTrial(false, seed, totals).play(); });
}

TEST(RandomConnections, EachEndOnceThroughFaultsAndRestarts)
{
    for_each_seed(kDefaultCmSeeds,
                  {"working connections", "FAILED TIMED_OUT", "FAILED REJECTED 4",
                   "DISCONNECTED STALE", "cm_retries", "cm_duplicates"},
                  [](uint64_t seed, Totals &totals) { CmTrial(true, seed, totals).play(); });
}

} // namespace
} // namespace rdmadev::test

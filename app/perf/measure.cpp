// SPDX-License-Identifier: BSD-3-Clause
#include "measure.hpp"

#include "bare.hpp"
#include "connection.hpp"
#include "statistics.hpp"
#include "verbs.hpp"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace rdmadev::perf {
namespace {

/// Resolves addresses and warms the caches. It is not counted.
constexpr Limit kWarmUp{.messages = kUnlimited, .seconds = 0.005};
/// Short, so that the test and bare meet the machine in the same mood.
constexpr double kSliceBesideBare = 0.01;
/// Every slice ends by running its queues empty, which under loss may take a timeout.
constexpr double kLongSlice = 0.2;

Tally run_slice(Workload &workload, Limit limit)
{
    const uint64_t start = rte_rdtsc();
    const uint64_t messages = workload.run(limit);
    return {messages, seconds_in(rte_rdtsc() - start)};
}

class Measurement {
public:
    Measurement(const Testbed &testbed, const Case &c, const Progress &progress)
        : testbed_(testbed), case_(c), progress_(progress), result_{.settings = c}
    {}

    Result take()
    {
        try {
            if (case_.is_bare()) {
                run_bare();
            } else {
                run_verbs();
            }
        } catch (const Interrupted &) { // NOLINT(bugprone-empty-catch): what has finished stands.
        } catch (const std::exception &error) {
            result_.error = error.what();
        }
        summarise();
        return result_;
    }

private:
    void run_bare()
    {
        const Buffers sources(testbed_.client().pd, case_);
        const Buffers targets(testbed_.server().pd, case_);
        const auto bare = make_bare_workload({testbed_.client(), sources},
                                             {testbed_.server(), targets}, testbed_.mtu(), case_);
        bare->run(kWarmUp);
        run_slices(*bare, kLongSlice, [](const Tally &) {});
    }

    void run_verbs()
    {
        Connection &connection = connection_.emplace(testbed_, case_);
        const auto test = make_verb_workload(connection, case_, round_trips_);
        test->run(kWarmUp);
        round_trips_.clear();
        connection.inject_loss(case_.loss);
        if (!case_.beside_bare || !testbed_.crosses_port()) {
            run_slices(*test, kLongSlice, [](const Tally &) {});
            return;
        }

        const auto bare = make_yardstick(connection);
        run_slices(*test, case_.loss.tx > 0 ? kLongSlice : kSliceBesideBare,
                   [&](const Tally &slice) {
                       const Connection::Pause pause(connection);
                       if (ratios_.empty()) {
                           bare->run(kWarmUp);
                       }
                       const Tally beside = run_slice(*bare, {kUnlimited, kSliceBesideBare});
                       bare_ += beside;
                       ratios_.push_back(slice.mops() / beside.mops());
                   });
    }

    /// Bare over the test's own buffers, in the direction of the test's payload.
    [[nodiscard]] std::unique_ptr<Workload> make_yardstick(const Connection &connection) const
    {
        const BareEnd client{testbed_.client(), connection.client().local.value()};
        const BareEnd server{testbed_.server(), connection.server().exposed.value()};
        const bool inward = case_.test.verb == Verb::kRead;
        return make_bare_workload(inward ? server : client, inward ? client : server,
                                  testbed_.mtu(), case_);
    }

    template <class After> void run_slices(Workload &workload, double slice_seconds, After after)
    {
        Tally &tally = result_.tally;
        while (tally.messages < case_.messages && tally.seconds < case_.seconds) {
            const Tally slice =
                run_slice(workload, {case_.messages - tally.messages,
                                     std::min(slice_seconds, case_.seconds - tally.seconds)});
            tally += slice;
            after(slice);
            progress_(result_);
        }
    }

    void summarise()
    {
        if (!ratios_.empty()) {
            result_.bare = {bare_, median(ratios_)};
        }
        if (case_.test.latency) {
            const auto us = [this](double fraction) {
                return seconds_in(round_trips_.percentile(fraction)) * 1e6 /
                       (case_.is_ping_pong() ? 2 : 1);
            };
            result_.latency = {us(0), us(0.5), us(0.99), us(1)};
        }
        if (connection_) {
            result_.dropped_packets = connection_->counter("injected_drops");
            result_.resent_packets = connection_->counter("retransmitted_packets");
        }
    }

    const Testbed &testbed_;
    const Case &case_;
    const Progress &progress_;
    Result result_;
    std::optional<Connection> connection_;
    Distribution round_trips_;
    Tally bare_;
    std::vector<double> ratios_;
};

} // namespace

Result measure(const Testbed &testbed, const Case &c, const Progress &progress)
{
    return Measurement(testbed, c, progress).take();
}

} // namespace rdmadev::perf

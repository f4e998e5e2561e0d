// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "server.hpp"

#include <functional>
#include <optional>
#include <vector>

namespace rdmadev::perf {

/// The active end of a run. Without --connect it has a Server of its own, which gets a step
/// whenever it waits. That is all that differs between one process and two.
class Client {
public:
    /// Hears the figures so far, between slices.
    using Progress = std::function<void(const Result &)>;

    Client(Testbed &testbed, const Options &options);

    // If one of these throws, call give_up().

    /// @param timeout For the control QP: see control_timeout().
    void connect(uint8_t timeout);
    void measure(const Case &c, const Progress &progress);
    void say_goodbye();

    /// As Side::give_up(), for both ends if both are here.
    Ending give_up();

    [[nodiscard]] const Side &side() const { return side_; }
    /// Of the case that was begun last. It covers the slices that had finished.
    [[nodiscard]] const Result &result() const { return result_; }

private:
    /// How many messages each end has sent in the case, and how many of them count.
    struct Counts {
        uint64_t own = 0;
        uint64_t peer = 0;
        uint64_t delivered = 0;
    };
    struct Slice {
        Counts counts;
        double seconds;
    };

    void wait_until(auto done);
    void pass(double seconds);
    template <class Answer> Answer ask(const message::Any &order);

    bool try_to_connect(const rdmadev_address &peer, uint8_t timeout, bool last_try);
    void set_up(const Case &c);
    void run_slices(const Progress &progress);
    Slice run_test(message::Begin begin, Limit limit);
    Slice run_bare(message::Begin begin, Limit limit);
    void compare_with_bare(const Tally &slice);
    void summarise();

    Testbed &testbed_;
    const Options &options_;
    Side side_;
    std::optional<Server> server_;
    Result result_{};
    Counts counts_;
    Tally bare_;
    /// For each slice: the ratio to bare's rate, or the ticks added to its round trip.
    std::vector<double> comparisons_;
};

} // namespace rdmadev::perf

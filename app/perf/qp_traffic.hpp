// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "lanes.hpp"
#include "statistics.hpp"
#include "traffic.hpp"

#include <memory>
#include <optional>

namespace rdmadev::perf {

/// An lcore's traffic in a test that posts to QPs.
class QpTraffic : public Traffic {
public:
    struct Parts {
        const Case &settings;
        Role role;
        const Share &share;
        const std::optional<Buffers> &local;
        const std::optional<Buffers> &exposed;
        RemoteBuffers remote;
        /// Null unless the case needs them.
        Credits *credits;
        /// Where the client of a latency test puts its times.
        RoundTrips &round_trips;
    };

    /// The share must have a busy QP. This posts its receives.
    static std::unique_ptr<QpTraffic> make(const Parts &parts);

    [[nodiscard]] uint64_t sent() const override { return sender ? sender->posted() : 0; }

    /// Throws if one has failed, and was not merely flushed.
    void check_sends();
    /// While the QPs drain: takes completions of any status. Returns how many were flushed.
    uint64_t collect();
    [[nodiscard]] bool all_returned() const;

protected:
    explicit QpTraffic(const Parts &parts);

    rdmadev_worker *worker;
    std::optional<Sender> sender;
    std::optional<Receiver> receiver;
};

} // namespace rdmadev::perf

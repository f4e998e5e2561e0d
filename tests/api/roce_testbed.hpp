// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/pools.hpp"
#include "support/service_core.hpp"
#include "testbed.hpp"

#include <deque>
#include <optional>
#include <string>

namespace rdmadev::test {

/// Two started ring ports, wired to each other.
struct RingPorts {
    explicit RingPorts(unsigned slots = 1024);

    /// The string that opens a device on one end, with @p options appended.
    [[nodiscard]] std::string spec(unsigned end, const std::string &options = "") const;
    [[nodiscard]] rdmadev_worker_attr worker_attr() const;

    GuardedPool packets{2047};
    app::RingPair rings;
    app::StartedPort first;
    app::StartedPort second;
};

struct RoceOptions {
    unsigned devices = 2;
    bool service_engine = false;
    unsigned ring_slots = 1024;
};

class RoceTestbed : public Testbed {
public:
    explicit RoceTestbed(const RoceOptions &options = {});
    ~RoceTestbed() override;

    Host &near() override { return hosts_.front(); }
    Host &far() override { return hosts_.back(); }
    [[nodiscard]] const RingPorts &ports() const { return ports_; }

private:
    bool step();

    std::optional<ServiceCore> service_core_;
    RingPorts ports_;
    std::deque<Device> devices_;
    std::deque<Host> hosts_;
};

} // namespace rdmadev::test

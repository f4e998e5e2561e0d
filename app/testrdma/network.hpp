// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "ports.hpp"

#include <list>
#include <optional>
#include <vector>

namespace testrdma {

/// Keeps every port that EAL found started. If it found none, two ring ports that face each other.
class Network {
public:
    Network();

    [[nodiscard]] bool in_process() const { return pair_.has_value(); }
    [[nodiscard]] const std::list<rdmadev::app::StartedPort> &ports() const { return ports_; }
    [[nodiscard]] rte_mempool *packet_pool() const { return packets_.get(); }

    /// Closes the ports, once no worker is left. Throws if a packet is not back in the pool.
    void close();

private:
    rdmadev::app::Mempool packets_;
    std::optional<rdmadev::app::RingPair> pair_;
    std::list<rdmadev::app::StartedPort> ports_;
};

} // namespace testrdma

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "plan.hpp"
#include "ports.hpp"

#include <rdmadev.hpp>

#include <deque>

namespace rdmadev::perf {

/// A worker's hub for one case, with the pool that messages are sent from and received into.
class PooledHub {
public:
    PooledHub(rdmadev_worker *worker, const Case &c);
    PooledHub(const PooledHub &) = delete;
    PooledHub &operator=(const PooledHub &) = delete;
    ~PooledHub();

    [[nodiscard]] Hub &hub() { return hub_; }
    [[nodiscard]] rte_mempool *pool() const { return pool_.get(); }

    /// In place of rdmadev_cm_poll(): takes an event that the hub has passed on, if there is one.
    bool take_event(rdmadev_cm_event &event);

    /// Destroys the hub, whose channels are gone, and says whether all mbufs are back in the pool.
    bool close();

private:
    rdmadev_worker *worker_;
    /// They wait here since their handlers throw, which must not pass through the library.
    std::deque<rdmadev_cm_event> events_;
    app::Mempool pool_;
    Hub hub_;
};

} // namespace rdmadev::perf

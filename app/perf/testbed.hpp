// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "crew.hpp"
#include "hub.hpp"
#include "plan.hpp"
#include "ports.hpp"
#include "result.hpp"

#include <rdmadev.hpp>

#include <deque>
#include <optional>
#include <string>

namespace rdmadev::perf {

/// Hears the connection manager's events. It may throw.
class CmHandler {
public:
    CmHandler() = default;
    CmHandler(const CmHandler &) = delete;
    CmHandler &operator=(const CmHandler &) = delete;

    virtual void on_event(const rdmadev_cm_event &event, uint32_t lane) = 0;

protected:
    ~CmHandler() = default;
};

/// The context of every QP, listener and lookup, since the two ends may share a worker.
struct CmTag {
    CmHandler *handler;
    uint32_t lane;
};

std::string describe(const rdmadev_cm_event &event);

/// Reads the port's queue in place of the worker.
class QueueReader {
public:
    QueueReader() = default;
    QueueReader(const QueueReader &) = delete;
    QueueReader &operator=(const QueueReader &) = delete;

    /// Picks out its own frames, and leaves the mbufs to the caller.
    virtual void read(std::span<rte_mbuf *> frames) = 0;

protected:
    ~QueueReader() = default;
};

/// A device, with its port started, if it has one, and a worker for each lcore.
class Station {
public:
    Station(std::string spec, Device device, rte_mempool *pool, unsigned lcores,
            std::optional<uint16_t> queues);

    [[nodiscard]] const std::string &spec() const { return spec_; }
    [[nodiscard]] const rdmadev_device_info &info() const { return device_.info(); }
    [[nodiscard]] rdmadev_device *device() const { return device_; }
    [[nodiscard]] rdmadev_pd *pd() const { return pd_; }
    [[nodiscard]] rte_mempool *packet_pool() const { return packet_pool_; }
    [[nodiscard]] const std::optional<app::StartedPort> &port() const { return port_; }
    [[nodiscard]] rdmadev_worker *worker(unsigned index) const { return workers_[index]; }
    /// False only if its port's link is down, as a memif's is once the peer has left.
    [[nodiscard]] bool has_link() const { return !port_ || app::wait_for_link(port_->id(), {}); }

    /// The hub of a worker, which is made for @p c unless the other end has it already.
    std::shared_ptr<PooledHub> hub(unsigned index, const Case &c);

    /// Polls the first so many workers.
    uint32_t poll(unsigned workers) const;
    /// Gives their connection manager events to the handlers.
    void dispatch(unsigned workers) const;

    /// Since the station was made.
    [[nodiscard]] PacketCounts packet_counts() const;

    /// Keeps engines on service cores off the port until each call is undone by resume_engines().
    void pause_engines();
    void resume_engines();

    void destroy_workers() { workers_.clear(); }
    /// Frees what the port has received. A ring holds the very mbufs that were sent.
    void empty_queues() const;

    /// While there are any, nobody may poll the workers.
    std::vector<QueueReader *> readers;

private:
    void run_services(bool run) const;

    std::string spec_;
    rte_mempool *packet_pool_;
    Device device_;
    std::optional<app::StartedPort> port_;
    Pd pd_;
    std::vector<Worker> workers_;
    std::vector<std::weak_ptr<PooledHub>> hubs_;
    unsigned pauses_ = 0;
};

/// Where this process's ends run: on a station each, or both on one. It lasts for all cases.
class Testbed {
public:
    /// Throws std::runtime_error, naming the cause.
    explicit Testbed(const Options &options);

    [[nodiscard]] const std::deque<Station> &stations() const { return stations_; }
    [[nodiscard]] Station &station(Role role)
    {
        return role == Role::kClient ? stations_.front() : stations_.back();
    }
    [[nodiscard]] Crew &crew() { return crew_; }
    /// As far as this process decides them.
    [[nodiscard]] const Terms &terms() const { return terms_; }

    /// Closes the devices and stops the ports. Returns how many mbufs have not come back.
    unsigned close();

private:
    std::vector<std::string> provide_ports(const Options &options);
    void add_station(const std::string &spec, Device device, const Options &options);
    void settle_terms(const Options &options);

    Crew crew_;
    /// Only if a device has a port.
    app::Mempool packet_pool_;
    std::optional<app::RingPair> rings_;
    std::deque<Station> stations_;
    /// By the ports' drivers as they started, which some keep until they are closed.
    unsigned mbufs_taken_ = 0;
    Terms terms_;
};

} // namespace rdmadev::perf

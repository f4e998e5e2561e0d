// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "buffers.hpp"
#include "testbed.hpp"

#include <optional>
#include <vector>

namespace rdmadev::perf {

/// One side of a case: its memory and its queues.
struct End {
    struct Roles {
        bool initiates;
        bool responds;
    };

    End(const Station &station, rdmadev_worker *on, const Case &c, Roles roles);

    /// What the other end must be told, for each QP.
    [[nodiscard]] std::vector<rdmadev_endpoint> endpoints(uint32_t mtu) const;
    void connect(const std::vector<rdmadev_endpoint> &own,
                 const std::vector<rdmadev_endpoint> &peer, uint8_t timeout);

    rdmadev_worker *worker;
    /// What its own requests name.
    std::optional<Buffers> local;
    /// What the peer's requests reach.
    std::optional<Buffers> exposed;
    Cq send_cq;
    Cq recv_cq;
    std::vector<Qp> qps;
};

/// Both ends of a case in this process, connected, with a worker on each station.
class Connection {
public:
    Connection(const Testbed &testbed, const Case &c);

    [[nodiscard]] const End &client() const { return client_; }
    [[nodiscard]] const End &server() const { return server_; }

    void inject_loss(rdmadev_loss loss);
    /// The sum over the workers.
    [[nodiscard]] uint64_t counter(std::string_view name) const;

    /// Keeps engines on service cores away from the ports for as long as it lives.
    class Pause {
    public:
        explicit Pause(const Connection &connection);
        Pause(const Pause &) = delete;
        Pause &operator=(const Pause &) = delete;
        ~Pause();

    private:
        std::vector<uint32_t> services_;
    };

private:
    std::vector<Worker> workers_;
    End client_;
    End server_;
};

} // namespace rdmadev::perf

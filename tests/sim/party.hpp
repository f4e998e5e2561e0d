// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "roce/actor.hpp"
#include "simulation.hpp"

#include <array>
#include <optional>

// The hosts and connections of the model-based test. What departs from the model throws.
namespace rdmadev::test::sim {

/// A machine, and what its QPs share.
struct Party {
    Party(Machine &own, rte_mempool *mbufs, Dice &dice);

    Machine &machine;
    rte_mempool *pool;
    PoolRegistration registration;
    std::array<Cq, 2> cqs;
    std::optional<Stock> stock;
    Listener listener;
};

/// Two QPs that live several lives. In each they are connected, by hand or by the connection
/// manager, and a new pair of actors plays until it is done or one is stopped. Then each QP is
/// reset or replaced.
class Connection {
public:
    struct End {
        Party &party;
        std::optional<Side> side{};
        bool signal_all = false;
        Stock *stock = nullptr;
        std::optional<uint32_t> psn{}; ///< Its first, when it was last connected by hand.
        std::optional<Actor> actor{};
        bool established = false;
        bool paused = false; ///< In SQD.
        Nanos next_post{};
    };

    /// @param harsh Retries may run out.
    Connection(Simulation &simulation, Party &client, Party &server, bool harsh, Totals &totals);
    Connection(const Connection &) = delete;
    Connection &operator=(const Connection &) = delete;
    ~Connection();

    /// A turn of one end's application. Returns whether it did anything.
    bool act(End &end);
    void handle(End &end, const rdmadev_event &event);
    void handle(End &end, const rdmadev_cm_event &event);
    /// Returns false unless the request is of this connection's present life.
    bool accept(const rdmadev_cm_event &event);

    [[nodiscard]] bool over() const { return !ends[0].actor; }
    [[nodiscard]] std::string status() const;

    std::array<End, 2> ends;

private:
    void begin_life();
    void renew_qp(End &end, bool may_reuse);
    void connect_by_hand();
    rdmadev_endpoint endpoint_of(End &end);
    [[nodiscard]] rdmadev_cm_param cm_param() const;
    void check_agreement() const;
    void meddle(End &end);
    void stop(End &end);
    void discard(End &end);
    bool wind_up();
    void note(const char *happening);

    Simulation &simulation_;
    Dice &dice_;
    Totals &totals_;
    bool harsh_;
    uint32_t lives_left_;

    // Of the present life.
    uint64_t token_ = 0; ///< The private data of its request.
    bool managed_ = false;
    bool accepted_ = false;
    uint32_t mtu_ = 0;
    uint32_t rd_atomic_ = 0;
    rdmadev_conn_param param_{};
    Nanos pace_{}; ///< The longest wait between two posts.
    uint32_t turns_to_mishap_ = 0;
};

} // namespace rdmadev::test::sim

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/pools.hpp"

#include <rdmadev.hpp>

#include <map>
#include <memory>
#include <string>

namespace rdmadev::interop {

struct LoadOptions {
    rdmadev_qp_type type = RDMADEV_QPT_RC;
    const char *server = nullptr; ///< The address to connect to. Without one, this end listens.
    uint32_t mtu = 0;             ///< The most that a client asks for.
    /// For two roce devices: connections differ in path MTU and recovery, and some are cut short.
    bool varied = false;
};

/// What one end saw. It travels between guest and host as it is.
struct LoadOutcome {
    rdmadev_gid peer;
    uint32_t path_mtu; ///< 0 for datagrams.
    uint64_t sent;     ///< Requests that have succeeded.
    uint64_t received;
    uint64_t grown; ///< Resizes of the CQs.
    uint64_t shrunk;
    uint64_t connections; ///< Those that have ended.
    uint64_t cut;         ///< Those that did so in the middle of their plans.
};

/// Either end of a load, on any device, through the public API alone. Several QPs, which share two
/// CQs, are connected by the connection manager. Over each, both ends at once go through a seeded
/// plan of every operation that its type has, from buffers and from mbufs, and resize their CQs as
/// they go. Each end knows the other's plan, and checks every completion and every byte.
class MixedLoad {
public:
    static constexpr uint32_t kLanes = 4;
    static constexpr uint32_t kRequestsPerLane = 250;

    /// @param packets For a device on an ethdev port.
    MixedLoad(const std::string &device, rte_mempool *packets, const LoadOptions &options);
    MixedLoad(const MixedLoad &) = delete;
    MixedLoad &operator=(const MixedLoad &) = delete;
    ~MixedLoad();

    /// A client calls this once its server listens, and again to replace the QPs that have ended.
    void connect();
    /// Does what can be done without waiting, and says whether there was anything. Throws, naming
    /// the request, if something is wrong or nothing has completed for too long.
    bool step();
    /// Steps, and sleeps in between, until all is checked and the connections have ended.
    LoadOutcome finish();

    /// Whether no QP is left.
    [[nodiscard]] bool is_idle() const { return lanes_.empty(); }
    /// Gives an idle load's CQs their first size, so that its memory can be compared.
    void shrink_cqs();
    [[nodiscard]] const LoadOutcome &outcome() const { return outcome_; }
    [[nodiscard]] unsigned mbufs_in_use() const { return mbufs_.in_use(); }
    [[nodiscard]] Worker &worker() { return worker_; }

private:
    class Lane;
    /// A CQ that takes a new size after every few completions.
    struct RestlessCq {
        Cq cq;
        uint64_t resizes = 0;
        uint64_t taken = 0;
    };

    Lane &lane_numbered(uint32_t number);
    void handle(const rdmadev_cm_event &event);
    bool take_completions(RestlessCq &queue);
    void resize(RestlessCq &queue);

    LoadOptions options_;
    test::GuardedPool mbufs_{1023, 4096};
    Device device_;
    Pd pd_;
    PoolRegistration registration_;
    Worker worker_;
    RestlessCq sends_;
    RestlessCq receives_;
    std::map<uint32_t, std::unique_ptr<Lane>> lanes_; ///< By number, which decides their plans.
    uint32_t next_lane_ = 0;
    Listener listener_;
    LoadOutcome outcome_{};
};

} // namespace rdmadev::interop

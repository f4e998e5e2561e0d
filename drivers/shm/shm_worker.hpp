// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "address_handle.hpp"
#include "cm/manager.hpp"
#include "exports.hpp"
#include "management.hpp"
#include "pairing.hpp"
#include "rendezvous.hpp"

namespace rdmadev::shm {

class AddressHandle;
class ConnectedQp;

/// The shm engine: one step gives QPs their turns, looks at what peers have published and, now and
/// then, at the sockets.
class Worker final : public soft::Worker {
public:
    /// A connected QP takes two of a process's 65,530 mappings.
    static constexpr uint32_t kMaxQps = 1U << 14U;

    Worker(soft::Device &device, Exports &exports, bool remote_peers);
    ~Worker() override;

    uint32_t poll() noexcept override;
    uint32_t poll_cm(std::span<rdmadev_cm_event> events) noexcept override
    {
        return connections_.poll(events);
    }
    soft::cm::Manager &connection_manager() noexcept override { return connections_; }
    std::unique_ptr<core::Qp> create_qp(const rdmadev_qp_init_attr &attr) override;
    std::unique_ptr<core::Ah> create_ah(core::Pd &pd, const rdmadev_path &path) override;

    // The engine's side.

    Lookout &lookout() noexcept { return lookout_; }
    Rendezvous &rendezvous() noexcept { return rendezvous_; }
    Exports &exports() noexcept { return exports_; }
    soft::HandleTable<AddressHandle> &handles() noexcept { return handles_; }
    [[nodiscard]] Block first_block() const noexcept { return first_block_; }

    /// Whether a peer is to seem as if behind a NIC: it answers however slow its process is, and
    /// its end shows only as silence.
    [[nodiscard]] bool has_remote_peers() const noexcept { return remote_peers_; }

    /// Gives it a number that no other QP of this user has.
    uint32_t add_qp(soft::QueuePair &qp);
    void remove_qp(uint32_t num) noexcept;
    soft::QueuePair *find_qp(uint32_t num) noexcept override
    {
        const auto block = blocks_.find(block_of(num));
        return block != blocks_.end() ? block->second.qps.find(num) : nullptr;
    }

    /// Has the next step look at the sockets.
    void expect_notes() noexcept { expects_notes_ = true; }
    /// How often that has been done.
    [[nodiscard]] uint32_t socket_rounds() const noexcept { return socket_rounds_; }
    /// Whether the engine is running a control call, which may wait, and not a step.
    [[nodiscard]] bool in_command() const noexcept { return in_command_; }
    /// Has it look for QPs whose peer's worker is no more.
    void expect_orphans() noexcept { expects_notes_ = has_orphans_ = true; }
    /// For a QP that could not offer its lane yet.
    void offer_later(plumbing::ListHook<ConnectedQp> &qp) noexcept { unoffered_.push_back(qp); }

    void on_note(const note::Management &note) noexcept;
    void on_offer(Offer offer);

private:
    static constexpr uint32_t kBudget = 2 * kQuantum;

    struct Numbers {
        Rendezvous::OpenDoor door;
        soft::NumberTable<soft::QueuePair> qps;
    };

    uint32_t step() noexcept override;
    /// What needs doing only now and then, or is due by the clock.
    [[gnu::noinline]] uint32_t keep_house(soft::Time tick) noexcept;
    [[gnu::cold]] uint32_t serve_sockets() noexcept;
    void start_command() noexcept override { expects_notes_ = in_command_ = true; }
    [[nodiscard]] int arrival_descriptor() const noexcept override
    {
        return rendezvous_.descriptor();
    }
    soft::Time prepare_to_sleep() noexcept override;
    Block claim_block();

    Lookout lookout_;
    bool expects_notes_ = false;
    bool in_command_ = false;
    bool has_orphans_ = false;
    bool asleep_ = false;
    bool remote_peers_;
    uint32_t idle_steps_ = 0;
    uint32_t socket_rounds_ = 0;
    soft::Time last_tick_{};

    Exports &exports_;
    Rendezvous rendezvous_;
    std::map<Block, Numbers> blocks_;
    Block first_block_;
    soft::HandleTable<AddressHandle> handles_;
    plumbing::List<ConnectedQp> unoffered_;
    Management management_;
    soft::cm::Manager connections_;
};

} // namespace rdmadev::shm

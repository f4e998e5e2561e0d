// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "address_handle.hpp"
#include "outlet.hpp"
#include "queue_pair.hpp"

namespace rdmadev::shm {

class Worker;

class AddressHandle final : public soft::AddressHandle {
public:
    AddressHandle(Worker &worker, core::Pd &pd, const rdmadev_path &path);
    ~AddressHandle() override;

    /// With what the path decides filled in.
    Addressee to;
    Label label;
};

/// A UD QP. Its datagrams go in the ring that its worker keeps for the receiver's worker.
class UdQp final : public soft::QueuePair, soft::Timer {
public:
    UdQp(Worker &worker, const rdmadev_qp_init_attr &attr)
        : UdQp(worker, attr, soft::Arena::behind(this))
    {}
    ~UdQp() override;

    /// False if it is not for this QP in its present state.
    bool receive(const rdmadev_gid &from, Label label, Record record,
                 const std::byte *payload) noexcept;

private:
    /// That of the last datagram, which the next is likely to share.
    struct LastHeader {
        rdmadev_gid from;
        uint64_t form; ///< All else that it depends on, or 0.
        std::array<std::byte, RDMADEV_GRH_SIZE> grh;
    } last_header_{};

    UdQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena);

    soft::Turn take_turn() noexcept override;
    void configure(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void disconnect() noexcept override;
    void on_timer() noexcept override { schedule(); }
    void examine_transport(core::Diagnosis &diagnosis) override;

    /// The status with which the request fails, whatever its buffers and its receiver.
    [[nodiscard]] rdmadev_wc_status check(const soft::Request &request) const noexcept;
    /// Null if no worker has the block.
    Outlet *outlet_to(Block block) noexcept;
    /// Sends the datagrams for one worker, from @p request on, and moves that past them.
    rdmadev_wc_status send_run(soft::Request &request, RingWriter &ring, uint32_t &units) noexcept;

    /// Nothing tells when a ring has room again. It looks at once for a while, and then by its
    /// timer.
    soft::Turn::Ending wait_for_room() noexcept;

    Worker &worker_;
    uint32_t vain_turns_ = 0;
    uint32_t qkey_ = 0;
    bool receiving_ = false;
    Block last_block_{};
    std::shared_ptr<Outlet> last_outlet_;
};

} // namespace rdmadev::shm

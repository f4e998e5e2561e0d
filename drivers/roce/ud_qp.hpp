// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "address_handle.hpp"
#include "path.hpp"
#include "roce_qp.hpp"

namespace rdmadev::roce {

class Worker;

class AddressHandle final : public soft::AddressHandle, public Path {
public:
    AddressHandle(Worker &worker, core::Pd &pd, const rdmadev_path &path);
    ~AddressHandle() override;
};

using HandleTable = soft::HandleTable<AddressHandle>;

/// A datagram's contents, if the packet is one.
struct Datagram {
    static std::optional<Datagram> parse(const Packet &packet) noexcept;

    std::span<const std::byte> payload;
    std::optional<uint32_t> immediate;
};

/// A UD QP. While its next request waits for a next hop, it follows that too.
class UdQp final : public Qp, NeighbourUser {
public:
    UdQp(Worker &worker, const rdmadev_qp_init_attr &attr)
        : UdQp(worker, attr, soft::Arena::behind(this))
    {}
    ~UdQp() override;

    void receive(const Packet &packet, const Datagram &datagram) noexcept;

private:
    UdQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena);

    soft::Turn take_turn() noexcept override;
    void configure(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void disconnect() noexcept override;
    void examine_transport(core::Diagnosis &diagnosis) override;
    void on_neighbour(std::optional<rte_ether_addr> /*mac*/) noexcept override { schedule(); }

    /// Nothing if the request is done with, and otherwise why the turn ends. @p room is how many
    /// more the turn may send.
    std::optional<soft::Turn::Ending> send(const soft::Request &request, uint32_t room) noexcept;

    Worker &worker_;
    const uint32_t mtu_;
    const uint32_t ip_header_size_;
    uint32_t qkey_ = 0;
    Psn psn_;
};

} // namespace rdmadev::roce

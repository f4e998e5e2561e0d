// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "address_handle.hpp"
#include "part.hpp"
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
[[gnu::always_inline]] inline std::optional<soft::Part> datagram_in(const Packet &packet) noexcept
{
    const bool with_immediate = packet.opcode() == Opcode::send_only_immediate;
    const OpcodeInfo info =
        with_immediate ? describe(Opcode::send_only_immediate) : describe(Opcode::send_only);
    const int32_t size = packet.payload_size(info) - int32_t{kDethSize};
    if (packet.transport() != Transport::ud || size < 0 ||
        (packet.opcode() != Opcode::send_only && !with_immediate)) [[unlikely]] {
        return std::nullopt;
    }
    const std::byte *payload = packet.payload(info) + kDethSize;
    return soft::Part{.first = true,
                      .last = true,
                      .trailer = info.trailer,
                      .trailer_value = with_immediate ? load32(payload - kImmediateSize) : 0,
                      .size = static_cast<uint32_t>(size),
                      .data = payload,
                      .solicited = packet.solicited()};
}

/// A UD QP. While its next request waits for a next hop, it follows that too.
class UdQp final : public Qp, NeighbourUser {
public:
    UdQp(Worker &worker, const rdmadev_qp_init_attr &attr)
        : UdQp(worker, attr, soft::Arena::behind(this))
    {}
    ~UdQp() override;

    /// Takes the run that starts @p packets, and returns the first packet after it.
    const rdmadev_roce_packet *receive(Packets packets) noexcept;

private:
    UdQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena);

    soft::Turn take_turn() noexcept override;
    void configure(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void disconnect() noexcept override;
    void examine_transport(core::Diagnosis &diagnosis) override;
    void on_neighbour(std::optional<rte_ether_addr> /*mac*/) noexcept override { schedule(); }

    /// Sends the datagrams from @p request on that share its handle, at most @p room, and moves it
    /// past them. Gives why the turn ends, if it does.
    std::optional<soft::Turn::Ending> send_run(soft::Request &request, uint32_t &room) noexcept;
    /// False if a buffer is bad.
    bool push(const soft::Request &request, Outbox::Batch &batch) noexcept;

    Worker &worker_;
    const uint32_t mtu_;
    const uint32_t ip_header_size_;
    uint32_t qkey_ = 0;
    Psn psn_;
};

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#include "ud_qp.hpp"

#include "payload.hpp"
#include "roce_worker.hpp"
#include "serving.hpp"

namespace rdmadev::roce {

using Ending = soft::Turn::Ending;

AddressHandle::AddressHandle(Worker &worker, core::Pd &pd, const rdmadev_path &path)
    : soft::AddressHandle(worker, pd), Path(worker.environment())
{
    worker.on_engine([&] {
        set_num(worker.handles().insert(*this));
        try {
            // Its number stands in for the QPs' in choosing the UDP source port.
            open(worker.neighbours(), path, {RDMADEV_QPT_UD, num(), 0});
        } catch (...) {
            worker.handles().erase(num());
            throw;
        }
    });
}

AddressHandle::~AddressHandle()
{
    auto &engine = static_cast<Worker &>(worker());
    engine.on_engine([this, &engine] {
        engine.handles().erase(num());
        close();
    });
}

std::optional<Datagram> Datagram::parse(const Packet &packet) noexcept
{
    const Opcode opcode = packet.opcode();
    const OpcodeInfo info = describe(opcode);
    const int32_t size = packet.payload_size(info) - static_cast<int32_t>(kDethSize);
    if (packet.transport() != Transport::ud || size < 0 ||
        (opcode != Opcode::send_only && opcode != Opcode::send_only_immediate)) {
        return std::nullopt;
    }
    const std::byte *payload = packet.payload(info) + kDethSize;
    return Datagram{{payload, static_cast<size_t>(size)},
                    info.trailer == Trailer::immediate
                        ? std::optional{load32(payload - kImmediateSize)}
                        : std::nullopt};
}

UdQp::UdQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena)
    : Qp(worker, attr, arena), worker_(worker), mtu_(worker.environment().config.mtu),
      ip_header_size_(worker.environment().config.self.ip_header_size())
{
    worker.on_engine([this] { set_num(worker_.qps().insert(*this)); });
}

UdQp::~UdQp()
{
    shut_down([this] { worker_.qps().erase(num()); });
}

void UdQp::configure(const rdmadev_qp_attr &attr, uint32_t mask)
{
    qkey_ = attr.qkey;
    psn_ = (mask & RDMADEV_QP_SQ_PSN) != 0 ? Psn{attr.sq_psn} : psn_;
    set_receiving(attr.state >= RDMADEV_QPS_RTR);
}

void UdQp::disconnect() noexcept
{
    leave();
    set_receiving(false);
}

void UdQp::receive(const Packet &packet, const Datagram &datagram) noexcept
{
    std::array<std::byte, RDMADEV_GRH_SIZE> ipv4_grh{};
    const std::byte *grh = packet.ip_header(ip_header_size_).data();
    if (ip_header_size_ == kIpv4Size) {
        std::memcpy(&ipv4_grh[RDMADEV_GRH_SIZE - kIpv4Size], grh, kIpv4Size);
        grh = ipv4_grh.data();
    }
    soft::serve_datagram(*this,
                         {grh, packet.source_qp(), packet.qkey() == qkey_, packet.solicited()},
                         datagram.payload, datagram.immediate);
}

inline std::optional<Ending> UdQp::send(const soft::Request &request, uint32_t room) noexcept
{
    const soft::Header &header = request.header();
    const auto target = soft::DatagramTarget::decode(header);
    const AddressHandle *handle =
        core::kDatagrams.has(request.opcode()) ? worker_.handles().find(target.handle) : nullptr;
    if (handle == nullptr || header.length > mtu_) [[unlikely]] {
        fail_send(handle == nullptr ? RDMADEV_WC_LOC_QP_OP_ERR : RDMADEV_WC_LOC_LEN_ERR);
        return Ending::waiting;
    }
    if (handle->outbox == nullptr) [[unlikely]] {
        if (!handle->is_silent()) {
            follow(*handle);
            return Ending::waiting;
        }
        worker_.counters().tx_no_neighbour.add();
        return std::nullopt;
    }
    // Mbufs are taken in bulk, but only if there is more to send.
    if (handle->reserve(request.next().control.valid() ? room : 1) == 0) {
        return Ending::no_room;
    }
    const bool with_immediate = request.opcode() == RDMADEV_WR_SEND_WITH_IMM;
    Outbox::Batch batch = handle->open_batch(1);
    const std::byte *const start = batch.start();
    std::byte *at = batch.address(target.qp_num, target.qkey_or(qkey_), num());
    if (with_immediate) {
        store32(at, header.immediate);
        at += kImmediateSize;
    }
    const auto describe = [&] {
        batch.describe(with_immediate ? Opcode::send_only_immediate : Opcode::send_only, psn_,
                       static_cast<uint32_t>(at - start) + header.length, false,
                       request.control.has(RDMADEV_SEND_SOLICITED) ? kSolicitedBit : 0);
    };
    if (soft::SegmentCursor cursor; !finish_with_payload(batch, request, {0, header.length, true},
                                                         at, memory(), cursor, describe))
        [[unlikely]] {
        fail_send(RDMADEV_WC_LOC_PROT_ERR);
        return Ending::waiting;
    }
    ++psn_;
    counters().tx_packets.add();
    return std::nullopt;
}

soft::Turn UdQp::take_turn() noexcept
{
    soft::Request request{sends().ring(), sends().started()};
    if (!request.control.valid()) {
        return {Ending::empty, 0};
    }
    if (state() == RDMADEV_QPS_SQD) {
        return {Ending::waiting, 0};
    }
    leave();
    worker_.environment().flush_if_bulky();
    soft::Turn turn{Ending::empty, 0};
    for (; request.control.valid(); request = request.next(), ++turn.sent) {
        if (const auto ending =
                turn.sent == kQuantum ? Ending::no_room : send(request, kQuantum - turn.sent)) {
            turn.ending = *ending;
            break;
        }
    }
    if (turn.sent != 0) {
        worker_.environment().hurry();
        sends().start_up_to(request.position);
        sends().finish_up_to(request.position);
        schedule_delivery();
    }
    return turn;
}

} // namespace rdmadev::roce

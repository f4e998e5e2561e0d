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

const rdmadev_roce_packet *UdQp::receive(Packets packets) noexcept
{
    Run run{packets, describe(Opcode::send_only)};
    soft::LastRegion region;
    std::array<std::byte, RDMADEV_GRH_SIZE> ipv4_grh{};
    do {
        const Packet packet = run.packet();
        const std::optional<soft::Part> datagram = datagram_in(packet);
        if (!datagram) [[unlikely]] {
            worker_.counters().rx_malformed.add();
            continue;
        }
        const std::byte *grh = packet.ip_header(ip_header_size_).data();
        if (ip_header_size_ == kIpv4Size) {
            std::memcpy(&ipv4_grh[RDMADEV_GRH_SIZE - kIpv4Size], grh, kIpv4Size);
            grh = ipv4_grh.data();
        }
        counters().rx_packets.add();
        soft::serve_datagram(*this, {grh, packet.source_qp(), packet.qkey() == qkey_}, *datagram,
                             region);
    } while (run.next() && receives_from() == Transport::ud);
    return run.position();
}

[[gnu::always_inline]] inline bool UdQp::push(const soft::Request &request,
                                              Outbox::Batch &batch) noexcept
{
    const soft::Header &header = request.header();
    const auto target = soft::DatagramTarget::decode(header);
    const bool with_immediate = request.opcode() == RDMADEV_WR_SEND_WITH_IMM;
    const std::byte *const start = batch.start();
    std::byte *at = batch.address(target.qp_num, target.qkey_or(qkey_), num());
    if (with_immediate) {
        store32(at, header.immediate);
        at += kImmediateSize;
    }
    const auto describe = [&]() __attribute__((always_inline)) {
        batch.describe(with_immediate ? Opcode::send_only_immediate : Opcode::send_only, psn_,
                       static_cast<uint32_t>(at - start) + header.length, false,
                       request.control.has(RDMADEV_SEND_SOLICITED) ? kSolicitedBit : 0);
    };
    soft::SegmentCursor cursor;
    return finish_with_payload(batch, request, {0, header.length, true}, at, memory(), cursor,
                               describe);
}

inline std::optional<Ending> UdQp::send_run(soft::Request &request, uint32_t &room) noexcept
{
    const uint32_t number = soft::DatagramTarget::decode(request.header()).handle;
    const AddressHandle *handle =
        core::kDatagrams.has(request.opcode()) ? worker_.handles().find(number) : nullptr;
    if (handle == nullptr || request.header().length > mtu_) [[unlikely]] {
        fail_send(handle == nullptr ? RDMADEV_WC_LOC_QP_OP_ERR : RDMADEV_WC_LOC_LEN_ERR);
        return Ending::waiting;
    }
    if (handle->outbox == nullptr) [[unlikely]] {
        if (!handle->is_silent()) {
            follow(*handle);
            return Ending::waiting;
        }
        worker_.counters().tx_no_neighbour.add();
        request = request.next();
        --room;
        return std::nullopt;
    }
    // Mbufs are taken in bulk, but only if there is more to send.
    const uint32_t reserved = handle->reserve(request.next().control.valid() ? room : 1);
    if (reserved == 0) {
        return Ending::no_room;
    }
    Outbox::Batch batch = handle->open_batch(reserved);
    do {
        if (!push(request, batch)) [[unlikely]] {
            fail_send(RDMADEV_WC_LOC_PROT_ERR);
            return Ending::waiting;
        }
        ++psn_;
        --room;
        counters().tx_packets.add();
        request = request.next();
    } while (!batch.full() && core::kDatagrams.has(request.opcode()) &&
             soft::DatagramTarget::decode(request.header()).handle == number &&
             request.header().length <= mtu_);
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
    uint32_t room = kQuantum;
    std::optional<Ending> ending;
    while (!ending && request.control.valid()) {
        ending = room == 0 ? Ending::no_room : send_run(request, room);
    }
    const soft::Turn turn{ending.value_or(Ending::empty), kQuantum - room};
    if (turn.sent != 0) {
        worker_.environment().hurry();
        sends().start_up_to(request.position);
        sends().finish_up_to(request.position);
        schedule_delivery();
    }
    return turn;
}

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#include "packet_scene.hpp"

#include <rte_mbuf.h>

namespace rdmadev::test::fuzz {
namespace {

using Use = GuardedMemory::Use;

// From the start of the BTH.
constexpr size_t kQpAt = 5;
constexpr size_t kPsnAt = 9;
constexpr size_t kExtensionAt = 12;
constexpr size_t kUdpSize = 8;

uint64_t number_at(const Bytes &bytes, size_t offset, size_t size)
{
    return Reader(bytes, offset).number(size);
}

bool is_one_of(uint64_t opcode, std::initializer_list<Op> ops)
{
    return opcode < static_cast<uint64_t>(Transport::kUd) &&
           std::ranges::count(ops, static_cast<Op>(opcode & 0x1fU)) != 0;
}

Settings settings_for(const Bytes &scene)
{
    const auto has = [&](uint8_t trait) { return (number_at(scene, 0, 1) & trait) != 0; };
    Settings settings{.device = ",mtu=1024,workers=2",
                      .subnet = has(PacketScene::kOverIpv6) ? kIpv6 : kIpv4,
                      .lazy_acks = has(PacketScene::kLazyAcks),
                      .side = {.cap = {8, 8}, .cq_size = 4, .memory_size = 1024}};
    settings.congestion_control = !has(PacketScene::kNarrow);
    settings.selective_recovery = has(PacketScene::kSelective);
    if (has(PacketScene::kTagged)) {
        settings.device += ",vlan=5";
        settings.tag = Tag{5};
    }
    if (has(PacketScene::kNarrow)) {
        settings.device += ",window=4";
        settings.rd_atomic = settings.retry_cnt = settings.rnr_retry = 1;
    }
    return settings;
}

} // namespace

PacketScene::PacketScene(const Bytes &traits) : bystander(settings_for(traits))
{
    const uint64_t chosen = number_at(traits, 0, 1);
    settings.arp = (chosen & kAsksForMac) != 0;
    bystander.node.station.rx_segment = (chosen & kChained) != 0 ? 37 : Station::kUnlimited;
    bystander.node.station.strips_tags = (chosen & kStripsTags) != 0;
    for (const rdmadev_qp_type type : kTypes) {
        SideOptions options = settings.side;
        options.type = type;
        options.srq = ends_.size() == 1 ? srq_.get() : nullptr;
        ends_.emplace_back(host_, options);
    }
}

PacketScene::~PacketScene() = default;

void PacketScene::start(const Peer &peer)
{
    peer_ = peer;
    handle_ = Ah(host_.worker, host_.pd, path_to(settings.subnet.stranger, settings));
    for (size_t index = 0; index < kQps; ++index) {
        End &end = ends_[index];
        connect_to(end.side, settings.subnet.stranger, peer.qps.at(index), settings);
        end.next_request = settings.peer_psn;
        end.next_response = settings.own_psn;
        post_receive(end, 700, false);
        post_receive(end, 0, true);
        post_receive(end, 301, false);
    }
    expose();
    post_send(ends_[0], Work::kSend, 600, 0);
    post_send(ends_[0], Work::kRead, 1300, 0);
    post_send(ends_[0], Work::kAdd, 0, 0);
    post_send(ends_[0], Work::kWrite, 900, 0);
    for (size_t index = 1; index < kQps; ++index) {
        post_send(ends_[index], Work::kSend, 10, 0);
    }
    bystander.net.settle();
}

void PacketScene::expose()
{
    const auto address_of = [](GuardedMemory::Piece piece) {
        return reinterpret_cast<uintptr_t>(piece.data());
    };
    const auto add_region = [&](rdmadev_pd *pd, size_t size, Use use, uint32_t access) {
        const auto piece = memory_.lend(size, use);
        exposures_.push_back(
            {{address_of(piece), regions_.emplace_back(pd, piece, access).rkey()}, size});
    };
    add_region(host_.pd, 2048, Use::kWrite, kFullAccess);

    const Mr &whole = memory_.whole.mr;
    const auto shown = memory_.lend(1024, Use::kWrite);
    const uint32_t window_key = window_.next_key();
    ends_[0].side.complete(
        wr::bind({window_, window_key, kRemoteAccess, whole, address_of(shown), shown.size()}));
    exposures_.push_back({{address_of(shown), window_key}, shown.size(), {shown}});

    constexpr uint64_t kIova = 0x1000;
    const std::vector parts{memory_.lend(301, Use::kWrite), memory_.lend(723, Use::kWrite)};
    const uint32_t fastreg_key = fastreg_.next_key();
    ends_[0].side.complete(
        wr::reg({fastreg_, fastreg_key, RDMADEV_ACCESS_LOCAL_WRITE | kRemoteAccess, kIova},
                {whole.sge(parts[0]), whole.sge(parts[1])}));
    exposures_.push_back({{kIova, fastreg_key}, parts[0].size() + parts[1].size(), parts});

    add_region(host_.pd, 1024, Use::kRead, RDMADEV_ACCESS_REMOTE_READ);
    add_region(host_.pd, 512, Use::kNone, RDMADEV_ACCESS_LOCAL_WRITE);
    add_region(other_domain_, 512, Use::kNone, kFullAccess);
}

void PacketScene::translate_key(Bytes &packet, size_t key_at, bool has_address, Into into) const
{
    const uint64_t key = number_at(packet, key_at, 4);
    for (size_t index = 0; index < exposures_.size() && packet.size() >= key_at + 4; ++index) {
        const Remote start = exposures_[index].start;
        if (key != (into == Into::kWire ? index : start.rkey)) {
            continue;
        }
        patch(packet, key_at, 4, into == Into::kWire ? start.rkey : index);
        if (has_address) {
            patch(packet, kExtensionAt, 8,
                  number_at(packet, kExtensionAt, 8) +
                      (into == Into::kWire ? start.addr : -start.addr));
        }
    }
}

void PacketScene::translate(Bytes &packet, Into into)
{
    const uint64_t opcode = number_at(packet, 0, 1);
    if (static_cast<Op>(opcode) == Op::kRepair ||
        is_one_of(opcode, {Op::kWriteFirst, Op::kWriteOnly, Op::kWriteOnlyImm, Op::kRead,
                           Op::kCompareSwap, Op::kFetchAdd})) {
        translate_key(packet, kExtensionAt + 8, true, into);
    } else if (is_one_of(opcode, {Op::kSendLastInv, Op::kSendOnlyInv})) {
        translate_key(packet, kExtensionAt, false, into);
    }
    size_t index = 0;
    while (index < kQps &&
           number_at(packet, kQpAt, 3) != (into == Into::kWire ? index : qp_num(index))) {
        ++index;
    }
    if (index == kQps) {
        return;
    }
    patch(packet, kQpAt, 3, into == Into::kWire ? qp_num(index) : index);

    const bool answers = Packet{static_cast<Op>(opcode)}.is_response();
    uint32_t &next = answers ? ends_[index].next_response : ends_[index].next_request;
    const auto given = static_cast<uint32_t>(number_at(packet, kPsnAt, 3));
    const uint32_t distance = into == Into::kWire ? given : given - next;
    patch(packet, kPsnAt, 3, into == Into::kWire ? next + distance : distance);
    constexpr uint32_t kNear = 2048; // One wild PSN must not spoil all that follow.
    if (((distance + kNear) & kPsnMask) < 2 * kNear) {
        const uint64_t asked =
            is_one_of(opcode, {Op::kRead}) ? number_at(packet, kExtensionAt + 12, 4) : 0;
        next += distance + static_cast<uint32_t>(std::max<uint64_t>((asked + kMtu - 1) / kMtu, 1));
    }
}

Bytes PacketScene::step_for(const Frame &frame)
{
    if (!frame.packet) {
        return step_of(frame.bytes, Step::kFrame, kEndsBurst, 0, 0);
    }
    // A payload is left to be filled in, so that mutations fall where they matter.
    constexpr size_t kKept = 44;
    Bytes packet(frame.bytes.begin() + static_cast<ptrdiff_t>(Layout(frame.bytes).upper + kUdpSize),
                 frame.bytes.end() - kIcrcSize);
    translate(packet, Into::kStep);
    const size_t fill = packet.size() - std::min(packet.size(), kKept);
    return step_of(std::span(packet).first(packet.size() - fill), Step::kPacket, 0, fill >> 8U,
                   fill);
}

void PacketScene::take_packet(const Bytes &step, Reader &read)
{
    const uint64_t flags = read.number(1);
    const size_t fill = read.number(2) % 1100;
    Bytes packet = rest_of(step, read);
    packet.resize((std::max(packet.size(), kExtensionAt) + fill + 3) / 4 * 4, std::byte{0xa5});
    translate(packet, Into::kWire);

    const Subnet &subnet = settings.subnet;
    Bytes frame =
        encode(Packet{.from = {subnet.stranger.mac,
                               (flags & kFromElsewhere) != 0 ? subnet.beyond : subnet.stranger.ip},
                      .to = subnet.own,
                      .tag = settings.tag,
                      .tos = static_cast<uint8_t>((flags & kMarked) != 0 ? 3 : 2)});
    frame.resize(Layout(frame).upper + kUdpSize);
    frame.insert(frame.end(), packet.begin(), packet.end());
    frame.resize(frame.size() + kIcrcSize);
    deliver(std::move(frame), flags & kEndsBurst);
}

void PacketScene::take_frame(const Bytes &step, Reader &read)
{
    const uint64_t flags = read.number(1);
    const size_t fill = read.number(2) % 5000;
    Bytes frame = rest_of(step, read);
    frame.resize(frame.size() + fill);
    // Whoever has the address of the bystander's peer may well disturb it.
    const size_t source_end = Layout(frame).ip + (settings.subnet.own.ip.is_v4() ? 16 : 24);
    if (number_at(frame, source_end - 4, 4) != (settings.subnet.peer.ip.low & UINT32_MAX)) {
        deliver(std::move(frame), flags);
    }
}

void PacketScene::deliver(Bytes frame, uint64_t flags)
{
    if ((flags & kUnrepaired) == 0) {
        (flags & kLongLengths) != 0 ? seal(frame) : fit_and_seal(frame);
    }
    bystander.node.station.take(frame);
    if ((flags & kEndsBurst) != 0) {
        bystander.net.settle();
    }
}

void PacketScene::post_send(End &end, Work work, size_t size, uint64_t flags)
{
    const bool is_atomic = work == Work::kAdd || work == Work::kSwap;
    size = is_atomic ? sizeof(uint64_t) : size;
    if (!memory_.has_room(size)) {
        return;
    }
    const auto piece = memory_.lend(size, work >= Work::kRead ? Use::kWrite : Use::kRead);
    const Mr &whole = memory_.whole.mr;
    const size_t cut = is_atomic || (flags & 1U) == 0 ? 0 : size / 3;
    const Local local = cut == 0
                            ? Local(whole.sge(piece))
                            : Local{whole.sge(piece.first(cut)), whole.sge(piece.subspan(cut))};
    Request request = [&] {
        if (is_atomic) {
            return work == Work::kAdd ? wr::fetch_add(local, peer_.memory, 1)
                                      : wr::compare_swap(local, peer_.memory, 0, 1);
        }
        if (work == Work::kRead) {
            return wr::read(local, peer_.memory);
        }
        return work >= Work::kWrite ? wr::write(local, peer_.memory) : wr::send(local);
    }();
    if (work == Work::kSendImm || work == Work::kWriteImm) {
        request.imm(1);
    }
    if ((flags & 2U) != 0) {
        request.fenced();
    }
    if (&end == &ends_.back()) {
        request.to(handle_, peer_.qps.back());
    }
    if (end.side.try_post(request.id(++next_id_)) == 0) {
        end.sends.push_back({next_id_, piece, size});
    }
}

void PacketScene::post_receive(End &end, size_t size, bool into_mbuf)
{
    Mbuf mbuf(into_mbuf ? rte_pktmbuf_alloc(bystander.node.packets) : nullptr);
    if (!memory_.has_room(size)) {
        return;
    }
    const auto piece = memory_.lend(mbuf ? 0 : size, Use::kWrite);
    const Local local = mbuf ? Local(mbuf.get()) : Local(memory_.whole.mr.sge(piece));
    const std::array request{local.recv_wr(++next_id_)};
    if ((&end == &ends_[1] ? srq_.post(request) : end.side.qp.post(request)) == 1) {
        end.receives.push_back({next_id_, piece, mbuf ? GuardedPool::kPacketRoom : size});
        std::ignore = mbuf.release();
    }
}

void PacketScene::check(const rdmadev_wc &wc, std::deque<Posted> &posted)
{
    ASSERT_FALSE(posted.empty()) << "a completion came twice";
    EXPECT_EQ(wc.wr_id, posted.front().id) << "a completion is lost or out of order";
    EXPECT_TRUE(wc.opcode == RDMADEV_WC_RECV_RDMA_WITH_IMM || wc.byte_len <= posted.front().size);
    GuardedMemory::take_back(posted.front().piece);
    posted.pop_front();
    rte_pktmbuf_free(wc.mbuf);
    for (const Exposure &exposure : exposures_) {
        if ((wc.flags & RDMADEV_WC_WITH_INV) != 0 && wc.invalidated_rkey == exposure.start.rkey) {
            EXPECT_FALSE(exposure.pieces.empty()) << "a region's key was invalidated";
            std::ranges::for_each(exposure.pieces, GuardedMemory::take_back);
        }
    }
}

void PacketScene::poll()
{
    bystander.net.settle();
    for (End &end : ends_) {
        for (const rdmadev_wc &wc : poll_all(end.side.send_cq)) {
            const bool failed = wc.status != RDMADEV_WC_SUCCESS;
            EXPECT_TRUE(failed || !end.has_failed) << "an RC send succeeded after one had failed";
            end.has_failed = failed && rdmadev_qp_get_type(wc.qp) == RDMADEV_QPT_RC;
            check(wc, end.sends);
        }
        for (const rdmadev_wc &wc : poll_all(end.side.recv_cq)) {
            check(wc, end.receives);
        }
    }
    host_.events();
}

void PacketScene::perform(const Bytes &step)
{
    Reader read(step);
    const auto kind = choose<Step>(read);
    if (kind == Step::kPacket || kind == Step::kFrame) {
        kind == Step::kPacket ? take_packet(step, read) : take_frame(step, read);
        return;
    }
    if (kind == Step::kWait) {
        pass_time(bystander.net, read);
        return;
    }
    constexpr size_t kSizes = 4096;
    const uint64_t first = read.number(1);
    End &end = ends_[first % kQps];
    if (kind == Step::kSend) {
        const auto work = choose<Work>(read);
        const size_t size = read.number(2) % kSizes;
        post_send(end, work, size, read.number(1));
    } else if (kind == Step::kReceive) {
        const size_t size = read.number(2) % kSizes;
        post_receive(end, size, read.number(1) % 2 != 0);
    } else if (kind == Step::kPoll) {
        poll();
    } else if (kind == Step::kPort) {
        bystander.node.station.tx_budget = first % 16 == 0 ? Station::kUnlimited : first % 16 - 1;
        bystander.node.station.set_link(read.number(1) % 4 != 1);
    } else {
        constexpr std::array kStates{RDMADEV_QPS_SQD, RDMADEV_QPS_RTS, RDMADEV_QPS_ERR};
        const rdmadev_qp_attr attr{.state = kStates.at(read.number(1) % kStates.size())};
        rdmadev_qp_modify(end.side.qp, &attr, RDMADEV_QP_STATE); // It may refuse.
    }
}

void PacketScene::finish()
{
    bystander.node.station.tx_budget = Station::kUnlimited;
    bystander.node.station.set_link(true);
    poll();
    bystander.expect_to_work();
    for (End &end : ends_) {
        end.side.qp.drain();
    }
    const auto is_drained = [](const End &end) { return end.side.qp.drained(); };
    for (unsigned rounds = 0; !std::ranges::all_of(ends_, is_drained); ++rounds) {
        ASSERT_LT(rounds, 16U) << "a QP does not drain";
        poll();
    }
    for (const End &end : ends_) {
        EXPECT_EQ(end.sends.size(), 0U) << "sends never completed";
        EXPECT_TRUE(end.receives.empty() || &end == &ends_[1]) << "receives never completed";
    }
    memory_.expect_intact_guards();
}

} // namespace rdmadev::test::fuzz

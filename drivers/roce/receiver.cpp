// SPDX-License-Identifier: BSD-3-Clause
#include "receiver.hpp"

#include "mbufs.hpp"
#include "roce_worker.hpp"

#include <rte_ip.h>

namespace rdmadev::roce {
namespace {

/// @p raw has not been aligned with IPv4.
[[gnu::always_inline]] inline Packet peek(rdmadev_roce_packet raw, bool is_ipv6) noexcept
{
    if (is_ipv6) {
        align_with_ipv4(raw);
    }
    return Packet{raw};
}

} // namespace

[[gnu::always_inline]] inline void
Receiver::check_in(std::span<rdmadev_roce_packet> packets) noexcept
{
    uint32_t bytes = 0;
    for (const rdmadev_roce_packet &packet : packets) {
        bytes += packet.length;
    }
    counters_.port_rcv_packets.add(packets.size());
    counters_.port_rcv_data.add(words_with_icrcs(bytes, packets.size()));
    rdmadev_roce_icrc(packets.data(), static_cast<uint32_t>(packets.size()));
}

void Receiver::read(std::span<rte_mbuf *> frames, rte_mbuf **&others) noexcept
{
    others_ = &others;
    if (is_ipv6_) {
        read_as<true>(frames);
    } else {
        read_as<false>(frames);
    }
    const std::span<rte_mbuf *> spent = has_gaps_ ? hand_off(frames) : frames;
    if (spent.size() != 1 || !outbox_.recycle(*spent.front())) {
        soft::free_mbufs(spent);
    }
    while (!owing_.empty()) {
        owing_.pop_front()->answer();
    }
}

bool Receiver::turn_to(Packet packet) noexcept
{
    if (!qps_.covers(packet.dest_qp())) {
        return false;
    }
    last_own_ = packet.raw_dest_qp();
    if (const Qp *qp = worker_.crowded() ? qps_.guess(packet.dest_qp()) : nullptr) {
        qp->prefetch(); // It arrives while the burst's ICRCs are computed.
    }
    return true;
}

template <bool kIpv6> inline void Receiver::read_as(std::span<rte_mbuf *> frames) noexcept
{
    rdmadev_roce_packet *next = packets_.data();
    for (rte_mbuf *&mbuf : frames) {
        if (mbuf->nb_segs != 1 || (mbuf->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 ||
            !filter_.passes<kIpv6>({rte_pktmbuf_mtod(mbuf, const std::byte *), mbuf->data_len},
                                   *next) ||
            !is_own(peek(*next, kIpv6))) [[unlikely]] {
            next = take_unusual(mbuf, next);
        } else if (next++->length >= kLongPacket) {
            next = dispatch(next);
        }
    }
    if (next != packets_.data()) {
        dispatch(next);
    }
}

std::optional<Frame> Receiver::open_frame(const rte_mbuf &mbuf) noexcept
{
    std::span bytes{rte_pktmbuf_mtod(&mbuf, const std::byte *), mbuf.data_len};
    if (mbuf.nb_segs != 1) {
        const auto size =
            std::min<uint32_t>(mbuf.pkt_len, static_cast<uint32_t>(flat_frame_.size()));
        const void *flat = rte_pktmbuf_read(&mbuf, 0, size, flat_frame_.data());
        bytes = {static_cast<const std::byte *>(flat), flat != nullptr ? size : 0};
    }
    const bool stripped = (mbuf.ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0;
    return Frame::parse(bytes, stripped ? std::optional{mbuf.vlan_tci} : std::nullopt,
                        config_.self.vlan.value_or(0));
}

bool Receiver::is_roce(const rte_mbuf &mbuf) noexcept
{
    rdmadev_roce_packet unused{};
    const auto frame = open_frame(mbuf);
    return frame && filter_.classify(*frame, unused) == FrameFilter::Verdict::roce;
}

Receiver::Kind Receiver::kind_of(const rte_mbuf &mbuf) noexcept
{
    rdmadev_roce_packet unused{};
    const auto frame = open_frame(mbuf);
    if (!frame) {
        return Kind::other;
    }
    switch (filter_.classify(*frame, unused)) {
    case FrameFilter::Verdict::roce:
        return config_.loop_through_port &&
                       IpAddress{core::path_to_sender(frame->network.data()).gid} == config_.self.ip
                   ? Kind::own_roce
                   : Kind::roce;
    case FrameFilter::Verdict::malformed:
        return Kind::roce;
    case FrameFilter::Verdict::other:
        break;
    }
    const auto carries = [&](uint16_t type, size_t offset, uint8_t protocol) {
        return frame->type == type && frame->network.size() > offset &&
               frame->network[offset] == std::byte{protocol};
    };
    return frame->type == RTE_ETHER_TYPE_ARP ||
                   carries(RTE_ETHER_TYPE_IPV4, offsetof(rte_ipv4_hdr, next_proto_id),
                           IPPROTO_ICMP) ||
                   carries(RTE_ETHER_TYPE_IPV6, offsetof(rte_ipv6_hdr, proto), IPPROTO_ICMPV6)
               ? Kind::control
               : Kind::other;
}

rdmadev_roce_packet *Receiver::take_unusual(rte_mbuf *&mbuf, rdmadev_roce_packet *next) noexcept
{
    using Verdict = FrameFilter::Verdict;
    const auto frame = open_frame(*mbuf);
    const Verdict verdict = frame ? filter_.classify(*frame, *next) : Verdict::other;
    if (verdict == Verdict::malformed) {
        counters_.rx_malformed.add();
        return next;
    }
    if (!frame || verdict == Verdict::other) {
        take_other(mbuf, frame);
        return next;
    }
    const Packet packet = peek(*next, is_ipv6_);
    const bool for_manager = packet.dest_qp() == kManagementQp;
    if (Extension *owner = for_manager ? owner_of_message(packet)
                                       : worker_.switchboard().find(packet.dest_qp() /
                                                                    config_.numbers_per_worker());
        owner != nullptr && &owner->worker != &worker_) {
        misplaced_[misplaced_count_++] = {std::exchange(mbuf, nullptr), owner};
        has_gaps_ = true;
        return next;
    }
    if (for_manager) {
        const rdmadev_roce_packet raw = *next;
        next = dispatch(next); // A disconnection must not overtake the data before it.
        take_management(*frame, raw);
        return next;
    }
    if (frame->has_congestion_mark()) {
        const rdmadev_roce_packet raw = *next;
        *dispatch(next) = raw;
        marked_ = true;
        next = dispatch(packets_.data() + 1);
        marked_ = false;
        return next;
    }
    return mbuf->nb_segs != 1 || next->length >= kLongPacket ? dispatch(next + 1) : next + 1;
}

void Receiver::take_other(rte_mbuf *&mbuf, const std::optional<Frame> &frame) noexcept
{
    using Interest = IpHost::Outcome::Interest;
    const IpHost::Outcome outcome = frame ? worker_.host().receive(*frame) : IpHost::Outcome{};
    if (outcome.sighting) {
        worker_.spread(*outcome.sighting);
    }
    if (outcome.interest != Interest::ours && *others_ != nullptr) {
        *(*others_)++ = std::exchange(mbuf, nullptr);
        has_gaps_ = true;
    } else if (outcome.interest == Interest::none) {
        counters_.rx_not_for_us.add();
    }
}

Extension *Receiver::owner_of_message(const Packet &packet) const noexcept
{
    const auto datagram = datagram_in(packet);
    const auto index =
        datagram ? worker_.connection_manager().follows_data_to(datagram->payload()) : std::nullopt;
    return index ? worker_.switchboard().find(*index) : nullptr;
}

void Receiver::take_management(const Frame &frame, rdmadev_roce_packet raw) noexcept
{
    check_in({&raw, 1});
    rdmadev_path origin = core::path_to_sender(frame.network.data());
    std::ranges::copy(frame.from.addr_bytes, std::begin(origin.mac));
    if (is_ipv6_) {
        align_with_ipv4(raw);
    }
    const Packet packet{raw};
    const auto datagram = datagram_in(packet);
    const IpAddress sender{origin.gid};
    // The answer goes back to both addresses, and one for our own IP address stays in the device.
    const bool answerable = sender == config_.self.ip
                                ? rte_is_same_ether_addr(&frame.from, &config_.self.mac) != 0
                                : sender.is_unicast() && sender.is_ipv4() != is_ipv6_ &&
                                      rte_is_valid_assigned_ether_addr(&frame.from) != 0;
    if (packet.icrc() != raw.icrc) {
        counters_.rx_icrc_errors.add();
    } else if (!datagram || packet.qkey() != kManagementQkey || !answerable) {
        counters_.cm_rx_dropped.add();
    } else {
        worker_.connection_manager().receive(origin, datagram->payload());
    }
}

/// Gives the frames that are left.
std::span<rte_mbuf *> Receiver::hand_off(std::span<rte_mbuf *> frames) noexcept
{
    has_gaps_ = false;
    std::array<rte_mbuf *, kMaxBurst> parcel; // NOLINT(*-member-init)
    // One owner at a time, with its packets in order.
    for (auto rest = std::span{misplaced_}.first(std::exchange(misplaced_count_, 0));
         !rest.empty();) {
        Extension &owner = *rest.front().owner;
        size_t size = 0;
        size_t kept = 0;
        for (const Misplaced each : rest) {
            if (each.owner == &owner) {
                parcel[size++] = each.mbuf;
            } else {
                rest[kept++] = each;
            }
        }
        rest = rest.first(kept);
        const uint32_t taken = owner.inbox.put({parcel.data(), size});
        owner.worker.wake_engine();
        counters_.handed_off.add(taken);
        counters_.handoff_drops.add(size - taken);
        soft::free_mbufs({parcel.data() + taken, size - taken});
    }
    return {frames.begin(), std::ranges::remove(frames, nullptr).begin()};
}

inline rdmadev_roce_packet *Receiver::dispatch(rdmadev_roce_packet *end) noexcept
{
    std::span packets{packets_.data(), end};
    check_in(packets);
    if (is_ipv6_) [[unlikely]] {
        dispatch_by_sender(packets);
    } else {
        dispatch_runs(packets);
    }
    return packets_.data();
}

void Receiver::dispatch_by_sender(std::span<rdmadev_roce_packet> packets) noexcept
{
    std::ranges::for_each(packets, align_with_ipv4);
    while (!packets.empty()) {
        const auto source = Packet{packets.front()}.ipv6_source();
        const auto stop = std::ranges::find_if(packets, [source](const rdmadev_roce_packet &each) {
            return std::memcmp(Packet{each}.ipv6_source().data(), source.data(), source.size()) !=
                   0;
        });
        dispatch_runs({packets.begin(), stop});
        packets = {stop, packets.end()};
    }
}

[[gnu::always_inline]] inline Qp *Receiver::admit(const rdmadev_roce_packet &raw) noexcept
{
    const Packet packet{raw};
    const Transport transport = packet.transport();
    Qp *qp = qps_.find(packet.dest_qp());
    if (packet.icrc() != raw.icrc) [[unlikely]] {
        counters_.rx_icrc_errors.add();
    } else if (transport > Transport::uc && transport != Transport::ud) [[unlikely]] {
        take_signal(qp, packet);
    } else if (packet.is_too_short() ||
               (transport != Transport::rc && packet.opcode() > Opcode::write_only_immediate))
        [[unlikely]] {
        counters_.rx_malformed.add();
    } else if (qp == nullptr || qp->receives_from() != transport) [[unlikely]] {
        counters_.rx_no_qp.add();
    } else if (transport != Transport::ud && !static_cast<ConnectedQp *>(qp)->is_peer_of(packet))
        [[unlikely]] {
        counters_.rx_wrong_peer.add();
    } else {
        return qp;
    }
    return nullptr;
}

[[gnu::always_inline]] inline void Receiver::dispatch_runs(Packets packets) noexcept
{
    while (!packets.empty()) {
        const Packet first{packets.front()};

        size_t taken = 1;
        Qp *qp = admit(packets.front());
        if (qp != nullptr && first.transport() != Transport::ud) [[likely]] {
            auto &connected = static_cast<ConnectedQp &>(*qp);
            taken =
                connected.receive(packets, describe(first.opcode()).is_response()) - packets.data();
            qp->counters().rx_packets.add(taken);
            connected.join_if_owing(owing_, holding_);
            if (marked_) [[unlikely]] {
                connected.on_congestion_mark(first);
            }
        } else if (qp != nullptr) {
            taken = static_cast<UdQp &>(*qp).receive(packets) - packets.data();
        }
        packets = packets.subspan(taken);
    }
}

void Receiver::take_signal(Qp *qp, const Packet &packet) noexcept
{
    const Signal signal = packet.signal();
    const bool is_notice = signal == Signal::congestion;
    auto *connected = qp != nullptr && qp->receives_from() <= Transport::uc
                          ? static_cast<ConnectedQp *>(qp)
                          : nullptr;
    if (!is_notice && (signal < Signal::report || signal > Signal::repair)) {
        counters_.rx_not_for_us.add();
    } else if (connected == nullptr) {
        (is_notice ? counters_.rp_cnp_ignored : counters_.rx_no_qp).add();
    } else if (!connected->is_peer_of(packet)) {
        counters_.rx_wrong_peer.add();
    } else if (connected->receive_signal(packet)) {
        qp->counters().rx_packets.add();
        connected->join_if_owing(owing_, holding_);
    } else {
        (is_notice ? counters_.rp_cnp_ignored : counters_.rx_malformed).add();
    }
}

} // namespace rdmadev::roce

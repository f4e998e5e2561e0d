// SPDX-License-Identifier: BSD-3-Clause
#include "scenes.hpp"

#include <fmt/core.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace rdmadev::test {
namespace {

Transport transport_of(const Side &side)
{
    const rdmadev_qp_type type = rdmadev_qp_get_type(side.qp);
    if (type == RDMADEV_QPT_RC) {
        return Transport::kRc;
    }
    return type == RDMADEV_QPT_UC ? Transport::kUc : Transport::kUd;
}

} // namespace

rdmadev_gid to_gid(const Ip &ip)
{
    Writer write;
    write(ip.high);
    write(ip.low);
    rdmadev_gid gid{};
    std::memcpy(gid.raw, write.bytes.data(), sizeof(gid.raw));
    return gid;
}

Ip to_ip(const rdmadev_gid &gid)
{
    Reader read(std::as_bytes(std::span(gid.raw)));
    return {read.number(8), read.number(8)};
}

std::string device_options(const Settings &settings)
{
    if (settings.congestion_control) {
        return settings.device;
    }
    const bool has_window = settings.device.find("window=") != std::string::npos;
    return settings.device + (has_window ? ",congestion=off" : ",congestion=off,window=256");
}

rdmadev_path path_to(const Address &peer, const Settings &settings)
{
    rdmadev_path path{.gid = to_gid(peer.ip),
                      .traffic_class = settings.traffic_class,
                      .hop_limit = settings.hop_limit,
                      .priority = settings.priority,
                      .flow_label = settings.flow_label};
    if (!settings.arp) {
        std::ranges::copy(peer.mac, path.mac);
    }
    return path;
}

void append(std::string &list, const std::string &item)
{
    list += (list.empty() ? "" : ", ") + item;
}

void connect_to(Side &side, const Address &peer, uint32_t peer_qp, const Settings &settings,
                rdmadev_qp_state goal)
{
    rdmadev_qp_attr attr{.access = settings.access,
                         .path = path_to(peer, settings),
                         .path_mtu = settings.mtu,
                         .dest_qp_num = peer_qp,
                         .rq_psn = settings.peer_psn,
                         .sq_psn = settings.own_psn,
                         .max_rd_atomic = settings.rd_atomic,
                         .max_dest_rd_atomic = settings.rd_atomic,
                         .timeout = settings.timeout,
                         .retry_cnt = settings.retry_cnt,
                         .rnr_retry = settings.rnr_retry,
                         .min_rnr_timer = settings.min_rnr_timer,
                         .lazy_acks = settings.lazy_acks,
                         .qkey = RDMADEV_DEFAULT_QKEY,
                         .selective_recovery = settings.selective_recovery};
    const Transport transport = transport_of(side);
    const auto move = [&](rdmadev_qp_state state, uint32_t ud, uint32_t uc, uint32_t rc_too) {
        const uint32_t connected = transport == Transport::kRc ? uc | rc_too : uc;
        attr.state = state;
        side.qp.modify(attr, RDMADEV_QP_STATE | (transport == Transport::kUd ? ud : connected));
    };
    move(RDMADEV_QPS_INIT, RDMADEV_QP_QKEY, RDMADEV_QP_ACCESS, 0);
    move(RDMADEV_QPS_RTR, 0,
         RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QP_NUM | RDMADEV_QP_RQ_PSN,
         RDMADEV_QP_MAX_DEST_RD_ATOMIC | RDMADEV_QP_MIN_RNR_TIMER | RDMADEV_QP_LAZY_ACKS |
             RDMADEV_QP_SELECTIVE_RECOVERY);
    if (goal == RDMADEV_QPS_RTR) {
        return;
    }
    move(RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN, RDMADEV_QP_SQ_PSN,
         RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT | RDMADEV_QP_RNR_RETRY |
             RDMADEV_QP_MAX_RD_ATOMIC);
}

void connect_both(Side &own, Side &peer, Settings settings)
{
    connect_to(own, settings.subnet.peer, peer.qp.num(), settings);
    std::swap(settings.own_psn, settings.peer_psn);
    connect_to(peer, settings.subnet.own, own.qp.num(), settings);
}

std::string outcomes(rdmadev_cq *cq)
{
    std::string list;
    for (const rdmadev_wc &wc : poll_all(cq)) {
        append(list, fmt::format("{} {}", wc.wr_id, rdmadev_wc_status_name(wc.status)));
    }
    return list;
}

std::string event_names(Host &host)
{
    std::string list;
    for (const rdmadev_event &event : host.events()) {
        append(list, rdmadev_event_name(event.type));
    }
    return list;
}

Bytes pattern(size_t size, uint64_t seed, size_t offset)
{
    Bytes bytes(size);
    fill_pattern(bytes, seed, offset);
    return bytes;
}

testing::AssertionResult is_about(Nanos actual, Nanos nominal)
{
    return testing::AssertionResult(actual >= nominal && actual <= nominal + nominal / 8)
           << "it took " << actual.count() << " ns, for " << nominal.count();
}

std::vector<Mbuf> take_all(rte_mempool *pool)
{
    std::vector<Mbuf> all;
    while (rte_mbuf *mbuf = rte_pktmbuf_alloc(pool)) {
        all.emplace_back(mbuf);
    }
    return all;
}

Dialogue::Dialogue(const Settings &chosen)
    : settings(chosen), node(net, chosen.subnet.own, device_options(chosen)),
      side(node.host, chosen.side)
{
    fill_pattern(memory.bytes(), kOwnSeed);
    connect_to(side, settings.subnet.peer, kPeerQp, settings);
}

Dialogue::~Dialogue() = default;

Packet Dialogue::addressed(Packet packet) const
{
    packet.from = settings.subnet.peer;
    packet.to = settings.subnet.own;
    packet.tag = settings.tag;
    packet.transport = packet.op == Op::kCnp ? Transport::kRc : transport_of(side);
    packet.dest_qp = side.qp.num();
    packet.psn += packet.is_response() ? settings.own_psn : settings.peer_psn;
    packet.psn &= kPsnMask;
    return packet;
}

void Dialogue::say(const Packet &packet)
{
    deliver(encode(addressed(packet)));
}

void Dialogue::say(std::initializer_list<Packet> packets)
{
    net.settle();
    for (const Packet &packet : packets) {
        net.inject(encode(addressed(packet)));
    }
    net.settle();
}

void Dialogue::deliver(const Bytes &frame)
{
    net.settle();
    node.station.take(frame);
    net.settle();
}

std::vector<Packet> Dialogue::hear()
{
    net.settle();
    std::vector<Packet> packets;
    for (const Frame &frame : std::span(net.log).subspan(frames_heard_)) {
        if (!frame.packet) {
            continue;
        }
        Packet packet = *frame.packet;
        const Packet blank;
        EXPECT_EQ(std::exchange(packet.from, blank.from), settings.subnet.own);
        EXPECT_EQ(std::exchange(packet.to, blank.to), settings.subnet.peer);
        EXPECT_EQ(std::exchange(packet.tag, blank.tag), settings.tag);
        EXPECT_EQ(std::exchange(packet.transport, blank.transport),
                  packet.op == Op::kCnp ? Transport::kRc : transport_of(side));
        EXPECT_EQ(std::exchange(packet.dest_qp, blank.dest_qp), kPeerQp);
        EXPECT_EQ(std::exchange(packet.tos, blank.tos),
                  settings.traffic_class | (settings.congestion_control ? 2 : 0));
        EXPECT_EQ(std::exchange(packet.ttl, blank.ttl), settings.hop_limit);
        packet.ip_id = blank.ip_id;
        packet.source_port = blank.source_port;
        packet.psn -= packet.is_response() ? settings.peer_psn : settings.own_psn;
        packet.psn &= kPsnMask;
        packets.push_back(std::move(packet));
    }
    frames_heard_ = net.log.size();
    return packets;
}

std::string Dialogue::heard()
{
    std::string list;
    for (const Packet &packet : hear()) {
        append(list, summary(packet));
    }
    return list;
}

std::string Dialogue::reply_to(const Packet &packet)
{
    return reply_to({packet});
}

std::string Dialogue::reply_to(std::initializer_list<Packet> packets)
{
    hear();
    say(packets);
    return heard();
}

Nanos Dialogue::wait_for_frame(Nanos limit)
{
    hear();
    const Nanos start = net.now();
    if (!net.run_until([&] { return net.log.size() > frames_heard_; }, limit)) {
        throw std::runtime_error("gave up waiting for a frame");
    }
    return net.now() - start;
}

std::string Dialogue::sends()
{
    net.settle();
    return outcomes(side.send_cq);
}

std::string Dialogue::receives()
{
    net.settle();
    return outcomes(side.recv_cq);
}

std::string Dialogue::events()
{
    return event_names(node.host);
}

Request Dialogue::send(size_t size, size_t offset) const
{
    return wr::send(memory.sge(offset, size));
}

Request Dialogue::write(size_t size, size_t offset) const
{
    return wr::write(memory.sge(offset, size), kPeerMemory);
}

Request Dialogue::read(size_t size, size_t offset) const
{
    return wr::read(memory.sge(offset, size), kPeerMemory);
}

Request Dialogue::fetch_add(size_t offset) const
{
    return wr::fetch_add(memory.sge(offset, 8), kPeerMemory, 1);
}

testing::AssertionResult Dialogue::untouched(size_t offset) const
{
    return has_pattern(memory.bytes(offset), kOwnSeed, offset);
}

testing::AssertionResult Dialogue::placed(size_t size) const
{
    const auto start = has_pattern(memory.bytes(0, size), kPeerSeed);
    return start ? untouched(size) : start;
}

namespace pkt {

Packet data(Op op, uint32_t psn, size_t size, size_t offset)
{
    Packet packet{.op = op, .psn = psn, .payload = pattern(size, kPeerSeed, offset)};
    packet.ack_req = !packet.is_response() && op != Op::kSendFirst && op != Op::kSendMiddle &&
                     op != Op::kWriteFirst && op != Op::kWriteMiddle;
    return packet;
}

Packet write(Op op, uint32_t psn, Remote to, uint32_t length, size_t size)
{
    Packet packet = data(op, psn, size);
    packet.va = to.addr;
    packet.rkey = to.rkey;
    packet.length = length;
    return packet;
}

Packet write_only(uint32_t psn, Remote to, uint32_t size)
{
    return write(Op::kWriteOnly, psn, to, size, size);
}

Packet read(uint32_t psn, Remote from, uint32_t length)
{
    return write(Op::kRead, psn, from, length, 0);
}

Packet fetch_add(uint32_t psn, Remote target, uint64_t add)
{
    Packet packet = write(Op::kFetchAdd, psn, target, 0, 0);
    packet.swap_add = add;
    return packet;
}

Packet ack(uint32_t psn, uint8_t syndrome)
{
    return {.op = Op::kAck, .psn = psn, .syndrome = syndrome};
}

Packet atomic_ack(uint32_t psn, uint64_t original)
{
    return {.op = Op::kAtomicAck, .psn = psn, .original = original};
}

Packet probe(uint32_t psn, uint16_t number)
{
    Writer write;
    write(number, 4);
    return {.op = Op::kProbe, .psn = psn, .payload = write.bytes};
}

Packet cnp()
{
    return {.op = Op::kCnp, .payload = Bytes(16), .mig_req = false, .congestion = 0x40};
}

Packet datagram(size_t size)
{
    return {.op = Op::kSendOnly,
            .qkey = RDMADEV_DEFAULT_QKEY,
            .source_qp = kPeerQp,
            .payload = pattern(size, kPeerSeed)};
}

} // namespace pkt

Couple::Couple(const Settings &settings)
    : own_node(net, settings.subnet.own, device_options(settings)),
      peer_node(net, settings.subnet.peer, device_options(settings)),
      own(own_node.host, settings.side), peer(peer_node.host, settings.side)
{
    net.latency = 1us;
    fill_pattern(own.memory.bytes(), kOwnSeed);
    fill_pattern(peer.memory.bytes(), kPeerSeed);
    connect_both(own, peer, settings);
}

Couple::~Couple() = default;

} // namespace rdmadev::test

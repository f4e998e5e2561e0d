// SPDX-License-Identifier: BSD-3-Clause
#include "negotiation.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

namespace rdmadev::test {

std::string summary(const rdmadev_cm_event &event)
{
    std::string text = rdmadev_cm_event_name(event.type);
    if (event.cause != RDMADEV_CM_CAUSE_NONE) {
        text += fmt::format(" {}", rdmadev_cm_cause_name(event.cause));
    }
    if (event.cause == RDMADEV_CM_CAUSE_REJECTED) {
        text += fmt::format(" {}", event.reject_reason);
    }
    return text;
}

Bytes private_data(const rdmadev_cm_event &event)
{
    const auto data = std::as_bytes(std::span(event.private_data, event.private_data_len));
    return {data.begin(), data.end()};
}

rdmadev_cm_param carrying(const Bytes &data, rdmadev_cm_param param)
{
    param.private_data = data.data();
    param.private_data_len = static_cast<uint32_t>(data.size());
    return param;
}

rdmadev_address address_of(const Address &host, uint16_t port)
{
    return {to_gid(host.ip), port};
}

std::string knowing(const Address &host)
{
    return fmt::format(",neighbour={}@{:02x}", host.ip.text(), fmt::join(host.mac, ":"));
}

Negotiation::Negotiation(const Settings &chosen)
    : settings(chosen),
      node(net, chosen.subnet.own, chosen.device + (chosen.arp ? "" : knowing(chosen.subnet.peer))),
      side(node.host, chosen.side)
{}

Negotiation::Negotiation(Stage stage, const Settings &chosen) : Negotiation(chosen)
{
    if (stage < Stage::kListening) {
        reach_as_client(stage);
    } else {
        reach_as_server(stage);
    }
    if (stage != Stage::kRepUnpolled && stage != Stage::kReqUnpolled) {
        events();
    }
    hear();
}

Negotiation::~Negotiation()
{
    if (request_ != nullptr) {
        rdmadev_reject(request_, node.host.worker, nullptr, 0);
    }
}

void Negotiation::reach_as_client(Stage stage)
{
    connect();
    hear();
    if (stage != Stage::kReqSent) {
        say(Cm::kRep);
    }
}

void Negotiation::reach_as_server(Stage stage)
{
    listen();
    if (stage >= Stage::kReqUnpolled) {
        say(Cm::kReq);
    }
    if (stage >= Stage::kReqPolled) {
        events();
    }
    if (stage == Stage::kRefused) {
        reject();
    }
    if (stage >= Stage::kRepSent) {
        accept();
        hear();
    }
    if (stage >= Stage::kServer) {
        say(Cm::kRtu);
        events();
    }
    if (stage == Stage::kDreqSent) {
        side.qp.disconnect();
    }
    if (stage == Stage::kEnded) {
        say(Cm::kDreq);
    }
}

void Negotiation::connect(const rdmadev_cm_param &param)
{
    is_client_ = true;
    side.qp.connect(address_of(settings.subnet.peer), param);
}

void Negotiation::lookup(const rdmadev_cm_param &param)
{
    const rdmadev_address peer = address_of(settings.subnet.peer);
    check(rdmadev_lookup(node.host.worker, &peer, &param));
}

void Negotiation::listen(uint16_t port, uint32_t backlog)
{
    listener =
        Listener(node.host.worker, {.port = port, .type = settings.side.type, .backlog = backlog});
}

void Negotiation::accept(const rdmadev_cm_param &param, Side *onto)
{
    (onto != nullptr ? *onto : side).qp.accept(request_, param);
    request_ = nullptr;
}

void Negotiation::reject(const Bytes &data)
{
    check(rdmadev_reject(request_, node.host.worker, data.data(),
                         static_cast<uint32_t>(data.size())));
    request_ = nullptr;
}

Mad Negotiation::message(Cm kind) const
{
    const Ip &own = settings.subnet.own.ip;
    const Ip &peer = settings.subnet.peer.ip;
    const bool uc = settings.side.type == RDMADEV_QPT_UC;
    Mad mad(kind);
    mad.set(field::kTransaction, transaction).set(field::kLocalId, peer_id);
    switch (kind) {
    case Cm::kReq:
        mad.set(req::kService, (uc ? kIbServices : kTcpServices) + kService);
        mad.set(req::kTransport, uc ? 1 : 0).set(req::kGuid, kPeerGuid);
        mad.set(req::kQp, kPeerQp).set(req::kPsn, kPeerPsn).set(req::kMtu, 3);
        mad.set(req::kResponderResources, 3).set(req::kInitiatorDepth, 5);
        mad.set(req::kRemoteCmTimeout, 20).set(req::kLocalCmTimeout, 20);
        mad.set(req::kRetryCount, 6).set(req::kRnrRetryCount, 4).set(req::kMaxCmRetries, 15);
        mad.set(req::kPkey, 0xffff).set(req::kLids, 0xffffffff);
        mad.set(req::kLocalGid, peer).set(req::kRemoteGid, own);
        mad.set(req::kHopLimit, 64).set(req::kAckTimeout, 17);
        return mad.set_ip_header(peer, kClientPort, own);
    case Cm::kSidrReq:
        mad.set(sidr_req::kPkey, 0xffff).set(sidr_req::kService, kUdpServices + kService);
        return mad.set_ip_header(peer, kClientPort, own);
    case Cm::kSidrRep:
        mad.set(field::kLocalId, own_id).set(sidr_rep::kService, kUdpServices + kService);
        return mad.set(sidr_rep::kQp, kPeerQp).set(sidr_rep::kQkey, RDMADEV_DEFAULT_QKEY);
    case Cm::kRep:
        mad.set(rep::kQp, kPeerQp).set(rep::kPsn, kPeerPsn).set(rep::kGuid, kPeerGuid);
        mad.set(rep::kResponderResources, 3).set(rep::kInitiatorDepth, 5);
        mad.set(rep::kRnrRetryCount, 4);
        break;
    case Cm::kMra:
        mad.set(mra::kAnswers, static_cast<uint8_t>(is_client_ ? Answers::kReq : Answers::kRep));
        mad.set(mra::kServiceTimeout, 24);
        break;
    case Cm::kRej:
        mad.set(rej::kAnswers, static_cast<uint8_t>(is_client_ ? Answers::kReq : Answers::kRep));
        mad.set(rej::kReason, rej::kConsumer);
        break;
    case Cm::kDreq:
        mad.set(dreq::kRemoteQp, side.qp.num());
        break;
    case Cm::kRtu:
    case Cm::kDrep:
        break;
    }
    return mad.set(field::kRemoteId, own_id);
}

Mad Negotiation::refusal(uint16_t reason, Answers answers) const
{
    Mad mad = message(Cm::kRej);
    if (reason == rej::kTimedOut) {
        mad.set(rej::kInfoLength, 8).set(rej::kGuid, kPeerGuid);
    }
    return mad.set(rej::kReason, reason).set(rej::kAnswers, static_cast<uint8_t>(answers));
}

Packet Negotiation::addressed(const Mad &mad) const
{
    Packet packet = mad.packet(settings.subnet.peer, settings.subnet.own);
    packet.tag = settings.tag;
    return packet;
}

void Negotiation::deliver(const Packet &packet)
{
    net.settle();
    node.station.take(encode(packet));
    net.settle();
}

std::vector<Frame> Negotiation::hear()
{
    net.settle();
    std::vector<Frame> frames;
    for (; frames_heard_ < net.log.size(); ++frames_heard_) {
        if (const Frame &frame = net.log[frames_heard_]; frame.mad) {
            frames.push_back(frame);
            last = *frame.mad;
            const Cm kind = last.kind();
            if (kind == Cm::kReq || kind == Cm::kRep || kind == Cm::kSidrReq) {
                own_id = static_cast<uint32_t>(last.get(field::kLocalId));
                transaction = last.get(field::kTransaction);
            }
        }
    }
    return frames;
}

std::string Negotiation::heard()
{
    std::string list;
    for (const Frame &frame : hear()) {
        append(list, frame.mad->summary());
    }
    return list;
}

std::string Negotiation::events()
{
    net.settle();
    std::string list;
    for (const rdmadev_cm_event &taken : node.host.cm_events()) {
        event = taken;
        append(list, summary(event));
        if (event.type == RDMADEV_CM_REQUEST) {
            if (request_ != nullptr) {
                reject();
            }
            request_ = event.request;
        }
    }
    return list;
}

std::string Negotiation::outcome()
{
    const std::string reported = events();
    const std::string sent = heard();
    return fmt::format("{}; {}; {}", reported, sent, rdmadev_qp_state_name(side.state()));
}

std::string Negotiation::next_event()
{
    std::string list;
    node.host.await([&] { return !(list = events()).empty(); }, "an event");
    return list;
}

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
// The target "cm": messages for a device with two workers, which listens, connects and looks up.

#include "../roce/bystander.hpp"
#include "../roce/dice.hpp"
#include "../roce/negotiation.hpp"
#include "script.hpp"

#include <bit>
#include <deque>

namespace rdmadev::test::fuzz {
namespace {

/// In a message's step, an id from 1 up is the one that the device used as its first, second and so
/// on, and a DREQ's QP below the number of ends is that end's.
class CmScene {
public:
    enum class Step : uint8_t {
        kMessage, ///< Flags, and the datagram without its last zeros.
        kWait,
        kPoll,
        // These name an end.
        kConnect,
        kLookup,
        kAccept, ///< The oldest request that was polled.
        kReject,
        kDisconnect,
        kReset,
        kData, ///< The peer's first packet.
        kListenAgain,
        kCount
    };
    enum Trait : uint8_t { kOverIpv6 = 1, kSmallMtu = 2, kUnknownMac = 4, kGoBackN = 8 };
    enum Flag : uint8_t { kInBurst = 1, kSecondQueue = 2, kFromElsewhere = 4, kUnpadded = 8 };
    static constexpr std::array kTypes{RDMADEV_QPT_RC, RDMADEV_QPT_RC, RDMADEV_QPT_UC,
                                       RDMADEV_QPT_UD};

    explicit CmScene(const Bytes &traits) : bystander(settings_for(Reader(traits).number(1)))
    {
        for (const rdmadev_qp_type type : kTypes) {
            ends_.emplace_back(*hosts_.at(ends_.size() % 2), type);
        }
        ends_.back().side.qp.enable();
        listen();
        bystander.node.station.steer = [this] { return queue_; };
        net.recording = true;
    }

    void perform(const Bytes &step)
    {
        Reader read(step);
        const auto kind = choose<Step>(read);
        if (kind == Step::kMessage) {
            take_message(step, read);
        } else if (kind == Step::kWait) {
            pass_time(net, read);
        } else if (kind == Step::kPoll) {
            poll();
        } else {
            act(kind, ends_[read.number(1) % ends_.size()]);
        }
    }

    void finish()
    {
        poll();
        bystander.expect_to_work();
        listeners_.clear();
        for (End &end : ends_) {
            act(Step::kDisconnect, end);
        }
        poll();
        while (!requests_.empty()) {
            act(Step::kReject, ends_[0]);
        }
        EXPECT_TRUE(net.run_out(kTimewait)) << "a timer runs for ever";
        poll();
        for (const End &end : ends_) {
            EXPECT_EQ(end.progress, Progress::kIdle) << "an event never came";
        }
        EXPECT_EQ(lookups_, 0U) << "a lookup never ended";
    }

    Bytes step_for(const Frame &frame)
    {
        Bytes message = frame.packet->payload;
        translate(message, false);
        while (message.back() == std::byte{}) {
            message.pop_back();
        }
        return step_of(message, Step::kMessage, 0);
    }

    Bystander bystander;
    Network &net = bystander.net;
    const Subnet &subnet = bystander.settings.subnet;

private:
    enum class Progress : uint8_t { kIdle, kAttempting, kConnected };

    struct End {
        End(Host &host, rdmadev_qp_type type)
            : side(host, {.cap = {2, 2}, .cq_size = 4, .memory_size = 8, .type = type})
        {}

        Side side;
        Progress progress = Progress::kIdle;
    };

    static Settings settings_for(uint64_t traits)
    {
        Settings settings{.device = ",workers=2",
                          .subnet = (traits & kOverIpv6) != 0 ? kIpv6 : kIpv4,
                          .side = {.cq_size = 4, .memory_size = 1024}};
        settings.device += (traits & kSmallMtu) != 0 ? ",mtu=512" : "";
        settings.device += (traits & kGoBackN) != 0 ? ",recovery=go_back_n" : "";
        settings.device += (traits & kUnknownMac) != 0 ? "" : knowing(settings.subnet.stranger);
        return settings;
    }

    void listen()
    {
        listeners_.clear();
        for (const rdmadev_qp_type type : std::span(kTypes).subspan(1)) {
            listeners_.emplace_back(hosts_[0]->worker,
                                    rdmadev_listen_attr{kService, type, /*backlog=*/2});
        }
    }

    void hear()
    {
        for (const Frame &frame : std::exchange(net.log, {})) {
            const Cm kind = frame.mad ? frame.mad->kind() : Cm::kRej;
            if ((kind == Cm::kReq || kind == Cm::kRep || kind == Cm::kSidrReq) &&
                frame.packet->from == subnet.own &&
                std::ranges::count(ids_, frame.mad->get(field::kLocalId)) == 0) {
                ids_.push_back(frame.mad->get(field::kLocalId));
            }
        }
    }

    void translate(Bytes &message, bool into_wire)
    {
        const auto exchange = [&](Field field, uint64_t in_step, uint64_t on_wire) {
            const size_t size = field.width / 8;
            if (Reader(message, field.start / 8).number(size) == (into_wire ? in_step : on_wire)) {
                patch(message, field.start / 8, size, into_wire ? on_wire : in_step);
                return true;
            }
            return false;
        };
        hear();
        const auto kind = static_cast<Cm>(Reader(message, field::kAttribute.start / 8).number(2));
        const Field id = kind == Cm::kSidrRep ? field::kLocalId : field::kRemoteId;
        for (size_t at = 0; at < ids_.size() && !exchange(id, at + 1, ids_[at]);) {
            ++at;
        }
        for (size_t at = 0; kind == Cm::kDreq && at < ends_.size() &&
                            !exchange(dreq::kRemoteQp, at, ends_[at].side.qp.num());) {
            ++at;
        }
    }

    void take_message(const Bytes &step, Reader &read)
    {
        const uint64_t flags = read.number(1);
        Packet packet = Mad(Cm::kReq).packet(subnet.stranger, subnet.own);
        packet.payload = rest_of(step, read);
        const size_t given = packet.payload.size();
        packet.payload.resize(Mad::kSize);
        translate(packet.payload, true);
        packet.payload.resize((flags & kUnpadded) != 0 ? given : Mad::kSize);
        packet.from.ip = (flags & kFromElsewhere) != 0 ? subnet.beyond : packet.from.ip;
        queue_ = (flags & kSecondQueue) != 0 ? 1 : 0;
        bystander.node.station.take(encode(packet));
        if ((flags & kInBurst) == 0) {
            net.settle();
        }
    }

    /// A call that does not suit the end's state fails, and must change nothing.
    void act(Step kind, End &end)
    {
        const rdmadev_address peer = address_of(subnet.stranger);
        rdmadev_qp *qp = end.side.qp;
        const bool is_connected_type = rdmadev_qp_get_type(qp) != RDMADEV_QPT_UD;
        const bool is_free = end.progress == Progress::kIdle;
        if (kind == Step::kConnect && is_free && rdmadev_connect(qp, &peer, nullptr) == 0) {
            end.progress = Progress::kAttempting;
        } else if (kind == Step::kLookup) {
            check(rdmadev_lookup(end.side.host.worker, &peer, nullptr));
            ++lookups_;
        } else if (kind == Step::kAccept && is_free && !requests_.empty() &&
                   rdmadev_accept(requests_.front(), qp, nullptr) == 0) {
            requests_.pop_front();
            end.progress = is_connected_type ? Progress::kAttempting : Progress::kIdle;
        } else if (kind == Step::kReject && !requests_.empty()) {
            check(rdmadev_reject(requests_.front(), end.side.host.worker, nullptr, 0));
            requests_.pop_front();
        } else if (kind == Step::kDisconnect) {
            rdmadev_disconnect(qp);
        } else if (kind == Step::kReset && is_connected_type) {
            end.side.move_to(RDMADEV_QPS_RESET);
            end.progress = Progress::kIdle;
        } else if (kind == Step::kData) {
            Packet packet = pkt::write_only(end.side.qp.query().rq_psn, {}, 0);
            packet.dest_qp = end.side.qp.num();
            packet.from = subnet.stranger;
            packet.to = subnet.own;
            bystander.node.station.take(encode(packet));
        } else if (kind == Step::kListenAgain) {
            listen();
        }
        net.settle();
    }

    void poll()
    {
        net.settle();
        for (Host *host : hosts_) {
            for (const rdmadev_cm_event &event : host->cm_events()) {
                on_event(event);
            }
        }
        net.settle();
    }

    void on_event(const rdmadev_cm_event &event)
    {
        std::array<char, RDMADEV_CM_EVENT_STRLEN> room{};
        const std::string_view text = rdmadev_cm_event_format(&event, room.data());
        EXPECT_LE(event.private_data_len, sizeof event.private_data);
        if (event.type == RDMADEV_CM_REQUEST) {
            requests_.push_back(event.request);
            return;
        }
        if (event.qp == nullptr) {
            EXPECT_NE(lookups_--, 0U) << "for no lookup: " << text;
            return;
        }
        const auto end =
            std::ranges::find(ends_, event.qp, [](const End &each) { return each.side.qp.get(); });
        ASSERT_TRUE(end != ends_.end()) << text;
        const bool opens = event.type == RDMADEV_CM_ESTABLISHED;
        EXPECT_EQ(std::exchange(end->progress, opens ? Progress::kConnected : Progress::kIdle),
                  event.type == RDMADEV_CM_DISCONNECTED ? Progress::kConnected
                                                        : Progress::kAttempting)
            << "out of turn: " << text;
        const rdmadev_qp_attr attr = end->side.qp.query();
        if (opens) {
            const rdmadev_device_info &device = end->side.host.info();
            EXPECT_TRUE(std::has_single_bit(attr.path_mtu) && attr.path_mtu >= 256 &&
                        attr.path_mtu <= device.mtu);
            EXPECT_LE(std::max(attr.max_rd_atomic, attr.max_dest_rd_atomic), 32U);
            EXPECT_TRUE(!attr.selective_recovery ||
                        (device.capabilities & RDMADEV_CAP_SELECTIVE_RECOVERY) != 0);
        } else if (event.type == RDMADEV_CM_DISCONNECTED) {
            EXPECT_EQ(attr.state, RDMADEV_QPS_ERR);
        }
    }

    std::array<Host *, 2> hosts_{&bystander.node.host, &bystander.node.add_worker({1, 1})};
    std::deque<End> ends_;
    std::vector<Listener> listeners_;
    std::deque<rdmadev_request *> requests_;
    std::vector<uint64_t> ids_;
    unsigned lookups_ = 0;
    uint16_t queue_ = 0;
};

void answer_requests(Host &host, rdmadev_qp *qp, Dice &dice)
{
    for (const rdmadev_cm_event &event : host.cm_events()) {
        if (event.type == RDMADEV_CM_REQUEST &&
            (dice.chance(0.2) || rdmadev_accept(event.request, qp, nullptr) != 0)) {
            check(rdmadev_reject(event.request, host.worker, nullptr, 0));
        }
    }
}

/// What a real device says as it connects to the scene, answers it and leaves.
Script cm_seed(uint64_t number)
{
    using Step = CmScene::Step;
    Dice dice(number);
    const Bytes traits = step_of({}, number % 4 | (dice.any() & dice.any() & CmScene::kGoBackN));
    CmScene scene(traits);
    Recorder recorder(scene.net, traits, static_cast<uint8_t>(Step::kWait));
    Node partner(scene.net, scene.subnet.stranger,
                 knowing(scene.subnet.own) + dice.pick({"", "", ",mtu=1024"}));
    scene.net.rule = [&, loss = dice.pick({0.0, 0.0, 0.2})](const Frame &frame) {
        if (dice.chance(loss)) {
            return Fate();
        }
        if (frame.mad && frame.packet->from == scene.subnet.stranger) {
            recorder.add(scene.step_for(frame));
        }
        return Fate(1);
    };
    std::deque<Side> sides;
    for (unsigned round = 0; round < 2; ++round) {
        const size_t end = dice.between(0, CmScene::kTypes.size() - 1);
        const rdmadev_qp_type type = CmScene::kTypes.at(end);
        const auto act = [&](Step kind) { scene.perform(recorder.add(step_of({}, kind, end))); };
        const auto let_time_pass = [&] { scene.net.run_for(dice.pick<Nanos>({1us, 1us, 50ms})); };
        Qp &qp = sides.emplace_back(partner.host, SideOptions{.type = type}).qp;
        const Listener listener(partner.host.worker, {kService, type});
        const rdmadev_address own = address_of(scene.subnet.own);
        if (type == RDMADEV_QPT_UD) {
            qp.enable();
        }
        if (dice.chance(0.5)) {
            act(type == RDMADEV_QPT_UD ? Step::kLookup : Step::kConnect);
        } else if (type == RDMADEV_QPT_UD) {
            check(rdmadev_lookup(partner.host.worker, &own, nullptr));
        } else {
            qp.connect(own);
        }
        if (dice.chance(0.15)) {
            let_time_pass();
            rdmadev_disconnect(qp);
        }
        for (unsigned turn = 0; turn < 3; ++turn) {
            let_time_pass();
            answer_requests(partner.host, qp, dice);
            let_time_pass();
            act(Step::kPoll);
            act(dice.chance(0.2) ? Step::kReject : Step::kAccept);
        }
        if (dice.chance(0.5)) {
            rdmadev_disconnect(qp);
        } else {
            act(dice.pick({Step::kDisconnect, Step::kData}));
        }
        let_time_pass();
        act(Step::kPoll);
    }
    scene.net.rule = nullptr;
    return recorder.script;
}

} // namespace

const Target kCm{"cm", play<CmScene>, cm_seed};

} // namespace rdmadev::test::fuzz

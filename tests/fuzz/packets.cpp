// SPDX-License-Identifier: BSD-3-Clause
// The target "packets". Its seeds are what a real device says to the scene over a lossy network.

#include "../roce/dice.hpp"
#include "../roce/icmp.hpp"
#include "packet_scene.hpp"

namespace rdmadev::test::fuzz {
namespace {

void play_packets(const Script &script)
{
    PacketScene scene(script.front());
    scene.start({});
    for (const Bytes &step : std::span(script).subspan(1)) {
        scene.perform(step);
    }
    scene.finish();
}

/// The real device at the other end of a scene's QPs.
class Partner {
public:
    explicit Partner(PacketScene &scene)
        : scene_(scene), node_(scene.bystander.net, scene.settings.subnet.stranger,
                               device_options(scene.settings)),
          handle_(node_.host.worker, node_.host.pd,
                  path_to(scene.settings.subnet.own, scene.settings))
    {
        Settings mirrored = scene.settings;
        std::swap(mirrored.own_psn, mirrored.peer_psn);
        for (const rdmadev_qp_type type : PacketScene::kTypes) {
            const size_t index = sides_.size();
            Side &side = sides_.emplace_back(node_.host, SideOptions{.type = type});
            connect_to(side, mirrored.subnet.own, scene.qp_num(index), mirrored);
            for (unsigned count = 0; count < 16; ++count) {
                side.post_recv(side.memory.sge());
            }
            description.qps.at(index) = side.qp.num();
        }
        description.memory = sides_[0].memory.remote();
    }

    void post(Dice &dice)
    {
        const size_t index = dice.pick<size_t>({0, 0, 0, 0, 1, 2, 3});
        Side &side = sides_[index];
        const auto &exposure = scene_.exposures().at(dice.pick<size_t>({0, 0, 0, 1, 2}));
        const rdmadev_sge some = side.memory.sge(0, dice.pick({0, 8, 200, 256, 296, 1000}));
        // Up to its very end, so that one byte more is a fault.
        const Remote target{exposure.start.addr + exposure.size - std::max(some.length, 8U),
                            exposure.start.rkey};
        const rdmadev_sge word = side.memory.sge(0, 8);
        const std::array requests{wr::send(some),
                                  wr::send(some).imm(1),
                                  wr::write(some, target),
                                  wr::write(some, target).imm(1),
                                  wr::read(some, target),
                                  wr::read(some, target),
                                  wr::fetch_add(word, target, 1),
                                  wr::compare_swap(word, target, 0, 1),
                                  wr::send(some).invalidating(target.rkey)};
        constexpr std::array<size_t, PacketScene::kQps> kLastOfType{8, 7, 3, 1};
        Request request = requests.at(dice.between(0, kLastOfType.at(index)));
        side.post(&side == &sides_.back() ? request.to(handle_, scene_.qp_num(index)) : request);
    }

    PacketScene::Peer description;

private:
    PacketScene &scene_;
    Node node_;
    Ah handle_;
    std::deque<Side> sides_;
};

/// What other hosts send, and no device of ours.
std::vector<Bytes> foreign_frames(const Settings &settings)
{
    const Address &own = settings.subnet.own;
    const Address &other = settings.subnet.stranger;
    std::vector messages{icmp::ping(other, own, pattern(12, kPeerSeed))};
    if (!own.ip.is_v4()) {
        messages.push_back(icmp::listener_query(other, icmp::kAllNodes, {}));
    }
    std::vector<Bytes> frames;
    for (Icmp &message : messages) {
        message.tag = settings.tag;
        frames.push_back(encode(message));
    }
    return frames;
}

Script packets_seed(uint64_t number)
{
    using Step = PacketScene::Step;
    Dice dice(number);
    const Bytes traits = step_of({}, number % 8 | (dice.any() & dice.any() & ~7U));
    PacketScene scene(traits);
    Network &net = scene.bystander.net;
    Recorder recorder(net, traits, static_cast<uint8_t>(Step::kWait));
    net.latency = 1us;
    Bytes whole;
    net.rule = [&, loss = dice.pick({0.0, 0.1, 0.25})](const Frame &frame) {
        if (frame.packet && dice.chance(loss)) {
            return Fate();
        }
        Mac from{};
        Reader(frame.bytes, from.size())(from);
        if (from == scene.settings.subnet.stranger.mac) {
            recorder.add(scene.step_for(frame));
            whole = frame.packet ? frame.bytes : whole;
        }
        return Fate(1);
    };
    Partner partner(scene);
    scene.start(partner.description);
    for (unsigned round = 0; round < 3; ++round) {
        for (unsigned count = 0; count < 3; ++count) {
            partner.post(dice);
        }
        scene.perform(recorder.add(step_of({}, Step::kSend, dice.between(0, 1), dice.any(),
                                           dice.between(0, 7), dice.any(), dice.any())));
        scene.perform(recorder.add(step_of({}, Step::kReceive, 0, 4, 0, dice.any())));
        net.run_for(dice.pick<Nanos>({20us, 20us, 6ms}));
        scene.perform(recorder.add(step_of({}, Step::kPoll)));
    }
    std::vector<Bytes> frames = foreign_frames(scene.settings);
    frames.push_back(whole);
    for (const Bytes &frame : frames) {
        recorder.add(scene.step_for({.bytes = frame}));
    }
    const Bytes notice = step_of(Bytes(24), Step::kPacket, 0, 0, 0, Op::kCnp, 0, 0xff, 0xff);
    recorder.script.insert(recorder.script.begin() + dice.between(1, 8), notice);
    net.rule = nullptr;
    return recorder.script;
}

} // namespace

const Target kPackets{"packets", play_packets, packets_seed};

} // namespace rdmadev::test::fuzz

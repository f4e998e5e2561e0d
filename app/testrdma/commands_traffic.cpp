// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include <algorithm>

namespace testrdma {
namespace {

using Operation = Flow::Operation;

Qp &find_peer(const Session &session, const Qp &qp, const Arguments &arguments)
{
    if (qp.type == RDMADEV_QPT_UD) {
        Qp *const peer = arguments.find<Qp>("to");
        if (peer == nullptr || peer->type != RDMADEV_QPT_UD || peer->is_unconnected()) {
            fail("traffic from {} needs 'to' and a UD QP that is enabled", qp.name);
        }
        return *peer;
    }
    const rdmadev_qp_attr attr = qp.handle.query();
    const bool numbered = qp.worker.device.can(RDMADEV_CAP_CONNECT_BY_HAND);
    Qp *const named = arguments.find<Qp>("to");
    Qp *peer = numbered ? nullptr : named;
    session.objects.for_each<Qp>([&](Qp &other) {
        if (numbered ? other.handle.num() == attr.dest_qp_num &&
                           std::ranges::equal(other.endpoint.gid.raw, attr.path.gid.raw)
                     : other.name == qp.partner && other.partner == qp.name) {
            peer = &other;
        }
    });
    if (named != nullptr && named != peer) {
        fail("{} sends only to its peer, which is not {}", qp.name, named->name);
    }
    if (peer == nullptr && !numbered) {
        fail("{} does not tell who its peer is: name that with 'to', or its memory with 'target'",
             qp.name);
    }
    if (peer == nullptr) {
        fail("the peer of {} is not in this process{}", qp.name,
             qp.type == RDMADEV_QPT_RC ? ": give its memory as 'target'"
                                       : ", so nothing could check what arrives");
    }
    return *peer;
}

void require_room(const Object &owner, const char *queue, uint32_t room, uint32_t needed)
{
    if (needed > room) {
        fail("that depth needs {} places in the {} queue of {}, which has {}", needed, queue,
             owner.name, room);
    }
}

/// Throws for what the QP's transport cannot do.
Flow::Plan chosen_plan(const Qp &qp, const Arguments &arguments)
{
    constexpr uint32_t kUsualSize = 4096;
    const bool datagrams = qp.type == RDMADEV_QPT_UD;
    const Device &device = qp.worker.device;
    const uint32_t mtu = device.handle.info().mtu;
    const Flow::Plan plan{.operation = arguments.number<Operation>(
                              "op", datagrams ? Operation::kSend : Operation::kMixed),
                          .size = arguments.number("size", datagrams ? mtu : kUsualSize),
                          .depth = arguments.number("depth"),
                          .count = arguments.number<uint64_t>("count"),
                          .atomics = device.can(RDMADEV_CAP_ATOMIC),
                          .confirms_writes = qp.type == RDMADEV_QPT_RC && device.is_nic()};
    if (uint64_t{plan.size} * plan.depth > kLargestBuffer) {
        fail("size times depth is over 1G");
    }
    if (arguments.has("to") && arguments.has("target")) {
        fail("'to' and 'target' contradict each other");
    }
    if (plan.operation == Operation::kAtomic && !plan.atomics) {
        fail("{} has no atomics", device.name);
    }
    if (qp.type == RDMADEV_QPT_UC &&
        (arguments.has("target") || plan.operation == Operation::kRead ||
         plan.operation == Operation::kAtomic)) {
        fail("{} is UC, which has no READ or atomics", qp.name);
    }
    if (datagrams && (arguments.has("target") || plan.operation != Operation::kSend)) {
        fail("{} is UD, which has only SEND", qp.name);
    }
    if (datagrams && plan.size > mtu) {
        fail("a datagram from {} has at most {} bytes", qp.name, mtu);
    }
    return plan;
}

void start_traffic(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    const rdmadev_qp_attr attr = qp.handle.query();
    if (attr.state != RDMADEV_QPS_RTS) {
        fail("{} is in {}, and traffic needs RTS", qp.name, rdmadev_qp_state_name(attr.state));
    }
    for (const Flow &flow : session.flows()) {
        if (&flow.qp() == &qp) {
            fail("{} has traffic already: use 'stop traffic' first", qp.name);
        }
    }
    Flow::Plan plan = chosen_plan(qp, arguments);
    if (arguments.has("target")) {
        if (arguments.has("op")) {
            fail("traffic to a 'target' always WRITEs and READs back, so it takes no 'op'");
        }
        plan.operation = Operation::kWriteRead;
        plan.target = arguments.get<Place>("target").extent();
        require_room(qp, "send", attr.cap.max_send_wr, 2 * plan.depth);
        session.start_flow(qp, nullptr, plan);
        return;
    }
    Qp &peer = find_peer(session, qp, arguments);
    require_room(qp, "send", attr.cap.max_send_wr, (plan.confirms_writes ? 2 : 1) * plan.depth);
    if (plan.uses_receives(qp.type)) {
        const Receiver &receiver = peer.receiver();
        require_room(receiver.owner, "receive", receiver.depth(), plan.depth);
        session.require_no_flow_into(receiver);
        session.objects.for_each<Qp>([&](Qp &other) {
            if (&other.receiver() == &receiver) {
                session.collect(other.recv_cq);
            }
        });
        if (!receiver.posted.empty()) {
            fail("{} has receives posted, which the traffic would use up", receiver.owner.name);
        }
    }
    session.start_flow(qp, &peer, plan);
}

/// Null stands for all.
const Qp *chosen_sender(const Session &session, const Arguments &arguments)
{
    const Qp *const qp = arguments.has("QP") ? &arguments.object<Qp>("QP") : nullptr;
    if (std::ranges::none_of(session.flows(), [&](const Flow &flow) { return flow.is_from(qp); })) {
        fail("there is no traffic{}", qp != nullptr ? " from " + qp->name : "");
    }
    return qp;
}

void stop_traffic(Session &session, const Arguments &arguments)
{
    session.stop_flows(chosen_sender(session, arguments), arguments.time("timeout"));
}

void wait_traffic(Session &session, const Arguments &arguments)
{
    const Qp *const qp = chosen_sender(session, arguments);
    const auto running = [&](const Flow &flow) { return flow.is_from(qp) && !flow.finished(); };
    for (const Flow &flow : session.flows()) {
        if (running(flow) && flow.plan().count == 0) {
            fail("the traffic from {} has no count, so it never ends", flow.qp().name);
        }
        if (running(flow)) {
            flow.require_unpaused();
        }
    }
    if (!session.wait_until([&] { return std::ranges::none_of(session.flows(), running); },
                            arguments.time("timeout"))) {
        fail("timed out at {}", std::ranges::find_if(session.flows(), running)->report());
    }
    stop_traffic(session, arguments);
}

void show_traffic(Session &session, const Arguments & /*arguments*/)
{
    for (const Flow &flow : session.flows()) {
        fmt::print("{}, {}\n", flow.report(), flow.finished() ? "finished" : "running");
    }
    if (session.flows().empty()) {
        fmt::print("no traffic\n");
    }
}

void inject_loss(Session & /*session*/, const Arguments &arguments)
{
    auto &worker = arguments.object<Worker>("WORKER");
    const rdmadev_loss loss{.tx = arguments.get<double>("FRACTION"),
                            .rx = arguments.get<double>("rx"),
                            .seed = arguments.number<uint64_t>("seed")};
    worker.handle.inject_loss(loss);
    worker.loss = loss;
}

void inject_frame(Session &session, const Arguments &arguments)
{
    const auto port_id = arguments.number<uint16_t>("PORT");
    session.objects.for_each<Worker>([&](const Worker &worker) {
        const rdmadev_device_info &info = worker.device.handle.info();
        if (info.port_id == port_id && worker.queues.tx == 0 && info.service_engine) {
            fail("{} is using that TX queue from a service core", worker.name);
        }
    });
    session.network.transmit(port_id, parse_hex(arguments.get<std::string>("HEX")));
}

void set_link(Session &session, const Arguments &arguments)
{
    session.network.set_link(arguments.number<uint16_t>("PORT"), arguments.number("STATE") != 0);
}

template <bool Paused> void set_paused(Session & /*session*/, const Arguments &arguments)
{
    auto &worker = arguments.object<Worker>("WORKER");
    if (worker.device.handle.info().service_engine) {
        fail("the engine of {} runs on a service core, not when it is polled", worker.name);
    }
    if (worker.device.is_nic()) {
        fail("{} is on a NIC, which works whether or not it is polled", worker.name);
    }
    worker.paused = Paused;
}

} // namespace

CommandGroup traffic_commands()
{
    const auto choice = [](const char *word, Operation operation) {
        return Choice{word, static_cast<uint64_t>(operation)};
    };
    const Type operation =
        types::choice("OP", {choice("write", Operation::kWrite), choice("read", Operation::kRead),
                             choice("send", Operation::kSend), choice("atomic", Operation::kAtomic),
                             choice("mixed", Operation::kMixed)});
    const Parameters which{optional(types::object(Kind::kQp), "its sender (default all)"),
                           timeout_option()};
    const Parameter worker = required(types::object(Kind::kWorker), "the worker");
    return {
        "Traffic and faults",
        {
            {"start traffic",
             "Send checked messages in the background",
             {required(types::object(Kind::kQp), "the QP to send from, in RTS"),
              option("to", types::object(Kind::kQp),
                     "the QP to send to, for UD and where a QP does not know its peer"),
              option("op", operation,
                     "the operation (default mixed: each that the QP has, in turn)"),
              option("size", types::number(1, kLargestBuffer),
                     "bytes in a message (default 4K, or for UD the MTU)"),
              option("depth", types::number(1, 65536), "messages in flight", "16"),
              option("count", types::number(1, UINT64_MAX), "end after so many messages"),
              option("target", types::remote(),
                     "WRITE to size * depth bytes there and READ them back")},
             start_traffic},
            {"show traffic", "Print how far the traffic has come", {}, show_traffic},
            {"stop traffic", "Finish the messages in flight and print totals", which, stop_traffic},
            {"wait traffic", "Wait for its count to be reached and print totals", which,
             wait_traffic},
            {"inject loss",
             "Drop a share of a worker's packets; 0 ends it",
             {worker, required(types::fraction(), "of the packets that it sends"),
              option("rx", types::fraction(), "of those that it receives", "0"),
              option("seed", types::number(0, UINT64_MAX), "chooses which ones", "1")},
             inject_loss},
            {"inject frame",
             "Send any Ethernet frame out of a port",
             {required(types::port(), "on whose first TX queue"),
              required(types::text("HEX"), "its bytes, from the destination MAC on")},
             inject_frame},
            {"set link",
             "Take a port's link down, or bring it up",
             {required(types::port(), "of the in-process pair, both ends follow"),
              required(types::choice("STATE", {{"down", 0}, {"up", 1}}), "what it becomes")},
             set_link},
            {"pause",
             "Stop polling a worker, so that nothing on it moves",
             {worker},
             set_paused<true>},
            {"resume", "Poll a paused worker again", {worker}, set_paused<false>},
        }};
}

} // namespace testrdma

// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include <rte_ethdev.h>

#include <algorithm>
#include <array>

namespace testrdma {
namespace {

constexpr uint64_t kLargestSegment = UINT16_MAX - RTE_PKTMBUF_HEADROOM;
constexpr const char *kAllRights = "local-write,write,read,atomic,bind";
constexpr std::array kQueueOptions{"queue", "rx-queue", "tx-queue"};

void show_object(const Object &object)
{
    std::string label = fmt::format("{:<8} {}", kind_name(object.kind), object.name);
    for (const auto &line : split_at(object.describe(), '\n')) {
        fmt::print("{:<17} {}\n", std::exchange(label, {}), line);
    }
}

template <class T, class... Args>
T &create(Session &session, const Arguments &arguments, Args &&...args)
{
    return session.objects.create<T>(chosen_name(arguments), std::forward<Args>(args)...);
}

void create_device(Session &session, const Arguments &arguments)
{
    create<Device>(session, arguments, arguments.get<std::string>("SPEC"));
}

/// The queue that the user chose, or else the lowest that is free. The library cannot know which
/// ones the console reads, or name the worker that is in the way.
uint16_t choose_queue(const Session &session, const Arguments &arguments, const char *option,
                      uint16_t Worker::Queues::*side)
{
    const int port_id = arguments.object<Device>("DEVICE").handle.info().port_id;
    std::vector<const Worker *> holders(session.network.queues(port_id));
    session.objects.for_each<Worker>([&](const Worker &other) {
        if (other.device.handle.info().port_id == port_id && other.queues.*side < holders.size()) {
            holders[other.queues.*side] = &other;
        }
    });
    if (!arguments.has(option) && !arguments.has("queue")) {
        const auto free = std::ranges::find(holders, nullptr);
        if (free == holders.end() && !holders.empty()) {
            fail("port {} has no free {}: add 'queue none', or start with more --queues", port_id,
                 option);
        }
        return static_cast<uint16_t>(free - holders.begin());
    }
    const auto queue = arguments.number<uint16_t>(arguments.has(option) ? option : "queue");
    if (queue != RDMADEV_NO_QUEUE && queue >= holders.size()) {
        fail("port {} has {} queues each way, so no {} {}: see --queues", port_id, holders.size(),
             option, queue);
    }
    if (queue != RDMADEV_NO_QUEUE && holders[queue] != nullptr) {
        fail("{} has {} {} of port {}", holders[queue]->name, option, queue, port_id);
    }
    return queue;
}

void create_worker(Session &session, const Arguments &arguments)
{
    auto &device = arguments.object<Device>("DEVICE");
    if (!device.has_port()) {
        const auto names_queue = [&](const char *option) {
            return arguments.number(option, RDMADEV_NO_QUEUE) != RDMADEV_NO_QUEUE;
        };
        if (arguments.has("fed") || std::ranges::any_of(kQueueOptions, names_queue)) {
            fail("{} has no ethdev port, so its workers have no queues and are not fed",
                 device.name);
        }
        create<Worker>(session, arguments, device, nullptr,
                       Worker::Queues{RDMADEV_NO_QUEUE, RDMADEV_NO_QUEUE, false});
        return;
    }
    const Worker::Queues queues{choose_queue(session, arguments, "rx-queue", &Worker::Queues::rx),
                                choose_queue(session, arguments, "tx-queue", &Worker::Queues::tx),
                                arguments.has("fed")};
    if (queues.fed && queues.rx == RDMADEV_NO_QUEUE) {
        fail("a fed worker needs an rx-queue, for the console to read");
    }
    if (queues.fed && device.handle.info().service_engine) {
        fail("the engines of {} run on a service core, so they cannot be fed", device.name);
    }
    create<Worker>(session, arguments, device, session.network.packet_pool(), queues);
}

void create_pd(Session &session, const Arguments &arguments)
{
    create<Pd>(session, arguments, arguments.object<Device>("DEVICE"));
}

void create_cq(Session &session, const Arguments &arguments)
{
    create<Cq>(session, arguments, arguments.object<Worker>("WORKER"), arguments.number("size"));
}

Backing backing_of(const Arguments &arguments)
{
    return arguments.has("mapped") ? Backing::kMapped : Backing::kOrdinary;
}

void create_mr(Session &session, const Arguments &arguments)
{
    create<Mr>(session, arguments, arguments.object<Pd>("PD"), arguments.number("size"),
               arguments.number("access"), backing_of(arguments));
}

void create_pool(Session &session, const Arguments &arguments)
{
    create<Pool>(session, arguments, arguments.get<std::string>("NAME"), arguments.object<Pd>("PD"),
                 arguments.number("count"), arguments.number<uint16_t>("size"),
                 arguments.number("access"), backing_of(arguments));
}

void create_mbuf(Session &session, const Arguments &arguments)
{
    auto &pool = arguments.object<Pool>("POOL");
    const auto segment = arguments.number<uint16_t>("segment", pool.segment_size());
    const rte_mbuf *const chain =
        create<Mbuf>(session, arguments, pool, arguments.number("size", segment), segment).chain();
    session.objects.for_each<Mbuf>([&](Mbuf &other) { other.forget(chain); });
}

void create_fastreg(Session &session, const Arguments &arguments)
{
    create<FastReg>(session, arguments, arguments.object<Worker>("WORKER"),
                    arguments.object<Pd>("PD"), arguments.number("buffers"));
}

void create_window(Session &session, const Arguments &arguments)
{
    create<Window>(session, arguments, arguments.object<Worker>("WORKER"),
                   arguments.object<Pd>("PD"), arguments.number<rdmadev_mw_type>("type"));
}

void create_qp(Session &session, const Arguments &arguments)
{
    const rdmadev_qp_cap cap{.max_send_wr = arguments.number("send-depth"),
                             .max_recv_wr = arguments.number("recv-depth"),
                             .max_send_sge = arguments.number("send-sges"),
                             .max_recv_sge = arguments.number("recv-sges"),
                             .max_inline_data = arguments.number("inline")};
    create<Qp>(
        session, arguments,
        QpRecipe{.worker = arguments.object<Worker>("WORKER"),
                 .pd = arguments.object<Pd>("PD"),
                 .send_cq = arguments.object<Cq>("CQ"),
                 .recv_cq = arguments.object<Cq>(arguments.has("recv-cq") ? "recv-cq" : "CQ"),
                 .srq = arguments.find<Srq>("srq"),
                 .type = arguments.number<rdmadev_qp_type>("type"),
                 .cap = cap,
                 .signals_all = arguments.has("signal-all")});
}

void create_srq(Session &session, const Arguments &arguments)
{
    create<Srq>(session, arguments, arguments.object<Worker>("WORKER"), arguments.object<Pd>("PD"),
                arguments.number("depth"), arguments.number("sges"));
}

void create_ah(Session &session, const Arguments &arguments)
{
    Correspondent target{
        .path = modified_path({.gid = arguments.get<rdmadev_gid>("ADDRESS")}, arguments),
        .qkey = arguments.number("qkey", Correspondent::kOwnQkey)};
    if (arguments.has("qpn")) {
        target.qp_num = arguments.number("qpn");
    }
    create<Ah>(session, arguments, arguments.object<Worker>("WORKER"), arguments.object<Pd>("PD"),
               target);
}

void show(Session &session, const Arguments &arguments)
{
    if (arguments.has("OBJECT")) {
        show_object(arguments.object("OBJECT"));
        return;
    }
    for (const auto &object : session.objects.all()) {
        show_object(*object);
    }
}

void show_ports(Session &session, const Arguments & /*arguments*/)
{
    if (session.network.ports().empty()) {
        fmt::print("no ports\n");
    }
    for (const auto &port : session.network.ports()) {
        char name[RTE_ETH_NAME_MAX_LEN];
        rte_ether_addr mac{};
        rte_eth_link link{};
        rte_eth_stats stats{};
        uint16_t mtu = 0;
        if (rte_eth_dev_get_name_by_port(port.id(), name) < 0 ||
            rte_eth_macaddr_get(port.id(), &mac) < 0 || rte_eth_dev_get_mtu(port.id(), &mtu) < 0 ||
            rte_eth_link_get_nowait(port.id(), &link) < 0 ||
            rte_eth_stats_get(port.id(), &stats) < 0) {
            fail("port {} cannot be queried", port.id());
        }
        fmt::print("port {}  {}, mac {}, mtu {}, link {}, {} queues, {} frames in, {} out\n",
                   port.id(), name, format_mac(mac.addr_bytes), mtu,
                   link.link_status ? "up" : "down", port.queues(), stats.ipackets, stats.opackets);
    }
}

void destroy(Session &session, const Arguments &arguments)
{
    Object &object = arguments.object("OBJECT");
    session.require_no_flow(object);
    if (object.kind == Kind::kQp) {
        discard_requests(session, static_cast<Qp *>(&object),
                         [&] { session.objects.destroy(object); });
    } else {
        const std::string name = object.name;
        session.objects.destroy(object);
        session.forget_events(name);
    }
}

} // namespace

CommandGroup object_commands()
{
    const Parameter name = required(types::new_name(), "what to call it");
    const Parameter device = required(types::object(Kind::kDevice), "the device that it is on");
    const Parameter worker = required(types::object(Kind::kWorker), "the worker that owns it");
    const Parameter pd = required(types::object(Kind::kPd), "its protection domain");
    const Parameter access = option("access", types::access(), "what it allows", kAllRights);
    const Parameter mapped = flag("mapped", "use memory that a peer on shm can map");
    const Type positive = types::number(1);
    const Type segment = types::number(1, kLargestSegment);
    const Type any_object = types::object("OBJECT", {});
    return {
        "Objects",
        {
            {"create device",
             "Open a device, on a started port, a NIC or shared memory",
             {name, required(types::text("SPEC"),
                             "such as roce,port=0,ip=192.0.2.1/24, verbs,name=mlx5_0 or shm")},
             create_device},
            {"create worker",
             "Create a worker, with queues of the port or none",
             {name, device, option("queue", types::queue(), "both ways (default the first free)"),
              option("rx-queue", types::queue(), "with none, other workers hand it its packets"),
              option("tx-queue", types::queue(), "with none, another worker sends for it"),
              flag("fed", "have the console read the queue and feed it; see 'poll frames'")},
             create_worker},
            {"create pd", "Create a protection domain", {name, device}, create_pd},
            {"create cq",
             "Create a completion queue",
             {name, worker, option("size", positive, "the completions that it holds", "256")},
             create_cq},
            {"create qp",
             "Create a queue pair, in RESET",
             {name, worker, pd, required(types::object(Kind::kCq), "where its completions go"),
              option("type", types::qp_type(), "its transport", "rc"),
              option("srq", types::object(Kind::kSrq), "take receives from there"),
              option("recv-cq", types::object(Kind::kCq), "a separate CQ for receives"),
              option("send-depth", positive, "requests in the send queue"),
              option("recv-depth", positive, "requests in the receive queue"),
              option("send-sges", positive, "buffers or segments in a send"),
              option("recv-sges", positive, "buffers or segments in a receive"),
              option("inline", types::number(), "bytes in an inline send"),
              flag("signal-all", "complete even the sends posted as unsignaled")},
             create_qp},
            {"create srq",
             "Create a receive queue for QPs to share",
             {name, worker, pd, option("depth", positive, "the receives that it holds"),
              option("sges", positive, "buffers or segments in each")},
             create_srq},
            {"create ah", "Create an address handle, for datagrams",
             Parameters{name, worker, pd, required(types::address(), "the host's IP address"),
                        option("qpn", types::qp_number(), "the QP there, unless a send names one"),
                        option("qkey", types::number(), "its Q_Key (default the sending QP's)")} +
                 path_options(),
             create_ah},
            {"create mr",
             "Allocate zeroed memory and register it",
             {name, pd, option("size", types::number(1, kLargestBuffer), "in bytes", "1M"), access,
              mapped},
             create_mr},
            {"create pool",
             "Create an mbuf pool and register it",
             {name, pd, option("count", positive, "how many mbufs", "256"),
              option("size", segment, "the bytes that each holds", "2K"), access, mapped},
             create_pool},
            {"create mbuf",
             "Take a zeroed mbuf or chain from a pool",
             {name, required(types::object(Kind::kPool), "where it comes from"),
              option("size", types::number(0, kLargestBuffer),
                     "bytes in all (default one segment)"),
              option("segment", segment, "bytes in each segment (default all that fit)")},
             create_mbuf},
            {"create fastreg",
             "Create an empty region for 'post register'",
             {name, worker, pd, option("buffers", positive, "the most that it joins", "16")},
             create_fastreg},
            {"create window",
             "Create a memory window for 'post bind'",
             {name, worker, pd,
              option("type", types::number(1, 2), "1 serves its whole domain, 2 one QP", "2")},
             create_window},
            {"show", "Describe an object, or all", {optional(any_object, "which one")}, show},
            {"show ports", "Describe the Ethernet ports", {}, show_ports},
            {"destroy", "Destroy an object", {required(any_object, "which one")}, destroy},
            {"destroy all",
             "Stop the traffic and destroy every object",
             {},
             [](Session &session, const Arguments &) {
                 session.stop_flows(nullptr, kPatience);
                 discard_requests(session, nullptr, [&] { session.clear(); });
             }},
        }};
}

} // namespace testrdma

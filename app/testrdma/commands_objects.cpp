// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include <rte_ethdev.h>

namespace testrdma {
namespace {

constexpr uint64_t kLargestSegment = UINT16_MAX - RTE_PKTMBUF_HEADROOM;
constexpr const char *kAllRights = "local-write,write,read,atomic,bind";

void show_object(const Object &object)
{
    std::string label = fmt::format("{:<7} {}", kind_name(object.kind), object.name);
    for (const auto &line : split_at(object.describe(), '\n')) {
        fmt::print("{:<16} {}\n", std::exchange(label, {}), line);
    }
}

template <class T, class... Args>
T &create(Session &session, const Arguments &arguments, Args &&...args)
{
    const auto name = arguments.get<std::string>("NAME");
    for (const char *verb : {"show", "connect", "destroy"}) {
        if (const Command *taken = find_command(Words{verb, name}); taken->name != verb) {
            fail("{} cannot be a name, because '{}' is a command", quote(name), taken->name);
        }
    }
    return session.objects.create<T>(name, std::forward<Args>(args)...);
}

void create_device(Session &session, const Arguments &arguments)
{
    create<Device>(session, arguments, lower(arguments.get<std::string>("SPEC")));
}

void create_worker(Session &session, const Arguments &arguments)
{
    auto &device = arguments.object<Device>("DEVICE");
    session.objects.for_each<Worker>([&](const Worker &other) {
        const int port_id = device.handle.info().port_id;
        if (port_id >= 0 && other.device.handle.info().port_id == port_id) {
            fail("port {} has one queue pair, and {} is using it", port_id, other.name);
        }
    });
    create<Worker>(session, arguments, device, session.network.packet_pool());
}

void create_pd(Session &session, const Arguments &arguments)
{
    create<Pd>(session, arguments, arguments.object<Device>("DEVICE"));
}

void create_cq(Session &session, const Arguments &arguments)
{
    create<Cq>(session, arguments, arguments.object<Worker>("WORKER"), arguments.number("size"));
}

void create_mr(Session &session, const Arguments &arguments)
{
    create<Mr>(session, arguments, arguments.object<Pd>("PD"), arguments.number("size"),
               arguments.number("access"));
}

void create_pool(Session &session, const Arguments &arguments)
{
    create<Pool>(session, arguments, arguments.get<std::string>("NAME"), arguments.object<Pd>("PD"),
                 arguments.number("count"), arguments.number<uint16_t>("size"),
                 arguments.number("access"));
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
    create<Qp>(session, arguments, arguments.object<Worker>("WORKER"), arguments.object<Pd>("PD"),
               arguments.object<Cq>("CQ"),
               arguments.object<Cq>(arguments.has("recv-cq") ? "recv-cq" : "CQ"), cap,
               arguments.has("signal-all"));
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
        fmt::print("port {}  {}, mac {}, mtu {}, link {}, {} frames in, {} out\n", port.id(), name,
                   format_mac(mac.addr_bytes), mtu, link.link_status ? "up" : "down",
                   stats.ipackets, stats.opackets);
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
        session.objects.destroy(object);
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
    const Type positive = types::number(1);
    const Type segment = types::number(1, kLargestSegment);
    const Type any_object = types::object("OBJECT", {});
    return {
        "Objects",
        {
            {"create device",
             "Open a device on a started port",
             {name, required(types::text("SPEC"), "such as roce,port=0,ip=192.0.2.1/24")},
             create_device},
            {"create worker",
             "Create a worker on its port's queues",
             {name, device},
             create_worker},
            {"create pd", "Create a protection domain", {name, device}, create_pd},
            {"create cq",
             "Create a completion queue",
             {name, worker, option("size", positive, "the completions that it holds", "256")},
             create_cq},
            {"create qp",
             "Create a queue pair, in RESET",
             {name, worker, pd, required(types::object(Kind::kCq), "where its completions go"),
              option("recv-cq", types::object(Kind::kCq), "a separate CQ for receives"),
              option("send-depth", positive, "requests in the send queue"),
              option("recv-depth", positive, "requests in the receive queue"),
              option("send-sges", positive, "buffers or segments in a send"),
              option("recv-sges", positive, "buffers or segments in a receive"),
              option("inline", types::number(), "bytes in an inline send"),
              flag("signal-all", "complete even the sends posted as unsignaled")},
             create_qp},
            {"create mr",
             "Allocate zeroed memory and register it",
             {name, pd, option("size", types::number(1, kLargestBuffer), "in bytes", "1M"), access},
             create_mr},
            {"create pool",
             "Create an mbuf pool and register it",
             {name, pd, option("count", positive, "how many mbufs", "256"),
              option("size", segment, "the bytes that each holds", "2K"), access},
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

// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include <rte_ether.h>

#include <algorithm>

namespace testrdma {
namespace {

Type number24()
{
    return types::number(0, 0xffffff);
}

bool asks_for_selective(const Arguments &arguments)
{
    return arguments.number("recovery") != 0;
}

rdmadev_endpoint chosen_endpoint(const Qp &qp, const Arguments &arguments)
{
    rdmadev_endpoint endpoint = qp.endpoint;
    endpoint.psn = arguments.number("psn", endpoint.psn);
    endpoint.mtu = arguments.number("mtu", endpoint.mtu);
    endpoint.max_rd_atomic = arguments.number("reads", endpoint.max_rd_atomic);
    return endpoint;
}

void connect(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    auto &peer = arguments.object<Qp>("PEER");
    require_connectable(qp);
    require_connectable(peer);
    if (qp.type != peer.type) {
        fail("{} is {} and {} is {}", qp.name, rdmadev_qp_type_name(qp.type), peer.name,
             rdmadev_qp_type_name(peer.type));
    }
    if (!qp.worker.device.can(RDMADEV_CAP_CONNECT_BY_HAND) ||
        !peer.worker.device.can(RDMADEV_CAP_CONNECT_BY_HAND)) {
        connect_through_manager(session, qp, peer, arguments);
        return;
    }
    const rdmadev_endpoint one = chosen_endpoint(qp, arguments);
    const rdmadev_endpoint other = chosen_endpoint(peer, arguments);
    qp.handle.connect(one, other, connection_param(arguments));
    if (&peer != &qp) {
        peer.handle.connect(other, one, connection_param(arguments));
    }
}

void connect_remote(Session & /*session*/, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    require_connectable(qp);
    if (asks_for_selective(arguments)) {
        fail("'connect remote' is for standard RoCE: use 'connect address', or 'modify' at both "
             "ends");
    }
    const rdmadev_endpoint local = chosen_endpoint(qp, arguments);
    rdmadev_endpoint remote = local;
    remote.gid = arguments.get<rdmadev_gid>("ADDRESS");
    remote.qp_num = arguments.number("QPN");
    remote.psn = arguments.number("PSN");
    qp.handle.connect(local, remote, connection_param(arguments));
}

uint32_t modify_mask(const Arguments &arguments)
{
    static constexpr std::pair<const char *, uint32_t> kBits[]{
        {"STATE", RDMADEV_QP_STATE},
        {"from", RDMADEV_QP_CUR_STATE},
        {"notify", RDMADEV_QP_NOTIFY_SQ_DRAINED},
        {"access", RDMADEV_QP_ACCESS},
        {"qkey", RDMADEV_QP_QKEY},
        {"peer", RDMADEV_QP_PATH},
        {"mac", RDMADEV_QP_PATH},
        {"traffic-class", RDMADEV_QP_PATH},
        {"priority", RDMADEV_QP_PATH},
        {"flow-label", RDMADEV_QP_PATH},
        {"hop-limit", RDMADEV_QP_PATH},
        {"mtu", RDMADEV_QP_PATH_MTU},
        {"ack-timeout", RDMADEV_QP_TIMEOUT},
        {"retries", RDMADEV_QP_RETRY_CNT},
        {"rnr-retries", RDMADEV_QP_RNR_RETRY},
        {"rnr-timer", RDMADEV_QP_MIN_RNR_TIMER},
        {"recovery", RDMADEV_QP_SELECTIVE_RECOVERY},
        {"psn", RDMADEV_QP_SQ_PSN},
        {"reads", RDMADEV_QP_MAX_RD_ATOMIC},
        {"peer-qpn", RDMADEV_QP_DEST_QP_NUM},
        {"peer-psn", RDMADEV_QP_RQ_PSN},
        {"peer-reads", RDMADEV_QP_MAX_DEST_RD_ATOMIC},
    };
    uint32_t mask = 0;
    for (const auto &[name, bit] : kBits) {
        mask |= arguments.has(name) ? bit : 0;
    }
    return mask;
}

void modify(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    const rdmadev_qp_attr before = qp.handle.query();
    const rdmadev_conn_param param = connection_param(arguments);
    const rdmadev_qp_attr attr{.state = arguments.number<rdmadev_qp_state>("STATE", before.state),
                               .cur_state = arguments.number<rdmadev_qp_state>("from"),
                               .notify_sq_drained = arguments.has("notify"),
                               .access = param.access,
                               .path = modified_path(before.path, arguments),
                               .path_mtu = arguments.number("mtu"),
                               .dest_qp_num = arguments.number("peer-qpn"),
                               .rq_psn = arguments.number("peer-psn"),
                               .sq_psn = arguments.number("psn"),
                               .max_rd_atomic = arguments.number("reads"),
                               .max_dest_rd_atomic = arguments.number("peer-reads"),
                               .timeout = param.timeout,
                               .retry_cnt = param.retry_cnt,
                               .rnr_retry = param.rnr_retry,
                               .min_rnr_timer = param.min_rnr_timer,
                               .qkey = arguments.number("qkey"),
                               .selective_recovery = asks_for_selective(arguments)};
    if (attr.state != RDMADEV_QPS_RESET) {
        qp.handle.modify(attr, modify_mask(arguments));
        return;
    }
    session.require_no_flow(qp);
    discard_requests(session, &qp, [&] {
        qp.handle.modify(attr, modify_mask(arguments));
        qp.note_reset();
    });
}

void check_state(Session &session, const Arguments &arguments)
{
    const auto &qp = arguments.object<Qp>("QP");
    const auto wanted = arguments.number<rdmadev_qp_state>("STATE");
    if (!session.wait_until([&] { return qp.handle.query().state == wanted; },
                            arguments.time("within"))) {
        fail("{} is in {}, not {}", qp.name, rdmadev_qp_state_name(qp.handle.query().state),
             rdmadev_qp_state_name(wanted));
    }
}

} // namespace

Parameters connection_options()
{
    return {
        option("access", types::access(), "what the peer may ask for"),
        option("ack-timeout", types::number(0, 31), "resend after 4.096 us * 2^N; 0 never does"),
        option("retries", types::number(0, 7), "timeouts before RETRY_EXC_ERR"),
        option("rnr-retries", types::number(0, 7),
               "resends to a peer with no receive; 7 is endless"),
        option("rnr-timer", types::number(0, 31), "the code for how long the peer then waits"),
        option("reads", types::number(), "READs and atomics in flight"),
        option("recovery", types::choice("KIND", {{"go-back-n", 0}, {"selective", 1}}),
               "what is resent after a loss"),
    };
}

rdmadev_conn_param connection_param(const Arguments &arguments)
{
    const rdmadev_conn_param usual = rdmadev_conn_param_default();
    return {.access = arguments.number("access", usual.access),
            .timeout = arguments.number<uint8_t>("ack-timeout", usual.timeout),
            .retry_cnt = arguments.number<uint8_t>("retries", usual.retry_cnt),
            .rnr_retry = arguments.number<uint8_t>("rnr-retries", usual.rnr_retry),
            .min_rnr_timer = arguments.number<uint8_t>("rnr-timer", usual.min_rnr_timer),
            .go_back_n = arguments.has("recovery") && !asks_for_selective(arguments)};
}

Parameter mtu_option()
{
    Type type = types::number(256, 4096);
    type.suggest = [](const Objects &) { return Words{"256", "512", "1024", "2048", "4096"}; };
    return option("mtu", type, "the path MTU");
}

void require_connectable(const Qp &qp)
{
    if (qp.type == RDMADEV_QPT_UD) {
        fail("{0} is UD, which has no peer: use 'enable {0}', and 'create ah' or 'lookup'",
             qp.name);
    }
    if (!qp.is_unconnected()) {
        fail("{0} is in {1}: use 'modify {0} reset' first", qp.name,
             rdmadev_qp_state_name(qp.handle.query().state));
    }
}

Parameters class_options()
{
    return {option("traffic-class", types::number(0, UINT8_MAX), "the DSCP, times 4, and ECN bits"),
            option("priority", types::number(0, 7), "for the tag of a device on a VLAN")};
}

Parameters path_options()
{
    return class_options() +
           Parameters{
               option("flow-label", types::number(0, 0xfffff), "it also picks the UDP source port"),
               option("hop-limit", types::number(0, UINT8_MAX), "the packets' time to live"),
               option("mac", types::mac(), "the next hop, in place of asking for it")};
}

rdmadev_path modified_path(rdmadev_path path, const Arguments &arguments)
{
    if (arguments.has("peer")) {
        path = {.gid = arguments.get<rdmadev_gid>("peer")};
    }
    if (arguments.has("mac")) {
        std::ranges::copy(arguments.get<rte_ether_addr>("mac").addr_bytes, path.mac);
    }
    path.traffic_class = arguments.number<uint8_t>("traffic-class", path.traffic_class);
    path.priority = arguments.number<uint8_t>("priority", path.priority);
    path.flow_label = arguments.number("flow-label", path.flow_label);
    path.hop_limit = arguments.number<uint8_t>("hop-limit", path.hop_limit);
    return path;
}

CommandGroup connection_commands()
{
    const Parameter qp = required(types::object(Kind::kQp), "the queue pair");
    const Parameter psn = option("psn", number24(), "the first PSN to send");
    const Type state =
        types::choice("STATE", types::named(rdmadev_qp_state_name,
                                            {RDMADEV_QPS_RESET, RDMADEV_QPS_INIT, RDMADEV_QPS_RTR,
                                             RDMADEV_QPS_RTS, RDMADEV_QPS_SQD, RDMADEV_QPS_SQE,
                                             RDMADEV_QPS_ERR}));
    return {
        "Connections by hand",
        {
            {"connect", "Connect two QPs of this process to each other",
             Parameters{qp, required(types::peer_qp(), "the other end", "PEER"), psn,
                        mtu_option()} +
                 connection_options(),
             connect},
            {"connect remote", "Connect a QP to an outside peer",
             Parameters{qp, required(types::address(), "the peer's IP address"),
                        required(number24(), "its QP number", "QPN"),
                        required(number24(), "the first PSN that it sends", "PSN"), psn,
                        mtu_option()} +
                 connection_options(),
             connect_remote},
            {"enable",
             "Take a UD QP to RTS",
             {qp, option("qkey", types::number(), "what its datagrams must carry",
                         fmt::format("{:#x}", RDMADEV_DEFAULT_QKEY).c_str())},
             [](Session &, const Arguments &arguments) {
                 arguments.object<Qp>("QP").handle.enable(arguments.number("qkey"));
             }},
            {"modify", "Set a QP's state and attributes, as verbs does",
             Parameters{qp, optional(state, "where to move it"),
                        option("from", state, "fail unless it is in this state"),
                        flag("notify", "raise SQ_DRAINED after a move to SQD"),
                        option("peer", types::address(), "the peer's IP address"),
                        option("peer-qpn", types::qp_number(), "the peer's QP number"),
                        option("peer-psn", number24(), "the first PSN that the peer sends"),
                        option("peer-reads", types::number(), "READs and atomics taken at once"),
                        option("qkey", types::number(), "what a UD QP's datagrams must carry"), psn,
                        mtu_option()} +
                 path_options() + connection_options(),
             modify},
            {"check state",
             "Fail unless a QP is in a state",
             {qp, required(state, "the state that it must be in"), within_option()},
             check_state},
        }};
}

} // namespace testrdma

// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

namespace testrdma {
namespace {

/// The local side of a request: a list, or an mbuf as it is.
struct Buffers {
    [[nodiscard]] uint16_t count() const { return static_cast<uint16_t>(list.size()); }
    [[nodiscard]] rte_mbuf *chain() const { return mbuf != nullptr ? mbuf->chain() : nullptr; }

    std::vector<rdmadev_sge> list;
    Mbuf *mbuf = nullptr;
    uint64_t length = 0;
};

/// The library copies inline data from wherever it is told to, with no key to stop it.
void require_readable(const Place &place)
{
    if (place.object == nullptr || place.object->kind != Kind::kMr) {
        fail("inline data must be in an mr or an mbuf");
    }
    const uint64_t size = place.object->extent().length;
    if (place.offset > size || place.extent().length > size - place.offset) {
        fail("the inline data goes past the end of {}", place.object->name);
    }
}

/// @p usual_length is that of a buffer that states none, in place of all the rest of its object.
Buffers local_buffers(const Arguments &arguments, std::optional<uint64_t> usual_length = {})
{
    Buffers buffers;
    if (!arguments.has("BUFFERS")) {
        return buffers;
    }
    auto places = arguments.get<std::vector<Place>>("BUFFERS");
    for (Place &place : places) {
        if (place.object != nullptr && place.object->kind == Kind::kMbuf) {
            if (places.size() > 1 || place.offset != 0 || place.length) {
                fail("{} is an mbuf, so it is posted whole and alone", place.object->name);
            }
            buffers.mbuf = static_cast<Mbuf *>(place.object);
            for (const auto segment : buffers.mbuf->segments()) {
                buffers.length += segment.size();
            }
            break;
        }
        place.length = place.length ? place.length : usual_length;
        if (arguments.has("inline")) {
            require_readable(place);
        }
        const Extent extent = place.sized_extent();
        buffers.list.push_back({extent.addr, static_cast<uint32_t>(extent.length),
                                arguments.number("lkey", extent.lkey)});
        buffers.length += extent.length;
    }
    return buffers;
}

Receiver &receiver_of(Object &queue)
{
    return queue.kind == Kind::kSrq ? static_cast<Receiver &>(static_cast<Srq &>(queue))
                                    : static_cast<Qp &>(queue);
}

/// Posts a burst, notes what is now due, and returns how many were accepted.
uint32_t post(Object &queue, const std::vector<rdmadev_recv_wr> &burst)
{
    Receiver &receiver = receiver_of(queue);
    const uint32_t accepted = receiver.post(burst);
    for (const rdmadev_recv_wr &wr : std::span{burst}.first(accepted)) {
        receiver.posted.push_back({wr.wr_id, {wr.sg_list, wr.sg_list + wr.num_sge}});
    }
    return accepted;
}

uint32_t post(Object &queue, const std::vector<rdmadev_send_wr> &burst)
{
    auto &qp = static_cast<Qp &>(queue);
    const uint32_t accepted = qp.handle.post(burst);
    for (const rdmadev_send_wr &wr : std::span{burst}.first(accepted)) {
        qp.ends_unsignalled = !qp.signals_all && (wr.flags & RDMADEV_SEND_SIGNALED) == 0;
        if (!qp.ends_unsignalled) {
            qp.sends_due.push_back(wr.wr_id);
        }
    }
    return accepted;
}

/// Posts as many copies as were asked for in one burst, with ids that count up.
template <class Request>
void submit(Session &session, const Arguments &arguments, const Buffers &buffers, Request request)
{
    Object &queue = arguments.object("QP");
    request.num_sge = buffers.count();
    request.sg_list = buffers.list.data();
    request.mbuf = buffers.chain();
    std::vector<Request> burst(arguments.number("repeat", 1), request);
    if (buffers.mbuf != nullptr && burst.size() > 1) {
        fail("an mbuf can be posted only once, so it cannot be repeated");
    }
    auto id = arguments.number<uint64_t>("id", session.next_request_id);
    for (Request &copy : burst) {
        copy.wr_id = id++;
    }

    const uint32_t accepted = post(queue, burst);
    session.next_request_id += arguments.has("id") ? 0 : accepted;
    if (accepted < burst.size()) {
        fail("{} accepted {} of {} requests: {}", queue.name, accepted, burst.size(),
             rdmadev_last_error());
    }
    if (buffers.mbuf != nullptr) {
        buffers.mbuf->lend();
    }
}

/// Adds the flags and the remote side, which are spelt alike in every command that has them.
void submit_send(Session &session, const Arguments &arguments, const Buffers &buffers,
                 rdmadev_send_wr request)
{
    request.flags =
        static_cast<uint16_t>((arguments.has("unsignaled") ? 0U : RDMADEV_SEND_SIGNALED) |
                              (arguments.has("fence") ? RDMADEV_SEND_FENCE : 0U) |
                              (arguments.has("solicited") ? RDMADEV_SEND_SOLICITED : 0U) |
                              (arguments.has("inline") ? RDMADEV_SEND_INLINE : 0U));
    if (arguments.has("REMOTE")) {
        const auto place = arguments.get<Place>("REMOTE");
        if (place.length && *place.length != buffers.length) {
            fail("REMOTE has {} bytes but BUFFERS has {}", *place.length, buffers.length);
        }
        const Extent extent = place.extent();
        request.remote_addr = extent.addr;
        request.rkey = arguments.number("rkey", extent.rkey);
    }
    submit(session, arguments, buffers, request);
}

/// Either side may state the length.
Buffers transfer_buffers(const Arguments &arguments)
{
    return local_buffers(arguments, arguments.get<Place>("REMOTE").length);
}

void post_recv(Session &session, const Arguments &arguments)
{
    const Object &queue = arguments.object("QP");
    if (const Srq *srq = queue.kind == Kind::kQp ? static_cast<const Qp &>(queue).srq : nullptr) {
        fail("{0} takes its receives from {1}: use 'post recv {1}'", queue.name, srq->name);
    }
    session.require_no_flow_into(receiver_of(arguments.object("QP")));
    submit(session, arguments, local_buffers(arguments), rdmadev_recv_wr{});
}

void submit_message(Session &session, const Arguments &arguments, const rdmadev_ud_target &target)
{
    rdmadev_send_wr request{.opcode = RDMADEV_WR_SEND, .ud = target};
    if (arguments.has("imm") && arguments.has("invalidate")) {
        fail("a SEND carries either 'imm' or 'invalidate', not both");
    } else if (arguments.has("imm")) {
        request.opcode = RDMADEV_WR_SEND_WITH_IMM;
        request.imm_data = arguments.number("imm");
    } else if (arguments.has("invalidate")) {
        request.opcode = RDMADEV_WR_SEND_WITH_INV;
        request.invalidate_rkey = arguments.number("invalidate");
    }
    submit_send(session, arguments, local_buffers(arguments), request);
}

void post_send(Session &session, const Arguments &arguments)
{
    const auto &qp = arguments.object<Qp>("QP");
    if (qp.type != RDMADEV_QPT_UD) {
        if (arguments.has("to") || arguments.has("qpn") || arguments.has("qkey")) {
            fail("{} is {}, so it sends only to its peer: 'to', 'qpn' and 'qkey' are for UD",
                 qp.name, rdmadev_qp_type_name(qp.type));
        }
        submit_message(session, arguments, {});
        return;
    }
    const Ah *const ah = arguments.find<Ah>("to");
    if (ah == nullptr) {
        fail("{} is UD, so a SEND needs 'to' and an address handle", qp.name);
    }
    if (!arguments.has("qpn") && !ah->target.qp_num) {
        fail("{} names no QP, so the SEND needs 'qpn'", ah->name);
    }
    submit_message(session, arguments,
                   {ah->handle, arguments.number("qpn", ah->target.qp_num.value_or(0)),
                    arguments.number("qkey", ah->target.qkey)});
}

void post_reply(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    if (!qp.last_sender) {
        fail("{} has nobody to answer: first poll a datagram that it received into an mr or mbuf",
             qp.name);
    }
    submit_message(session, arguments,
                   {qp.handle_for(qp.last_sender->path), qp.last_sender->qp_num.value_or(0),
                    arguments.number("qkey", qp.last_sender->qkey)});
}

void post_write(Session &session, const Arguments &arguments)
{
    submit_send(
        session, arguments, transfer_buffers(arguments),
        {.opcode = arguments.has("imm") ? RDMADEV_WR_RDMA_WRITE_WITH_IMM : RDMADEV_WR_RDMA_WRITE,
         .imm_data = arguments.number("imm")});
}

void post_read(Session &session, const Arguments &arguments)
{
    submit_send(session, arguments, transfer_buffers(arguments), {.opcode = RDMADEV_WR_RDMA_READ});
}

void post_atomic(Session &session, const Arguments &arguments)
{
    const bool adds = arguments.has("ADD");
    submit_send(session, arguments, local_buffers(arguments, sizeof(uint64_t)),
                {.opcode = adds ? RDMADEV_WR_ATOMIC_FETCH_AND_ADD : RDMADEV_WR_ATOMIC_CMP_AND_SWP,
                 .atomic = {arguments.number<uint64_t>(adds ? "ADD" : "COMPARE"),
                            arguments.number<uint64_t>("SWAP")}});
}

void post_register(Session &session, const Arguments &arguments)
{
    auto &region = arguments.object<FastReg>("FASTREG");
    Buffers buffers = local_buffers(arguments);
    const rdmadev_reg_info info{.region = region.handle,
                                .key = region.handle.next_key(),
                                .access = arguments.number("access"),
                                .iova = arguments.number<uint64_t>("iova"),
                                .chain = buffers.chain()};
    buffers.mbuf = nullptr; // A chain that is registered stays ours.
    submit_send(session, arguments, buffers, {.opcode = RDMADEV_WR_REG_MR, .reg = &info});
    region.set_key(info.iova, buffers.length, info.key);
}

void post_bind(Session &session, const Arguments &arguments)
{
    auto &window = arguments.object<Window>("WINDOW");
    const Extent extent = arguments.get<Place>("MEMORY").sized_extent();
    const rdmadev_bind_info info{.window = window.handle,
                                 .key = window.handle.next_key(),
                                 .access = arguments.number("access"),
                                 .mr = extent.mr,
                                 .addr = extent.addr,
                                 .length = extent.length};
    submit_send(session, arguments, {}, {.opcode = RDMADEV_WR_BIND_MW, .bind = &info});
    window.set_key((info.access & RDMADEV_ACCESS_ZERO_BASED) != 0 ? 0 : info.addr, info.length,
                   info.key);
}

void post_invalidate(Session &session, const Arguments &arguments)
{
    submit_send(session, arguments, {},
                {.opcode = RDMADEV_WR_LOCAL_INV, .invalidate_rkey = arguments.number("KEY")});
}

} // namespace

CommandGroup post_commands()
{
    const Type u64 = types::number(0, UINT64_MAX);
    const Parameter qp = required(types::object(Kind::kQp), "where to post it");
    const Parameter source = required(types::buffers(), "the data");
    const Parameter remote = required(types::remote(), "the peer's memory");
    const Parameters atomic{qp, required(types::buffers(), "8 bytes for the old value"), remote};

    const Parameter id =
        option("id", types::number(0, Flow::kTag / 2), "its wr_id (default 1, 2...)");
    const Parameters flags{flag("fence", "wait for earlier READs and atomics"),
                           flag("unsignaled", "complete only on failure"), id};
    const Parameters local{option("repeat", types::number(1, 65536), "post N in one burst"),
                           option("lkey", types::number(), "use this key for the buffers")};
    const Parameters payload{
        option("imm", types::number(), "immediate data for the peer's receive"),
        flag("inline", "copy the data while posting"),
        flag("solicited", "set the solicited-event bit")};
    const Parameters one_sided =
        flags + local + Parameters{option("rkey", types::key(), "use this key for REMOTE")};
    return {
        "Work requests",
        {
            {"post recv", "Post a receive",
             Parameters{
                 required(types::object("QP", {Kind::kQp, Kind::kSrq}), "a QP or an SRQ"),
                 optional(
                     types::buffers(),
                     "where the message goes; for UD, 40 bytes of header and then the message"),
                 id} +
                 local,
             post_recv},
            {"post send", "SEND a message to one of the peer's receives",
             Parameters{
                 qp, optional(types::buffers(), "the data"),
                 option("invalidate", types::key(), "revoke this key of the peer's"),
                 option("to", types::object(Kind::kAh), "for UD: the host"),
                 option("qpn", types::qp_number(), "for UD: the QP (default the handle's)"),
                 option("qkey", types::number(), "for UD: the Q_Key (default the handle's)")} +
                 payload + flags + local,
             post_send},
            {"post reply", "SEND to where a UD QP's last polled datagram came from",
             Parameters{qp, optional(types::buffers(), "the data"),
                        option("qkey", types::number(), "the Q_Key there (default this QP's)")} +
                 payload + flags + local,
             post_reply},
            {"post write", "WRITE to the peer's memory",
             Parameters{qp, source, remote} + payload + one_sided, post_write},
            {"post read", "READ from the peer's memory",
             Parameters{qp, required(types::buffers(), "where the data goes"), remote} + one_sided,
             post_read},
            {"post fetch-add", "Add to 8 bytes of the peer's, atomically",
             atomic + Parameters{required(u64, "what to add", "ADD")} + one_sided, post_atomic},
            {"post cmp-swap", "Compare and swap 8 bytes of the peer's",
             atomic +
                 Parameters{required(u64, "the value that must be there", "COMPARE"),
                            required(u64, "what then replaces it", "SWAP")} +
                 one_sided,
             post_atomic},
            {"post register", "Present buffers as one region, under a fresh key",
             Parameters{qp, required(types::object(Kind::kFastReg), "the region"),
                        required(types::buffers(), "what it is made of"),
                        option("access", types::access(), "what it allows",
                               "local-write,write,read,atomic"),
                        option("iova", u64, "the address that it starts at", "0")} +
                 flags,
             post_register},
            {"post bind", "Open memory to the peer through a window",
             Parameters{qp, required(types::object(Kind::kWindow), "the window"),
                        required(types::memory(), "what it covers; of an mbuf, the first segment"),
                        option("access", types::access(), "what it allows", "write,read,atomic")} +
                 flags,
             post_bind},
            {"post invalidate", "Revoke the key of a fastreg or a type 2 window",
             Parameters{qp, required(types::key(), "what to revoke")} + flags, post_invalidate},
            {"arm",
             "Ask for an event when an SRQ runs low",
             {required(types::object(Kind::kSrq), "the shared receive queue"),
              required(types::number(), "once fewer receives than this are left; 0 disarms",
                       "LIMIT")},
             [](Session &, const Arguments &arguments) {
                 arguments.object<Srq>("SRQ").handle.arm(arguments.number("LIMIT"));
             }},
        }};
}

} // namespace testrdma

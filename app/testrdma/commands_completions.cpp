// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include <algorithm>

namespace testrdma {
namespace {

void print(const Completion &completion)
{
    const rdmadev_wc &wc = completion.wc;
    std::string text =
        fmt::format("{}: {} id {} {}, {} bytes", completion.qp, rdmadev_wc_opcode_name(wc.opcode),
                    wc.wr_id, rdmadev_wc_status_name(wc.status), wc.byte_len);
    if ((wc.flags & RDMADEV_WC_WITH_IMM) != 0) {
        text += fmt::format(", imm {:#x}", wc.imm_data);
    }
    if ((wc.flags & RDMADEV_WC_WITH_INV) != 0) {
        text += fmt::format(", invalidated {:#x}", wc.invalidated_rkey);
    }
    if ((wc.flags & RDMADEV_WC_GRH) != 0) {
        text += fmt::format(", from {}qpn {:#x}",
                            completion.sender ? format_gid(completion.sender->gid) + " " : "",
                            wc.src_qp);
    }
    fmt::print("{}{}{}\n", text, completion.mbuf.empty() ? "" : ", mbuf ", completion.mbuf);
}

void require_status(const Completion &completion, rdmadev_wc_status wanted)
{
    const rdmadev_wc &wc = completion.wc;
    if (wc.status != wanted) {
        fail("{} id {} on {} completed with {}{}", rdmadev_wc_opcode_name(wc.opcode), wc.wr_id,
             completion.qp, rdmadev_wc_status_name(wc.status),
             wanted == RDMADEV_WC_SUCCESS
                 ? fmt::format(": {}", rdmadev_wc_status_advice(wc.status))
                 : fmt::format(", not {}", rdmadev_wc_status_name(wanted)));
    }
}

void require_fields(const rdmadev_wc &wc, const Arguments &arguments, uint64_t position)
{
    const auto require = [&](const char *name, bool present, uint64_t value, uint64_t step = 0) {
        const uint64_t wanted = arguments.number<uint64_t>(name) + step;
        if (arguments.has(name) && (!present || value != wanted)) {
            fail("the completion's '{}' is {}, not {}", name,
                 present ? std::to_string(value) : "absent", wanted);
        }
    };
    if (const auto wanted = arguments.number<rdmadev_wc_opcode>("opcode", wc.opcode);
        wanted != wc.opcode) {
        fail("the completion's opcode is {}, not {}", rdmadev_wc_opcode_name(wc.opcode),
             rdmadev_wc_opcode_name(wanted));
    }
    require("id", true, wc.wr_id, position);
    require("size", true, wc.byte_len);
    require("imm", (wc.flags & RDMADEV_WC_WITH_IMM) != 0, wc.imm_data);
    require("from", (wc.flags & RDMADEV_WC_GRH) != 0, wc.src_qp);
    require("invalidated", (wc.flags & RDMADEV_WC_WITH_INV) != 0, wc.invalidated_rkey);
}

std::optional<Completion> await(Session &session, Cq &cq, std::chrono::nanoseconds timeout)
{
    std::optional<Completion> completion;
    if (session.wait_until([&] { return (completion = session.next_completion(cq)).has_value(); },
                           timeout)) {
        print(*completion);
        if ((completion->wc.flags & RDMADEV_WC_GRH) != 0) {
            auto &sender = static_cast<Qp *>(session.objects.find(completion->qp))->last_sender;
            sender.reset();
            if (completion->sender) {
                sender = {*completion->sender, completion->wc.src_qp};
            }
        }
    }
    return completion;
}

void poll(Session &session, const Arguments &arguments)
{
    auto &cq = arguments.object<Cq>("CQ");
    const uint32_t count = arguments.number("N");
    const auto deadline = Clock::now() + arguments.time("timeout");
    for (uint32_t taken = 0; taken < count; ++taken) {
        const auto completion = await(session, cq, deadline - Clock::now());
        if (!completion) {
            fail("timed out with {} of {} completions from {}", taken, count, cq.name);
        }
        require_status(*completion, arguments.number<rdmadev_wc_status>("status"));
        require_fields(completion->wc, arguments, taken);
    }
}

void check_empty(Session &session, const Arguments &arguments)
{
    auto &cq = arguments.object<Cq>("CQ");
    if (await(session, cq, arguments.time("for"))) {
        fail("{} is not empty", cq.name);
    }
}

/// Throws for the first failure that is not a flush.
void require_no_fault(const std::vector<Completion> &completions)
{
    for (const Completion &completion : completions) {
        if (completion.wc.status != RDMADEV_WC_WR_FLUSH_ERR) {
            require_status(completion, RDMADEV_WC_SUCCESS);
        }
    }
}

/// Empties the QP's CQs into their backlogs, and returns whether more is known to be on its way.
bool collect_due(Session &session, Qp &qp)
{
    session.collect(qp.send_cq);
    session.collect(qp.recv_cq);
    return !qp.worker.paused &&
           (!qp.sends_due.empty() ||
            (qp.handle.query().state == RDMADEV_QPS_ERR && !qp.handle.drained()));
}

/// A short wait for the sends of @p qp, or of all if it is null, that need not or cannot be seen to
/// finish. It lets a service engine get as far as an inline one does after each command.
void allow_grace(Session &session, const Qp *qp)
{
    constexpr std::chrono::milliseconds kGrace{100};
    const auto settled = [&] {
        bool due = false;
        session.objects.for_each<Qp>([&](Qp &other) {
            due |= (qp == nullptr || qp == &other) &&
                   (collect_due(session, other) || other.ends_unsignalled);
        });
        return !due;
    };
    session.wait_until(settled, kGrace);
}

void drain(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    session.require_no_flow(qp);
    qp.handle.drain();
    const auto drained = [&] {
        session.collect(qp.send_cq);
        session.collect(qp.recv_cq);
        return qp.handle.drained();
    };
    if (!session.wait_until(drained, arguments.time("timeout"))) {
        fail("timed out before {} was drained", qp.name);
    }
    // What other QPs left in these CQs stays for `poll`.
    std::vector<Completion> own;
    for (Cq *cq : {&qp.send_cq, &qp.recv_cq}) {
        const auto is_own = [&](const Completion &completion) { return completion.qp == qp.name; };
        std::ranges::copy_if(cq->backlog, std::back_inserter(own), is_own);
        std::erase_if(cq->backlog, is_own);
    }
    std::ranges::for_each(own, print);
    fmt::print("{}: drained, with {} completions\n", qp.name, own.size());
    require_no_fault(own);
}

/// Waits for the outcome of each attempt to connect and each lookup, and throws for a failure.
void conclude_attempts(Session &session)
{
    const auto settled = [&] {
        bool due = false;
        session.objects.for_each<Qp>(
            [&](const Qp &qp) { due |= qp.stage == Qp::Stage::kConnecting && !qp.worker.paused; });
        session.objects.for_each<Worker>(
            [&](const Worker &worker) { due |= worker.lookups_due != 0 && !worker.paused; });
        return !due;
    };
    const bool finished = session.wait_until(settled, kPatience);
    if (const auto failure = session.manager.take(&CmEvent::is_failure)) {
        fail("{}", failure->describe());
    }
    if (!finished) {
        fail("an attempt to connect or a lookup did not finish in {}s", kPatience.count());
    }
}

/// Receives that are still posted when a connection ends are flushed, and nothing is wrong.
bool is_leftover(const Session &session, const Completion &completion)
{
    return completion.wc.status == RDMADEV_WC_WR_FLUSH_ERR &&
           (completion.wc.opcode & RDMADEV_WC_RECV) != 0 &&
           static_cast<Qp *>(session.objects.find(completion.qp))->stage != Qp::Stage::kNone;
}

} // namespace

void conclude(Session &session)
{
    session.stop_flows(nullptr, kPatience);
    conclude_attempts(session);
    session.wait_until([&] { return !session.advance(); }, kPatience);
    allow_grace(session, nullptr);
    const auto settled = [&] {
        bool due = false;
        session.objects.for_each<Qp>([&](Qp &qp) { due |= collect_due(session, qp); });
        session.objects.for_each<Cq>([&](Cq &cq) {
            while (const auto completion = session.next_completion(cq)) {
                if (!is_leftover(session, *completion)) {
                    require_status(*completion, RDMADEV_WC_SUCCESS);
                }
            }
        });
        return !due;
    };
    session.wait_until(settled, kPatience);

    Words unfinished;
    session.objects.for_each<Qp>([&](const Qp &qp) {
        if (qp.sends_due.empty()) {
            return;
        }
        const size_t others = qp.sends_due.size() - 1;
        unfinished.push_back(fmt::format(
            "request id {}{} on {} did not finish: {}", qp.sends_due.front(),
            others != 0 ? fmt::format(" and {} more", others) : "", qp.name,
            qp.worker.paused
                ? qp.worker.name + " is paused"
                : fmt::format(
                      "waited {}s in {}; does the peer answer, and has it a receive for each SEND?",
                      kPatience.count(), rdmadev_qp_state_name(qp.handle.query().state))));
    });
    if (!unfinished.empty()) {
        fail("{}", join(unfinished, "\n"));
    }
}

void discard_requests(Session &session, const Qp *qp, const std::function<void()> &discard)
{
    allow_grace(session, qp);
    const std::string name = qp != nullptr ? qp->name : "";
    const auto goes = [&](const Completion &completion) {
        return name.empty() || completion.qp == name;
    };
    std::vector<Completion> lost;
    session.objects.for_each<Cq>(
        [&](const Cq &cq) { std::ranges::copy_if(cq.backlog, std::back_inserter(lost), goes); });
    const auto failure = session.manager.take([&](const CmEvent &entry) {
        return entry.is_failure() && (name.empty() || entry.subject == name);
    });
    discard();
    session.forget_events(name);
    session.objects.for_each<Cq>([&](Cq &cq) { std::erase_if(cq.backlog, goes); });
    require_no_fault(lost);
    if (failure) {
        fail("{}", failure->describe());
    }
}

CommandGroup completion_commands()
{
    const Type status = types::choice(
        "STATUS",
        types::named(rdmadev_wc_status_name,
                     {RDMADEV_WC_SUCCESS, RDMADEV_WC_LOC_LEN_ERR, RDMADEV_WC_LOC_QP_OP_ERR,
                      RDMADEV_WC_LOC_PROT_ERR, RDMADEV_WC_WR_FLUSH_ERR, RDMADEV_WC_MW_BIND_ERR,
                      RDMADEV_WC_BAD_RESP_ERR, RDMADEV_WC_LOC_ACCESS_ERR,
                      RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_WC_REM_ACCESS_ERR, RDMADEV_WC_REM_OP_ERR,
                      RDMADEV_WC_RETRY_EXC_ERR, RDMADEV_WC_RNR_RETRY_EXC_ERR,
                      RDMADEV_WC_REM_ABORT_ERR, RDMADEV_WC_FATAL_ERR, RDMADEV_WC_RESP_TIMEOUT_ERR,
                      RDMADEV_WC_GENERAL_ERR}));
    const Type opcode = types::choice(
        "OPCODE", types::named(rdmadev_wc_opcode_name,
                               {RDMADEV_WC_SEND, RDMADEV_WC_RDMA_WRITE, RDMADEV_WC_RDMA_READ,
                                RDMADEV_WC_COMP_SWAP, RDMADEV_WC_FETCH_ADD, RDMADEV_WC_BIND_MW,
                                RDMADEV_WC_LOCAL_INV, RDMADEV_WC_REG_MR, RDMADEV_WC_RECV,
                                RDMADEV_WC_RECV_RDMA_WITH_IMM}));
    const Parameter cq = required(types::object(Kind::kCq), "the completion queue");
    return {"Completions",
            {
                {"poll",
                 "Wait for completions, print them and check them",
                 {cq, optional(types::number(1), "how many", "1"),
                  option("status", status, "the status that each must have", "success"),
                  option("opcode", opcode, "the opcode that each must have"),
                  option("id", types::number(0, UINT64_MAX),
                         "the first one's wr_id; the rest count up"),
                  option("size", types::number(), "the length that each must have"),
                  option("imm", types::number(), "the immediate data that each must carry"),
                  option("invalidated", types::key(), "the key that each must have revoked"),
                  option("from", types::qp_number(), "the QP that each datagram must be from"),
                  timeout_option()},
                 poll},
                {"check empty",
                 "Fail if a CQ yields a completion",
                 {cq, option("for", types::duration(), "how long to watch it", "10ms")},
                 check_empty},
                {"resize",
                 "Grow or shrink a CQ, also under traffic",
                 {cq, required(types::number(), "the completions that it will hold", "SIZE")},
                 [](Session &, const Arguments &arguments) {
                     arguments.object<Cq>("CQ").handle.resize(arguments.number("SIZE"));
                 }},
                {"drain",
                 "Move a QP to ERR and take back all its requests",
                 {required(types::object(Kind::kQp), "the queue pair"), timeout_option()},
                 drain},
            }};
}

} // namespace testrdma

// SPDX-License-Identifier: BSD-3-Clause
#include "party.hpp"

#include <cstring>

namespace rdmadev::test::sim {
namespace {

constexpr uint32_t kMostRequests = 40; ///< Of one actor.
constexpr uint32_t kMostLives = 3;

} // namespace

Party::Party(Machine &own, rte_mempool *mbufs, Dice &dice)
    : machine(own), pool(mbufs), registration(own.host.pd, pool, RDMADEV_ACCESS_LOCAL_WRITE),
      cqs{Cq(own.host.worker, dice.between(1, 8)), Cq(own.host.worker, dice.between(1, 64))},
      listener(own.host.worker, {})
{
    if (dice.chance(0.4)) {
        stock.emplace(own.host, pool, dice);
    }
}

Connection::Connection(Simulation &simulation, Party &client, Party &server, bool harsh,
                       Totals &totals)
    : ends{End{client}, End{server}}, simulation_(simulation), dice_(simulation.dice),
      totals_(totals), harsh_(harsh), lives_left_(dice_.between(1, kMostLives))
{
    begin_life();
}

Connection::~Connection()
{
    for (End &end : ends) {
        if (end.actor && !end.actor->abandoned()) { // The trial has failed.
            end.side->qp = {};
            end.actor->abandon();
        }
    }
}

void Connection::note(const char *happening)
{
    if (const auto total = totals_.find(happening); total != totals_.end()) {
        ++total->second;
    }
}

void Connection::begin_life()
{
    const auto retries = [this] {
        return static_cast<uint8_t>(harsh_ ? dice_.pick({7U, dice_.between(0, 7)}) : 7);
    };
    token_ = dice_.any();
    const bool was_managed = std::exchange(managed_, dice_.chance(0.3));
    accepted_ = false;
    mtu_ = dice_.pick({256U, 256U, 512U, 1024U, 2048U, 4096U});
    rd_atomic_ = dice_.pick({1U, 2U, 3U, 16U});
    param_ = {.access = kRemoteAccess,
              .timeout = static_cast<uint8_t>(dice_.between(harsh_ ? 4 : 10, 14)),
              .retry_cnt = retries(),
              .rnr_retry = retries(),
              .min_rnr_timer = static_cast<uint8_t>(dice_.between(1, 14)),
              .lazy_acks = harsh_ && dice_.chance(0.05),
              .go_back_n = dice_.chance(0.1)};
    pace_ = dice_.pick<Nanos>({0us, 0us, 20us, 300us});
    turns_to_mishap_ = dice_.pick({0U, dice_.between(1, 30), dice_.between(1, 300)});

    for (End &end : ends) {
        // The connection manager's PSNs might lie close to those of the QP's other lives.
        renew_qp(end, !managed_ && !was_managed);
        end.established = !managed_;
        end.paused = false;
        end.actor.emplace(*end.side, end.party.pool,
                          Script{.requests = dice_.between(1, kMostRequests),
                                 .mtu = mtu_,
                                 .signal_all = end.signal_all,
                                 .receives_first = dice_.chance(0.5),
                                 .uses_bad_key = dice_.chance(0.04),
                                 .uses_bad_lkey = dice_.chance(0.04),
                                 .recalls_early = dice_.chance(0.2),
                                 .managed = managed_,
                                 .loses_packets = true,
                                 .may_run_out_of_retries = harsh_},
                          dice_, end.stock);
        end.party.machine.wake();
    }
    ends[0].actor->face(*ends[1].actor);
    ends[1].actor->face(*ends[0].actor);
    if (managed_) {
        const Party &server = ends[1].party;
        ends[0].side->qp.connect({server.machine.host.gid(), server.listener.port()}, cm_param());
    } else {
        connect_by_hand();
    }
}

void Connection::renew_qp(End &end, bool may_reuse)
{
    if (may_reuse && end.side && end.side->qp.get() != nullptr && dice_.chance(0.7)) {
        end.side->move_to(RDMADEV_QPS_RESET);
        note("reused QPs");
        return;
    }
    Party &party = end.party;
    SideOptions options = Actor::pick_options(dice_);
    options.send_cq = party.cqs.at(dice_.between(0, 1));
    options.recv_cq = party.cqs.at(dice_.between(0, 1));
    end.stock = party.stock && dice_.chance(0.7) ? &*party.stock : nullptr;
    options.srq = end.stock != nullptr ? end.stock->srq.get() : nullptr;
    end.signal_all = options.signal_all;
    end.side.emplace(party.machine.host, options);
}

rdmadev_endpoint Connection::endpoint_of(End &end)
{
    // Only its PSN tells a QP that a packet is of an earlier life, so those keep well apart.
    constexpr uint32_t kApart = 1U << 16U;
    constexpr uint32_t kLongestStride = (kPsnMask - kApart) / kMostLives;
    rdmadev_endpoint endpoint = end.side->qp.endpoint();
    const uint32_t edge = dice_.pick({kPsnMask, kPsnMask / 2, endpoint.psn});
    end.psn =
        end.psn ? *end.psn + dice_.between(kApart, kLongestStride) : edge - dice_.between(0, 200);
    endpoint.psn = *end.psn & kPsnMask;
    endpoint.mtu = mtu_;
    endpoint.max_rd_atomic = rd_atomic_;
    return endpoint;
}

void Connection::connect_by_hand()
{
    const std::array endpoints{endpoint_of(ends[0]), endpoint_of(ends[1])};
    ends[0].side->qp.connect(endpoints[0], endpoints[1], param_);
    ends[1].side->qp.connect(endpoints[1], endpoints[0], param_);
    check_agreement();
}

rdmadev_cm_param Connection::cm_param() const
{
    return {.private_data = &token_,
            .private_data_len = sizeof token_,
            .conn = &param_,
            .max_rd_atomic = rd_atomic_,
            .mtu = mtu_};
}

void Connection::check_agreement() const
{
    const bool expected = !param_.go_back_n && std::ranges::all_of(ends, [](const End &end) {
        return end.party.machine.host.has(RDMADEV_CAP_SELECTIVE_RECOVERY);
    });
    for (const End &end : ends) {
        require(end.side->qp.query().selective_recovery == expected,
                "a QP does not recover as its ends agreed");
    }
}

bool Connection::accept(const rdmadev_cm_event &event)
{
    if (over() || !managed_ || std::memcmp(event.private_data, &token_, sizeof token_) != 0) {
        return false;
    }
    require(!std::exchange(accepted_, true), "a request came twice");
    ends[1].side->qp.accept(event.request, cm_param());
    return true;
}

void Connection::handle(End &end, const rdmadev_cm_event &event)
{
    if (event.type == RDMADEV_CM_ESTABLISHED) {
        require(!std::exchange(end.established, true), "a connection was established twice");
        if (ends[0].established && ends[1].established) {
            check_agreement();
            note("managed connections");
        }
    } else if (event.type == RDMADEV_CM_FAILED) {
        require(harsh_, "the connection manager failed");
        for (End &each : ends) {
            discard(each);
        }
    }
}

void Connection::handle(End &end, const rdmadev_event &event)
{
    require(event.type != RDMADEV_EVENT_QP_FATAL && event.type != RDMADEV_EVENT_QP_REQ_ERR,
            rdmadev_event_name(event.type));
    if (event.type == RDMADEV_EVENT_SQ_DRAINED) {
        require(std::exchange(end.paused, false), "a send queue was drained unasked");
        if (end.side->state() == RDMADEV_QPS_SQD) {
            end.side->move_to(RDMADEV_QPS_RTS);
            note("pauses");
        }
    }
}

bool Connection::act(End &end)
{
    if (over()) {
        return false;
    }
    bool acted = false;
    if (end.established) {
        acted = end.actor->post_receives();
        if (simulation_.agenda.now() >= end.next_post && end.actor->post_sends()) {
            end.next_post = simulation_.agenda.now() + Nanos(dice_.between(0, pace_.count()));
            acted = true;
        }
    }
    if (ends[0].established && ends[1].established && turns_to_mishap_ != 0 &&
        --turns_to_mishap_ == 0) {
        meddle(end);
        acted = true;
    }
    return wind_up() || acted;
}

void Connection::meddle(End &end)
{
    if (end.actor->abandoned()) {
        return;
    }
    turns_to_mishap_ = dice_.between(0, 60);
    if (dice_.chance(0.5)) {
        stop(end);
    } else if (end.side->state() == RDMADEV_QPS_RTS) {
        end.side->qp.modify({.state = RDMADEV_QPS_SQD, .notify_sq_drained = true},
                            RDMADEV_QP_STATE | RDMADEV_QP_NOTIFY_SQ_DRAINED);
        end.paused = true;
    }
}

void Connection::stop(End &end)
{
    if (dice_.chance(0.5)) {
        if (managed_ && dice_.chance(0.5)) {
            end.side->qp.disconnect();
        }
        end.actor->interrupt();
        note("early drains");
        return;
    }
    discard(end);
    note("early resets and destructions");
    if (dice_.chance(0.5)) { // The next life then begins among the packets of this one.
        discard(ends.at(&end == ends.data() ? 1 : 0));
    }
}

void Connection::discard(End &end)
{
    if (end.actor->abandoned()) {
        return;
    }
    if (dice_.chance(0.5)) {
        end.side->move_to(RDMADEV_QPS_RESET);
    } else {
        end.side->qp.reset();
    }
    end.actor->abandon();
    end.party.machine.wake();
}

/// Drains once there is no more to send, and then audits this life and begins the next.
bool Connection::wind_up()
{
    if (!ends[0].actor->sends_over() || !ends[1].actor->sends_over()) {
        return false;
    }
    for (End &end : ends) {
        if (end.actor->drain()) {
            end.party.machine.wake();
        }
    }
    if (!ends[0].actor->drained() || !ends[1].actor->drained()) {
        return false;
    }
    for (const End &end : ends) {
        end.actor->audit();
    }
    for (End &end : ends) {
        end.actor.reset();
    }
    if (--lives_left_ != 0) {
        begin_life();
    }
    return true;
}

std::string Connection::status() const
{
    std::string text;
    for (const End &end : ends) {
        if (end.actor) {
            text += "\n" + end.actor->status();
        }
    }
    return text;
}

} // namespace rdmadev::test::sim

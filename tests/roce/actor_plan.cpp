// SPDX-License-Identifier: BSD-3-Clause
// How an actor makes up requests, and applies them to its model.
#include "actor.hpp"
#include "scenes.hpp"

#include <algorithm>
#include <cstring>

namespace rdmadev::test {
namespace {

Bytes bytes_of(uint64_t word)
{
    Bytes bytes(sizeof word);
    std::memcpy(bytes.data(), &word, sizeof word);
    return bytes;
}

} // namespace

void Actor::plan()
{
    if (next_id_ >= script_.requests || failed() || peer_->failed()) {
        // Its completion tells of the unsignalled requests before it.
        all_planned_ = true;
        add({.request = wr::write({}, {}), .opcode = RDMADEV_WC_RDMA_WRITE});
    } else if (loan_.state == Loan::State::kNone && dice_.chance(0.2)) {
        plan_loan();
    } else if (loan_.state == Loan::State::kOpen && (loan_.users == 0 || script_.recalls_early) &&
               dice_.chance(0.1)) {
        plan_recall();
    } else {
        (this->*dice_.pick({&Actor::plan_send, &Actor::plan_write, &Actor::plan_read,
                            &Actor::plan_atomic}))();
    }
}

uint32_t Actor::pick_size()
{
    const uint32_t mtu = script_.mtu;
    return dice_.pick({dice_.between(0, 4), dice_.between(0, 100), dice_.between(0, 3 * mtu),
                       mtu * dice_.between(1, 3) + dice_.between(0, 2) - 1,
                       dice_.between(0, kMemorySize)});
}

void Actor::plan_send()
{
    const uint32_t room = peer_->stock_ != nullptr ? peer_->stock_->room() : kMemorySize;
    Step step{
        .request = wr::send({}), .opcode = RDMADEV_WC_SEND, .size = std::min(pick_size(), room)};
    const Bytes payload = pattern(step.size, dice_.any());
    rdmadev_wc expected{.opcode = RDMADEV_WC_RECV, .byte_len = step.size};
    std::function<void()> on_arrival;
    Loan &loan = peer_->loan_;
    bool fence = false;
    if (loan.state == Loan::State::kOpen && loan.invalidates && dice_.chance(0.3)) {
        loan.state = Loan::State::kChanging;
        on_arrival = [&loan] { loan.state = Loan::State::kNone; };
        expected.flags = RDMADEV_WC_WITH_INV;
        expected.invalidated_rkey = loan.start.rkey;
        fence = is_being_read(loan.range);
    } else if (dice_.chance(0.3)) {
        expected.flags = RDMADEV_WC_WITH_IMM;
        expected.imm_data = dice_.between(0, UINT32_MAX);
    }
    announce(step, {.expected = expected, .data = payload, .on_success = on_arrival});
    add_transfer(std::move(step), payload, [&](const Local &from) {
        Request request = wr::send(from);
        if (expected.flags == RDMADEV_WC_WITH_IMM) {
            request.imm(expected.imm_data);
        } else if (expected.flags == RDMADEV_WC_WITH_INV) {
            request.invalidating(expected.invalidated_rkey);
        }
        return fence ? request.fenced() : request;
    });
}

void Actor::plan_write()
{
    Step step{.request = wr::send({}), .opcode = RDMADEV_WC_RDMA_WRITE};
    const Remote to = pick_target(step, step.changes);
    const Bytes payload = pattern(step.size, dice_.any());
    std::ranges::copy(payload, model_.begin() + step.changes.offset);
    const bool with_imm = !step.has_bad_key && dice_.chance(0.3);
    rdmadev_wc expected{.opcode = RDMADEV_WC_RECV_RDMA_WITH_IMM,
                        .byte_len = step.size,
                        .flags = RDMADEV_WC_WITH_IMM};
    expected.imm_data = dice_.between(0, UINT32_MAX);
    if (with_imm) {
        announce(step, {.expected = expected});
    }
    add_transfer(std::move(step), payload, [&](const Local &from) {
        Request request = wr::write(from, to);
        return with_imm ? request.imm(expected.imm_data) : request;
    });
}

void Actor::plan_read()
{
    Step step{.request = wr::send({}), .opcode = RDMADEV_WC_RDMA_READ};
    const Remote from = pick_target(step, step.reads);
    const auto start = model_.begin() + step.reads.offset;
    step.result.assign(start, start + step.size);
    add_transfer(std::move(step), {}, [&](const Local &into) { return wr::read(into, from); });
}

void Actor::plan_atomic()
{
    const uint32_t offset = 8 * dice_.pick({0U, dice_.between(0, kMemorySize / 8 - 1)});
    uint64_t before = 0;
    std::memcpy(&before, &model_.at(offset), sizeof before);
    const Parcel parcel = arena_.list(8, 1);
    const Remote target = peer_->side.memory.remote(offset);
    const uint64_t operand = dice_.any();
    Step step{.request = wr::fetch_add(parcel.local, target, operand),
              .opcode = RDMADEV_WC_FETCH_ADD,
              .parcel = parcel,
              .size = 8,
              .changes = {offset, 8},
              .result = bytes_of(before)};
    uint64_t after = before + operand;
    if (dice_.chance(0.4)) {
        const uint64_t compare = before + dice_.between(0, 1);
        step.request = wr::compare_swap(parcel.local, target, compare, operand);
        step.opcode = RDMADEV_WC_COMP_SWAP;
        after = compare == before ? operand : before;
    }
    std::memcpy(&model_.at(offset), &after, sizeof after);
    add(std::move(step));
}

void Actor::plan_loan()
{
    const uint32_t offset = dice_.between(0, kMemorySize - 1);
    const uint32_t size = dice_.between(1, kMemorySize - offset);
    loan_.state = Loan::State::kChanging;
    loan_.range = {offset, size};
    const auto open = [this] { loan_.state = Loan::State::kOpen; };
    if (dice_.chance(0.4)) {
        loan_.invalidates = true;
        loan_.start = {dice_.any() >> 1U, lent_region_.next_key()};
        const uint32_t split = cap_.max_send_sge > 1 ? dice_.between(1, size) : size;
        Local buffers = side.memory.sge(offset, split);
        if (split < size) {
            buffers.list.push_back(side.memory.sge(offset + split, size - split));
        }
        add({.request = wr::reg({.region = lent_region_,
                                 .key = loan_.start.rkey,
                                 .access = RDMADEV_ACCESS_LOCAL_WRITE | kRemoteAccess,
                                 .iova = loan_.start.addr},
                                buffers),
             .opcode = RDMADEV_WC_REG_MR,
             .on_success = open});
        return;
    }
    loan_.invalidates = dice_.chance(0.6);
    Window &window = loan_.invalidates ? type_2_ : type_1_;
    const bool zero_based = loan_.invalidates && dice_.chance(0.5);
    loan_.start = {zero_based ? 0 : side.memory.addr(offset), window.next_key()};
    add({.request =
             wr::bind({.window = window,
                       .key = loan_.start.rkey,
                       .access = kRemoteAccess | (zero_based ? RDMADEV_ACCESS_ZERO_BASED : 0U),
                       .mr = side.memory.mr,
                       .addr = side.memory.addr(offset),
                       .length = size}),
         .opcode = RDMADEV_WC_BIND_MW,
         .on_success = open});
}

void Actor::plan_recall()
{
    if (loan_.users != 0) {
        recalled_early_ = peer_->planned_bad_key_ = true;
    }
    loan_.state = Loan::State::kChanging;
    Step step{.request = wr::local_inv(loan_.start.rkey),
              .opcode = RDMADEV_WC_LOCAL_INV,
              .on_success = [this] { loan_.state = Loan::State::kNone; }};
    if (!loan_.invalidates) {
        step.request = wr::bind({.window = type_1_,
                                 .key = type_1_.next_key(),
                                 .mr = side.memory.mr,
                                 .addr = side.memory.addr()});
        step.opcode = RDMADEV_WC_BIND_MW;
    }
    add(std::move(step));
}

/// Sets the step's size and @p range, and returns how the peer knows that place.
Remote Actor::pick_target(Step &step, Range &range)
{
    Range reachable{0, kMemorySize};
    Remote start = peer_->side.memory.remote();
    if (Loan &loan = peer_->loan_; loan.state == Loan::State::kOpen && dice_.chance(0.7)) {
        reachable = loan.range;
        start = loan.start;
        ++loan.users;
        step.uses_loan = true;
        step.on_success = [&loan] { --loan.users; };
    }
    step.size = std::min(pick_size(), reachable.size);
    const uint32_t offset = dice_.between(0, reachable.size - step.size);
    range = {reachable.offset + offset, step.size};
    if (script_.uses_bad_key && !planned_bad_key_ && step.size > 0 && dice_.chance(0.2)) {
        step.has_bad_key = planned_bad_key_ = true;
        return {start.addr + offset, peer_->side.memory.remote().rkey ^ 1U};
    }
    return {start.addr + offset, start.rkey};
}

void Actor::announce(Step &step, Arrival arrival)
{
    step.message = ++messages_planned_;
    peer_->arrivals_.push_back(std::move(arrival));
}

/// Gives a SEND, WRITE or READ one of the kinds of local buffer.
void Actor::add_transfer(Step step, const Bytes &payload, const std::function<Request(Local)> &make)
{
    const bool registers = step.size > 0 && dice_.chance(0.1);
    step.parcel = !registers && dice_.chance(0.3) ? arena_.chain(step.size, cap_.max_send_sge)
                                                  : arena_.list(step.size, cap_.max_send_sge);
    step.parcel.fill(payload);
    if (registers) {
        const rdmadev_sge whole{dice_.any() >> 1U, step.size, own_region_.next_key()};
        add({.request = wr::reg({.region = own_region_,
                                 .key = whole.lkey,
                                 .access = RDMADEV_ACCESS_LOCAL_WRITE,
                                 .iova = whole.addr},
                                step.parcel.local),
             .opcode = RDMADEV_WC_REG_MR});
        step.request = make(whole);
        add(std::move(step));
        add({.request = wr::local_inv(whole.lkey).fenced(), .opcode = RDMADEV_WC_LOCAL_INV});
        return;
    }
    const bool has_list = step.parcel.local.mbuf == nullptr;
    if (script_.uses_bad_lkey && !planned_bad_lkey_ && has_list && step.size > 0 &&
        dice_.chance(0.2)) {
        step.has_bad_lkey = planned_bad_lkey_ = true;
        step.parcel.local.list.back().lkey ^= 1U;
    }
    step.request = make(step.parcel.local);
    if (step.opcode != RDMADEV_WC_RDMA_READ && has_list && !step.has_bad_lkey &&
        step.size <= cap_.max_inline_data && dice_.chance(0.6)) {
        step.request.inlined();
    }
    add(std::move(step));
}

void Actor::add(Step step)
{
    step.request.id(next_id_++);
    if (is_being_read(step.changes) || dice_.chance(0.05)) {
        step.request.fenced();
    }
    if (!all_planned_ && dice_.chance(0.4)) {
        step.request.unsignaled();
    }
    steps_.push_back(std::move(step));
}

bool Actor::is_being_read(Range range) const
{
    return std::ranges::any_of(steps_, [&](const Step &step) {
        return std::max(step.reads.offset, range.offset) <
               std::min(step.reads.offset + step.reads.size, range.offset + range.size);
    });
}

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
// The responder's checks, in the order of the specification: PSN, opcode sequence, resources,
// length, key. Each is compiled for every opcode, which leaves only what that opcode needs.

#include "responder.hpp"

#include "serving.hpp"

#include <utility>

namespace rdmadev::roce {

using soft::Fault;

static_assert(Mtu{}.packets_for(soft::kMaxMessageSize) < 1U << 23U,
              "a message must take less than half of the PSNs");

template <Opcode kOpcode>
[[gnu::always_inline]] inline Fault Responder::execute_push(const Packet &packet, uint32_t size,
                                                            bool solicited,
                                                            soft::LastRegion &region) noexcept
{
    constexpr OpcodeInfo kInfo = describe(kOpcode);
    const soft::Part part{.first = kInfo.first,
                          .last = kInfo.last,
                          .trailer = kInfo.trailer,
                          .trailer_value =
                              kInfo.trailer != Trailer::none ? packet.trailer(kInfo) : 0,
                          .offset = kInfo.first ? 0 : received_,
                          .size = size,
                          .data = packet.payload(kInfo),
                          .solicited = solicited};
    Fault fault = Fault::none;
    if constexpr (kInfo.operation == Operation::send) {
        fault = soft::serve_send(qp_, part, region);
    } else {
        const soft::KeyedRange target =
            kInfo.first ? soft::KeyedRange{packet.remote_key(), packet.remote_address(),
                                           packet.dma_length()}
                        : unwritten_;
        fault = soft::serve_write(qp_, part, target, region);
        if (!kInfo.last && fault == Fault::none) {
            unwritten_ = {target.key, target.address + size, target.length - size};
        }
    }
    if (!kInfo.last && fault == Fault::none) {
        received_ = part.offset + size;
    }
    return fault;
}

template <Opcode kOpcode>
[[gnu::always_inline]] inline Fault Responder::accept_fetch(const Packet &packet) noexcept
{
    // Only a repeated answer may be pushed out: the peer has had the first, or it could not ask on.
    if (accepted_ - answered_ >= max_fetches_) [[unlikely]] {
        if (max_fetches_ == 0 || (fetch_at(answered_).owed && !fetch_at(answered_).repeated)) {
            return Fault::too_many_fetches;
        }
        fetch_at(answered_++).owed = false;
    }
    soft::KeyedRange source{};
    uint32_t packets = 1;
    if constexpr (kOpcode == Opcode::read_request) {
        source = {packet.remote_key(), packet.remote_address(), packet.dma_length()};
        if (const Fault fault = soft::check_read(qp_, source); fault != Fault::none) [[unlikely]] {
            return fault;
        }
        packets = path_.mtu.packets_for(static_cast<uint32_t>(source.length));
    } else {
        constexpr bool kSwaps = kOpcode == Opcode::compare_swap;
        const soft::Operands operands{kSwaps ? packet.compare() : packet.swap_or_add(),
                                      packet.swap_or_add()};
        const Fault fault = qp_.execute_atomic(kSwaps, packet.remote_key(), packet.remote_address(),
                                               operands, source.address);
        if (fault != Fault::none) [[unlikely]] {
            return fault;
        }
    }
    // Field by field: a copy of a temporary would wait for the stores that built it.
    Fetch &fetch = fetch_at(accepted_++);
    fetch.address_or_original = source.address;
    fetch.key = source.key;
    fetch.length = static_cast<uint32_t>(source.length);
    fetch.psn = expected_;
    fetch.end = expected_ += packets;
    fetch.msn = ++msn_;
    fetch.packets = packets & core::kMax24Bits;
    fetch.atomic = kOpcode != Opcode::read_request;
    fetch.owed = true;
    fetch.begun = fetch.repeated = false;
    return Fault::none;
}

template <Opcode kOpcode>
[[gnu::always_inline]] inline Fault Responder::execute(const Packet &packet, uint32_t size,
                                                       bool solicited,
                                                       soft::LastRegion &region) noexcept
{
    constexpr OpcodeInfo kInfo = describe(kOpcode);

    if (open_operation_ != (kInfo.first ? Operation::unknown : kInfo.operation)) [[unlikely]] {
        return Fault::malformed;
    }
    if constexpr (kInfo.operation == Operation::read || kInfo.operation == Operation::atomic) {
        return size == 0 ? accept_fetch<kOpcode>(packet) : Fault::malformed;
    } else if constexpr (kInfo.operation == Operation::send ||
                         kInfo.operation == Operation::write) {
        if (!kInfo.can_carry(size, path_.mtu.bytes())) [[unlikely]] {
            return Fault::malformed;
        }
        const Fault fault = execute_push<kOpcode>(packet, size, solicited, region);
        if (fault == Fault::none) [[likely]] {
            if constexpr (kInfo.first != kInfo.last) {
                open_operation_ = kInfo.last ? Operation::unknown : kInfo.operation;
            }
            ++expected_;
        }
        return fault;
    } else {
        return Fault::malformed;
    }
}

[[gnu::always_inline]] inline void Responder::end_fetches(OpcodeInfo info,
                                                          uint32_t accepted) noexcept
{
    core::QpCounters &counters = qp_.counters();
    (info.operation == Operation::read ? counters.rx_read_requests : counters.rx_atomic_requests)
        .add(accepted);
    if (accepted != 0) { // A response acknowledges too.
        reply_ = reply_ == Reply::ack ? Reply::none : reply_;
        held_ = 0;
    }
    // Left far behind, it would come round to look like the PSN of a later request.
    constexpr uint32_t kOldest = 1U << 22U;
    acknowledged_ = expected_ - std::min(expected_ - acknowledged_, kOldest);
}

[[gnu::always_inline]] inline void Responder::end_pushes(OpcodeInfo info, uint32_t executed,
                                                         bool ack_requested) noexcept
{
    if (executed == 0) {
        return;
    }
    acknowledged_ = expected_ - 1;
    if (ack_requested && held_ + executed <= max_held_) {
        held_ = static_cast<uint8_t>(held_ + executed);
    } else if (ack_requested && reliable_) {
        owe(Reply::ack);
    }
    if (info.last) {
        msn_ += executed;
        if (info.operation == Operation::write) {
            qp_.counters().rx_write_requests.add(executed);
        }
        if (info.operation == Operation::send || info.trailer != Trailer::none) {
            qp_.complete_receives();
        }
    }
}

template <Opcode kOpcode>
const rdmadev_roce_packet *Responder::receive_run(Packets packets) noexcept
{
    constexpr OpcodeInfo kInfo = describe(kOpcode);
    constexpr bool kFetches =
        kInfo.operation == Operation::read || kInfo.operation == Operation::atomic;
    Run run{packets, kInfo};
    const bool solicited = run.packet().solicited();
    const Psn first_psn = expected_;
    const uint32_t first_msn = msn_;
    bool ack_requested = false;
    Fault fault = Fault::none;
    soft::LastRegion region;
    do {
        const Packet packet = run.packet();
        if (packet.psn() != expected_) [[unlikely]] {
            if (!reliable_) {
                break; // It starts the next run.
            }
            on_out_of_order(packet);
            continue;
        }
        fault = execute<kOpcode>(packet, run.payload_size(), solicited, region);
        if (fault != Fault::none) [[unlikely]] {
            run.stop();
            break;
        }
        if (!kFetches && !ack_requested) {
            ack_requested = packet.ack_requested();
        }
    } while (run.next());

    if constexpr (kFetches) {
        end_fetches(kInfo, msn_ - first_msn);
    } else {
        end_pushes(kInfo, expected_ - first_psn, ack_requested);
    }
    if (fault != Fault::none) [[unlikely]] {
        refuse(fault, kInfo);
    }
    return run.position();
}

const rdmadev_roce_packet *Responder::take_run(Packets packets) noexcept
{
    using Handler = const rdmadev_roce_packet *(Responder::*)(Packets) noexcept;
    static constexpr auto kHandlers = []<size_t... kValues>(std::index_sequence<kValues...>) {
        // One handler refuses all that are not requests.
        constexpr auto handled_as = [](Opcode opcode) {
            const OpcodeInfo info = describe(opcode);
            return info.operation == Operation::unknown || info.is_response() ? Opcode{kOpcodes - 1}
                                                                              : opcode;
        };
        return std::array<Handler, kOpcodes>{
            &Responder::receive_run<handled_as(Opcode{kValues})>...};
    }(std::make_index_sequence<kOpcodes>{});

    const Opcode opcode = Packet{packets.front()}.opcode();
    // RC lets a later request overtake a READ, but users expect less to. Answer what we can first.
    if (owes_responses() && opcode != Opcode::read_request &&
        Packet{packets.front()}.psn() == expected_) [[unlikely]] {
        // A report from the middle of a replay would ask for a packet that it has said it holds.
        const Reply later = std::exchange(reply_, Reply::none);
        transmit(kQuantum);
        owe(qp_.state() != RDMADEV_QPS_ERR ? later : Reply::none);
    }
    if (reply_ == Reply::fatal_nak || qp_.state() == RDMADEV_QPS_ERR) [[unlikely]] {
        return packets.data() + 1;
    }
    // A late packet of an earlier connection is no sign that this one is up.
    if (!qp_.has_had_request() && (Packet{packets.front()}.psn() == expected_ || !reliable_))
        [[unlikely]] {
        qp_.note_first_request();
    }
    return (this->*kHandlers[static_cast<size_t>(opcode)])(reliable_ ? packets
                                                                     : resynchronise(packets));
}

Packets Responder::resynchronise(Packets packets) noexcept
{
    const Packet packet{packets.front()};
    const OpcodeInfo info = describe(packet.opcode());
    const bool after_gap = std::exchange(expected_, packet.psn()) != packet.psn();
    qp_.counters().out_of_sequence.add(after_gap ? 1 : 0);
    if (after_gap || info.first) {
        open_operation_ = Operation::unknown;
    }
    return info.first && !info.last ? packets.first(1) : packets;
}

void Responder::discard(Fault fault) noexcept
{
    if (soft::discard_message(qp_, fault)) {
        open_operation_ = Operation::unknown;
        ++expected_;
    }
}

void Responder::refuse(Fault fault, OpcodeInfo info) noexcept
{
    if (!reliable_) {
        discard(fault);
        return;
    }
    refused_ = expected_;
    early_.reset();
    if (fault == Fault::no_receive) {
        qp_.counters().out_of_buffer.add();
        gap_.is_news(expected_, expected_); // The packets behind it need no NAK of their own.
        owe(Reply::rnr_nak);
        return;
    }
    fault_ = fault;
    fault_uses_receive_ = soft::fails_receive(
        fault, open_operation_ == Operation::send || info.operation == Operation::send,
        info.trailer);
    owe(Reply::fatal_nak);
}

void Responder::on_out_of_order(Packet packet) noexcept
{
    if (expected_ < packet.psn()) {
        qp_.counters().out_of_sequence.add();
        if (!hold(packet) && gap_.is_news(expected_, packet.psn())) {
            owe(Reply::sequence_nak);
        }
        return;
    }
    qp_.counters().duplicate_request.add();
    saw_duplicate_ = selective_;
    const Operation operation = describe(packet.opcode()).operation;
    if (operation == Operation::read || operation == Operation::atomic) {
        on_repeated_fetch(packet);
    } else {
        owe(Reply::ack);
    }
}

/// An atomic is answered from the saved value. A READ is carried out again, from where the peer
/// asks. One that is not remembered was answered long ago, and needs nothing.
void Responder::on_repeated_fetch(const Packet &packet) noexcept
{
    const bool is_read = packet.opcode() == Opcode::read_request;
    const Psn psn = packet.psn();
    for (uint32_t age = 1; age <= max_fetches_; ++age) {
        Fetch &fetch = fetch_at(accepted_ - age);
        const uint32_t packets_from_there = fetch.end - psn;
        if (packets_from_there == 0 || packets_from_there > fetch.packets) {
            continue;
        }
        if (fetch.atomic == is_read ||
            (is_read && path_.mtu.packets_for(packet.dma_length()) > packets_from_there)) {
            return;
        }
        if (is_read) {
            fetch.address_or_original = packet.remote_address();
            fetch.key = key_for_repeat(packet);
            fetch.length = packet.dma_length();
        }
        fetch.psn = psn;
        fetch.repeated = !fetch.owed || fetch.repeated;
        fetch.owed = true;
        fetch.begun = false;
        answered_ = accepted_ - std::max(age, accepted_ - answered_);
        return;
    }
}

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "part.hpp"
#include "queue_pair.hpp"

// What a peer's request does at a QP, with the checks in the order of the specification: resources,
// length, key. A transport has put the requests in order. serve_send() and serve_write() leave
// QueuePair::complete_receives() to their caller, who does it once for many.
namespace rdmadev::soft {

constexpr uint16_t receive_flags(Trailer trailer, bool solicited) noexcept
{
    return static_cast<uint16_t>((trailer == Trailer::immediate ? RDMADEV_WC_WITH_IMM : 0U) |
                                 (trailer == Trailer::invalidate ? RDMADEV_WC_WITH_INV : 0U) |
                                 (solicited ? RDMADEV_WC_SOLICITED : 0U));
}

[[gnu::always_inline]] inline Fault serve_send(QueuePair &qp, const Part &part,
                                               LastRegion &region) noexcept
{
    if (part.first && !qp.find_receive()) [[unlikely]] {
        return Fault::no_receive;
    }
    const auto receive = qp.receives().oldest();
    const Fault fault =
        receive.place(qp.receive_memory(), part.offset, part.data, part.size, region);
    if (fault != Fault::none || !part.last) {
        return fault;
    }
    if (part.trailer == Trailer::invalidate && !qp.memory().invalidate(part.trailer_value)) {
        return Fault::invalidate_key;
    }
    receive.finish({part.offset + part.size, part.trailer_value, RDMADEV_WC_RECV,
                    receive_flags(part.trailer, part.solicited)});
    return Fault::none;
}

/// @p target is all that is still to be written.
[[gnu::always_inline]] inline Fault serve_write(QueuePair &qp, const Part &part, KeyedRange target,
                                                LastRegion &region) noexcept
{
    const bool uses_receive = part.trailer == Trailer::immediate;
    if (!qp.permits(RDMADEV_ACCESS_REMOTE_WRITE)) [[unlikely]] {
        return Fault::not_allowed;
    }
    if (uses_receive && !qp.find_receive()) [[unlikely]] {
        return Fault::no_receive;
    }
    if (part.last ? part.size != target.length : part.size >= target.length) [[unlikely]] {
        return Fault::malformed;
    }
    if (part.size != 0 && !qp.memory().write(target, RDMADEV_ACCESS_REMOTE_WRITE, part.data,
                                             part.size, region)) [[unlikely]] {
        return Fault::remote_key;
    }
    if (uses_receive) {
        qp.receives().oldest().finish({part.offset + part.size, part.trailer_value,
                                       RDMADEV_WC_RECV_RDMA_WITH_IMM,
                                       receive_flags(Trailer::immediate, part.solicited)});
    }
    return Fault::none;
}

/// Whether a READ may begin. Each part of its answer is checked again as it is copied.
[[gnu::always_inline]] inline Fault check_read(const QueuePair &qp, KeyedRange source) noexcept
{
    if (!qp.permits(RDMADEV_ACCESS_REMOTE_READ)) [[unlikely]] {
        return Fault::not_allowed;
    }
    if (source.length > kMaxMessageSize) [[unlikely]] {
        return Fault::malformed;
    }
    if (source.length != 0 && !qp.memory().allows(source, RDMADEV_ACCESS_REMOTE_READ))
        [[unlikely]] {
        return Fault::remote_key;
    }
    return Fault::none;
}

/// Whether an RC responder reports a fault on a receive. @p in_send: it is in a SEND.
constexpr bool fails_receive(Fault fault, bool in_send, Trailer trailer) noexcept
{
    return in_send || (trailer == Trailer::immediate && fault == Fault::remote_key);
}

/// What UC does about a fault. True if the message is only dropped, and false if the QP has failed.
inline bool discard_message(QueuePair &qp, Fault fault) noexcept
{
    if (fault == Fault::receive_too_small || fault == Fault::receive_key ||
        fault == Fault::corrupt) {
        qp.fail_request(fault, fault != Fault::corrupt);
        return false;
    }
    (fault == Fault::no_receive ? qp.counters().out_of_buffer : qp.counters().rx_discarded).add();
    return true;
}

struct DatagramOrigin {
    const std::byte *grh; ///< RDMADEV_GRH_SIZE bytes.
    uint32_t qp_num;
    bool has_right_qkey;
};

/// Receives a datagram or drops it. Its completion is written with the others of the step.
[[gnu::always_inline]] inline void serve_datagram(QueuePair &qp, const DatagramOrigin &origin,
                                                  const Part &whole, LastRegion &region) noexcept
{
    const uint32_t length = RDMADEV_GRH_SIZE + whole.size;
    const auto capacity = qp.next_capacity();
    if (!origin.has_right_qkey || (capacity && length > *capacity)) [[unlikely]] {
        qp.counters().rx_discarded.add();
        return;
    }
    if (!capacity || !qp.find_receive()) [[unlikely]] {
        qp.counters().out_of_buffer.add();
        return;
    }
    const auto receive = qp.receives().oldest();
    const MemoryAccess &memory = qp.receive_memory();
    if (receive.place(memory, 0, origin.grh, RDMADEV_GRH_SIZE, region) != Fault::none ||
        receive.place(memory, RDMADEV_GRH_SIZE, whole.data, whole.size, region) != Fault::none)
        [[unlikely]] {
        qp.fail_request(Fault::receive_key, true);
        return;
    }
    const uint16_t flags = receive_flags(whole.trailer, whole.solicited);
    receive.finish({length, whole.trailer_value, RDMADEV_WC_RECV,
                    static_cast<uint16_t>(flags | RDMADEV_WC_GRH), origin.qp_num});
    qp.schedule_delivery();
}

} // namespace rdmadev::soft

// SPDX-License-Identifier: BSD-3-Clause
// WRITEs, READs and atomics that the requester carries out itself, in the peer's mapped memory.

#include "requester.hpp"
#include "shm_worker.hpp"

namespace rdmadev::shm {
namespace {

using soft::Fault;

/// How much of a long message is copied before the peer is looked at again.
constexpr uint32_t kLongestCopy = 256U << 10U;

constexpr uint32_t right_for(rdmadev_wr_opcode opcode) noexcept
{
    if (opcode == RDMADEV_WR_RDMA_READ) {
        return RDMADEV_ACCESS_REMOTE_READ;
    }
    return core::kAtomics.has(opcode) ? RDMADEV_ACCESS_REMOTE_ATOMIC : RDMADEV_ACCESS_REMOTE_WRITE;
}

/// Whether what the right allows also lies within the region.
template <bool kAtomic>
[[gnu::always_inline]] inline bool fits(const soft::Header &header,
                                        const core::AddressRange &range) noexcept
{
    return range.contains(header.remote_address, header.length) &&
           (!kAtomic || header.remote_address % sizeof(uint64_t) == 0);
}

/// Then a bad buffer is found before anything has been written.
[[gnu::always_inline]] inline bool has_one_buffer(const soft::Request &request) noexcept
{
    return request.control.has(RDMADEV_SEND_INLINE) ||
           request.header().length <= request.segments()(0).length;
}

} // namespace

Fault Requester::check_mapped(const soft::Header &header, rdmadev_wr_opcode opcode,
                              const Import &import) const noexcept
{
    const uint32_t right = right_for(opcode);
    if ((pairing_.peer().lane->status.access.load(std::memory_order_relaxed) & right) == 0) {
        return Fault::not_allowed;
    }
    if (core::kAtomics.has(opcode) && header.remote_address % sizeof(uint64_t) != 0) {
        return Fault::misaligned_atomic;
    }
    return (import.region.access & right) != 0 && fits<false>(header, import.region.range)
               ? Fault::none
               : Fault::remote_key;
}

bool Requester::suits_mapping(const soft::Header &header, rdmadev_wr_opcode opcode,
                              const Import &import) const noexcept
{
    // It has to wait for the one before it, which for less costs more than a second copy does.
    constexpr uint32_t kShortestWithImmediate = 16U << 10U;
    const Offer &peer = pairing_.peer();
    // The lane has the right answer to all that is unusual.
    bool suits = reliable_ && offset_ == 0 && header.length != copied_ &&
                 peer.note.expected_psn == first_psn_;
    if (opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM) {
        suits = suits && header.length >= kShortestWithImmediate &&
                check_mapped(header, opcode, import) == Fault::none;
    } else if (opcode != RDMADEV_WR_RDMA_WRITE) {
        suits = suits && max_fetches_ != 0 &&
                peer.lane->status.takes_fetches.load(std::memory_order_relaxed) != 0 &&
                (opcode == RDMADEV_WR_RDMA_READ || header.length == sizeof(uint64_t));
    }
    return suits;
}

template <rdmadev_wr_opcode kOpcode>
[[gnu::always_inline]] inline bool Requester::copy_mapped(const Request &request, std::byte *remote,
                                                          uint32_t offset, uint32_t size,
                                                          soft::LastRegion &region) noexcept
{
    const soft::MemoryAccess &memory = qp_.memory();
    if constexpr (kOpcode == RDMADEV_WR_RDMA_READ) {
        return memory.scatter(request.segments(), scattered_, offset, remote, size, region);
    } else if constexpr (core::kAtomics.has(kOpcode)) {
        const uint64_t old =
            soft::apply_atomic(*reinterpret_cast<uint64_t *>(remote),
                               kOpcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP, request.operands());
        return memory.scatter(request.segments(), scattered_, 0,
                              reinterpret_cast<const std::byte *>(&old), sizeof old, region);
    } else if (request.control.has(RDMADEV_SEND_INLINE)) {
        request.copy_inline(remote, size);
        return true;
    } else {
        return memory.gather(request.segments(), gathered_, offset, remote, size);
    }
}

/// The first request has been checked. Those that follow with the same key and opcode need only
/// their bounds checked.
template <rdmadev_wr_opcode kOpcode>
[[gnu::noinline]] rdmadev_wc_status Requester::run_mapped(const Import &import) noexcept
{
    Request request = next();
    constexpr bool kAtomic = core::kAtomics.has(kOpcode);
    constexpr uint32_t kLongestInRun = 4096;
    soft::LastRegion region;
    if (const uint32_t length = request.header().length; !kAtomic && length > kLongestInRun) {
        const uint32_t size = std::min(length - copied_, kLongestCopy);
        if (!copy_mapped<kOpcode>(request, import.at(request.header().remote_address) + copied_,
                                  copied_, size, region)) [[unlikely]] {
            return RDMADEV_WC_LOC_PROT_ERR;
        }
        units_ += units_for(size);
        copied_ += size;
        // With an immediate, the rest of it goes through the lane.
        if (copied_ == length && request.opcode() == kOpcode) {
            copied_ = 0;
            cursor_ = request.end();
        }
        worker_.counters().mapped_requests.add(copied_ % length == 0 ? 1 : 0);
        return RDMADEV_WC_SUCCESS;
    }

    const uint32_t key = import.region.key;
    const core::AddressRange range = import.region.range;
    std::byte *const base = import.mapping.data();
    const uint32_t most = qp_.state() == RDMADEV_QPS_SQD ? 1 : kQuantum;
    rdmadev_wc_status status = RDMADEV_WC_SUCCESS;
    uint32_t count = 0;
    do {
        const soft::Header &header = request.header();
        if (!copy_mapped<kOpcode>(request, base + (header.remote_address - range.start), 0,
                                  header.length, region)) [[unlikely]] {
            status = RDMADEV_WC_LOC_PROT_ERR;
            break;
        }
        request = request.next();
    } while (++count != most && request.control.is_unfenced(kOpcode) &&
             request.header().remote_key == key &&
             (kAtomic ? request.header().length == sizeof(uint64_t)
                      : request.header().length - 1 < kLongestInRun) &&
             fits<kAtomic>(request.header(), range) &&
             (kOpcode != RDMADEV_WR_RDMA_WRITE || has_one_buffer(request)));
    cursor_ = request.position;
    units_ += count;
    worker_.counters().mapped_requests.add(count);
    return status;
}

Requester::Attempt Requester::send_mapped(const Import &import) noexcept
{
    const Request request = next();
    soft::SendQueue &sends = qp_.sends();
    const rdmadev_wr_opcode opcode = request.opcode();
    if (sends.finished() != cursor_) {
        return Attempt::waiting; // It overtakes nothing.
    }
    const Fault fault = check_mapped(request.header(), opcode, import);
    if (core::kPushes.has(opcode) && copied_ == 0 &&
        (fault != Fault::none || !has_one_buffer(request)) &&
        !soft::buffers_are_readable(qp_.memory(), request)) [[unlikely]] {
        return Attempt::bad_buffer;
    }
    if (fault != Fault::none) [[unlikely]] {
        confess(fault);
        return Attempt::waiting;
    }

    const Offer &peer = pairing_.peer();
    rdmadev_wc_status status = RDMADEV_WC_SUCCESS;
    {
        const Inlet::Visit visit{*peer.inlet, import, *peer.lane, peer.note.salt};
        if (!visit) [[unlikely]] {
            return Attempt::again; // It will not be taken for mapped then.
        }
        if (opcode == RDMADEV_WR_RDMA_READ) {
            status = run_mapped<RDMADEV_WR_RDMA_READ>(import);
        } else if (opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD) {
            status = run_mapped<RDMADEV_WR_ATOMIC_FETCH_AND_ADD>(import);
        } else if (opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP) {
            status = run_mapped<RDMADEV_WR_ATOMIC_CMP_AND_SWP>(import);
        } else {
            status = run_mapped<RDMADEV_WR_RDMA_WRITE>(import);
        }
    }
    // Afterwards, so that it delays no WRITE. A peer that has closed its lane was there to see it.
    if (!pairing_.outlet->was_just_there() && !peer.is_closed()) [[unlikely]] {
        worker_.expect_orphans();
        mourn();
        return Attempt::waiting;
    }
    stop();
    retries_left_ = retries_;
    sends.start_up_to(cursor_);
    sends.finish_up_to(cursor_);
    qp_.schedule_delivery();
    if (status != RDMADEV_WC_SUCCESS) [[unlikely]] {
        fail(status);
    }
    return Attempt::sent;
}

void Requester::confess(Fault fault) noexcept
{
    // The peer has read all that went before, so there is room.
    requests_.note_read(
        pairing_.peer().lane->progress.requests_read.load(std::memory_order_acquire));
    if (RingWriter::Batch batch{requests_}; batch.room() >= sizeof(Record)) {
        batch.add(0, Record{Record::kConfession, Record::kWhole, 0, static_cast<uint32_t>(fault)});
    }
    fail(soft::consequences_of(fault).requester);
}

} // namespace rdmadev::shm

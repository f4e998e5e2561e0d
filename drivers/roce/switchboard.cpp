// SPDX-License-Identifier: BSD-3-Clause
#include "switchboard.hpp"

#include <rte_mbuf.h>

namespace rdmadev::roce {
namespace {

/// As a NIC's RX ring might be. A worker that is not polled holds this many of the port's mbufs.
constexpr uint32_t kInboxSize = 1024;
/// A full one pushes back, so it need only cover the time between two of the carrier's steps.
constexpr uint32_t kRelaySize = 256;

class PartialLink final : public Link {
public:
    PartialLink(std::unique_ptr<Link> port, const rdmadev_worker_attr &attr, soft::Worker &worker,
                const Switchboard &switchboard) noexcept
        : port_(std::move(port)), receives_(attr.rx_queue != RDMADEV_NO_QUEUE),
          transmits_(attr.tx_queue != RDMADEV_NO_QUEUE), worker_(worker), switchboard_(switchboard)
    {}

    uint16_t receive(std::span<rte_mbuf *> frames) noexcept override
    {
        return receives_ ? port_->receive(frames) : 0;
    }

    uint16_t transmit(std::span<rte_mbuf *> frames) noexcept override
    {
        if (transmits_) {
            return port_->transmit(frames);
        }

        // It keeps to one carrier for as long as that lives, so that its packets stay in order.
        Extension *carrier = switchboard_.find(carrier_);
        if (carrier == nullptr || !carrier->transmits) {
            carrier = switchboard_.find_carrier(worker_.index());
        }
        if (carrier == nullptr) {
            return 0;
        }
        carrier_ = carrier->worker.index();
        const uint32_t taken = carrier->relay.put(frames);
        carrier->worker.wake_engine();
        return static_cast<uint16_t>(taken);
    }

    void reclaim() noexcept override
    {
        if (transmits_) {
            port_->reclaim();
        }
    }

    std::chrono::nanoseconds now() noexcept override { return port_->now(); }
    std::chrono::nanoseconds latest() noexcept override { return port_->latest(); }
    [[nodiscard]] bool has_dear_clock() const noexcept override { return port_->has_dear_clock(); }
    [[nodiscard]] bool takes_one_pool() const noexcept override
    {
        return transmits_ && port_->takes_one_pool();
    }
    [[nodiscard]] int interrupt_fd() const noexcept override
    {
        return receives_ ? port_->interrupt_fd() : -1;
    }
    /// With no queue, nothing arrives unannounced.
    bool set_interrupts(bool on) noexcept override
    {
        return !receives_ || port_->set_interrupts(on);
    }

private:
    std::unique_ptr<Link> port_;
    bool receives_;
    bool transmits_;
    soft::Worker &worker_;
    const Switchboard &switchboard_;
    size_t carrier_ = SIZE_MAX;
};

} // namespace

FrameRing::FrameRing(uint32_t capacity, std::pmr::memory_resource &memory)
    : memory_(static_cast<size_t>(rte_ring_get_memsize(rte_align32pow2(capacity + 1))) /
                  sizeof(Line),
              &memory),
      ring_(reinterpret_cast<rte_ring *>(memory_.data()))
{
    static_assert(alignof(rte_ring) <= alignof(Line));
    rte_ring_init(ring_, "rdmadev", capacity, RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
}

FrameRing::~FrameRing()
{
    for (rte_mbuf *frame = nullptr; !take({&frame, 1}).empty();) {
        rte_pktmbuf_free(frame);
    }
}

uint32_t FrameRing::put(std::span<rte_mbuf *> frames) noexcept
{
    while (putting_.test_and_set(std::memory_order_acquire)) {
        rte_pause();
    }
    const uint32_t count =
        rte_ring_sp_enqueue_burst(ring_, reinterpret_cast<void **>(frames.data()),
                                  static_cast<unsigned>(frames.size()), nullptr);
    putting_.clear(std::memory_order_release);
    return count;
}

std::span<rte_mbuf *> FrameRing::take(std::span<rte_mbuf *> room) noexcept
{
    const std::span<rte_mbuf *> frames = peek(room);
    finish(static_cast<uint32_t>(frames.size()));
    return frames;
}

std::span<rte_mbuf *> FrameRing::peek(std::span<rte_mbuf *> room) noexcept
{
    return room.first(rte_ring_dequeue_burst_start(ring_, reinterpret_cast<void **>(room.data()),
                                                   static_cast<unsigned>(room.size()), nullptr));
}

void FrameRing::finish(uint32_t count) noexcept
{
    rte_ring_dequeue_finish(ring_, count);
    taken_ += count;
}

Extension::Extension(soft::Worker &owner, bool has_tx_queue)
    : worker(owner), inbox(kInboxSize, owner.memory()), relay(kRelaySize, owner.memory()),
      transmits(has_tx_queue)
{}

Extension *Switchboard::find_carrier(size_t choice) const noexcept
{
    const auto carries = [this](size_t index) {
        Extension *extension = find(index);
        return extension != nullptr && extension->transmits ? extension : nullptr;
    };
    size_t count = 0;
    for (size_t index = 0; index < extensions_.size(); ++index) {
        count += carries(index) != nullptr ? 1 : 0;
    }
    for (size_t index = 0, seen = 0; count != 0 && index < extensions_.size(); ++index) {
        if (Extension *carrier = carries(index); carrier != nullptr && seen++ == choice % count) {
            return carrier;
        }
    }
    return nullptr;
}

std::unique_ptr<Link> without_queues(std::unique_ptr<Link> link, const rdmadev_worker_attr &attr,
                                     soft::Worker &worker, const Switchboard &switchboard)
{
    if (attr.rx_queue != RDMADEV_NO_QUEUE && attr.tx_queue != RDMADEV_NO_QUEUE) {
        return link;
    }
    return std::make_unique<PartialLink>(std::move(link), attr, worker, switchboard);
}

} // namespace rdmadev::roce

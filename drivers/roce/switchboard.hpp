// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "link.hpp"
#include "worker.hpp"

#include <rte_ring.h>

// How packets get from one worker of a device to another.
namespace rdmadev::roce {

/// Frames on their way to one engine, from any others. Those that are left are freed with it.
class FrameRing {
public:
    FrameRing(uint32_t capacity, std::pmr::memory_resource &memory);
    FrameRing(const FrameRing &) = delete;
    FrameRing &operator=(const FrameRing &) = delete;
    ~FrameRing();

    [[nodiscard]] bool empty() const noexcept
    {
        return std::atomic_ref{const_cast<uint32_t &>(ring_->prod.tail)}.load(
                   std::memory_order_relaxed) == taken_;
    }
    /// Returns how many fitted.
    uint32_t put(std::span<rte_mbuf *> frames) noexcept;
    std::span<rte_mbuf *> take(std::span<rte_mbuf *> room) noexcept;
    /// Shows the first few, of which finish() then takes @p count.
    std::span<rte_mbuf *> peek(std::span<rte_mbuf *> room) noexcept;
    void finish(uint32_t count) noexcept;

private:
    struct alignas(soft::kCacheLine) Line {
        std::array<std::byte, soft::kCacheLine> bytes;
    };

    std::pmr::vector<Line> memory_;
    rte_ring *ring_;
    uint32_t taken_ = 0;
    /// The ring's own mode for many producers makes them wait in turn too, but does not order one's
    /// entries before the next one's tail.
    alignas(soft::kCacheLine) std::atomic_flag putting_;
};

/// What a worker offers to the others.
struct Extension {
    Extension(soft::Worker &owner, bool has_tx_queue);

    soft::Worker &worker;
    FrameRing inbox; ///< Packets for its QPs.
    FrameRing relay; ///< Frames for its TX queue.
    const bool transmits;
};

/// A device's workers, by index. What is found here stays valid until the finder leaves its step.
class Switchboard {
public:
    Switchboard(size_t max_workers, soft::Grace &grace) : extensions_(max_workers), grace_(grace) {}

    void connect(Extension &extension) noexcept
    {
        carriers_.fetch_add(extension.transmits ? 1 : 0, std::memory_order_relaxed);
        extensions_[extension.worker.index()].store(&extension, std::memory_order_release);
    }
    /// Waits for the engines that may be using it.
    void disconnect(const Extension &extension) noexcept
    {
        carriers_.fetch_sub(extension.transmits ? 1 : 0, std::memory_order_relaxed);
        extensions_[extension.worker.index()].store(nullptr, std::memory_order_seq_cst);
        grace_.wait();
    }

    [[nodiscard]] Extension *find(size_t index) const noexcept
    {
        return index < extensions_.size() ? extensions_[index].load(std::memory_order_seq_cst)
                                          : nullptr;
    }
    /// One that has a TX queue, or null. Different values of @p choice spread over them.
    [[nodiscard]] Extension *find_carrier(size_t choice) const noexcept;
    /// Needs no step.
    [[nodiscard]] bool has_carrier() const noexcept
    {
        return carriers_.load(std::memory_order_relaxed) != 0;
    }

private:
    std::vector<std::atomic<Extension *>> extensions_;
    std::atomic<uint32_t> carriers_{0};
    soft::Grace &grace_;
};

/// Gives the link of a worker that lacks a queue: it receives nothing, or sends through a carrier.
std::unique_ptr<Link> without_queues(std::unique_ptr<Link> link, const rdmadev_worker_attr &attr,
                                     soft::Worker &worker, const Switchboard &switchboard);

} // namespace rdmadev::roce

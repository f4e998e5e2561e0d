// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "lookout.hpp"
#include "note.hpp"

#include <unordered_map>

namespace rdmadev::shm {

class Worker;

/// A peer's region, mapped here.
struct Import {
    note::Share region;
    core::Mapping mapping;

    [[nodiscard]] std::byte *at(uint64_t address) const noexcept
    {
        return mapping.data() + (address - region.range.start);
    }
};

/// What another worker has given this one through its Outlet: its datagrams and its regions. It is
/// used on the engine's side.
class Inlet final : public Watched {
public:
    Inlet(Worker &worker, const note::Hello &hello, const plumbing::Descriptor &ledger);
    ~Inlet() = default;

    [[nodiscard]] const rdmadev_gid &address() const noexcept { return address_; }

    void add(const note::Share &region, const plumbing::Descriptor &file);
    void remove(const note::Withdraw &region) noexcept;
    /// Takes the last datagrams, and lets go of the regions.
    void close() noexcept;

    /// Null unless the region is mapped, in that domain, and has not been revoked.
    [[nodiscard]] const Import *find(uint32_t key, uint32_t domain) noexcept
    {
        if (key != last_key_) [[unlikely]] {
            const auto found = imports_.find(key);
            last_ = found != imports_.end() ? &found->second : nullptr;
            last_key_ = key;
        }
        return last_ != nullptr && last_->region.domain == domain &&
                       is_live(*last_, std::memory_order_relaxed)
                   ? last_
                   : nullptr;
    }

    /// Holds off a region's deregistration and the end of a lane's QP, unless either had begun.
    class Visit {
    public:
        Visit(const Inlet &inlet, const Import &import, const Lane &lane,
              uint64_t lane_salt) noexcept
            : in_use_(inlet.ledger_->in_use)
        {
            inlet.ledger_->in_use_for.store(lane_salt, std::memory_order_relaxed);
            in_use_.store(import.region.serial, std::memory_order_seq_cst);
            admitted_ = inlet.is_live(import, std::memory_order_seq_cst) &&
                        lane.status.closed.load(std::memory_order_seq_cst) == 0;
        }
        Visit(const Visit &) = delete;
        Visit &operator=(const Visit &) = delete;
        ~Visit() { in_use_.store(0, std::memory_order_release); }

        explicit operator bool() const noexcept { return admitted_; }

    private:
        std::atomic<uint64_t> &in_use_;
        bool admitted_;
    };

    Sight look(bool thorough) noexcept override;
    void tell_watching(bool watching) noexcept override;

private:
    [[nodiscard]] bool is_live(const Import &import, std::memory_order order) const noexcept
    {
        return ledger_->serials[import.region.slot].load(order) == import.region.serial;
    }
    /// False if it makes no sense.
    bool take_datagram(Records &records, uint32_t &units) noexcept;

    Worker &worker_;
    rdmadev_gid address_;
    core::Mapped<Ledger> ledger_;
    RingReader datagrams_;
    bool corrupt_ = false;

    std::unordered_map<uint32_t, Import> imports_;
    uint32_t last_key_ = 0; ///< No region has this one.
    const Import *last_ = nullptr;
};

} // namespace rdmadev::shm

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "nic.hpp"

#include <utility>

namespace rdmadev::verbs {

class QueuePair;
class Worker;

class Domain final : public core::Pd {
public:
    explicit Domain(Device &device);

    std::unique_ptr<core::Mr>
    register_range(const core::AddressRange &range, uint32_t access,
                   std::unique_ptr<const core::Exposable> exposable) override;
    std::unique_ptr<core::Mr> register_dmabuf(int fd, uint64_t offset,
                                              const core::AddressRange &range,
                                              uint32_t access) override;

    [[nodiscard]] ibv_pd *get() const noexcept { return pd_.get(); }

private:
    Owned<ibv_pd> pd_;
};

inline ibv_pd *provider_pd(const core::Pd &pd) noexcept
{
    return static_cast<const Domain &>(pd).get();
}

/// Providers differ on deregistering a region under a window, so the driver counts the windows that
/// are bound to it and the binds that are under way.
class Region final : public core::Mr {
public:
    Region(Domain &domain, const core::AddressRange &range, uint32_t access, Owned<ibv_mr> mr,
           std::unique_ptr<const core::Exposable> exposable) noexcept;

    bool close_to_binds() noexcept override { return binds_.load(std::memory_order_acquire) == 0; }
    void reopen_to_binds() noexcept override {}
    void revoke() override;

    [[nodiscard]] ibv_mr *get() const noexcept { return mr_.get(); }
    /// Whether a window may lie there. A NIC knows nothing of mbuf headers.
    [[nodiscard]] bool may_show(const core::AddressRange &part, uint32_t access) const noexcept;

    void claim() noexcept { binds_.fetch_add(1, std::memory_order_relaxed); }
    /// @p region may be null.
    static void release(Region *region) noexcept;

private:
    [[nodiscard]] Device &nic() const noexcept { return static_cast<Device &>(pd().device()); }

    Owned<ibv_mr> mr_;
    std::unique_ptr<const core::Exposable> exposable_;
    uint32_t access_;
    std::atomic<uint32_t> binds_{0};
};

class Window final : public core::Bindable {
public:
    Window(Worker &worker, core::Pd &pd, rdmadev_mw_type type);
    ~Window() override;

    /// What all of a window's keys share.
    static constexpr uint32_t index_of(uint32_t key) noexcept { return key >> 8U; }

    uint32_t next_key() noexcept override { return key_ = ibv_inc_rkey(key_); }
    [[nodiscard]] bool owns(uint32_t key) const noexcept override
    {
        return index_of(key) == index_of(key_);
    }

    /// Null once it has been given up.
    [[nodiscard]] ibv_mw *get() const noexcept { return mw_.get(); }
    /// A bind through @p qp has taken effect, or with no region an invalidation. Takes over the
    /// region's claim.
    void note_change(uint32_t key, Region *region, QueuePair &qp) noexcept;
    /// Destroys the provider's window, without which the QP that bound it cannot be destroyed.
    void give_up() noexcept;
    void note_failed_bind() noexcept { mw_->rkey = key_in_effect_; }

private:
    Owned<ibv_mw> mw_;
    uint32_t key_;
    uint32_t key_in_effect_ = key_;
    Region *region_ = nullptr;
    plumbing::ListHook<Window> bound_{this};
};

} // namespace rdmadev::verbs

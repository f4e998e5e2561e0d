// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "cm/directory.hpp"
#include "completion_ring.hpp"
#include "domain.hpp"
#include "options.hpp"
#include "post_office.hpp"
#include "send_queue.hpp"

namespace rdmadev::soft {

// The keys that every software device's string may have.

inline uint32_t wanted_workers(const core::Options &options)
{
    constexpr uint32_t kUsual = 64;
    constexpr uint32_t kMost = 256;
    return options.number("workers", 1, kMost).value_or(kUsual);
}

inline bool wants_service_engine(const core::Options &options)
{
    return options.chooses("engine", "inline", "service");
}

/// What every software device has: what its workers share, and the limits of the queues.
class Device : public core::Device {
public:
    /// Fills in the fields of @p info that do not depend on the transport.
    explicit Device(const rdmadev_device_info &info)
        : core::Device(with_limits(info)), keys_(info.max_workers), post_office_(info.max_workers)
    {}

    std::unique_ptr<core::Pd> create_pd() final { return std::make_unique<Domain>(*this, keys_); }
    [[nodiscard]] bool link_is_up() const noexcept final { return link_changes() % 2 == 0; }

    /// For a transport whose peers can reach a region without an engine. Null if they cannot.
    virtual std::unique_ptr<Export> export_region(const core::Mr & /*region*/, uint32_t /*access*/)
    {
        return nullptr;
    }

    KeyTable &keys() noexcept { return keys_; }
    PostOffice &post_office() noexcept { return post_office_; }
    cm::Directory &directory() noexcept { return directory_; }

    /// From one thread at a time. Every worker hears of a change.
    void report_link(bool up) noexcept
    {
        if (up != link_is_up()) {
            link_changes_.fetch_add(1, std::memory_order_relaxed);
            post_office_.alert_all();
            log_link_change(up);
        }
    }
    /// Even while the link is up.
    [[nodiscard]] uint32_t link_changes() const noexcept
    {
        return link_changes_.load(std::memory_order_relaxed);
    }

private:
    static rdmadev_device_info with_limits(rdmadev_device_info info) noexcept
    {
        info.capabilities |= RDMADEV_CAP_SRQ | RDMADEV_CAP_ATOMIC | RDMADEV_CAP_FASTREG |
                             RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2 | RDMADEV_CAP_IMMEDIATE |
                             RDMADEV_CAP_SEND_WITH_INV | RDMADEV_CAP_CONNECT_BY_HAND |
                             RDMADEV_CAP_RNR_RETRY | RDMADEV_CAP_UC | RDMADEV_CAP_UD;
        info.max_rd_atomic = UINT8_MAX;
        info.max_message_size = kMaxMessageSize;
        info.max_keys = KeyTable::kMaxKeys;
        info.max_cq_size = CompletionRing::kMaxSize;
        info.max_wr = 1U << 16U;
        info.max_sge = info.max_read_sge = 1024;
        info.max_inline_data = kMaxInlineData;
        return info;
    }

    KeyTable keys_;
    PostOffice post_office_;
    cm::Directory directory_;
    std::atomic<uint32_t> link_changes_{0};
};

} // namespace rdmadev::soft

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "completion_ring.hpp"
#include "domain.hpp"
#include "send_queue.hpp"

namespace rdmadev::soft {

/// What every software device has: a key table, and the limits of the queues.
class Device : public core::Device {
public:
    /// Fills in the fields of @p info that do not depend on the transport.
    explicit Device(const rdmadev_device_info &info)
        : core::Device(with_limits(info)), keys_(info.max_workers)
    {}

    std::unique_ptr<core::Pd> create_pd() final { return std::make_unique<Domain>(*this, keys_); }
    KeyTable &keys() noexcept { return keys_; }

private:
    static rdmadev_device_info with_limits(rdmadev_device_info info) noexcept
    {
        info.capabilities = RDMADEV_CAP_ATOMIC | RDMADEV_CAP_FASTREG | RDMADEV_CAP_MW_TYPE_1 |
                            RDMADEV_CAP_MW_TYPE_2;
        info.max_message_size = kMaxMessageSize;
        info.max_keys = KeyTable::kMaxKeys;
        info.max_cq_size = CompletionRing::kMaxSize;
        info.max_wr = 1U << 16U;
        info.max_sge = 1024;
        info.max_inline_data = 1024;
        return info;
    }

    KeyTable keys_;
};

} // namespace rdmadev::soft

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"
#include "number_table.hpp"
#include "send_ring.hpp"

namespace rdmadev::soft {

/// A request names its handle by number, so one that outlives the handle fails cleanly.
class AddressHandle : public core::Ah {
public:
    using Ah::Ah;

    [[nodiscard]] uint32_t num() const noexcept { return num_; }

protected:
    void set_num(uint32_t num) noexcept { num_ = num; }

private:
    uint32_t num_ = 0;
};

template <class Handle> class HandleTable : public NumberTable<Handle> {
public:
    HandleTable() : NumberTable<Handle>(1, UINT32_MAX - 1, kMaxHandles, "address handles") {}

private:
    static constexpr uint32_t kMaxHandles = 1U << 20U;
};

/// Where a datagram goes. It takes the place of a remote address and key in the send ring.
struct DatagramTarget {
    uint32_t handle;
    uint32_t qkey;
    uint32_t qp_num;

    /// The Q_Key that the datagram carries.
    [[nodiscard]] uint32_t qkey_or(uint32_t own) const noexcept
    {
        constexpr uint32_t kUseOwn = 1U << 31U;
        return (qkey & kUseOwn) != 0 ? own : qkey;
    }

    static void encode(rdmadev_send_wr &wr) noexcept
    {
        wr.remote_addr =
            uint64_t{wr.ud.qkey} << 32U | static_cast<const AddressHandle *>(wr.ud.ah)->num();
        wr.rkey = wr.ud.qp_num;
    }

    static DatagramTarget decode(const Header &header) noexcept
    {
        return {static_cast<uint32_t>(header.remote_address),
                static_cast<uint32_t>(header.remote_address >> 32U), header.remote_key};
    }
};

} // namespace rdmadev::soft

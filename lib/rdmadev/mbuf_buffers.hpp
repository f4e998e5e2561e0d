// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

#include <rte_mbuf.h>

#include <utility>

// Mbufs as the buffers of work requests.
namespace rdmadev::core {

enum class MbufUse : uint8_t {
    copy,    ///< Its data is copied at once, so it needs no key.
    read,    ///< Its data is read.
    write,   ///< Its data is overwritten.
    receive, ///< All the room after its data offset is overwritten.
};

inline uint32_t receive_room(const rte_mbuf &segment) noexcept
{
    return segment.buf_len - segment.data_off;
}

inline bool shares_data(const rte_mbuf &segment) noexcept
{
    return RTE_MBUF_CLONED(&segment) || rte_mbuf_refcnt_read(&segment) != 1 ||
           (RTE_MBUF_HAS_EXTBUF(&segment) && rte_mbuf_ext_refcnt_read(segment.shinfo) != 1);
}

/// Finds the buffers of mbuf segments. It remembers the last region, so it must not outlive the
/// posting call.
class MbufBuffers {
public:
    explicit MbufBuffers(const Pd &pd) noexcept : pools_(&pd.pools()) {}

    /// Reports what it refuses.
    [[gnu::always_inline]] bool find(const rte_mbuf &segment, MbufUse use,
                                     rdmadev_sge &buffer) noexcept
    {
        if (use >= MbufUse::write && shares_data(segment)) [[unlikely]] {
            return refuse("an mbuf that shares its data cannot be received or read into");
        }
        const uint64_t address = address_of(segment.buf_addr) + segment.data_off;
        const uint32_t length = use == MbufUse::receive ? receive_room(segment) : segment.data_len;
        if ((segment.pool != pool_ || !range_.contains(address, length)) && use != MbufUse::copy &&
            length != 0) [[unlikely]] {
            const Mr *mr = pools_->find(data_pool(segment), address, length);
            if (mr == nullptr) {
                return refuse(
                    "the data of an mbuf from pool '{}' is in no pool registered in the QP's "
                    "domain; call rdmadev_pool_register(), or name the data with a list",
                    static_cast<const char *>(segment.pool->name));
            }
            pool_ = segment.pool;
            range_ = mr->range();
            lkey_ = mr->keys().local;
        }
        buffer = {address, length, lkey_};
        return true;
    }

private:
    const PoolTable *pools_;
    const rte_mempool *pool_ = nullptr;
    AddressRange range_;
    uint32_t lkey_ = 0;
};

inline void trim_chain(rte_mbuf &chain, uint32_t length) noexcept
{
    rte_mbuf *segment = &chain;
    uint16_t count = 1;
    for (; length > receive_room(*segment); segment = segment->next, ++count) {
        segment->data_len = static_cast<uint16_t>(receive_room(*segment));
        length -= segment->data_len;
    }
    segment->data_len = static_cast<uint16_t>(length);
    if (chain.nb_segs != count) {
        chain.nb_segs = count;
        rte_pktmbuf_free(std::exchange(segment->next, nullptr));
    }
}

/// Sets the lengths of a chain into which @p length bytes were received, and frees unused segments.
[[gnu::always_inline]] inline void trim_received(rte_mbuf &chain, uint32_t length) noexcept
{
    chain.pkt_len = length;
    if (chain.nb_segs == 1) [[likely]] {
        chain.data_len = static_cast<uint16_t>(length);
    } else {
        trim_chain(chain, length);
    }
}

} // namespace rdmadev::core

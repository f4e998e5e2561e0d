// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <rte_net.h>

#include <span>
#include <stdexcept>
#include <utility>

namespace rdmadev::interop {

/// Counts the RoCEv2 packets that a port is given to send on its first queue.
class OpcodeWatch {
public:
    struct Tally {
        uint64_t standard = 0;
        uint64_t proprietary = 0; ///< With an opcode from the manufacturers' range.
    };

    explicit OpcodeWatch(uint16_t port)
        : port_(port), callback_(rte_eth_add_tx_callback(port, 0, on_burst, &tally_))
    {
        if (callback_ == nullptr) {
            throw std::runtime_error("cannot watch the port's TX queue");
        }
    }
    OpcodeWatch(const OpcodeWatch &) = delete;
    OpcodeWatch &operator=(const OpcodeWatch &) = delete;

    ~OpcodeWatch()
    {
        rte_eth_remove_tx_callback(port_, 0, callback_);
        rte_free(const_cast<rte_eth_rxtx_callback *>(callback_));
    }

    [[nodiscard]] Tally so_far() const { return tally_; }
    Tally take() { return std::exchange(tally_, {}); }

private:
    static constexpr uint8_t kFirstProprietary = 0xc0;

    static uint16_t on_burst(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf **frames,
                             uint16_t count, void *of)
    {
        auto &tally = *static_cast<Tally *>(of);
        for (const rte_mbuf *frame : std::span{frames, count}) {
            rte_net_hdr_lens lengths{};
            // A device sends no other UDP.
            if ((rte_net_get_ptype(frame, &lengths, RTE_PTYPE_ALL_MASK) & RTE_PTYPE_L4_MASK) ==
                RTE_PTYPE_L4_UDP) {
                const uint8_t opcode = *rte_pktmbuf_mtod_offset(
                    frame, const uint8_t *, lengths.l2_len + lengths.l3_len + lengths.l4_len);
                ++(opcode < kFirstProprietary ? tally.standard : tally.proprietary);
            }
        }
        return count;
    }

    Tally tally_;
    uint16_t port_;
    const rte_eth_rxtx_callback *callback_;
};

} // namespace rdmadev::interop

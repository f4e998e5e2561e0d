// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "buffers.hpp"

#include <vector>

namespace rdmadev::perf {

/// Flow control for a stream over iWARP, where a SEND that finds no receive ends the connection,
/// and a request completes before it has arrived.
///
/// The receiver counts the receives that it has posted again, and the sender READs that count when
/// it runs low. A READ is answered only after all that went before it, so one also ends each slice.
/// A lane belongs to one lcore, and calls for different lanes may be made at once.
class Credits {
public:
    Credits(rdmadev_pd *pd, const Case &c);

    /// Adds where the peer finds this end's counts.
    void describe(RemoteBuffers &exposed) const;
    void meet(const RemoteBuffers &remote) { remote_ = remote; }

    /// The receiver's part, once it has replaced a receive of this lane.
    void grant(uint32_t lane);

    /// The sender's part. It posts a signalled READ, unless one is out or none is needed, and says
    /// whether it did. @p posted counts the lane's messages, of which the last has @p wr_id.
    bool ask(rdmadev_qp *qp, uint32_t lane, uint64_t wr_id, uint64_t posted, bool is_last);
    /// When that READ has completed.
    void take_answer(uint32_t lane);
    /// How many messages the lane may have sent, since the case began.
    [[nodiscard]] uint64_t allowed(uint32_t lane) const;

private:
    struct Lane {
        uint64_t replaced = 0;
        uint64_t peer_units = 0;
        /// The messages before the latest READ.
        uint64_t asked_after = 0;
        bool asking = false;
    };

    uint32_t receives_;
    /// A count is one byte, which no READ can tear, so it goes up once for so many receives.
    uint32_t unit_;
    bool limits_sender_;
    std::vector<Lane> lanes_;
    /// This end's count for each lane, and then its copy of the peer's.
    std::vector<uint8_t> counts_;
    Mr mr_;
    RemoteBuffers remote_;
};

} // namespace rdmadev::perf

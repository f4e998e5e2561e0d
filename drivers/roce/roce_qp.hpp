// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "number_table.hpp"
#include "queue_pair.hpp"
#include "wire.hpp"

namespace rdmadev::roce {

/// What a packet finds under its QP number: a ConnectedQp or a UdQp.
class Qp : public soft::QueuePair {
public:
    using QueuePair::QueuePair;

    /// The packets that it takes in its present state.
    [[nodiscard]] Transport receives_from() const noexcept { return receives_from_; }

protected:
    void set_receiving(bool receiving) noexcept
    {
        receives_from_ = receiving ? transport_of(type()) : Transport::none;
    }

private:
    Transport receives_from_ = Transport::none;
};

using QpTable = soft::NumberTable<Qp>;

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "device.hpp"
#include "queue_pair.hpp"

#include <rdmadev.hpp>

#include <functional>
#include <vector>

namespace rdmadev::test {

/// A software device with the least possible transport: a SEND or WRITE succeeds once its buffers
/// have been read. It has two workers' worth of engines, and needs no EAL.
class SinkDevice final : public soft::Device {
public:
    SinkDevice();
    std::unique_ptr<core::Worker> create_worker(const rdmadev_worker_attr &attr) override;

    /// The payloads that have been sent, in order.
    std::vector<std::vector<std::byte>> sent;
    /// How many turns QPs have been given.
    unsigned turns = 0;
};

/// A worker with a CQ and a QP in RTS.
struct SinkLane {
    SinkLane(SinkDevice &device, rdmadev_pd *pd, uint32_t cq_size = 64);

    [[nodiscard]] Qp connected_qp(rdmadev_pd *pd) const;
    /// Posts one signalled request and gives its status, or nothing if it is still under way.
    std::optional<rdmadev_wc_status> run(rdmadev_send_wr wr);
    std::optional<rdmadev_wc_status> poll();

    [[nodiscard]] const soft::MemoryAccess &memory() const
    {
        return static_cast<soft::QueuePair *>(qp.get())->memory();
    }
    [[nodiscard]] soft::Grace::Engine &engine() const;

    Worker worker;
    Cq cq;
    Qp qp;
};

} // namespace rdmadev::test

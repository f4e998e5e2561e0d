// SPDX-License-Identifier: BSD-3-Clause
#include "sink_device.hpp"

#include <gtest/gtest.h>

namespace rdmadev::test {
namespace {

class SinkQp final : public soft::QueuePair {
public:
    SinkQp(soft::Worker &worker, SinkDevice &device, const rdmadev_qp_init_attr &attr)
        : SinkQp(worker, device, attr, soft::Arena::behind(this))
    {}
    ~SinkQp() override
    {
        shut_down([] {});
    }

private:
    SinkQp(soft::Worker &worker, SinkDevice &device, const rdmadev_qp_init_attr &attr,
           soft::Arena arena)
        : QueuePair(worker, attr, arena), device_(device)
    {}

    soft::Turn take_turn() noexcept override
    {
        using Ending = soft::Turn::Ending;
        ++device_.turns;
        const soft::Request request{sends().ring(), sends().started()};
        if (!request.control.valid()) {
            return {Ending::empty, 0};
        }
        if (core::kKeyChanges.has(request.opcode())) {
            const soft::KeyChange change = memory().change_key(request);
            if (change == soft::KeyChange::refused) {
                fail_send(RDMADEV_WC_MW_BIND_ERR);
            }
            if (change != soft::KeyChange::done) {
                return {change == soft::KeyChange::pending ? Ending::again : Ending::waiting, 0};
            }
        } else if (!read(request)) {
            fail_send(RDMADEV_WC_LOC_PROT_ERR);
            return {Ending::waiting, 0};
        }
        sends().start_up_to(request.end());
        sends().finish_up_to(request.end());
        schedule_delivery();
        return {Ending::again, 1};
    }

    bool read(const soft::Request &request)
    {
        auto &payload = device_.sent.emplace_back(request.header().length);
        soft::SegmentCursor cursor;
        return memory().gather(request.segments(), cursor, 0, payload.data(),
                               request.header().length);
    }

    void configure(const rdmadev_qp_attr & /*attr*/, uint32_t /*mask*/) override {}
    void disconnect() noexcept override {}

    SinkDevice &device_;
};

/// It behaves as if its engine were on another core, but steps only when it is polled.
class SinkWorker final : public soft::Worker {
public:
    explicit SinkWorker(SinkDevice &device)
        : Worker(device, *std::pmr::new_delete_resource(), true), device_(device)
    {}

    uint32_t poll() noexcept override { return step(); }
    uint32_t poll_cm(std::span<rdmadev_cm_event> /*events*/) noexcept override { return 0; }

    std::unique_ptr<core::Qp> create_qp(const rdmadev_qp_init_attr &attr) override
    {
        return soft::place<SinkQp>(memory(), SinkQp::room_for(attr), *this, device_, attr);
    }

    void inject_loss(const rdmadev_loss & /*loss*/) override
    {
        core::fail(ENOTSUP, "nothing to lose");
    }

private:
    soft::QueuePair *find_qp(uint32_t /*num*/) noexcept override { return nullptr; }

    uint32_t step() noexcept override
    {
        answer_doorbell();
        const InsideStep inside{*this};
        serve_ready(32);
        return deliver();
    }

    soft::Time prepare_to_sleep() noexcept override
    {
        return step() != 0 || busy() ? soft::Time{} : soft::kNever;
    }

    SinkDevice &device_;
};

} // namespace

SinkDevice::SinkDevice()
    : Device({.driver = "sink", .mtu = 4096, .max_workers = 2, .max_rd_atomic = 1, .name = "sink"})
{}

std::unique_ptr<core::Worker> SinkDevice::create_worker(const rdmadev_worker_attr & /*attr*/)
{
    return soft::place<SinkWorker>(*std::pmr::new_delete_resource(), 0, *this);
}

SinkLane::SinkLane(SinkDevice &device, rdmadev_pd *pd, uint32_t cq_size)
    : worker(&device, {}), cq(worker, cq_size), qp(connected_qp(pd))
{}

Qp SinkLane::connected_qp(rdmadev_pd *pd) const
{
    Qp created{worker, {.pd = pd, .send_cq = cq, .recv_cq = cq}};
    created.connect(created.endpoint(), created.endpoint());
    return created;
}

std::optional<rdmadev_wc_status> SinkLane::run(rdmadev_send_wr wr)
{
    wr.flags |= RDMADEV_SEND_SIGNALED;
    EXPECT_EQ(qp.post({&wr, 1}), 1) << rdmadev_last_error();
    return poll();
}

std::optional<rdmadev_wc_status> SinkLane::poll()
{
    worker.poll();
    rdmadev_wc completion{};
    return cq.poll({&completion, 1}).empty() ? std::nullopt : std::optional{completion.status};
}

soft::Grace::Engine &SinkLane::engine() const
{
    return const_cast<soft::Grace::Engine &>(static_cast<soft::Worker *>(worker.get())->engine());
}

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
// Rules 2, 4 and 5, where each is decided. tests/api checks what they mean end to end.

#include "qp_state.hpp"
#include "sink_device.hpp"
#include "support/log_capture.hpp"

#include <gtest/gtest.h>
#include <rte_log.h>

#include <set>

namespace rdmadev::test {
namespace {

using soft::Fault;
using soft::Fence;
using soft::FenceChoice;

TEST(Rule2, ARegistrationTakesTheRegistrationFenceWhateverItAsksFor)
{
    for (const bool flag : {false, true}) {
        for (const Fence pending : {Fence::none, Fence::small}) {
            EXPECT_EQ(choose_fence(RDMADEV_WR_REG_MR, flag, pending),
                      (FenceChoice{Fence::small, Fence::small}));
            EXPECT_EQ(choose_fence(RDMADEV_WR_REG_MR, flag, pending, Fence::none),
                      (FenceChoice{Fence::none, Fence::small}));
        }
    }
}

TEST(Rule2, EveryOtherRequestGetsWhatItAsksForAndWhatIsPending)
{
    for (unsigned value = RDMADEV_WR_RDMA_WRITE; value <= RDMADEV_WR_SEND_WITH_INV; ++value) {
        SCOPED_TRACE(value);
        const auto opcode = static_cast<rdmadev_wr_opcode>(value);
        EXPECT_EQ(choose_fence(opcode, true, Fence::small),
                  (FenceChoice{Fence::small_and_normal, Fence::none}));
        EXPECT_EQ(choose_fence(opcode, true, Fence::none),
                  (FenceChoice{Fence::normal, Fence::none}));
        EXPECT_EQ(choose_fence(opcode, false, Fence::small),
                  (FenceChoice{Fence::small, Fence::none}));
        EXPECT_EQ(choose_fence(opcode, false, Fence::none),
                  (FenceChoice{Fence::none, Fence::none}));
    }
}

TEST(Rule4, EachRefusalHasItsOwnStatusAtBothEnds)
{
    EXPECT_EQ(consequences_of(Fault::remote_key).requester, RDMADEV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(consequences_of(Fault::remote_key).event, RDMADEV_EVENT_QP_ACCESS_ERR);
    EXPECT_EQ(consequences_of(Fault::not_allowed).requester, RDMADEV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(consequences_of(Fault::misaligned_atomic).event, RDMADEV_EVENT_QP_REQ_ERR);
    EXPECT_EQ(consequences_of(Fault::receive_too_small).requester, RDMADEV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(consequences_of(Fault::receive_too_small).receive, RDMADEV_WC_LOC_LEN_ERR);
    EXPECT_EQ(consequences_of(Fault::receive_key).requester, RDMADEV_WC_REM_OP_ERR);
    EXPECT_EQ(consequences_of(Fault::receive_key).receive, RDMADEV_WC_LOC_PROT_ERR);
}

TEST(Rule4, EachFailureHasItsOwnSentenceOnWhatToCheck)
{
    std::set<std::string> sentences;
    for (unsigned value = 1; value < 32; ++value) {
        const auto status = static_cast<rdmadev_wc_status>(value);
        if (std::string_view{rdmadev_wc_status_name(status)} != "UNKNOWN") {
            const std::string advice = rdmadev_wc_status_advice(status);
            EXPECT_NE(advice.find("check"), std::string::npos) << advice;
            sentences.insert(advice);
        }
    }
    EXPECT_EQ(sentences.size(), 16);
}

/// A driver's QP whose moves and queries fail when told to.
class FailingQp final : public core::Qp {
public:
    FailingQp(const SinkLane &lane, rdmadev_pd *pd)
        : Qp(*static_cast<core::Worker *>(lane.worker.get()),
             {.pd = pd, .send_cq = lane.cq, .recv_cq = lane.cq})
    {}

    uint32_t post_send(std::span<const rdmadev_send_wr> /*requests*/) noexcept override
    {
        return 0;
    }
    uint32_t post_recv(std::span<const rdmadev_recv_wr> /*requests*/) noexcept override
    {
        return 0;
    }
    bool drained() noexcept override { return false; }

    rdmadev_qp_state query_state() override
    {
        if (queries_left-- == 0) {
            core::fail(ENODEV, "the device has gone");
        }
        return state;
    }

    rdmadev_qp_state state = RDMADEV_QPS_RTS;
    int queries_left = 100;
    bool moves = false;

private:
    void apply(const rdmadev_qp_attr &attr, uint32_t /*mask*/) override
    {
        if (!moves) {
            core::fail(EIO, "the firmware said no");
        }
        state = attr.state;
    }
};

class Rule5 : public testing::Test {
protected:
    [[nodiscard]] bool warned_of(std::string_view text) const
    {
        return log.text(RTE_LOG_WARNING).find(text) != std::string::npos;
    }

    SinkDevice device;
    Pd pd{&device};
    SinkLane lane{device, pd};
    FailingQp qp{lane, pd};
    LogCapture log;
};

TEST_F(Rule5, AMoveThatSucceedsSaysNothing)
{
    qp.moves = true;
    EXPECT_EQ(rdmadev_qp_drain(&qp), 0);
    EXPECT_EQ(qp.state, RDMADEV_QPS_ERR);
    EXPECT_EQ(log.text(RTE_LOG_DEBUG), "");
}

TEST_F(Rule5, AQpInResetIsMentionedOnlyAtDebugLevel)
{
    qp.state = RDMADEV_QPS_RESET;
    EXPECT_EQ(rdmadev_qp_drain(&qp), 0);
    EXPECT_EQ(log.text(RTE_LOG_INFO), "");
    EXPECT_NE(log.text(RTE_LOG_DEBUG).find("RESET"), std::string::npos);
}

TEST_F(Rule5, AFailedMoveFromAnyOtherStateWarnsAndNamesBothStates)
{
    EXPECT_EQ(rdmadev_qp_drain(&qp), -EIO);
    EXPECT_TRUE(warned_of("from RTS to ERR: the firmware said no"));
}

TEST_F(Rule5, AFailedQueryIsWarnedOf)
{
    qp.queries_left = 1;
    EXPECT_EQ(rdmadev_qp_drain(&qp), -EIO);
    EXPECT_TRUE(warned_of("cannot query its state (the device has gone)"));
}

} // namespace
} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
// Constants, names and addresses: the parts of the API that need no device.
#include "checks.hpp"

#ifdef HAVE_VERBS
#include <infiniband/verbs.h>
#endif

#include <array>
#include <set>
#include <string>
#include <vector>

namespace rdmadev::test {
namespace {

#ifdef HAVE_VERBS
#define SAME_AS(ours, theirs) static_assert(unsigned{RDMADEV_##ours} == unsigned{IBV_##theirs})
#define SAME(name) SAME_AS(name, name)

SAME(WC_SUCCESS);
SAME(WC_LOC_LEN_ERR);
SAME(WC_LOC_QP_OP_ERR);
SAME(WC_LOC_PROT_ERR);
SAME(WC_WR_FLUSH_ERR);
SAME(WC_MW_BIND_ERR);
SAME(WC_BAD_RESP_ERR);
SAME(WC_LOC_ACCESS_ERR);
SAME(WC_REM_INV_REQ_ERR);
SAME(WC_REM_ACCESS_ERR);
SAME(WC_REM_OP_ERR);
SAME(WC_RETRY_EXC_ERR);
SAME(WC_RNR_RETRY_EXC_ERR);
SAME(WC_REM_ABORT_ERR);
SAME(WC_FATAL_ERR);
SAME(WC_RESP_TIMEOUT_ERR);
SAME(WC_GENERAL_ERR);

SAME(WC_SEND);
SAME(WC_RDMA_WRITE);
SAME(WC_RDMA_READ);
SAME(WC_COMP_SWAP);
SAME(WC_FETCH_ADD);
SAME(WC_BIND_MW);
SAME(WC_LOCAL_INV);
SAME(WC_RECV);
SAME(WC_RECV_RDMA_WITH_IMM);
SAME(WC_GRH);
SAME(WC_WITH_IMM);
SAME(WC_WITH_INV);

SAME(WR_RDMA_WRITE);
SAME(WR_RDMA_WRITE_WITH_IMM);
SAME(WR_SEND);
SAME(WR_SEND_WITH_IMM);
SAME(WR_RDMA_READ);
SAME(WR_ATOMIC_CMP_AND_SWP);
SAME(WR_ATOMIC_FETCH_AND_ADD);
SAME(WR_LOCAL_INV);
SAME(WR_BIND_MW);
SAME(WR_SEND_WITH_INV);

SAME(SEND_FENCE);
SAME(SEND_SIGNALED);
SAME(SEND_SOLICITED);
SAME(SEND_INLINE);

SAME(ACCESS_LOCAL_WRITE);
SAME(ACCESS_REMOTE_WRITE);
SAME(ACCESS_REMOTE_READ);
SAME(ACCESS_REMOTE_ATOMIC);
SAME(ACCESS_MW_BIND);
SAME(ACCESS_ZERO_BASED);
SAME(MW_TYPE_1);
SAME(MW_TYPE_2);

SAME(QPT_RC);
SAME(QPT_UC);
SAME(QPT_UD);

SAME(QPS_RESET);
SAME(QPS_INIT);
SAME(QPS_RTR);
SAME(QPS_RTS);
SAME(QPS_SQD);
SAME(QPS_SQE);
SAME(QPS_ERR);

SAME(QP_STATE);
SAME(QP_CUR_STATE);
SAME_AS(QP_NOTIFY_SQ_DRAINED, QP_EN_SQD_ASYNC_NOTIFY);
SAME_AS(QP_ACCESS, QP_ACCESS_FLAGS);
SAME(QP_QKEY);
SAME_AS(QP_PATH, QP_AV);
SAME(QP_PATH_MTU);
SAME(QP_TIMEOUT);
SAME(QP_RETRY_CNT);
SAME(QP_RNR_RETRY);
SAME(QP_RQ_PSN);
SAME_AS(QP_MAX_RD_ATOMIC, QP_MAX_QP_RD_ATOMIC);
SAME(QP_MIN_RNR_TIMER);
SAME(QP_SQ_PSN);
SAME(QP_MAX_DEST_RD_ATOMIC);
SAME_AS(QP_DEST_QP_NUM, QP_DEST_QPN);

SAME(EVENT_QP_FATAL);
SAME(EVENT_QP_REQ_ERR);
SAME(EVENT_QP_ACCESS_ERR);
SAME(EVENT_COMM_EST);
SAME(EVENT_SQ_DRAINED);
SAME(EVENT_DEVICE_FATAL);
SAME(EVENT_PORT_ACTIVE);
SAME(EVENT_PORT_ERR);
SAME(EVENT_SRQ_ERR);
SAME(EVENT_SRQ_LIMIT_REACHED);
SAME(EVENT_QP_LAST_WQE_REACHED);

static_assert(RDMADEV_GRH_SIZE == sizeof(ibv_grh));
#endif

/// The names of these values, in order and a space apart.
template <class Enum>
std::string names(const char *(*name)(Enum), std::initializer_list<unsigned> values)
{
    std::string all;
    for (const unsigned value : values) {
        all += (all.empty() ? "" : " ") + std::string(name(Enum{value}));
    }
    return all;
}

constexpr std::initializer_list<unsigned> kStatuses{0,  1,  2,  4,  5,  6,  7,  8, 9,
                                                    10, 11, 12, 13, 16, 19, 20, 21};

TEST(Names, AreThoseOfTheEnumerators)
{
    EXPECT_EQ(names(rdmadev_wc_status_name, kStatuses),
              "SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR MW_BIND_ERR "
              "BAD_RESP_ERR LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR "
              "RETRY_EXC_ERR RNR_RETRY_EXC_ERR REM_ABORT_ERR FATAL_ERR RESP_TIMEOUT_ERR "
              "GENERAL_ERR");
    EXPECT_EQ(names(rdmadev_wc_opcode_name, {0, 1, 2, 3, 4, 5, 6, 32, 128, 129}),
              "SEND RDMA_WRITE RDMA_READ COMP_SWAP FETCH_ADD BIND_MW LOCAL_INV REG_MR RECV "
              "RECV_RDMA_WITH_IMM");
    EXPECT_EQ(names(rdmadev_qp_state_name, {0, 1, 2, 3, 4, 5, 6}),
              "RESET INIT RTR RTS SQD SQE ERR");
    EXPECT_EQ(names(rdmadev_event_name, {1, 2, 3, 4, 5, 8, 9, 10, 14, 15, 16}),
              "QP_FATAL QP_REQ_ERR QP_ACCESS_ERR COMM_EST SQ_DRAINED DEVICE_FATAL PORT_ACTIVE "
              "PORT_ERR SRQ_ERR SRQ_LIMIT_REACHED QP_LAST_WQE_REACHED");
    EXPECT_EQ(names(rdmadev_qp_type_name, {2, 3, 4}), "RC UC UD");
    EXPECT_EQ(names(rdmadev_cm_event_name, {1, 2, 3, 4, 5}),
              "REQUEST ESTABLISHED FAILED DISCONNECTED RESOLVED");
    EXPECT_EQ(names(rdmadev_cm_cause_name, {0, 1, 2, 3, 4, 5, 6, 7, 8}),
              "NONE LOCAL PEER LINK_DOWN NO_NEIGHBOUR NO_LISTENER REJECTED TIMED_OUT STALE");
}

TEST(Names, OfUnknownValuesAreStillText)
{
    EXPECT_NE(rdmadev_wc_status_name(rdmadev_wc_status{3}), nullptr);
    EXPECT_NE(rdmadev_wc_status_advice(rdmadev_wc_status{UINT32_MAX}), nullptr);
    EXPECT_NE(rdmadev_wc_opcode_name(rdmadev_wc_opcode{77}), nullptr);
    EXPECT_NE(rdmadev_qp_state_name(rdmadev_qp_state{7}), nullptr);
    EXPECT_NE(rdmadev_event_name(rdmadev_event_type{0}), nullptr);
    EXPECT_NE(rdmadev_qp_type_name(rdmadev_qp_type{9}), nullptr);
    EXPECT_NE(rdmadev_cm_event_name(rdmadev_cm_event_type{0}), nullptr);
    EXPECT_NE(rdmadev_cm_cause_name(rdmadev_cm_cause{99}), nullptr);
}

TEST(Names, OfCapabilitiesAreForTheLowestBitsAndNothingElse)
{
    std::string all;
    unsigned bit = 1;
    for (; const char *name = rdmadev_capability_name(rdmadev_capability{bit}); bit <<= 1U) {
        all += std::string(name) + ' ';
    }
    EXPECT_EQ(all, "ATOMIC FASTREG MW_TYPE_1 MW_TYPE_2 UC UD SRQ FEED IMMEDIATE SEND_WITH_INV "
                   "CONNECT_BY_HAND RNR_RETRY DMABUF LOSS_INJECTION CAPTURE SELECTIVE_RECOVERY "
                   "MAPPED_MEMORY ");
    for (const unsigned other : {0U, 3U, bit << 1U, 1U << 31U, UINT32_MAX}) {
        EXPECT_EQ(rdmadev_capability_name(rdmadev_capability{other}), nullptr) << other;
    }
}

TEST(Names, EveryStatusHasASentenceOfItsOwn)
{
    std::set<std::string> seen{rdmadev_wc_status_advice(rdmadev_wc_status{UINT32_MAX})};
    for (const unsigned status : kStatuses) {
        const std::string advice = rdmadev_wc_status_advice(rdmadev_wc_status{status});
        EXPECT_TRUE(advice.ends_with('.')) << advice;
        EXPECT_TRUE(seen.insert(advice).second) << advice;
    }
}

TEST(Version, IsThatOfTheProject)
{
    EXPECT_STREQ(rdmadev_version(), PROJECT_VERSION);
}

std::string reformatted(const char *text)
{
    rdmadev_gid gid{};
    std::array<char, RDMADEV_GID_STRLEN> room{};
    return rdmadev_gid_parse(text, &gid) == 0 ? rdmadev_gid_format(&gid, room.data()) : "refused";
}

TEST(Gid, AnIpv4AddressIsMappedIntoIpv6)
{
    rdmadev_gid gid{};
    ASSERT_EQ(rdmadev_gid_parse("192.0.2.1", &gid), 0);
    EXPECT_EQ(std::to_array(gid.raw),
              (std::array<uint8_t, 16>{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 192, 0, 2, 1}));
}

TEST(Gid, IsWrittenInItsShortestForm)
{
    EXPECT_EQ(reformatted("192.0.2.1"), "192.0.2.1");
    EXPECT_EQ(reformatted("::FFFF:192.0.2.1"), "192.0.2.1");
    EXPECT_EQ(reformatted("2001:0DB8:0:0:0:0:0:1"), "2001:db8::1");
    EXPECT_EQ(reformatted("2001:db8:ffff:ffff:ffff:ffff:ffff:ffff"),
              "2001:db8:ffff:ffff:ffff:ffff:ffff:ffff");
}

TEST(Gid, OtherTextIsRefusedQuotedAndChangesNothing)
{
    for (const char *text : {"", "192.0.2", "192.0.2.256", "192.0.2.1/24", "2001:db8:::1", "{}"}) {
        rdmadev_gid gid{{7}};
        EXPECT_TRUE(refused(rdmadev_gid_parse(text, &gid), EINVAL, text));
        EXPECT_EQ(gid.raw[0], 7);
    }
}

constexpr const char *kLongestAddress = "[2001:db8:ffff:ffff:ffff:ffff:ffff:ffff]:65535";

TEST(Address, IsReadWithOrWithoutAPortAndWrittenWithOne)
{
    const std::vector<std::pair<const char *, const char *>> cases{
        {"192.0.2.1:7471", "192.0.2.1:7471"},      {"192.0.2.1", "192.0.2.1:99"},
        {" 192.0.2.1:7471\r\n", "192.0.2.1:7471"}, {"[2001:DB8:0::1]:7471", "[2001:db8::1]:7471"},
        {"[2001:db8::1]", "[2001:db8::1]:99"},     {"2001:db8::1:7471", "[2001:db8::1:7471]:99"},
        {"[::ffff:192.0.2.1]:1", "192.0.2.1:1"},   {kLongestAddress, kLongestAddress},
    };
    for (const auto &[text, written] : cases) {
        rdmadev_address address{};
        std::array<char, RDMADEV_ADDRESS_STRLEN> room{};
        EXPECT_EQ(rdmadev_address_parse(text, 99, &address), 0) << rdmadev_last_error();
        EXPECT_EQ(rdmadev_address_format(&address, room.data()), room.data());
        EXPECT_STREQ(room.data(), written);
    }
}

TEST(Address, OtherTextIsRefusedWithItsFaultAndChangesNothing)
{
    const std::vector<std::pair<const char *, const char *>> cases{
        {"", ""},
        {":7471", ""},
        {"192.0.2.1:", "port"},
        {"192.0.2.1:65536", "65536"},
        {"192.0.2.1:-1", "-1"},
        {"192.0.2.1:http", "http"},
        {"192.0.2.1:1:2", "192.0.2.1:1"},
        {"192.0.2:7471", "192.0.2"},
        {"example.org:7471", "example.org"},
        {"[2001:db8::1", "2001:db8::1"},
        {"[2001:db8::1]7471", "7471"},
        {"[2001:db8::1]:", "port"},
        {"[]", ""},
        {nullptr, "NULL"},
    };
    for (const auto &[text, words] : cases) {
        rdmadev_address address{.gid = {{7}}, .port = 7};
        EXPECT_TRUE(refused(rdmadev_address_parse(text, 99, &address), EINVAL, words)) << text;
        EXPECT_TRUE(address.gid.raw[0] == 7 && address.port == 7) << text;
    }
    EXPECT_TRUE(refused(rdmadev_address_parse("192.0.2.1", 1, nullptr), EINVAL));
}

TEST(CmEvent, IsDescribedInALineOfItsOwnThatNamesThePeer)
{
    rdmadev_cm_event event{.reject_reason = UINT16_MAX};
    ASSERT_EQ(rdmadev_address_parse(kLongestAddress, 0, &event.peer), 0);
    std::set<std::string> seen;
    const auto describe = [&](rdmadev_cm_event_type type, std::initializer_list<unsigned> causes) {
        for (const unsigned cause : causes) {
            event.type = type;
            event.cause = rdmadev_cm_cause{cause};
            std::array<char, RDMADEV_CM_EVENT_STRLEN> room{};
            const std::string line = rdmadev_cm_event_format(&event, room.data());
            EXPECT_NE(line.find(kLongestAddress), std::string::npos) << line;
            EXPECT_EQ(line.find('\n'), std::string::npos) << line;
            EXPECT_LT(line.size(), room.size() - 1) << "it may be cut short: " << line;
            EXPECT_TRUE(seen.insert(line).second) << line;
        }
    };
    for (const auto type : {RDMADEV_CM_REQUEST, RDMADEV_CM_ESTABLISHED, RDMADEV_CM_RESOLVED}) {
        describe(type, {RDMADEV_CM_CAUSE_NONE});
    }
    describe(RDMADEV_CM_FAILED, {1, 3, 4, 5, 6, 7});
    describe(RDMADEV_CM_DISCONNECTED, {1, 2, 8});
}

TEST(CmEvent, IsDescribedFromItsOwnEnd)
{
    const std::vector<std::pair<rdmadev_cm_event, const char *>> cases{
        {{.type = RDMADEV_CM_FAILED, .qp_type = RDMADEV_QPT_RC}, "cannot connect"},
        {{.type = RDMADEV_CM_FAILED, .qp_type = RDMADEV_QPT_RC, .is_server = true},
         "cannot accept"},
        {{.type = RDMADEV_CM_FAILED, .qp_type = RDMADEV_QPT_UD}, "cannot look up"},
        {{.type = RDMADEV_CM_REQUEST, .qp_type = RDMADEV_QPT_UD, .is_server = true}, "lookup from"},
    };
    for (const auto &[event, start] : cases) {
        std::array<char, RDMADEV_CM_EVENT_STRLEN> room{};
        const std::string line = rdmadev_cm_event_format(&event, room.data());
        EXPECT_TRUE(line.starts_with(start)) << line;
    }
}

} // namespace
} // namespace rdmadev::test

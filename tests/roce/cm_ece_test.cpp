// SPDX-License-Identifier: BSD-3-Clause
// Agreeing on selective recovery through the connection manager's ECE fields.
#include "negotiation.hpp"

namespace rdmadev::test {
namespace {

constexpr uint32_t kOurVendor = kSelectiveAsked.vendor_id;
constexpr Ece kConnectX{0x15b3, 0x10000002};

bool is_selective(const Negotiation &n)
{
    return n.side.qp.query().selective_recovery;
}

/// Connects to a server whose REP has these fields, and returns the REQ's.
Ece ask_with_ece(Negotiation &n, const Ece &of_reply, const rdmadev_cm_param &param = {})
{
    n.connect(param);
    EXPECT_EQ(n.heard(), "REQ");
    const Ece asked = n.last.ece();
    n.say(n.message(Cm::kRep).set(of_reply));
    EXPECT_EQ(n.outcome(), "ESTABLISHED; RTU; RTS");
    return asked;
}

/// Accepts a client whose REQ has these fields, and returns the REP's.
Ece answer_with_ece(Negotiation &n, const Ece &of_request, const rdmadev_cm_param &param = {})
{
    n.listen();
    n.say(n.message(Cm::kReq).set(of_request));
    EXPECT_EQ(n.events(), "REQUEST");
    n.accept(param);
    EXPECT_EQ(n.heard(), "REP");
    return n.last.ece();
}

TEST(CmEce, AClientOffersAndIsConfirmed)
{
    Negotiation n;
    EXPECT_EQ(ask_with_ece(n, kSelectiveConfirmed), kSelectiveAsked);
    EXPECT_TRUE(is_selective(n));
}

TEST(CmEce, AServerConfirmsAnOffer)
{
    Negotiation n;
    EXPECT_EQ(answer_with_ece(n, kSelectiveAsked), kSelectiveConfirmed);
    EXPECT_TRUE(is_selective(n));
    EXPECT_EQ(n.last.private_data(), Bytes(RDMADEV_MAX_ACCEPT_DATA));
}

TEST(CmEce, NoOtherReplyConfirms)
{
    // librdmacm names the request's vendor, with its own device's options.
    for (const Ece &reply :
         {Ece{}, Ece{kOurVendor, 0}, Ece{kOurVendor, kConnectX.options},
          Ece{kOurVendor, UINT32_MAX}, kSelectiveAsked, kConnectX,
          Ece{0, kSelectiveConfirmed.options}, Ece{kOurVendor ^ 1U, kSelectiveConfirmed.options},
          Ece{kOurVendor ^ 1U << 8U, kSelectiveConfirmed.options},
          Ece{kOurVendor ^ 1U << 16U, kSelectiveConfirmed.options}}) {
        Negotiation n;
        ask_with_ece(n, reply);
        EXPECT_FALSE(is_selective(n)) << std::hex << reply.vendor_id << ' ' << reply.options;
    }
}

/// librdmacm fails a connection whose reply names a vendor other than its own.
TEST(CmEce, AnyOtherRequestGetsAReplyWithoutEce)
{
    for (const Ece &request : {Ece{}, kConnectX, Ece{kConnectX.vendor_id, kSelectiveAsked.options},
                               Ece{kOurVendor, 0}, kSelectiveConfirmed}) {
        SCOPED_TRACE(testing::Message() << std::hex << request.vendor_id << ' ' << request.options);
        Negotiation n;
        EXPECT_EQ(answer_with_ece(n, request), Ece{});
        EXPECT_FALSE(is_selective(n));
    }
}

TEST(CmEce, AnEndThatDeclinesNeitherOffersNorAgrees)
{
    rdmadev_conn_param declining = rdmadev_conn_param_default();
    declining.go_back_n = true;
    for (const auto &[settings, param] : std::vector<std::pair<Settings, rdmadev_cm_param>>{
             {{}, {.conn = &declining}},
             {{.device = ",recovery=go_back_n"}, {}},
             {{.side = {.type = RDMADEV_QPT_UC}}, {}}}) {
        Negotiation client(settings);
        EXPECT_EQ(ask_with_ece(client, kSelectiveConfirmed, param), Ece{});
        EXPECT_FALSE(is_selective(client));
        Negotiation server(settings);
        EXPECT_EQ(answer_with_ece(server, kSelectiveAsked, param), Ece{});
        EXPECT_FALSE(is_selective(server));
    }
}

TEST(CmEce, ARefusedOfferIsWithdrawnOnce)
{
    for (const bool refused_again : {false, true}) {
        Negotiation n(Stage::kReqSent);
        const Mad first = n.last;
        n.say(n.refusal(rej::kVendorOption, Answers::kReq));
        ASSERT_EQ(n.outcome(), "; REQ; INIT");
        EXPECT_NE(n.own_id, first.get(field::kLocalId));
        EXPECT_EQ(n.last,
                  Mad(first).set(Ece{}).copy(n.last, {field::kLocalId, field::kTransaction}));

        n.say(refused_again ? n.refusal(rej::kVendorOption, Answers::kReq)
                            : n.message(Cm::kRep).set(kSelectiveConfirmed));
        EXPECT_EQ(n.outcome(),
                  refused_again ? "FAILED REJECTED 35; ; INIT" : "ESTABLISHED; RTU; RTS");
        EXPECT_FALSE(is_selective(n));
    }
}

/// The verbs driver can refuse a path MTU only with the reason that is meant for options.
TEST(CmEce, TheOfferOutlastsARefusedPathMtu)
{
    Negotiation n(Stage::kReqSent);
    n.say(n.refusal(rej::kVendorOption, Answers::kReq)
              .set_private_data({std::byte{rej::kInvalidMtu}}));
    ASSERT_EQ(n.heard(), "REQ");
    EXPECT_EQ(n.last.get(req::kMtu), 4U);
    EXPECT_EQ(n.last.ece(), kSelectiveAsked);
}

TEST(CmEce, AQpThatIsUsedAgainAgreesAnew)
{
    Negotiation n;
    ask_with_ece(n, kSelectiveConfirmed);
    n.side.move_to(RDMADEV_QPS_RESET);
    ASSERT_EQ(n.heard(), "DREQ");
    n.say(Cm::kDrep);
    ++n.peer_id;
    ask_with_ece(n, {});
    EXPECT_FALSE(is_selective(n));
}

} // namespace
} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
// A real device takes the place of one host in a capture of two others. What it should make of
// their messages is worked out from the rest of the capture.
#include "negotiation.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <pcap/pcap.h>

#include <algorithm>
#include <filesystem>

namespace rdmadev::test {
namespace {

namespace fs = std::filesystem;

/// The RoCEv2 frames of one file.
class Capture {
public:
    explicit Capture(const fs::path &file) : name(file.filename())
    {
        std::array<char, PCAP_ERRBUF_SIZE> error{};
        const std::unique_ptr<pcap_t, void (*)(pcap_t *)> pcap(
            pcap_open_offline(file.c_str(), error.data()), pcap_close);
        const auto take = [](u_char *self, const pcap_pkthdr *header, const u_char *data) {
            reinterpret_cast<Capture *>(self)->add(std::as_bytes(std::span(data, header->caplen)));
        };
        if (!pcap || pcap_loop(pcap.get(), -1, take, reinterpret_cast<u_char *>(this)) != 0) {
            throw std::runtime_error(fmt::format("cannot read {}: {}", name, error.data()));
        }
    }

    /// The first message of a kind, or null.
    [[nodiscard]] const Frame *find(Cm kind) const
    {
        const auto found = std::ranges::find_if(
            frames, [kind](const Frame &frame) { return frame.mad && frame.mad->kind() == kind; });
        return found == frames.end() ? nullptr : &*found;
    }

    /// The first request on a connection, or datagram, from a host.
    [[nodiscard]] const Packet &first_data_from(const Address &host) const
    {
        for (const Frame &frame : frames) {
            if (frame.packet && !frame.mad && !frame.packet->is_response() &&
                frame.packet->from == host) {
                return *frame.packet;
            }
        }
        throw std::runtime_error("one end sends no data");
    }

    std::string name;
    std::vector<Frame> frames;

private:
    void add(std::span<const std::byte> bytes)
    {
        const Layout at(bytes);
        if (at.protocol == IPPROTO_UDP && Reader(bytes, at.upper + 2).number(2) == 4791) {
            const auto packet = decode_packet(bytes);
            frames.push_back({.bytes = {bytes.begin(), bytes.end()},
                              .packet = packet,
                              .mad = packet ? Mad::in(*packet) : std::nullopt});
        }
    }
};

/// The parameter is the variable in which Meson names a folder.
class Captures : public testing::TestWithParam<const char *> {
protected:
    void SetUp() override
    {
        const char *folder = std::getenv(GetParam()); // NOLINT(concurrency-mt-unsafe): none is set.
        if (folder == nullptr || *folder == '\0') {
            ASSERT_FALSE(is_ours()) << "run this through Meson, or set " << GetParam();
            GTEST_SKIP() << "no folder was given (devtools/test --captures, or Meson's -Dcaptures)";
        }
        for (const auto &entry : fs::directory_iterator(folder)) {
            if (entry.path().extension() == ".pcap" || entry.path().extension() == ".pcapng") {
                all.emplace_back(entry.path());
            }
        }
    }

    static bool is_ours() { return std::string_view(GetParam()) == "RDMADEV_CAPTURES"; }

    /// Replays each capture that has both kinds of message.
    void for_each(Cm question, Cm answer,
                  void (*replay)(const Capture &, const Frame &, const Frame &)) const
    {
        int count = 0;
        for (const Capture &capture : all) {
            if (capture.find(question) != nullptr && capture.find(answer) != nullptr) {
                SCOPED_TRACE(capture.name);
                replay(capture, *capture.find(question), *capture.find(answer));
                ++count;
            }
        }
        RecordProperty("exchanges", count);
        if (count == 0) {
            ASSERT_FALSE(is_ours());
            GTEST_SKIP() << "no capture has such an exchange";
        }
    }

    std::vector<Capture> all;
};

INSTANTIATE_TEST_SUITE_P(SoftRoce, Captures, testing::Values("RDMADEV_CAPTURES"));
INSTANTIATE_TEST_SUITE_P(Further, Captures, testing::Values("RDMADEV_FURTHER_CAPTURES"));

/// For a device in the place of a packet's receiver.
Settings receiving(const Packet &packet, rdmadev_qp_type type = RDMADEV_QPT_RC)
{
    return {.subnet = {.own = packet.to, .peer = packet.from}, .side = {.type = type}};
}

/// Byte for byte, which an encoded Packet need not be.
void replay(Negotiation &n, const Frame &frame)
{
    n.net.inject(frame.bytes);
    n.net.settle();
}

uint16_t port_in(const Mad &request)
{
    return static_cast<uint16_t>(
        request.get(request.kind() == Cm::kReq ? req::kService : sidr_req::kService));
}

/// A captured message, with the only two things changed that the device chose itself.
Packet readdressed(const Frame &frame, const Negotiation &n)
{
    const Field id = frame.mad->kind() == Cm::kSidrRep ? field::kLocalId : field::kRemoteId;
    Mad mad = *frame.mad;
    mad.set(id, n.own_id).set(field::kTransaction, n.transaction);
    Packet packet = *frame.packet;
    packet.payload = mad.packet({}, {}).payload;
    return packet;
}

/// The device's next message must be the captured one, except where each end has its own say.
void expect_like(Negotiation &n, const Frame &captured, std::initializer_list<Field> own_say)
{
    ASSERT_EQ(n.heard(), captured.mad->summary());
    EXPECT_EQ(n.last, Mad(*captured.mad).copy(n.last, own_say));
    EXPECT_EQ(n.net.log.back().packet->from, captured.packet->from);
    EXPECT_EQ(n.net.log.back().packet->to, captured.packet->to);
}

void expect_request(Negotiation &n, const Frame &request)
{
    ASSERT_EQ(n.events(), "REQUEST");
    EXPECT_EQ(to_ip(n.event.peer.gid), request.packet->from.ip);
    EXPECT_EQ(n.event.peer.port, request.mad->get(IpHeader(request.mad->kind()).source_port));
    EXPECT_EQ(n.event.qp_type, n.settings.side.type);
    EXPECT_EQ(private_data(n.event), request.mad->private_data());
}

/// The device must send as the host that it stands for did, and take what that host was sent.
void expect_data_like(Negotiation &n, const Capture &capture, uint32_t own_captured_psn)
{
    const Packet &sent = capture.first_data_from(n.settings.subnet.own);
    Packet received = capture.first_data_from(n.settings.subnet.peer);
    const rdmadev_qp_attr qp = n.side.qp.query();
    EXPECT_EQ(qp.dest_qp_num, sent.dest_qp);
    EXPECT_EQ(n.event.qp_num, sent.dest_qp);
    EXPECT_EQ(qp.sq_psn, sent.psn);
    EXPECT_EQ(qp.path_mtu, 128U << capture.find(Cm::kReq)->mad->get(req::kMtu));
    for (const Frame &frame : capture.frames) {
        EXPECT_TRUE(frame.mad || frame.packet->payload.size() <= qp.path_mtu);
    }
    n.side.post(wr::send({}));
    const Packet ours = n.net.sent(&Frame::packet).back();
    EXPECT_EQ(std::tuple(ours.to, ours.dest_qp, ours.psn),
              std::tuple(sent.to, sent.dest_qp, sent.psn));

    // The PSN that an end announces is the one that it expects, there as here.
    EXPECT_EQ(received.psn, own_captured_psn);
    received.psn = qp.rq_psn;
    received.dest_qp = n.side.qp.num();
    n.side.post_recv(n.side.memory.sge());
    n.deliver(received);
    EXPECT_EQ(n.side.next_recv().byte_len, received.payload.size());
}

/// Plays the DREQ and DREP from the device's side.
void expect_parting_like(Negotiation &n, const Capture &capture)
{
    const Frame *request = capture.find(Cm::kDreq);
    const Frame *reply = capture.find(Cm::kDrep);
    ASSERT_TRUE(request != nullptr && reply != nullptr);
    if (request->packet->from == n.settings.subnet.own) {
        n.side.qp.disconnect();
        expect_like(n, *request, {field::kTransaction, field::kLocalId});
        n.transaction = n.last.get(field::kTransaction);
        n.deliver(readdressed(*reply, n));
        EXPECT_EQ(n.events(), "DISCONNECTED LOCAL");
    } else {
        Mad mad = *request->mad;
        n.say(mad.set(field::kRemoteId, n.own_id).set(dreq::kRemoteQp, n.side.qp.num()));
        EXPECT_EQ(n.events(), "DISCONNECTED PEER");
        expect_like(n, *reply, {field::kLocalId});
    }
    EXPECT_EQ(n.last.get(field::kLocalId), n.own_id);
}

/// Connects with the choices that the captured application made.
void connect_like(Negotiation &n, const Frame &request)
{
    const Mad &mad = *request.mad;
    const auto byte = [&](Field field) { return static_cast<uint8_t>(mad.get(field)); };
    const rdmadev_conn_param conn{.timeout = byte(req::kAckTimeout),
                                  .retry_cnt = byte(req::kRetryCount),
                                  .rnr_retry = byte(req::kRnrRetryCount),
                                  .go_back_n = true};
    n.side.qp.connect(address_of(request.packet->to, port_in(mad)),
                      carrying(mad.private_data(), {.conn = &conn,
                                                    .max_rd_atomic = byte(req::kInitiatorDepth),
                                                    .mtu = 128U << byte(req::kMtu)}));
    expect_like(n, request,
                {field::kTransaction, field::kLocalId, req::kGuid, req::kQp, req::kPsn,
                 req::kFlowLabel, req::kRate, req::kRemoteCmTimeout, req::kLocalCmTimeout,
                 IpHeader(Cm::kReq).source_port});
    EXPECT_EQ(n.last.get(req::kQp), n.side.qp.num());
    EXPECT_NE(n.last.get(req::kGuid), 0U);
}

TEST_P(Captures, EveryFramePassesTheFilterAndTheIcrc)
{
    size_t count = 0;
    for (const Capture &capture : all) {
        SCOPED_TRACE(capture.name);
        Network net;
        net.rule = [](const Frame &) { return Fate(); };
        std::list<Node> nodes;
        for (const Frame &frame : capture.frames) {
            ASSERT_TRUE(frame.packet) << "the tests' codec refuses a frame";
            const auto is_receiver = [&](const Node &node) {
                return node.station.address == frame.packet->to;
            };
            const auto found = std::ranges::find_if(nodes, is_receiver);
            Node &node = found != nodes.end() ? *found : nodes.emplace_back(net, frame.packet->to);

            const uint64_t errors = node.count("rx_icrc_errors");
            // Only what passes the filter has its ICRC checked.
            Bytes damaged = encode(*frame.packet);
            damaged.back() ^= std::byte{1};
            node.station.take(frame.bytes);
            node.station.take(damaged);
            net.settle();
            ASSERT_EQ(node.count("rx_malformed"), 0U) << *frame.packet;
            ASSERT_EQ(node.count("rx_icrc_errors"), errors + 1) << *frame.packet;
            ++count;
        }
    }
    EXPECT_GT(count, 0U);
    RecordProperty("frames", static_cast<int>(count));
}

TEST_P(Captures, AsTheServer)
{
    for_each(Cm::kReq, Cm::kRep,
             [](const Capture &capture, const Frame &request, const Frame &reply) {
                 Negotiation n(receiving(*request.packet));
                 n.listen(port_in(*request.mad));
                 replay(n, request);
                 expect_request(n, request);
                 EXPECT_EQ(n.event.qp_num, capture.first_data_from(request.packet->to).dest_qp);

                 rdmadev_conn_param conn = rdmadev_conn_param_default();
                 conn.rnr_retry = static_cast<uint8_t>(reply.mad->get(rep::kRnrRetryCount));
                 n.accept(carrying(reply.mad->private_data(), {.conn = &conn}));
                 expect_like(n, reply,
                             {field::kLocalId, rep::kQp, rep::kPsn, rep::kGuid, rep::kAckDelay,
                              rep::kFailover});
                 EXPECT_EQ(n.last.get(rep::kQp), n.side.qp.num());
                 EXPECT_EQ(n.last.get(rep::kPsn), n.side.qp.query().rq_psn);

                 n.deliver(readdressed(*capture.find(Cm::kRtu), n));
                 ASSERT_EQ(n.events(), "ESTABLISHED");
                 expect_data_like(n, capture, static_cast<uint32_t>(reply.mad->get(rep::kPsn)));
                 expect_parting_like(n, capture);
             });
}

TEST_P(Captures, AsTheClient)
{
    for_each(Cm::kReq, Cm::kRep,
             [](const Capture &capture, const Frame &request, const Frame &reply) {
                 Negotiation n(receiving(*reply.packet));
                 connect_like(n, request);
                 const uint64_t announced = n.last.get(req::kPsn);
                 n.deliver(readdressed(reply, n));
                 ASSERT_EQ(n.events(), "ESTABLISHED");
                 EXPECT_EQ(private_data(n.event), reply.mad->private_data());
                 EXPECT_EQ(n.side.qp.query().rq_psn, announced);
                 expect_like(n, *capture.find(Cm::kRtu), {field::kTransaction, field::kLocalId});
                 EXPECT_EQ(n.last.get(field::kTransaction), n.transaction);
                 EXPECT_EQ(n.last.get(field::kLocalId), n.own_id);

                 expect_data_like(n, capture, static_cast<uint32_t>(request.mad->get(req::kPsn)));
                 expect_parting_like(n, capture);
             });
}

TEST_P(Captures, RefusingAndRefused)
{
    for_each(Cm::kReq, Cm::kRej, [](const Capture &, const Frame &request, const Frame &refusal) {
        const bool listening = refusal.mad->get(rej::kReason) != rej::kInvalidService;
        Negotiation server(receiving(*request.packet));
        server.listen(listening ? port_in(*request.mad) : 0);
        replay(server, request);
        if (listening) {
            expect_request(server, request);
            server.reject(refusal.mad->private_data());
        }
        expect_like(server, refusal, {field::kLocalId});

        Negotiation client(receiving(*refusal.packet));
        connect_like(client, request);
        client.deliver(readdressed(refusal, client));
        EXPECT_EQ(client.events(), listening ? "FAILED REJECTED 28" : "FAILED NO_LISTENER");
        EXPECT_EQ(client.event.reject_reason, refusal.mad->get(rej::kReason));
        EXPECT_EQ(private_data(client.event), refusal.mad->private_data());
    });
}

TEST_P(Captures, LookingUpAndLookedUp)
{
    for_each(
        Cm::kSidrReq, Cm::kSidrRep,
        [](const Capture &capture, const Frame &request, const Frame &reply) {
            const Packet &datagram = capture.first_data_from(request.packet->from);
            Negotiation server(receiving(*request.packet, RDMADEV_QPT_UD));
            server.side.qp.enable(datagram.qkey);
            server.listen(port_in(*request.mad));
            replay(server, request);
            expect_request(server, request);
            server.accept();
            expect_like(server, reply, {sidr_rep::kQp});
            EXPECT_EQ(server.last.get(sidr_rep::kQp), server.side.qp.num());

            Negotiation client(receiving(*reply.packet));
            const rdmadev_address service = address_of(request.packet->to, port_in(*request.mad));
            check(rdmadev_lookup(client.node.host.worker, &service, nullptr));
            expect_like(client, request,
                        {field::kTransaction, field::kLocalId, IpHeader(Cm::kSidrReq).source_port});
            client.deliver(readdressed(reply, client));
            ASSERT_EQ(client.events(), "RESOLVED");
            EXPECT_EQ(client.event.qp_num, datagram.dest_qp);
            EXPECT_EQ(client.event.qkey, datagram.qkey);
        });
}

/// Soft-RoCE's payloads count up, modulo 251.
bool counts_up(std::span<const std::byte> bytes)
{
    return std::ranges::all_of(bytes, [index = 0U](std::byte byte) mutable {
        return byte == static_cast<std::byte>(index++ % 251);
    });
}

/// Plays the packets of one transport to a QP, with its number and keys in place of the captured.
/// Returns the receives, as "13, 14 with 1020304".
std::string play_to_qp(const char *file, rdmadev_qp_type type)
{
    const char *folder = std::getenv("RDMADEV_CAPTURES"); // NOLINT(concurrency-mt-unsafe)
    const Capture capture(fs::path(folder != nullptr ? folder : ".") / file);
    const bool ud = type == RDMADEV_QPT_UD;
    Settings settings = receiving(*capture.frames.at(0).packet, type);
    settings.mtu = 1024;
    settings.peer_psn = capture.frames[0].packet->psn;
    Dialogue d(settings);
    const Buffer written(d.node.host.pd, 4096);
    if (ud) {
        d.side.qp.modify({.qkey = 0x11111111}, RDMADEV_QP_QKEY);
    }
    std::string list;
    for (const Frame &frame : capture.frames) {
        Packet packet = *frame.packet;
        packet.dest_qp = d.side.qp.num();
        packet.va = written.addr();
        packet.rkey = written.remote().rkey;
        d.side.post_recv(d.memory.sge());
        d.deliver(encode(packet));
        for (const rdmadev_wc &wc : poll_all(d.side.recv_cq)) {
            const size_t header = ud ? RDMADEV_GRH_SIZE : 0;
            const Buffer &target = wc.opcode == RDMADEV_WC_RECV ? d.memory : written;
            EXPECT_TRUE(counts_up(target.bytes(header, wc.byte_len - header))) << wc;
            EXPECT_EQ(wc.src_qp, packet.source_qp);
            const bool immediate = (wc.flags & RDMADEV_WC_WITH_IMM) != 0;
            append(list, std::to_string(wc.byte_len - header) +
                             (immediate ? fmt::format(" with {:x}", wc.imm_data) : ""));
        }
    }
    EXPECT_TRUE(ud || counts_up(written.bytes(0, 2501)));
    return list;
}

TEST(SoftRoce, UcAndUdMessagesArrive)
{
    EXPECT_EQ(play_to_qp("uc-send-write.pcap", RDMADEV_QPT_UC), "13, 2501, 13 with 1020304");
    EXPECT_EQ(play_to_qp("ud-send.pcap", RDMADEV_QPT_UD), "13, 1024, 14 with 1020304");
    EXPECT_EQ(play_to_qp("ipv6.pcap", RDMADEV_QPT_UD), "13");
}

TEST_P(Captures, ANicsCongestionNotificationSlowsItsQp)
{
    int count = 0;
    for (const Capture &capture : all) {
        for (const Frame &frame : capture.frames) {
            if (!frame.packet || frame.packet->op != Op::kCnp) {
                continue;
            }
            Dialogue d({.congestion_control = true,
                        .subnet = {.own = frame.packet->to, .peer = frame.packet->from}});
            Packet theirs = *frame.packet;
            theirs.dest_qp = d.side.qp.num(); // The one field that cannot be arranged to fit.
            d.deliver(encode(theirs));
            EXPECT_EQ(d.node.count("rp_cnp_handled"), 1U);

            Packet marked = pkt::write_only(0, d.memory.remote(), 8);
            marked.tos = 3;
            d.say(marked);
            const Packet ours = d.net.sent(&Frame::packet).at(0);
            const auto bth = [](const Packet &of) {
                return std::tie(of.op, of.solicited, of.mig_req, of.pkey, of.congestion, of.ack_req,
                                of.psn, of.payload);
            };
            EXPECT_EQ(bth(ours), bth(theirs));
            ++count;
        }
    }
    if (count == 0) {
        GTEST_SKIP() << "no capture has a congestion notification";
    }
}

} // namespace
} // namespace rdmadev::test

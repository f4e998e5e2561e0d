// SPDX-License-Identifier: BSD-3-Clause
// Dumps, captures and mlx5's counters, on the scripted network.
#include "roce/scenes.hpp"
#include "support/log_capture.hpp"

#include <pcap/pcap.h>
#include <rte_log.h>
#include <rte_mbuf.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>

namespace rdmadev::test {
namespace {

testing::AssertionResult says(const std::string &text, const std::string &part)
{
    return testing::AssertionResult(text.find(part) != std::string::npos) << text;
}

std::string dump_of(rdmadev_qp *qp)
{
    std::array<char, 4096> text{};
    const std::unique_ptr<FILE, int (*)(FILE *)> file{fmemopen(text.data(), text.size(), "w"),
                                                      fclose};
    check(rdmadev_qp_dump(file.get(), qp));
    static_cast<void>(fflush(file.get()));
    return text.data();
}

/// Such as "link, ack".
std::string reasons(const Side &side)
{
    std::string list;
    std::istringstream lines{dump_of(side.qp)};
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with("QP ") || line.starts_with("  and for ")) {
            const std::string rest = line.substr(line.find(" for ") + 5);
            append(list, rest.substr(0, rest.find(':')));
        }
    }
    return list;
}

/// The same once the device has done all that it can.
std::string settled(Dialogue &d)
{
    d.net.settle();
    return reasons(d.side);
}

TEST(Dump, OfAnIdleQpWaitsForNothingAndDescribesIt)
{
    Dialogue d;
    d.side.post_recv(d.memory.sge());
    EXPECT_EQ(settled(d), "nothing");
    for (const char *part : {"RTS", "QP 0xabcdef at 192.0.2.2", "1 posted", "recv_requests"}) {
        EXPECT_TRUE(says(dump_of(d.side.qp), part));
    }
    EXPECT_EQ(rdmadev_qp_dump(nullptr, d.side.qp), -EINVAL);
    EXPECT_EQ(rdmadev_qp_dump(stdout, nullptr), -EINVAL);
}

TEST(Dump, FollowsTheStates)
{
    Dialogue d;
    Side side(d.node.host);
    EXPECT_EQ(reasons(side), "connection");
    connect_to(side, kPeer, kPeerQp, {}, RDMADEV_QPS_RTR);
    EXPECT_EQ(reasons(side), "rts");

    d.side.move_to(RDMADEV_QPS_SQD);
    d.side.post(d.send(8));
    EXPECT_EQ(settled(d), "rts");
    EXPECT_TRUE(says(dump_of(d.side.qp), "SQD"));
    d.side.move_to(RDMADEV_QPS_RTS);
    d.side.next_send();
    EXPECT_TRUE(says(dump_of(d.side.qp), "waits for reset: it is in ERR after RETRY_EXC_ERR,"));

    d.side.move_to(RDMADEV_QPS_RESET);
    connect_to(d.side, kPeer, kPeerQp, {});
    d.side.qp.drain();
    EXPECT_TRUE(says(dump_of(d.side.qp), "it is in ERR, and"));
}

TEST(Dump, FollowsTheConnectionManager)
{
    Network net;
    Node own(net, kOwn);
    Side client(own.host);
    client.qp.connect({to_gid(kPeer.ip), 7471});
    net.settle();
    EXPECT_EQ(reasons(client), "arp, connection");

    Node peer(net, kPeer);
    Side server(peer.host);
    const Listener listener(peer.host.worker, {.port = 7471});
    rdmadev_request *request = peer.host.next_cm_event().request;
    EXPECT_EQ(reasons(client), "connection");
    EXPECT_TRUE(says(dump_of(client.qp), "ms left to accept or reject it"));
    server.qp.accept(request);
    net.settle();
    EXPECT_TRUE(says(dump_of(client.qp), "rdmadev_cm_poll() is next"));
    EXPECT_TRUE(says(dump_of(server.qp), "confirm that it is connected"));
    own.host.next_cm_event();
    net.settle();
    EXPECT_EQ(reasons(client) + reasons(server), "nothingnothing");
}

TEST(Dump, NamesTheNextHopThatDoesNotAnswer)
{
    Dialogue d({.arp = true});
    d.side.post(d.send(8));
    EXPECT_EQ(settled(d), "arp");

    Side datagrams(d.node.host, {.type = RDMADEV_QPT_UD});
    datagrams.qp.enable();
    const Ah handle(d.node.host.worker, d.node.host.pd, {to_gid(kStranger.ip)});
    datagrams.post(wr::send({}).to(handle, 5));
    d.net.settle();
    EXPECT_TRUE(says(dump_of(datagrams.qp), "waits for arp: its next hop, 192.0.2.3,"));
}

TEST(Dump, CountsDownTheRetriesForAnAckAndBlamesTheLinkFirst)
{
    Dialogue d({.own_psn = 0x100});
    d.side.post({d.write(8).id(1), d.write(8).id(2)});
    d.say(pkt::ack(0));
    EXPECT_TRUE(
        says(dump_of(d.side.qp), "ack: no ACK of PSN 0x101 of request 2 yet; retries left: 7"));
    d.net.run_for(kTimeout * 5 / 2);
    EXPECT_TRUE(says(dump_of(d.side.qp), "retries left: 5"));
    d.node.station.set_link(false);
    EXPECT_EQ(settled(d), "link, ack");
}

TEST(Dump, ShowsAMissingReceiveAtBothEndsUntilOneIsPosted)
{
    Couple c;
    c.own.post(wr::send({}));
    c.net.run_for(1ms);
    EXPECT_TRUE(reasons(c.own).starts_with("rnr"));
    EXPECT_EQ(reasons(c.peer), "receive");
    c.peer.post_recv({});
    c.net.run_for(1ms);
    EXPECT_EQ(reasons(c.own) + reasons(c.peer), "nothingnothing");
}

TEST(Dump, KeepsBlamingThePeerWhileARetryIsOnItsWay)
{
    Dialogue d({.rnr_retry = 3});
    d.side.post(d.send(8));
    d.say(pkt::ack(0, kRnrNak + 1));
    EXPECT_EQ(settled(d), "rnr");
    EXPECT_TRUE(says(dump_of(d.side.qp), "retries left: 2"));
    d.net.run_for(1ms);
    EXPECT_EQ(settled(d), "rnr, ack");
    d.net.run_for(kTimeout * 3 / 2);
    EXPECT_EQ(settled(d), "ack");
}

TEST(Dump, TellsTheLimitsOfARequesterApart)
{
    Dialogue limited({.rd_atomic = 1});
    limited.side.post({limited.read(8), limited.read(8)});
    EXPECT_EQ(settled(limited), "read_limit, ack");

    Dialogue fenced;
    fenced.side.post({fenced.read(8), fenced.write(8).fenced()});
    EXPECT_EQ(settled(fenced), "fence, ack");

    Dialogue narrow({.device = ",window=4"});
    narrow.side.post(narrow.write(5 * kMtu));
    EXPECT_EQ(settled(narrow), "window, ack");
}

TEST(Dump, ShowsAFullCqUntilItIsPolled)
{
    Dialogue d({.side = {.cq_size = 1}});
    d.side.post({d.write(8), d.write(8)});
    d.say(pkt::ack(1));
    EXPECT_TRUE(says(dump_of(d.side.qp), "waits for cq: its send CQ is full"));
    d.sends();
    EXPECT_EQ(settled(d), "nothing");

    d.side.post_recv({});
    d.side.post_recv({});
    d.say({pkt::data(Op::kSendOnly, 0, 0), pkt::data(Op::kSendOnly, 1, 0)});
    EXPECT_TRUE(says(dump_of(d.side.qp), "waits for cq: its receive CQ is full"));
}

TEST(Dump, ShowsAnEmptyPoolAndAFullPort)
{
    Dialogue d;
    auto hoard = take_all(d.node.packets);
    d.side.post(d.write(8));
    EXPECT_EQ(settled(d), "mbufs");
    d.node.station.tx_budget = 0;
    hoard.clear();
    EXPECT_EQ(settled(d), "tx_queue, ack");
    d.node.station.tx_budget = Station::kUnlimited;
    EXPECT_EQ(settled(d), "ack");
}

TEST(Dump, ShowsAWorkerThatNobodyPolls)
{
    Dialogue d;
    d.side.post(d.write(8));
    EXPECT_TRUE(says(dump_of(d.side.qp), "waits for poll: it needs rdmadev_worker_poll() to send"));
    d.net.settle();
    const auto polled = std::exchange(d.node.station.polled, {});
    d.net.run_for(1s);
    EXPECT_EQ(reasons(d.side), "poll, ack");
    d.node.station.polled = polled;
}

TEST(PortCounters, CountPacketsAndWordsFromTheIpHeaderOn)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Couple c({.subnet = subnet, .mtu = 1024});
        c.peer_node.station.rx_segment = 600;
        c.own.complete(wr::write(c.own.memory.sge(0, 2049), c.peer.memory.remote()));
        const uint64_t headers = (subnet.own.ip.is_v4() ? 20 : 40) + 8 + 12 + 4;
        const uint64_t words = (3 * headers + 16 + 2052) / 4;
        EXPECT_EQ(c.own_node.count("port_xmit_packets"), 3U);
        EXPECT_EQ(c.own_node.count("port_xmit_data"), words);
        EXPECT_EQ(c.peer_node.count("port_rcv_packets"), 3U);
        EXPECT_EQ(c.peer_node.count("port_rcv_data"), words);
    }
}

TEST(PortCounters, CountBadPacketsAndCongestionNotices)
{
    Dialogue d;
    Bytes frame = encode(d.addressed(pkt::data(Op::kSendOnly, 0, 16)));
    frame.back() ^= std::byte{1};
    d.deliver(frame);
    patch(frame, kBthOffset, 1, 0x81);
    seal(frame);
    d.deliver(frame);
    for (const char *name : {"rx_icrc_encapsulated", "port_rcv_errors", "rp_cnp_ignored"}) {
        EXPECT_EQ(d.node.count(name), 1U) << name;
    }
}

TEST(FailureCounters, NameTheCauseAtEachEnd)
{
    const auto expect_once = [](const Node &node, const char *name) {
        EXPECT_EQ(node.count(name), 1U) << name;
    };
    Couple access;
    access.peer.post_recv({});
    access.own.post({wr::write(access.own.memory.sge(0, 8), {}), wr::send({})});
    access.net.run_for(1ms);
    expect_once(access.own_node, "req_remote_access_errors");
    expect_once(access.own_node, "req_cqe_flush_error");
    expect_once(access.peer_node, "resp_remote_access_errors");
    expect_once(access.peer_node, "resp_cqe_flush_error");

    Couple length;
    length.peer.post_recv({});
    length.own.run(wr::send(length.own.memory.sge(0, 8)));
    expect_once(length.own_node, "req_remote_invalid_request");
    expect_once(length.peer_node, "resp_local_length_error");

    Couple unready({.rnr_retry = 0});
    unready.own.run(wr::send({}));
    expect_once(unready.own_node, "req_rnr_retries_exceeded");

    Dialogue silent;
    silent.side.run(silent.send(8));
    expect_once(silent.node, "req_transport_retries_exceeded");
}

class Capturing : public testing::Test {
protected:
    void TearDown() override { std::filesystem::remove(path); }

    /// Fails the test unless the file ends with a whole packet.
    std::vector<Bytes> frames()
    {
        std::array<char, PCAP_ERRBUF_SIZE> error{};
        const std::unique_ptr<pcap_t, void (*)(pcap_t *)> file{
            pcap_open_offline_with_tstamp_precision(path.c_str(), PCAP_TSTAMP_PRECISION_NANO,
                                                    error.data()),
            pcap_close};
        if (!file) {
            throw std::runtime_error(error.data());
        }
        std::vector<Bytes> all;
        pcap_pkthdr *header = nullptr;
        const u_char *data = nullptr;
        int result = 0;
        while ((result = pcap_next_ex(file.get(), &header, &data)) == 1) {
            const auto bytes = std::as_bytes(std::span{data, header->caplen});
            all.emplace_back(bytes.begin(), bytes.end());
            last = *header;
        }
        EXPECT_EQ(result, PCAP_ERROR_BREAK) << pcap_geterr(file.get());
        return all;
    }

    static std::vector<Bytes> on_wire(const Network &net)
    {
        std::vector<Bytes> all;
        all.reserve(net.log.size());
        for (const Frame &frame : net.log) {
            all.push_back(frame.bytes);
        }
        return all;
    }

    const std::string path = testing::TempDir() + "rdmadev-capture-" + std::to_string(getpid());
    pcap_pkthdr last{};
};

TEST_F(Capturing, HoldsTheWireAsItWasWhateverThePortMadeOfIt)
{
    Couple c({.device = ",vlan=7"});
    c.own_node.station.strips_tags = true;
    c.own_node.station.rx_segment = 70;
    const auto before = std::chrono::system_clock::now();
    Capture capture(c.own_node.host.device, path.c_str());
    c.own.complete(wr::read(c.own.memory.sge(0, 3 * kMtu), c.peer.memory.remote()));

    EXPECT_EQ(frames(), on_wire(c.net)); // Even before it is stopped.
    const auto time = std::chrono::seconds{last.ts.tv_sec} + Nanos{last.ts.tv_usec};
    EXPECT_GE(time, before.time_since_epoch());
    EXPECT_LE(time, std::chrono::system_clock::now().time_since_epoch());
    const rdmadev_capture_stats stats = capture.stop();
    c.own.complete(wr::write({}, {}));
    EXPECT_EQ(stats.packets, 4U);
    EXPECT_EQ(stats.file_size, std::filesystem::file_size(path));
}

TEST_F(Capturing, HoldsEachPacketOnceThoughWorkersPassItOn)
{
    Couple c;
    const Capture capture(c.own_node.host.device, path.c_str());
    Side guest(c.own_node.add_worker({RDMADEV_NO_QUEUE, RDMADEV_NO_QUEUE}));
    Side peer(c.peer_node.host);
    connect_both(guest, peer, {});
    guest.complete(wr::write({}, {}));
    EXPECT_EQ(c.own_node.count("tx_relayed") + c.own_node.count("handed_off"), 2U);
    EXPECT_EQ(frames(), on_wire(c.net));
}

TEST_F(Capturing, HoldsADevicesPacketsToItselfOnce)
{
    for (const bool through_port : {false, true}) {
        Network net;
        Node node(net, kOwn, through_port ? ",loopback=port" : "");
        net.rule = [&](const Frame &frame) {
            node.station.take(frame.bytes);
            return Fate{};
        };
        Side side(node.host);
        connect_to(side, kOwn, side.qp.num(), {.own_psn = 0, .peer_psn = 0});
        const Capture capture(node.host.device, path.c_str());
        side.complete(wr::write({}, {}));
        EXPECT_EQ(frames().size(), 2U);
        EXPECT_EQ(net.log.size(), through_port ? 2U : 0U);
    }
}

TEST_F(Capturing, LeavesOutAPipelinesOwnTrafficAndWhatIsLostBeforeItIsSent)
{
    Dialogue d;
    const Capture capture(d.node.host.device, path.c_str());
    d.node.host.worker.inject_loss({.tx = 1});
    const Bytes ours = encode(d.addressed(pkt::write_only(0, d.memory.remote(), 8)));
    const Bytes arp = encode(Arp{.sender = kPeer, .target = kStranger});
    Bytes foreign = ours;
    patch(foreign, kUdpOffset + 2, 2, 53);
    std::array burst{to_chain(d.net.rx_pool, foreign).release(),
                     to_chain(d.net.rx_pool, ours).release(),
                     to_chain(d.net.rx_pool, arp).release()};
    for (rte_mbuf *left : d.node.host.worker.feed(burst)) {
        rte_pktmbuf_free(left);
    }
    EXPECT_EQ(d.node.count("injected_drops"), 1U);
    EXPECT_EQ(frames(), (std::vector{ours, arp}));
}

TEST_F(Capturing, KeepsToItsSnapLengthAndLimit)
{
    constexpr uint64_t kThreePackets = 24 + 3 * (16 + 60);
    Dialogue d;
    Capture capture(d.node.host.device, path.c_str(), {60, kThreePackets});
    d.side.post(d.send(5 * kMtu));
    d.net.settle();
    const rdmadev_capture_stats stats = capture.stop();
    EXPECT_EQ(std::tuple(stats.packets, stats.missed, stats.file_size, stats.error),
              std::tuple(3U, 2U, kThreePackets, 0));
    EXPECT_EQ(frames().size(), 3U);
    EXPECT_EQ(last.len, d.net.log[2].bytes.size());
}

TEST_F(Capturing, ThatRunsOutOfRoomKeepsWholePacketsAndSaysSo)
{
    Couple c;
    const LogCapture log;
    rdmadev_device *device = c.own_node.host.device;
    check(rdmadev_capture_start(device, path.c_str(), nullptr));
    c.own.complete(wr::write({}, {}));

    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit tight{1000, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    c.own.complete(wr::write(c.own.memory.sge(0, 8 * kMtu), c.peer.memory.remote()));
    setrlimit(RLIMIT_FSIZE, &usual);
    static_cast<void>(std::signal(SIGXFSZ, handler));

    rdmadev_capture_stats stats{};
    EXPECT_EQ(rdmadev_capture_stop(device, &stats), -EFBIG);
    EXPECT_TRUE(says(rdmadev_last_error(), "has 2 packets and lacks the last 9: File too large"));
    EXPECT_TRUE(says(log.text(RTE_LOG_WARNING), "ends after 2 packets: File too large"));
    EXPECT_EQ(stats.missed, 9U);
    EXPECT_EQ(frames().size(), 2U);
    EXPECT_EQ(rdmadev_capture_stop(device, nullptr), -ESRCH);
}

TEST_F(Capturing, RefusesWhatItCannotDoAndChangesNothing)
{
    Couple c;
    rdmadev_device *other = c.peer_node.host.device;
    const auto start = [other](const char *file, rdmadev_capture_attr attr = {}) {
        return rdmadev_capture_start(other, file, &attr);
    };
    ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0);
    EXPECT_EQ(start(path.c_str()), -EINVAL);
    std::filesystem::remove(path);

    const Capture capture(c.own_node.host.device, path.c_str());
    c.own.complete(wr::write({}, {}));
    EXPECT_EQ(rdmadev_capture_start(c.own_node.host.device, "/dev/null", nullptr), -EBUSY);
    EXPECT_EQ(start(path.c_str()), -EBUSY);
    EXPECT_EQ(start(path.c_str(), {.max_file_size = 23}), -EINVAL);
    EXPECT_EQ(start(path.c_str(), {.snap_length = UINT32_MAX}), -EINVAL);
    EXPECT_EQ(start("/dev/full"), -ENOSPC);
    EXPECT_EQ(start(""), -ENOENT);
    EXPECT_EQ(start("/"), -EISDIR);
    EXPECT_EQ(start(nullptr), -EINVAL);
    rdmadev_capture_stats stats{};
    EXPECT_EQ(rdmadev_capture_get_stats(other, &stats), -ESRCH);
    EXPECT_EQ(capture.stats().packets, 2U);
    EXPECT_EQ(frames().size(), 2U);
}

} // namespace
} // namespace rdmadev::test

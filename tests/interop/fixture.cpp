// SPDX-License-Identifier: BSD-3-Clause
#include "fixture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

namespace rdmadev::interop {
namespace {

constexpr std::chrono::seconds kPatience{30};
constexpr uint32_t kResponderPsn = 0x654321;
constexpr uint32_t kMargin = 16;
constexpr uint8_t kBlank = 0xa5;

Rig *rig = nullptr;

uint32_t total_length(const Extents &extents)
{
    uint32_t total = 0;
    for (const Extent &extent : extents) {
        total += extent.length;
    }
    return total;
}

Extent with_margins(Extent extent)
{
    return {extent.offset - kMargin, extent.length + 2 * kMargin};
}

const char *status_name(uint32_t status)
{
    return rdmadev_wc_status_name(static_cast<rdmadev_wc_status>(status));
}

void expect_received(const Completion &completion, const Request &request, uint32_t length,
                     uint32_t flags = 0)
{
    const bool write = request.opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    const bool immediate = write || request.opcode == RDMADEV_WR_SEND_WITH_IMM;
    EXPECT_EQ(completion.opcode, write ? RDMADEV_WC_RECV_RDMA_WITH_IMM : RDMADEV_WC_RECV);
    EXPECT_EQ(completion.byte_len, length);
    EXPECT_EQ(completion.flags, flags | (immediate ? RDMADEV_WC_WITH_IMM : 0U));
    if (immediate) {
        EXPECT_EQ(completion.imm_or_key, request.imm_or_key);
    }
}

} // namespace

void Interop::open_host()
{
    const Network &network = options_.network;
    host_.emplace(fmt::format("roce,port=0,ip={},{}", network.host_ip, network.device_keys),
                  rig->pool.get(), options_.type, options_.host_srq);
}

void Interop::open(const Options &options)
{
    options_ = options;
    rdmadev_gid guest_gid{};
    check(rdmadev_gid_parse(options.network.guest_ip, &guest_gid));
    open_host();
    rxe_.emplace(rig->guest, interop::Setup{options.type, std::to_array(guest_gid.raw)},
                 [this] { host().run(); });
    responder_identity_ = responder().identity();
    host().run(); // Drops what is left on the wire from the guest's last QP.
}

void Interop::connect(End &end)
{
    const bool requests = &end == &requester();
    end.connect({.peer = (requests ? responder() : requester()).identity(),
                 .send_psn = requests ? options_.psn : kResponderPsn,
                 .receive_psn = requests ? kResponderPsn : options_.psn,
                 .mtu = options_.mtu,
                 .rnr_retry = options_.rnr_retry,
                 .traffic_class = options_.traffic_class});
}

void Interop::start(const Options &options)
{
    open(options);
    connect(host());
    connect(rxe());
}

void Interop::establish()
{
    responder().manage({.action = CmCall::Action::kListen, .port = kCmPort});
    call_responder();
    await(responder(), CmEvent::Type::kRequest);
    responder().manage({CmCall::Action::kAccept});
    await(requester(), CmEvent::Type::kEstablished);
    if (options_.type != RDMADEV_QPT_UD) {
        await(responder(), CmEvent::Type::kEstablished);
    }
}

void Interop::restart_host()
{
    host().inject_loss({.tx = 1});
    open_host();
}

void Interop::TearDown()
{
    if (rxe_) {
        EXPECT_FALSE(rxe().poll()) << "rxe has a completion too many";
        EXPECT_FALSE(host().poll()) << "rdmadev has a completion too many";
        EXPECT_FALSE(rxe().poll_cm()) << "librdmacm has an event too many";
        EXPECT_FALSE(host().poll_cm()) << "rdmadev has an event too many";
        EXPECT_EQ(host().counter("rx_icrc_errors"), 0U);
        EXPECT_EQ(host().counter("rx_malformed"), 0U);
    }
    rxe_.reset();
    host_.reset();
    EXPECT_EQ(rig->sent.take().proprietary, 0U) << "rxe was sent what is not standard RoCE";
    EXPECT_EQ(rig->pool.in_use(), 0U) << "mbufs have leaked";
}

End &Interop::requester()
{
    return options_.direction == Direction::kRdmadevToRxe ? static_cast<End &>(host()) : rxe();
}

End &Interop::responder()
{
    return options_.direction == Direction::kRdmadevToRxe ? static_cast<End &>(rxe()) : host();
}

Request Interop::request(uint32_t opcode, const Extents &local, uint32_t remote_offset)
{
    Request request{.id = next_id_++,
                    .extent_count = static_cast<uint32_t>(local.size()),
                    .opcode = opcode,
                    .flags = RDMADEV_SEND_SIGNALED,
                    .remote_addr = responder_identity_.addr + remote_offset,
                    .rkey = responder_identity_.rkey,
                    .imm_or_key = static_cast<uint32_t>(random_())};
    std::ranges::copy(local, request.extents.begin());
    return request;
}

uint64_t Interop::post_receive(const Extents &extents)
{
    const Request receive = request(0, extents);
    responder().post_receive(receive);
    return receive.id;
}

uint32_t Interop::bind(uint32_t type, uint32_t access, Extent extent)
{
    const Binding binding{next_id_++, type, access, extent};
    const uint32_t key = responder().post_bind(binding);
    EXPECT_EQ(await(responder(), binding.id).opcode, RDMADEV_WC_BIND_MW);
    return key;
}

void Interop::wait_until(const char *what, const std::function<bool()> &condition)
{
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error(std::string("waited in vain for ") + what);
        }
        if (!host().run()) {
            std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
    }
}

Completion Interop::await(End &end, uint64_t id, uint32_t status)
{
    std::optional<Completion> completion;
    wait_until(&end == &host() ? "a completion from rdmadev" : "a completion from rxe", [&] {
        completion = end.poll();
        return completion.has_value();
    });
    EXPECT_EQ(completion->id, id);
    if (completion->status != status) {
        throw std::runtime_error(std::string(&end == &host() ? "rdmadev" : "rxe") + " gave " +
                                 status_name(completion->status) + ", not " + status_name(status));
    }
    return *completion;
}

Completion Interop::execute(const Request &request, uint32_t status)
{
    requester().post_send(request);
    return await(requester(), request.id, status);
}

void Interop::call_responder(const PrivateData &data)
{
    requester().manage({CmCall::Action::kConnect, data, kCmPort, responder_identity_.gid});
}

CmEvent Interop::await(End &end, CmEvent::Type type)
{
    constexpr std::array kNames{"a request", "a connection", "a refusal", "a disconnection"};
    const auto name = [&](CmEvent::Type of) { return kNames.at(static_cast<size_t>(of)); };
    const auto what = fmt::format("{} at {}", name(type), &end == &host() ? "rdmadev" : "rxe");
    std::optional<CmEvent> event;
    wait_until(what.c_str(), [&] {
        event = end.poll_cm();
        return event.has_value();
    });
    if (event->type != type) {
        throw std::runtime_error(fmt::format("{} came, with reason {}, in place of {}",
                                             name(event->type), event->reason, what));
    }
    return *event;
}

Bytes Interop::fill(End &end, const Extents &extents)
{
    Bytes bytes(total_length(extents));
    for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
        const uint64_t word = random_();
        std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
    }
    std::span<const uint8_t> rest = bytes;
    for (const Extent &extent : extents) {
        end.store(extent.offset, rest.first(extent.length));
        rest = rest.subspan(extent.length);
    }
    return bytes;
}

void Interop::blank(End &end, const Extents &extents)
{
    for (const Extent &extent : extents) {
        const Extent whole = with_margins(extent);
        end.store(whole.offset, Bytes(whole.length, kBlank));
    }
}

void Interop::expect_holds(End &end, const Extents &extents, const Bytes &bytes)
{
    std::span<const uint8_t> rest = bytes;
    for (const Extent &extent : extents) {
        const Bytes actual = end.load(with_margins(extent));
        const size_t used = std::min<size_t>(rest.size(), extent.length);
        Bytes expected(actual.size(), kBlank);
        std::copy_n(rest.begin(), used, expected.begin() + kMargin);
        rest = rest.subspan(used);
        EXPECT_TRUE(actual == expected)
            << "the extent at " << extent.offset << " of " << extent.length
            << " bytes differs at byte "
            << std::ranges::mismatch(actual, expected).in1 - actual.begin() - kMargin;
    }
    EXPECT_TRUE(rest.empty());
}

void Interop::transfer(uint32_t opcode, const Extents &local, const Extents &remote, uint32_t flags)
{
    SCOPED_TRACE(testing::Message() << "opcode " << opcode << ", size " << total_length(local));
    Request work = request(opcode, local, remote.at(0).offset);
    work.flags |= flags;

    if (opcode == RDMADEV_WR_RDMA_READ) {
        const Bytes payload = fill(responder(), remote);
        blank(requester(), local);
        const Completion completion = execute(work);
        EXPECT_EQ(completion.opcode, RDMADEV_WC_RDMA_READ);
        EXPECT_EQ(completion.byte_len, payload.size());
        expect_holds(requester(), local, payload);
        return;
    }

    const bool send = opcode == RDMADEV_WR_SEND || opcode == RDMADEV_WR_SEND_WITH_IMM;
    const Bytes payload = fill(requester(), local);
    blank(responder(), remote);
    std::optional<uint64_t> receive;
    if (opcode != RDMADEV_WR_RDMA_WRITE) {
        receive = post_receive(send ? remote : Extents{});
    }
    EXPECT_EQ(execute(work).opcode, send ? RDMADEV_WC_SEND : RDMADEV_WC_RDMA_WRITE);
    if (receive) {
        // Verbs has no such flag.
        const bool told = (flags & RDMADEV_SEND_SOLICITED) != 0 && &responder() == &host();
        expect_received(await(responder(), *receive), work, total_length(local),
                        told ? RDMADEV_WC_SOLICITED : 0U);
    } else if (options_.type == RDMADEV_QPT_UC) {
        // Nothing acknowledges the WRITE, but it has landed when a SEND behind it has.
        const uint64_t behind = post_receive({});
        execute(request(RDMADEV_WR_SEND, {}));
        await(responder(), behind);
    }
    expect_holds(responder(), remote, payload);
}

void Interop::transfer(uint32_t opcode, uint32_t size)
{
    transfer(opcode, {{101, size}}, {{4099, size}});
}

void Interop::lose_one_percent()
{
    host().inject_loss({.tx = 0.01, .rx = 0.01, .seed = 1});
}

void Interop::transfer_until_some_are_lost(uint32_t opcode)
{
    const auto drops = [this] { return host().counter("injected_drops"); };
    const uint64_t wanted = drops() + 2;
    for (int round = 0; round < 30 && drops() < wanted; ++round) {
        transfer(opcode, 150'001);
    }
    EXPECT_GE(drops(), wanted);
    EXPECT_FALSE(host().recovers_selectively());
    EXPECT_GT(rig->sent.so_far().standard, 0U);
}

Bytes Interop::datagram(uint32_t opcode, uint32_t size)
{
    SCOPED_TRACE(testing::Message() << "opcode " << opcode << ", size " << size);
    const Extent header{200, RDMADEV_GRH_SIZE};
    const Extent local{101, size};
    const Extent remote{4099, size + 1};
    const Request work = request(opcode, {local});
    const Bytes payload = fill(requester(), {local});
    blank(responder(), {header, remote});
    const uint64_t receive = post_receive({header, remote});
    EXPECT_EQ(execute(work).opcode, RDMADEV_WC_SEND);
    const Completion completion = await(responder(), receive);
    expect_received(completion, work, RDMADEV_GRH_SIZE + size, RDMADEV_WC_GRH);
    EXPECT_EQ(completion.src_qp, requester().identity().qp_num);
    expect_holds(responder(), {remote}, payload);
    return responder().load(header);
}

} // namespace rdmadev::interop

int main(int argc, char **argv)
try {
    testing::InitGoogleTest(&argc, argv);
    if (argc != 3) {
        std::cerr << "usage: tests/vm/with-tap " << argv[0] << " tests/vm/boot PEER\n";
        return 2;
    }
    rdmadev::interop::Rig rig(argv[1], argv[2]);
    rdmadev::interop::rig = &rig;
    return RUN_ALL_TESTS();
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}

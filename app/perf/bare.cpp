// SPDX-License-Identifier: BSD-3-Clause
#include "bare.hpp"

#include "copy.hpp"
#include "verify.hpp"

#include <fmt/core.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

/// Packets on their way. Any port's queues hold this many, so none is lost.
constexpr uint32_t kWindow = 512;
/// Enough for the headers of IPv4 without a tag.
constexpr size_t kShortHeaders = 72;
constexpr uint32_t kPacketsPerCredit = kWindow / 4;

// Numbers that no worker gives out, since its first is 0x10.
constexpr uint32_t data_qp(bool of_client)
{
    return of_client ? 0xc : 0xd;
}

constexpr uint32_t signal_qp(bool of_client)
{
    return of_client ? 0xe : 0xf;
}

/// How many bytes an end's messages have. A READ asks with none, and an atomic with its operand.
uint32_t size_from(bool client, const Case &c)
{
    return client && c.test.verb == Verb::kRead ? 0 : c.size;
}

bool streams_from(bool client, const Case &c)
{
    return !c.test.latency && (c.bidirectional || client != (c.test.verb == Verb::kRead));
}

Layout layout_from(bool client, const Bare::Path &path, const Case &c)
{
    const bool sends = c.test.latency && (c.test.verb == Verb::kSend || c.is_channel());
    return {path.envelope, data_qp(!client), sends, path.mtu, size_from(client, c)};
}

/// The buffers that the test's payload leaves from, or arrives in. An end that has one set uses it.
std::span<const Buffer> buffers_of(const End &end, bool sources)
{
    const bool local = sources != (end.settings().test.verb == Verb::kRead);
    return (end.local() && (local || !end.exposed()) ? end.local() : end.exposed())->all();
}

std::byte *frame_of(const rte_mbuf *mbuf)
{
    return rte_pktmbuf_mtod(mbuf, std::byte *);
}

void store_icrc(const rte_mbuf *mbuf, uint32_t value)
{
    const rte_le32_t icrc = rte_cpu_to_le_32(value);
    std::memcpy(frame_of(mbuf) + mbuf->data_len - kIcrcSize, &icrc, kIcrcSize);
}

template <class Step> void in_groups(std::span<rte_mbuf *> mbufs, size_t group, Step step)
{
    for (size_t done = 0; done < mbufs.size(); done += group) {
        step(mbufs.subspan(done, std::min(group, mbufs.size() - done)));
    }
}

} // namespace

inline bool Bare::Cursor::advance(const Layout &layout, const Shape &shape, size_t buffers)
{
    ++psn;
    offset += shape.payload;
    if (++packet < layout.packets) {
        return false;
    }
    packet = offset = 0;
    buffer = buffer + 1 == buffers ? 0 : buffer + 1;
    ++message;
    return true;
}

Bare::Bare(const Path &path, const End &end, Role role)
    : path_(path), port_(path.station.port().value().id()), client_(role == Role::kClient),
      verify_(end.settings().verify), ping_pong_(end.settings().test.latency),
      sends_(streams_from(client_, end.settings())),
      receives_(streams_from(!client_, end.settings())),
      out_(layout_from(client_, path, end.settings())),
      in_(layout_from(!client_, path, end.settings())),
      signal_(path.envelope, signal_qp(!client_), Opcode::kHail, 0),
      sources_(buffers_of(end, true)), targets_(buffers_of(end, false))
{}

Bare::~Bare()
{
    abandon();
    rte_pktmbuf_free_bulk(unsent_.data(), static_cast<unsigned>(unsent_.size()));
}

void Bare::take_queue()
{
    path_.station.pause_engines();
    path_.station.readers.push_back(this);
    state_ = State::kMeeting;
    answered_ = false;
    // All of the last slice has arrived, though its last credits may have found nobody listening.
    credit_had_ = sent_.psn;
    credit_given_ = received_.psn;
    peer_finished_at_.reset();
    silence_.end();
}

void Bare::withdraw()
{
    std::erase(path_.station.readers, static_cast<QueueReader *>(this));
    path_.station.resume_engines();
    state_ = State::kAway;
    owed_.reset();
}

void Bare::abandon()
{
    if (has_queue()) {
        signal(Opcode::kAbort);
        withdraw();
    }
}

void Bare::serve(Limit limit)
{
    take_queue();
    limit_ = limit;
}

void Bare::hail()
{
    take_queue();
    owed_ = Opcode::kHail;
}

void Bare::start(Limit limit)
{
    limit_ = limit;
    owed_ = Opcode::kGo;
    begin_sending();
}

void Bare::begin_sending()
{
    state_ = State::kRunning;
    last_ = sent_.message + limit_.messages;
    end_ = sends_ ? last_ : sent_.message;
    deadline_.emplace(limit_.seconds);
    end_ticks_ = 0;
}

uint32_t Bare::step()
{
    if (unlikely(owed_) && signal(*owed_, sent_.psn)) {
        owed_.reset();
    }
    uint32_t work = 0;
    if (likely(state_ == State::kRunning && !owed_)) {
        work = ping_pong_ ? rally() : stream();
    } else {
        work = receive();
        if (arrivals_ == 0) {
            rx_queue_ = static_cast<uint16_t>((rx_queue_ + 1) % path_.station.port()->queues());
        }
    }
    if (received_.psn - credit_given_ >= kPacketsPerCredit &&
        signal(Opcode::kCredit, received_.psn)) {
        credit_given_ = received_.psn;
    }
    if (unlikely(state_ == State::kFinishing || peer_finished_at_)) {
        finish();
    }
    if (work != 0) {
        silence_.end();
    } else if (unlikely(silence_.extend() > path_.patience_seconds)) {
        throw Symptom(trouble("never arrived"));
    }
    return work;
}

uint32_t Bare::stream()
{
    // Until its credit runs low a sender has nothing to listen for.
    const bool listen = receives_ || sent_.psn - credit_had_ >= kWindow / 2 || !unsent_.empty() ||
                        sent_.message == end_;
    const uint32_t work = (listen ? receive() : 0) + transmit();
    if (deadline_ && deadline_->passed()) {
        deadline_.reset();
        end_ = std::min(end_, sent_.message + 1);
    }
    if (client_ && all_sent()) {
        state_ = State::kFinishing;
        owed_ = Opcode::kFinish;
    }
    return work;
}

uint32_t Bare::rally()
{
    uint32_t work = receive();
    if (!client_) {
        end_ = received_.message;
        return work + transmit();
    }
    if (received_.message < end_) {
        return work + transmit();
    }
    const bool first = end_ticks_ == 0;
    if (first) {
        round_trips_.open();
        end_ticks_ = round_trips_.now() + ticks_in(limit_.seconds);
    } else if (end_ == last_ || round_trips_.now() >= end_ticks_) {
        round_trips_.close();
        state_ = State::kFinishing;
        owed_ = Opcode::kFinish;
        return work;
    }
    ++end_;
    work += transmit();
    if (first) {
        round_trips_.first_left();
    } else {
        round_trips_.next_left();
    }
    return work;
}

void Bare::finish()
{
    if (!peer_finished_at_ || !all_sent()) {
        return;
    }
    if (*peer_finished_at_ != (received_.psn & kPsnMask)) {
        throw std::runtime_error(trouble("was lost"));
    }
    if (client_ || signal(Opcode::kFinish, sent_.psn)) {
        withdraw();
    }
}

inline uint32_t Bare::transmit()
{
    if (unsent_.empty()) {
        if (sent_.message == end_ || sent_.psn - credit_had_ > kWindow - kBareBurst) {
            return 0;
        }
        const uint64_t messages = std::min<uint64_t>(end_ - sent_.message, kBareBurst + 1);
        const auto count = static_cast<unsigned>(
            std::min<uint64_t>(messages * out_.packets - sent_.packet, kBareBurst));
        if (rte_pktmbuf_alloc_bulk(path_.station.packet_pool(), outgoing_.data(), count) != 0) {
            return 0;
        }
        unsent_ = std::span{outgoing_}.first(count);
        in_groups(unsent_, out_.group,
                  [this](auto group) { verify_ ? build<true>(group) : build<false>(group); });
    }
    const uint16_t taken =
        rte_eth_tx_burst(port_, 0, unsent_.data(), static_cast<uint16_t>(unsent_.size()));
    unsent_ = unsent_.subspan(taken);
    return taken;
}

inline uint32_t Bare::receive()
{
    const uint16_t count = rte_eth_rx_burst(port_, rx_queue_, incoming_.data(), kBareBurst);
    if (count == 0) {
        return 0;
    }
    const auto free_all = [count](rte_mbuf **mbufs) { rte_pktmbuf_free_bulk(mbufs, count); };
    const std::unique_ptr<rte_mbuf *, decltype(free_all)> owner{incoming_.data(), free_all};
    const uint64_t before = arrivals_;
    // On a port that loops back, the other end reads this queue too.
    for (QueueReader *reader : path_.station.readers) {
        reader->read(std::span{incoming_}.first(count));
    }
    return static_cast<uint32_t>(arrivals_ - before);
}

void Bare::read(std::span<rte_mbuf *> frames)
{
    in_groups(frames, in_.group,
              [this](auto group) { verify_ ? place<true>(group) : place<false>(group); });
}

template <bool Verify> void Bare::build(std::span<rte_mbuf *> frames)
{
    const auto sources = sources_;
    const uint32_t ip = path_.envelope.ip_offset;
    const uint32_t bth = path_.envelope.bth_offset;
    Cursor at = sent_;
    rdmadev_roce_packet *input = icrcs_.data();
    for (rte_mbuf *mbuf : frames) {
        if (Verify && at.packet == 0) {
            fill_pattern(sources[at.buffer].bytes, at.message);
        }
        const Shape &shape = out_.shape(at.packet);
        std::byte *frame = frame_of(mbuf);
        mbuf->pkt_len = mbuf->data_len = static_cast<uint16_t>(shape.length());
        *input++ = {.ip = frame + ip, .length = shape.icrc_offset - ip};
        // The payload overwrites what is not header, and the RETH where there is none.
        std::memcpy(frame, shape.headers.data(), kShortHeaders);
        if (unlikely(bth + sizeof(Bth) + sizeof(Reth) > kShortHeaders)) {
            std::memcpy(frame + kShortHeaders, &shape.headers[kShortHeaders],
                        shape.headers.size() - kShortHeaders);
        }
        reinterpret_cast<Bth *>(frame + bth)->psn = rte_cpu_to_be_32(at.psn & kPsnMask);
        reinterpret_cast<Reth *>(frame + bth + sizeof(Bth))->address =
            rte_cpu_to_be_64(sources[at.buffer].address());
        if (shape.payload % 4 != 0) {
            std::memset(frame + shape.icrc_offset - 4, 0, 4); // The pad.
        }
        if (out_.long_packets) {
            input[-1].icrc = rdmadev_roce_icrc_copy(frame + ip, shape.payload_offset - ip,
                                                    at.data(sources), shape.payload);
        } else {
            plumbing::copy_bytes(frame + shape.payload_offset, at.data(sources), shape.payload);
        }
        at.advance(out_, shape, sources.size());
    }
    sent_ = at;

    if (!out_.long_packets) {
        rdmadev_roce_icrc(icrcs_.data(), static_cast<uint32_t>(frames.size()));
    }
    input = icrcs_.data();
    for (const rte_mbuf *mbuf : frames) {
        store_icrc(mbuf, (input++)->icrc);
    }
}

template <bool Verify> void Bare::place(std::span<rte_mbuf *> frames)
{
    const uint32_t ip = path_.envelope.ip_offset;
    const uint32_t bth = path_.envelope.bth_offset;
    const auto bth_of = [&](const std::byte *frame) -> const Bth & {
        return *reinterpret_cast<const Bth *>(frame + bth);
    };
    // The destination port, which no other kind of frame has there together with these numbers.
    const auto port_of = [&](const std::byte *frame) {
        rte_be16_t port = 0;
        std::memcpy(&port, frame + bth - 6, sizeof port);
        return port;
    };
    const rte_be16_t roce_port = port_of(path_.envelope.bytes.data());
    const rte_be32_t own_qp = rte_cpu_to_be_32(data_qp(client_));
    rdmadev_roce_packet *end = icrcs_.data();
    for (const rte_mbuf *mbuf : frames) {
        const std::byte *frame = frame_of(mbuf);
        const uint32_t length = mbuf->data_len;
        if (unlikely(length < bth + sizeof(Bth) + kIcrcSize || (length - ip) % 4 != 0 ||
                     port_of(frame) != roce_port)) {
            continue;
        }
        if (likely(bth_of(frame).qp == own_qp)) {
            *end++ = {.ip = frame + ip, .length = length - ip - kIcrcSize};
        } else if (bth_of(frame).qp == rte_cpu_to_be_32(signal_qp(client_))) {
            hear(bth_of(frame));
        }
    }
    const std::span ours{icrcs_.data(), end};
    if (ours.empty()) {
        return;
    }
    rdmadev_roce_icrc(ours.data(), static_cast<uint32_t>(ours.size()));

    const auto targets = targets_;
    Cursor at = received_;
    for (const rdmadev_roce_packet &packet : ours) {
        const Shape &shape = in_.shape(at.packet);
        const auto *frame = static_cast<const std::byte *>(packet.ip) - ip;
        if (unlikely(packet.length != shape.icrc_offset - ip ||
                     bth_of(frame).psn != rte_cpu_to_be_32(at.psn & kPsnMask))) {
            throw std::runtime_error(trouble("was lost, cut short or overtaken"));
        }
        rte_le32_t icrc = 0;
        std::memcpy(&icrc, frame + shape.icrc_offset, kIcrcSize);
        if (unlikely(rte_le_to_cpu_32(icrc) != packet.icrc)) {
            throw std::runtime_error(trouble("had a wrong ICRC"));
        }
        const Cursor was = at;
        if (Verify && at.packet == 0) {
            spoil_pattern(targets[at.buffer].bytes, at.message);
        }
        plumbing::copy_bytes(at.data(targets), frame + shape.payload_offset, shape.payload);
        if (at.advance(in_, shape, targets.size()) && Verify) {
            check_pattern(targets[was.buffer].bytes, was.message);
        }
    }
    received_ = at;
    ++arrivals_;
}

void Bare::hear(const Bth &bth)
{
    const uint32_t psn = rte_be_to_cpu_32(bth.psn) & kPsnMask;
    ++arrivals_;
    switch (bth.opcode) {
    case Opcode::kHail:
        owed_ = Opcode::kHere;
        break;
    case Opcode::kHere:
        answered_ = true;
        break;
    case Opcode::kGo:
        if (!client_ && state_ == State::kMeeting) {
            begin_sending();
        }
        break;
    case Opcode::kCredit:
        credit_had_ = sent_.psn - ((sent_.psn - psn) & kPsnMask);
        break;
    case Opcode::kFinish:
        peer_finished_at_ = psn;
        break;
    default:
        throw Symptom("the peer broke off a slice of bare");
    }
}

bool Bare::signal(Opcode opcode, uint32_t psn)
{
    rte_mbuf *mbuf = rte_pktmbuf_alloc(path_.station.packet_pool());
    if (mbuf == nullptr) {
        return false;
    }
    std::byte *frame = frame_of(mbuf);
    mbuf->pkt_len = mbuf->data_len = static_cast<uint16_t>(signal_.length());
    std::memcpy(frame, signal_.headers.data(), signal_.headers.size());
    auto &bth = *reinterpret_cast<Bth *>(frame + path_.envelope.bth_offset);
    bth.opcode = opcode;
    bth.psn = rte_cpu_to_be_32(psn & kPsnMask);
    const uint32_t ip = path_.envelope.ip_offset;
    rdmadev_roce_packet packet{.ip = frame + ip, .length = signal_.icrc_offset - ip};
    rdmadev_roce_icrc(&packet, 1);
    store_icrc(mbuf, packet.icrc);
    if (rte_eth_tx_burst(port_, 0, &mbuf, 1) == 0) {
        rte_pktmbuf_free(mbuf);
        return false;
    }
    return true;
}

std::string Bare::trouble(const char *what) const
{
    return fmt::format(
        "a bare packet for port {} {}. Check that the link loses nothing and carries "
        "frames of {} bytes, or give --no-bare.",
        port_, what, std::max(in_.first.length(), out_.first.length()));
}

} // namespace rdmadev::perf

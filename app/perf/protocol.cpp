// SPDX-License-Identifier: BSD-3-Clause
#include "protocol.hpp"

#include <fmt/core.h>
#include <rte_byteorder.h>
#include <rte_lcore.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

// A message is a row of little-endian 64-bit words: the signature, its kind, and its fields.
namespace rdmadev::perf::message {
namespace {

/// "rdmaprf6". Change it with any message, and with how make_case() lays out QPs and buffers.
constexpr uint64_t kSignature = 0x3666'7270'616d'6472;
/// Its top half lies where Wireshark would take zeros for the type of an RPC.
constexpr uint64_t kFirstKind = uint64_t{0x646e'696b} << 32U;
constexpr size_t kMaxText = 960;
static_assert(RTE_MAX_LCORE * sizeof(uint64_t) <= kMaxBytes - 1024, "the ports of all hubs fit");
/// Beyond any time or rate that a clock could show.
constexpr double kHuge = 1e15;

template <class T> uint64_t to_word(T value)
{
    if constexpr (std::is_floating_point_v<T>) {
        return std::bit_cast<uint64_t>(value);
    } else {
        return static_cast<uint64_t>(value);
    }
}

class Writer {
public:
    template <class T, class... Range> void number(T &value, Range... /*range*/)
    {
        const rte_le64_t word = rte_cpu_to_le_64(to_word(value));
        append(std::as_bytes(std::span{&word, 1}));
    }

    void text(std::string &text)
    {
        size_t length = std::min(text.size(), kMaxText);
        number(length);
        append(std::as_bytes(std::span{text}.first(length)));
    }

    static void require(bool /*holds*/, const char * /*otherwise*/) {}

    std::vector<std::byte> take() { return std::move(bytes_); }

private:
    void append(std::span<const std::byte> more)
    {
        std::ranges::copy(more, std::back_inserter(bytes_));
    }

    std::vector<std::byte> bytes_;
};

class Reader {
public:
    explicit Reader(std::span<const std::byte> bytes) : bytes_(bytes) {}

    template <class T>
    void number(T &value, std::type_identity_t<T> least = {},
                std::type_identity_t<T> most = std::numeric_limits<T>::max())
    {
        rte_le64_t raw = 0;
        std::memcpy(&raw, take(sizeof raw).data(), sizeof raw);
        const uint64_t word = rte_le_to_cpu_64(raw);
        bool valid = false;
        if constexpr (std::is_floating_point_v<T>) {
            value = std::bit_cast<T>(word);
            valid = value >= least && value <= most;
        } else {
            valid = word >= to_word(least) && word <= to_word(most);
            value = valid ? static_cast<T>(word) : least;
        }
        if (!valid) {
            throw Invalid(fmt::format("a value out of range, {:#x}", word));
        }
    }

    /// It will be printed, so it keeps nothing that a terminal would act on.
    void text(std::string &text)
    {
        size_t length = 0;
        number(length, 0, kMaxText);
        for (const std::byte byte : take(length)) {
            const auto c = static_cast<char>(byte);
            text += c >= ' ' && c <= '~' ? c : '?';
        }
    }

    static void require(bool holds, const char *otherwise)
    {
        if (!holds) {
            throw Invalid(otherwise);
        }
    }

private:
    std::span<const std::byte> take(size_t count)
    {
        require(count <= bytes_.size(), "a message that is cut short");
        const auto taken = bytes_.first(count);
        bytes_ = bytes_.subspan(count);
        return taken;
    }

    std::span<const std::byte> bytes_;
};

// Each list of fields, with their ranges, serves the Writer and the Reader.

template <class T> void maybe(auto &io, std::optional<T> &value, auto fields_of)
{
    bool present = value.has_value();
    io.number(present);
    if (present) {
        fields_of(value ? *value : value.emplace());
    }
}

template <class T> void maybe_count(auto &io, std::optional<T> &value, T most)
{
    maybe(io, value, [&](T &count) { io.number(count, T{1}, most); });
}

template <class T> void list(auto &io, std::vector<T> &items, size_t most, auto fields_of)
{
    size_t count = items.size();
    io.number(count, size_t{0}, most);
    items.resize(count);
    std::ranges::for_each(items, fields_of);
}

void fields(auto &io, RemoteBuffers &m)
{
    io.number(m.address);
    io.number(m.stride);
    io.number(m.rkey);
    io.number(m.credits_address);
    io.number(m.credits_rkey);
}

void fields(auto &io, Directions &m)
{
    fields(io, m.buffers);
    list(io, m.hub_ports, RTE_MAX_LCORE, [&](uint16_t &port) { io.number(port); });
}

void fields(auto &io, Tally &m)
{
    io.number(m.messages);
    io.number(m.seconds, 0.0, kHuge);
}

void fields(auto &io, Options &m)
{
    maybe_count(io, m.qps, kMaxQps);
    maybe_count(io, m.busy_qps, kMaxQps);
    io.number(m.transport, RDMADEV_QPT_RC, RDMADEV_QPT_UD);
    io.number(m.srq);
    io.number(m.bidirectional);
    io.number(m.echo);
    maybe(io, m.window, [&](uint32_t &bytes) { io.number(bytes, kMinWindow, kMaxWindow); });
    maybe(io, m.lazy_acks, [&](bool &lazy) { io.number(lazy); });
    maybe(io, m.selective_recovery, [&](bool &selective) { io.number(selective); });
    maybe_count(io, m.depth, kMaxDepth);
    maybe_count(io, m.burst, kMaxDepth);
    maybe_count(io, m.signal_every, kMaxDepth);
    io.number(m.inline_limit, 0U, kMaxInline);
    maybe(io, m.memory, [&](Memory &kind) { io.number(kind, Memory::kPool, Memory::kMapped); });
    io.number(m.sge, 1U, kMaxSge);
    io.number(m.offset, 0U, kMaxOffset);
    maybe_count(io, m.buffers, kMaxDepth);
    io.number(m.region_each);
    io.number(m.atomic, RDMADEV_WR_ATOMIC_CMP_AND_SWP, RDMADEV_WR_ATOMIC_FETCH_AND_ADD);
    maybe_count(io, m.timeout, kMaxTimeout);
    io.number(m.loss, 0.0, 1.0);
    io.number(m.seed);
    io.number(m.verify);
    io.number(m.beside_bare);
    io.number(m.histogram);
}

void fields(auto &io, Hello &m)
{
    io.number(m.lcores, 1U, uint32_t{RTE_MAX_LCORE});
    io.number(m.mtu, kMinMtu, kMaxMtu);
    io.number(m.timeout, uint8_t{1}, kMaxTimeout);
    io.number(m.capabilities);
    io.number(m.has_port);
    io.require(std::has_single_bit(m.mtu), "a path MTU that is no power of 2");
}

void fields(auto &io, Refusal &m)
{
    io.number(m.busy);
    io.text(m.why);
}

void fields(auto &io, Lane &m)
{
    io.number(m.token);
    io.number(m.index, 0U, kMaxQps - 1);
    io.number(m.qp_num, 0U, 0xff'ffffU);
}

void fields(auto &io, Prepare &m)
{
    io.number(m.test, 0U, uint32_t{kTests.size() - 1});
    io.number(m.size, 0U, kMaxSize);
    fields(io, m.options);
    io.number(m.token);
    fields(io, m.directions);
    maybe(io, m.lockable, [&](uint64_t &bytes) { io.number(bytes); });
}

void fields(auto &io, Prepared &m)
{
    fields(io, m.directions);
}

void fields(auto &io, Begin &m)
{
    io.number(m.bare);
    io.number(m.warm_up);
    io.number(m.limit.messages, uint64_t{0}, kUnlimited);
    io.number(m.limit.seconds, 0.0, kMaxSeconds);
    io.number(m.round);
    fields(io, m.so_far);
}

void fields(auto &io, Stop &m)
{
    io.number(m.sent);
}

void fields(auto &io, Stopped &m)
{
    io.number(m.sent);
    io.number(m.received);
    io.number(m.waited_seconds, 0.0, kHuge);
}

void fields(auto &io, Finish &m)
{
    const auto amounts = [&](auto &...values) { (io.number(values, 0.0, kHuge), ...); };
    Figures &figures = m.figures;
    fields(io, figures.tally);
    io.number(figures.lost_messages);
    amounts(figures.connect_seconds);
    maybe(io, figures.bare, [&](Figures::Yardstick &bare) {
        fields(io, bare.tally);
        amounts(bare.ratio);
    });
    maybe(io, figures.latency, [&](Figures::Latency &l) {
        amounts(l.min_us, l.p50_us, l.p90_us, l.p99_us, l.p999_us, l.max_us);
    });
    list(io, figures.histogram, kMaxBins, [&](Bin &bin) {
        amounts(bin.from_us, bin.to_us);
        io.number(bin.count);
    });
    maybe(io, figures.bare_latency, [&](Figures::LatencyYardstick &bare) {
        amounts(bare.p50_us);
        io.number(bare.added_us, -kHuge, kHuge);
    });
}

void fields(auto &io, Finished &m)
{
    io.number(m.packets.dropped);
    io.number(m.packets.resent);
    io.number(m.packets.mapped);
}

void fields(auto &io, Failed &m)
{
    io.text(m.why);
}

template <class T>
    requires std::is_empty_v<T>
void fields(auto & /*io*/, T & /*message*/)
{}

template <size_t... Kinds> Any blank(size_t kind, std::index_sequence<Kinds...> /*kinds*/)
{
    Any message;
    static_cast<void>(((kind == Kinds && (message.emplace<Kinds>(), true)) || ...));
    return message;
}

} // namespace

std::vector<std::byte> encode(Any message)
{
    Writer writer;
    uint64_t signature = kSignature;
    uint64_t kind = kFirstKind + message.index();
    writer.number(signature);
    writer.number(kind);
    std::visit([&](auto &body) { fields(writer, body); }, message);
    return writer.take();
}

Any decode(std::span<const std::byte> bytes)
{
    constexpr size_t kKinds = std::variant_size_v<Any>;
    Reader reader(bytes);
    uint64_t signature = 0;
    reader.number(signature);
    Reader::require(signature == kSignature,
                    "something that is not from this version of rdmadev-perf");
    uint64_t kind = 0;
    reader.number(kind, kFirstKind, kFirstKind + kKinds - 1);
    Any message = blank(kind - kFirstKind, std::make_index_sequence<kKinds>{});
    std::visit([&](auto &body) { fields(reader, body); }, message);
    return message;
}

} // namespace rdmadev::perf::message

// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include "payload.hpp"

#include <algorithm>
#include <cctype>

namespace testrdma {
namespace {

using Spans = std::vector<std::span<std::byte>>;

enum class Pattern { kText, kHex, kByte, kU64, kRandom };

/// The pieces of its object's segments that a place covers.
Spans covered(const Place &place)
{
    Spans spans;
    uint64_t skip = place.offset;
    uint64_t wanted = place.length.value_or(UINT64_MAX);
    uint64_t size = 0;
    for (auto segment : place.object->segments()) {
        size += segment.size();
        const uint64_t skipped = std::min(skip, segment.size());
        skip -= skipped;
        segment = segment.subspan(skipped, std::min(wanted, segment.size() - skipped));
        wanted -= segment.size();
        spans.push_back(segment);
    }
    if (skip != 0 || (place.length ? wanted != 0 : place.offset != 0 && place.offset == size)) {
        fail("that goes past the end of {}, which has {} bytes", place.object->name, size);
    }
    return spans;
}

size_t size_of(const Place &place)
{
    size_t size = 0;
    for (const auto span : covered(place)) {
        size += span.size();
    }
    return size;
}

Bytes contents(const Place &place)
{
    Bytes bytes;
    for (const auto span : covered(place)) {
        bytes.insert(bytes.end(), span.begin(), span.end());
    }
    return bytes;
}

template <class T> Bytes to_bytes(std::span<T> values)
{
    const auto bytes = std::as_bytes(values);
    return {bytes.begin(), bytes.end()};
}

/// What MEMORY is filled with, or must hold.
Bytes pattern_bytes(const Session &session, const Arguments &arguments)
{
    const auto word = arguments.get<std::string>("VALUE");
    const auto number = [&](uint64_t most) {
        return std::any_cast<uint64_t>(types::number(0, most).parse(session.objects, word));
    };
    auto place = arguments.get<Place>("MEMORY");
    Bytes unit;
    switch (arguments.number<Pattern>("PATTERN")) {
    case Pattern::kRandom:
        unit.resize(size_of(place));
        fill_random(unit, number(UINT64_MAX));
        return unit;
    case Pattern::kByte:
        unit.assign(size_of(place), static_cast<std::byte>(number(UINT8_MAX)));
        return unit;
    case Pattern::kText:
        unit = to_bytes(std::span{word});
        break;
    case Pattern::kHex:
        unit = parse_hex(word);
        break;
    case Pattern::kU64: {
        const uint64_t value = number(UINT64_MAX);
        unit = to_bytes(std::span{&value, 1});
        break;
    }
    }
    if (unit.empty()) {
        fail("VALUE is empty");
    }
    place.length = place.length.value_or(unit.size());
    if (*place.length < unit.size()) {
        fail("{} takes {} bytes, but MEMORY has only {}", quote(word), unit.size(), *place.length);
    }
    Bytes bytes(size_of(place));
    for (size_t at = 0; at < bytes.size(); at += unit.size()) {
        std::copy_n(unit.data(), std::min(unit.size(), bytes.size() - at), &bytes[at]);
    }
    return bytes;
}

void fill(Session &session, const Arguments &arguments)
{
    const Bytes bytes = pattern_bytes(session, arguments);
    auto place = arguments.get<Place>("MEMORY");
    place.length = bytes.size();
    auto next = bytes.begin();
    for (const auto span : covered(place)) {
        next = std::ranges::copy_n(next, std::ssize(span), span.begin()).in;
    }
}

void require_contents(Session &session, const Arguments &arguments, const Bytes &expected)
{
    auto place = arguments.get<Place>("MEMORY");
    place.length = expected.size();
    std::string difference;
    const auto equal = [&] {
        difference = first_difference(contents(place), expected);
        return difference.empty();
    };
    if (!session.wait_until(equal, arguments.time("within"))) {
        fail("{}{} differs: {}", place.object->name,
             place.offset != 0 ? fmt::format("+{}", place.offset) : "", difference);
    }
    fmt::print("{} bytes match\n", expected.size());
}

void compare(Session &session, const Arguments &arguments)
{
    auto one = arguments.get<Place>("MEMORY");
    auto other = arguments.get<Place>("OTHER");
    one.length = one.length ? one.length : other.length;
    other.length = other.length ? other.length : one.length;
    if (size_of(one) != size_of(other)) {
        fail("the lengths differ: {} and {} bytes", size_of(one), size_of(other));
    }
    require_contents(session, arguments, contents(other));
}

/// Place, whose object may also be a QP.
Type memory_or_qp()
{
    const Type memory = types::memory();
    Type type = memory;
    type.parse = [memory](const Objects &objects, const std::string &word) {
        Object *object = objects.find(word);
        return object != nullptr && object->kind == Kind::kQp ? Place{object}
                                                              : memory.parse(objects, word);
    };
    type.suggest = types::object("", {Kind::kMr, Kind::kMbuf, Kind::kQp}).suggest;
    return type;
}

void dump(Session & /*session*/, const Arguments &arguments)
{
    constexpr size_t kRow = 16;
    constexpr size_t kUsualLength = 64;
    auto place = arguments.get<Place>("MEMORY");
    if (place.object->kind == Kind::kQp) {
        rdmadev::check(rdmadev_qp_dump(stdout, static_cast<Qp *>(place.object)->handle));
        return;
    }
    place.length = place.length.value_or(std::min(size_of(place), kUsualLength));
    const Bytes bytes = contents(place);
    for (size_t at = 0; at < bytes.size(); at += kRow) {
        std::string hex;
        std::string text;
        for (const std::byte byte :
             std::span{bytes}.subspan(at, std::min(kRow, bytes.size() - at))) {
            const auto value = std::to_integer<unsigned char>(byte);
            hex += fmt::format("{:02x} ", value);
            text += std::isprint(value) ? static_cast<char>(value) : '.';
        }
        fmt::print("{:08x}  {:<{}} |{}|\n", place.offset + at, hex, kRow * 3, text);
    }
}

} // namespace

CommandGroup memory_commands()
{
    const auto choice = [](const char *word, Pattern pattern) {
        return Choice{word, static_cast<uint64_t>(pattern)};
    };
    const Type pattern =
        types::choice("PATTERN", {choice("text", Pattern::kText), choice("hex", Pattern::kHex),
                                  choice("u64", Pattern::kU64), choice("byte", Pattern::kByte),
                                  choice("random", Pattern::kRandom)});
    const Parameters patterned{
        required(types::memory(), "with a length the value is repeated to fill it; with none, "
                                  "byte and random run to the end"),
        required(pattern, "what VALUE is"),
        required(types::text("VALUE"), "text, hex digits, a number, or a seed for random")};
    return {"Memory",
            {
                {"fill", "Put a pattern in memory", patterned, fill},
                {"dump",
                 "Print memory in hexadecimal and as text, or what a QP is waiting for",
                 {required(memory_or_qp(), "with no length, up to 64 bytes; or a QP")},
                 dump},
                {"compare",
                 "Fail unless two pieces of memory are equal",
                 {required(types::memory(), "either may give the length"),
                  required(types::memory(), "what it must equal", "OTHER"), within_option()},
                 compare},
                {"check memory", "Fail unless memory holds a pattern",
                 patterned + Parameters{within_option()},
                 [](Session &session, const Arguments &arguments) {
                     require_contents(session, arguments, pattern_bytes(session, arguments));
                 }},
            }};
}

} // namespace testrdma

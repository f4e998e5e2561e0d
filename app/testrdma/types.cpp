// SPDX-License-Identifier: BSD-3-Clause
#include "types.hpp"

#include "text.hpp"

#include <rte_ethdev.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <chrono>

namespace testrdma {

Extent Place::extent() const
{
    if (object == nullptr) {
        return {offset, length.value_or(0), key, key};
    }
    Extent extent = object->extent();
    extent.addr += offset;
    extent.length = length.value_or(extent.length - std::min(offset, extent.length));
    return extent;
}

Extent Place::sized_extent() const
{
    if (!length && object == nullptr) {
        fail("an address needs a length here, as in ADDRESS@KEY:LENGTH");
    }
    if (!length && offset != 0 && offset >= object->extent().length) {
        fail("offset {} is past the end of {}, which has {} bytes", offset, object->name,
             object->extent().length);
    }
    return extent();
}

namespace types {
namespace {

using Kinds = std::vector<Kind>;

Kinds keyed_kinds()
{
    return {Kind::kMr, Kind::kMbuf, Kind::kFastReg, Kind::kWindow};
}

uint64_t parse_number(const std::string &word, uint64_t least, uint64_t most)
{
    uint64_t value = 0;
    try {
        value = rdmadev::app::parse_size(word);
    } catch (const std::invalid_argument &) {
        fail("{} is not a whole number of up to 64 bits, such as 64, 4k or 0x1000", quote(word));
    }
    // A bound that is only the width of the field is not the limit: the device may allow less.
    if (most >= UINT32_MAX && value < least) {
        fail("{} is less than {}", quote(word), least);
    }
    if (most == UINT32_MAX && value > most) {
        fail("{} does not fit in 32 bits", quote(word));
    }
    if (value < least || value > most) {
        fail("{} is not from {} to {}", quote(word), least, rdmadev::app::format_size(most));
    }
    return value;
}

Words words_of(const std::vector<Choice> &choices)
{
    Words words;
    std::ranges::transform(choices, std::back_inserter(words), &Choice::word);
    return words;
}

const Choice &parse_choice(const std::vector<Choice> &choices, const std::string &word)
{
    for (const Choice &choice : choices) {
        if (fold(choice.word) == fold(word)) {
            return choice;
        }
    }
    fail("{} is not one of {}", quote(word), join(words_of(choices), ", "));
}

/// No kinds stand for all.
bool is_one_of(const Object &object, const Kinds &kinds)
{
    return kinds.empty() || std::ranges::count(kinds, object.kind) != 0;
}

Words names_of(const Objects &objects, const Kinds &kinds)
{
    Words names;
    for (const auto &object : objects.all()) {
        if (is_one_of(*object, kinds)) {
            names.push_back(object->name);
        }
    }
    return names;
}

auto suggest_names(const Kinds &kinds)
{
    return [kinds](const Objects &objects) { return names_of(objects, kinds); };
}

Object *parse_object(const Objects &objects, const std::string &word, const Kinds &kinds)
{
    Object *const object = objects.find(word);
    if (object != nullptr && is_one_of(*object, kinds)) {
        return object;
    }
    Words wanted;
    for (const Kind kind : kinds) {
        wanted.emplace_back(kind_name(kind));
    }
    const Words names = names_of(objects, kinds);
    fail("there is no {} named {}; {}", wanted.empty() ? "object" : join(wanted, " or "),
         quote(word), names.empty() ? "create one first" : "try " + join(names, ", "));
}

/// Removes the separator and what follows it from the word, and returns the number that was there.
std::optional<uint64_t> cut_number(std::string &word, char separator, uint64_t most)
{
    const size_t at = word.find(separator);
    if (at == std::string::npos) {
        return std::nullopt;
    }
    const uint64_t value = parse_number(word.substr(at + 1), 0, most);
    word.resize(at);
    return value;
}

Place parse_named_place(const Objects &objects, std::string word, const Kinds &kinds)
{
    Place place{.length = cut_number(word, ':', UINT32_MAX)};
    place.offset = cut_number(word, '+', UINT64_MAX).value_or(0);
    place.object = parse_object(objects, word, kinds);
    return place;
}

Place parse_place(const Objects &objects, std::string word)
{
    if (word.find('@') == std::string::npos) {
        return parse_named_place(objects, word, keyed_kinds());
    }
    Place place{.length = cut_number(word, ':', UINT32_MAX)};
    place.key = static_cast<uint32_t>(cut_number(word, '@', UINT32_MAX).value_or(0));
    place.offset = parse_number(word, 0, UINT64_MAX);
    return place;
}

bool is_numeric(const std::string &word)
{
    return std::isdigit(static_cast<unsigned char>(word[0])) != 0;
}

int port_of(const Objects &objects, const std::string &word)
{
    const auto &device = *static_cast<Device *>(parse_object(objects, word, {Kind::kDevice}));
    if (!device.has_port()) {
        fail("{} has no ethdev port", device.name);
    }
    return device.handle.info().port_id;
}

std::chrono::nanoseconds parse_duration(const std::string &word)
{
    if (const auto time = rdmadev::app::read_time(word); time && *time <= std::chrono::days{1}) {
        return std::chrono::duration_cast<std::chrono::nanoseconds>(*time);
    }
    fail("{} is not a time of up to a day, such as 500us, 20ms, 1.5s or 2min", quote(word));
}

} // namespace

Type number(uint64_t least, uint64_t most)
{
    return {"N", [=](const Objects &, const std::string &word) {
                return parse_number(word, least, most);
            }};
}

Type choice(const std::string &placeholder, const std::vector<Choice> &choices)
{
    return {
        placeholder,
        [=](const Objects &, const std::string &word) { return parse_choice(choices, word).value; },
        [=](const Objects &) { return words_of(choices); },
        "one of " + join(words_of(choices), ", ")};
}

Type keyword(const std::string &placeholder, const std::vector<Choice> &choices)
{
    Type type = choice(placeholder, choices);
    type.parse = [=](const Objects &, const std::string &word) {
        return parse_choice(choices, word).word;
    };
    return type;
}

Type qp_type()
{
    return choice("TYPE",
                  named(rdmadev_qp_type_name, {RDMADEV_QPT_RC, RDMADEV_QPT_UC, RDMADEV_QPT_UD}));
}

Type qp_number()
{
    return {
        "QPN",
        [](const Objects &objects, const std::string &word) -> uint64_t {
            return is_numeric(word)
                       ? parse_number(word, 0, 0xffffff)
                       : static_cast<Qp *>(parse_object(objects, word, {Kind::kQp}))->handle.num();
        },
        suggest_names({Kind::kQp}), "a number, or the name of a QP in this process"};
}

Type queue()
{
    return {"QUEUE",
            [](const Objects &, const std::string &word) -> uint64_t {
                if (!is_numeric(word) && fold(word) != "none") {
                    fail("{} is not a queue's number or 'none'", quote(word));
                }
                return is_numeric(word) ? parse_number(word, 0, RTE_MAX_QUEUES_PER_PORT - 1)
                                        : RDMADEV_NO_QUEUE;
            },
            [](const Objects &) { return Words{"0", "none"}; }, "a number from 0, or none"};
}

Type port()
{
    return {"PORT",
            [](const Objects &objects, const std::string &word) {
                const uint64_t id =
                    is_numeric(word) ? parse_number(word, 0, UINT16_MAX) : port_of(objects, word);
                if (rte_eth_dev_is_valid_port(static_cast<uint16_t>(id)) == 0) {
                    fail("there is no port {}: 'show ports' lists them", quote(word));
                }
                return id;
            },
            suggest_names({Kind::kDevice}), "a port's number, or the name of a device on it"};
}

Type access()
{
    return {"RIGHTS",
            [](const Objects &, const std::string &list) {
                uint64_t flags = 0;
                for (const auto &word : split_at(list, ',')) {
                    flags |= parse_choice(access_choices(), word).value;
                }
                return flags;
            },
            [](const Objects &) { return words_of(access_choices()); },
            "any of " + join(words_of(access_choices()), ", ") + ", joined by commas", true};
}

Type key()
{
    return {"KEY",
            [](const Objects &objects, const std::string &word) -> uint64_t {
                return is_numeric(word) ? parse_number(word, 0, UINT32_MAX)
                                        : parse_object(objects, word, keyed_kinds())->extent().rkey;
            },
            suggest_names({Kind::kFastReg, Kind::kWindow}),
            "a number, or the name of a fastreg or window for its latest key"};
}

Type fraction()
{
    return {"FRACTION",
            [](const Objects &, const std::string &word) {
                try {
                    return rdmadev::app::parse_fraction(word);
                } catch (const std::invalid_argument &) {
                    fail("{} is not a fraction from 0 to 1, such as 0.01 or 1%", quote(word));
                }
            },
            nullptr, "from 0 to 1, such as 0.01 or 1%"};
}

Type duration()
{
    return {"TIME", [](const Objects &, const std::string &word) { return parse_duration(word); },
            nullptr, "such as 500us, 20ms, 1.5s or 2min; a bare number is seconds"};
}

Type text(const std::string &placeholder)
{
    return {placeholder, [](const Objects &, const std::string &word) { return word; }};
}

Type data()
{
    return {"DATA", [](const Objects &, const std::string &word) { return parse_data(word); },
            nullptr, "text, in quotes if it has blanks, or bytes as in hex:00ff"};
}

Type new_name()
{
    return {"NAME", [](const Objects &objects, const std::string &word) {
                constexpr size_t kLongest = 32;
                const auto allowed = [](unsigned char c) {
                    return std::isalnum(c) || c == '_' || c == '-';
                };
                if (!std::isalpha(static_cast<unsigned char>(word[0])) || word.size() > kLongest ||
                    !std::ranges::all_of(word, allowed)) {
                    fail("{} is not a name: use up to {} letters, digits, '_' and '-', with a "
                         "letter first",
                         quote(word), kLongest);
                }
                if (const Object *other = objects.find(word)) {
                    fail("there is already a {} named {}", kind_name(other->kind), quote(word));
                }
                return lower(word);
            }};
}

Type object(const std::string &placeholder, const Kinds &kinds)
{
    return {placeholder,
            [=](const Objects &objects, const std::string &word) {
                return parse_object(objects, word, kinds);
            },
            suggest_names(kinds)};
}

Type object(Kind kind)
{
    std::string placeholder{kind_name(kind)};
    std::ranges::transform(placeholder, placeholder.begin(),
                           [](unsigned char c) { return std::toupper(c); });
    return object(placeholder, {kind});
}

Type peer_qp()
{
    Type type = object(Kind::kQp);
    type.parse = [](const Objects &objects, const std::string &word) {
        if (rdmadev_address host{}; rdmadev_address_parse(word.c_str(), 0, &host) == 0) {
            fail("{} is an address, not a QP of this process: use 'connect address'", quote(word));
        }
        return parse_object(objects, word, {Kind::kQp});
    };
    return type;
}

Type memory()
{
    const Kinds kinds{Kind::kMr, Kind::kMbuf};
    return {"MEMORY",
            [=](const Objects &objects, const std::string &word) {
                return parse_named_place(objects, word, kinds);
            },
            suggest_names(kinds), "NAME[+OFFSET][:LENGTH] of an mr or mbuf, such as mr0+4k:64",
            true};
}

Type remote()
{
    return {
        "REMOTE", parse_place, suggest_names(keyed_kinds()),
        "NAME[+OFFSET] of an mr, window, fastreg or mbuf here, or an outside peer's ADDRESS@KEY",
        true};
}

Type buffers()
{
    return {"BUFFERS",
            [](const Objects &objects, const std::string &list) {
                std::vector<Place> places;
                for (const auto &word : split_at(list, ',')) {
                    places.push_back(parse_place(objects, word));
                }
                return places;
            },
            suggest_names({Kind::kMr, Kind::kMbuf, Kind::kFastReg}),
            "an mbuf, or NAME[+OFFSET][:LENGTH] of mrs and fastregs joined by commas, such as "
            "mr0:16,mr0+4k:64",
            true};
}

Type address()
{
    return {"ADDRESS", [](const Objects &, const std::string &word) {
                rdmadev_gid gid{};
                if (rdmadev_gid_parse(word.c_str(), &gid) < 0) {
                    fail("{} is not an IP address", quote(word));
                }
                return gid;
            }};
}

Type host()
{
    return {"HOST",
            [](const Objects &, const std::string &word) {
                rdmadev_address address{};
                if (rdmadev_address_parse(word.c_str(), 0, &address) < 0) {
                    fail("{} is not an address such as 192.0.2.1:7471 or [2001:db8::1]:7471",
                         quote(word));
                }
                return address;
            },
            nullptr,
            fmt::format("such as 192.0.2.1:7471 or [2001:db8::1]:7471; with no port it is {}",
                        kUsualPort)};
}

Type mac()
{
    return {"MAC", [](const Objects &, const std::string &word) {
                rte_ether_addr address{};
                if (rte_ether_unformat_addr(word.c_str(), &address) < 0) {
                    fail("{} is not a MAC address such as 02:00:00:00:00:01", quote(word));
                }
                return address;
            }};
}

} // namespace types
} // namespace testrdma

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "endpoints.hpp"

#include <any>
#include <functional>
#include <optional>

// The kinds of word that commands take. Each comment names what the word is parsed into.
namespace testrdma {

struct Type {
    /// Stands for the value in a usage line.
    std::string placeholder;
    /// Throws, quoting the word, if it is not of this type.
    std::function<std::any(const Objects &, const std::string &)> parse{};
    /// Words that would do here, for completion.
    std::function<Words(const Objects &)> suggest{};
    /// The full syntax, for help, where the placeholder does not say it.
    std::string syntax{};
    /// A suggestion may be only the start of the word, or one item of a list.
    bool open_ended = false;
};

/// Memory as the user names it: NAME[+OFFSET][:LENGTH], or ADDRESS@KEY[:LENGTH].
struct Place {
    /// Not checked against the object's bounds, so that bad requests can be tried.
    [[nodiscard]] Extent extent() const;
    /// Where the length matters: throws if none is given and there is no rest to stand for it.
    [[nodiscard]] Extent sized_extent() const;

    Object *object = nullptr;
    uint64_t offset = 0; ///< Without an object, the address.
    std::optional<uint64_t> length{};
    uint32_t key = 0; ///< Only without an object.
};

namespace types {

/// uint64_t
Type number(uint64_t least = 0, uint64_t most = UINT32_MAX);
/// uint64_t. Each choice is matched in any letter case, and with '_' or '-'.
Type choice(const std::string &placeholder, const std::vector<Choice> &choices);
/// std::string: a choice's word, for those whose values do not matter.
Type keyword(const std::string &placeholder, const std::vector<Choice> &choices);
/// uint64_t: an rdmadev_qp_type.
Type qp_type();
/// uint64_t: a number, or that of a QP here.
Type qp_number();
/// uint64_t: a queue of a port, or RDMADEV_NO_QUEUE.
Type queue();
/// uint64_t: the id of a port that exists.
Type port();
/// uint64_t: RDMADEV_ACCESS_* flags.
Type access();
/// uint64_t: a number, or the remote key of an object.
Type key();
/// double
Type fraction();
/// std::chrono::nanoseconds
Type duration();
/// std::string
Type text(const std::string &placeholder);
/// Bytes
Type data();
/// std::string: in lower case, and not yet that of any object.
Type new_name();
/// Object *
Type object(const std::string &placeholder, const std::vector<Kind> &kinds);
Type object(Kind kind);
/// Object *: a QP, where an address is the likely mistake.
Type peer_qp();
/// Place, in a region or an mbuf.
Type memory();
/// Place, in any memory that has a key.
Type remote();
/// std::vector<Place>
Type buffers();
/// rdmadev_gid
Type address();
/// rdmadev_address, with port 0 if it names none.
Type host();
/// Where none is given. It is that of librdmacm's examples.
inline constexpr uint16_t kUsualPort = 7471;
/// rte_ether_addr
Type mac();

/// Choices for those values of an enum of the library's that it has names for.
template <class Enum>
std::vector<Choice> named(const char *(*name)(Enum), std::initializer_list<Enum> values)
{
    std::vector<Choice> choices;
    for (const Enum value : values) {
        choices.push_back({lower(name(value)), value});
    }
    return choices;
}

} // namespace types
} // namespace testrdma

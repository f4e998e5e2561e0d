// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "buffers.hpp"
#include "pace.hpp"
#include "result.hpp"

#include <span>
#include <stdexcept>
#include <variant>
#include <vector>

/// What the two ends tell each other.
///
///     client                       server
///     Hello      ────────────────▶                 connects the control QP
///                ◀──────────────── Hello, Refusal
///     Prepare    ────────────────▶                 for each case
///                ◀──────────────── Prepared
///     Lane       ────────────────▶                 connects each of its QPs or channels
///     Connected  ────────────────▶
///                ◀──────────────── Ready
///     Begin      ────────────────▶                 for each slice
///                ◀──────────────── Ready
///     Stop       ────────────────▶                 but not for bare, which has its own signals
///                ◀──────────────── Stopped
///     Finish     ────────────────▶
///                ◀──────────────── Finished
///     Goodbye    ────────────────▶
///
/// Hello, Refusal and Lane are the connection manager's private data, and on a channel Lane is the
/// first message. Either end may send Failed.
namespace rdmadev::perf::message {

struct Hello {
    uint32_t lcores;
    uint32_t mtu;
    /// The client's choice for the control QP.
    uint8_t timeout;
    uint32_t capabilities;
    bool has_port;
};

struct Refusal {
    /// It may pass: the listener has another client.
    bool busy;
    std::string why;
};

struct Lane {
    uint64_t token;
    uint32_t index;
    uint32_t qp_num;
};

/// How to reach an end.
struct Directions {
    RemoteBuffers buffers;
    /// Where a server's hubs listen, one for each lcore that has channels.
    std::vector<uint16_t> hub_ports;
};

/// The server makes the case from this as the client did, which checks it.
struct Prepare {
    uint32_t test; ///< In kTests.
    uint32_t size;
    Options options;
    /// Tells this case's Lanes from any others.
    uint64_t token;
    Directions directions;
    /// That of the client's Terms, for which Hello has no room.
    std::optional<uint64_t> lockable;
};

struct Prepared {
    Directions directions;
};

struct Connected {};
struct Ready {};

struct Begin {
    bool bare;
    bool warm_up;
    /// For what the server sends of its own accord.
    Limit limit;
    /// With verify, how many messages each QP carries.
    uint32_t round;
    Tally so_far;
};

/// Counts of messages cover the case so far.
struct Stop {
    uint64_t sent;
};

struct Stopped {
    uint64_t sent;
    uint64_t received;
    /// How long it waited for messages that did not come.
    double waited_seconds;
};

struct Finish {
    Figures figures;
};

struct Finished {
    PacketCounts packets;
};

struct Goodbye {};

struct Failed {
    std::string why;
};

using Any = std::variant<Hello, Refusal, Lane, Prepare, Prepared, Connected, Ready, Begin, Stop,
                         Stopped, Finish, Finished, Goodbye, Failed>;

/// No message is longer: text is cut to fit.
inline constexpr size_t kMaxBytes = 4096;

struct Invalid : std::runtime_error {
    explicit Invalid(const std::string &what) : std::runtime_error("the peer sent " + what) {}
};

std::vector<std::byte> encode(Any message);

/// Throws Invalid unless every field is in its range. Bytes past the message are ignored.
Any decode(std::span<const std::byte> bytes);

/// Throws Invalid if it is another.
template <class T> T expect(const Any &message)
{
    if (const T *wanted = std::get_if<T>(&message)) {
        return *wanted;
    }
    throw Invalid("a message out of turn");
}

} // namespace rdmadev::perf::message

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "cm/message.hpp"
#include "layout.hpp"
#include "pool_layout.hpp"

#include <variant>

// What workers tell each other over their sockets. Data never comes this way.
namespace rdmadev::shm {

/// A worker takes QP numbers in blocks, each of which is the name of one of its sockets.
enum class Block : uint16_t {};
inline constexpr unsigned kBlockBits = 12;
inline constexpr uint32_t kBlocks = 1U << (24 - kBlockBits);

constexpr Block block_of(uint32_t qp_num) noexcept
{
    return static_cast<Block>(qp_num >> kBlockBits);
}

namespace note {

/// The first on a socket, with a Ledger.
struct Hello {
    rdmadev_gid from;
    uint64_t salt;
};

/// The only one that goes the other way, with the Bell and an eventfd that wakes its worker.
struct Welcome {};

/// With the Lane of a QP that has entered RTR.
struct Offer {
    rdmadev_gid to;
    uint64_t salt;
    uint32_t qp_num;
    uint32_t dest_qp_num;
    rdmadev_qp_type type;
    uint32_t expected_psn;
    uint32_t domain;
    Token token;
};

/// With an allocation that is registered whole.
struct Share {
    core::AddressRange range;
    uint64_t serial;
    uint32_t slot;
    uint32_t key;
    uint32_t access;
    uint32_t domain;
};

struct Withdraw {
    uint64_t serial;
    uint32_t key;
    uint32_t slot;
};

/// For the connection manager. It needs no Hello.
struct Management {
    std::array<std::byte, soft::cm::Message::kSize> message;
    rdmadev_gid from;
    Block answer_to;
};

} // namespace note

using Note = std::variant<note::Hello, note::Welcome, note::Offer, note::Share, note::Withdraw,
                          note::Management>;

} // namespace rdmadev::shm

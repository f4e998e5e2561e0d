// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "buffers.hpp"

#include <span>

// What --verify does around each message. A check throws std::runtime_error, saying what differs.
namespace rdmadev::perf {

/// Writes bytes that depend on the message and on their place in it.
void fill_pattern(std::span<std::byte> bytes, MessageId id);

/// Makes every byte differ from the pattern, so that one that never arrives cannot pass.
void spoil_pattern(std::span<std::byte> bytes, MessageId id);

void check_pattern(std::span<const std::byte> bytes, MessageId id);

/// Checks the length that a receive reports, and its bytes.
void check_received(std::span<const std::byte> bytes, uint32_t length, MessageId id);

/// The two buffers that a request acts on: the one that it names, and the peer's.
enum class Place : uint8_t { kLocal, kRemote };

/// Before a request is posted. A SEND's receiver sees to its own buffer, here and below.
void stage(rdmadev_wr_opcode opcode, Place place, std::span<std::byte> bytes, MessageId id);

rdmadev_atomic_operands atomic_operands(rdmadev_wr_opcode opcode, MessageId id);

/// After it has completed. A WRITE with immediate is checked as it arrives instead.
void confirm(rdmadev_wr_opcode opcode, Place place, std::span<const std::byte> bytes, MessageId id);

} // namespace rdmadev::perf

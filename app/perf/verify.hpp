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

/// The memory that a request acts on, at both ends.
struct Transfer {
    MessageId id;
    std::span<std::byte> local;
    std::span<std::byte> remote;
};

/// Before posting: sets up the memory, and an atomic's operands.
void stage(rdmadev_send_wr &request, const Transfer &transfer);

/// After completion: checks the memory. A SEND is checked by its receiver instead.
void confirm(rdmadev_wr_opcode opcode, const Transfer &transfer);

} // namespace rdmadev::perf

// SPDX-License-Identifier: BSD-3-Clause
// The responder's part in selective recovery: it keeps what comes early, and says what it has.

#include "responder.hpp"

#include <utility>

namespace rdmadev::roce {

bool Responder::hold(const Packet &packet) noexcept
{
    // After an RNR NAK the peer starts over, and may be kept waiting for ever.
    if (!selective_ || refused_ == expected_) {
        return false;
    }
    Environment &environment = path_.environment;
    const uint32_t psns =
        packet.opcode() == Opcode::read_request ? path_.mtu.packets_for(packet.dma_length()) : 1;
    const auto outcome = environment.hold(early_, expected_, packet, psns);
    saw_duplicate_ = saw_duplicate_ || outcome == EarlyPackets::Outcome::duplicate;
    owe(early_ ? Reply::report : Reply::none);
    return early_ != nullptr;
}

void Responder::catch_up() noexcept
{
    while (const auto next = path_.environment.take(early_, expected_)) {
        owe(Reply::ack);
        take_run(next->packets());
    }
}

bool Responder::on_probe(const Packet &packet) noexcept
{
    if (!selective_ || packet.body().size() != kProbeSize) {
        return false;
    }
    last_probe_ = static_cast<uint16_t>(load32(packet.body().data()));
    owe(Reply::report);
    return true;
}

/// It needs no state: the peer says which bytes and PSNs it lacks, and its key is checked as ever.
bool Responder::on_repair(const Packet &packet) noexcept
{
    if (!selective_ || packet.body().size() != kRethSize ||
        packet.dma_length() > kLongestRepair * path_.mtu.bytes()) {
        return false;
    }
    qp_.counters().duplicate_request.add();
    if (packet.psn() < expected_ && reply_ != Reply::fatal_nak) {
        answer_again({.address_or_original = packet.remote_address(),
                      .key = key_for_repeat(packet),
                      .length = packet.dma_length(),
                      .psn = packet.psn(),
                      .msn = msn_,
                      .owed = true,
                      .repeated = true});
    }
    return true;
}

void Responder::report(Outbox::Batch &batch) noexcept
{
    std::byte *const start = batch.start();
    store32(start, (std::exchange(saw_duplicate_, false) ? kSawDuplicateBit : 0) | last_probe_);
    std::byte *at = start + kProbeSize;
    if (early_) {
        PsnSet::for_each_word(expected_, early_->end(), [&](Psn first, PsnSet::Word mask) {
            store64(at, early_->covered().word(first) & mask);
            at += sizeof mask;
        });
    }
    batch.describe(Signal::report, expected_, static_cast<uint32_t>(at - start));
    batch.finish();
}

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#include "inlet.hpp"

#include "shm_worker.hpp"
#include "ud_qp.hpp"

namespace rdmadev::shm {

Inlet::Inlet(Worker &worker, const note::Hello &hello, const plumbing::Descriptor &ledger)
    : Watched(worker.lookout()), worker_(worker), address_(hello.from), ledger_(ledger),
      datagrams_(ledger_->datagrams, hello.salt)
{
    ledger_->token.store(static_cast<uint32_t>(enrol()), std::memory_order_relaxed);
    watch();
}

void Inlet::add(const note::Share &region, const plumbing::Descriptor &file)
{
    // An atomic's alignment must be the same in both processes.
    if (region.slot >= Ledger::kMaxRegions || region.serial == 0 || region.key == 0 ||
        region.range.start % sizeof(uint64_t) != 0 || imports_.size() >= Ledger::kMaxRegions) {
        core::fail(EPROTO, "a peer has shared a region that cannot be");
    }
    core::Mapping mapping{file, region.range.length, (region.access & core::kRemoteChange) != 0};
    last_key_ = 0;
    last_ = nullptr;
    imports_.insert_or_assign(region.key, Import{region, std::move(mapping)});
}

void Inlet::remove(const note::Withdraw &region) noexcept
{
    if (const auto found = imports_.find(region.key);
        found != imports_.end() && found->second.region.serial == region.serial) {
        last_ = last_ == &found->second ? nullptr : last_;
        imports_.erase(found);
    }
}

void Inlet::close() noexcept
{
    for (uint32_t round = 0; round < kLooksToEmpty && look(true).work != 0; ++round) {
    }
    leave();
    last_ = nullptr;
    imports_.clear();
}

void Inlet::tell_watching(bool watching) noexcept
{
    ledger_->watching.store(watching ? 1 : 0, std::memory_order_release);
}

inline bool Inlet::take_datagram(Records &records, uint32_t &units) noexcept
{
    Record record{};
    Addressee to{};
    Label label{};
    const std::byte *payload = records.take(record) && records.take(to) && records.take(label)
                                   ? records.take_payload(record.size)
                                   : nullptr;
    const auto opcode = static_cast<rdmadev_wr_opcode>(record.opcode);
    if (payload == nullptr || !core::kDatagrams.has(opcode)) [[unlikely]] {
        return false;
    }
    units += units_for(record.size);
    soft::QueuePair *qp = worker_.find_qp(label.qp_num);
    if (qp == nullptr || qp->type() != RDMADEV_QPT_UD ||
        to != std::bit_cast<Addressee>(worker_.device().info().gid) ||
        !static_cast<UdQp *>(qp)->receive(address_, label, record, payload)) [[unlikely]] {
        worker_.counters().rx_no_qp.add();
    }
    return true;
}

Watched::Sight Inlet::look(bool /*thorough*/) noexcept
{
    uint32_t units = 0;
    while (datagrams_.has_records() && !corrupt_ && units < 2 * kQuantum) {
        Records records = datagrams_.peek();
        do {
            corrupt_ = !take_datagram(records, units);
        } while (!corrupt_ && !records.empty());
        if (corrupt_) [[unlikely]] {
            worker_.counters().rx_malformed.add();
            worker_.device().log().write(
                core::LogLevel::warning,
                "shm: a peer's ring of datagrams is corrupt, and is ignored");
            break;
        }
        datagrams_.keep(records);
        ledger_->datagrams_read.store(datagrams_.position(), std::memory_order_release);
    }
    return {units};
}

} // namespace rdmadev::shm

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "frame_pool.hpp"
#include "machine.hpp"

#include <list>
#include <memory_resource>
#include <string>

namespace rdmadev::test::sim {

/// The ordinary heap, in which AddressSanitizer sees more than in DPDK's, with a count.
class CountedHeap final : public std::pmr::memory_resource {
public:
    [[nodiscard]] size_t in_use() const { return in_use_; }

private:
    void *do_allocate(size_t size, size_t alignment) override
    {
        in_use_ += size;
        return std::pmr::new_delete_resource()->allocate(size, alignment);
    }
    void do_deallocate(void *block, size_t size, size_t alignment) override
    {
        in_use_ -= size;
        std::pmr::new_delete_resource()->deallocate(block, size, alignment);
    }
    [[nodiscard]] bool do_is_equal(const memory_resource &other) const noexcept override
    {
        return this == &other;
    }

    size_t in_use_ = 0;
};

/// Hosts around one switch, in virtual time. All that happens follows from the seed: while a
/// simulation lives, so do the library's keys, PSNs and flow labels. There can be one at a time.
class Simulation {
public:
    explicit Simulation(uint64_t seed, const SwitchOptions &options = {}, bool ipv6 = false);
    Simulation(const Simulation &) = delete;
    Simulation &operator=(const Simulation &) = delete;
    ~Simulation();

    /// It gets the next port of the switch.
    /// @param options Follow the address in the device string, such as ",window=4".
    Machine &add_machine(const Hardware &hardware, const std::string &options = "");
    /// The option that spares a device from asking for the MAC addresses of the hosts on @p count
    /// ports.
    [[nodiscard]] std::string neighbours(uint32_t first_port, uint32_t count = 1) const;

    /// Returns false if @p done was still false after @p limit, or with nothing left to wait for.
    bool run_until(const Condition &done, Nanos limit = 1min);

    /// Removes the machines, whose objects must be gone. Throws if anything was leaked.
    void finish();

    /// A hash of the time, size and headers of every frame so far.
    [[nodiscard]] uint64_t fingerprint() const { return fingerprint_; }
    void note(const rte_mbuf &frame, Nanos departure);

    Dice dice;
    Agenda agenda;
    FramePool frames;
    CountedHeap heap; ///< For the workers and their queues.
    Switch fabric;

private:
    [[nodiscard]] std::string address_of(size_t port) const;

    bool ipv6_;
    Dice secrets_;
    uint64_t fingerprint_ = 0;
    std::list<Machine> machines_;
};

} // namespace rdmadev::test::sim

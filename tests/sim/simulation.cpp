// SPDX-License-Identifier: BSD-3-Clause
#include "simulation.hpp"

#include <fmt/core.h>
#include <fmt/ranges.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

namespace {

rdmadev::test::Dice *entropy = nullptr;

} // namespace

/// Replaces the C library's, from which the library draws what peers must not guess. So the library
/// itself has no way to be made predictable.
extern "C" int getentropy(void *buffer, size_t length)
{
    if (entropy == nullptr) {
        return getrandom(buffer, length, 0) == static_cast<ssize_t>(length) ? 0 : -1;
    }
    for (std::byte &byte : std::span(static_cast<std::byte *>(buffer), length)) {
        byte = static_cast<std::byte>(entropy->any());
    }
    return 0;
}

namespace rdmadev::test::sim {

Simulation::Simulation(uint64_t seed, const SwitchOptions &options, bool ipv6)
    : dice(seed), fabric(options, agenda, dice), ipv6_(ipv6), secrets_(dice.any())
{
    if (entropy != nullptr) {
        throw std::logic_error("there is a simulation already");
    }
    entropy = &secrets_;
}

Simulation::~Simulation()
{
    entropy = nullptr;
}

std::string Simulation::address_of(size_t port) const
{
    return ipv6_ ? fmt::format("2001:db8::{:x}", port + 1)
                 : fmt::format("198.18.{}.{}", port / 200, port % 200 + 1);
}

Machine &Simulation::add_machine(const Hardware &hardware, const std::string &options)
{
    return machines_.emplace_back(
        *this, hardware,
        fmt::format("ip={}/{}{}", address_of(machines_.size()), ipv6_ ? 64 : 16, options));
}

std::string Simulation::neighbours(uint32_t first_port, uint32_t count) const
{
    std::string option = ",neighbour";
    for (uint32_t port = first_port; port < first_port + count; ++port) {
        const rte_ether_addr mac = Switch::mac_of(port);
        option += fmt::format("{}{}@{:02x}", port == first_port ? '=' : ';', address_of(port),
                              fmt::join(mac.addr_bytes, ":"));
    }
    return option;
}

bool Simulation::run_until(const Condition &done, Nanos limit)
{
    const Nanos end = agenda.now() + limit;
    while (!done()) {
        if (!agenda.ring_next(end)) {
            return false;
        }
    }
    return true;
}

void Simulation::finish()
{
    machines_.clear();
    frames.require_full();
    if (heap.in_use() != 0) {
        throw std::runtime_error(fmt::format("the devices left {} bytes behind", heap.in_use()));
    }
}

void Simulation::note(const rte_mbuf &frame, Nanos departure)
{
    // UDP, the BTH, and no more: a RETH holds an address, which differs from run to run.
    constexpr size_t kHeaders = 8 + 12;
    std::array<uint64_t, 4> words{0, 0, 0, static_cast<uint64_t>(departure.count())};
    if (const auto udp = udp_of(frame); udp.size() >= kHeaders) {
        std::memcpy(words.data(), udp.data(), kHeaders);
    }
    for (const uint64_t word : words) {
        fingerprint_ = (std::rotl(fingerprint_, 23) ^ word) * 0x9e3779b97f4a7c15U;
    }
}

} // namespace rdmadev::test::sim

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "environment.hpp"

namespace rdmadev::roce {

/// What a host must speak beside RoCE: ARP or neighbour discovery with its multicast group, and
/// answers to ping. It remembers no other host.
class IpHost final : soft::Timer {
public:
    /// What a frame said of a neighbour.
    struct Sighting {
        IpAddress ip;
        rte_ether_addr mac;
        bool concerns_device;  ///< It was meant for us or for all, and was not just overheard.
        bool overrides = true; ///< It may replace an address that is known.
    };

    struct Outcome {
        enum class Interest : uint8_t {
            none,
            observed, ///< Others may need it too.
            ours,
        };
        Interest interest = Interest::none;
        std::optional<Sighting> sighting;
    };

    explicit IpHost(Environment &environment)
        : Timer(environment.timers), environment_(environment), self_(environment.config.self)
    {}

    /// Asks for a neighbour's MAC address. False if there is no room to.
    bool solicit(const IpAddress &neighbour) noexcept;
    /// Tells switches that filter multicast which group we need, if any.
    void join_group() noexcept { report_group_soon(GroupRecord::joined); }

    Outcome receive(const Frame &frame) noexcept;

private:
    /// An ICMP message with a sound checksum, and the header that it came under.
    struct Icmp {
        IpHeader header;
        rte_ether_addr from;
        std::span<const std::byte> bytes;
    };

    /// That we exclude no source of the group: as we did before, or from now on.
    enum class GroupRecord : uint8_t { member = 2, joined = 4 };

    void report_group_soon(GroupRecord record) noexcept;
    void on_timer() noexcept override;

    Outcome receive_arp(const Frame &frame) noexcept;
    Outcome receive_icmp(const Icmp &icmp) noexcept;
    Outcome receive_discovery(const Icmp &icmp) noexcept;
    void answer_ping(const Icmp &icmp) noexcept;
    /// Nothing unless it is whole, for us or for a group, and no fragment.
    [[nodiscard]] std::optional<Icmp> find_icmp(const Frame &frame) const noexcept;

    bool send_arp(uint16_t opcode, const rte_ether_addr &mac, const IpAddress &ip) noexcept;
    /// A solicitation or an advertisement, with our MAC address.
    bool send_discovery(uint8_t type, uint8_t flags, const IpAddress &target,
                        const rte_ether_addr &mac, const IpAddress &to) noexcept;
    /// @p body follows the type, a code of 0 and the checksum.
    bool send_icmp(const rte_ether_addr &mac, IpHeader header, uint8_t type,
                   std::span<const std::byte> body) noexcept;

    [[nodiscard]] Outcome::Interest interest_if(bool aimed_at_us) const noexcept
    {
        return aimed_at_us && !environment_.config.ip_shared ? Outcome::Interest::ours
                                                             : Outcome::Interest::observed;
    }

    Environment &environment_;
    const Station &self_;
    GroupRecord record_{};
};

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "counters.hpp"
#include "icrc.hpp"
#include "link.hpp"
#include "mbufs.hpp"
#include "packet.hpp"

#include <rte_mbuf.h>

#include <array>

namespace rdmadev::roce {

/// A connection's headers up to the BTH, with the fields that differ between packets left open.
///
/// UDP lies at the same place in every mbuf. What a VLAN tag and IPv6 add, the lead, goes before
/// the usual start of the data.
class HeaderTemplate {
public:
    struct Ends {
        rdmadev_qp_type type;
        uint32_t source_qp;
        uint32_t dest_qp;
    };

    HeaderTemplate() = default;
    /// @p path has the device's defaults.
    HeaderTemplate(const Station &self, const rdmadev_path &path, Ends ends) noexcept;

    void set_destination(const rte_ether_addr &mac) noexcept
    {
        soft::store(&bytes_[kLongestLead - lead_], mac);
    }

    /// Whether a packet comes from where these headers go.
    [[nodiscard]] bool leads_to_sender(const Packet &packet) const noexcept
    {
        const std::byte *udp = &bytes_[kLongestLead + kEthernetSize + kUdpOffset];
        return is_ipv4() ? packet.ipv4_source() == soft::load<rte_be32_t>(udp - 4)
                         : std::memcmp(packet.ipv6_source().data(), udp - 16, 16) == 0;
    }

private:
    friend class Outbox;

    static constexpr uint32_t kLongestLead = kVlanTagSize + kIpv6Extra;
    static_assert(kLongestLead <= RTE_PKTMBUF_HEADROOM);

    [[nodiscard]] bool is_ipv4() const noexcept { return lead_ < kIpv6Extra; }

    std::array<std::byte, kLongestLead + kEthernetSize + kExtensionOffset> bytes_{};

    uint8_t lead_ = 0;
    Transport transport_{};
};

/// The frames that are waiting for the port, in order. They are copies, so one that the port
/// refuses just stays here: nothing is rolled back, and no application buffer is read again.
///
///     | sealed: complete | built: no ICRC yet | stock: raw mbufs, until the step ends |
class Outbox {
public:
    static constexpr uint32_t kCapacity = 256;

    /// Room for a few packets, to be built one after another. It keeps its place, and their
    /// headers, in registers.
    class Batch {
    public:
        Batch(const Batch &) = delete;
        Batch &operator=(const Batch &) = delete;
        ~Batch() { close(); }

        [[nodiscard]] bool full() const noexcept { return packet_ == end_; }
        [[nodiscard]] bool at_last() const noexcept { return packet_ + 1 == end_; }

        /// Starts the next packet, and returns where its extension headers go. It need not be
        /// finished.
        [[gnu::always_inline]] std::byte *start() noexcept
        {
            ip_ = own_bytes(*packet_) + ip_extra_;
            std::byte *frame = ip_ - kEthernetSize;
            soft::store(frame, first_);
            soft::store(frame + sizeof(Vector), second_);
            soft::store(frame + 2 * sizeof(Vector), third_);

            return ip_ + kExtensionOffset;
        }

        /// For a datagram, after start(). Returns where what follows the DETH goes.
        [[gnu::always_inline]] std::byte *address(uint32_t dest_qp, uint32_t qkey,
                                                  uint32_t source_qp) noexcept
        {
            dest_qp_ = rte_cpu_to_be_32(dest_qp);
            store32(ip_ + kExtensionOffset, qkey);
            store32(ip_ + kExtensionOffset + 4, source_qp);
            return ip_ + kExtensionOffset + kDethSize;
        }

        /// Comes before the payload, which keeps few values alive across its copy. @p size covers
        /// the extension headers and the payload. @p flags is 0 or kSolicitedBit.
        [[gnu::always_inline]] void describe(Opcode opcode, Psn psn, uint32_t size,
                                             bool ack_request = false, uint32_t flags = 0) noexcept
        {
            const uint32_t pad = (0U - size) & 3U;
            const uint32_t length = kExtensionOffset + size + pad;
            const uint32_t ip_length = length + kIcrcSize;
            soft::store(ip_ + kExtensionOffset + size, uint32_t{0});
            // The ID is the complement of the length, so the template's checksum holds.
            store32(ip_ + 2, (ip_length << 16U) + 0xffff - ip_length);
            store16(ip_ + kUdpOffset + 4, static_cast<uint16_t>(ip_length - kUdpOffset));
            soft::store(ip_ + kBthOffset, rte_cpu_to_le_16(static_cast<uint16_t>(
                                              static_cast<uint32_t>(opcode) |
                                              (flags | kMigrationBit | pad << kPadShift) << 8U)));
            soft::store(ip_ + kBthOffset + 4, dest_qp_);
            store32(ip_ + kBthOffset + 8, psn.value() | (ack_request ? kAckRequestBit : 0));
            packet_->length = length;
            if (!is_usual_) [[unlikely]] {
                amend();
            }
        }

        void describe(Signal signal, Psn psn, uint32_t size) noexcept
        {
            describe(Opcode{}, psn, size);
            ip_[kBthOffset] = static_cast<std::byte>(signal);
            if (signal == Signal::congestion) {
                ip_[kBthOffset + 1] = std::byte{};
                ip_[kBthOffset + 4] = std::byte{kBecnBit};
            }
        }

        /// Copies a whole payload, after describe(). A long one gets its ICRC in the same pass.
        struct PayloadCopy {
            Batch &batch;
            [[gnu::always_inline]] void operator()(std::byte *to, const std::byte *from,
                                                   uint32_t size) const noexcept
            {
                if (size < kLongPacket) {
                    soft::copy_bytes(to, from, size);
                } else {
                    batch.close();
                    batch.outbox_.copy_with_icrc(to, from, size);
                }
            }
            [[gnu::always_inline]] bool in_parts(std::byte *to, uint32_t size,
                                                 auto walk) const noexcept
            {
                batch.close();
                return batch.outbox_.gather_with_icrc(to, size, walk);
            }
        };

        [[gnu::always_inline]] void finish() noexcept { ++packet_; }

    private:
        friend Outbox;
        using Vector [[gnu::vector_size(16)]] = uint64_t;
        static constexpr size_t kLead = HeaderTemplate::kLongestLead;

        [[gnu::always_inline]] Batch(Outbox &outbox, uint32_t room,
                                     const HeaderTemplate &headers) noexcept
            : outbox_(outbox), packet_(outbox.packets_.data() + outbox.built_),
              end_(packet_ + room), ip_extra_(outbox.ip_extra_), headers_(&headers),
              first_(soft::load<Vector>(&headers.bytes_[kLead])),
              second_(soft::load<Vector>(&headers.bytes_[kLead + sizeof(Vector)])),
              third_(soft::load<Vector>(&headers.bytes_[kLead + 2 * sizeof(Vector)])),
              dest_qp_(
                  soft::load<rte_be32_t>(&headers.bytes_[kLead + kEthernetSize + kBthOffset + 4])),
              is_usual_(headers.lead_ == 0 && headers.transport_ == Transport::rc)
        {}

        /// Puts right what describe() did for RC over IPv4 without a tag.
        [[gnu::always_inline]] void amend() noexcept
        {
            if (headers_->transport_ != Transport::rc) {
                ip_[kBthOffset] |= static_cast<std::byte>(headers_->transport_);
                ip_[kBthOffset + 8] = std::byte{}; // Only RC asks for ACKs.
            }
            if (headers_->lead_ == 0) {
                return;
            }
            if (headers_->is_ipv4()) {
                std::memcpy(ip_ - kEthernetSize - kVlanTagSize,
                            &headers_->bytes_[kLead - kVlanTagSize], kVlanTagSize);
            } else {
                // As far as the IPv4 length and ID, which were written over the addresses.
                std::memcpy(ip_ - kEthernetSize - kLead, headers_->bytes_.data(),
                            kLead + kEthernetSize + 10);
                std::memcpy(ip_ - kIpv6Extra + 4, ip_ + kUdpOffset + 4, 2);

                packet_->length += kIpv6Extra;
            }
        }

        void close() noexcept
        {
            outbox_.built_ = static_cast<uint32_t>(packet_ - outbox_.packets_.data());
        }

        Outbox &outbox_;
        rdmadev_roce_packet *packet_;
        rdmadev_roce_packet *end_;
        size_t ip_extra_;
        const HeaderTemplate *headers_;
        Vector first_;
        Vector second_;
        Vector third_;
        rte_be32_t dest_qp_;
        bool is_usual_;
        std::byte *ip_ =
            nullptr; ///< Where an IPv4 header would start, in the packet that has been started.
    };

    Outbox(const Station &self, rte_mempool &pool, Link &link,
           core::WorkerCounters &counters) noexcept
        : ip_extra_(self.ip_header_size() - kIpv4Size), link_header_size_(self.link_header_size()),
          pool_(&pool), link_(&link), counters_(&counters)
    {}
    Outbox(const Outbox &) = delete;
    Outbox &operator=(const Outbox &) = delete;
    ~Outbox();

    /// Gives the room that it could make: less if the port is backed up or the pool is short.
    uint32_t reserve(uint32_t wanted) noexcept
    {
        if (reserved() < wanted) {
            if (wanted == 1 && spare_ != nullptr && stocked_ != kCapacity) {
                frames_[stocked_] = std::exchange(spare_, nullptr);
                take_stock(1);
                return 1;
            }
            stock(wanted);
        }
        return std::min(wanted, reserved());
    }

    /// Keeps a received mbuf, if it will do, for the lone packet that may answer it. That saves
    /// both a trip to the pool.
    bool recycle(rte_mbuf &mbuf) noexcept
    {
        const bool kept = spare_ == nullptr && soft::is_plain(mbuf, pool_);
        spare_ = kept ? &mbuf : spare_;
        return kept;
    }
    void free_spare() noexcept
    {
        if (spare_ != nullptr) {
            rte_mempool_put(pool_, std::exchange(spare_, nullptr));
        }
    }

    /// @p room must have been reserved.
    [[gnu::always_inline]] Batch open(uint32_t room, const HeaderTemplate &headers) noexcept
    {
        return {*this, room, headers};
    }

    /// Goes up by one for each packet that is built, until the step ends.
    [[nodiscard]] uint32_t built() const noexcept { return built_; }
    [[nodiscard]] uint32_t unsealed() const noexcept { return built_ - sealed_; }

    /// The size of all the packets that the worker has ever built. No batch may be open.
    uint64_t bytes_built() noexcept
    {
        add_icrcs();
        return 4 * counters_->port_xmit_data.value();
    }

    /// Adds a copy of a complete frame. False if there is no room, or an mbuf cannot hold it.
    bool add(std::span<const std::byte> frame) noexcept;

    /// Between steps: how many more frames it can hold.
    [[nodiscard]] uint32_t room() const noexcept { return kCapacity - built_; }
    /// Between steps: takes over complete frames from another worker, which must fit, and says how
    /// many. It stops short if one must be copied and the pool is empty.
    uint32_t adopt(std::span<rte_mbuf *> frames) noexcept;

    [[nodiscard]] rte_mempool &pool() const noexcept { return *pool_; }
    [[nodiscard]] bool empty() const noexcept { return stocked_ == 0; }

    /// Whether the port left some frames when it was last offered any.
    [[nodiscard]] bool is_backed_up() const noexcept { return refused_; }
    void note_backed_up(bool refused) noexcept { refused_ = refused; }

    /// Whether more long packets would push those that are not sealed out of the cache.
    [[nodiscard]] bool is_bulky() const noexcept { return long_bytes_ >= 64 * 1024; }

    /// Completes the frames that were built, returns the stock, and says how many are new.
    uint32_t seal() noexcept;
    /// After seal().
    std::span<rte_mbuf *> sealed() noexcept { return std::span{frames_}.first(sealed_); }
    /// After seal(): forgets frames that have been handed on or freed.
    void remove(uint32_t from, uint32_t count) noexcept;

private:
    static std::byte *own_bytes(const rdmadev_roce_packet &packet) noexcept
    {
        return static_cast<std::byte *>(const_cast<void *>(packet.ip));
    }

    /// Counts new mbufs in. Their addresses are worked out here, and their fields set when they are
    /// complete, which leaves the loops that build packets few loads to wait for.
    void take_stock(uint32_t count) noexcept
    {
        const size_t ip_offset = RTE_PKTMBUF_HEADROOM + kEthernetSize - ip_extra_;
        for (uint32_t index = stocked_, end = index + count; index != end; ++index) {
            packets_[index].ip = static_cast<std::byte *>(frames_[index]->buf_addr) + ip_offset;
        }
        stocked_ += count;
    }
    /// Stores the ICRCs of the next few that lack one, and makes their mbufs fit to send.
    void complete(uint32_t count) noexcept;

    [[nodiscard]] uint32_t reserved() const noexcept { return stocked_ - built_; }
    void stock(uint32_t wanted) noexcept;
    void add_icrcs() noexcept;
    /// For the packet after those that are built, which must then be finished.
    void copy_with_icrc(std::byte *to, const std::byte *from, uint32_t size) noexcept;
    void copy_with_icrc(std::byte *to, uint32_t size, std::span<const Stretch> stretches) noexcept;

    /// The same with PlainCopy::in_parts(). The long parts wait for the ICRC's pass.
    [[gnu::noinline]] bool gather_with_icrc(std::byte *to, uint32_t size, auto walk) noexcept
    {
        constexpr uint32_t kLongPart = 4 * Stretch::kShortest;
        const std::byte *const ip = own_bytes(packets_[built_]);
        std::array<Stretch, core::kLargestMtu / kLongPart> stretches; // NOLINT(*-member-init)
        size_t count = 0;
        const bool walked = walk([&](std::byte *at, const std::byte *from, uint32_t part) {
            if (part < kLongPart) {
                soft::copy_bytes(at, from, part);
            } else {
                stretches[count++] = {static_cast<uint32_t>(at - ip), part, from};
            }
        });
        if (walked && count != 0) {
            copy_with_icrc(to, size, {stretches.data(), count});
        }
        return walked;
    }

    uint32_t sealed_ = 0;
    uint32_t checked_ = 0; ///< Those before it have their ICRC, or need none.
    uint32_t built_ = 0;
    uint32_t stocked_ = 0;
    uint32_t long_bytes_ = 0;
    uint32_t ip_extra_;
    uint32_t link_header_size_;
    bool refused_ = false;
    rte_mbuf *spare_ = nullptr;
    rte_mempool *pool_;
    Link *link_;
    core::WorkerCounters *counters_;
    std::array<rte_mbuf *, kCapacity> frames_{};
    std::array<rdmadev_roce_packet, kCapacity> packets_{};
};

} // namespace rdmadev::roce

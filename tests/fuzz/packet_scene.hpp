// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "../roce/bystander.hpp"
#include "guarded_memory.hpp"
#include "script.hpp"

#include <deque>

namespace rdmadev::test::fuzz {

/// A device whose QPs have work outstanding, and whose peer is the subnet's stranger.
///
/// A packet's step has the BTH and what follows, in terms that stay true as steps come and go:
///
///     QP        below kQps: that one of ours
///     PSN       how far from the one after the last, in its direction
///     key       below the number of exposures: that one's, and the address is from its start
class PacketScene {
public:
    enum class Step : uint8_t {
        kPacket, ///< Flags, how many more bytes to add (2), and the packet from its BTH on.
        kFrame,  ///< The same, with a whole frame.
        kWait,
        kSend,    ///< QP, Work, size (2), flags.
        kReceive, ///< QP, size (2), whether into an mbuf.
        kPoll,
        kPort,  ///< How many frames it takes, with 0 for any number; whether the link is down.
        kState, ///< QP, and the state to move it to.
        kCount
    };
    enum class Work : uint8_t { kSend, kSendImm, kWrite, kWriteImm, kRead, kAdd, kSwap, kCount };

    /// The first byte of a script.
    enum Trait : uint8_t {
        kSelective = 1,
        kOverIpv6 = 2,
        kAsksForMac = 4,
        kTagged = 8,
        kLazyAcks = 16,
        kNarrow = 32, ///< A small, fixed window, one READ at a time, and few retries.
        kChained = 64,
        kStripsTags = 128,
    };

    /// The flags of a packet or a frame.
    enum Flag : uint8_t {
        kEndsBurst = 1,
        kUnrepaired = 2,  ///< Its checksums and lengths stay as they are.
        kLongLengths = 4, ///< Only its checksums are repaired.
        kFromElsewhere = 8,
        kMarked = 16, ///< With ECN's CE.
    };

    /// The second has an SRQ.
    static constexpr std::array kTypes{RDMADEV_QPT_RC, RDMADEV_QPT_RC, RDMADEV_QPT_UC,
                                       RDMADEV_QPT_UD};
    static constexpr size_t kQps = kTypes.size();

    struct Peer {
        std::array<uint32_t, kQps> qps{0x100, 0x101, 0x102, 0x103};
        Remote memory = kPeerMemory;
    };

    /// What the peer has a key for, whether or not that lets it in.
    struct Exposure {
        Remote start;
        size_t size;
        std::vector<GuardedMemory::Piece> pieces;
    };

    explicit PacketScene(const Bytes &traits);
    PacketScene(const PacketScene &) = delete;
    PacketScene &operator=(const PacketScene &) = delete;
    ~PacketScene();

    /// Connects the QPs and posts their first work.
    void start(const Peer &peer);
    void perform(const Bytes &step);
    void finish();

    /// The step that stands for a frame of a real peer's.
    Bytes step_for(const Frame &frame);

    [[nodiscard]] uint32_t qp_num(size_t index) const { return ends_[index].side.qp.num(); }
    [[nodiscard]] const std::vector<Exposure> &exposures() const { return exposures_; }

    Bystander bystander;
    Settings settings = bystander.settings;

private:
    struct Posted {
        uint64_t id;
        GuardedMemory::Piece piece;
        size_t size;
    };

    struct End {
        End(Host &host, const SideOptions &options) : side(host, options) {}

        Side side;
        std::deque<Posted> sends;
        std::deque<Posted> receives;
        uint32_t next_request = 0; ///< The PSNs that the peer would use next.
        uint32_t next_response = 0;
        bool has_failed = false;
    };

    enum class Into : bool { kWire, kStep };

    void expose();
    void translate(Bytes &packet, Into into);
    void translate_key(Bytes &packet, size_t key_at, bool has_address, Into into) const;
    void take_packet(const Bytes &step, Reader &read);
    void take_frame(const Bytes &step, Reader &read);
    void deliver(Bytes frame, uint64_t flags);
    void post_send(End &end, Work work, size_t size, uint64_t flags);
    void post_receive(End &end, size_t size, bool into_mbuf);
    void poll();
    void check(const rdmadev_wc &wc, std::deque<Posted> &posted);

    Host &host_ = bystander.node.host;
    Peer peer_;
    uint64_t next_id_ = 0;
    GuardedMemory memory_{host_.pd};
    PoolRegistration mbufs_{host_.pd, bystander.node.packets, RDMADEV_ACCESS_LOCAL_WRITE};
    Pd other_domain_{host_.device};
    std::vector<Mr> regions_;
    Window window_{host_.worker, host_.pd, RDMADEV_MW_TYPE_2};
    FastReg fastreg_{host_.worker, host_.pd, 2};
    std::vector<Exposure> exposures_;
    Srq srq_{host_.worker, {.pd = host_.pd, .max_wr = 8}};
    Ah handle_;
    std::deque<End> ends_;
};

} // namespace rdmadev::test::fuzz

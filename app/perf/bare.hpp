// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "end.hpp"
#include "frames.hpp"

#include <rdmadev/roce.h>

#include <array>
#include <optional>

namespace rdmadev::perf {

/// One end of the yardstick: a test's payload, in RoCE packets between its buffers, with no queues,
/// keys, acknowledgements or timers.
///
/// It borrows the workers' queues for a slice. The ends change over with signals, which keep their
/// order among the packets, so that neither bare nor a worker gets what is meant for the other:
///
///     client                server, having had the ACK of its Ready
///     Hail    ────────────▶ is repeated, since a worker that still reads the queue drops it
///             ◀──────────── Here
///     Go      ────────────▶
///             ◀─ packets ─▶ with a Credit now and then, so that no queue overflows
///     Finish  ────────────▶
///             ◀──────────── Finish, its last word, after which the worker has the queue again
class Bare final : private QueueReader {
public:
    struct Path {
        Station &station;
        const Envelope &envelope;
        uint32_t mtu;
        /// How long the peer may be silent.
        double patience_seconds;
    };

    Bare(const Path &path, const End &end, Role role);
    ~Bare();

    /// The server takes the queue, and gives it back when the slice is over.
    void serve(Limit limit);
    /// The client takes the queue, and then either starts once it is answered, or withdraws.
    void hail();
    [[nodiscard]] bool answered() const { return answered_; }
    void start(Limit limit);
    void withdraw();
    /// Gives the queue back in mid-slice, and tells the peer.
    void abandon();

    [[nodiscard]] bool has_queue() const { return state_ != State::kAway; }
    /// While it has the queue. Returns 0 if there was nothing to do.
    uint32_t step();

    /// Messages since it was made.
    [[nodiscard]] uint64_t sent() const { return sent_.message; }
    [[nodiscard]] uint64_t received() const { return received_.message; }
    [[nodiscard]] RoundTrips &round_trips() { return round_trips_; }

private:
    enum class State : uint8_t { kAway, kMeeting, kRunning, kFinishing };
    using Burst = std::array<rte_mbuf *, kBareBurst>;

    /// An end's place in a stream of packets. Loops work on a copy, which stays in registers.
    struct Cursor {
        /// The bytes that the packet carries.
        [[nodiscard]] std::byte *data(std::span<const Buffer> buffers) const
        {
            return buffers[buffer].bytes.data() + offset;
        }
        /// Moves on by a packet, and says whether that ended a message.
        bool advance(const Layout &layout, const Shape &shape, size_t buffers);

        MessageId message = 0;
        uint32_t psn = 0;
        uint32_t buffer = 0;
        uint32_t packet = 0;
        uint32_t offset = 0;
    };

    void take_queue();
    void begin_sending();
    uint32_t stream();
    uint32_t rally();
    void finish();
    [[nodiscard]] bool all_sent() const { return sent_.message == end_ && unsent_.empty(); }

    uint32_t transmit();
    uint32_t receive();
    void read(std::span<rte_mbuf *> frames) override;
    template <bool Verify> void build(std::span<rte_mbuf *> frames);
    template <bool Verify> void place(std::span<rte_mbuf *> frames);
    void hear(const Bth &bth);
    bool signal(Opcode opcode, uint32_t psn = 0);
    [[nodiscard]] std::string trouble(const char *what) const;

    Path path_;
    uint16_t port_;
    /// All of the peer's frames hash to one. They are tried in turn until that is found.
    uint16_t rx_queue_ = 0;
    bool client_;
    bool verify_;
    bool ping_pong_;
    /// Whether it streams, if this is no ping-pong.
    bool sends_;
    bool receives_;
    Layout out_;
    Layout in_;
    Shape signal_;
    std::span<const Buffer> sources_;
    std::span<const Buffer> targets_;

    State state_ = State::kAway;
    bool answered_ = false;
    /// A signal that the port has yet to take. No packet may pass it.
    std::optional<Opcode> owed_;
    std::optional<uint32_t> peer_finished_at_;
    Limit limit_{};
    std::optional<Deadline> deadline_;
    uint64_t end_ticks_ = 0;
    /// The first message not to send, for now and in this slice.
    MessageId end_ = 0;
    MessageId last_ = 0;
    /// Goes up whenever something that is meant for it arrives.
    uint64_t arrivals_ = 0;
    Lull silence_;

    Cursor sent_;
    Cursor received_;
    /// The PSNs of the latest Credit each way.
    uint32_t credit_had_ = 0;
    uint32_t credit_given_ = 0;
    Burst outgoing_{};
    Burst incoming_{};
    /// The part of outgoing_ that the port has not taken yet.
    std::span<rte_mbuf *> unsent_;
    std::array<rdmadev_roce_packet, kBareBurst> icrcs_{};
    RoundTrips round_trips_;
};

} // namespace rdmadev::perf

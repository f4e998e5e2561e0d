// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string_view>

// Every counter, with its meaning. Where mlx5 has the same one, the name is that of mlx5.

// Counted by the thread that posts.
#define RDMADEV_POSTING_COUNTERS(X)                                                                \
    X(send_requests, "send requests accepted")                                                     \
    X(recv_requests, "receive requests accepted")                                                  \
    X(doorbells, "posts that woke an idle QP, or rang a NIC")

// Counted by the engine, for a QP.
#define RDMADEV_QP_COUNTERS(X)                                                                     \
    X(tx_packets, "packets built, resent ones and ACKs included")                                  \
    X(rx_packets, "valid packets from the peer")                                                   \
    X(rx_write_requests, "WRITEs carried out for the peer")                                        \
    X(rx_read_requests, "READ requests accepted from the peer")                                    \
    X(rx_atomic_requests, "atomics carried out for the peer")                                      \
    X(retransmitted_packets, "request packets sent again")                                         \
    X(duplicate_request, "request packets that had arrived before")                                \
    X(out_of_sequence, "request packets that arrived after a gap")                                 \
    X(out_of_buffer, "requests turned away because no receive was posted")                         \
    X(rx_discarded, "UC and UD packets dropped for a broken message, a key or their size")         \
    X(packet_seq_err, "sequence NAKs from the peer")                                               \
    X(implied_nak_seq_err, "gaps found in READ and atomic responses")                              \
    X(rnr_nak_retry_err, "RNR NAKs from the peer")                                                 \
    X(local_ack_timeout_err, "times that the ACK timer ran out")                                   \
    X(req_cqe_error, "sends that failed or were flushed")                                          \
    X(resp_cqe_error, "receives that failed or were flushed")                                      \
    X(cq_full_waits, "times that completions had to wait for room in a CQ")

// Counted by the engine, for no QP. Those of failures are here since a QP fails but once.
#define RDMADEV_WORKER_COUNTERS(X)                                                                 \
    X(port_xmit_packets, "RoCE packets built")                                                     \
    X(port_xmit_data, "their size from the IP header on, in units of 4 bytes")                     \
    X(port_rcv_packets, "RoCE packets received")                                                   \
    X(port_rcv_data, "their size from the IP header on, in units of 4 bytes")                      \
    X(req_cqe_flush_error, "sends that were flushed")                                              \
    X(req_remote_access_errors, "sends that the peer refused for a key, its rights or bounds")     \
    X(req_remote_invalid_request, "sends that the peer refused as invalid")                        \
    X(req_transport_retries_exceeded, "sends that failed for want of an answer")                   \
    X(req_rnr_retries_exceeded, "sends that failed for want of a receive at the peer")             \
    X(resp_cqe_flush_error, "receives that were flushed")                                          \
    X(resp_local_length_error, "messages that did not fit their receive")                          \
    X(resp_remote_access_errors, "requests refused for a key, its rights or bounds")               \
    X(tail_probes, "times that a QP asked its peer about packets whose answer was overdue")        \
    X(window_cuts, "times that delay or loss made a congestion window smaller")                    \
    X(rp_cnp_handled, "congestion notifications that made a QP slow down")                         \
    X(np_ecn_marked_roce_packets, "packets that a switch had marked for congestion")               \
    X(np_cnp_sent, "congestion notifications sent for those")                                      \
    X(rp_cnp_ignored, "those received for no connected QP, or with congestion control off")        \
    X(held_packets, "packets from beyond a gap that were kept until their turn")                   \
    X(held_drops, "those dropped for want of room to keep them")                                   \
    X(rx_not_for_us, "frames for another address or protocol")                                     \
    X(rx_malformed, "RoCE packets with a bad header or length")                                    \
    X(rx_icrc_errors, "packets with a wrong ICRC")                                                 \
    X(rx_no_qp, "packets for a QP that is absent, not ready or of another type")                   \
    X(rx_wrong_peer, "packets for a QP from another address than its peer's")                      \
    X(tx_no_mbuf, "times that the packet pool was empty")                                          \
    X(tx_port_full, "bursts that the port did not take whole")                                     \
    X(tx_port_stalled, "packets dropped because the port had long taken none")                     \
    X(injected_drops, "packets dropped on purpose")                                                \
    X(tx_no_neighbour, "datagrams dropped because their next hop does not answer")                 \
    X(handed_off, "packets passed to the worker that has their QP")                                \
    X(handoff_drops, "packets dropped because that worker had too many waiting")                   \
    X(tx_relayed, "packets sent for workers that have no TX queue")                                \
    X(arp_requests_sent, "ARP requests or neighbour solicitations sent")                           \
    X(arp_replies_sent, "ARP requests or neighbour solicitations answered")                        \
    X(arp_resolved, "next hops' MAC addresses learnt or changed")                                  \
    X(pings_answered, "echo requests answered")                                                    \
    X(mapped_requests, "WRITEs, READs and atomics carried out in a peer's mapped memory")          \
    X(peers_lost, "QPs that failed because their peer's process had ended")                        \
    X(tx_unreachable, "UC and UD messages dropped because their peer is absent or not polled")     \
    X(cm_tx_messages, "connection manager messages sent")                                          \
    X(cm_rx_messages, "connection manager messages received")                                      \
    X(cm_retries, "those sent again for want of an answer")                                        \
    X(cm_duplicates, "those that had arrived before")                                              \
    X(cm_rx_dropped, "those that were unknown, out of place or beyond a backlog")                  \
    X(cm_stale_connections, "connections ended because their peer had restarted")

namespace rdmadev::core {

/// Written by one thread, read by any. It orders nothing.
class Counter {
public:
    void add(uint64_t amount = 1) noexcept
    {
        value_.store(value() + amount, std::memory_order_relaxed);
    }
    [[nodiscard]] uint64_t value() const noexcept { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{0};
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RDMADEV_DECLARE_COUNTER(name, description) Counter name;
#define RDMADEV_COUNT_COUNTER(name, description) +1
// NOLINTEND(bugprone-macro-parentheses)

struct PostingCounters {
    RDMADEV_POSTING_COUNTERS(RDMADEV_DECLARE_COUNTER)
};

struct QpCounters {
    RDMADEV_QP_COUNTERS(RDMADEV_DECLARE_COUNTER)
};

struct WorkerCounters {
    RDMADEV_WORKER_COUNTERS(RDMADEV_DECLARE_COUNTER)
};

inline constexpr size_t kQpCounterCount =
    0 RDMADEV_POSTING_COUNTERS(RDMADEV_COUNT_COUNTER) RDMADEV_QP_COUNTERS(RDMADEV_COUNT_COUNTER);
inline constexpr size_t kCounterCount =
    kQpCounterCount RDMADEV_WORKER_COUNTERS(RDMADEV_COUNT_COUNTER);

/// Values in the order of the lists above.
using CounterValues = std::array<uint64_t, kCounterCount>;

/// The counters of a device, worker or QP as users see them: its own and those of everything below
/// it, past and present, since its last reset. Any thread may use it.
class Tally {
public:
    /// A device's.
    Tally();
    Tally(Tally &device, const WorkerCounters &counters);
    Tally(Tally &worker, const PostingCounters &posting, const QpCounters &engine);
    Tally(const Tally &) = delete;
    Tally &operator=(const Tally &) = delete;
    ~Tally();

    /// Fills what fits and returns how many there are. It leaves out those not named in @p only,
    /// unless that is empty.
    size_t read(std::span<rdmadev_counter> counters,
                std::span<const std::string_view> only = {}) const;
    void reset();

private:
    /// What a device or a worker has beyond a QP.
    struct Family {
        const WorkerCounters *own = nullptr;
        std::deque<Tally *> children;
        CounterValues departed{}; ///< The sums of children that are gone.
    };

    void join(Tally &parent);
    void add_to(CounterValues &sums) const noexcept;

    const PostingCounters *posting_ = nullptr;
    const QpCounters *qp_ = nullptr;
    std::unique_ptr<Family> family_;
    Family *parent_ = nullptr;
    size_t place_in_parent_ = 0;
    std::unique_ptr<CounterValues> at_reset_;
};

} // namespace rdmadev::core

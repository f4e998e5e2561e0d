// SPDX-License-Identifier: BSD-3-Clause
#include "roce_worker.hpp"

#include "mbufs.hpp"

#include <algorithm>

namespace rdmadev::roce {
namespace {

/// A port that takes nothing for this long is as good as a dead wire. Its packets are then dropped,
/// so that every QP gets to send, time out and say so.
constexpr soft::Time kStallLimit = std::chrono::milliseconds{100};

rte_mempool *checked_pool(rte_mempool *pool, uint32_t mtu)
{
    const uint32_t needed = RTE_PKTMBUF_HEADROOM + mtu + RDMADEV_FRAME_OVERHEAD;
    if (!core::holds_mbufs(core::required(pool, "the worker's packet_pool"))) {
        core::fail(EINVAL, "packet_pool '{}' is not a pool of mbufs", pool->name);
    }
    if (rte_pktmbuf_data_room_size(pool) < needed) {
        core::fail(EINVAL,
                   "packet_pool '{}' has a data room of {}, and path MTU {} needs {}; use larger "
                   "mbufs or a smaller mtu=",
                   pool->name, rte_pktmbuf_data_room_size(pool), mtu, needed);
    }
    return pool;
}

} // namespace

Worker::Worker(core::Device &device, soft::KeyTable &keys, const Config &config, Port &port,
               const rdmadev_worker_attr &attr)
    : soft::Worker(device, keys, port.memory(attr.socket_id)), config_(config),
      link_(port.attach(attr)), filter_(config.self),
      environment_(*link_, *checked_pool(attr.packet_pool, config.mtu), timers(), counters()),
      neighbours_(environment_, config.self)
{
    start_engine(config.service_engine);
}

Worker::~Worker()
{
    stop_engine();
}

std::unique_ptr<core::Qp> Worker::create_qp(const rdmadev_qp_init_attr &attr)
{
    return std::unique_ptr<core::Qp>{new (memory()) RcQp(*this, attr)};
}

void Worker::inject_loss(const rdmadev_loss &loss)
{
    std::seed_seq seed{loss.seed, loss.seed >> 32U};
    on_engine([&] {
        loss_ = loss;
        loss_random_.seed(seed);
    });
}

uint32_t Worker::poll() noexcept
{
    if (threaded()) {
        return 0;
    }
    const soft::Step done = step();
    deadline_ = done.deadline;
    return done.work;
}

soft::Step Worker::step() noexcept
{
    environment_.forget_time();
    answer_doorbell();
    const std::span<rte_mbuf *> frames = receive();
    auto work = static_cast<uint32_t>(frames.size());
    const bool timer_due = timers().next() != soft::kNever && timers().next() <= environment_.now();
    if (!frames.empty() || timer_due || has_queued_work()) {
        const InsideStep inside{*this};
        if (!frames.empty()) {
            read_burst(frames);
        }
        if (timer_due) { // After the burst, which may hold the ACK that a timer was waiting for.
            timers().expire(environment_.now());
        }
        serve_ready(kTransmitBudget);
        work += deliver();
    }
    work += transmit();
    const bool more = busy() || !environment_.to_port.empty() || !environment_.to_self.empty();
    return {work, more ? soft::Time{} : timers().next()};
}

inline std::span<rte_mbuf *> Worker::receive() noexcept
{
    size_t count = 0;
    if (Outbox &own = environment_.to_self; !own.empty()) {
        count = std::min<size_t>(own.sealed().size(),
                                 kReceiveBurst - kQuantum / 4); // The port gets a share.
        std::copy_n(own.sealed().begin(), count, received_.begin());
        own.remove(0, static_cast<uint32_t>(count));
    }
    count += link_->receive(std::span{received_}.subspan(count));
    const auto frames = std::span{received_}.first(count);
    return loss_.rx == 0 ? frames : lose(frames, loss_.rx);
}

void Worker::read_burst(std::span<rte_mbuf *> frames) noexcept
{
    soft::List<RcQp> owing;
    rdmadev_roce_packet *packet = packets_.data();
    for (const rte_mbuf *frame : frames) {
        const bool chained = frame->nb_segs != 1;
        const auto bytes =
            chained ? flatten(*frame)
                    : std::span{rte_pktmbuf_mtod(frame, const std::byte *), frame->data_len};
        if (const auto verdict = filter_.classify(bytes, *packet);
            verdict != FrameFilter::Verdict::roce) [[unlikely]] {
            take_other(verdict, bytes);
        } else if (packet++->length >= kLongPacket || chained) {
            dispatch({packets_.data(), std::exchange(packet, packets_.data())}, owing);
        }
    }
    if (packet != packets_.data()) {
        dispatch({packets_.data(), packet}, owing);
    }
    soft::free_mbufs(frames);
    while (!owing.empty()) {
        owing.pop_front()->answer_burst();
    }
}

std::span<const std::byte> Worker::flatten(const rte_mbuf &chain) noexcept
{
    const auto size = std::min<uint32_t>(chain.pkt_len, static_cast<uint32_t>(flat_frame_.size()));
    const void *bytes = rte_pktmbuf_read(&chain, 0, size, flat_frame_.data());
    return {static_cast<const std::byte *>(bytes), bytes != nullptr ? size : 0};
}

void Worker::take_other(FrameFilter::Verdict verdict, std::span<const std::byte> frame) noexcept
{
    if (verdict == FrameFilter::Verdict::arp) {
        neighbours_.receive(frame);
    } else {
        (verdict == FrameFilter::Verdict::malformed ? counters().rx_malformed
                                                    : counters().rx_not_for_us)
            .add();
    }
}

inline RcQp *Worker::admit(const rdmadev_roce_packet &raw, OpcodeInfo info) noexcept
{
    const Packet packet{raw};
    RcQp *qp = qps_.find(packet.dest_qp());
    core::WorkerCounters &reasons = counters();
    if (packet.icrc() != raw.icrc) [[unlikely]] {
        reasons.rx_icrc_errors.add();
    } else if (static_cast<unsigned>(packet.opcode()) >= kRcOpcodes) [[unlikely]] {
        reasons.rx_not_for_us.add();
    } else if (packet.payload_size(info) < 0) [[unlikely]] {
        reasons.rx_malformed.add();
    } else if (qp == nullptr || !qp->connected()) [[unlikely]] {
        reasons.rx_no_qp.add();
    } else if (packet.source() != qp->peer()) [[unlikely]] {
        reasons.rx_wrong_peer.add();
    } else {
        return qp;
    }
    return nullptr;
}

void Worker::dispatch(std::span<rdmadev_roce_packet> packets, soft::List<RcQp> &owing) noexcept
{
    rdmadev_roce_icrc(packets.data(), static_cast<uint32_t>(packets.size()));
    while (!packets.empty()) {
        const OpcodeInfo info = describe(Packet{packets.front()}.opcode());
        size_t taken = 1;
        if (RcQp *qp = admit(packets.front(), info)) [[likely]] {
            taken = qp->receive(packets, info.is_response()) - packets.data();
            qp->counters().rx_packets.add(taken);
            qp->join_if_owing(owing);
        }
        packets = packets.subspan(taken);
    }
}

std::span<rte_mbuf *> Worker::lose(std::span<rte_mbuf *> frames, double fraction) noexcept
{
    std::bernoulli_distribution is_lost{fraction};
    size_t kept = 0;
    for (rte_mbuf *frame : frames) {
        if (is_lost(loss_random_)) {
            rte_pktmbuf_free(frame);
            counters().injected_drops.add();
        } else {
            frames[kept++] = frame;
        }
    }
    return frames.first(kept);
}

inline uint32_t Worker::seal(Outbox &outbox) noexcept
{
    const uint32_t fresh = outbox.seal();
    if (loss_.tx != 0) [[unlikely]] {
        const auto end = static_cast<uint32_t>(outbox.sealed().size());
        const auto lost =
            fresh - static_cast<uint32_t>(lose(outbox.sealed().last(fresh), loss_.tx).size());
        outbox.remove(end - lost, lost);
    }
    return fresh;
}

inline uint32_t Worker::transmit() noexcept
{
    uint32_t work = environment_.to_self.empty() ? 0 : seal(environment_.to_self);
    Outbox &outbox = environment_.to_port;
    if (outbox.empty()) {
        return work;
    }
    work += seal(outbox);
    const std::span<rte_mbuf *> frames = outbox.sealed();
    if (frames.empty()) {
        return work;
    }
    size_t gone = link_->transmit(frames);
    if (gone != 0) [[likely]] {
        refusing_since_ = soft::kNever;
        work = std::max(work, static_cast<uint32_t>(gone));
    }
    if (gone != frames.size()) [[unlikely]] {
        counters().tx_port_full.add();
        refusing_since_ = std::min(refusing_since_, environment_.now());
        if (environment_.now() - refusing_since_ >= kStallLimit) {
            gone = frames.size();
            counters().tx_port_stalled.add(gone);
            soft::free_mbufs(frames);
        }
    }
    outbox.remove(0, static_cast<uint32_t>(gone));
    return work;
}

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#include "roce_worker.hpp"

#include "device.hpp"
#include "mbufs.hpp"

#include <algorithm>

namespace rdmadev::roce {
namespace {

/// A port that takes nothing for this long is as good as a dead wire. Its packets are then dropped,
/// so that every QP gets to send, time out and say so.
constexpr soft::Time kStallLimit = std::chrono::milliseconds{100};

/// The first QP numbers are for management, and 0xffffff is for multicast.
constexpr uint32_t kReservedNumbers = 0x10;
constexpr uint32_t kStepsPerLazyAck = 1000;

rte_mempool *checked_pool(rte_mempool *pool, uint32_t mtu, const Link &link)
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
    if (link.takes_one_pool() &&
        (rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0) {
        core::fail(EINVAL, "packet_pool '{}' has external buffers, and the TX queue has fast free",
                   pool->name);
    }
    return pool;
}

} // namespace

Worker::Worker(soft::Device &device, const Config &config, Port &port, Switchboard &switchboard,
               Capture &capture, const rdmadev_worker_attr &attr)
    : soft::Worker(device, port.memory(attr.socket_id), config.service_engine),
      switchboard_(switchboard), capture_(capture),
      link_(without_queues(port.attach(attr), attr, *this, switchboard)),
      extension_(*this, attr.tx_queue != RDMADEV_NO_QUEUE),
      qps_(index() * config.numbers_per_worker() + kReservedNumbers,
           config.numbers_per_worker() - kReservedNumbers - 1, config.max_qps(), "QPs"),

      environment_(config, *link_, *this, *checked_pool(attr.packet_pool, config.mtu, *link_),
                   timers(), counters()),
      host_(environment_), neighbours_(environment_, host_),
      management_(environment_, neighbours_, switchboard), connections_(*this, management_),
      receiver_(*this, environment_, qps_)
{
    on_link_up();
    start_engine();
    switchboard_.connect(extension_);
}

Worker::~Worker()
{
    switchboard_.disconnect(extension_);
    stop_engine();
    if (asleep_) {
        wake_up();
    }
    // What waits to be sent, such as the news that connections are gone, goes if the port will take
    // it.
    for (Fed nothing{}; has_output() && step(&nothing) != 0;) {
    }
}

std::unique_ptr<core::Qp> Worker::create_qp(const rdmadev_qp_init_attr &attr)
{
    if (attr.type == RDMADEV_QPT_UD) {
        return soft::place<UdQp>(memory(), UdQp::room_for(attr), *this, attr);
    }
    return soft::place<ConnectedQp>(memory(), ConnectedQp::room_for(attr), *this, attr);
}

std::unique_ptr<core::Ah> Worker::create_ah(core::Pd &pd, const rdmadev_path &path)
{
    return std::make_unique<AddressHandle>(*this, pd, path);
}

void Worker::inject_loss(const rdmadev_loss &loss)
{
    std::seed_seq seed{loss.seed, loss.seed >> 32U};
    on_engine([&] {
        loss_ = loss;
        loss_random_.seed(seed);
    });
}

void Worker::on_link_up() noexcept
{
    neighbours_.ask_again();
    if (index() == 0 || switchboard_.find(0) == nullptr) {
        host_.join_group();
    }
}

void Worker::spread(const IpHost::Sighting &sighting) noexcept
{
    neighbours_.learn(sighting);
    try {
        if (sighting.concerns_device) {
            soft_device().post_office().send_to_all(
                [sighting](soft::Worker &other) {
                    static_cast<Worker &>(other).neighbours_.learn(sighting);
                },
                this);
        }
    } catch (const std::bad_alloc &) { // NOLINT(bugprone-empty-catch): they will ask again.
    }
}

void Worker::start_command() noexcept
{
    environment_.tick();
    if (receiver_.holds_acks()) {
        const InsideStep inside{*this};
        release_acks(); // The command may take their QPs away.
    }
}

void Worker::release_acks() noexcept
{
    steps_holding_acks_ = 0;
    receiver_.release_acks();
    seal(environment_.to_port);
    seal(environment_.to_self);
}

uint32_t Worker::poll() noexcept
{
    if (threaded()) {
        return 0;
    }
    if (asleep_) [[unlikely]] {
        wake_up();
    }
    return step(nullptr);
}

size_t Worker::feed(std::span<rte_mbuf *> burst) noexcept
{
    if (threaded()) {
        return core::Worker::feed(burst);
    }
    if (asleep_) [[unlikely]] {
        wake_up();
    }
    Fed fed{burst, burst.data()};
    do {
        step(&fed);
    } while (!fed.unread.empty());
    return fed.others - burst.data();
}

soft::Time Worker::prepare_to_sleep() noexcept
{
    const soft::Time tick = environment_.config.tick;
    const bool interrupts = link_->set_interrupts(true); // Then the step finds what came before.
    asleep_ = true;
    steps_holding_acks_ = kStepsPerLazyAck;
    environment_.expect_pause();
    if (step(nullptr) != 0 || (busy() && !held_up())) {
        return {};
    }
    // Nothing tells when a port or a pool has room again.
    const soft::Time longest = interrupts && deadline() != soft::Time{} ? soft::kNever : tick;
    return timers().next() == soft::kNever ? longest
                                           : std::min(longest, timers().next() - link_->now());
}

void Worker::wake_up() noexcept
{
    asleep_ = false;
    environment_.expect_pause();
    disarm();
    link_->set_interrupts(false);
}

uint32_t Worker::step(Fed *fed) noexcept
{
    // First, since its fence would otherwise wait for the port's stores to shared memory.
    const InsideStep inside{*this};
    environment_.tick();
    uint32_t budget = kTransmitBudget;
    if (take_urgent()) { // It is probably a reply, so it leaves before anything else is looked at.
        environment_.hurried = true;
        budget -= std::min(serve_ready(budget), budget);
        environment_.hurried = false;
        flushed_ += transmit();
    }
    environment_.to_port.free_spare();
    answer_doorbell();
    uint32_t work = read_news();
    if (!extension_.relay.empty()) [[unlikely]] {
        work += take_relayed();
    }
    if (receiver_.holds_acks() && ++steps_holding_acks_ >= kStepsPerLazyAck) [[unlikely]] {
        release_acks();
    }
    if (turns_first_) [[unlikely]] {
        budget -= std::min(serve_ready(budget), budget);
    }
    const std::span<rte_mbuf *> frames = receive(fed);
    if (rte_mbuf **none = nullptr; !frames.empty()) {
        receiver_.read(frames, fed != nullptr ? fed->others : none);
        work += static_cast<uint32_t>(frames.size());
    }
    // After the burst, which may hold the ACK that a timer was waiting for.
    if (timers().next() != soft::kNever && timers().next() <= environment_.recent()) [[unlikely]] {
        timers().expire(environment_.now());
    }
    if (connections_.has_output()) [[unlikely]] {
        connections_.transmit(kTransmitBudget);
    }
    const uint32_t answers = environment_.to_port.unsealed();
    const uint32_t served = serve_ready(budget);
    turns_first_ = held_up() && served < answers && !turns_first_;
    work += deliver();
    return work + transmit() + std::exchange(flushed_, 0);
}

void Worker::flush() noexcept
{
    flushed_ += transmit_to_port();
}

uint32_t Worker::take_relayed() noexcept
{
    // Where the port is short of room, our own packets and the others' share it.
    Outbox &outbox = environment_.to_port;
    relayed_first_ = !relayed_first_;
    const uint32_t share = (outbox.room() + (relayed_first_ ? 1 : 0)) / 2;
    const uint32_t taken = outbox.adopt(extension_.relay.peek(std::span{received_}.first(share)));
    extension_.relay.finish(taken);
    counters().tx_relayed.add(taken);
    return taken;
}

inline std::span<rte_mbuf *> Worker::receive(Fed *fed) noexcept
{
    size_t count = 0;
    if (Outbox &own = environment_.to_self; !own.empty()) {
        count = std::min<size_t>(own.sealed().size(),
                                 kReceiveBurst - kQuantum / 4); // The port gets a share.
        std::copy_n(own.sealed().begin(), count, received_.begin());
        own.remove(0, static_cast<uint32_t>(count));
    }
    const auto room = std::span{received_}.subspan(count, kReceiveBurst - count);
    size_t arrived = 0;
    if (fed == nullptr) {
        arrived = link_->receive(room);
    } else {
        arrived = std::min(room.size(), fed->unread.size());
        std::ranges::copy(fed->unread.first(arrived), room.begin());
        fed->unread = fed->unread.subspan(arrived);
    }
    if (arrived != 0 && capture_.is_on()) [[unlikely]] {
        capture_received(room.first(arrived), fed != nullptr);
    }
    count += arrived;
    if (loss_.rx != 0) [[unlikely]] {
        count = lose(std::span{received_}.first(count), loss_.rx, fed != nullptr).size();
    }
    if (!extension_.inbox.empty()) {
        count += extension_.inbox.take({&received_[count], kReceiveBurst}).size();
    }
    return std::span{received_}.first(count);
}

void Worker::capture_received(std::span<rte_mbuf *> frames, bool fed) noexcept
{
    std::array<rte_mbuf *, kReceiveBurst> wanted; // NOLINT(*-member-init)
    const auto is_wanted = [&](const rte_mbuf *frame) {
        const Receiver::Kind kind = receiver_.kind_of(*frame);
        // Our own was captured as it left.
        return kind != Receiver::Kind::own_roce && (kind != Receiver::Kind::other || !fed);
    };
    capture_.record({wanted.data(), std::ranges::copy_if(frames, wanted.data(), is_wanted).out});
}

std::span<rte_mbuf *> Worker::lose(std::span<rte_mbuf *> frames, double fraction,
                                   bool only_roce) noexcept
{
    std::bernoulli_distribution is_lost{fraction};
    size_t kept = 0;
    for (rte_mbuf *frame : frames) {
        if ((!only_roce || receiver_.is_roce(*frame)) && is_lost(loss_random_)) {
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
    uint32_t lost = 0;
    if (loss_.tx != 0) [[unlikely]] {
        const auto end = static_cast<uint32_t>(outbox.sealed().size());
        lost = fresh - static_cast<uint32_t>(lose(outbox.sealed().last(fresh), loss_.tx).size());
        outbox.remove(end - lost, lost);
    }
    if (capture_.is_on()) [[unlikely]] {
        capture_.record(outbox.sealed().last(fresh - lost));
    }
    return fresh;
}

[[gnu::always_inline]] inline uint32_t Worker::transmit() noexcept
{
    return (environment_.to_self.empty() ? 0 : seal(environment_.to_self)) +
           (environment_.to_port.empty() ? 0 : transmit_to_port());
}

uint32_t Worker::transmit_to_port() noexcept
{
    Outbox &outbox = environment_.to_port;
    uint32_t work = seal(outbox);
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
    outbox.note_backed_up(gone != frames.size());
    outbox.remove(0, static_cast<uint32_t>(gone));
    return work;
}

} // namespace rdmadev::roce

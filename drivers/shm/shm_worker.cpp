// SPDX-License-Identifier: BSD-3-Clause
#include "shm_worker.hpp"

#include "connected_qp.hpp"
#include "device.hpp"
#include "kernel_clock.hpp"
#include "ud_qp.hpp"

namespace rdmadev::shm {
namespace {

constexpr uint32_t kBlockSize = 1U << kBlockBits;
/// A stranger has no bell to ring. A worker with nothing to watch looks for one this often, and any
/// other at each tick of the kernel's clock.
constexpr uint32_t kIdleStepsPerCall = 512;
/// Nothing tells when a socket has room again, or the process a free descriptor.
constexpr soft::Time kRetryInterval = std::chrono::milliseconds{1};

} // namespace

Worker::Worker(soft::Device &device, Exports &exports, bool remote_peers)
    : soft::Worker(device, *std::pmr::new_delete_resource(), device.info().service_engine),
      remote_peers_(remote_peers), exports_(exports), rendezvous_(*this),
      first_block_(claim_block()), management_(*this), connections_(*this, management_)
{
    start_engine();
}

Worker::~Worker()
{
    stop_engine();
    connections_.transmit(UINT32_MAX); // Such as the news that connections are gone.
}

Block Worker::claim_block()
{
    // The first block has the numbers for management, and the last has the one for multicast.
    constexpr uint32_t kChoices = kBlocks - 2;
    const uint32_t start = core::unpredictable() % kChoices;
    for (uint32_t tried = 0; tried < kChoices; ++tried) {
        const uint32_t number = 1 + (start + tried) % kChoices;
        const auto block = static_cast<Block>(number);
        if (Rendezvous::OpenDoor door = rendezvous_.open_door(Socket::name_of(block))) {
            blocks_.emplace(
                block,
                Numbers{std::move(door), {number * kBlockSize, kBlockSize, kBlockSize / 2, "QPs"}});
            return block;
        }
    }
    core::fail(ENOSPC, "this user's shm workers have taken all {} blocks of QP numbers", kChoices);
}

uint32_t Worker::add_qp(soft::QueuePair &qp)
{
    const auto roomy = std::ranges::find_if(
        blocks_, [](const auto &block) { return block.second.qps.size() < kBlockSize / 2; });
    if (roomy != blocks_.end()) {
        return roomy->second.qps.insert(qp);
    }
    if (blocks_.size() * (kBlockSize / 2) >= kMaxQps) {
        core::fail(ENOSPC, "the worker has its limit of {} QPs", kMaxQps);
    }
    return blocks_.at(claim_block()).qps.insert(qp);
}

void Worker::remove_qp(uint32_t num) noexcept
{
    blocks_.find(block_of(num))->second.qps.erase(num);
}

std::unique_ptr<core::Qp> Worker::create_qp(const rdmadev_qp_init_attr &attr)
{
    const size_t room = soft::QueuePair::room_for(attr);
    if (attr.type == RDMADEV_QPT_UD) {
        return soft::place<UdQp>(memory(), room, *this, attr);
    }
    return soft::place<ConnectedQp>(memory(), room, *this, attr);
}

std::unique_ptr<core::Ah> Worker::create_ah(core::Pd &pd, const rdmadev_path &path)
{
    core::IpAddress{path.gid}.require_unicast();
    return std::make_unique<AddressHandle>(*this, pd, path);
}

uint32_t Worker::poll() noexcept
{
    if (threaded()) {
        return 0;
    }
    if (asleep_) [[unlikely]] {
        asleep_ = false;
        disarm();
        lookout_.set_asleep(false);
    }
    return step();
}

uint32_t Worker::step() noexcept
{
    const InsideStep inside{*this};
    uint32_t work = 0;
    // First, since a request may name a region that has only just been shared.
    if (lookout_.is_rung() && lookout_.answer()) [[unlikely]] {
        expects_notes_ = true;
    }
    if (expects_notes_) [[unlikely]] {
        work += serve_sockets();
    }
    answer_doorbell();
    work += serve_ready(kBudget);
    work += read_news();
    if (const soft::Time tick = soft::KernelClock::last_tick();
        tick != last_tick_ || timers().next() <= tick + soft::KernelClock::tick ||
        connections_.has_output() ||
        (lookout_.watches_nothing() && ++idle_steps_ == kIdleStepsPerCall)) [[unlikely]] {
        work += keep_house(tick);
    }
    work += lookout_.look(false);
    return work + deliver();
}

uint32_t Worker::keep_house(soft::Time tick) noexcept
{
    uint32_t work = 0;
    if (std::exchange(last_tick_, tick) != tick || idle_steps_ >= kIdleStepsPerCall) {
        idle_steps_ = 0;
        work += serve_sockets() + lookout_.look(true);
    }
    if (timers().next() <= tick + soft::KernelClock::tick) {
        if (const soft::Time now = soft::KernelClock::now(); timers().next() <= now) {
            timers().expire(now);
        }
    }
    if (connections_.has_output()) {
        connections_.transmit(kBudget);
        ++work;
    }
    return work;
}

uint32_t Worker::serve_sockets() noexcept
{
    expects_notes_ = in_command_ = false;
    ++socket_rounds_;
    Rendezvous::News news = rendezvous_.serve();
    expects_notes_ = expects_notes_ || news.more;
    for (auto &bounced = management_.bounced; !bounced.empty(); bounced.pop_front(), ++news.notes) {
        on_note(bounced.front());
    }
    unoffered_.take_each(SIZE_MAX, [](ConnectedQp &qp) {
        qp.offer_or_wait();
        return true;
    });
    if (news.departures || (!news.more && std::exchange(has_orphans_, false))) {
        for (const auto &[block, numbers] : blocks_) {
            numbers.qps.for_each([](soft::QueuePair &qp) {
                if (qp.type() != RDMADEV_QPT_UD) {
                    static_cast<ConnectedQp &>(qp).check_peer();
                }
            });
        }
    }
    return news.notes;
}

void Worker::on_note(const note::Management &note) noexcept
{
    if (connections_.follows_data_to(note.message)) {
        expects_notes_ = lookout_.answer() || expects_notes_;
        for (uint32_t round = 0; round < kLooksToEmpty && lookout_.sweep() != 0; ++round) {
        }
    }
    connections_.receive(Management::origin_of(note), note.message);
}

void Worker::on_offer(Offer offer)
{
    soft::QueuePair *qp = find_qp(offer.note.dest_qp_num);
    if (qp != nullptr && qp->type() != RDMADEV_QPT_UD && qp->type() == offer.note.type &&
        core::IpAddress{offer.note.to} == core::IpAddress{device().info().gid}) {
        static_cast<ConnectedQp *>(qp)->on_offer(std::move(offer));
    } else {
        counters().rx_no_qp.add();
    }
}

soft::Time Worker::prepare_to_sleep() noexcept
{
    asleep_ = true;
    lookout_.set_asleep(true);
    expect_notes(); // What is there already makes no further edge.
    uint32_t work = step();
    if (work == 0) {
        const InsideStep inside{*this};
        timers().expire(soft::KernelClock::now());
        work = lookout_.sweep() + deliver();
    }
    // A peer may have rung for something that was seen anyway, and the step have taken its signal.
    if (work != 0 || !lookout_.is_asleep() || lookout_.is_rung() || expects_notes_ ||
        connections_.has_output() || busy()) {
        return {};
    }
    const soft::Time longest =
        rendezvous_.is_congested() || !unoffered_.empty() ? kRetryInterval : soft::kNever;
    return timers().next() == soft::kNever
               ? longest
               : std::min(longest, timers().next() - soft::KernelClock::now());
}

} // namespace rdmadev::shm

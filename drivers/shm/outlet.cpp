// SPDX-License-Identifier: BSD-3-Clause
#include "outlet.hpp"

#include "error.hpp"
#include "kernel_clock.hpp"
#include "lookout.hpp"
#include "random.hpp"

#include <sys/eventfd.h>

#include <thread>

namespace rdmadev::shm {

uint64_t new_salt()
{
    return core::unpredictable<uint64_t>() | 1U;
}

Outlet::Outlet(Socket socket, const rdmadev_gid &own_address, core::SharedFile own_wake)
    : socket_(std::move(socket)), own_wake_(std::move(own_wake))
{
    core::SharedFile file = core::create_shared_file("rdmadev-ledger", sizeof(Ledger));
    const uint64_t salt = new_salt();
    ledger_ = core::Mapped<Ledger>{*file};
    datagrams_ = {ledger_->datagrams, salt};
    send_locked(note::Hello{own_address, salt}, std::move(file));
}

void Outlet::send(const Note &note, core::SharedFile file)
{
    // Only the connection manager's can pile up, and it repeats them.
    constexpr size_t kLongestBacklog = 1U << 15U;
    std::unique_lock lock{mutex_};
    if (backlog_.size() < kLongestBacklog) {
        send_locked(note, std::move(file));
    }
    lock.unlock();
    ring(Token::sockets);
}

void Outlet::send_locked(const Note &note, core::SharedFile file)
{
    backlog_.push_back({note, std::move(file)});
    flush_locked();
}

bool Outlet::flush_locked() noexcept
{
    const size_t before = backlog_.size();
    for (; !backlog_.empty(); backlog_.pop_front()) {
        const auto &[note, file] = backlog_.front();
        const int number = file ? file->get() : -1;
        if (socket_.send(note, {&number, file ? 1U : 0U}) == Socket::Result::later) {
            break;
        }
    }
    if (clear_.exchange(backlog_.empty(), std::memory_order_relaxed) && !backlog_.empty()) {
        eventfd_write(own_wake_->get(), 1);
    }
    return backlog_.size() != before;
}

void Outlet::flush() noexcept
{
    if (!is_clear()) {
        std::unique_lock lock{mutex_};
        const bool any = flush_locked();
        lock.unlock();
        if (any) {
            ring(Token::sockets);
        }
    }
}

bool Outlet::read_welcome() noexcept
try {
    const std::scoped_lock lock{mutex_};
    Note note;
    Socket::Files files;
    if (socket_.peek(note, files) != Socket::Result::done) {
        return true;
    }
    if (!bell_) {
        bell_ = core::Mapped<Bell>{files[0]};
        wake_ = std::move(files[1]);
        welcomed_.store(true, std::memory_order_release);
    }
    socket_.skip();
    if (std::exchange(has_missed_rings_, false)) {
        ring_bell(Token::everything);
    }
    return true;
} catch (const std::exception &) {
    const std::scoped_lock lock{mutex_};
    has_missed_rings_ = true;
    return false;
}

void Outlet::ring(Token token) noexcept
{
    if (!welcomed_.load(std::memory_order_acquire)) [[unlikely]] {
        read_welcome();
        // If it has not sent its bell, it has yet to look at what is behind this socket.
        if (!welcomed_.load(std::memory_order_acquire)) {
            return;
        }
    }
    ring_bell(token);
}

void Outlet::ring_bell(Token token) const noexcept
{
    if (Lookout::ring(*bell_, token)) {
        eventfd_write(wake_.get(), 1);
    }
}

bool Outlet::find_gone() noexcept
{
    if (socket_.peer_has_closed()) {
        gone_.store(true, std::memory_order_relaxed);
    }
    return is_gone();
}

bool Outlet::was_just_there() noexcept
{
    // Less than it takes to end a process, and hundreds of times as long as the call.
    constexpr soft::Time kMoment = std::chrono::microseconds{50};
    const soft::Time now = soft::KernelClock::now();
    if (now - last_seen_ < kMoment) [[likely]] {
        return !is_gone();
    }
    last_seen_ = now;
    return !find_gone();
}

std::optional<note::Withdraw> Outlet::share(note::Share region, core::SharedFile file)
{
    std::unique_lock lock{mutex_};
    if (free_slots_.empty()) {
        if (slots_used_ == Ledger::kMaxRegions) {
            return std::nullopt;
        }
        free_slots_.push_back(slots_used_++);
    }
    region.slot = free_slots_.back();
    region.serial = ++last_serial_;
    ledger_->serials[region.slot].store(region.serial, std::memory_order_relaxed);
    send_locked(region, std::move(file));
    free_slots_.pop_back();
    lock.unlock();
    ring(Token::sockets);
    return note::Withdraw{region.serial, region.key, region.slot};
}

bool Outlet::revoke(const note::Withdraw &shared) noexcept
{
    ledger_->serials[shared.slot].store(0, std::memory_order_seq_cst);
    return ledger_->in_use.load(std::memory_order_seq_cst) != shared.serial ||
           socket_.peer_has_closed();
}

bool Outlet::copies_for(uint64_t lane_salt) const noexcept
{
    return ledger_->in_use.load(std::memory_order_seq_cst) != 0 &&
           ledger_->in_use_for.load(std::memory_order_relaxed) == lane_salt &&
           !socket_.peer_has_closed();
}

bool outwait_copies(const std::function<bool()> &over)
{
    const soft::Time deadline = soft::KernelClock::now() + kCopyPatience;
    while (!over()) {
        if (soft::KernelClock::now() > deadline) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::microseconds{20});
    }
    return true;
}

void Outlet::forget(const note::Withdraw &shared)
{
    std::unique_lock lock{mutex_};
    const size_t unsent = std::erase_if(backlog_, [&](const Parcel &parcel) {
        const auto *region = std::get_if<note::Share>(&parcel.note);
        return region != nullptr && region->serial == shared.serial;
    });
    free_slots_.push_back(shared.slot);
    if (unsent == 0) {
        send_locked(shared, {});
        lock.unlock();
        ring(Token::sockets);
    }
}

RingWriter *Outlet::datagrams(uint32_t size) noexcept
{
    if (datagrams_.room() < size) [[unlikely]] {
        datagrams_.note_read(ledger_->datagrams_read.load(std::memory_order_acquire));
        if (datagrams_.room() < size) {
            full_since_ = std::min(full_since_, soft::KernelClock::next_tick());
            return nullptr;
        }
        full_since_ = soft::kNever;
    }
    return &datagrams_;
}

bool Outlet::is_stuck() const noexcept
{
    return full_since_ <= soft::KernelClock::last_tick() - kUnreliablePatience;
}

void Outlet::announce_datagrams() noexcept
{
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (ledger_->watching.load(std::memory_order_acquire) == 0) {
        ring(Token{ledger_->token.load(std::memory_order_relaxed)});
    }
}

} // namespace rdmadev::shm

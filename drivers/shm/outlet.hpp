// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "shared_memory.hpp"
#include "socket.hpp"
#include "timer.hpp"

#include <deque>
#include <functional>
#include <mutex>

namespace rdmadev::shm {

/// The way from this worker to another. It can be used at once, though the other may not be polled
/// for a long time. Any thread may use it, except where it says otherwise.
class Outlet {
public:
    /// @p own_wake is signalled when notes begin to wait.
    Outlet(Socket socket, const rdmadev_gid &own_address, core::SharedFile own_wake);

    /// A note that finds no room waits for flush(), unless very many do.
    void send(const Note &note, core::SharedFile file = {});
    void flush() noexcept;
    [[nodiscard]] bool is_clear() const noexcept { return clear_.load(std::memory_order_relaxed); }

    /// Call after publishing something that the other worker is not watching.
    void ring(Token token) noexcept;
    /// Takes the other worker's bell, if it has come. False if that is to be tried again.
    bool read_welcome() noexcept;

    /// Whether the other worker is no more, as last known.
    [[nodiscard]] bool is_gone() const noexcept { return gone_.load(std::memory_order_relaxed); }
    /// The same as of now, by a system call.
    bool find_gone() noexcept;
    [[nodiscard]] int descriptor() const noexcept { return socket_.descriptor(); }

    /// Lets the other worker map a region. Nothing if it has all that it can have.
    std::optional<note::Withdraw> share(note::Share region, core::SharedFile file);
    /// The other worker starts no further copy. False while it is in the middle of one.
    bool revoke(const note::Withdraw &shared) noexcept;
    /// Whether it is in the middle of a copy for the QP that has the lane with this salt.
    [[nodiscard]] bool copies_for(uint64_t lane_salt) const noexcept;
    /// Once revoke() has succeeded.
    void forget(const note::Withdraw &shared);

    // For its worker's engine.

    /// Whether the other worker was there a few microseconds ago. Without this, a mapping would
    /// go on working for as long as it takes to hear of its owner's death.
    bool was_just_there() noexcept;

    /// Null while it has no room for @p size bytes of records.
    RingWriter *datagrams(uint32_t size) noexcept;
    [[nodiscard]] bool is_full() const noexcept { return full_since_ != soft::kNever; }
    /// Whether it has had none for so long that datagrams are to be dropped.
    [[nodiscard]] bool is_stuck() const noexcept;
    void announce_datagrams() noexcept;

private:
    struct Parcel {
        Note note;
        core::SharedFile file;
    };

    void ring_bell(Token token) const noexcept;
    void send_locked(const Note &note, core::SharedFile file);
    /// Returns whether any went.
    bool flush_locked() noexcept;

    Socket socket_;
    core::SharedFile own_wake_;
    core::Mapped<Ledger> ledger_;
    std::atomic<bool> gone_{false};
    std::atomic<bool> clear_{true};
    /// Release: bell_ and wake_ are there, for good.
    std::atomic<bool> welcomed_{false};
    core::Mapped<Bell> bell_;
    plumbing::Descriptor wake_;

    RingWriter datagrams_;
    soft::Time full_since_ = soft::kNever;
    soft::Time last_seen_{};

    std::mutex mutex_;
    std::deque<Parcel> backlog_;
    bool has_missed_rings_ = false;
    std::vector<uint32_t> free_slots_;
    uint32_t slots_used_ = 0;
    uint64_t last_serial_ = 0;
};

/// A peer that takes nothing for this long is not being polled, and UC and UD wait no longer.
inline constexpr soft::Time kUnreliablePatience = std::chrono::milliseconds{100};

inline constexpr std::chrono::milliseconds kCopyPatience{100};
/// Waits that long at most for peers' copies to be @p over, and says whether they are.
bool outwait_copies(const std::function<bool()> &over);

/// Never 0.
uint64_t new_salt();

} // namespace rdmadev::shm

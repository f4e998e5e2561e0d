// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "layout.hpp"
#include "shared_memory.hpp"

#include <vector>

namespace rdmadev::shm {

class Lookout;

/// Something in shared memory to which a peer publishes. The peer then looks whether it is being
/// watched, and otherwise rings the bell. The lookout says that it no longer watches, and then
/// looks once more. So one of them always sees the other.
class Watched {
public:
    struct Sight {
        uint32_t work = 0;
        bool waits_for_owner = false; ///< No bell will ring when it can go on.
    };

    /// It is made and destroyed on the engine's side, and outside Lookout::look().
    explicit Watched(Lookout &lookout) noexcept : lookout_(lookout) {}
    Watched(const Watched &) = delete;
    Watched &operator=(const Watched &) = delete;

    /// Does a bounded amount of what there is to do. Unless @p thorough, what is not urgent may
    /// wait.
    virtual Sight look(bool thorough) noexcept = 0;
    virtual void tell_watching(bool watching) noexcept = 0;

protected:
    ~Watched() { leave(); }

    /// It keeps its token until it leaves.
    Token enrol();
    void leave() noexcept;
    /// Once it is enrolled.
    void watch() noexcept;

private:
    friend Lookout;
    static constexpr uint32_t kNowhere = UINT32_MAX;

    Lookout &lookout_;
    Token token_ = Token::sockets;
    uint32_t place_ = kNowhere;
    uint32_t empty_looks_ = 0;
};

/// Keeps an eye on whatever of a worker's is busy, so that the rest costs nothing.
class Lookout {
public:
    Lookout();

    /// Sets a token's bit in a peer's bell. True if the caller is to wake that peer.
    static bool ring(Bell &bell, Token token) noexcept;
    [[nodiscard]] const plumbing::Descriptor &bell_file() const noexcept { return *file_; }

    [[nodiscard]] bool is_rung() const noexcept
    {
        return bell_->top.load(std::memory_order_relaxed) != 0;
    }
    /// Watches all that was rung for. True if that includes the sockets.
    bool answer() noexcept;
    void watch_all() noexcept;
    [[nodiscard]] bool watches_nothing() const noexcept { return watched_.empty(); }

    /// Looks at some of what is watched, in turn, and returns the work that was done.
    [[gnu::always_inline]] uint32_t look(bool thorough) noexcept
    {
        uint32_t work = 0;
        for (size_t count = std::min(watched_.size(), kLooksPerStep); count != 0; --count) {
            next_ = next_ < watched_.size() ? next_ : 0;
            Watched &each = *watched_[next_++];
            const uint32_t done = each.look(thorough).work;
            work += done;
            each.empty_looks_ = done != 0 ? 0 : each.empty_looks_ + 1;
            if (each.empty_looks_ > (watched_.size() <= kFew ? kLongLinger : kShortLinger))
                [[unlikely]] {
                work += try_to_drop(each);
            }
        }
        return work;
    }

    /// Looks at all of it, thoroughly, and stops watching what is idle.
    uint32_t sweep() noexcept;

    void set_asleep(bool asleep) noexcept;
    /// False once a peer has woken the worker.
    [[nodiscard]] bool is_asleep() const noexcept
    {
        return bell_->asleep.load(std::memory_order_relaxed) != 0;
    }

private:
    friend Watched;

    static constexpr size_t kLooksPerStep = 64;
    /// Looking at a few costs less than their bells would. Looking at many does not.
    static constexpr size_t kFew = 8;
    static constexpr uint32_t kLongLinger = 4096;
    static constexpr uint32_t kShortLinger = 8;

    uint32_t try_to_drop(Watched &watched) noexcept;
    void drop(Watched &watched) noexcept;

    core::SharedFile file_;
    core::Mapped<Bell> bell_;
    std::vector<Watched *> watched_;
    size_t next_ = 0;
    std::vector<Watched *> by_token_{nullptr, nullptr}; ///< The first two are no Watched's.
    std::vector<Token> free_tokens_;
};

} // namespace rdmadev::shm

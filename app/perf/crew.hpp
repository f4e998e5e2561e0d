// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <vector>

namespace rdmadev::perf {

/// Work that has a share for each lcore. Share 0 is the main lcore's.
class Duty {
public:
    Duty() = default;
    Duty(const Duty &) = delete;
    Duty &operator=(const Duty &) = delete;

    /// Takes a share over from another thread.
    virtual void adopt(unsigned share) = 0;
    /// Returns 0 if there was nothing to do.
    virtual uint32_t step(unsigned share) = 0;

protected:
    ~Duty() = default;
};

/// The lcores other than the main one. They work only during a slice. While they are halted all
/// shares are the main lcore's, so setting up and counting need no locks.
class Crew {
public:
    Crew();
    Crew(const Crew &) = delete;
    Crew &operator=(const Crew &) = delete;
    ~Crew() { halt(); }

    /// With the main one.
    [[nodiscard]] unsigned lcores() const { return static_cast<unsigned>(hands_.size()) + 1; }
    /// How many shares, from the first, are the main lcore's now.
    [[nodiscard]] unsigned shares_of_main() const { return running_ ? 1 : lcores(); }

    // These halt it.
    void add(Duty &duty);
    void remove(Duty &duty);

    void resume();
    void halt() noexcept;

    /// Throws what an lcore threw, once.
    void check();

private:
    struct Hand {
        Crew *crew;
        unsigned lcore;
        unsigned share;
        std::exception_ptr failure;
    };

    void work(Hand &hand) noexcept;

    std::vector<Hand> hands_;
    std::vector<Duty *> duties_;
    bool running_ = false;
    /// Hands the shares out and back. It is EAL's launch and wait again, where a sanitizer sees it.
    std::atomic<unsigned> at_work_{0};
    std::atomic<bool> stop_{false};
    std::atomic<bool> failed_{false};
};

} // namespace rdmadev::perf

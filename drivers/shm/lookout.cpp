// SPDX-License-Identifier: BSD-3-Clause
#include "lookout.hpp"

#include "error.hpp"

namespace rdmadev::shm {
namespace {

void set_bit(std::atomic<uint64_t> &word, uint32_t number) noexcept
{
    const uint64_t bit = uint64_t{1} << (number % Bell::kFanOut);
    if ((word.load(std::memory_order_seq_cst) & bit) == 0) {
        word.fetch_or(bit, std::memory_order_seq_cst);
    }
}

/// Clears the word, and visits its bits as numbers within the level below.
void take_bits(std::atomic<uint64_t> &word, uint32_t own_number, auto visit) noexcept
{
    for (uint64_t bits = word.exchange(0, std::memory_order_seq_cst); bits != 0; bits &= bits - 1) {
        visit(own_number * Bell::kFanOut + static_cast<uint32_t>(std::countr_zero(bits)));
    }
}

} // namespace

Token Watched::enrol()
{
    if (token_ != Token::sockets) {
        return token_;
    }
    auto &by_token = lookout_.by_token_;
    auto &free = lookout_.free_tokens_;
    if (free.empty()) {
        if (by_token.size() == Bell::kTokens) {
            core::fail(ENOSPC, "the worker has its limit of QPs and peers");
        }
        // So that nothing else need allocate.
        free.reserve(std::bit_ceil(by_token.size()));
        lookout_.watched_.reserve(std::bit_ceil(by_token.size()));
        by_token.push_back(nullptr);
        free.push_back(static_cast<Token>(by_token.size() - 1));
    }
    token_ = free.back();
    free.pop_back();
    by_token[static_cast<size_t>(token_)] = this;
    return token_;
}

void Watched::leave() noexcept
{
    if (place_ != kNowhere) {
        lookout_.drop(*this);
    }
    if (token_ != Token::sockets) {
        lookout_.by_token_[static_cast<size_t>(token_)] = nullptr;
        lookout_.free_tokens_.push_back(std::exchange(token_, Token::sockets));
    }
}

void Watched::watch() noexcept
{
    if (place_ == kNowhere) {
        place_ = static_cast<uint32_t>(lookout_.watched_.size());
        lookout_.watched_.push_back(this);
    }
    empty_looks_ = 0;
    tell_watching(true);
}

Lookout::Lookout() : file_(core::create_shared_file("rdmadev-bell", sizeof(Bell))), bell_(*file_) {}

bool Lookout::ring(Bell &bell, Token token) noexcept
{
    const uint32_t number = static_cast<uint32_t>(token) % Bell::kTokens;
    const uint32_t word = number / Bell::kFanOut;
    set_bit(bell.bottom[word], number);
    set_bit(bell.middle[word / Bell::kFanOut], word);
    set_bit(bell.top, word / Bell::kFanOut);
    return bell.asleep.load(std::memory_order_seq_cst) != 0 &&
           bell.asleep.exchange(0, std::memory_order_relaxed) != 0;
}

bool Lookout::answer() noexcept
{
    bool sockets = false;
    take_bits(bell_->top, 0, [&](uint32_t middle) {
        take_bits(bell_->middle[middle], middle, [&](uint32_t bottom) {
            take_bits(bell_->bottom[bottom], bottom, [&](uint32_t token) {
                sockets = sockets || Token{token} <= Token::everything;
                if (Token{token} == Token::everything) {
                    watch_all();
                } else if (token < by_token_.size() && by_token_[token] != nullptr) {
                    by_token_[token]->watch();
                }
            });
        });
    });
    return sockets;
}

void Lookout::watch_all() noexcept
{
    for (Watched *each : by_token_) {
        if (each != nullptr) {
            each->watch();
        }
    }
}

uint32_t Lookout::try_to_drop(Watched &watched) noexcept
{
    watched.tell_watching(false);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const Watched::Sight sight = watched.look(true);
    if (sight.work != 0) {
        watched.watch();
    } else if (sight.waits_for_owner) {
        watched.empty_looks_ = 0;
    } else {
        drop(watched);
    }
    return sight.work;
}

void Lookout::drop(Watched &watched) noexcept
{
    watched_.back()->place_ = watched.place_;
    watched_[watched.place_] = watched_.back();
    watched_.pop_back();
    watched.place_ = Watched::kNowhere;
}

uint32_t Lookout::sweep() noexcept
{
    uint32_t work = 0;
    for (size_t place = watched_.size(); place-- != 0;) {
        work += try_to_drop(*watched_[place]);
    }
    return work;
}

void Lookout::set_asleep(bool asleep) noexcept
{
    bell_->asleep.store(asleep ? 1 : 0, std::memory_order_relaxed);
    if (asleep) {
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }
}

} // namespace rdmadev::shm

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace rdmadev::test {

/// Random choices that depend on the seed alone, and not on the standard library's distributions.
class Dice {
public:
    explicit Dice(uint64_t seed) : engine_(seed) {}

    uint64_t any() { return engine_(); }
    /// Both ends are included.
    uint32_t between(uint64_t low, uint64_t high)
    {
        return static_cast<uint32_t>(low + any() % (high - low + 1));
    }
    bool chance(double probability)
    {
        return static_cast<double>(any() >> 11U) * 0x1p-53 < probability;
    }
    template <class T> T pick(std::initializer_list<T> choices)
    {
        return choices.begin()[any() % choices.size()];
    }

private:
    std::mt19937_64 engine_;
};

} // namespace rdmadev::test

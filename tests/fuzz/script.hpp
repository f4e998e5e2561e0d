// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "../roce/network.hpp"

#include <algorithm>
#include <bit>

// An input is a script: steps, each after its length in two bytes. The first sets the scene, and
// each other starts with its kind. Any bytes are a valid step, and what it lacks reads as zeros.
namespace rdmadev::test::fuzz {

using Script = std::vector<Bytes>;

struct Target {
    std::string_view name;
    /// A broken invariant is a failure of GoogleTest's, or an exception. Either ends the process.
    void (*play)(const Script &script);
    Script (*make_seed)(uint64_t number);
};

extern const Target kPackets;
extern const Target kCm;
extern const Target kChannel;
extern const Target kDeviceString;

template <class Scene> void play(const Script &script)
{
    Scene scene(script.front());
    for (const Bytes &step : std::span(script).subspan(1)) {
        scene.perform(step);
    }
    scene.finish();
}

/// A step of these bytes, followed by @p rest.
template <class... Parts> Bytes step_of(std::span<const std::byte> rest, Parts... first)
{
    Bytes step{static_cast<std::byte>(first)...};
    step.insert(step.end(), rest.begin(), rest.end());
    return step;
}

inline Bytes rest_of(const Bytes &step, const Reader &read)
{
    return {step.begin() + static_cast<ptrdiff_t>(std::min(read.offset(), step.size())),
            step.end()};
}

/// The next byte, as one of an enumeration that ends with kCount.
template <class Choice> Choice choose(Reader &read)
{
    return static_cast<Choice>(read.number(1) % static_cast<uint64_t>(Choice::kCount));
}

/// Lets a time pass that two bytes give, a number and a shift: up to 9 minutes. It stops early if
/// much happens meanwhile, which keeps every input quick.
inline void pass_time(Network &net, Reader &read)
{
    const uint64_t number = read.number(1);
    const Nanos end = net.now() + Nanos(number << read.number(1) % 32);
    net.settle();
    for (unsigned events = 0; events < 64 && net.now() < end; ++events) {
        net.advance(end);
        net.settle();
    }
}

/// Writes down what happens on a network as a script.
class Recorder {
public:
    Recorder(const Network &net, const Bytes &scene, uint8_t wait_kind)
        : script{scene}, net_(net), wait_kind_(wait_kind), last_(net.now())
    {}

    /// Returns the step, which follows one for the time that has passed.
    Bytes add(const Bytes &step)
    {
        if (const auto passed = static_cast<uint64_t>((net_.now() - last_).count()); passed != 0) {
            const int shift = std::max(0, static_cast<int>(std::bit_width(passed)) - 7);
            script.push_back(step_of({}, wait_kind_, (passed >> shift) + 1, shift));
            last_ = net_.now();
        }
        return script.emplace_back(step);
    }

    Script script;

private:
    const Network &net_;
    uint8_t wait_kind_;
    Nanos last_;
};

} // namespace rdmadev::test::fuzz

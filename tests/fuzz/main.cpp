// SPDX-License-Identifier: BSD-3-Clause
// libFuzzer's entry points. Beside its own options the program takes --target=NAME, and
// --seeds=FOLDER to write that target's seeds first.

#include "../roce/dice.hpp"
#include "eal.hpp"
#include "script.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rte_log.h>
#include <sched.h>

#include <fstream>

namespace rdmadev::test::fuzz {
namespace {

constexpr unsigned kSeeds = 32;
constexpr size_t kLongestStep = 512;

const Target *chosen_target;
Dice entropy(0);

/// It has at least one step.
Script unpack(const uint8_t *data, size_t size)
{
    Script script;
    auto rest = std::as_bytes(std::span(data, size));
    while (rest.size() >= 2) {
        const auto step = rest.subspan(2, std::min(Reader(rest).number(2), rest.size() - 2));
        script.emplace_back(step.begin(), step.end());
        rest = rest.subspan(2 + step.size());
    }
    script.resize(std::max<size_t>(script.size(), 1));
    return script;
}

Bytes pack(const Script &script)
{
    Writer write;
    for (const Bytes &step : script) {
        write(step.size(), 2);
        write(step);
    }
    return write.bytes;
}

size_t pack_into(const Script &script, uint8_t *data, size_t room)
{
    const Bytes bytes = pack(script);
    const size_t size = std::min(bytes.size(), room);
    std::copy_n(bytes.begin(), size, reinterpret_cast<std::byte *>(data));
    return size;
}

Script::iterator any_of(Script &script, Dice &dice)
{
    return script.begin() + dice.between(0, script.size() - 1);
}

class AbortOnFailure final : public testing::EmptyTestEventListener {
    void OnTestPartResult(const testing::TestPartResult &result) override
    {
        if (result.failed()) {
            fmt::print(stderr, "{}:{}: {}\n", result.file_name(), result.line_number(),
                       result.message());
            std::abort();
        }
    }
};

std::string_view option(std::span<char *> arguments, std::string_view start)
{
    for (const std::string_view argument : arguments) {
        if (argument.starts_with(start)) {
            return argument.substr(start.size());
        }
    }
    return {};
}

void write_seeds(std::string_view folder)
{
    for (unsigned number = 0; number < kSeeds; ++number) {
        const Bytes seed = pack(chosen_target->make_seed(number));
        std::ofstream file(fmt::format("{}/seed-{}", folder, number), std::ios::binary);
        file.write(reinterpret_cast<const char *>(seed.data()), std::ssize(seed));
        ASSERT_TRUE(file.flush()) << "cannot write in " << folder;
    }
}

void initialise(std::span<char *> arguments)
{
    for (const Target *each : {&kPackets, &kCm, &kChannel, &kDeviceString}) {
        chosen_target = each->name == option(arguments, "--target=") ? each : chosen_target;
    }
    if (chosen_target == nullptr) {
        fmt::print(stderr, "give --target= packets, cm, channel or device_string\n");
        std::_Exit(2);
    }
    testing::InitGoogleTest();
    testing::UnitTest::GetInstance()->listeners().Append(new AbortOnFailure);
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    static const app::Eal eal(arguments[0], app::Eal::standalone_options({.memory_mib = 64}));
    sched_setaffinity(0, sizeof allowed, &allowed); // Or two runs could be stuck on one CPU.
    rte_log_set_level_pattern("lib.rdmadev*", RTE_LOG_ERR);
    if (const auto folder = option(arguments, "--seeds="); !folder.empty()) {
        write_seeds(folder);
    }
}

} // namespace
} // namespace rdmadev::test::fuzz

using namespace rdmadev::test;       // NOLINT(google-build-using-namespace)
using namespace rdmadev::test::fuzz; // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/// In place of libc's, so that an input meets the same keys, PSNs and ids each time.
int getentropy(void *buffer, size_t length)
{
    std::generate_n(static_cast<uint8_t *>(buffer), length, [] { return entropy.any(); });
    return 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    initialise({*argv, static_cast<size_t>(*argc)});
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    entropy = Dice(0);
    chosen_target->play(unpack(data, size));
    return 0;
}

/// Changes the bytes of a step, or repeats, moves or drops one.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    Dice dice(seed);
    Script script = unpack(data, size);
    auto chosen = any_of(script, dice);
    const uint32_t change = dice.between(0, 9);
    if (change < 3 && chosen != script.begin()) {
        Bytes step = *chosen;
        if (change != 0) {
            script.erase(chosen);
        }
        if (change != 1) {
            script.insert(any_of(script, dice) + 1, std::move(step));
        }
        return pack_into(script, data, room);
    }
    if (change == 3) {
        chosen = script.insert(chosen + 1, step_of({}, dice.any(), dice.any(), dice.any(), 0, 0));
    }
    const size_t before = chosen->size();
    // Most changes keep the length, since an insertion shifts every field behind it.
    chosen->resize(dice.chance(0.2) || before == 0 ? std::max(before, kLongestStep) : before);
    chosen->resize(
        LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(chosen->data()), before, chosen->size()));
    return pack_into(script, data, room);
}

/// Puts a few steps of one script into another.
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other_data,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed)
{
    Dice dice(seed);
    Script script = unpack(data, size);
    Script other = unpack(other_data, other_size);
    const auto first = any_of(other, dice);
    script.insert(any_of(script, dice) + 1, first,
                  first + std::min<ptrdiff_t>(dice.between(1, 8), other.end() - first));
    return pack_into(script, out, room);
}
}
// NOLINTEND(readability-identifier-naming)

// SPDX-License-Identifier: BSD-3-Clause
#include "seeds.hpp"

#include "text.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

namespace rdmadev::test {
namespace {

std::optional<uint64_t> from_environment(const char *name)
{
    const char *text = std::getenv(name); // NOLINT(concurrency-mt-unsafe): nothing sets any.
    return text != nullptr ? std::optional(app::parse_size(text)) : std::nullopt;
}

} // namespace

void for_each_seed(uint64_t default_seeds, std::initializer_list<const char *> symptoms,
                   const std::function<void(uint64_t, Totals &)> &trial)
{
    const auto chosen = from_environment("RDMADEV_TEST_SEED");
    const uint64_t first_seed = chosen.value_or(1);
    const uint64_t seeds =
        from_environment("RDMADEV_TEST_SEEDS").value_or(chosen ? 1 : default_seeds);
    Totals totals;
    for (const char *name : symptoms) {
        totals[name] = 0;
    }
    for (uint64_t seed = first_seed; seed - first_seed < seeds; ++seed) {
        try {
            trial(seed, totals);
        } catch (const std::exception &error) {
            ADD_FAILURE() << error.what();
        }
        ASSERT_FALSE(testing::Test::HasFailure()) << "repeat with RDMADEV_TEST_SEED=" << seed;
    }
    for (const auto &[name, total] : totals) {
        EXPECT_TRUE(total > 0 || seeds < default_seeds) << name;
        testing::Test::RecordProperty(name, std::to_string(total));
    }
}

} // namespace rdmadev::test

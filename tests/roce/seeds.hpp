// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rdmadev::test {

/// Ends a trial as failed, unless the condition holds.
inline void require(bool holds, std::string_view what)
{
    if (!holds) {
        throw std::runtime_error(std::string(what));
    }
}

/// Has an entry for each symptom, to which a trial adds.
using Totals = std::map<std::string, uint64_t>;

/// Runs a trial for each seed up to the first that fails. RDMADEV_TEST_SEED chooses the first seed,
/// and RDMADEV_TEST_SEEDS how many.
///
/// @param symptoms What must happen in a full run, or the trials are not what they claim.
void for_each_seed(uint64_t default_seeds, std::initializer_list<const char *> symptoms,
                   const std::function<void(uint64_t, Totals &)> &trial);

} // namespace rdmadev::test

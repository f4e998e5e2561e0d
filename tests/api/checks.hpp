// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "deviations.hpp"
#include "support/printers.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace rdmadev::test {

/// Ends the test as skipped, from any depth, a fixture's constructor included.
[[noreturn]] void skip(const std::string &reason);

testing::AssertionResult completed(const rdmadev_wc &wc, uint64_t wr_id,
                                   const Statuses &status = RDMADEV_WC_SUCCESS);

/// There are exactly @p count, with this status, and their ids count up from @p first_id.
testing::AssertionResult in_order(std::span<const rdmadev_wc> wc, size_t count,
                                  uint64_t first_id = 0,
                                  rdmadev_wc_status status = RDMADEV_WC_SUCCESS);

/// Their ids count up from 0: any number succeed, one fails with @p cause, the rest are flushed.
testing::AssertionResult fail_once(std::span<const rdmadev_wc> wc, const Statuses &cause);

/// An event of the connection manager has this type, QP and cause.
testing::AssertionResult is_event(const rdmadev_cm_event &event, rdmadev_cm_event_type type,
                                  const rdmadev_qp *qp = nullptr,
                                  rdmadev_cm_cause cause = RDMADEV_CM_CAUSE_NONE);

/// The last call left a message of its own, which holds @p words in any letter case.
testing::AssertionResult explained(std::string_view words = "");

/// A control call failed with this errno value, and explained().
testing::AssertionResult refused(int result, int code, std::string_view words = "");

/// Each of these control calls is refused() with EINVAL.
testing::AssertionResult each_invalid(std::initializer_list<std::function<int()>> calls);

/// A posting call failed with EINVAL, and explained().
testing::AssertionResult invalid(int post_errno, std::string_view words = "");

} // namespace rdmadev::test

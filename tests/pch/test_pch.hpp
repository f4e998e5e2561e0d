// SPDX-License-Identifier: BSD-3-Clause
// What most tests include from outside the project. Each still names its own headers.

#include <rte_config.h>

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <numeric>
#include <random>
#include <ranges>
#include <span>
#include <thread>

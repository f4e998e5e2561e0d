// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "copy.hpp"

namespace rdmadev::soft {

using plumbing::copy_bytes;
using plumbing::keep_as_branch;
using plumbing::load;
using plumbing::store;

} // namespace rdmadev::soft

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "provider/provider.hpp"

namespace rdmadev::test::provider {

/// Gives new objects a data path that does nothing: every receive and signalled send is complete as
/// soon as it is posted. All CQs share one ring of 256 entries, so use one QP at a time.
void make_idle(Provider &provider);

/// What each completion says, beside its wr_id.
void complete_as(const ibv_wc &wc);

} // namespace rdmadev::test::provider

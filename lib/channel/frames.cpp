// SPDX-License-Identifier: BSD-3-Clause
#include "frames.hpp"

#include "report.hpp"

#include <rte_cycles.h>

#include <algorithm>

namespace rdmadev::channel {

void FrameStore::grow()
{
    // Doubling keeps registrations few, and the limit keeps each pause short.
    Slab slab{std::vector<Frame>(std::clamp<size_t>(size_, 64, 1024))};
    slab.region = Mr{pd_, std::as_writable_bytes(std::span{slab.frames}),
                     RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_PRIVATE};
    Slab &kept = slabs_.emplace_back(std::move(slab));
    for (Frame &frame : kept.frames) {
        frame.lkey = kept.region.lkey();
        give(frame);
    }
    size_ += kept.frames.size();
}

bool FrameStore::try_to_grow() noexcept
{
    if (rte_rdtsc() < next_try_) {
        rdmadev_set_last_error(ENOMEM, "the hub could not get more memory a moment ago");
        return false;
    }
    if (guarded([this] { grow(); }) == 0) {
        return true;
    }
    next_try_ = rte_rdtsc() + rte_get_tsc_hz();
    warn("a hub cannot get more buffers, so its channels wait for each other: {}",
         rdmadev_last_error());
    return false;
}

} // namespace rdmadev::channel

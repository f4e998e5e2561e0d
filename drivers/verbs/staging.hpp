// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

namespace rdmadev::verbs {

static_assert(sizeof(rdmadev_sge) == sizeof(ibv_sge) &&
              offsetof(rdmadev_sge, length) == offsetof(ibv_sge, length) &&
              offsetof(rdmadev_sge, lkey) == offsetof(ibv_sge, lkey));

/// Lists go to the provider as they are. It only reads them.
inline ibv_sge *provider_list(const rdmadev_sge *buffers) noexcept
{
    return reinterpret_cast<ibv_sge *>(const_cast<rdmadev_sge *>(buffers)); // NOLINT(*-const-cast)
}

/// Where a worker puts a burst into the provider's form.
struct Staging {
    /// A longer burst takes a doorbell for each so many requests.
    static constexpr size_t kBatch = 256;

    explicit Staging(size_t max_buffers)
        // NOLINTNEXTLINE(*-avoid-c-arrays): it is touched only as far as it is used.
        : buffers(std::make_unique_for_overwrite<rdmadev_sge[]>(kBatch * max_buffers))
    {
        for (size_t index = 0; index < kBatch; ++index) {
            sends[index].next = &sends[index] + 1;
            receives[index].next = &receives[index] + 1;
            plain_receives[index] = {.next = &plain_receives[index] + 1, .num_sge = 1};
        }
    }

    // Each is linked to the next, once and for all.
    std::array<ibv_send_wr, kBatch> sends{};
    std::array<ibv_recv_wr, kBatch> receives{};
    std::array<ibv_recv_wr, kBatch> plain_receives{}; ///< Of one buffer each.
    std::array<rdmadev_sge, kBatch> single_buffers{};
    std::unique_ptr<rdmadev_sge[]> buffers; // NOLINT(*-avoid-c-arrays)
};

/// Gives the same bytes as a list that any provider takes, using up room from @p spare, where
/// @p buffers may lie. To some NICs a length of 0 means 2 GiB, so empty buffers are left out, and
/// since lengths are added up in 32 bits, so is what no message can reach.
inline std::span<const rdmadev_sge> without_empty(std::span<const rdmadev_sge> buffers,
                                                  rdmadev_sge *&spare, bool needs_one) noexcept
{
    const rdmadev_sge *const first = spare;
    uint32_t reachable = 1U << 31U;
    for (rdmadev_sge buffer : buffers) {
        buffer.length = std::min(buffer.length, reachable);
        reachable -= buffer.length;
        if (buffer.length != 0) {
            *spare++ = buffer;
        }
    }
    if (needs_one && spare == first) {
        *spare++ = buffers.empty() ? rdmadev_sge{} : buffers.front();
    }
    return {first, spare};
}

struct Submitted {
    uint32_t count;
    int result; ///< The provider's. It may have taken all, and then failed to ring the doorbell.
};

/// Calls @p post with a list of the first @p count staged requests.
template <class Request, class Post>
[[gnu::always_inline]] inline Submitted submit_list(Request *first, size_t count,
                                                    Post post) noexcept
{
    Request &last = first[count - 1];
    last.next = nullptr;
    Request *refused = nullptr;
    const int result = post(first, &refused);
    last.next = &last + 1;
    return {result != 0 && refused != nullptr ? static_cast<uint32_t>(refused - first)
                                              : static_cast<uint32_t>(count),
            result};
}

/// Sets the caller's error for a request that the provider did not take.
[[gnu::cold]] void report_refusal(int result) noexcept;

} // namespace rdmadev::verbs

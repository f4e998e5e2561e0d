// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>
#include <vector>

namespace rdmadev::test::provider {

struct Gid {
    std::string address; ///< IPv4 or IPv6.
    ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
    uint32_t port = 1;
};

/// What one device of the stand-in offers, and its habits. As it stands it has only the classic
/// calls, no resize, and a small inline limit, like bnxt_re or qedr.
struct Profile {
    std::string name = "classic";
    ibv_transport_type transport = IBV_TRANSPORT_IB;
    uint8_t link_layer = IBV_LINK_LAYER_ETHERNET;
    std::vector<ibv_port_state> ports{IBV_PORT_ACTIVE};
    /// All of them claim to belong to the loopback interface.
    std::vector<Gid> gids{{"fe80::1", IBV_GID_TYPE_ROCE_V1},
                          {"fe80::1"},
                          {"127.0.0.1", IBV_GID_TYPE_ROCE_V1},
                          {"127.0.0.1"}};
    uint32_t max_inline_data = 48;
    int max_cqe = 65535;

    bool wr_calls = false;
    bool extended_cq = false;
    bool single_threaded_cq = false;
    bool thread_domains = false;
    bool resize = false;
    bool dmabuf = false;
    /// Queues are made as deep as the next power of two.
    bool rounds_up = false;
    /// A QP in ERR completes its requests without being told to by the test.
    bool flushes = true;
    /// RESET and destruction delete a QP's completions. Otherwise they stay in the CQ.
    bool cleans_cqs = false;
};

inline Profile like_mlx5()
{
    return {.name = "like_mlx5",
            .max_inline_data = 828,
            .wr_calls = true,
            .extended_cq = true,
            .single_threaded_cq = true,
            .thread_domains = true,
            .resize = true,
            .dmabuf = true,
            .rounds_up = true,
            .cleans_cqs = true};
}

inline Profile never_flushing()
{
    return {.name = "never_flushing", .flushes = false};
}

/// Its one GID is a MAC address. It has RC alone, no atomics, windows or immediates, and a QP never
/// leaves ERR.
inline Profile like_iwarp()
{
    return {.name = "like_iwarp",
            .transport = IBV_TRANSPORT_IWARP,
            .gids = {{"200:0:1::", IBV_GID_TYPE_IB}},
            .max_inline_data = 80};
}

} // namespace rdmadev::test::provider

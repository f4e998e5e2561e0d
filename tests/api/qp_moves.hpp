// SPDX-License-Identifier: BSD-3-Clause
// The moves between a QP's states, and the attributes that each takes.
#pragma once

#include <rdmadev.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace rdmadev::test {

inline constexpr auto kReset = RDMADEV_QPS_RESET;
inline constexpr auto kInit = RDMADEV_QPS_INIT;
inline constexpr auto kRtr = RDMADEV_QPS_RTR;
inline constexpr auto kRts = RDMADEV_QPS_RTS;
inline constexpr auto kSqd = RDMADEV_QPS_SQD;
inline constexpr auto kSqe = RDMADEV_QPS_SQE;
inline constexpr auto kErr = RDMADEV_QPS_ERR;
inline constexpr std::array kStates{kReset, kInit, kRtr, kRts, kSqd, kErr};

struct Attribute {
    uint32_t bit;
    const char *name;
};

inline constexpr std::array<Attribute, 17> kAttributes{{
    {RDMADEV_QP_CUR_STATE, "CUR_STATE"},
    {RDMADEV_QP_NOTIFY_SQ_DRAINED, "NOTIFY_SQ_DRAINED"},
    {RDMADEV_QP_ACCESS, "ACCESS"},
    {RDMADEV_QP_QKEY, "QKEY"},
    {RDMADEV_QP_PATH, "PATH"},
    {RDMADEV_QP_PATH_MTU, "PATH_MTU"},
    {RDMADEV_QP_TIMEOUT, "TIMEOUT"},
    {RDMADEV_QP_RETRY_CNT, "RETRY_CNT"},
    {RDMADEV_QP_RNR_RETRY, "RNR_RETRY"},
    {RDMADEV_QP_RQ_PSN, "RQ_PSN"},
    {RDMADEV_QP_MAX_RD_ATOMIC, "MAX_RD_ATOMIC"},
    {RDMADEV_QP_MIN_RNR_TIMER, "MIN_RNR_TIMER"},
    {RDMADEV_QP_SQ_PSN, "SQ_PSN"},
    {RDMADEV_QP_MAX_DEST_RD_ATOMIC, "MAX_DEST_RD_ATOMIC"},
    {RDMADEV_QP_DEST_QP_NUM, "DEST_QP_NUM"},
    {RDMADEV_QP_SELECTIVE_RECOVERY, "SELECTIVE_RECOVERY"},
    {RDMADEV_QP_LAZY_ACKS, "LAZY_ACKS"},
}};

struct Move {
    rdmadev_qp_state from;
    rdmadev_qp_state to;
    uint32_t needs = 0;
    uint32_t may_set = 0;
};

inline constexpr uint32_t kForRtr = RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QP_NUM |
                                    RDMADEV_QP_RQ_PSN | RDMADEV_QP_MAX_DEST_RD_ATOMIC |
                                    RDMADEV_QP_MIN_RNR_TIMER;
inline constexpr uint32_t kRequester =
    RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT | RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_RD_ATOMIC;
inline constexpr uint32_t kLive = RDMADEV_QP_ACCESS | RDMADEV_QP_MIN_RNR_TIMER;

/// What is left for a type of RC's attributes.
inline uint32_t for_type(rdmadev_qp_type type, uint32_t mask)
{
    switch (type) {
    case RDMADEV_QPT_UC:
        return mask & ~(kRequester | RDMADEV_QP_MIN_RNR_TIMER | RDMADEV_QP_MAX_DEST_RD_ATOMIC |
                        RDMADEV_QP_SELECTIVE_RECOVERY);
    case RDMADEV_QPT_UD:
        return (mask & (RDMADEV_QP_SQ_PSN | RDMADEV_QP_CUR_STATE | RDMADEV_QP_NOTIFY_SQ_DRAINED)) |
               ((mask & RDMADEV_QP_ACCESS) != 0 ? +RDMADEV_QP_QKEY : 0U);
    default:
        return mask;
    }
}

inline std::vector<rdmadev_qp_state> states_of(rdmadev_qp_type type)
{
    std::vector states(kStates.begin(), kStates.end());
    if (type != RDMADEV_QPT_RC) {
        states.push_back(kSqe);
    }
    return states;
}

/// The table of <rdmadev/qp.h>.
inline std::vector<Move> legal_moves(rdmadev_qp_type type)
{
    std::vector<Move> moves{
        {kReset, kInit, RDMADEV_QP_ACCESS},
        {kInit, kInit, 0, RDMADEV_QP_ACCESS},
        {kInit, kRtr, kForRtr, RDMADEV_QP_ACCESS | RDMADEV_QP_SELECTIVE_RECOVERY},
        {kRtr, kRts, kRequester | RDMADEV_QP_SQ_PSN, kLive | RDMADEV_QP_CUR_STATE},
        {kRts, kRts, 0, kLive | RDMADEV_QP_CUR_STATE},
        {kSqd, kRts, 0, kLive | RDMADEV_QP_CUR_STATE},
        {kRts, kSqd, 0, RDMADEV_QP_NOTIFY_SQ_DRAINED},
        {kSqd, kSqd, 0, kRequester | kLive | RDMADEV_QP_PATH | RDMADEV_QP_MAX_DEST_RD_ATOMIC},
    };
    for (const auto state : states_of(type)) {
        moves.push_back({state, kReset});
        if (state != kReset) {
            moves.push_back({state, kErr});
        }
        if (state == kSqe) {
            moves.push_back({kSqe, kRts, 0, RDMADEV_QP_CUR_STATE | RDMADEV_QP_ACCESS});
        }
    }
    for (auto &move : moves) {
        if (type == RDMADEV_QPT_RC &&
            ((move.needs | move.may_set) & RDMADEV_QP_MIN_RNR_TIMER) != 0) {
            move.may_set |= RDMADEV_QP_LAZY_ACKS;
        }
        move.needs = for_type(type, move.needs);
        move.may_set = for_type(type, move.may_set);
    }
    return moves;
}

inline std::optional<Move> find_move(rdmadev_qp_state from, rdmadev_qp_state to,
                                     rdmadev_qp_type type = RDMADEV_QPT_RC)
{
    for (const auto &move : legal_moves(type)) {
        if (move.from == from && move.to == to) {
            return move;
        }
    }
    return std::nullopt;
}

} // namespace rdmadev::test

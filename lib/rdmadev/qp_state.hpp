// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

#include <algorithm>

// Moving a QP between states, the same way on every driver. Qp::modify() is defined here too.
namespace rdmadev::core {

/// Enough to keep a link busy with small READs. Each one costs memory at the responder.
inline constexpr uint32_t kDefaultRdAtomic = 32;

/// How many READ requests and atomics a send queue of this depth has use for at once. A long READ
/// may go out as several.
constexpr uint32_t useful_rd_atomic(uint32_t max_send_wr) noexcept
{
    return std::max(max_send_wr, 16U);
}

/// Gives the type, with RC for 0, if the device has it.
rdmadev_qp_type checked_type(rdmadev_qp_type type, const rdmadev_device_info &device);
/// Fails unless @p mtu is one of the five path MTUs and at most @p largest.
void check_mtu(uint32_t mtu, uint32_t largest, const char *name);
/// Checks all but the addresses.
void check_path(const rdmadev_path &path);
void check_conn_param(const rdmadev_conn_param &param, const rdmadev_device_info &device);
/// Fails unless it is an RC or UC QP in RESET or INIT.
void check_connectable(Qp &qp);

/// @p attr with the fields of @p param, and without what that declines.
rdmadev_qp_attr with_param(rdmadev_qp_attr attr, const rdmadev_conn_param &param) noexcept;

/// Moves a QP that is in RESET to INIT.
void initialise(Qp &qp);
/// Takes a QP from RESET or INIT to RTS, with those attributes that its type has.
void bring_up(Qp &qp, const rdmadev_qp_attr &attr);

bool can_recover_selectively(const Qp &qp) noexcept;
rdmadev_endpoint endpoint_of(const Qp &qp);
void connect(Qp &qp, const rdmadev_endpoint &local, const rdmadev_endpoint &remote,
             const rdmadev_conn_param &param);
void enable(Qp &qp, uint32_t qkey);

/// Moves the QP to ERR. Quiet when nothing is wrong, which includes a QP that was never used.
void drain(Qp &qp);

} // namespace rdmadev::core

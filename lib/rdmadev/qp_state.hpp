// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

// Moving a QP between states, the same way on every driver. Qp::modify() is defined here too.
namespace rdmadev::core {

/// Fails unless @p mtu is one of the five path MTUs and at most @p largest.
void check_mtu(uint32_t mtu, uint32_t largest, const char *name);

void connect(Qp &qp, const rdmadev_endpoint &local, const rdmadev_endpoint &remote,
             const rdmadev_conn_param &param);

/// Moves the QP to ERR. Quiet when nothing is wrong, which includes a QP that was never used.
void drain(Qp &qp);

} // namespace rdmadev::core

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <iosfwd>

// GoogleTest finds these beside the C types, in the global namespace.
std::ostream &operator<<(std::ostream &out, rdmadev_wc_status status);
std::ostream &operator<<(std::ostream &out, rdmadev_wc_opcode opcode);
std::ostream &operator<<(std::ostream &out, rdmadev_qp_state state);
std::ostream &operator<<(std::ostream &out, rdmadev_event_type type);
std::ostream &operator<<(std::ostream &out, const rdmadev_wc &wc);
std::ostream &operator<<(std::ostream &out, rdmadev_qp_type type);
std::ostream &operator<<(std::ostream &out, rdmadev_cm_event_type type);
std::ostream &operator<<(std::ostream &out, rdmadev_cm_cause cause);
std::ostream &operator<<(std::ostream &out, const rdmadev_cm_event &event);

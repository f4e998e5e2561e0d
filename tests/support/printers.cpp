// SPDX-License-Identifier: BSD-3-Clause
#include "printers.hpp"

#include <array>
#include <ostream>

std::ostream &operator<<(std::ostream &out, rdmadev_wc_status status)
{
    return out << rdmadev_wc_status_name(status);
}

std::ostream &operator<<(std::ostream &out, rdmadev_wc_opcode opcode)
{
    return out << rdmadev_wc_opcode_name(opcode);
}

std::ostream &operator<<(std::ostream &out, rdmadev_qp_state state)
{
    return out << rdmadev_qp_state_name(state);
}

std::ostream &operator<<(std::ostream &out, rdmadev_event_type type)
{
    return out << rdmadev_event_name(type);
}

std::ostream &operator<<(std::ostream &out, const rdmadev_wc &wc)
{
    return out << wc.opcode << ' ' << wc.wr_id << " of " << wc.byte_len << " bytes on QP "
               << wc.qp_num << ": " << wc.status;
}

std::ostream &operator<<(std::ostream &out, rdmadev_qp_type type)
{
    return out << rdmadev_qp_type_name(type);
}

std::ostream &operator<<(std::ostream &out, rdmadev_cm_event_type type)
{
    return out << rdmadev_cm_event_name(type);
}

std::ostream &operator<<(std::ostream &out, rdmadev_cm_cause cause)
{
    return out << rdmadev_cm_cause_name(cause);
}

std::ostream &operator<<(std::ostream &out, const rdmadev_cm_event &event)
{
    std::array<char, RDMADEV_CM_EVENT_STRLEN> text{};
    return out << event.type << '/' << event.cause << " ("
               << rdmadev_cm_event_format(&event, text.data()) << ')';
}

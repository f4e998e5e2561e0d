// SPDX-License-Identifier: BSD-3-Clause
#include "printers.hpp"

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

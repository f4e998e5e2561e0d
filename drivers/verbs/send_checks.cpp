// SPDX-License-Identifier: BSD-3-Clause
#include "send_checks.hpp"

#include "nic_qp.hpp"
#include "posters.hpp"

namespace rdmadev::verbs {
namespace {

struct Need {
    rdmadev_capability capability;
    const char *what;
};

constexpr std::optional<Need> need_of(rdmadev_wr_opcode opcode) noexcept
{
    switch (opcode) {
    case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
    case RDMADEV_WR_SEND_WITH_IMM:
        return Need{RDMADEV_CAP_IMMEDIATE, "immediate data"};
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
        return Need{RDMADEV_CAP_ATOMIC, "atomics"};
    case RDMADEV_WR_LOCAL_INV:
        return Need{RDMADEV_CAP_MW_TYPE_2, "keys that can be invalidated"};
    case RDMADEV_WR_SEND_WITH_INV:
        return Need{RDMADEV_CAP_SEND_WITH_INV, "SEND with invalidate"};
    case RDMADEV_WR_REG_MR:
        return Need{RDMADEV_CAP_FASTREG, "fast registration"};
    default:
        return std::nullopt;
    }
}

bool has_operation(rdmadev_qp_type type, rdmadev_wr_opcode opcode) noexcept
{
    if (type == RDMADEV_QPT_UD) {
        return core::kDatagrams.has(opcode);
    }
    return type == RDMADEV_QPT_RC ||
           (!core::kFetches.has(opcode) && opcode != RDMADEV_WR_SEND_WITH_INV);
}

bool can_bind(const core::Qp &qp, const rdmadev_bind_info &bind) noexcept
{
    if (window_of(bind) == nullptr) {
        return false;
    }
    const ibv_mw &window = *window_of(bind);
    const auto *region = static_cast<const Region *>(bind.mr);
    if (window.pd != provider_pd(qp.pd()) ||
        (window.type == IBV_MW_TYPE_1 && (bind.access & RDMADEV_ACCESS_ZERO_BASED) != 0)) {
        return false;
    }
    return bind.length == 0 ? window.type == IBV_MW_TYPE_1
                            : &region->pd() == &qp.pd() &&
                                  region->may_show({bind.addr, bind.length}, bind.access);
}

rdmadev_wc_status foresee(const QueuePair &qp, const rdmadev_send_wr &wr, uint64_t length) noexcept
{
    if (!can_start(qp, wr.opcode)) {
        return RDMADEV_WC_LOC_QP_OP_ERR;
    }
    if ((core::kAtomics.has(wr.opcode) && length != sizeof(uint64_t)) ||
        (qp.type() == RDMADEV_QPT_UD && length > qp.worker().device().info().mtu)) {
        return RDMADEV_WC_LOC_LEN_ERR;
    }
    return wr.opcode != RDMADEV_WR_BIND_MW || can_bind(qp, *wr.bind) ? RDMADEV_WC_SUCCESS
                                                                     : RDMADEV_WC_MW_BIND_ERR;
}

} // namespace

bool can_start(const QueuePair &qp, rdmadev_wr_opcode opcode) noexcept
{
    const std::optional<Need> need = need_of(opcode);
    return (!need || qp.worker().device().has(need->capability)) &&
           has_operation(qp.type(), opcode) && (!core::kFetches.has(opcode) || qp.may_fetch());
}

std::optional<CheckedSend> check_send(const QueuePair &qp, const rdmadev_send_wr &wr,
                                      rdmadev_sge *&spare) noexcept
{
    const Device &device = qp.owner().nic();
    const rdmadev_device_info &limits = device.info();
    const rdmadev_qp_cap &cap = qp.attr().cap;
    if (const auto need = need_of(wr.opcode); need && !device.has(need->capability)) [[unlikely]] {
        core::report(ENOTSUP, "the verbs device {} has no {}",
                     fmt::make_format_args(limits.name, need->what));
        return std::nullopt;
    }
    if (core::kKeyChanges.has(wr.opcode) && !core::check_key_change(qp, wr)) {
        return std::nullopt;
    }
    const auto buffers = core::list_buffers(qp, wr, {spare, cap.max_send_sge});
    if (!buffers || !core::check_form(wr, buffers->size())) {
        return std::nullopt;
    }
    const uint64_t length = core::total_length(*buffers);
    if (!core::check_length(length, (wr.flags & RDMADEV_SEND_INLINE) != 0,
                            {limits.max_message_size, cap.max_inline_data}) ||
        (qp.type() == RDMADEV_QPT_UD && core::kDatagrams.has(wr.opcode) &&
         !core::check_target(qp, wr.ud))) {
        return std::nullopt;
    }
    const core::BufferList list = without_empty(*buffers, spare, device.quirks().needs_a_buffer);
    if (wr.opcode == RDMADEV_WR_RDMA_READ && list.size() > limits.max_read_sge) {
        core::refuse("{} buffers exceed the device's max_read_sge of {}", list.size(),
                     limits.max_read_sge);
        return std::nullopt;
    }
    return CheckedSend{list, static_cast<uint32_t>(length), foresee(qp, wr, length)};
}

void record_send(Slot &slot, const rdmadev_send_wr &wr, uint32_t length) noexcept
{
    slot.wr_id = wr.wr_id;
    slot.outcome = {core::completion_opcode(wr.opcode), length};
    slot.mbuf = wr.mbuf;
    if (wr.opcode == RDMADEV_WR_LOCAL_INV) {
        slot.outcome.length = wr.invalidate_rkey;
    } else if (wr.opcode == RDMADEV_WR_BIND_MW) {
        slot.outcome.length = wr.bind->key;
        slot.region = wr.bind->length != 0 ? static_cast<Region *>(wr.bind->mr) : nullptr;
        if (slot.region != nullptr) {
            slot.region->claim();
        }
    }
}

} // namespace rdmadev::verbs

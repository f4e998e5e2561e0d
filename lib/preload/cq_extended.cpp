// SPDX-License-Identifier: BSD-3-Clause
// ibv_start_poll() and its readers, over the ordinary poll.

#include "objects.hpp"

#include <chrono>

namespace rdmadev::preload {
namespace {

constexpr uint64_t kTimestamps =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

int next_poll(ibv_cq_ex *visible)
{
    Cq &cq = Cq::of(visible);
    const int taken = poll(cq, 1, &cq.current.wc, &cq.current.time);
    if (taken != 1) {
        return taken == 0 ? ENOENT : EIO;
    }
    visible->wr_id = cq.current.wc.wr_id;
    visible->status = cq.current.wc.status;
    return 0;
}

void end_poll(ibv_cq_ex *cq)
{
    pthread_mutex_unlock(&cq->mutex);
}

int start_poll(ibv_cq_ex *cq, ibv_poll_cq_attr *attr)
{
    if (attr != nullptr && attr->comp_mask != 0) {
        return EINVAL;
    }
    pthread_mutex_lock(&cq->mutex);
    const int error = next_poll(cq);
    if (error != 0) {
        end_poll(cq);
    }
    return error;
}

template <auto kField, class Result> void set_reader(Result (*&reader)(ibv_cq_ex *)) noexcept
{
    reader = [](ibv_cq_ex *cq) -> Result { return Cq::of(cq).current.wc.*kField; };
}

uint64_t read_wallclock(ibv_cq_ex *cq)
{
    const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
    return now.count() - (device_time() - Cq::of(cq).current.time);
}

ibv_cq_ex *create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr)
{
    return create([&](Adapter &adapter) {
        const uint32_t flags =
            (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attr->flags : 0;
        require((attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) == 0,
                "comp_mask has unknown bits");
        if ((attr->wc_flags & ~(IBV_WC_STANDARD_FLAGS | kTimestamps)) != 0 ||
            (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0) {
            fail(EOPNOTSUPP, "a CQ has the standard fields and timestamps, and can overrun");
        }
        Cq &own = make_cq(adapter, context, *attr);
        own.timestamps = (attr->wc_flags & kTimestamps) != 0;
        ibv_cq_ex &cq = own.face.visible;
        cq.start_poll = start_poll;
        cq.next_poll = next_poll;
        cq.end_poll = end_poll;
        set_reader<&ibv_wc::opcode>(cq.read_opcode);
        set_reader<&ibv_wc::vendor_err>(cq.read_vendor_err);
        set_reader<&ibv_wc::byte_len>(cq.read_byte_len);
        set_reader<&ibv_wc::qp_num>(cq.read_qp_num);
        set_reader<&ibv_wc::src_qp>(cq.read_src_qp);
        set_reader<&ibv_wc::wc_flags>(cq.read_wc_flags);
        set_reader<&ibv_wc::slid>(cq.read_slid);
        set_reader<&ibv_wc::sl>(cq.read_sl);
        set_reader<&ibv_wc::dlid_path_bits>(cq.read_dlid_path_bits);
        cq.read_imm_data = [](ibv_cq_ex *each) { return Cq::of(each).current.wc.imm_data; };
        cq.read_completion_ts = [](ibv_cq_ex *each) { return Cq::of(each).current.time; };
        cq.read_completion_wallclock_ns = read_wallclock;
        return &cq;
    });
}

} // namespace

void add_extended_cq_calls(verbs_context &verbs) noexcept
{
    verbs.create_cq_ex = create_cq_ex;
}

} // namespace rdmadev::preload

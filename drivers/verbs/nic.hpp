// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "dispatcher.hpp"
#include "driver.hpp"
#include "port.hpp"

namespace rdmadev::verbs {

/// The most buffers in a request, whatever the device allows.
inline constexpr uint32_t kMaxBuffers = 64;
/// The inline data that every QP gets, if the device has that much.
inline constexpr uint32_t kUsualInline = 28;

/// What a provider gets wrong or leaves out, and the driver makes up for.
struct Quirks {
    /// The extended CQ loses entries, or takes a SEND with an immediate for a WRITE.
    bool faulty_extended_cq = false;
    /// The ibv_wr_* calls add up a list's lengths wrongly.
    bool faulty_list_calls = false;
    /// RESET is impossible, or leaves the library's queues as they were.
    bool qps_serve_once = false;
    /// The library crashes on a bind without a region, so a type 1 window cannot be unbound.
    bool cannot_unbind = false;
    /// The library refuses it, whatever the kernel says.
    bool lacks_send_with_inv = false;
    /// Short data comes in the completion, and the CPU copies it to the buffer's address.
    bool scatters_by_cpu = false;
    /// A retry count of 7 means for ever.
    bool endless_retries = false;
    /// Completions have the kernel's bit for an invalidation, where verbs has IBV_WC_IP_CSUM_OK.
    bool kernel_invalidate_flag = false;
    /// A bind fails unless the ibv_mw has the window's last key, and reads its region even if the
    /// length is 0.
    bool fussy_binds = false;
    /// A window's key reaches all of its region.
    bool unbounded_windows = false;
    /// What was posted in SQD waits for a doorbell.
    bool resumes_at_doorbell = false;
    /// SENDs and WRITEs complete while an earlier READ is under way.
    bool overtakes_reads = false;
    /// A request must have a buffer, if only an empty one.
    bool needs_a_buffer = false;
    /// The library takes the 145th page that the kernel maps for it for an error.
    bool has_a_bad_page = false;
};

class Device final : public core::Device {
public:
    Device(Port port, bool classic_calls);

    std::unique_ptr<core::Pd> create_pd() override;
    std::unique_ptr<core::Worker> create_worker(const rdmadev_worker_attr &attr) override;
    [[nodiscard]] bool link_is_up() const noexcept override { return dispatcher_.link_is_up(); }

    [[nodiscard]] std::span<const std::string_view> kept_counters() const noexcept override;

    [[nodiscard]] const Port &port() const noexcept { return port_; }
    [[nodiscard]] const Quirks &quirks() const noexcept { return quirks_; }
    /// Whether to keep to ibv_post_send() and ibv_poll_cq(), and to no thread domain.
    [[nodiscard]] bool classic_calls() const noexcept { return classic_calls_; }
    Dispatcher &dispatcher() noexcept { return dispatcher_; }

private:
    Port port_;
    Quirks quirks_;
    bool classic_calls_;
    Owned<ibv_cq> over_bad_page_;
    Dispatcher dispatcher_;
};

} // namespace rdmadev::verbs

// SPDX-License-Identifier: BSD-3-Clause
// Opening a device: what it can do, and how far.

#include "open.hpp"

#include "memory.hpp"
#include "nic_worker.hpp"

#include <algorithm>

namespace rdmadev::verbs {
namespace {

constexpr uint32_t kSoftRoceVendor = 0xffffff;
constexpr uint32_t kSoftIwarpVendor = 0x626d74;
constexpr uint32_t kBroadcom = 0x14e4;
constexpr uint32_t kIntel = 0x8086;
constexpr uint32_t kMellanox = 0x02c9;

// Those that a device sets no limit to are as on the software devices.
constexpr uint32_t kMaxWorkers = 256;
constexpr uint32_t kMaxMessageSize = 1U << 30U;
constexpr uint32_t kMaxCqSize = (1U << 22U) - 1;
constexpr uint32_t kMaxInline = 1024;
/// To librdmacm, 255 means as many as there are.
constexpr int kMaxRdAtomic = 254;

Quirks quirks_of(const Port &port) noexcept
{
    const ibv_device_attr &device = port.device_attr();
    const bool irdma = device.vendor_id == kIntel;
    const bool bnxt_re = device.vendor_id == kBroadcom;
    const bool rxe = device.vendor_id == kSoftRoceVendor;
    const bool siw = device.vendor_id == kSoftIwarpVendor;
    return {.faulty_extended_cq = rxe || irdma,
            .faulty_list_calls = rxe,
            .qps_serve_once = port.is_iwarp() || irdma || bnxt_re,
            .cannot_unbind = irdma,
            .lacks_send_with_inv = bnxt_re,
            .scatters_by_cpu = device.vendor_id == kMellanox,
            .endless_retries = rxe,
            .kernel_invalidate_flag = rxe,
            .fussy_binds = rxe,
            .unbounded_windows = rxe,
            .resumes_at_doorbell = rxe,
            .overtakes_reads = siw,
            .needs_a_buffer = siw,
            .has_a_bad_page = siw};
}

/// Finds out what no attribute tells, by trying.
class Probe {
public:
    explicit Probe(ibv_context *context)
        : pd_(made(ibv_alloc_pd(context), "ibv_alloc_pd")),
          cq_(made(ibv_create_cq(context, 2, nullptr, nullptr, 0), "ibv_create_cq"))
    {
        made(create_qp(IBV_QPT_RC, 0), "ibv_create_qp");
    }

    [[nodiscard]] bool has(ibv_qp_type type) const
    {
        return exists(create_qp(type, 0), "ibv_create_qp");
    }
    [[nodiscard]] bool has(ibv_mw_type type) const
    {
        return exists(ibv_alloc_mw(pd_.get(), type), "ibv_alloc_mw");
    }

    [[nodiscard]] uint32_t max_inline() const noexcept
    {
        const auto fits = [this](uint32_t size) {
            return Owned<ibv_qp>{create_qp(IBV_QPT_RC, size)} != nullptr;
        };
        uint32_t works = 0;
        // The kernel may log each failure, so it stops as soon as one byte more fails.
        for (uint32_t fails = kMaxInline + 1; works + 1 < fails && fits(works + 1);) {
            const uint32_t size = (works + fails) / 2;
            (fits(size) ? works : fails) = size;
        }
        return works;
    }

    /// Only a device that has it gets as far as looking at the descriptor.
    [[nodiscard]] bool has_dmabuf() const
    {
        const Owned<ibv_mr> region{ibv_reg_dmabuf_mr(pd_.get(), 0, 4096, 0, -1, 0)};
        return region != nullptr || errno == EBADF;
    }

private:
    template <class Object> static bool exists(Object *object, const char *call)
    {
        if (object == nullptr && (errno == ENOMEM || errno == EIO)) { // These say nothing of it.
            fail_call(errno, call);
        }
        return Owned<Object>{object} != nullptr;
    }

    [[nodiscard]] ibv_qp *create_qp(ibv_qp_type type, uint32_t inline_size) const noexcept
    {
        ibv_qp_init_attr attr{.send_cq = cq_.get(),
                              .recv_cq = cq_.get(),
                              .cap = {1, 1, 1, 1, inline_size},
                              .qp_type = type};
        return ibv_create_qp(pd_.get(), &attr);
    }

    Owned<ibv_pd> pd_;
    Owned<ibv_cq> cq_;
};

uint32_t capabilities_of(const Port &port, const Probe &probe)
{
    const ibv_device_attr &device = port.device_attr();
    const auto flagged = [&](uint32_t flags) { return (device.device_cap_flags & flags) != 0; };
    const bool roce = !port.is_iwarp();
    const Quirks quirks = quirks_of(port);
    uint32_t capabilities = 0;
    const auto add = [&](uint32_t some, bool present) { capabilities |= present ? some : 0; };
    add(RDMADEV_CAP_IMMEDIATE | RDMADEV_CAP_CONNECT_BY_HAND | RDMADEV_CAP_RNR_RETRY, roce);
    add(RDMADEV_CAP_UC, roce && probe.has(IBV_QPT_UC));
    add(RDMADEV_CAP_UD, roce && probe.has(IBV_QPT_UD));
    add(RDMADEV_CAP_ATOMIC, device.atomic_cap != IBV_ATOMIC_NONE);
    add(RDMADEV_CAP_SRQ, device.max_srq > 0);
    add(RDMADEV_CAP_MW_TYPE_1,
        flagged(IBV_DEVICE_MEM_WINDOW) && !quirks.cannot_unbind && probe.has(IBV_MW_TYPE_1));
    add(RDMADEV_CAP_MW_TYPE_2,
        flagged(IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B) &&
            probe.has(IBV_MW_TYPE_2));
    add(RDMADEV_CAP_SEND_WITH_INV,
        flagged(IBV_DEVICE_MEM_MGT_EXTENSIONS) && !quirks.lacks_send_with_inv);
    add(RDMADEV_CAP_DMABUF, probe.has_dmabuf());
    return capabilities;
}

rdmadev_device_info describe(const Port &port)
{
    const Probe probe{port.context()};
    const ibv_device_attr &device = port.device_attr();
    const auto count = [](int limit) { return static_cast<uint32_t>(limit); };
    // One limit stands for QPs and SRQs.
    const auto least = [&](int of_qp, int of_srq) {
        return count(device.max_srq > 0 ? std::min(of_qp, of_srq) : of_qp);
    };
    const uint32_t max_sge = std::min(least(device.max_sge, device.max_srq_sge), kMaxBuffers);
    const uint32_t max_message = port.attr().max_msg_sz;
    return {.driver = "verbs",
            .gid = port.address().gid(),
            .port_id = -1,
            .capabilities = capabilities_of(port, probe),
            .mtu = mtu_bytes(port.attr().active_mtu),
            .max_message_size =
                max_message != 0 ? std::min(max_message, kMaxMessageSize) : kMaxMessageSize,
            .max_workers = kMaxWorkers,
            .max_qps = count(device.max_qp),
            .max_keys = count(device.max_mr),
            // What the provider's CQs cannot hold waits in the driver.
            .max_cq_size = kMaxCqSize,
            .max_wr = least(std::min(device.max_qp_wr, device.max_cqe - 1), device.max_srq_wr),
            .max_sge = max_sge,
            .max_inline_data = probe.max_inline(),
            .max_rd_atomic =
                count(std::min({device.max_qp_rd_atom, device.max_qp_init_rd_atom, kMaxRdAtomic})),
            .max_read_sge = std::clamp(count(device.max_sge_rd), 1U, max_sge),
            .name = port.name()};
}

} // namespace

Device::Device(Port port, bool classic_calls)
    : core::Device(describe(port)), port_(std::move(port)), quirks_(quirks_of(port_)),
      classic_calls_(classic_calls), dispatcher_(port_, *this)
{
    if (quirks_.has_a_bad_page) {
        constexpr int kEntriesInAMebibyte = 32'768;
        over_bad_page_ =
            made(ibv_create_cq(port_.context(), kEntriesInAMebibyte, nullptr, nullptr, 0),
                 "ibv_create_cq");
    }
}

std::span<const std::string_view> Device::kept_counters() const noexcept
{
    // The rest are of packets, which only the NIC sees.
    static constexpr auto kKept = std::to_array<std::string_view>(
        {"send_requests", "recv_requests", "doorbells", "req_cqe_error", "resp_cqe_error",
         "req_cqe_flush_error", "resp_cqe_flush_error", "req_remote_access_errors",
         "req_remote_invalid_request", "req_transport_retries_exceeded", "req_rnr_retries_exceeded",
         "resp_local_length_error"});
    return kKept;
}

std::unique_ptr<core::Pd> Device::create_pd()
{
    return std::make_unique<Domain>(*this);
}

std::unique_ptr<core::Worker> Device::create_worker(const rdmadev_worker_attr & /*attr*/)
{
    if (users(core::User::worker) >= kMaxWorkers) {
        core::fail(ENOSPC, "a device has at most {} workers", kMaxWorkers);
    }
    return std::make_unique<Worker>(*this);
}

std::unique_ptr<core::Device> open(const core::Options &options)
{
    options.allow_only({"name", "port", "ip", "calls"});
    const bool classic_calls = options.chooses("calls", "fastest", "classic");
    return std::make_unique<Device>(Port::open(options), classic_calls);
}

} // namespace rdmadev::verbs

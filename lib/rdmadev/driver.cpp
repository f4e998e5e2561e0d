// SPDX-License-Identifier: BSD-3-Clause
#include "driver.hpp"

#include "diagnosis.hpp"
#include "roster.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_debug.h>

#include <algorithm>
#include <vector>

namespace rdmadev::core {
namespace {

constexpr const char *plural_of(User kind) noexcept
{
    switch (kind) {
    case User::worker:
        return "workers";
    case User::domain:
        return "domains";
    case User::qp:
        return "QPs";
    case User::cq:
        return "CQs";
    case User::srq:
        return "SRQs";
    case User::ah:
        return "address handles";
    case User::listener:
        return "listeners";
    case User::region:
        return "regions or pools";
    case User::bindable:
        break;
    }
    return "windows or fast registrations";
}

[[noreturn]] void lacks(const Device &device, const char *what)
{
    fail(ENOTSUP, "the {} device {} has no {}", device.info().driver, device.info().name, what);
}

Log &log_of(std::string_view driver_name) noexcept
{
    const auto driver = std::ranges::find(drivers(), driver_name, &Driver::name);
    return driver != drivers().end() ? *driver->log : library_log();
}

/// Null if mlx5 has none for it.
Counter *counter_of(WorkerCounters &counters, Half half, rdmadev_wc_status status) noexcept
{
    const bool send = half == Half::requester;
    switch (static_cast<unsigned>(status)) {
    case RDMADEV_WC_REM_ACCESS_ERR:
        return &counters.req_remote_access_errors;
    case RDMADEV_WC_LOC_ACCESS_ERR:
        return &counters.resp_remote_access_errors;
    case RDMADEV_WC_RETRY_EXC_ERR:
        return &counters.req_transport_retries_exceeded;
    case RDMADEV_WC_RNR_RETRY_EXC_ERR:
        return &counters.req_rnr_retries_exceeded;
    case RDMADEV_WC_REM_INV_REQ_ERR:
        return send ? &counters.req_remote_invalid_request : nullptr;
    case RDMADEV_WC_LOC_LEN_ERR:
        return send ? nullptr : &counters.resp_local_length_error;
    default:
        return nullptr;
    }
}

} // namespace

void Parent::check_unused(const char *name) const
{
    std::vector<const char *> kinds;
    for (size_t kind = 0; kind < users_.size(); ++kind) {
        if (users(static_cast<User>(kind)) != 0) {
            kinds.push_back(plural_of(static_cast<User>(kind)));
        }
    }
    if (!kinds.empty()) {
        fail(EBUSY, "the {} still has {}; destroy those first", name, fmt::join(kinds, " and "));
    }
}

Device::Device(const rdmadev_device_info &info)
    : name_(info.name), info_(info), log_(&log_of(info.driver))
{
    info_.name = name_.c_str();
}

Recorder &Device::recorder()
{
    lacks(*this,
          "packet capture; for a NIC, run tcpdump on the RDMA device or its network interface");
}

void Device::log_link_change(bool up) const noexcept
{
    log().write(LogLevel::notice, "{}: the link is {}", info_.name, up ? "up" : "down");
}

void Device::require(rdmadev_capability capability, const char *what) const
{
    if (!has(capability)) {
        lacks(*this, what);
    }
}

void Mr::set_access(uint32_t /*access*/)
{
    fail(ENOTSUP, "this region keeps the rights that it was registered with");
}

// NOLINTNEXTLINE(bugprone-easily-swappable-parameters)
std::unique_ptr<Mr> Pd::register_moved(const AddressRange & /*memory*/, uint64_t /*iova*/,
                                       uint32_t /*access*/)
{
    fail(ENOTSUP, "on this device a region has the addresses of its memory");
}

std::unique_ptr<Mr> Pd::register_dmabuf(int /*fd*/, uint64_t /*offset*/,
                                        const AddressRange & /*range*/, uint32_t /*access*/)
{
    lacks(device(), "dma-buf registration; map the buffer, and register that range");
}

void Worker::check_owner() noexcept
{
    const std::thread::id owner = owner_.load(std::memory_order_relaxed);
    if (owner == std::thread::id{}) {
        adopt();
    } else if (owner != std::this_thread::get_id()) {
        rte_panic("rdmadev: a worker was used by a thread that does not own it; "
                  "hand it over with rdmadev_worker_adopt()\n");
    }
}

size_t Worker::feed(std::span<rte_mbuf *> burst) noexcept
{
    report_static(ENOTSUP, "this worker cannot be fed; that takes a roce device's inline engine");
    return burst.size();
}

ConnectionManager &Worker::connection_manager()
{
    lacks(device(), "connection manager");
}

std::unique_ptr<Ah> Worker::create_ah(Pd & /*pd*/, const rdmadev_path & /*path*/)
{
    lacks(device(), "UD QPs");
}

std::unique_ptr<Bindable> Worker::create_fastreg(Pd & /*pd*/, uint32_t /*max_buffers*/)
{
    lacks(device(), "fast registration; bind a window, or register the memory");
}

void Worker::inject_loss(const rdmadev_loss & /*loss*/)
{
    lacks(device(), "loss injection");
}

uint32_t Worker::service_id() const
{
    fail(ESRCH, "this worker's engine is not a service");
}

bool Worker::ask_about(uint32_t /*qp_num*/, const Reply & /*reply*/)
{
    return false;
}

void Qp::set_num(uint32_t num) noexcept // NOLINT(bugprone-exception-escape): for want of memory
{
    Roster roster;
    const bool listed = roster.remove(*this);
    num_ = num;
    if (listed) {
        roster.add(*this);
    }
}

void Qp::diagnose(Diagnosis &diagnosis)
{
    diagnosis.consider_state(*this, query_state());
}

void Qp::note_failure(Half half, rdmadev_wc_status status, const char *cause) noexcept
{
    failure_.store(static_cast<uint8_t>(status), std::memory_order_relaxed);
    if (Counter *counter = counter_of(worker_->counters(), half, status)) {
        counter->add();
    }
    const Device &device = worker_->device();
    device.log().write(LogLevel::warning, "{}: QP {:#x}: {} has failed with {}. {}",
                       device.info().name, num_,
                       half == Half::requester ? "a send" : "a request of the peer's",
                       rdmadev_wc_status_name(status),
                       cause != nullptr ? cause : rdmadev_wc_status_advice(status));
}

} // namespace rdmadev::core

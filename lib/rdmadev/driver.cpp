// SPDX-License-Identifier: BSD-3-Clause
#include "driver.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_debug.h>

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

void Device::require(rdmadev_capability capability, const char *what) const
{
    if (!has(capability)) {
        lacks(*this, what);
    }
}

// NOLINTNEXTLINE(bugprone-easily-swappable-parameters)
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

} // namespace rdmadev::core

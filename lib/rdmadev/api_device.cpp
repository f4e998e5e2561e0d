// SPDX-License-Identifier: BSD-3-Clause
// The C API of devices, workers and counters.

#include "gid.hpp"
#include "handles.hpp"
#include "telemetry.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <algorithm>
#include <ranges>

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

/// It is here so that a static link that can open a device has it too.
[[gnu::constructor]] void start_telemetry()
{
    register_telemetry();
}

std::unique_ptr<Device> open_device(std::string_view spec)
{
    const size_t comma = std::min(spec.find(','), spec.size());
    const std::string name = lower(trim(spec.substr(0, comma)));
    const auto driver = std::ranges::find(drivers(), name, &Driver::name);
    if (driver == drivers().end()) {
        fail(ENODEV, "there is no driver '{}'; a device string starts with {}", name,
             fmt::join(drivers() | std::views::transform(&Driver::name), " or "));
    }
    std::unique_ptr<Device> device = driver->open(Options{spec.substr(comma)});
    const rdmadev_device_info &info = device->info();
    device->log().write(LogLevel::info, "{}: opened at {}, with MTU {} and the link {}", info.name,
                        IpAddress{info.gid}.text(), info.mtu, device->link_is_up() ? "up" : "down");
    return device;
}

const Device &device_of(const Device &device) noexcept
{
    return device; // NOLINT(*-const-ref-from-parameter)
}

const Device &device_of(const Worker &worker) noexcept
{
    return worker.device();
}

const Device &device_of(const Qp &qp) noexcept
{
    return qp.worker().device();
}

template <class T, class Handle>
int read_counters(Handle *handle, const char *name, rdmadev_counter *counters, uint32_t count)
{
    return guarded([&] {
        if (count != 0) {
            required(counters, "counters");
        }
        T &self = object<T>(handle, name);
        return static_cast<int>(
            self.tally().read({counters, count}, device_of(self).kept_counters()));
    });
}

} // namespace

int rdmadev_open(const char *spec, rdmadev_device **device)
{
    return create(device, [&] { return open_device(&required(spec, "the device string")); });
}

int rdmadev_close(rdmadev_device *device)
{
    return destroy<Device>(device, "device");
}

const rdmadev_device_info *rdmadev_device_get_info(const rdmadev_device *device)
{
    return device != nullptr ? &static_cast<const Device *>(device)->info() : nullptr;
}

bool rdmadev_link_is_up(const rdmadev_device *device)
{
    return device != nullptr && static_cast<const Device *>(device)->link_is_up();
}

int rdmadev_worker_create(rdmadev_device *device, const rdmadev_worker_attr *attr,
                          rdmadev_worker **worker)
{
    return create(worker, [&] {
        return object<Device>(device, "device").create_worker(required(attr, "attr"));
    });
}

int rdmadev_worker_destroy(rdmadev_worker *worker)
{
    return destroy<Worker>(worker, "worker");
}

rdmadev_device *rdmadev_worker_get_device(const rdmadev_worker *worker)
{
    return &static_cast<const Worker *>(worker)->device();
}

int rdmadev_worker_fd(rdmadev_worker *worker)
{
    return guarded([&] { return object<Worker>(worker, "worker").descriptor(); });
}

int rdmadev_worker_arm(rdmadev_worker *worker)
{
    return guarded([&] { object<Worker>(worker, "worker").arm(); });
}

int rdmadev_worker_wait(rdmadev_worker *worker, int timeout_ms)
{
    return guarded([&] {
        auto &self = object<Worker>(worker, "worker");
        self.arm();
        pollfd watched{.fd = self.descriptor(), .events = POLLIN};
        const int ready = poll(&watched, 1, timeout_ms);
        return ready < 0 && errno == EINTR ? 0 : checked_call(ready, "poll");
    });
}

void rdmadev_worker_adopt(rdmadev_worker *worker)
{
    if (worker != nullptr) {
        static_cast<Worker *>(worker)->adopt();
    }
}

int rdmadev_worker_service_id(const rdmadev_worker *worker, uint32_t *id)
{
    return guarded(
        [&] { required(id, "id") = object<const Worker>(worker, "worker").service_id(); });
}

int rdmadev_worker_inject_loss(rdmadev_worker *worker, const rdmadev_loss *loss)
{
    return guarded([&] {
        required(loss, "loss");
        for (const double fraction : {loss->tx, loss->rx}) {
            if (!(fraction >= 0 &&
                  fraction <= 1)) { // NOLINT(readability-simplify-boolean-expr): NaN
                fail(EINVAL, "a loss of {} is not a fraction from 0 to 1", fraction);
            }
        }
        object<Worker>(worker, "worker").inject_loss(*loss);
    });
}

int rdmadev_device_counters(rdmadev_device *device, rdmadev_counter *counters, uint32_t count)
{
    return read_counters<Device>(device, "device", counters, count);
}

int rdmadev_worker_counters(rdmadev_worker *worker, rdmadev_counter *counters, uint32_t count)
{
    return read_counters<Worker>(worker, "worker", counters, count);
}

int rdmadev_qp_counters(rdmadev_qp *qp, rdmadev_counter *counters, uint32_t count)
{
    return read_counters<Qp>(qp, "qp", counters, count);
}

int rdmadev_device_reset_counters(rdmadev_device *device)
{
    return guarded([&] { object<Device>(device, "device").tally().reset(); });
}

int rdmadev_worker_reset_counters(rdmadev_worker *worker)
{
    return guarded([&] { object<Worker>(worker, "worker").tally().reset(); });
}

int rdmadev_qp_reset_counters(rdmadev_qp *qp)
{
    return guarded([&] { object<Qp>(qp, "qp").tally().reset(); });
}

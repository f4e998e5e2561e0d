// SPDX-License-Identifier: BSD-3-Clause
// The C API of captures and dumps.

#include "diagnosis.hpp"
#include "handles.hpp"

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

[[noreturn]] void has_no_capture()
{
    fail(ESRCH, "the device has no capture");
}

} // namespace

int rdmadev_capture_start(rdmadev_device *device, const char *path,
                          const rdmadev_capture_attr *attr)
{
    return guarded([&] {
        object<Device>(device, "device")
            .recorder()
            .start(&required(path, "path"), attr != nullptr ? *attr : rdmadev_capture_attr{});
    });
}

int rdmadev_capture_get_stats(rdmadev_device *device, rdmadev_capture_stats *stats)
{
    return guarded([&] {
        const auto found = object<Device>(device, "device").recorder().stats();
        if (!found) {
            has_no_capture();
        }
        required(stats, "stats") = *found;
    });
}

int rdmadev_capture_stop(rdmadev_device *device, rdmadev_capture_stats *stats)
{
    return guarded([&] {
        rdmadev_capture_stats unwanted{};
        if (!object<Device>(device, "device")
                 .recorder()
                 .stop(stats != nullptr ? *stats : unwanted)) {
            has_no_capture();
        }
    });
}

int rdmadev_qp_dump(FILE *file, rdmadev_qp *qp)
{
    return guarded([&] {
        required(file, "file");
        checked_call(fputs(dump(object<Qp>(qp, "qp")).c_str(), file), "writing the dump");
    });
}

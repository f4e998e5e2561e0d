// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

#include <deque>
#include <map>
#include <mutex>

namespace rdmadev::core {

/// The devices, workers and QPs that the application has, for threads that do not own them.
///
/// An object is on it from after its construction until before its destruction. A Roster holds the
/// one lock for as long as it lives, so what it shows stays alive that long. Its holder must not
/// wait for an engine, which may need the lock too.
class Roster {
public:
    struct QpEntry {
        uint32_t num;
        Qp *qp; ///< Null in a gap.
    };
    struct WorkerEntry {
        Worker *worker;
        /// In the order of their numbers. Gaps are closed only once they are half of it, so that
        /// removing many in any order takes linear time.
        std::deque<QpEntry> qps;
        size_t gaps = 0;
    };
    struct DeviceEntry {
        Device *device;
        std::map<uint32_t, WorkerEntry> workers;
    };
    /// A device, and a worker within its device, has the lowest id that was free.
    using Devices = std::map<uint32_t, DeviceEntry>;

    Roster();

    [[nodiscard]] const Devices &devices() const noexcept { return devices_; }

    /// What belongs to a device that was never added is left out too.
    void add(Device &device);
    void add(Worker &worker);
    void add(Qp &qp);

    void remove(const Device &device) noexcept;
    void remove(const Worker &worker) noexcept;
    /// Returns whether it was there.
    bool remove(const Qp &qp) noexcept;

private:
    DeviceEntry *entry_of(const Device &device) noexcept;
    WorkerEntry *entry_of(const Worker &worker) noexcept;

    std::scoped_lock<std::mutex> lock_;
    Devices &devices_;
};

} // namespace rdmadev::core

// SPDX-License-Identifier: BSD-3-Clause
#include "roster.hpp"

#include <algorithm>

namespace rdmadev::core {
namespace {

std::mutex roster_mutex;

/// It is never destroyed, since telemetry's threads outlive main().
Roster::Devices &all_devices()
{
    static auto &devices = *std::make_unique<Roster::Devices>().release();
    return devices;
}

uint32_t lowest_free_id(const auto &entries) noexcept
{
    uint32_t id = 0;
    while (entries.contains(id)) {
        ++id;
    }
    return id;
}

template <class Entry, class T>
Entry *find_entry(std::map<uint32_t, Entry> &entries, T *Entry::*field, const T &object) noexcept
{
    const auto found = std::ranges::find(entries, &object,
                                         [field](const auto &each) { return each.second.*field; });
    return found != entries.end() ? &found->second : nullptr;
}

} // namespace

Roster::Roster() : lock_(roster_mutex), devices_(all_devices()) {}

Roster::DeviceEntry *Roster::entry_of(const Device &device) noexcept
{
    return find_entry(devices_, &DeviceEntry::device, device);
}

Roster::WorkerEntry *Roster::entry_of(const Worker &worker) noexcept
{
    DeviceEntry *device = entry_of(worker.device());
    return device != nullptr ? find_entry(device->workers, &WorkerEntry::worker, worker) : nullptr;
}

void Roster::add(Device &device)
{
    devices_.emplace(lowest_free_id(devices_), DeviceEntry{&device});
}

void Roster::add(Worker &worker)
{
    if (DeviceEntry *device = entry_of(worker.device())) {
        device->workers.emplace(lowest_free_id(device->workers), WorkerEntry{&worker});
    }
}

void Roster::add(Qp &qp)
{
    if (WorkerEntry *worker = entry_of(qp.worker())) {
        worker->qps.insert(std::ranges::upper_bound(worker->qps, qp.num(), {}, &QpEntry::num),
                           {qp.num(), &qp});
    }
}

void Roster::remove(const Device &device) noexcept
{
    std::erase_if(devices_, [&](const auto &each) { return each.second.device == &device; });
}

void Roster::remove(const Worker &worker) noexcept
{
    if (DeviceEntry *device = entry_of(worker.device())) {
        std::erase_if(device->workers,
                      [&](const auto &each) { return each.second.worker == &worker; });
    }
}

bool Roster::remove(const Qp &qp) noexcept
{
    WorkerEntry *worker = entry_of(qp.worker());
    if (worker == nullptr) {
        return false;
    }
    // A provider may give a number out again just before its last holder takes another.
    const auto alike = std::ranges::equal_range(worker->qps, qp.num(), {}, &QpEntry::num);
    const auto place = std::ranges::find(alike, &qp, &QpEntry::qp);
    if (place == alike.end()) {
        return false;
    }
    place->qp = nullptr;
    if (++worker->gaps * 2 >= worker->qps.size()) {
        std::erase_if(worker->qps, [](const QpEntry &each) { return each.qp == nullptr; });
        worker->gaps = 0;
    }
    return true;
}

} // namespace rdmadev::core

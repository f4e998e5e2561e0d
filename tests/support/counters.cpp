// SPDX-License-Identifier: BSD-3-Clause
#include "counters.hpp"

#include <rdmadev.hpp>

#include <array>
#include <optional>
#include <stdexcept>
#include <string>

namespace rdmadev::test {
namespace {

template <class Read, class Object>
std::optional<uint64_t> find(Read read, Object *object, std::string_view name)
{
    std::array<rdmadev_counter, RDMADEV_MAX_COUNTERS> all{};
    const int count = check(read(object, all.data(), RDMADEV_MAX_COUNTERS));
    for (const auto &entry : std::span(all).first(count)) {
        if (name == entry.name) {
            return entry.value;
        }
    }
    return std::nullopt;
}

template <class Read, class Object> uint64_t get(Read read, Object *object, std::string_view name)
{
    if (const auto value = find(read, object, name)) {
        return *value;
    }
    throw std::invalid_argument("no counter is called " + std::string(name));
}

} // namespace

uint64_t counter(rdmadev_device *device, std::string_view name)
{
    return get(rdmadev_device_counters, device, name);
}

uint64_t counter(rdmadev_worker *worker, std::string_view name)
{
    return get(rdmadev_worker_counters, worker, name);
}

uint64_t counter(rdmadev_qp *qp, std::string_view name)
{
    return get(rdmadev_qp_counters, qp, name);
}

bool has_counter(rdmadev_device *device, std::string_view name)
{
    return find(rdmadev_device_counters, device, name).has_value();
}

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include <algorithm>

namespace testrdma {
namespace {

using Counters = std::vector<rdmadev_counter>;
using rdmadev::check;

/// A relation is the set of outcomes that satisfy it.
enum Outcome : uint64_t { kLess = 1, kEqual = 2, kGreater = 4 };

const std::vector<Choice> &relations()
{
    static const std::vector<Choice> choices{{"==", kEqual},  {"!=", kLess | kGreater},
                                             {"<", kLess},    {"<=", kLess | kEqual},
                                             {">", kGreater}, {">=", kGreater | kEqual}};
    return choices;
}

/// Calls whichever of the three suits the object.
template <class OnDevice, class OnWorker, class OnQp, class... Args>
int by_kind(const Object &object, OnDevice on_device, OnWorker on_worker, OnQp on_qp, Args... args)
{
    if (object.kind == Kind::kDevice) {
        return check(on_device(static_cast<const Device &>(object).handle, args...));
    }
    if (object.kind == Kind::kWorker) {
        return check(on_worker(static_cast<const Worker &>(object).handle, args...));
    }
    return check(on_qp(static_cast<const Qp &>(object).handle, args...));
}

Counters counters_of(const Object &object)
{
    Counters counters(RDMADEV_MAX_COUNTERS);
    counters.resize(by_kind(object, rdmadev_device_counters, rdmadev_worker_counters,
                            rdmadev_qp_counters, counters.data(), uint32_t{RDMADEV_MAX_COUNTERS}));
    return counters;
}

void show_counters(const Object &object, bool zeros)
{
    Counters counters = counters_of(object);
    std::erase_if(counters, [&](const auto &counter) { return counter.value == 0 && !zeros; });
    fmt::print("{}{}\n", object.name, counters.empty() ? ": all counters are 0" : "");
    for (const auto &[name, description, value] : counters) {
        fmt::print("  {:<30} {:>10}  {}\n", name, value, description);
    }
}

void show_stats(Session &session, const Arguments &arguments)
{
    const auto show = [&](const Object &object) { show_counters(object, arguments.has("zeros")); };
    if (arguments.has("OBJECT")) {
        show(arguments.object("OBJECT"));
    } else {
        session.objects.for_each<Device>(show);
    }
}

void clear_stats(Session &session, const Arguments &arguments)
{
    const auto clear = [](const Object &object) {
        by_kind(object, rdmadev_device_reset_counters, rdmadev_worker_reset_counters,
                rdmadev_qp_reset_counters);
    };
    if (arguments.has("OBJECT")) {
        clear(arguments.object("OBJECT"));
        return;
    }
    session.objects.for_each<Device>(clear);
    session.objects.for_each<Worker>(clear);
    session.objects.for_each<Qp>(clear);
}

uint64_t counter_value(const Object &object, const std::string &name)
{
    for (const rdmadev_counter &counter : counters_of(object)) {
        if (fold(counter.name) == fold(name)) {
            return counter.value;
        }
    }
    fail("{0} has no counter {1}: 'show stats {0} zeros' lists them", object.name, quote(name));
}

void check_counter(Session &session, const Arguments &arguments)
{
    const Object &object = arguments.object("OBJECT");
    const auto name = arguments.get<std::string>("COUNTER");
    const auto relation = arguments.number<uint64_t>("RELATION");
    const auto bound = arguments.number<uint64_t>("N");
    uint64_t value = 0;
    const auto holds = [&] {
        value = counter_value(object, name);
        const Outcome unequal = value < bound ? kLess : kGreater;
        return (relation & (value == bound ? kEqual : unequal)) != 0;
    };
    if (!session.wait_until(holds, arguments.time("within"))) {
        fail("{} of {} is {}, not {} {}", lower(name), object.name, value,
             std::ranges::find(relations(), relation, &Choice::value)->word, bound);
    }
}

Type counter_name()
{
    Type type = types::text("COUNTER");
    type.suggest = [](const Objects &objects) {
        Words names;
        objects.for_each<Device>([&](const Device &device) {
            for (const rdmadev_counter &counter : counters_of(device)) {
                if (std::ranges::count(names, counter.name) == 0) {
                    names.emplace_back(counter.name);
                }
            }
        });
        return names;
    };
    return type;
}

} // namespace

CommandGroup counter_commands()
{
    const Type counted = types::object("OBJECT", {Kind::kDevice, Kind::kWorker, Kind::kQp});
    return {
        "Statistics",
        {
            {"show stats",
             "Print counters",
             {optional(counted, "a device, worker or QP (default every device)"),
              flag("zeros", "include those that are 0")},
             show_stats},
            {"clear stats",
             "Set counters to 0",
             {optional(counted, "a device, worker or QP (default all)")},
             clear_stats},
            {"check counter",
             "Fail unless a counter is as stated",
             {required(counted, "a device, worker or QP"), required(counter_name(), "a counter"),
              required(types::choice("RELATION", relations()), "how it compares"),
              required(types::number(0, UINT64_MAX), "with what"), within_option()},
             check_counter},
        }};
}

} // namespace testrdma

// SPDX-License-Identifier: BSD-3-Clause
// The commands of dpdk-telemetry.py. They run on telemetry's threads, so they find objects through
// the Roster, and read only what any thread may.

#include "telemetry.hpp"

#include "diagnosis.hpp"
#include "gid.hpp"
#include "roster.hpp"

#include <fmt/ranges.h>
#include <rte_telemetry.h>
#include <rte_version.h>

#include <algorithm>
#include <charconv>
#include <future>
#include <ranges>

namespace rdmadev::core {
namespace {

/// Four arrays of this many come to 13 KiB at most, and a reply may have 16.
constexpr size_t kQpsPerPage = 500;
static_assert(kQpsPerPage <= RTE_TEL_MAX_ARRAY_ENTRIES);
constexpr std::chrono::seconds kEnginePatience{1};

/// DPDK cuts a string wherever it must, and passes bytes that are not UTF-8 into its JSON.
std::string printable(std::string_view text)
{
    std::string kept{text.substr(0, RTE_TEL_MAX_STRING_LEN - 1)};
    std::ranges::replace_if(kept, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
    return kept;
}

template <class Range> void fill_array(rte_tel_data *array, const Range &values)
{
    constexpr bool kNumbers = std::integral<std::ranges::range_value_t<Range>>;
    rte_tel_data_start_array(array, kNumbers ? RTE_TEL_INT_VAL : RTE_TEL_STRING_VAL);
    for (const auto &value : values) {
        if constexpr (kNumbers) {
            rte_tel_data_add_array_int(array, static_cast<int>(value));
        } else {
            rte_tel_data_add_array_string(array, value);
        }
    }
}

/// Starts a JSON object, and adds to it.
class Dict {
public:
    explicit Dict(rte_tel_data *data) noexcept : data_(data) { rte_tel_data_start_dict(data); }

    void add(const char *name, uint64_t value) const noexcept
    {
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
        rte_tel_data_add_dict_uint(data_, name, value);
#else
        rte_tel_data_add_dict_u64(data_, name, value);
#endif
    }
    void add(const char *name, std::string_view text) const
    {
        rte_tel_data_add_dict_string(data_, name, printable(text).c_str());
    }
    void add(const std::vector<Diagnosis::Line> &lines) const
    {
        for (const auto &[name, text] : lines) {
            add(name, text);
        }
    }
    void add_counters(const Tally &tally, const Device &device) const
    {
        for (const rdmadev_counter &counter : counters_of(tally, device)) {
            add(counter.name, counter.value);
        }
    }
    template <class Fill> void add_nested(const char *name, Fill fill) const
    {
        std::unique_ptr<rte_tel_data, decltype(&rte_tel_data_free)> nested{rte_tel_data_alloc(),
                                                                           rte_tel_data_free};
        if (!nested) {
            throw std::bad_alloc{};
        }
        fill(nested.get());
        rte_tel_data_add_dict_container(data_, name, nested.release(), 0);
    }
    void add_array(const char *name, const auto &values) const
    {
        add_nested(name, [&](rte_tel_data *array) { fill_array(array, values); });
    }

private:
    rte_tel_data *data_;
};

/// A command's parameters. The first is a device's id.
using Numbers = std::vector<uint32_t>;

const Roster::DeviceEntry &find_device(const Roster &roster, uint32_t id)
{
    const auto found = roster.devices().find(id);
    if (found == roster.devices().end()) {
        fail(ENODEV, "there is no device {}; /rdmadev/list has their ids", id);
    }
    return found->second;
}

const Roster::WorkerEntry &find_worker(const Roster &roster, const Numbers &numbers)
{
    const auto &workers = find_device(roster, numbers[0]).workers;
    const auto found = workers.find(numbers[1]);
    if (found == workers.end()) {
        fail(ENOENT, "device {} has no worker {}; /rdmadev/workers has their ids", numbers[0],
             numbers[1]);
    }
    return found->second;
}

struct ListedQp {
    Qp *qp;
    uint32_t worker;
};

/// The device's QPs with the lowest numbers from @p first on, at most @p count of them.
std::vector<ListedQp> qps_from(const Roster::DeviceEntry &device, uint32_t first, size_t count)
{
    const auto number = [](const ListedQp &each) { return each.qp->num(); };
    std::vector<ListedQp> found;
    for (const auto &[id, worker] : device.workers) {
        const size_t before = found.size();
        for (auto each = std::ranges::lower_bound(worker.qps, first, {}, &Roster::QpEntry::num);
             each != worker.qps.end() && found.size() != before + count; ++each) {
            if (each->qp != nullptr) {
                found.push_back({each->qp, id});
            }
        }
        std::ranges::sort(found, {}, number);
        found.erase(found.begin() + std::min<ptrdiff_t>(std::ssize(found), count), found.end());
    }
    return found;
}

[[noreturn]] void no_such_qp(const Numbers &numbers)
{
    fail(ENOENT, "device {0} has no QP {1} ({1:#x}); /rdmadev/qps has their numbers", numbers[0],
         numbers[1]);
}

Qp &find_qp(const Roster &roster, const Numbers &numbers)
{
    const auto found = qps_from(find_device(roster, numbers[0]), numbers[1], 1);
    if (found.empty() || found.front().qp->num() != numbers[1]) {
        no_such_qp(numbers);
    }
    return *found.front().qp;
}

size_t count_qps(const Roster::DeviceEntry &device) noexcept
{
    size_t count = 0;
    for (const auto &[id, worker] : device.workers) {
        count += worker.qps.size() - worker.gaps;
    }
    return count;
}

void tell_devices(const Numbers & /*numbers*/, rte_tel_data *reply)
{
    const Roster roster;
    fill_array(reply, std::views::keys(roster.devices()));
}

void tell_info(const Numbers &numbers, rte_tel_data *reply)
{
    const Roster roster;
    const Roster::DeviceEntry &entry = find_device(roster, numbers[0]);
    Device &device = *entry.device;
    const rdmadev_device_info &info = device.info();
    const Dict dict{reply};
    dict.add("driver", info.driver);
    dict.add("name", info.name);
    dict.add("address", IpAddress{info.gid}.text());
    if (info.port_id >= 0) {
        dict.add("port_id", info.port_id);
        dict.add("mac", fmt::format("{:02x}", fmt::join(info.mac, ":")));
    }
    dict.add("link", device.link_is_up() ? "up" : "down");
    dict.add("mtu", info.mtu);
    dict.add("workers", entry.workers.size());
    dict.add("qps", count_qps(entry));
    std::vector<const char *> capabilities;
    for (uint32_t bit = 1; const char *name = rdmadev_capability_name(rdmadev_capability{bit});
         bit <<= 1U) {
        if (device.has(rdmadev_capability{bit})) {
            capabilities.push_back(name);
        }
    }
    dict.add_array("capabilities", capabilities);
    if (const auto capture =
            device.has(RDMADEV_CAP_CAPTURE) ? device.recorder().stats() : std::nullopt) {
        dict.add("capture_packets", capture->packets);
        dict.add("capture_missed", capture->missed);
    }
}

void tell_stats(const Numbers &numbers, rte_tel_data *reply)
{
    const Roster roster;
    Device &device = *find_device(roster, numbers[0]).device;
    Dict{reply}.add_counters(device.tally(), device);
}

void tell_workers(const Numbers &numbers, rte_tel_data *reply)
{
    const Roster roster;
    fill_array(reply, std::views::keys(find_device(roster, numbers[0]).workers));
}

void tell_worker_stats(const Numbers &numbers, rte_tel_data *reply)
{
    const Roster roster;
    Worker &worker = *find_worker(roster, numbers).worker;
    Dict{reply}.add_counters(worker.tally(), worker.device());
}

void tell_qps(const Numbers &numbers, rte_tel_data *reply)
{
    const Roster roster;
    const Roster::DeviceEntry &device = find_device(roster, numbers[0]);
    auto page = qps_from(device, numbers.size() > 1 ? numbers[1] : 0, kQpsPerPage + 1);
    const Dict dict{reply};
    dict.add("total", count_qps(device));
    if (page.size() > kQpsPerPage) {
        dict.add("next", page.back().qp->num());
        page.pop_back();
    }
    const auto add_column = [&](const char *name, auto value_of) {
        dict.add_array(name, page | std::views::transform(value_of));
    };
    add_column("numbers", [](ListedQp each) { return each.qp->num(); });
    add_column("workers", [](ListedQp each) { return each.worker; });
    add_column("types", [](ListedQp each) { return rdmadev_qp_type_name(each.qp->type()); });
    add_column("states",
               [](ListedQp each) { return rdmadev_qp_state_name(each.qp->known_state()); });
}

void tell_qp_stats(const Numbers &numbers, rte_tel_data *reply)
{
    const Roster roster;
    Qp &qp = find_qp(roster, numbers);
    Dict{reply}.add_counters(qp.tally(), qp.worker().device());
}

void tell_qp_dump(const Numbers &numbers, rte_tel_data *reply)
{
    using Answer = std::optional<Diagnosis>;
    Diagnosis all;
    Diagnosis of_state;
    std::future<Answer> answer;
    {
        const Roster roster;
        const Qp &qp = find_qp(roster, numbers);
        all.describe(qp);
        of_state.consider_state(qp, qp.known_state());
        const auto promise = std::make_shared<std::promise<Answer>>();
        if (qp.worker().ask_about(qp.num(), [promise](const Diagnosis *found) {
                promise->set_value(found != nullptr ? Answer{*found} : std::nullopt);
            })) {
            answer = promise->get_future();
        }
    }
    if (!answer.valid()) {
        all.append(of_state);
        all.fact("more", "only rdmadev_qp_dump() can see this driver's queues");
    } else if (answer.wait_for(kEnginePatience) != std::future_status::ready) {
        all.wait(Wait::poll, "nobody has polled its worker in the last {} s",
                 kEnginePatience.count());
        all.append(of_state);
    } else {
        Answer found;
        try {
            found = answer.get();
        } catch (const std::future_error &) { // NOLINT(bugprone-empty-catch): the worker is gone.
        }
        if (!found) {
            no_such_qp(numbers);
        }
        all.append(*found);
    }
    const Dict dict{reply};
    dict.add_nested("waits_for", [&](rte_tel_data *waits) { Dict{waits}.add(all.waits()); });
    dict.add(all.facts());
}

struct Command {
    const char *name;
    const char *help;
    const char *parameters;
    size_t fewest;
    size_t most;
    void (*tell)(const Numbers &, rte_tel_data *);
};

#define RDMADEV_COMMAND(name, summary, parameters)                                                 \
    "/rdmadev/" name, summary " Parameters: " parameters, parameters
constexpr std::array kCommands{
    Command{RDMADEV_COMMAND("list", "Returns the ids of the RDMA devices.", "none"), 0, 0,
            tell_devices},
    Command{RDMADEV_COMMAND("info", "Describes a device.", "device_id"), 1, 1, tell_info},
    Command{RDMADEV_COMMAND("stats", "Returns a device's counters.", "device_id"), 1, 1,
            tell_stats},
    Command{RDMADEV_COMMAND("workers", "Returns the ids of a device's workers.", "device_id"), 1, 1,
            tell_workers},
    Command{RDMADEV_COMMAND("worker_stats", "Returns a worker's counters.", "device_id,worker_id"),
            2, 2, tell_worker_stats},
    Command{
        RDMADEV_COMMAND("qps", "Returns a page of a device's QPs.", "device_id[,first_qp_number]"),
        1, 2, tell_qps},
    Command{RDMADEV_COMMAND("qp_stats", "Returns a QP's counters.", "device_id,qp_number"), 2, 2,
            tell_qp_stats},
    Command{RDMADEV_COMMAND("qp_dump", "Says what a QP is waiting for.", "device_id,qp_number"), 2,
            2, tell_qp_dump},
};

/// Logs and dumps show QP numbers in hexadecimal, and JSON cannot.
uint32_t parse_parameter(std::string_view word)
{
    const bool hex = lower(word).starts_with("0x");
    uint32_t value = 0;
    const auto [stop, error] =
        std::from_chars(word.begin() + (hex ? 2 : 0), word.end(), value, hex ? 16 : 10);
    if (error != std::errc{} || stop != word.end()) {
        fail(EINVAL, "expected a number of 32 bits, such as 16 or 0x10, and not '{}'", word);
    }
    return value;
}

Numbers parse_parameters(const Command &command, std::string_view text)
{
    Numbers numbers;
    for (const auto word : std::views::split(trim(text), ',')) {
        numbers.push_back(parse_parameter(trim({word.begin(), word.end()})));
    }
    if (numbers.size() < command.fewest || numbers.size() > command.most) {
        fail(EINVAL, "the parameters of {} are: {}", command.name, command.parameters);
    }
    return numbers;
}

/// DPDK answers a failure with null, which would not say why.
// NOLINTNEXTLINE(bugprone-exception-escape,bugprone-easily-swappable-parameters): DPDK's signature
int serve(const char *name, const char *parameters, rte_tel_data *reply) noexcept
{
    const Command &command = *std::ranges::find(kCommands, std::string_view{name}, &Command::name);
    if (guarded([&] {
            command.tell(parse_parameters(command, parameters != nullptr ? parameters : ""), reply);
        }) != 0) {
        Dict{reply}.add("error", rdmadev_last_error());
    }
    return 0;
}

} // namespace

void register_telemetry() noexcept
{
    for (const Command &command : kCommands) {
        rte_telemetry_register_cmd(command.name, serve, command.help);
    }
}

} // namespace rdmadev::core

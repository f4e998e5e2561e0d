// SPDX-License-Identifier: BSD-3-Clause
#include "backend.hpp"

#include "eal.hpp"
#include "ports.hpp"
#include "settings.hpp"
#include "system.hpp"
#include "text.hpp"

#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <iterator>
#include <optional>
#include <sstream>
#include <thread>

namespace rdmadev::preload {
namespace {

/// Virtual ports alone get the options that need no root or hugepages.
std::vector<std::string> eal_options()
{
    const char *given = setting_of(setting::kEal);
    std::istringstream words{given != nullptr ? given : ""};
    std::vector<std::string> options{std::istream_iterator<std::string>{words}, {}};
    if (std::ranges::all_of(options, [](const std::string &word) {
            return !word.starts_with('-') || word.starts_with("--vdev");
        })) {
        const auto standalone = app::Eal::standalone_options({});
        options.insert(options.begin(), standalone.begin(), standalone.end());
    }
    return options;
}

/// EAL stays for the life of the process. It pins the thread that starts it, so that is not the
/// program's.
void start_eal()
{
    static pid_t started_in = 0;
    static const app::Eal *eal = nullptr;
    if (started_in == 0) {
        started_in = getpid();
        std::exception_ptr failure;
        std::thread{[&failure] {
            try {
                eal = new app::Eal("rdmadev-run", eal_options());
            } catch (...) {
                failure = std::current_exception();
            }
        }}.join();
        if (failure) {
            std::rethrow_exception(failure);
        }
    }
    if (started_in != getpid()) {
        fail(ENODEV, "the port belongs to the process that opened it before it forked this one");
    }
    if (eal == nullptr) {
        fail(ENODEV, "EAL did not start");
    }
}

std::string with_process_id(std::string path)
{
    if (const size_t place = path.find("%p", path.rfind('/') + 1); place != std::string::npos) {
        path.replace(place, 2, std::to_string(getpid()));
    }
    return path;
}

} // namespace

struct Backend::Ethdev {
    explicit Ethdev(uint16_t id) : port(id, packets.get(), {.rx_interrupts = true}) {}

    app::Mempool packets = app::create_packet_pool(app::packets_needed(1, 1));
    app::StartedPort port;
};

const char *device_spec() noexcept
{
    const char *spec = setting_of(setting::kDevice);
    return spec != nullptr ? spec : setting::kDefaultDevice;
}

Backend::Backend()
{
    const char *spec = device_spec();
    if (setting::names_driver(spec, "roce")) {
        open_on_port(spec);
    } else {
        // To a program, a peer that is stopped or gone must look as it would behind a NIC.
        const bool chosen = app::lower(spec).find("peers") != std::string::npos;
        device_ = Device{(std::string{spec} + (chosen ? "" : ",peers=remote")).c_str()};
    }
    worker_ = Worker{
        device_,
        {.packet_pool = ethdev_ ? ethdev_->packets.get() : nullptr, .socket_id = SOCKET_ID_ANY}};
    if (const char *loss = setting_of(setting::kLoss)) {
        const double fraction = app::parse_fraction(loss);
        worker_.inject_loss({fraction, fraction, static_cast<uint64_t>(getpid())});
    }
    if (const char *path = setting_of(setting::kCapture)) {
        check(rdmadev_capture_start(device_, with_process_id(path).c_str(), nullptr));
    }
}

Backend::~Backend() = default;

void Backend::open_on_port(const char *spec)
{
    constexpr std::chrono::seconds kLinkPatience{5};
    start_eal();
    // The driver reads the string, and so says which port to start.
    const auto id = static_cast<uint16_t>(Device{spec}.info().port_id);
    ethdev_ = std::make_unique<Ethdev>(id);
    // Programs give up on a port that is down. A memif server's stays so until it has a client.
    if (!app::wait_for_link(id, kLinkPatience)) {
        say("the link of port %u is down", id);
    }
    device_ = Device{spec};
}

void Backend::report() const noexcept
{
    if (setting_of(setting::kCapture) != nullptr && rdmadev_capture_stop(device_, nullptr) < 0) {
        say("%s", rdmadev_last_error());
    }
    if (setting_of(setting::kStats) == nullptr) {
        return;
    }
    std::array<rdmadev_counter, RDMADEV_MAX_COUNTERS> counters{};
    rdmadev_device_counters(device_, counters.data(), counters.size());
    say("counters of process %d that are not 0:", getpid());
    for (const rdmadev_counter &counter : counters) {
        if (counter.value != 0) {
            say("%14" PRIu64 " %s", counter.value, counter.name);
        }
    }
}

} // namespace rdmadev::preload

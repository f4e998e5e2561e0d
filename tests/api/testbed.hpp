// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/host.hpp"

#include <array>
#include <functional>
#include <iosfwd>
#include <list>
#include <memory>
#include <set>
#include <vector>

namespace rdmadev::test {

/// Two hosts that can reach each other, or one that plays both parts. As it dies it fails the test
/// if an object or a packet was left behind.
class Testbed {
public:
    Testbed(const Testbed &) = delete;
    Testbed &operator=(const Testbed &) = delete;
    virtual ~Testbed();

    Host &near() { return ends_.front().hosts.front(); }
    Host &far() { return ends_.at(devices_ - 1).hosts.front(); }

    /// Another worker and domain on the same device.
    Host &add_host(const Host &beside);
    /// @param end 0 for the near device and 1 for the far one.
    Host &add_host(unsigned end, uint16_t rx_queue, uint16_t tx_queue);
    void remove(const Host &host);
    /// Stops polling a host, and any engine of its own, or lets it go on.
    void set_running(Host &host, bool running);
    /// With two devices: closes the far one and opens it again. Its hosts must be empty, and go.
    void restart_far();

    /// Lets both ends run for several round trips.
    virtual void settle() = 0;

    /// An address that could be a neighbour's, and is nobody's.
    [[nodiscard]] virtual rdmadev_gid absent_host() const = 0;
    /// One to which there is no route.
    [[nodiscard]] virtual rdmadev_gid unreachable_host() const = 0;

protected:
    explicit Testbed(unsigned devices) : devices_(devices) {}

    // For the constructor and the destructor of the class that has what the devices need.
    void open_all();
    void close_all();

    /// Polls each running worker once, and says whether any did work.
    virtual bool step();

private:
    struct End {
        Device device;
        std::list<Host> hosts;
    };

    [[nodiscard]] virtual std::string spec(unsigned end) const = 0;
    [[nodiscard]] virtual rdmadev_worker_attr worker_attr(uint16_t rx_queue,
                                                          uint16_t tx_queue) const = 0;
    void open(unsigned end);

    unsigned devices_;
    std::array<End, 2> ends_;
    std::set<const Host *> stopped_;
};

/// How many rounds or messages a long test takes: fewer on a named device, which may be emulated.
unsigned scaled(unsigned count);

/// One way to run the conformance suite. A new driver adds its own to set_ups().
struct SetUpInfo {
    const char *name;
    bool two_devices;
    std::function<std::unique_ptr<Testbed>()> create;
    bool classic_calls = false;
};

std::ostream &operator<<(std::ostream &out, const SetUpInfo &set_up);

std::vector<SetUpInfo> set_ups();
std::vector<SetUpInfo> set_ups_with_two_devices();
std::vector<SetUpInfo> one_set_up();
std::vector<SetUpInfo> one_set_up_per_driver();
/// Whatever device is named.
std::vector<SetUpInfo> roce_set_up();
/// For the suites in which the network's headers matter.
std::vector<SetUpInfo> set_ups_and_ipv6();

} // namespace rdmadev::test

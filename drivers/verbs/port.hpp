// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "codes.hpp"
#include "gid.hpp"
#include "options.hpp"
#include "provider.hpp"
#include "sockaddr.hpp"

#include <optional>
#include <vector>

namespace rdmadev::verbs {

using core::IpAddress;
using plumbing::mtu_bytes;
using plumbing::mtu_code;
using plumbing::SocketAddress;

/// One of a port's addresses.
struct Source {
    IpAddress ip;
    uint8_t gid_index;
    uint32_t interface;
};

/// An open port of a verbs device, and the choice among its addresses. Any thread may use it.
class Port {
public:
    /// Opens the one that the device string names, or else the first that is fit for use.
    static Port open(const core::Options &options);

    [[nodiscard]] ibv_context *context() const noexcept { return context_.get(); }
    [[nodiscard]] uint8_t number() const noexcept { return number_; }
    [[nodiscard]] const char *name() const noexcept
    {
        return ibv_get_device_name(context_->device);
    }
    [[nodiscard]] bool is_iwarp() const noexcept
    {
        return context_->device->transport_type == IBV_TRANSPORT_IWARP;
    }
    /// As they were when it was opened.
    [[nodiscard]] const ibv_device_attr &device_attr() const noexcept { return device_attr_; }
    [[nodiscard]] const ibv_port_attr &attr() const noexcept { return attr_; }
    /// The one that it gives as its own.
    [[nodiscard]] const IpAddress &address() const noexcept { return address_; }

    /// The addresses that it may use now, the best first. The kernel renumbers them as they change.
    [[nodiscard]] std::vector<Source> sources() const;
    /// Its own address if that is of the peer's family, which is what a peer was told by hand.
    [[nodiscard]] Source known_source(const IpAddress &peer) const;
    /// The source of the kernel's route to the peer, if that is among them.
    [[nodiscard]] Source routed_source(const IpAddress &peer) const;

private:
    Port(ibv_device &device, const std::optional<IpAddress> &only);
    void choose(uint8_t number);
    [[nodiscard]] Source source_like(const IpAddress &wanted) const;

    Owned<ibv_context> context_;
    ibv_device_attr device_attr_{};
    ibv_port_attr attr_{};
    uint8_t number_ = 0;
    IpAddress address_;
    std::optional<IpAddress> only_;
};

/// How a path is given to a provider.
ibv_ah_attr address_vector(const Port &port, const rdmadev_path &path, const Source &source);

/// Fails for a call in which the kernel looks for the next hop to @p peer.
[[noreturn]] void fail_to_reach(int code, const char *call, const IpAddress &peer);

} // namespace rdmadev::verbs

// SPDX-License-Identifier: BSD-3-Clause
#include "socket_address.hpp"

#include "objects.hpp"

#include <cstring>

namespace rdmadev::preload {

void set_port(sockaddr &address, uint16_t port) noexcept
{
    reinterpret_cast<sockaddr_in &>(address).sin_port = htons(port); // IPv6 has it there too.
}

bool is_local(const sockaddr &address) noexcept
{
    const NoCancellation sheltered;
    sockaddr_storage any_port{};
    std::memcpy(&any_port, &address, size_of(address));
    set_port(reinterpret_cast<sockaddr &>(any_port), 0);
    const Descriptor probe{socket(address.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    return !plumbing::is_group(address_of(address).gid) && probe.get() >= 0 &&
           bind(probe.get(), reinterpret_cast<sockaddr *>(&any_port), size_of(address)) == 0;
}

} // namespace rdmadev::preload

// SPDX-License-Identifier: BSD-3-Clause
#include "gid.hpp"

#include "error.hpp"
#include "options.hpp"

#include <arpa/inet.h>

#include <array>
#include <bit>

namespace rdmadev::core {

rdmadev_gid parse_gid(const std::string &text)
{
    const std::string prefix = text.find(':') == std::string::npos ? "::ffff:" : "";
    rdmadev_gid gid{};
    if (text.find_first_of(".:") == std::string::npos ||
        inet_pton(AF_INET6, (prefix + std::string{trimmed(text)}).c_str(), &gid) != 1) {
        fail(EINVAL, "'{}' is not an IP address", text);
    }
    return gid;
}

std::string format_gid(const rdmadev_gid &gid)
{
    std::array<char, RDMADEV_GID_STRLEN> text{};
    return rdmadev_gid_format(&gid, text.data());
}

std::optional<rte_be32_t> ipv4_of(const rdmadev_gid &gid) noexcept
{
    const auto words = std::bit_cast<std::array<rte_be32_t, 4>>(gid);
    const bool mapped = words[0] == 0 && words[1] == 0 && words[2] == RTE_BE32(0xffff);
    return mapped ? std::optional{words[3]} : std::nullopt;
}

} // namespace rdmadev::core

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

int rdmadev_gid_parse(const char *text, rdmadev_gid *gid)
{
    return guarded([&] { required(gid, "gid") = parse_gid(&required(text, "text")); });
}

const char *rdmadev_gid_format(const rdmadev_gid *gid, char text[RDMADEV_GID_STRLEN])
{
    if (gid == nullptr || text == nullptr) {
        return "";
    }
    const auto ipv4 = ipv4_of(*gid);
    return ipv4 ? inet_ntop(AF_INET, &*ipv4, text, RDMADEV_GID_STRLEN)
                : inet_ntop(AF_INET6, gid, text, RDMADEV_GID_STRLEN);
}

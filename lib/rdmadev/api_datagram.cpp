// SPDX-License-Identifier: BSD-3-Clause
// The C API of UD QPs and address handles.

#include "gid.hpp"
#include "handles.hpp"
#include "qp_state.hpp"

#include <rte_ip.h>

#include <cstring>

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

constexpr size_t kIpv4At = RDMADEV_GRH_SIZE - sizeof(rte_ipv4_hdr);

/// NICs leave the first 20 bytes undefined for IPv4, and the last 20 of an IPv6 header can be
/// anything, so it takes the version, the protocol and the checksum to tell the two apart. What
/// Soft-RoCE loops back has no checksum, and no IPv6 version before it.
bool holds_ipv4(std::span<const std::byte, RDMADEV_GRH_SIZE> grh)
{
    rte_ipv4_hdr ip{};
    std::memcpy(&ip, &grh[kIpv4At], sizeof ip);
    return ip.version_ihl == RTE_IPV4_VHL_DEF && ip.next_proto_id == IPPROTO_UDP &&
           (grh[0] >> 4U != std::byte{6} || rte_raw_cksum(&ip, sizeof ip) == 0xffff);
}

} // namespace

int rdmadev_qp_enable(rdmadev_qp *qp, uint32_t qkey)
{
    return guarded([&] { enable(object<Qp>(qp, "qp"), qkey); });
}

int rdmadev_ah_create(rdmadev_worker *worker, rdmadev_pd *pd, const rdmadev_path *path,
                      rdmadev_ah **ah)
{
    return create(ah, [&] {
        auto &self = object<Worker>(worker, "worker");
        check_path(required(path, "path"));
        return self.create_ah(domain_for(self, pd), *path);
    });
}

int rdmadev_ah_destroy(rdmadev_ah *ah)
{
    return destroy<Ah>(ah);
}

int rdmadev_path_from_grh(const void *grh, rdmadev_path *path)
{
    return guarded([&] {
        const std::span<const std::byte, RDMADEV_GRH_SIZE> bytes{
            &required(static_cast<const std::byte *>(grh), "grh"), RDMADEV_GRH_SIZE};
        const bool ipv4 = holds_ipv4(bytes);
        if (!ipv4 && bytes[0] >> 4U != std::byte{6}) {
            fail(EINVAL, "these are not the first {} bytes of a UD receive", RDMADEV_GRH_SIZE);
        }
        required(path, "path") = path_to_sender(&bytes[ipv4 ? kIpv4At : 0]);
    });
}

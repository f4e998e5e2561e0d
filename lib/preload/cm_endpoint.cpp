// SPDX-License-Identifier: BSD-3-Clause
// librdmacm's conveniences: names, endpoints, and the list of devices.

#include "cm.hpp"

#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <cstring>

namespace rdmadev::preload {
namespace {

struct AddressInfo {
    Face<rdma_addrinfo, AddressInfo> face{{}, this};
    sockaddr_storage source{};
    sockaddr_storage destination{};
};

void keep(const sockaddr *address, socklen_t size, sockaddr_storage &room, sockaddr *&pointer,
          socklen_t &length) noexcept
{
    if (address != nullptr && size != 0 && size <= sizeof room) {
        pointer = static_cast<sockaddr *>(std::memcpy(&room, address, size));
        length = size;
    }
}

int set_up_endpoint(rdma_cm_id *id, const rdma_addrinfo &info, ibv_pd *pd, ibv_qp_init_attr *attr)
{
    constexpr int kTimeoutMs = 2000;
    if (attr != nullptr) {
        attr->qp_type = id->qp_type;
    }
    if ((info.ai_flags & RAI_PASSIVE) != 0) {
        id->pd = pd;
        if (attr != nullptr) {
            Id::of(id).qp_for_requests = *attr;
        }
        return rdma_bind_addr(id, info.ai_src_addr);
    }
    if (rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, kTimeoutMs) != 0 ||
        rdma_resolve_route(id, kTimeoutMs) != 0) {
        return -1;
    }
    return attr != nullptr ? rdma_create_qp(id, pd, attr) : 0;
}

} // namespace
} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

/// The real one starts by opening the kernel's connection manager.
int rdma_getaddrinfo(const char *node, const char *service, const rdma_addrinfo *hints,
                     rdma_addrinfo **res)
{
    if (node == nullptr && service == nullptr && hints == nullptr) {
        return with_errno(EINVAL);
    }
    const rdma_addrinfo wanted = hints != nullptr ? *hints : rdma_addrinfo{};
    std::unique_ptr<AddressInfo> own{new (std::nothrow) AddressInfo};
    if (!own) {
        return with_errno(ENOMEM);
    }
    const bool passive = (wanted.ai_flags & RAI_PASSIVE) != 0;
    const bool datagram = wanted.ai_qp_type == IBV_QPT_UD || wanted.ai_port_space == RDMA_PS_UDP;
    const int usual_type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
    const int usual_space = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
    rdma_addrinfo &info = own->face.visible;
    info = {wanted.ai_flags, wanted.ai_family,
            wanted.ai_qp_type != 0 ? wanted.ai_qp_type : usual_type,
            wanted.ai_port_space != 0 ? wanted.ai_port_space : usual_space};
    const auto set_source = [&](const sockaddr *address, socklen_t size) {
        keep(address, size, own->source, info.ai_src_addr, info.ai_src_len);
    };
    const auto set_destination = [&](const sockaddr *address, socklen_t size) {
        keep(address, size, own->destination, info.ai_dst_addr, info.ai_dst_len);
    };
    set_source(wanted.ai_src_addr, wanted.ai_src_len);
    if (node == nullptr && service == nullptr) {
        set_destination(wanted.ai_dst_addr, wanted.ai_dst_len);
    } else {
        const addrinfo query{(passive ? AI_PASSIVE : 0) |
                                 ((wanted.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
                             wanted.ai_family, datagram ? SOCK_DGRAM : SOCK_STREAM};
        addrinfo *found = nullptr;
        if (const int error = getaddrinfo(node, service, &query, &found); error != 0) {
            return error;
        }
        info.ai_flags &= RAI_PASSIVE;
        info.ai_family = found->ai_family;
        passive ? set_source(found->ai_addr, found->ai_addrlen)
                : set_destination(found->ai_addr, found->ai_addrlen);
        freeaddrinfo(found);
    }
    *res = &own.release()->face.visible;
    return 0;
}

void rdma_freeaddrinfo(rdma_addrinfo *res)
{
    while (res != nullptr) {
        delete &decltype(AddressInfo::face)::whole_of(std::exchange(res, res->ai_next));
    }
}

int rdma_create_ep(rdma_cm_id **id, rdma_addrinfo *res, ibv_pd *pd, ibv_qp_init_attr *qp_init_attr)
{
    rdma_cm_id *made = nullptr;
    if (create_id(nullptr, &made, nullptr, static_cast<rdma_port_space>(res->ai_port_space),
                  static_cast<ibv_qp_type>(res->ai_qp_type)) != 0) {
        return -1;
    }
    if (set_up_endpoint(made, *res, pd, qp_init_attr) != 0) {
        const int error = errno;
        rdma_destroy_ep(made);
        return with_errno(error);
    }
    *id = made;
    return 0;
}

void rdma_destroy_ep(rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    rdma_destroy_srq(id);
    rdma_destroy_id(id);
}

ibv_context **rdma_get_devices(int *num_devices)
{
    int count = 0;
    ibv_context **real = kernel::is_present() ? REAL(rdma_get_devices)(&count) : nullptr;
    const std::span others{real, real != nullptr ? static_cast<size_t>(count) : 0};
    ibv_context **list = create([&](Adapter &adapter) {
        ibv_context *ours = shared_domain(adapter)->context;
        auto *all = new ibv_context *[others.size() + 2] { ours };
        // The real library lists our device too, with a context of its own.
        count = static_cast<int>(std::ranges::remove_copy_if(others, all + 1, is_ours).out - all);
        return all;
    });
    if (real != nullptr) {
        REAL(rdma_free_devices)(real);
    }
    if (num_devices != nullptr) {
        *num_devices = list != nullptr ? count : 0;
    }
    return list;
}

void rdma_free_devices(ibv_context **list)
{
    delete[] list;
}

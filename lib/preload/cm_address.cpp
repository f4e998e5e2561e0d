// SPDX-License-Identifier: BSD-3-Clause
// Which device an id belongs to: binding, resolving and listening.

#include "cm.hpp"

#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace rdmadev::preload {
namespace {

constexpr uint8_t kHopLimit = 64;

bool is_device_address(const Backend &backend, const sockaddr &address) noexcept
{
    return backend.is_own(address_of(address).gid) || (backend.is_local() && is_local(address));
}

uint16_t any_dynamic_port() noexcept
{
    constexpr uint32_t kFirst = 32'768;
    constexpr uint32_t kCount = 28'232;
    return static_cast<uint16_t>(kFirst + arc4random_uniform(kCount));
}

/// The device knows a port only once it is listened on. Until then a socket's name holds it.
bool claim(Id &id, const rdmadev_gid &device, uint16_t port)
{
    std::array<char, RDMADEV_GID_STRLEN> text{};
    sockaddr_un name{AF_UNIX};
    const int length =
        std::snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "rdmadev-run/%u/%s/%x/%u",
                      geteuid(), rdmadev_gid_format(&device, text.data()), id->ps, port);
    Descriptor holder{checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")};
    if (bind(holder.get(), reinterpret_cast<sockaddr *>(&name),
             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) != 0) {
        return false;
    }
    id.port_claim = plumbing::UnsharedDescriptor{std::move(holder)};
    return true;
}

void bind_to_device(Adapter &adapter, Id &id, const sockaddr &address)
{
    constexpr int kTries = 1000;
    require(id.stage == Id::Stage::idle, "the id is bound already");
    const rdmadev_gid &device = adapter.info().gid;
    uint16_t port = address_of(address).port;
    if (port == 0) {
        for (int tries = 0; !claim(id, device, port = any_dynamic_port()); ++tries) {
            if (tries == kTries) {
                fail(EADDRNOTAVAIL, "no port is free");
            }
        }
    } else if (!id.reuses_address && !claim(id, device, port)) {
        fail(EADDRINUSE, "the port is bound to another id");
    }
    std::memcpy(&id->route.addr.src_storage, &address, size_of(address));
    set_port(id->route.addr.src_addr, port);
    if (!is_wildcard(address)) {
        id.attach(adapter, {});
    }
    id.stage = Id::Stage::bound;
}

/// The GID that leads there from our device, if any does.
std::optional<rdmadev_gid> route_to(Adapter &adapter, const sockaddr &peer)
{
    if (is_wildcard(peer) || is_device_address(adapter.backend, peer)) {
        return adapter.info().gid;
    }
    const rdmadev_path path{address_of(peer).gid};
    rdmadev_ah *trial = nullptr;
    rdmadev_ah_create(adapter.backend.worker(), adapter.find<Pd>(shared_domain(adapter)).inner,
                      &path, &trial);
    const bool reachable = trial != nullptr;
    rdmadev_ah_destroy(trial);
    return reachable ? std::optional{path.gid} : std::nullopt;
}

void address_peer(Adapter &adapter, Id &id, const sockaddr &peer, const rdmadev_gid &gid)
{
    rdma_addr &ends = id->route.addr;
    const bool is_self = adapter.backend.is_own(gid);
    const uint16_t port = address_of(ends.src_addr).port;
    std::memcpy(&ends.dst_storage, &peer, size_of(peer));
    if (is_wildcard(peer)) {
        ends.dst_storage = socket_address({gid, address_of(peer).port});
    }
    if (id.stage == Id::Stage::idle || is_wildcard(ends.src_addr)) {
        ends.src_storage = is_self ? ends.dst_storage : socket_address({adapter.info().gid});
        set_port(ends.src_addr, port != 0 ? port : any_dynamic_port());
    }
    id.attach(adapter, gid);
    id.stage = Id::Stage::addressed;
    id.report(RDMA_CM_EVENT_ADDR_RESOLVED);
}

void find_route(Id &id, uint32_t mtu)
{
    require(id.stage == Id::Stage::addressed, "the id has no address, or has its route already");
    id.set_path(mtu);
    id.stage = Id::Stage::routed;
    id.report(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

template <class Value> Value option_value(const void *value, size_t length)
{
    require(length == sizeof(Value), "the option's length is wrong");
    Value copy{};
    std::memcpy(&copy, value, length);
    return copy;
}

void set_option(Adapter &adapter, Id &id, int level, int name, const void *value, size_t length)
{
    constexpr uint8_t kMtuBits = 0x3f;
    if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH) {
        const ibv_path_record path = option_value<ibv_path_data>(value, length).path;
        const uint32_t mtu = mtu_bytes(path.mtu & kMtuBits);
        require(mtu != 0 && mtu <= adapter.info().mtu, "the path's MTU is out of range");
        id.traffic_class = path.tclass;
        find_route(id, mtu);
    } else if (level != RDMA_OPTION_ID || name < 0 || name > RDMA_OPTION_ID_ACK_TIMEOUT) {
        fail(ENOSYS, "the option is unknown");
    } else if (name == RDMA_OPTION_ID_TOS) {
        id.traffic_class = option_value<uint8_t>(value, length);
    } else if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
        id.ack_timeout = option_value<uint8_t>(value, length);
    } else if (const bool on = option_value<int>(value, length) != 0;
               name == RDMA_OPTION_ID_REUSEADDR) {
        id.reuses_address = on;
    }
}

/// Hands the id over to the kernel, if the host has a real device.
bool relay(Id &id) noexcept
{
    id.is_relayed = kernel::add_twin(id);
    return id.is_relayed;
}

int check_family(const sockaddr *address) noexcept
{
    if (address == nullptr) {
        return with_errno(EINVAL);
    }
    return with_errno(size_of(*address) != 0 ? 0 : EAFNOSUPPORT);
}

} // namespace

ibv_pd *shared_domain(Adapter &adapter)
{
    if (adapter.cm_domain == nullptr) {
        adapter.cm_domain = make_pd(adapter, open_context(adapter));
    }
    return adapter.cm_domain;
}

void Id::attach(Adapter &device, const rdmadev_gid &remote)
{
    rdma_cm_id &id = face.visible;
    ibv_pd *domain = shared_domain(device);
    id.pd = id.pd != nullptr ? id.pd : domain;
    id.verbs = domain->context;
    id.port_num = kPort;
    id.route.addr.addr.ibaddr = {std::bit_cast<ibv_gid>(device.info().gid),
                                 std::bit_cast<ibv_gid>(remote), kPkey};
    peer.path = {.gid = remote, .hop_limit = kHopLimit};
}

void Id::set_path(uint32_t mtu) noexcept
{
    constexpr uint8_t kExactly = 2;
    rdma_route &route = face.visible.route;
    own.mtu = mtu;
    path_record = {.dgid = route.addr.addr.ibaddr.dgid,
                   .sgid = route.addr.addr.ibaddr.sgid,
                   .hop_limit = kHopLimit,
                   .traffic_class = traffic_class,
                   .reversible = 1,
                   .numb_path = 1,
                   .pkey = kPkey,
                   .mtu_selector = kExactly,
                   .mtu = mtu_code<uint8_t>(mtu)};
    route.path_rec = &path_record;
    route.num_paths = 1;
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

int rdma_bind_addr(rdma_cm_id *id, sockaddr *addr)
{
    Id &own = Id::of(id);
    bool is_foreign = false;
    if (check_family(addr) != 0 || control_id(own, [&](Adapter &adapter) {
                                       is_foreign = !is_wildcard(*addr) &&
                                                    !is_device_address(adapter.backend, *addr);
                                       if (!is_foreign) {
                                           bind_to_device(adapter, own, *addr);
                                       }
                                   }) != 0) {
        return -1;
    }
    if (!is_foreign) {
        return 0;
    }
    if (own.stage != Id::Stage::idle) {
        return with_errno(EINVAL);
    }
    if (!relay(own)) {
        return with_errno(is_local(*addr) ? ENODEV : EADDRNOTAVAIL);
    }
    own.is_relayed = kernel::mirror(own, REAL(rdma_bind_addr)(own.twin, addr)) == 0;
    return own.is_relayed ? 0 : -1;
}

int rdma_resolve_addr(rdma_cm_id *id, sockaddr *src_addr, sockaddr *dst_addr, int timeout_ms)
{
    Id &own = Id::of(id);
    if (check_family(dst_addr) != 0 ||
        (own.stage == Id::Stage::idle && !own.is_relayed && src_addr != nullptr &&
         src_addr->sa_family != AF_UNSPEC && rdma_bind_addr(id, src_addr) != 0)) {
        return -1;
    }
    std::optional<rdmadev_gid> gid;
    bool leaves_host = false;
    if (!own.is_relayed &&
        control_id(own, [&](Adapter &adapter) {
            require(own.stage <= Id::Stage::bound, "the id is listening, or has its peer already");
            gid = route_to(adapter, *dst_addr);
            leaves_host = gid && adapter.backend.is_local() && !adapter.backend.is_own(*gid);
        }) != 0) {
        return -1;
    }
    int result = 0;
    if (own.is_relayed) {
        result = REAL(rdma_resolve_addr)(own.twin, nullptr, dst_addr, timeout_ms);
    } else if ((!gid || leaves_host) && relay(own)) {
        sockaddr *bound = own.stage == Id::Stage::bound ? &id->route.addr.src_addr : nullptr;
        result = REAL(rdma_resolve_addr)(own.twin, bound, dst_addr, timeout_ms);
    } else if (gid) {
        result =
            control_id(own, [&](Adapter &adapter) { address_peer(adapter, own, *dst_addr, *gid); });
    } else {
        result = with_errno(ENETUNREACH);
    }
    return result != 0 ? result : complete(own);
}

int rdma_resolve_route(rdma_cm_id *id, int timeout_ms)
{
    Id &own = Id::of(id);
    const int result =
        own.is_relayed
            ? REAL(rdma_resolve_route)(own.twin, timeout_ms)
            : control_id(own, [&](Adapter &adapter) { find_route(own, adapter.info().mtu); });
    return result != 0 ? result : complete(own);
}

int rdma_listen(rdma_cm_id *id, int backlog)
{
    Id &own = Id::of(id);
    if (own.is_relayed) {
        return kernel::mirror(own, REAL(rdma_listen)(own.twin, backlog));
    }
    bool shares_address = false;
    sockaddr &address = id->route.addr.src_addr;
    const int result = control_id(own, [&](Adapter &adapter) {
        if (own.stage == Id::Stage::idle) {
            bind_to_device(adapter, own, {AF_INET});
        }
        require(own.stage == Id::Stage::bound, "the id is listening already, or has a peer");
        // UC is what the device has in that port space, for which librdmacm leaves the type open.
        const rdmadev_qp_type connected = id->ps == RDMA_PS_IB ? RDMADEV_QPT_UC : RDMADEV_QPT_RC;
        own.listener = rdmadev::Listener{adapter.backend.worker(),
                                         {.port = address_of(address).port,
                                          .type = own.is_datagram() ? RDMADEV_QPT_UD : connected,
                                          .context = &own}};
        own.stage = Id::Stage::listening;
        shares_address = is_wildcard(address) || adapter.backend.is_local();
    });
    // Clients on other hosts may come through a real device that has the same address.
    if (shares_address && kernel::add_twin(own) &&
        (REAL(rdma_bind_addr)(own.twin, &address) != 0 ||
         REAL(rdma_listen)(own.twin, backlog) != 0)) {
        kernel::remove_twin(own);
    }
    return result;
}

int rdma_set_option(rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
    Id &own = Id::of(id);
    if (own.is_relayed) {
        return REAL(rdma_set_option)(own.twin, level, optname, optval, optlen);
    }
    return control_id(
        own, [&](Adapter &adapter) { set_option(adapter, own, level, optname, optval, optlen); });
}

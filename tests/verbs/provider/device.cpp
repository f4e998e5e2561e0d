// SPDX-License-Identifier: BSD-3-Clause
// The stand-in's devices, domains, memory and address handles.

#include "inside.hpp"

#include <arpa/inet.h>
#include <net/if.h>

// These hide the functions of the same names.
#undef ibv_query_port
#undef ibv_reg_mr

namespace rdmadev::test::provider {
namespace {

struct DeviceList : Object {
    std::vector<ibv_device *> devices;
};

struct Td : ibv_td, Object {};

ibv_gid parse_gid(const std::string &address)
{
    ibv_gid gid{};
    const std::string text = address.find(':') == std::string::npos ? "::ffff:" + address : address;
    require(inet_pton(AF_INET6, text.c_str(), gid.raw) == 1, "a profile's GID is no address");
    return gid;
}

int query_port(ibv_context *context, uint8_t port, ibv_port_attr *attr, size_t /*size*/)
{
    return attempt("ibv_query_port", [&] {
        const Profile &profile = profile_of(context);
        if (port == 0 || port > profile.ports.size()) {
            return EINVAL;
        }
        *attr = {.state = profile.ports[port - 1],
                 .max_mtu = IBV_MTU_4096,
                 .active_mtu = IBV_MTU_1024,
                 .gid_tbl_len = 256,
                 .max_msg_sz = 1U << 30U,
                 .pkey_tbl_len = 1,
                 .link_layer = profile.link_layer};
        return 0;
    });
}

ibv_td *alloc_td(ibv_context *context, ibv_td_init_attr * /*attr*/)
{
    return attempt("ibv_alloc_td", [&]() -> ibv_td * {
        auto &td = make<Td>("thread domain", {&self(context)});
        td.context = context;
        return &td;
    });
}

ibv_pd *alloc_parent_domain(ibv_context *context, ibv_parent_domain_init_attr *attr)
{
    return attempt("ibv_alloc_parent_domain", [&]() -> ibv_pd * {
        auto *protection = static_cast<Pd *>(attr->pd);
        auto &pd = make<Pd>("parent domain", {protection, static_cast<Td *>(attr->td)});
        pd.context = context;
        pd.protection = protection;
        pd.td = attr->td;
        return &pd;
    });
}

ibv_mw *alloc_mw(ibv_pd *pd, ibv_mw_type type)
{
    return attempt("ibv_alloc_mw", [&]() -> ibv_mw * {
        ibv_mw &mw = make<Mw>("window", {static_cast<Pd *>(pd)});
        mw = {.context = pd->context, .pd = pd, .rkey = the().next_number++ << 8U, .type = type};
        return &mw;
    });
}

Mr &make_mr(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    auto &mr = make<Mr>("region", {static_cast<Pd *>(pd)});
    const uint32_t lkey = the().next_number++ << 8U;
    static_cast<ibv_mr &>(mr) = {pd->context, pd, addr, length, 0, lkey, lkey | 1U << 31U};
    mr.iova = iova;
    mr.access = access;
    return mr;
}

} // namespace

bool is_routable(const ibv_context *context, const ibv_ah_attr &path)
{
    const Profile &profile = profile_of(context);
    return path.is_global != 0 && path.grh.sgid_index < profile.gids.size() &&
           path.port_num == profile.gids[path.grh.sgid_index].port;
}

extern "C" {

ibv_device **ibv_get_device_list(int *count)
{
    return attempt("ibv_get_device_list", [&] {
        auto &list = make<DeviceList>("device list", {});
        for (Device &device : the().devices) {
            list.devices.push_back(&device);
        }
        if (count != nullptr) {
            *count = static_cast<int>(list.devices.size());
        }
        list.devices.push_back(nullptr);
        return list.devices.data();
    });
}

void ibv_free_device_list(ibv_device **devices)
{
    for (DeviceList *list : the().all<DeviceList>()) {
        if (list->devices.data() == devices) {
            destroy(*list);
        }
    }
}

const char *ibv_get_device_name(ibv_device *device)
{
    return device->name;
}

ibv_context *ibv_open_device(ibv_device *device)
{
    return attempt("ibv_open_device", [&] {
        auto &opened = make<Context>("context", {});
        ibv_context &context = opened.context;
        context = {.device = device,
                   .ops = the().context_ops,
                   .cmd_fd = -1,
                   .async_fd = opened.events.fd(),
                   .num_comp_vectors = 1,
                   .abi_compat = __VERBS_ABI_IS_EXTENDED};
        const Profile &profile = profile_of(&context);
        opened.sz = sizeof(verbs_context);
        opened.query_port = query_port;
        opened.create_cq_ex = profile.extended_cq ? create_cq_ex : nullptr;
        opened.create_qp_ex = profile.wr_calls ? create_qp_ex : nullptr;
        if (profile.thread_domains) {
            opened.alloc_td = alloc_td;
            opened.dealloc_td = [](ibv_td *td) { return destroy(*static_cast<Td *>(td)); };
            opened.alloc_parent_domain = alloc_parent_domain;
        }
        if (!is_iwarp(&context)) {
            context.ops.alloc_mw = alloc_mw;
            context.ops.dealloc_mw = [](ibv_mw *mw) { return destroy(*static_cast<Mw *>(mw)); };
        }
        return &context;
    });
}

int ibv_close_device(ibv_context *context)
{
    return minus_one_if(destroy(self(context)));
}

int ibv_query_device(ibv_context *context, ibv_device_attr *attr)
{
    return attempt("ibv_query_device", [&] {
        const bool roce = !is_iwarp(context);
        constexpr unsigned kRoceFlags =
            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        *attr = {.max_mr_size = UINT64_MAX,
                 .max_qp = 4096,
                 .max_qp_wr = kMaxWr,
                 .device_cap_flags = IBV_DEVICE_MEM_MGT_EXTENSIONS | (roce ? kRoceFlags : 0),
                 .max_sge = kMaxSge,
                 .max_sge_rd = roce ? int{kMaxSge} : 1,
                 .max_cq = 4096,
                 .max_cqe = profile_of(context).max_cqe,
                 .max_mr = 4096,
                 .max_pd = 4096,
                 .max_qp_rd_atom = kMaxRdAtomic,
                 .max_qp_init_rd_atom = kMaxRdAtomic,
                 .atomic_cap = roce ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
                 .max_mw = roce ? 4096 : 0,
                 .max_ah = roce ? 4096 : 0,
                 .max_srq = 4096,
                 .max_srq_wr = kMaxWr,
                 .max_srq_sge = kMaxSge,
                 .phys_port_cnt = static_cast<uint8_t>(profile_of(context).ports.size())};
        return 0;
    });
}

ssize_t _ibv_query_gid_table(ibv_context *context, ibv_gid_entry *entries, size_t max_entries,
                             uint32_t /*flags*/, size_t /*entry_size*/)
{
    const std::vector<Gid> &gids = profile_of(context).gids;
    const int code = attempt("ibv_query_gid_table", [&] {
        if (gids.size() > max_entries) {
            return EINVAL;
        }
        for (uint32_t i = 0; i < gids.size(); ++i) {
            entries[i] = {parse_gid(gids[i].address), i, gids[i].port, gids[i].type,
                          if_nametoindex("lo")};
        }
        return 0;
    });
    return code != 0 ? -code : std::ssize(gids);
}

ibv_pd *ibv_alloc_pd(ibv_context *context)
{
    return attempt("ibv_alloc_pd", [&]() -> ibv_pd * {
        auto &pd = make<Pd>("domain", {&self(context)});
        pd.context = context;
        return &pd;
    });
}

int ibv_dealloc_pd(ibv_pd *pd)
{
    return destroy(*static_cast<Pd *>(pd));
}

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    return attempt("ibv_reg_mr",
                   [&]() -> ibv_mr * { return &make_mr(pd, addr, length, iova, access); });
}

ibv_mr *ibv_reg_mr(ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

ibv_mr *ibv_reg_dmabuf_mr(ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int access)
{
    return attempt("ibv_reg_dmabuf_mr", [&]() -> ibv_mr * {
        if (!profile_of(pd->context).dmabuf) {
            return refuse(EOPNOTSUPP);
        }
        if (fd < 0) {
            return refuse(EBADF);
        }
        Mr &mr = make_mr(pd, nullptr, length, iova, access);
        mr.dmabuf_fd = fd;
        mr.dmabuf_offset = offset;
        return &mr;
    });
}

int ibv_dereg_mr(ibv_mr *mr)
{
    const std::scoped_lock lock(the().mutex);
    const int code = fault_in("ibv_dereg_mr");
    return code != 0 && !the().unplugged ? code : destroy(*static_cast<Mr *>(mr));
}

ibv_ah *ibv_create_ah(ibv_pd *pd, ibv_ah_attr *attr)
{
    return attempt("ibv_create_ah", [&]() -> ibv_ah * {
        if (!is_routable(pd->context, *attr)) {
            return refuse(EINVAL);
        }
        auto &ah = make<Ah>("address handle", {static_cast<Pd *>(pd)});
        ah.context = pd->context;
        ah.pd = pd;
        ah.attr = *attr;
        return &ah;
    });
}

int ibv_destroy_ah(ibv_ah *ah)
{
    return destroy(*static_cast<Ah *>(ah));
}

} // extern "C"
} // namespace rdmadev::test::provider

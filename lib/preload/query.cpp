// SPDX-License-Identifier: BSD-3-Clause
// What the device says of itself. It has one port, which is RoCEv2, with one address.

#include "objects.hpp"

#include <net/if.h>

#include <algorithm>
#include <climits>
#include <cstring>

// From libibverbs' private header, though ibv_devinfo and pyverbs call it.
extern "C" int ibv_query_gid_type(ibv_context *context, uint8_t port_num, unsigned index,
                                  int *type);

namespace rdmadev::preload {
namespace {

/// A locally administered OUI, so that no program takes the device for one that it knows.
constexpr uint32_t kVendor = 0x027264;
constexpr uint32_t kGidTableLength = 8;
constexpr int kRoceV2InSysfs = 1;

__be64 guid() noexcept
{
    constexpr unsigned kBitsAfterOui = 40;
    const uint64_t hash = std::hash<std::string_view>{}(device_spec());
    return htobe64(uint64_t{kVendor} << kBitsAfterOui | hash >> (64 - kBitsAfterOui));
}

ibv_device_attr device_attr(const rdmadev_device_info &info) noexcept
{
    const auto keys = static_cast<int>(info.max_keys);
    const auto qps = static_cast<int>(info.max_qps);
    ibv_device_attr attr{
        .node_guid = guid(),
        .sys_image_guid = guid(),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~uint64_t{0xfff},
        .vendor_id = kVendor,
        .max_qp = qps,
        .max_qp_wr = kMaxWr,
        .device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                            IBV_DEVICE_MEM_MGT_EXTENSIONS,
        .max_sge = kMaxSge,
        .max_sge_rd = kMaxSge,
        .max_cq = 2 * qps,
        .max_cqe = kMaxCqe,
        .max_mr = keys,
        .max_pd = keys,
        .max_qp_rd_atom = kMaxRdAtomic,
        .max_res_rd_atom =
            static_cast<int>(std::min<int64_t>(int64_t{qps} * kMaxRdAtomic, INT_MAX)),
        .max_qp_init_rd_atom = kMaxRdAtomic,
        .atomic_cap = IBV_ATOMIC_GLOB,
        .max_mw = keys,
        .max_ah = qps,
        .max_srq = qps,
        .max_srq_wr = kMaxWr,
        .max_srq_sge = kMaxSge,
        .max_pkeys = 1,
        .phys_port_cnt = 1};
    std::string_view{rdmadev_version()}.copy(attr.fw_ver, sizeof attr.fw_ver - 1);
    return attr;
}

/// The program's structure may be of an older or a newer release than ours.
template <class T> void copy_out(const T &from, void *to, size_t size) noexcept
{
    std::memset(to, 0, size);
    std::memcpy(to, &from, std::min(size, sizeof from));
}

/// Unlike a control call, it leaves the engine as it is.
template <class Read> int query(uint32_t port, Read read, const char *call = __builtin_FUNCTION())
{
    try {
        const NoCancellation sheltered;
        require(port == kPort, "the device has only port 1");
        read(Adapter::start().backend);
        return 0;
    } catch (...) {
        return report_exception(call);
    }
}

int query_device_ex(ibv_context * /*context*/, const ibv_query_device_ex_input * /*input*/,
                    ibv_device_attr_ex *attr, size_t size)
{
    constexpr uint64_t kKilohertz = 1'000'000;
    return query(kPort, [&](const Backend &backend) {
        const ibv_device_attr plain = device_attr(backend.info());
        copy_out(ibv_device_attr_ex{.orig_attr = plain,
                                    .completion_timestamp_mask = UINT64_MAX,
                                    .hca_core_clock = kKilohertz,
                                    .device_cap_flags_ex = plain.device_cap_flags,
                                    .max_dm_size = kDeviceMemory,
                                    .phys_port_cnt_ex = 1},
                 attr, size);
    });
}

int query_port(ibv_context * /*context*/, uint8_t port, ibv_port_attr *attr, size_t size)
{
    constexpr uint8_t kFourLanes = 2;
    constexpr uint8_t kOf25Gigabits = 32;
    constexpr uint8_t kDisabled = 3;
    constexpr uint8_t kLinkUp = 5;
    return query(port, [&](const Backend &backend) {
        const bool up = rdmadev_link_is_up(backend.device());
        copy_out(ibv_port_attr{.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                               .max_mtu = IBV_MTU_4096,
                               .active_mtu = mtu_code<ibv_mtu>(backend.info().mtu),
                               .gid_tbl_len = kGidTableLength,
                               .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
                               .max_msg_sz = backend.info().max_message_size,
                               .pkey_tbl_len = 1,
                               .max_vl_num = 1,
                               .active_width = kFourLanes,
                               .active_speed = kOf25Gigabits,
                               .phys_state = up ? kLinkUp : kDisabled,
                               .link_layer = IBV_LINK_LAYER_ETHERNET,
                               .flags = IBV_QPF_GRH_REQUIRED},
                 attr, size);
    });
}

int query_rt_values(ibv_context * /*context*/, ibv_values_ex *values)
{
    if (values->comp_mask != IBV_VALUES_MASK_RAW_CLOCK) {
        return EINVAL;
    }
    values->raw_clock = {.tv_nsec = static_cast<long>(device_time())}; // As NICs give it.
    return 0;
}

/// ENODATA for an empty place in the table.
int query_gid(uint32_t port, uint32_t index, ibv_gid_entry &entry)
{
    const int error = query(port, [&](const Backend &backend) {
        require(index < kGidTableLength, "the GID's index is beyond the table");
        entry = {.gid = std::bit_cast<ibv_gid>(backend.info().gid),
                 .port_num = kPort,
                 .gid_type = IBV_GID_TYPE_ROCE_V2,
                 .ndev_ifindex = backend.is_local() ? if_nametoindex("lo") : 0};
    });
    return error == 0 && index != 0 ? ENODATA : error;
}

} // namespace

void add_query_calls(verbs_context &verbs) noexcept
{
    verbs.query_device_ex = query_device_ex;
    verbs.query_port = query_port;
    verbs.query_rt_values = query_rt_values;
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

__be64 ibv_get_device_guid(ibv_device *device)
{
    return device == &our_device() ? guid() : REAL(ibv_get_device_guid)(device);
}

int ibv_query_device(ibv_context *context, ibv_device_attr *device_attr)
{
    if (!is_ours(context)) {
        return REAL(ibv_query_device)(context, device_attr);
    }
    return query_device_ex(context, nullptr, reinterpret_cast<ibv_device_attr_ex *>(device_attr),
                           sizeof *device_attr);
}

int ibv_query_port(ibv_context *context, uint8_t port_num, _compat_ibv_port_attr *port_attr)
{
    if (!is_ours(context)) {
        return REAL(ibv_query_port)(context, port_num, port_attr);
    }
    return query_port(context, port_num, reinterpret_cast<ibv_port_attr *>(port_attr),
                      offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context *context, uint8_t port_num, int index, ibv_gid *gid)
{
    if (!is_ours(context)) {
        return REAL(ibv_query_gid)(context, port_num, index, gid);
    }
    ibv_gid_entry entry{};
    const int error = query_gid(port_num, index, entry);
    *gid = error == 0 ? entry.gid : ibv_gid{};
    return error == ENODATA ? 0 : minus_one_if(error);
}

int ibv_query_gid_type(ibv_context *context, uint8_t port_num, unsigned index, int *type)
{
    if (!is_ours(context)) {
        return REAL(ibv_query_gid_type)(context, port_num, index, type);
    }
    ibv_gid_entry entry{};
    const int error = query_gid(port_num, index, entry);
    *type = error == 0 ? kRoceV2InSysfs : 0;
    return error == ENODATA ? 0 : minus_one_if(error);
}

int _ibv_query_gid_ex(ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    if (!is_ours(context)) {
        return REAL(_ibv_query_gid_ex)(context, port_num, gid_index, entry, flags, entry_size);
    }
    if (flags != 0 || entry_size < sizeof *entry) {
        return EINVAL;
    }
    ibv_gid_entry found{};
    const int error = query_gid(port_num, gid_index, found);
    if (error == 0) {
        copy_out(found, entry, entry_size);
    }
    return error;
}

ssize_t _ibv_query_gid_table(ibv_context *context, ibv_gid_entry *entries, size_t max_entries,
                             uint32_t flags, size_t entry_size)
{
    if (!is_ours(context)) {
        return REAL(_ibv_query_gid_table)(context, entries, max_entries, flags, entry_size);
    }
    const int error = max_entries != 0
                          ? _ibv_query_gid_ex(context, kPort, 0, entries, flags, entry_size)
                          : EINVAL;
    return error != 0 ? -error : 1;
}

int ibv_query_pkey(ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    if (!is_ours(context)) {
        return REAL(ibv_query_pkey)(context, port_num, index, pkey);
    }
    return minus_one_if(query(port_num, [&](const Backend &) {
        require(index == 0, "the only P_Key has index 0");
        *pkey = kPkey;
    }));
}

int ibv_get_pkey_index(ibv_context *context, uint8_t port_num, __be16 pkey)
{
    if (!is_ours(context)) {
        return REAL(ibv_get_pkey_index)(context, port_num, pkey);
    }
    return minus_one_if(query(
        port_num, [&](const Backend &) { require(pkey == kPkey, "the only P_Key is 0xffff"); }));
}

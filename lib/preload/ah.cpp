// SPDX-License-Identifier: BSD-3-Clause
// Address handles.

#include "objects.hpp"

namespace rdmadev::preload {

rdmadev_path path_of(const ibv_ah_attr &attr)
{
    constexpr uint32_t kFlowLabel = 0xfffff;
    constexpr uint8_t kPriority = 7;
    require(attr.is_global != 0, "on RoCE an address needs is_global and a GID; many programs "
                                 "have an option for the GID's index, which is 0");
    require(attr.port_num == kPort, "the device has only port 1");
    require(attr.grh.sgid_index == 0, "the only GID has index 0");
    return {.gid = std::bit_cast<rdmadev_gid>(attr.grh.dgid),
            .traffic_class = attr.grh.traffic_class,
            .hop_limit = attr.grh.hop_limit,
            .priority = static_cast<uint8_t>(attr.sl & kPriority),
            .flow_label = attr.grh.flow_label & kFlowLabel};
}

ibv_ah_attr ah_attr_of(const rdmadev_path &path) noexcept
{
    return {.grh = {.dgid = std::bit_cast<ibv_gid>(path.gid),
                    .flow_label = path.flow_label,
                    .hop_limit = path.hop_limit,
                    .traffic_class = path.traffic_class},
            .sl = path.priority,
            .is_global = 1,
            .port_num = kPort};
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

ibv_ah *ibv_create_ah(ibv_pd *pd, ibv_ah_attr *attr)
{
    if (!is_ours(pd->context)) {
        return REAL(ibv_create_ah)(pd, attr);
    }
    return create([&](Adapter &adapter) {
        auto ah = std::make_unique<Ah>();
        ah->inner =
            rdmadev::Ah{adapter.backend.worker(), adapter.find<Pd>(pd).inner, path_of(*attr)};
        ah->face.visible.pd = pd;
        return adapter.add(ah, pd->context);
    });
}

int ibv_init_ah_from_wc(ibv_context *context, uint8_t port_num, ibv_wc *wc, ibv_grh *grh,
                        ibv_ah_attr *ah_attr)
{
    if (!is_ours(context)) {
        return REAL(ibv_init_ah_from_wc)(context, port_num, wc, grh, ah_attr);
    }
    rdmadev_path back{};
    if (port_num != kPort || (wc->wc_flags & IBV_WC_GRH) == 0 ||
        rdmadev_path_from_grh(grh, &back) < 0) {
        errno = EINVAL;
        return -1;
    }
    *ah_attr = ah_attr_of(back);
    return 0;
}

ibv_ah *ibv_create_ah_from_wc(ibv_pd *pd, ibv_wc *wc, ibv_grh *grh, uint8_t port_num)
{
    ibv_ah_attr attr{};
    return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr) == 0
               ? ibv_create_ah(pd, &attr)
               : nullptr;
}

int ibv_destroy_ah(ibv_ah *ah)
{
    return is_ours(ah->context) ? destroy<Ah>(ah) : REAL(ibv_destroy_ah)(ah);
}

// SPDX-License-Identifier: BSD-3-Clause
// What the device lacks. These are defined since the real libraries would crash on our objects.

#include "adapter.hpp"

#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <sys/stat.h>

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

/// @p failure is how the call reports one.
template <class Result>
Result lacks(Result failure, const char *call = __builtin_FUNCTION()) noexcept
{
    explain(call, "the device lacks this");
    errno = EOPNOTSUPP;
    return failure;
}

} // namespace

int ibv_attach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid)
{
    return is_ours(qp->context) ? lacks(EOPNOTSUPP) : REAL(ibv_attach_mcast)(qp, gid, lid);
}

int ibv_detach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid)
{
    return is_ours(qp->context) ? lacks(EOPNOTSUPP) : REAL(ibv_detach_mcast)(qp, gid, lid);
}

int ibv_query_ece(ibv_qp *qp, ibv_ece *ece)
{
    return is_ours(qp->context) ? lacks(EOPNOTSUPP) : REAL(ibv_query_ece)(qp, ece);
}

int ibv_set_ece(ibv_qp *qp, ibv_ece *ece)
{
    return is_ours(qp->context) ? lacks(EOPNOTSUPP) : REAL(ibv_set_ece)(qp, ece);
}

ibv_mr *ibv_reg_dmabuf_mr(ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int access)
{
    return is_ours(pd->context) ? lacks<ibv_mr *>(nullptr)
                                : REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access);
}

int ibv_resolve_eth_l2_from_gid(ibv_context *context, ibv_ah_attr *attr,
                                uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
    return is_ours(context) ? lacks(-EOPNOTSUPP)
                            : REAL(ibv_resolve_eth_l2_from_gid)(context, attr, eth_mac, vid);
}

ibv_context *ibv_import_device(int cmd_fd)
{
    struct stat given{};
    struct stat ours{};
    const bool is_own = fstat(cmd_fd, &given) == 0 && stat("/dev/null", &ours) == 0 &&
                        given.st_rdev == ours.st_rdev;
    return is_own ? lacks<ibv_context *>(nullptr) : REAL(ibv_import_device)(cmd_fd);
}

ibv_pd *ibv_import_pd(ibv_context *context, uint32_t pd_handle)
{
    return is_ours(context) ? lacks<ibv_pd *>(nullptr) : REAL(ibv_import_pd)(context, pd_handle);
}

ibv_mr *ibv_import_mr(ibv_pd *pd, uint32_t mr_handle)
{
    return is_ours(pd->context) ? lacks<ibv_mr *>(nullptr) : REAL(ibv_import_mr)(pd, mr_handle);
}

ibv_dm *ibv_import_dm(ibv_context *context, uint32_t dm_handle)
{
    return is_ours(context) ? lacks<ibv_dm *>(nullptr) : REAL(ibv_import_dm)(context, dm_handle);
}

void ibv_unimport_pd(ibv_pd *pd)
{
    if (!is_ours(pd->context)) {
        REAL(ibv_unimport_pd)(pd);
    }
}

void ibv_unimport_mr(ibv_mr *mr)
{
    if (!is_ours(mr->context)) {
        REAL(ibv_unimport_mr)(mr);
    }
}

void ibv_unimport_dm(ibv_dm *dm)
{
    if (!is_ours(dm->context)) {
        REAL(ibv_unimport_dm)(dm);
    }
}

int rdma_join_multicast(rdma_cm_id * /*id*/, sockaddr * /*addr*/, void * /*context*/)
{
    return lacks(-1);
}

int rdma_join_multicast_ex(rdma_cm_id * /*id*/, rdma_cm_join_mc_attr_ex * /*mc_join_attr*/,
                           void * /*context*/)
{
    return lacks(-1);
}

int rdma_leave_multicast(rdma_cm_id * /*id*/, sockaddr * /*addr*/)
{
    return lacks(-1);
}

/// rsockets reach into librdmacm's own part of an id.
int rsocket(int /*domain*/, int /*type*/, int /*protocol*/)
{
    return lacks(-1);
}

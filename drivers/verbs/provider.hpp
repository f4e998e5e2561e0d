// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "error.hpp"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <string>

// Owning rdma-core's objects, and turning its failures into ours.
namespace rdmadev::verbs {

/// Providers fail with an errno value, its negative, or -1 and errno. Gives the value.
int error_code(int result) noexcept;

/// Throws for a call that has failed with @p code, and says what to check.
[[noreturn]] void fail_call(int code, const char *call);

inline void check(int result, const char *call)
{
    if (result != 0) {
        fail_call(error_code(result), call);
    }
}

/// For a call whose failure nobody can be told of.
void warn_if_failed(int result, const char *call) noexcept;

struct Destroy {
#define RDMADEV_DESTROY(type, call)                                                                \
    void operator()(struct type *object) const noexcept { warn_if_failed(call(object), #call); }
    RDMADEV_DESTROY(ibv_ah, ibv_destroy_ah)
    RDMADEV_DESTROY(ibv_comp_channel, ibv_destroy_comp_channel)
    RDMADEV_DESTROY(ibv_context, ibv_close_device)
    RDMADEV_DESTROY(ibv_cq, ibv_destroy_cq)
    RDMADEV_DESTROY(ibv_mr, ibv_dereg_mr)
    RDMADEV_DESTROY(ibv_mw, ibv_dealloc_mw)
    RDMADEV_DESTROY(ibv_pd, ibv_dealloc_pd)
    RDMADEV_DESTROY(ibv_qp, ibv_destroy_qp)
    RDMADEV_DESTROY(ibv_srq, ibv_destroy_srq)
    RDMADEV_DESTROY(ibv_td, ibv_dealloc_td)
    RDMADEV_DESTROY(rdma_cm_id, rdma_destroy_id)
#undef RDMADEV_DESTROY
    void operator()(ibv_device **list) const noexcept { ibv_free_device_list(list); }
    void operator()(rdma_event_channel *channel) const noexcept
    {
        rdma_destroy_event_channel(channel);
    }
};

template <class T> using Owned = std::unique_ptr<T, Destroy>;

/// Owns what a call has made, or throws for the null that it gave.
template <class T> Owned<T> made(T *object, const char *call)
{
    if (object == nullptr) {
        fail_call(error_code(-1), call);
    }
    return Owned<T>{object};
}

/// Gives @p fd, on which reads do not wait.
int without_blocking(int fd);

} // namespace rdmadev::verbs

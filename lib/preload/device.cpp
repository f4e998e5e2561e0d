// SPDX-License-Identifier: BSD-3-Clause
// The list of devices, contexts, and asynchronous events.

#include "objects.hpp"

#include <fcntl.h>

#include <algorithm>

namespace rdmadev::preload {
namespace {

/// libmlx5 and libefa know their own devices by what follows an ibv_device.
struct PaddedDevice {
    ibv_device device{.node_type = IBV_NODE_CA,
                      .transport_type = IBV_TRANSPORT_IB,
                      .name = "rdmadev0",
                      .dev_name = "rdmadev0",
                      .dev_path = "/sys/class/infiniband_verbs/rdmadev0",
                      .ibdev_path = "/sys/class/infiniband/rdmadev0"};
    std::byte padding[256]{};
};

constinit PaddedDevice padded_device;

Object *subject_of(const ibv_async_event &event) noexcept
{
    const auto &[type, element] = std::pair{event.event_type, event.element};
    switch (type) {
    case IBV_EVENT_CQ_ERR:
        return is_ours(element.cq->context) ? &Cq::of(element.cq) : nullptr;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return is_ours(element.srq->context) ? &decltype(Srq::face)::whole_of(element.srq)
                                             : nullptr;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return is_ours(element.qp->context) ? &Qp::of(element.qp) : nullptr;
    default:
        return nullptr;
    }
}

} // namespace

ibv_device &our_device() noexcept
{
    return padded_device.device;
}

Context &Context::of(ibv_context *context) noexcept
{
    // The field is for libibverbs, which never sees these contexts.
    return *reinterpret_cast<Context *>(verbs_get_ctx(context)->priv);
}

ibv_context *open_context(Adapter &adapter)
{
    auto own = std::make_unique<Context>();
    verbs_context &verbs = own->verbs;
    own->commands = Descriptor{checked(open("/dev/null", O_RDWR | O_CLOEXEC), "open")};
    verbs.sz = sizeof verbs;
    verbs.priv = reinterpret_cast<decltype(verbs.priv)>(own.get());
    verbs.context = {.device = &our_device(),
                     .cmd_fd = own->commands.get(),
                     .async_fd = own->events.fd(),
                     .num_comp_vectors = 1,
                     .abi_compat = __VERBS_ABI_IS_EXTENDED};
    for (const auto add : {add_query_calls, add_memory_calls, add_device_memory_calls, add_cq_calls,
                           add_extended_cq_calls, add_qp_calls, add_post_calls}) {
        add(verbs);
    }
    adapter.attach(&verbs.context);
    return &own.release()->verbs.context;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
void deliver(const rdmadev_event &event) noexcept
{
    const auto type = static_cast<ibv_event_type>(event.type);
    if (event.qp != nullptr) {
        auto &qp = *static_cast<Qp *>(rdmadev_qp_context(event.qp));
        qp.raise({{.qp = &qp.plain()}, type});
    } else if (event.srq != nullptr) {
        auto &srq = *static_cast<Srq *>(rdmadev_srq_context(event.srq));
        srq.raise({{.srq = &srq.face.visible}, type});
    } else if (const Adapter *adapter = Adapter::running()) {
        for (Context *context : adapter->contexts) {
            context->events.push({{{.port_num = kPort}, type}, nullptr});
        }
    }
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

/// Ours comes first. The slot before it keeps the real list, which keeps its devices alive.
ibv_device **ibv_get_device_list(int *num_devices)
{
    int others = 0;
    ibv_device **real = REAL(ibv_get_device_list)(&others);
    others = real != nullptr ? others : 0;
    auto *slots = new (std::nothrow) ibv_device *[others + 3] {};
    if (slots == nullptr) {
        errno = ENOMEM;
        return nullptr;
    }
    slots[0] = reinterpret_cast<ibv_device *>(real);
    slots[1] = &our_device();
    std::copy_n(real, others, slots + 2);
    if (num_devices != nullptr) {
        *num_devices = others + 1;
    }
    return slots + 1;
}

void ibv_free_device_list(ibv_device **list)
{
    if (list[-1] != nullptr) {
        REAL(ibv_free_device_list)(reinterpret_cast<ibv_device **>(list[-1]));
    }
    delete[] (list - 1);
}

int ibv_get_device_index(ibv_device *device)
{
    return device == &our_device() ? -1 : REAL(ibv_get_device_index)(device);
}

ibv_context *ibv_open_device(ibv_device *device)
{
    return device == &our_device() ? create(open_context) : REAL(ibv_open_device)(device);
}

int ibv_close_device(ibv_context *context)
{
    if (!is_ours(context)) {
        return REAL(ibv_close_device)(context);
    }
    const NoCancellation sheltered;
    const std::unique_ptr<Context> own{&Context::of(context)};
    if (const Visit visit{own->adapter}; !visit) {
        return 0; // What it holds is the parent's.
    }
    return minus_one_if(control([&](Adapter &adapter) { adapter.close(*own); }));
}

int ibv_get_async_event(ibv_context *context, ibv_async_event *event)
{
    if (!is_ours(context)) {
        return REAL(ibv_get_async_event)(context, event);
    }
    const bool taken = Context::of(context).events.take([event](const AsyncEvent &next) {
        *event = next.event;
        if (next.about != nullptr) {
            next.about->unacknowledged.add();
        }
    });
    return taken ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event *event)
{
    if (Object *subject = subject_of(*event)) {
        const std::scoped_lock lock{the_lock};
        subject->unacknowledged.acknowledge(1);
    } else {
        REAL(ibv_ack_async_event)(event); // For a port it does nothing.
    }
}

// SPDX-License-Identifier: BSD-3-Clause
// The C API's control calls on CQs, SRQs and QPs.

#include "handles.hpp"
#include "qp_state.hpp"

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

constexpr uint32_t kDefaultDepth = 128;
constexpr uint32_t kDefaultSge = 4;

uint32_t checked_cq_size(const Worker &worker, uint32_t size)
{
    in_range(size, 1, worker.device().info().max_cq_size, "the CQ's size");
    return size;
}

rdmadev_qp_cap completed(const rdmadev_qp_cap &cap, const rdmadev_device_info &device)
{
    return {or_default(cap.max_send_wr, kDefaultDepth, device.max_wr, "max_send_wr"),
            or_default(cap.max_recv_wr, kDefaultDepth, device.max_wr, "max_recv_wr"),
            or_default(cap.max_send_sge, kDefaultSge, device.max_sge, "max_send_sge"),
            or_default(cap.max_recv_sge, kDefaultSge, device.max_sge, "max_recv_sge"),
            or_default(cap.max_inline_data, 0, device.max_inline_data, "max_inline_data")};
}

std::unique_ptr<Srq> create_srq(Worker &worker, rdmadev_srq_init_attr attr)
{
    const rdmadev_device_info &device = worker.device().info();
    worker.device().require(RDMADEV_CAP_SRQ, "shared receive queues");
    domain_for(worker, attr.pd);
    attr.max_wr = or_default(attr.max_wr, kDefaultDepth, device.max_wr, "max_wr");
    attr.max_sge = or_default(attr.max_sge, kDefaultSge, device.max_sge, "max_sge");
    return worker.create_srq(attr);
}

std::unique_ptr<Qp> create_qp(Worker &worker, rdmadev_qp_init_attr attr)
{
    domain_for(worker, attr.pd);
    if (&object<Cq>(attr.send_cq, "send_cq").worker() != &worker ||
        &object<Cq>(attr.recv_cq, "recv_cq").worker() != &worker) {
        fail(EINVAL, "a QP's CQs must belong to its worker");
    }
    attr.type = checked_type(attr.type, worker.device().info());
    attr.cap = completed(attr.cap, worker.device().info());
    if (attr.srq != nullptr) {
        if (&static_cast<Srq *>(attr.srq)->worker() != &worker) {
            fail(EINVAL, "a QP's SRQ must belong to its worker");
        }
        attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    }
    return worker.create_qp(attr);
}

} // namespace

int rdmadev_cq_create(rdmadev_worker *worker, uint32_t size, rdmadev_cq **cq)
{
    return create(cq, [&] {
        auto &self = object<Worker>(worker, "worker");
        return self.create_cq(checked_cq_size(self, size));
    });
}

int rdmadev_cq_destroy(rdmadev_cq *cq)
{
    return destroy<Cq>(cq, "CQ");
}

int rdmadev_cq_resize(rdmadev_cq *cq, uint32_t size)
{
    return guarded([&] {
        Cq &self = object<Cq>(cq, "cq");
        self.resize(checked_cq_size(self.worker(), size));
    });
}

uint32_t rdmadev_cq_size(const rdmadev_cq *cq)
{
    return cq != nullptr ? static_cast<const Cq *>(cq)->size() : 0;
}

int rdmadev_srq_create(rdmadev_worker *worker, const rdmadev_srq_init_attr *attr, rdmadev_srq **srq)
{
    return create(
        srq, [&] { return create_srq(object<Worker>(worker, "worker"), required(attr, "attr")); });
}

int rdmadev_srq_destroy(rdmadev_srq *srq)
{
    return destroy<Srq>(srq, "SRQ");
}

void *rdmadev_srq_context(const rdmadev_srq *srq)
{
    return srq != nullptr ? static_cast<const Srq *>(srq)->attr().context : nullptr;
}

int rdmadev_srq_arm(rdmadev_srq *srq, uint32_t limit)
{
    return guarded([&] {
        Srq &self = object<Srq>(srq, "srq");
        in_range(limit, 0, self.attr().max_wr, "the SRQ's limit");
        self.arm(limit);
    });
}

int rdmadev_srq_query(rdmadev_srq *srq, rdmadev_srq_attr *attr)
{
    return guarded([&] {
        Srq &self = object<Srq>(srq, "srq");
        required(attr, "attr") = {self.attr().max_wr, self.attr().max_sge, self.limit()};
    });
}

int rdmadev_qp_create(rdmadev_worker *worker, const rdmadev_qp_init_attr *attr, rdmadev_qp **qp)
{
    return create(
        qp, [&] { return create_qp(object<Worker>(worker, "worker"), required(attr, "attr")); });
}

int rdmadev_qp_destroy(rdmadev_qp *qp)
{
    return destroy<Qp>(qp);
}

uint32_t rdmadev_qp_num(const rdmadev_qp *qp)
{
    return qp != nullptr ? static_cast<const Qp *>(qp)->num() : 0;
}

rdmadev_qp_type rdmadev_qp_get_type(const rdmadev_qp *qp)
{
    return qp != nullptr ? static_cast<const Qp *>(qp)->type() : rdmadev_qp_type{};
}

void *rdmadev_qp_context(const rdmadev_qp *qp)
{
    return qp != nullptr ? static_cast<const Qp *>(qp)->context() : nullptr;
}

int rdmadev_qp_endpoint(const rdmadev_qp *qp, rdmadev_endpoint *endpoint)
{
    return guarded([&] {
        const Qp &self = object<const Qp>(qp, "qp");
        required(endpoint, "endpoint") = endpoint_of(self);
    });
}

rdmadev_conn_param rdmadev_conn_param_default()
{
    return {
        .access = kRemoteAccess, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 6};
}

int rdmadev_qp_connect(rdmadev_qp *qp, const rdmadev_endpoint *local,
                       const rdmadev_endpoint *remote, const rdmadev_conn_param *param)
{
    return guarded([&] {
        connect(object<Qp>(qp, "qp"), required(local, "the local endpoint"),
                required(remote, "the remote endpoint"),
                param != nullptr ? *param : rdmadev_conn_param_default());
    });
}

int rdmadev_qp_modify(rdmadev_qp *qp, const rdmadev_qp_attr *attr, uint32_t mask)
{
    return guarded([&] { object<Qp>(qp, "qp").modify(required(attr, "attr"), mask); });
}

int rdmadev_qp_query(rdmadev_qp *qp, rdmadev_qp_attr *attr)
{
    return guarded([&] {
        Qp &self = object<Qp>(qp, "qp");
        rdmadev_qp_attr result = self.attr();
        result.state = result.cur_state = self.query_state();
        required(attr, "attr") = result;
    });
}

int rdmadev_qp_drain(rdmadev_qp *qp)
{
    return guarded([&] { drain(object<Qp>(qp, "qp")); });
}

bool rdmadev_qp_drained(rdmadev_qp *qp)
{
    return qp == nullptr || static_cast<Qp *>(qp)->drained();
}

// SPDX-License-Identifier: BSD-3-Clause
// The C API's control calls of the connection manager.

#include "connection_manager.hpp"
#include "handles.hpp"
#include "qp_state.hpp"

#include <algorithm>

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

constexpr uint32_t kDefaultTimeoutMs = 5'000;
constexpr uint32_t kLongestTimeoutMs = 3'600'000;
constexpr uint32_t kDefaultBacklog = 16'384;
constexpr uint32_t kLargestBacklog = 1U << 20U;

PrivateData checked_data(const void *data, uint32_t length, uint32_t limit)
{
    if (in_range(length, 0, limit, "the length of the private data") != 0 && data == nullptr) {
        fail(EINVAL, "private_data_len is {} but private_data is NULL", length);
    }
    return {static_cast<const uint8_t *>(data), length};
}

CmParam completed(const rdmadev_cm_param *given, const Worker &worker, uint32_t data_limit)
{
    const rdmadev_cm_param param = given != nullptr ? *given : rdmadev_cm_param{};
    const rdmadev_device_info &device = worker.device().info();
    CmParam result{
        .private_data = checked_data(param.private_data, param.private_data_len, data_limit),
        .timeout = std::chrono::milliseconds{or_default(param.timeout_ms, kDefaultTimeoutMs,
                                                        kLongestTimeoutMs, "timeout_ms")},
        .conn = param.conn != nullptr ? *param.conn : rdmadev_conn_param_default(),
        .conn_given = param.conn != nullptr,
        .max_rd_atomic = or_default(param.max_rd_atomic, kDefaultRdAtomic, device.max_rd_atomic,
                                    "max_rd_atomic"),
        .mtu = param.mtu != 0 ? param.mtu : device.mtu,
        .traffic_class = param.traffic_class,
        .priority = param.priority,
        .context = param.context,
        .terms = param.terms,
    };
    if (const rdmadev_cm_terms *terms = param.terms) {
        in_range(terms->rq_psn, 0, kMax24Bits, "the PSN");
        result.mtu = terms->mtu;
        result.conn = {.timeout = terms->timeout,
                       .retry_cnt = terms->retry_cnt,
                       .rnr_retry = terms->rnr_retry,
                       .go_back_n = true};
    }
    check_conn_param(result.conn, device);
    check_mtu(result.mtu, device.mtu, "mtu");
    check_path({.priority = param.priority});
    return result;
}

/// One that is moved by hand may be in any state.
void check_qp(Qp &qp, const rdmadev_cm_param *param)
{
    if (param == nullptr || param->terms == nullptr || qp.type() == RDMADEV_QPT_UD) {
        check_connectable(qp);
    }
}

const rdmadev_address &checked_peer(const rdmadev_address *peer)
{
    in_range(required(peer, "the peer's address").port, 1, UINT16_MAX, "the peer's port");
    return *peer;
}

CmRequest &request_for(const Worker &worker, rdmadev_request *handle)
{
    auto &request = object<CmRequest>(handle, "request");
    if (request.device != &worker.device()) {
        fail(EINVAL, "the request came to another device");
    }
    return request;
}

uint32_t answer_limit(const CmRequest &request, uint32_t for_connection)
{
    return request.type == RDMADEV_QPT_UD ? RDMADEV_MAX_LOOKUP_ANSWER_DATA : for_connection;
}

} // namespace

int rdmadev_listen(rdmadev_worker *worker, const rdmadev_listen_attr *attr,
                   rdmadev_listener **listener)
{
    return create(listener, [&] {
        auto &self = object<Worker>(worker, "worker");
        rdmadev_listen_attr whole = required(attr, "attr");
        whole.type = checked_type(whole.type, self.device().info());
        whole.backlog = or_default(whole.backlog, kDefaultBacklog, kLargestBacklog, "the backlog");
        return self.connection_manager().listen(whole);
    });
}

int rdmadev_listener_destroy(rdmadev_listener *listener)
{
    return destroy<Listener>(listener);
}

uint16_t rdmadev_listener_port(const rdmadev_listener *listener)
{
    return listener != nullptr ? static_cast<const Listener *>(listener)->port() : 0;
}

int rdmadev_connect(rdmadev_qp *qp, const rdmadev_address *peer, const rdmadev_cm_param *param)
{
    return guarded([&] {
        Qp &self = object<Qp>(qp, "qp");
        check_qp(self, param);
        self.worker().connection_manager().connect(
            self, checked_peer(peer), completed(param, self.worker(), RDMADEV_MAX_CONNECT_DATA));
    });
}

int rdmadev_lookup(rdmadev_worker *worker, const rdmadev_address *peer,
                   const rdmadev_cm_param *param)
{
    return guarded([&] {
        auto &self = object<Worker>(worker, "worker");
        self.connection_manager().lookup(checked_peer(peer),
                                         completed(param, self, RDMADEV_MAX_LOOKUP_DATA));
    });
}

int rdmadev_accept(rdmadev_request *request, rdmadev_qp *qp, const rdmadev_cm_param *param)
{
    return guarded([&] {
        Qp &self = object<Qp>(qp, "qp");
        CmRequest &asked = request_for(self.worker(), request);
        if (asked.type != self.type()) {
            fail(EINVAL, "the request is for {}, and the QP is {}",
                 rdmadev_qp_type_name(asked.type), rdmadev_qp_type_name(self.type()));
        }
        if (self.type() != RDMADEV_QPT_UD) {
            check_qp(self, param);
        } else if (const rdmadev_qp_state state = self.query_state(); state != RDMADEV_QPS_RTS) {
            fail(EINVAL, "a lookup needs a QP in RTS, not in {}; call rdmadev_qp_enable() first",
                 rdmadev_qp_state_name(state));
        }
        self.worker().connection_manager().accept(
            asked, self,
            completed(param, self.worker(), answer_limit(asked, RDMADEV_MAX_ACCEPT_DATA)));
    });
}

int rdmadev_establish(rdmadev_qp *qp)
{
    return guarded([&] {
        Qp &self = object<Qp>(qp, "qp");
        self.worker().connection_manager().establish(self);
    });
}

int rdmadev_reject(rdmadev_request *request, rdmadev_worker *worker, const void *private_data,
                   uint32_t private_data_len)
{
    return guarded([&] {
        auto &self = object<Worker>(worker, "worker");
        CmRequest &asked = request_for(self, request);
        self.connection_manager().reject(
            asked, checked_data(private_data, private_data_len,
                                answer_limit(asked, RDMADEV_MAX_REJECT_DATA)));
    });
}

int rdmadev_disconnect(rdmadev_qp *qp)
{
    return guarded([&] {
        Qp &self = object<Qp>(qp, "qp");
        self.worker().connection_manager().disconnect(self);
    });
}

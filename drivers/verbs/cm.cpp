// SPDX-License-Identifier: BSD-3-Clause
#include "cm.hpp"

#include "nic_qp.hpp"

#include <fmt/format.h>

namespace rdmadev::verbs {

/// It has an id for each of the port's addresses. One for them all would take the port from every
/// other NIC as well.
class Connections::Listener final : public core::Listener, CmListener {
public:
    Listener(Connections &connections, const rdmadev_listen_attr &attr)
        : core::Listener(connections.worker_), connections_(connections), attr_(attr)
    {
        const Port &port = connections.worker_.nic().port();
        for (const Source &source : port.sources()) {
            if (ids_.empty() || !source.ip.is_ipv6_link_local()) {
                listen_on(source);
            }
        }
        if (ids_.empty()) {
            core::fail(EADDRNOTAVAIL, "{} has no address to listen on", port.name());
        }
    }

    ~Listener() override
    {
        std::erase_if(connections_.notices_, [this](const Notice &notice) {
            if (notice.listener == this) {
                dispatcher().conclude(static_cast<Request &>(*notice.event.request));
            }
            return notice.listener == this;
        });
    }

    [[nodiscard]] uint16_t port() const noexcept override { return attr_.port; }
    void note_polled() noexcept { --waiting_; }

private:
    /// What the kernel keeps for us to read, which we do at once.
    static constexpr int kKernelBacklog = 1024;
    /// A client that is turned away does not try again, so a small backlog is not kept to.
    static constexpr uint32_t kLeastBacklog = 16'384;

    [[nodiscard]] Dispatcher &dispatcher() const noexcept
    {
        return connections_.worker_.nic().dispatcher();
    }

    void listen_on(const Source &source)
    {
        try {
            auto id = std::make_unique<CmId>(dispatcher(), attr_.type, source, attr_.port);
            id->deliver_to(connections_.worker_.mailbox(), *this);
            check(rdma_listen(id->get(), kKernelBacklog), "rdma_listen");
            attr_.port = plumbing::address_of(id->get()->route.addr.src_addr).port;
            ids_.push_back(std::move(id));
        } catch (const core::Error &error) {
            if (error.code() == EADDRINUSE) {
                core::fail(EADDRINUSE, "port {} of {} is in use", attr_.port, source.ip.text());
            }
            // An IPv6 address has a GID before it may be used.
            if (error.code() != EADDRNOTAVAIL || ids_.empty()) {
                throw;
            }
        }
    }

    /// The kernel lets such a client through, and its packets would not fit.
    [[nodiscard]] bool refuse_large_mtu(const Request &request) const
    {
        const Device &device = connections_.worker_.nic();
        ibv_qp_attr path{.qp_state = IBV_QPS_RTR};
        if (int mask = 0; attr_.type == RDMADEV_QPT_UD || device.port().is_iwarp() ||
                          rdma_init_qp_attr(request.id->get(), &path, &mask) != 0 ||
                          mtu_bytes(path.path_mtu) <= device.info().mtu) {
            return false;
        }
        core::log(core::LogLevel::debug,
                  fmt::format("refused a client whose path MTU of {} exceeds {}'s {}",
                              mtu_bytes(path.path_mtu), device.info().name, device.info().mtu));
        rdma_reject_ece(request.id->get(), &kMtuTooLarge, sizeof kMtuTooLarge);
        return true;
    }

    void on_message(const CmMessage &message) override
    {
        Request *request = message.request;
        if (request == nullptr) {
            return;
        }
        if (waiting_ >= std::max(attr_.backlog, kLeastBacklog) || refuse_large_mtu(*request)) {
            dispatcher().conclude(*request);
            return;
        }
        request->device = &connections_.worker_.device();
        request->type = attr_.type;
        rdmadev_cm_event event{.type = RDMADEV_CM_REQUEST,
                               .request = request,
                               .context = attr_.context,
                               .peer = peer_of(*request->id),
                               .qp_type = attr_.type,
                               .qp_num = request->qp_num,
                               .is_server = true};
        copy_private_data(message,
                          attr_.type == RDMADEV_QPT_UD ? RDMADEV_MAX_LOOKUP_DATA
                                                       : RDMADEV_MAX_CONNECT_DATA,
                          event);
        connections_.notices_.push_back({event, this});
        connections_.worker_.note_news();
        ++waiting_;
    }

    Connections &connections_;
    rdmadev_listen_attr attr_;
    uint32_t waiting_ = 0;
    std::vector<std::unique_ptr<CmId>> ids_;
};

std::unique_ptr<core::Listener> Connections::listen(const rdmadev_listen_attr &attr)
{
    return std::make_unique<Listener>(*this, attr);
}

void Connections::check_idle(const core::Qp &qp) const
{
    if (const auto found = records_.find(&qp);
        found != records_.end() && !found->second.connection->is_over()) {
        core::fail(EALREADY, "the QP is being connected already");
    }
}

void Connections::connect(core::Qp &qp, const rdmadev_address &peer, const core::CmParam &param)
{
    check_idle(qp);
    auto connection =
        std::make_unique<Connection>(worker_, static_cast<QueuePair *>(&qp), peer, param);
    connection->dial();
    records_[&qp].connection = std::move(connection);
}

void Connections::lookup(const rdmadev_address &peer, const core::CmParam &param)
{
    worker_.device().require(RDMADEV_CAP_UD, "UD QPs");
    auto lookup = std::make_unique<Connection>(worker_, nullptr, peer, param);
    lookup->dial();
    const Connection *const key = lookup.get();
    lookups_.emplace(key, std::move(lookup));
}

void Connections::accept(core::CmRequest &request, core::Qp &qp, const core::CmParam &param)
{
    auto &asked = static_cast<Request &>(request);
    if (qp.type() == RDMADEV_QPT_UD) {
        if (qp.attr().qkey != RDMADEV_DEFAULT_QKEY) {
            core::fail(ENOTSUP,
                       "the kernel answers every lookup with RDMADEV_DEFAULT_QKEY, and the "
                       "QP has the Q_Key {:#x}",
                       qp.attr().qkey);
        }
        rdma_conn_param answer{.private_data = param.private_data.data(),
                               .private_data_len = static_cast<uint8_t>(param.private_data.size()),
                               .qp_num = qp.num()};
        check(rdma_accept(asked.id->get(), &answer), "rdma_accept");
    } else {
        check_idle(qp);
        auto connection = std::make_unique<Connection>(worker_, static_cast<QueuePair *>(&qp),
                                                       peer_of(*asked.id), param);
        connection->answer(asked);
        records_[&qp].connection = std::move(connection);
    }
    worker_.nic().dispatcher().conclude(asked);
}

void Connections::establish(core::Qp & /*qp*/)
{
    core::fail(EINVAL, "the QP has not had REPLIED");
}

void Connections::reject(core::CmRequest &request, core::PrivateData private_data)
{
    auto &asked = static_cast<Request &>(request);
    // It fails if the client has given up, and else the end of the id refuses it all the same.
    rdma_reject(asked.id->get(), private_data.data(), static_cast<uint8_t>(private_data.size()));
    worker_.nic().dispatcher().conclude(asked);
}

void Connections::disconnect(core::Qp &qp)
{
    const auto found = records_.find(&qp);
    if (found == records_.end()) {
        core::fail(ENOTCONN, "the connection manager has not connected this QP; to stop it, use "
                             "rdmadev_qp_drain()");
    }
    found->second.connection->disconnect();
}

void Connections::on_error(const QueuePair &qp)
{
    if (const auto found = records_.find(&qp); found != records_.end()) {
        found->second.connection->on_error();
    }
}

void Connections::forget(const QueuePair &qp) noexcept
{
    if (const auto found = records_.find(&qp); found != records_.end()) {
        for (const auto notice : found->second.notices) {
            notices_.erase(notice);
        }
        records_.erase(found);
    }
}

void Connections::announce(const rdmadev_cm_event &event)
{
    const auto notice = notices_.insert(notices_.end(), {event});
    if (event.qp != nullptr) {
        records_.at(event.qp).notices.push_back(notice);
    }
    worker_.note_news();
}

uint32_t Connections::poll(std::span<rdmadev_cm_event> events) noexcept
{
    uint32_t count = 0;
    for (; !notices_.empty() && count < events.size(); notices_.pop_front()) {
        const Notice &notice = notices_.front();
        events[count++] = notice.event;
        core::log_cm_event(worker_.device().info(), notice.event);
        if (notice.listener != nullptr) {
            notice.listener->note_polled();
        } else if (notice.event.qp != nullptr) {
            std::erase(records_.find(notice.event.qp)->second.notices, notices_.begin());
        }
    }
    return count;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
uint32_t Connections::hear_messages() noexcept
{
    uint32_t count = 0;
    for (CmMessage message{}; const CmId *id = worker_.mailbox().take_message(message); ++count) {
        id->listener().on_message(message);
    }
    return count;
}

} // namespace rdmadev::verbs

// SPDX-License-Identifier: BSD-3-Clause
#include "dispatcher.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <rte_errno.h>

#include <algorithm>

namespace rdmadev::verbs {
namespace {

constexpr size_t kMaxUnreadRequests = 16'384;

constexpr rdma_port_space port_space_of(rdmadev_qp_type type) noexcept
{
    if (type == RDMADEV_QPT_RC) {
        return RDMA_PS_TCP;
    }
    return type == RDMADEV_QPT_UC ? RDMA_PS_IB : RDMA_PS_UDP;
}

CmMessage copy_of(const rdma_cm_event &event)
{
    const auto bytes = [](const auto &param) {
        const auto *first = static_cast<const uint8_t *>(param.private_data);
        return std::vector(first, first + param.private_data_len);
    };
    if (event.id->qp_type == IBV_QPT_UD) {
        const rdma_ud_param &ud = event.param.ud;
        return {event.event, event.status, bytes(ud), 0, 0, ud.qp_num, ud.qkey};
    }
    const rdma_conn_param &conn = event.param.conn;
    return {event.event,          event.status, bytes(conn), conn.responder_resources,
            conn.initiator_depth, conn.qp_num};
}

} // namespace

Mailbox::Mailbox(Dispatcher &dispatcher, const soft::Waiter &waiter)
    : dispatcher_(dispatcher), waiter_(waiter)
{
    dispatcher_.read(); // What happened to the link before is not news to this worker.
    const std::scoped_lock lock{dispatcher_.mutex_};
    dispatcher_.mailboxes_.push_back(this);
}

Mailbox::~Mailbox()
{
    const std::scoped_lock lock{dispatcher_.mutex_};
    std::erase(dispatcher_.mailboxes_, this);
}

void Mailbox::raise_flag() noexcept
{
    flag_.store(true, std::memory_order_relaxed);
    waiter_.signal();
}

void Mailbox::leave(const rdmadev_event &event)
{
    events_.push_back(event);
    raise_flag();
}

std::optional<rdmadev_event> Mailbox::take_event() noexcept
{
    const std::scoped_lock lock{dispatcher_.mutex_};
    if (events_.empty()) {
        return std::nullopt;
    }
    const rdmadev_event event = events_.front();
    events_.pop_front();
    return event;
}

CmId *Mailbox::take_message(CmMessage &message) noexcept
{
    const std::scoped_lock lock{dispatcher_.mutex_};
    CmId *id = addressed_.front();
    if (id != nullptr) {
        message = std::move(id->messages_.front());
        id->messages_.pop_front();
        if (id->messages_.empty()) {
            id->addressed_.unlink();
        }
    }
    return id;
}

void Mailbox::forget(const void *object) noexcept
{
    const std::scoped_lock lock{dispatcher_.mutex_};
    std::erase_if(events_, [object](const rdmadev_event &event) {
        return event.qp == object || event.srq == object;
    });
}

CmId::CmId(Dispatcher &dispatcher, rdmadev_qp_type type, const Source &source, uint16_t port)
    : dispatcher_(dispatcher)
{
    if (!dispatcher.channel_) {
        core::fail(dispatcher.channel_error_,
                   "the kernel's connection manager cannot be opened: {}; try 'modprobe rdma_ucm'",
                   rte_strerror(dispatcher.channel_error_));
    }
    // Only this call makes an id for UC. As a passive one it does no more than bind it.
    SocketAddress address{{source.ip.gid(), port}, source.interface};
    rdma_addrinfo info{.ai_flags = RAI_PASSIVE,
                       .ai_family = address.any.sa_family,
                       .ai_qp_type = static_cast<int>(type),
                       .ai_port_space = port_space_of(type),
                       .ai_src_len = plumbing::size_of(address.any),
                       .ai_src_addr = &address.any};
    rdma_cm_id *created = nullptr;
    check(rdma_create_ep(&created, &info, nullptr, nullptr), "rdma_create_ep");
    id_.reset(created);
    id_->context = this;
    // Another NIC on the same interface may have the address too, and the kernel takes the first.
    const char *const ours = dispatcher.port_.name();
    if (id_->verbs != nullptr &&
        std::string_view{ibv_get_device_name(id_->verbs->device)} != ours) {
        core::fail(EADDRNOTAVAIL, "the kernel connects {} through {}, not {}; open that device",
                   source.ip.text(), ibv_get_device_name(id_->verbs->device), ours);
    }
    check(rdma_migrate_id(get(), dispatcher.channel_.get()), "rdma_migrate_id");
}

CmId::CmId(Dispatcher &dispatcher, Owned<rdma_cm_id> id) noexcept
    : dispatcher_(dispatcher), id_(std::move(id))
{
    id_->context = this;
}

CmId::~CmId()
{
    id_.reset(); // It waits until its events have been dispatched, and none follows.
    {
        const std::scoped_lock lock{dispatcher_.mutex_};
        addressed_.unlink();
    }
    for (const CmMessage &message : messages_) {
        if (message.request != nullptr) {
            dispatcher_.conclude(*message.request);
        }
    }
}

void CmId::deliver_to(Mailbox &mailbox, CmListener &listener) noexcept
{
    const std::scoped_lock lock{dispatcher_.mutex_};
    mailbox_ = &mailbox;
    listener_ = &listener;
    notify();
}

void CmId::notify() noexcept
{
    if (mailbox_ != nullptr && !messages_.empty()) {
        mailbox_->addressed_.push_back(addressed_);
        mailbox_->raise_flag();
    }
}

Dispatcher::Dispatcher(const Port &port, const core::Device &device)
    : port_(port), device_(device), channel_(rdma_create_event_channel()),
      channel_error_(error_code(-1))
{
    for (const int fd : descriptors()) {
        if (fd >= 0) {
            without_blocking(fd);
        }
    }
}

std::array<int, 2> Dispatcher::descriptors() const noexcept
{
    return {port_.context()->async_fd, channel_ ? channel_->fd : -1};
}

void Dispatcher::conclude(Request &request) noexcept
{
    request.id.reset();
    const std::scoped_lock lock{mutex_};
    requests_.erase(request.place);
}

void Dispatcher::read() noexcept
{
    const std::scoped_lock lock{mutex_};
    read_all();
}

bool Dispatcher::device_is_gone() noexcept
{
    const std::scoped_lock lock{mutex_};
    read_all();
    return device_is_gone_;
}

void Dispatcher::try_to_read() noexcept
{
    if (const std::unique_lock lock{mutex_, std::try_to_lock}; lock) {
        read_all();
    }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
void Dispatcher::read_all() noexcept
{
    const auto [async_fd, cm_fd] = descriptors();
    std::array<pollfd, 2> ready{{{async_fd, POLLIN}, {cm_fd, POLLIN}}};
    if (poll(ready.data(), ready.size(), 0) <= 0) {
        return;
    }
    for (ibv_async_event event{}; ibv_get_async_event(port_.context(), &event) == 0;) {
        dispatch(event);
        ibv_ack_async_event(&event);
    }
    for (rdma_cm_event *event = nullptr;
         ready[1].revents != 0 && rdma_get_cm_event(channel_.get(), &event) == 0;) {
        // Any worker reads for all, which empties the kernel's backlog of one that is not polled.
        const bool is_excess =
            event->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
            static_cast<CmId *>(event->id->context)->messages_.size() >= kMaxUnreadRequests;
        const Owned<rdma_cm_id> refused{is_excess ? event->id : nullptr};
        if (!is_excess) {
            dispatch(*event);
        }
        rdma_ack_cm_event(event);
    }
}

void Dispatcher::tell_all(rdmadev_event_type type)
{
    link_is_up_.store(type == RDMADEV_EVENT_PORT_ACTIVE, std::memory_order_relaxed);
    for (Mailbox *mailbox : mailboxes_) {
        // A worker that is not polled keeps one of each.
        std::erase_if(mailbox->events_,
                      [type](const rdmadev_event &event) { return event.type == type; });
        mailbox->leave({type});
    }
}

void Dispatcher::dispatch(const ibv_async_event &event)
{
    const auto type = static_cast<rdmadev_event_type>(event.event_type);
    const auto tell = [type](const void *context) {
        if (const auto *to = static_cast<const Addressee *>(context)) {
            to->mailbox->leave({type, to->qp, to->srq});
        }
    };
    switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        tell(event.element.qp->qp_context);
        return;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        tell(event.element.srq->srq_context);
        return;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
        if (event.element.port_num == port_.number() &&
            link_is_up() != (type == RDMADEV_EVENT_PORT_ACTIVE)) {
            tell_all(type);
            device_.log_link_change(link_is_up());
        }
        return;
    case IBV_EVENT_DEVICE_FATAL:
        device_is_gone_ = true;
        device_.log().write(core::LogLevel::warning, "{}: the NIC has failed or was removed",
                            device_.info().name);
        tell_all(type);
        return;
    case IBV_EVENT_CQ_ERR: // Its QPs get events of their own.
        core::log(core::LogLevel::warning,
                  fmt::format("{} reports an error in a CQ", port_.name()));
        return;
    default: // The rest concern what the driver looks up afresh, or never uses.
        return;
    }
}

void Dispatcher::dispatch(const rdma_cm_event &event)
{
    CmMessage message = copy_of(event);
    auto *id = static_cast<CmId *>(event.id->context); // A new id inherits its listener's.
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        Request &request = requests_.emplace_front();
        request.place = requests_.begin();
        request.id = std::make_unique<CmId>(*this, Owned<rdma_cm_id>{event.id});
        request.responder_resources = message.responder_resources;
        request.initiator_depth = message.initiator_depth;
        request.qp_num = message.qp_num;
        message.request = &request;
    }
    id->messages_.push_back(std::move(message));
    id->notify();
}

} // namespace rdmadev::verbs

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "connection_manager.hpp"
#include "list.hpp"
#include "port.hpp"
#include "waiter.hpp"

#include <deque>
#include <list>
#include <mutex>

// A device has one descriptor for asynchronous events and one for the connection manager's.
// Whichever worker looks reads both, and leaves each event in the mailbox of the worker that it
// concerns. One lock covers all that.
namespace rdmadev::verbs {

class CmId;
class Dispatcher;
struct Request;

/// A copy of one of librdmacm's events.
struct CmMessage {
    rdma_cm_event_type type;
    int status;
    std::vector<uint8_t> private_data;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint32_t qp_num;
    uint32_t qkey;
    Request *request; ///< For a listener.
};

/// A worker's place at the dispatcher.
class Mailbox {
public:
    Mailbox(Dispatcher &dispatcher, const soft::Waiter &waiter);
    Mailbox(const Mailbox &) = delete;
    Mailbox &operator=(const Mailbox &) = delete;
    ~Mailbox();

    /// Whether anything has been left since the last call.
    bool take_flag() noexcept
    {
        // The lock orders what was left.
        return flag_.load(std::memory_order_relaxed) &&
               flag_.exchange(false, std::memory_order_relaxed);
    }

    std::optional<rdmadev_event> take_event() noexcept;
    /// Null if there is no message.
    CmId *take_message(CmMessage &message) noexcept;
    /// Drops the events of a QP or an SRQ.
    void forget(const void *object) noexcept;

private:
    friend CmId;
    friend Dispatcher;
    void raise_flag() noexcept;
    void leave(const rdmadev_event &event);

    Dispatcher &dispatcher_;
    const soft::Waiter &waiter_;
    std::atomic<bool> flag_{false};
    std::deque<rdmadev_event> events_;
    plumbing::List<CmId> addressed_; ///< Those that have messages.
};

/// What the context of a provider's QP or SRQ points to.
struct Addressee {
    Mailbox *mailbox;
    rdmadev_qp *qp;
    rdmadev_srq *srq;
};

/// Hears an id's messages, on its worker's thread.
class CmListener {
public:
    /// It may destroy the id.
    virtual void on_message(const CmMessage &message) = 0;

protected:
    ~CmListener() = default;
};

/// An rdma_cm_id, with the messages that wait for it.
class CmId {
public:
    /// Binds a new one. With port 0 the kernel picks.
    CmId(Dispatcher &dispatcher, rdmadev_qp_type type, const Source &source, uint16_t port);
    /// Takes over a client's.
    CmId(Dispatcher &dispatcher, Owned<rdma_cm_id> id) noexcept;
    CmId(const CmId &) = delete;
    CmId &operator=(const CmId &) = delete;
    ~CmId();

    [[nodiscard]] rdma_cm_id *get() const noexcept { return id_.get(); }
    [[nodiscard]] CmListener &listener() const noexcept { return *listener_; }
    /// Until this is called, its messages only gather.
    void deliver_to(Mailbox &mailbox, CmListener &listener) noexcept;

private:
    friend Dispatcher;
    friend Mailbox;
    void notify() noexcept;

    Dispatcher &dispatcher_;
    Owned<rdma_cm_id> id_;
    Mailbox *mailbox_ = nullptr;
    CmListener *listener_ = nullptr;
    std::list<CmMessage> messages_;
    plumbing::ListHook<CmId> addressed_{this};
};

/// A client that waits for an answer.
struct Request : core::CmRequest {
    std::unique_ptr<CmId> id;
    uint8_t responder_resources; ///< What it asks of this end.
    uint8_t initiator_depth;
    uint32_t qp_num;
    std::list<Request>::iterator place;
};

class Dispatcher {
public:
    Dispatcher(const Port &port, const core::Device &device);

    /// Leaves what the kernel has in the mailboxes.
    void read() noexcept;
    /// The same, unless another thread is at it.
    void try_to_read() noexcept;

    [[nodiscard]] std::array<int, 2> descriptors() const noexcept;
    [[nodiscard]] bool link_is_up() const noexcept
    {
        return link_is_up_.load(std::memory_order_relaxed);
    }
    /// Whether the device has failed for good, by the latest news.
    [[nodiscard]] bool device_is_gone() noexcept;
    /// Forgets a request. If it still has its id, the kernel refuses the client.
    void conclude(Request &request) noexcept;

private:
    friend CmId;
    friend Mailbox;
    void read_all() noexcept;
    void dispatch(const ibv_async_event &event);
    void dispatch(const rdma_cm_event &event);
    void tell_all(rdmadev_event_type type);

    const Port &port_;
    const core::Device &device_;
    std::mutex mutex_;
    std::vector<Mailbox *> mailboxes_;
    std::atomic<bool> link_is_up_{true};
    bool device_is_gone_ = false;
    /// Null if the kernel has no connection manager, without which QPs still connect by hand.
    Owned<rdma_event_channel> channel_;
    int channel_error_;
    std::list<Request> requests_;
};

} // namespace rdmadev::verbs

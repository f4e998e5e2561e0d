// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "end.hpp"

#include <poll.h>
#include <rdma/rdma_cma.h>

#include <bit>
#include <memory>
#include <string>
#include <system_error>

// The guest's use of librdmacm.
namespace rdmadev::interop {

/// @param error An errno value, or -1 for errno itself.
inline void check(int error, const char *call)
{
    if (error != 0) {
        throw std::system_error(error < 0 ? errno : error, std::generic_category(), call);
    }
}

template <class T> using Owned = std::unique_ptr<T, int (*)(T *)>;

template <class T> Owned<T> own(T *object, int (*destroy)(T *), const char *call)
{
    check(object == nullptr ? -1 : 0, call);
    return {object, destroy};
}

/// The listener and the connections of one End, and their events.
class VerbsCm {
public:
    VerbsCm(ibv_qp_type type, const Gid &own_gid) : type_(type), gid_(own_gid)
    {
        check(channel_ ? 0 : -1, "rdma_create_event_channel");
    }

    /// Does nothing if it is listening already.
    void listen(uint16_t port)
    {
        if (!listener_) {
            listener_ = create_id(port, nullptr);
            check(rdma_listen(listener_.get(), 0), "rdma_listen");
        }
    }

    /// Makes an id that is ready to connect.
    void resolve(const Gid &peer, uint16_t port)
    {
        SocketAddress destination(peer, port);
        ids_.push_back(create_id(0, &destination));
    }

    /// That of the latest attempt or request.
    rdma_cm_id *id() { return ids_.at(ids_.size() - 1).get(); }
    [[nodiscard]] const rdma_ud_param &looked_up() const noexcept { return looked_up_; }

    std::optional<CmEvent> poll()
    {
        for (pollfd waiting{channel_->fd, POLLIN, 0}; ::poll(&waiting, 1, 0) == 1;) {
            rdma_cm_event *taken = nullptr;
            check(rdma_get_cm_event(channel_.get(), &taken), "rdma_get_cm_event");
            const Owned<rdma_cm_event> event(taken, rdma_ack_cm_event);
            if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
                // Datagrams have their private data in the same place.
                const rdma_conn_param &conn = event->param.conn;
                return CmEvent{handle(*event), static_cast<uint16_t>(event->status),
                               gid_of(*rdma_get_peer_addr(event->id)),
                               PrivateData({static_cast<const uint8_t *>(conn.private_data),
                                            conn.private_data_len})};
            }
        }
        return std::nullopt;
    }

private:
    union SocketAddress {
        SocketAddress(const Gid &gid, uint16_t port)
            : v6{AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(gid), 0}
        {
            if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
                v4 = {AF_INET, htons(port), {v6.sin6_addr.s6_addr32[3]}};
            }
        }

        sockaddr any;
        sockaddr_in v4;
        sockaddr_in6 v6;
    };

    static Gid gid_of(const sockaddr &address)
    {
        if (address.sa_family == AF_INET6) {
            return std::bit_cast<Gid>(reinterpret_cast<const sockaddr_in6 &>(address).sin6_addr);
        }
        const uint32_t ipv4 = reinterpret_cast<const sockaddr_in &>(address).sin_addr.s_addr;
        return std::bit_cast<Gid>(std::array{0U, 0U, htonl(0xffff), ipv4});
    }

    /// Only rdma_create_ep() can make an id for UC. It binds, or finds the route, before it
    /// returns.
    Owned<rdma_cm_id> create_id(uint16_t port, SocketAddress *destination)
    {
        SocketAddress source(gid_, port);
        const rdma_port_space unreliable = type_ == IBV_QPT_UC ? RDMA_PS_IB : RDMA_PS_UDP;
        const socklen_t size =
            source.any.sa_family == AF_INET ? sizeof source.v4 : sizeof source.v6;
        rdma_addrinfo info{.ai_flags = destination == nullptr ? RAI_PASSIVE : 0,
                           .ai_family = source.any.sa_family,
                           .ai_qp_type = type_,
                           .ai_port_space = type_ == IBV_QPT_RC ? RDMA_PS_TCP : unreliable,
                           .ai_src_len = size,
                           .ai_dst_len = destination == nullptr ? 0 : size,
                           .ai_src_addr = &source.any,
                           .ai_dst_addr = destination == nullptr ? nullptr : &destination->any};
        rdma_cm_id *created = nullptr;
        check(rdma_create_ep(&created, &info, nullptr, nullptr), "rdma_create_ep");
        Owned<rdma_cm_id> id(created, rdma_destroy_id);
        check(rdma_migrate_id(created, channel_.get()), "rdma_migrate_id");
        return id;
    }

    CmEvent::Type handle(const rdma_cm_event &event)
    {
        switch (event.event) {
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            ids_.emplace_back(event.id, rdma_destroy_id);
            return CmEvent::Type::kRequest;
        case RDMA_CM_EVENT_ESTABLISHED:
            looked_up_ = event.param.ud;
            return CmEvent::Type::kEstablished;
        case RDMA_CM_EVENT_REJECTED:
            return CmEvent::Type::kRefused;
        case RDMA_CM_EVENT_DISCONNECTED:
            if (event.status == 0) {
                return CmEvent::Type::kDisconnected;
            }
            break;
        case RDMA_CM_EVENT_UNREACHABLE:
            if (event.status > 0) { // A lookup's answer, and not a timeout.
                return CmEvent::Type::kRefused;
            }
            break;
        default:
            break;
        }
        throw std::runtime_error(std::string(rdma_event_str(event.event)) + ", with status " +
                                 std::to_string(event.status));
    }

    ibv_qp_type type_;
    Gid gid_;
    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel *)> channel_{
        rdma_create_event_channel(), rdma_destroy_event_channel};
    Owned<rdma_cm_id> listener_{nullptr, rdma_destroy_id};
    std::vector<Owned<rdma_cm_id>> ids_;
    rdma_ud_param looked_up_{};
};

} // namespace rdmadev::interop

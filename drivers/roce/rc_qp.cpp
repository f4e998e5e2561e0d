// SPDX-License-Identifier: BSD-3-Clause
#include "rc_qp.hpp"

#include "gid.hpp"
#include "roce_worker.hpp"

#include <bit>

namespace rdmadev::roce {

using Ending = soft::Turn::Ending;

RcQp::RcQp(Worker &worker, const rdmadev_qp_init_attr &attr)
    : QueuePair(worker, attr), worker_(worker),
      path_{.environment = worker.environment(), .neighbours = worker.neighbours()},
      requester_(*this, path_, worker.config().window), responder_(*this, path_, worker.memory())
{
    worker.on_engine([this] { set_num(worker_.qps().insert(*this)); });
}

RcQp::~RcQp()
{
    shut_down([this] { worker_.qps().erase(num()); });
}

void RcQp::configure(const rdmadev_qp_attr &attr, uint32_t mask)
{
    if ((mask & RDMADEV_QP_MAX_DEST_RD_ATOMIC) != 0) {
        responder_.reserve(attr.max_dest_rd_atomic);
    }
    if ((mask & RDMADEV_QP_PATH) != 0) {
        set_path(attr);
    }
    path_.environment.forget_time();
    requester_.configure(attr, mask);
    responder_.configure(attr, mask);
}

void RcQp::set_path(const rdmadev_qp_attr &attr)
{
    const Config &config = worker_.config();
    const rte_be32_t peer = host_address(attr.path.gid);
    std::optional mac = std::bit_cast<rte_ether_addr>(attr.path.mac);
    const bool to_self = peer == config.self.ip;
    const bool by_arp = !to_self && rte_is_zero_ether_addr(&*mac) != 0;
    if (by_arp && ((peer ^ config.self.ip) & config.netmask) != 0) {
        core::fail(
            ENETUNREACH,
            "{} is outside the device's subnet, {}/{}; give the next hop's MAC address in the path",
            core::format_gid(attr.path.gid), core::format_gid(worker_.device().info().gid),
            std::popcount(config.netmask));
    }

    if (by_arp) {
        mac = path_.neighbours.join(peer, *this);
    } else {
        path_.neighbours.leave(*this);
        mac = to_self ? config.self.mac : mac;
    }
    path_.peer = peer;
    path_.mtu = Mtu{attr.path_mtu};
    path_.headers = HeaderTemplate{{.from = config.self,
                                    .to = {mac.value_or(rte_ether_addr{}), peer},
                                    .traffic_class = attr.path.traffic_class,
                                    .hop_limit = attr.path.hop_limit,
                                    .source_qp = num(),
                                    .dest_qp = attr.dest_qp_num}};
    Environment &environment = path_.environment;
    Outbox &outbox =
        to_self && !config.loop_through_port ? environment.to_self : environment.to_port;
    path_.outbox = mac ? &outbox : nullptr;
}

void RcQp::on_mac(const rte_ether_addr &mac) noexcept
{
    path_.headers.set_destination(mac);
    if (std::exchange(path_.outbox, &path_.environment.to_port) == nullptr) {
        requester_.on_resolved();
        schedule();
    }
}

void RcQp::disconnect() noexcept
{
    requester_.disconnect();
    responder_.disconnect();
    path_.neighbours.leave(*this);
    path_.peer = 0;
    path_.outbox = nullptr;
}

void RcQp::answer_burst() noexcept
{
    if (responder_.owes_anything() && !responder_.owes_responses()) {
        responder_.transmit(1);
    }
    if (responder_.owes_anything()) {
        if (path_.outbox == nullptr) {
            path_.neighbours.doubt(
                path_.peer); // The peer is there, whatever became of the last request.
        }
        schedule();
    }
}

soft::Turn RcQp::take_turn() noexcept
{
    if (!responder_.owes_anything()) [[likely]] {
        return requester_.transmit(kQuantum);
    }
    // The two halves share the quantum, and take turns to have the first call on it.

    uint32_t sent = requester_first_ ? 0 : responder_.transmit(kQuantum);
    const soft::Turn requests =
        connected() ? requester_.transmit(kQuantum - sent) : soft::Turn{Ending::waiting, 0};
    sent += requests.sent;
    if (requester_first_ && responder_.owes_anything() && sent < kQuantum) {
        sent += responder_.transmit(kQuantum - sent);
    }
    requester_first_ = requester_first_ != (sent != 0);
    return {responder_.owes_anything() && path_.outbox != nullptr ? Ending::no_room
                                                                  : requests.ending,
            sent};
}

} // namespace rdmadev::roce

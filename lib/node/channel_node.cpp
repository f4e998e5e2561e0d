// SPDX-License-Identifier: BSD-3-Clause
#include "backlog.hpp"
#include "clone.hpp"

#include <rdmadev/node.h>

#include <rte_errno.h>

#include <atomic>
#include <utility>

using rdmadev::node::Backlog;
using rdmadev::node::Clone;
using rdmadev::node::fail;
using rdmadev::node::guarded;
using rdmadev::node::Mbufs;
using rdmadev::node::required;

namespace {

constexpr uint32_t kUsualBacklog = 1024;
constexpr uint32_t kLargestBacklog = 32768; // It may be dropped into one stream.

/// Written by the graph's thread, read by any. It orders nothing.
class Statistic {
public:
    void set(uint64_t value) noexcept { value_.store(value, std::memory_order_relaxed); }
    void add(uint64_t amount) noexcept { set(get() + amount); }
    [[nodiscard]] uint64_t get() const noexcept { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{0};
};

/// The drop edge of the node that is running.
struct DropEdge {
    void take(Mbufs mbufs, Statistic &cause) const noexcept
    {
        if (mbufs.empty()) {
            return;
        }
        const auto count = static_cast<uint16_t>(mbufs.size());
        cause.add(count);
        if (edge < node->nb_edges) {
            rte_node_enqueue(graph, node, edge, reinterpret_cast<void **>(mbufs.data()), count);
        } else {
            rte_pktmbuf_free_bulk(mbufs.data(), count);
        }
    }

    rte_graph *graph;
    rte_node *node;
    rte_edge_t edge;
};

} // namespace

/// A sink runs only when it has a stream, and a source at every walk. So the source sends what the
/// sink had to leave in the backlog.
struct alignas(RTE_CACHE_LINE_SIZE) rdmadev_channel_node {
    rdmadev_channel_node(const char *name, const rdmadev_channel_node_attr &attr);

    void require_unused() const { source_.require_unused(); } // No graph has only the sink.

    uint16_t run_source(rte_graph *graph, rte_node *node) noexcept
    {
        if (hub_ != nullptr) {
            rdmadev_hub_poll(hub_, nullptr, 0);
        }
        send_backlog({graph, node, kSourceDrop});
        if (channel_ == nullptr || rx_limit_ == 0) {
            return 0;
        }
        void **const stream = rte_node_next_stream_get(graph, node, kSourceNext, rx_limit_);
        const uint16_t count =
            rdmadev_channel_rx_burst(channel_, reinterpret_cast<rte_mbuf **>(stream), rx_limit_);
        rte_node_next_stream_put(graph, node, kSourceNext, count);
        rx_messages_.add(count);
        return count;
    }

    void run_sink(rte_graph *graph, rte_node *node, Mbufs mbufs) noexcept
    {
        const DropEdge drop{graph, node, kSinkDrop};
        if (channel_ == nullptr || closing_) {
            drop.take(mbufs, dropped_no_channel_);
            return;
        }
        send_backlog(drop);
        if (backlog_.size() == 0) {
            mbufs = send(mbufs, drop);
        }
        drop.take(backlog_.push(mbufs), dropped_full_);
        waiting_.set(backlog_.size());
    }

    void attach(rdmadev_channel *channel) noexcept
    {
        // A new channel may have the address of the last.
        const uint64_t id = channel != nullptr ? rdmadev_channel_get_info(channel).id : 0;
        if (std::exchange(channel_id_, id) != id) {
            channel_ = channel;
            orphaned_ = true;
            closing_ = false;
        }
    }

    void close() noexcept { closing_ = channel_ != nullptr; }

    [[nodiscard]] uint16_t tx_room() const noexcept
    {
        if (channel_ == nullptr || closing_) {
            return 0;
        }
        const rdmadev_channel_state state = rdmadev_channel_get_state(channel_);
        const bool takes = state == RDMADEV_CHANNEL_CONNECTING || state == RDMADEV_CHANNEL_OPEN;
        return takes ? static_cast<uint16_t>(backlog_.room()) : 0;
    }

    void limit_rx(uint16_t count) noexcept
    {
        rx_limit_ = std::min<uint16_t>(count, RTE_GRAPH_BURST_SIZE);
    }

    [[nodiscard]] rdmadev_channel_node_stats stats() const noexcept
    {
        return {.rx_messages = rx_messages_.get(),
                .tx_messages = tx_messages_.get(),
                .tx_waiting = waiting_.get(),
                .tx_dropped_full = dropped_full_.get(),
                .tx_dropped_no_channel = dropped_no_channel_.get(),
                .tx_dropped_invalid = dropped_invalid_.get()};
    }

private:
    static constexpr rte_edge_t kSourceNext = 0;
    static constexpr rte_edge_t kSourceDrop = 1;
    static constexpr rte_edge_t kSinkDrop = 0;

    /// Returns those that must wait. The others were sent or dropped.
    Mbufs send(Mbufs mbufs, const DropEdge &drop) noexcept
    {
        for (;;) {
            const uint16_t sent = rdmadev_channel_tx_burst(channel_, mbufs.data(),
                                                           static_cast<uint16_t>(mbufs.size()));
            tx_messages_.add(sent);
            mbufs = mbufs.subspan(sent);
            if (mbufs.empty() || rte_errno == ENOSPC) {
                return mbufs;
            }
            if (rte_errno == EPIPE) {
                drop.take(mbufs, dropped_no_channel_);
                return {};
            }
            drop.take(mbufs.first(1), dropped_invalid_);
            mbufs = mbufs.subspan(1);
        }
    }

    void send_backlog(const DropEdge &drop) noexcept
    {
        for (size_t left = 0; left == 0 && backlog_.size() != 0;) {
            const Mbufs oldest = backlog_.front();
            if (orphaned_) {
                drop.take(oldest, dropped_no_channel_);
            } else {
                left = send(oldest, drop).size();
            }
            backlog_.pop(oldest.size() - left);
            waiting_.set(backlog_.size());
        }
        orphaned_ = false;
        if (closing_ && backlog_.size() == 0) {
            rdmadev_channel_close(channel_);
        }
    }

    rdmadev_hub *hub_;
    rdmadev_channel *channel_ = nullptr;
    Backlog backlog_;
    uint16_t rx_limit_ = RTE_GRAPH_BURST_SIZE;
    uint64_t channel_id_ = 0;
    bool orphaned_ = false; ///< All of the backlog was meant for an earlier channel.
    bool closing_ = false;
    Statistic rx_messages_;
    Statistic tx_messages_;
    Statistic waiting_;
    Statistic dropped_full_;
    Statistic dropped_no_channel_;
    Statistic dropped_invalid_;
    Clone source_;
    Clone sink_;
};

namespace {

uint16_t process_source(rte_graph *graph, rte_node *node, void ** /*objs*/, uint16_t /*count*/)
{
    return Clone::owner_of<rdmadev_channel_node>(node).run_source(graph, node);
}

uint16_t process_sink(rte_graph *graph, rte_node *node, void **objs, uint16_t count)
{
    const Mbufs mbufs{reinterpret_cast<rte_mbuf **>(objs), count};
    Clone::owner_of<rdmadev_channel_node>(node).run_sink(graph, node, mbufs);
    return count;
}

constinit rte_node_register source_parent{.name = "rdmadev_rx",
                                          .flags = RTE_NODE_SOURCE_F,
                                          .process = process_source,
                                          .init = Clone::init};
RTE_NODE_REGISTER(source_parent)

constinit rte_node_register sink_parent{
    .name = "rdmadev_tx", .process = process_sink, .init = Clone::init};
RTE_NODE_REGISTER(sink_parent)

uint32_t backlog_size(uint32_t asked)
{
    if (asked > kLargestBacklog) {
        fail(EINVAL, "backlog is " + std::to_string(asked) + ", and may be at most " +
                         std::to_string(kLargestBacklog));
    }
    return asked != 0 ? asked : kUsualBacklog;
}

} // namespace

rdmadev_channel_node::rdmadev_channel_node(const char *name, const rdmadev_channel_node_attr &attr)
    : hub_(attr.hub), backlog_(backlog_size(attr.backlog)),
      source_(source_parent, name, {required(attr.next, "next"), attr.drop}, this),
      sink_(sink_parent, name, {attr.drop}, this, &source_)
{}

int rdmadev_channel_node_create(const char *name, const rdmadev_channel_node_attr *attr,
                                rdmadev_channel_node **node)
{
    return guarded([&] {
        required(node, "node");
        *node = new rdmadev_channel_node{name, *required(attr, "attr")};
    });
}

int rdmadev_channel_node_destroy(rdmadev_channel_node *node)
{
    return guarded([&] {
        if (node != nullptr) {
            node->require_unused();
            delete node;
        }
    });
}

void rdmadev_channel_node_attach(rdmadev_channel_node *node, rdmadev_channel *channel)
{
    node->attach(channel);
}

void rdmadev_channel_node_close(rdmadev_channel_node *node)
{
    node->close();
}

uint16_t rdmadev_channel_node_tx_room(const rdmadev_channel_node *node)
{
    return node->tx_room();
}

void rdmadev_channel_node_limit_rx(rdmadev_channel_node *node, uint16_t count)
{
    node->limit_rx(count);
}

rdmadev_channel_node_stats rdmadev_channel_node_get_stats(const rdmadev_channel_node *node)
{
    return node->stats();
}

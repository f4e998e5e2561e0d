// SPDX-License-Identifier: BSD-3-Clause
// bench_source -> rdmadev_tx-out -> a channel -> rdmadev_rx-in -> bench_sink

#include "bench.hpp"
#include "ports.hpp"

#include <rdmadev/node.h>

#include <fmt/core.h>
#include <rte_graph_worker.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>

namespace rdmadev::bench {
namespace {

/// What the two nodes of this file work with. A process has one graph.
struct {
    rte_mempool *pool;
    rdmadev_channel_node *out;
    uint16_t size;
    uint64_t received;
} flow;

uint16_t produce(rte_graph *graph, rte_node *node, void ** /*objects*/, uint16_t /*count*/)
{
    constexpr unsigned kBytesPerWalk = 65'536; // As in rdmadev-perf.
    const auto count = static_cast<uint16_t>(
        std::min({unsigned{rdmadev_channel_node_tx_room(flow.out)}, unsigned{RTE_GRAPH_BURST_SIZE},
                  kBytesPerWalk / flow.size}));
    auto **mbufs = reinterpret_cast<rte_mbuf **>(rte_node_next_stream_get(graph, node, 0, count));
    if (count == 0 || rte_pktmbuf_alloc_bulk(flow.pool, mbufs, count) != 0) {
        return 0;
    }
    for (rte_mbuf *mbuf : std::span{mbufs, count}) {
        mbuf->pkt_len = mbuf->data_len = flow.size;
    }
    rte_node_next_stream_put(graph, node, 0, count);
    return count;
}

uint16_t consume(rte_graph * /*graph*/, rte_node * /*node*/, void **objects, uint16_t count)
{
    rdmadev_mbufs_free(reinterpret_cast<rte_mbuf **>(objects), count);
    flow.received += count;
    return count;
}

constinit rte_node_register bench_source{
    .name = "bench_source", .flags = RTE_NODE_SOURCE_F, .process = produce};
RTE_NODE_REGISTER(bench_source)
constinit rte_node_register bench_sink{.name = "bench_sink", .process = consume};
RTE_NODE_REGISTER(bench_sink)

class Nodes : public Handle<rdmadev_channel_node, rdmadev_channel_node_destroy> {
public:
    Nodes(const char *name, rdmadev_hub *hub)
        : Nodes(name, rdmadev_channel_node_attr{.hub = hub, .next = "bench_sink"})
    {}

private:
    Nodes(const char *name, const rdmadev_channel_node_attr &attr)
        : Handle(rdmadev_channel_node_create, name, &attr)
    {}
};

double walk(rte_graph *graph, Seconds duration)
{
    constexpr int kWalksPerLook = 64;
    const uint64_t before = flow.received;
    const auto start = Clock::now();
    Seconds elapsed{};
    for (; elapsed < duration; elapsed = Clock::now() - start) {
        for (int count = 0; count < kWalksPerLook; ++count) {
            rte_graph_walk(graph);
        }
    }
    return static_cast<double>(flow.received - before) / elapsed.count();
}

} // namespace

double time_graph(Host &host, uint16_t size, Seconds duration)
{
    constexpr unsigned kMbufs = 4095;
    if (size == 0 || size > RTE_MBUF_DEFAULT_DATAROOM) {
        throw std::invalid_argument("a message is one mbuf, of 1 to 2048 bytes");
    }
    const app::Mempool pool = app::create_message_pool(kMbufs, RTE_MEMPOOL_CACHE_MAX_SIZE);
    Hub hub{host.worker, {.pool = pool.get()}};
    std::array<char, RDMADEV_ADDRESS_STRLEN> text{};
    const rdmadev_address address{host.device.info().gid, hub.listen(0)};
    const Channel sender{hub, rdmadev_address_format(&address, text.data())};
    Channel receiver;
    while ((receiver = hub.accept()).get() == nullptr) {
        hub.poll();
        if (sender.state() == RDMADEV_CHANNEL_FAILED) {
            throw std::runtime_error(sender.info().error);
        }
    }

    const Nodes out{"out", nullptr};
    const Nodes in{"in", hub};
    rdmadev_channel_node_attach(out, sender);
    rdmadev_channel_node_attach(in, receiver);
    flow = {pool.get(), out, size, 0};
    const char *next = "rdmadev_tx-out";
    rte_node_edge_update(bench_source.id, 0, &next, 1);
    std::array sources{"bench_source", "rdmadev_rx-out", "rdmadev_rx-in"};
    rte_graph_param param{.socket_id = SOCKET_ID_ANY,
                          .nb_node_patterns = sources.size(),
                          .node_patterns = sources.data()};
    const rte_graph_t id = rte_graph_create("bench", &param);
    if (id == RTE_GRAPH_ID_INVALID) {
        throw std::runtime_error("cannot create the graph");
    }
    walk(rte_graph_lookup("bench"), duration / 10);
    const double rate = walk(rte_graph_lookup("bench"), duration);
    rte_graph_destroy(id);
    return rate;
}

} // namespace rdmadev::bench

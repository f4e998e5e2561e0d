// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Graphs, and the nodes that the tests put around ours. For one source file, since it registers
// them.

#include "support/pattern.hpp"
#include "support/pools.hpp"

#include <rte_graph_worker.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <numeric>

namespace rdmadev::test {

using Numbers = std::vector<uint32_t>;

inline Numbers range(uint32_t first, uint32_t count)
{
    Numbers numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
}

/// A message starts with its number. Read as a frame, it is for nobody.
inline Mbuf numbered(rte_mempool *pool, uint32_t number, uint16_t size)
{
    Mbuf mbuf = make_chain(pool, {size}, number);
    std::memcpy(data_of(mbuf.get()).data(), &number, sizeof number);
    return mbuf;
}

/// A node of the test's own, which lives as long as the process.
class Probe {
public:
    using Process = std::function<uint16_t(rte_graph *, rte_node *, std::span<rte_mbuf *>)>;

    /// It is a source if it has a next node.
    explicit Probe(Process process, const std::string &next = "");
    Probe(const Probe &) = delete;
    Probe &operator=(const Probe &) = delete;
    ~Probe() { all().erase(name); }

    static int init(const rte_graph * /*graph*/, rte_node *node)
    {
        const auto found = all().find(node->name);
        Probe *const probe = found != all().end() ? found->second : nullptr;
        std::memcpy(node->ctx, &probe, sizeof(Probe *));
        return probe != nullptr ? 0 : -ENOENT;
    }

    static uint16_t run(rte_graph *graph, rte_node *node, void **objs, uint16_t count)
    {
        Probe *probe = nullptr;
        std::memcpy(&probe, node->ctx, sizeof(Probe *));
        return probe->process_(graph, node, {reinterpret_cast<rte_mbuf **>(objs), count});
    }

    std::string name;

private:
    static std::map<std::string, Probe *> &all()
    {
        static std::map<std::string, Probe *> probes;
        return probes;
    }

    Process process_;
};

inline rte_node_register probe_source{
    .name = "source", .flags = RTE_NODE_SOURCE_F, .process = Probe::run, .init = Probe::init};
RTE_NODE_REGISTER(probe_source)
inline rte_node_register probe_sink{.name = "sink", .process = Probe::run, .init = Probe::init};
RTE_NODE_REGISTER(probe_sink)

inline Probe::Probe(Process process, const std::string &next) : process_(std::move(process))
{
    const rte_node_t id =
        rte_node_clone(next.empty() ? probe_sink.id : probe_source.id, unique_name().c_str());
    const char *edge = next.c_str();
    rte_node_edge_update(id, 0, &edge, next.empty() ? 0 : 1);
    name = rte_node_id_to_name(id);
    all()[name] = this;
}

/// Gives what is queued, up to a limit, at each walk.
struct Source {
    explicit Source(const std::string &next)
        : probe(
              [this](rte_graph *graph, rte_node *node, auto) {
                  const auto count = static_cast<uint16_t>(std::min(queue.size(), limit()));
                  for (uint16_t i = 0; i < count; ++i, queue.pop_front()) {
                      rte_node_enqueue_x1(graph, node, 0, queue.front().release());
                  }
                  return count;
              },
              next)
    {}

    std::deque<Mbuf> queue;
    std::function<size_t()> limit = [] { return 1000; };
    Probe probe;
};

/// Notes the number of each message, checks the rest and frees it.
struct Sink {
    Numbers numbers;
    Probe probe{[this](rte_graph *, rte_node *, std::span<rte_mbuf *> mbufs) {
        for (rte_mbuf *mbuf : mbufs) {
            const std::vector<std::byte> bytes = contents(Mbuf{mbuf}.get());
            std::memcpy(&numbers.emplace_back(), bytes.data(), 4);
            EXPECT_TRUE(has_pattern(std::span{bytes}.subspan(4), numbers.back(), 4));
        }
        return static_cast<uint16_t>(mbufs.size());
    }};
};

/// DPDK 22.11 numbers graphs rightly only if they are destroyed in reverse.
class Graph {
public:
    explicit Graph(const std::vector<std::string> &nodes)
    {
        std::vector<const char *> patterns;
        patterns.reserve(nodes.size());
        for (const std::string &node : nodes) {
            patterns.push_back(node.c_str());
        }
        rte_graph_param param{.socket_id = SOCKET_ID_ANY,
                              .nb_node_patterns = static_cast<uint16_t>(patterns.size()),
                              .node_patterns = patterns.data()};
        const std::string name = unique_name();
        id_ = rte_graph_create(name.c_str(), &param);
        graph_ = rte_graph_lookup(name.c_str());
    }
    Graph(const Graph &) = delete;
    Graph &operator=(const Graph &) = delete;
    ~Graph() { rte_graph_destroy(id_); }

    [[nodiscard]] bool exists() const { return id_ != RTE_GRAPH_ID_INVALID; }
    void walk() { rte_graph_walk(graph_); }

private:
    rte_graph_t id_;
    rte_graph *graph_;
};

} // namespace rdmadev::test

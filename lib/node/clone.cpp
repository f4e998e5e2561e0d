// SPDX-License-Identifier: BSD-3-Clause
#include "clone.hpp"

#include <rte_errno.h>
#include <rte_log.h>

#include <map>

namespace rdmadev::node {
namespace {

RTE_LOG_REGISTER(log_type, lib.rdmadev.node, INFO)

/// It is never destroyed, so that a program's own static objects may hold nodes.
std::map<rte_node_t, Clone *> &live_clones()
{
    static auto *const clones = new std::map<rte_node_t, Clone *>;
    return *clones;
}

void check_length(const std::string &name)
{
    if (name.size() >= RTE_NODE_NAMESIZE) {
        fail(ENAMETOOLONG, "the node name '" + name + "' is longer than " +
                               std::to_string(RTE_NODE_NAMESIZE - 1) + " characters");
    }
}

/// As rte_graph_foreach_node(), which is not C++. A graph that is being created cannot be looked
/// up.
bool has_node(const rte_graph &graph, rte_node_t id)
{
    rte_graph_off_t offset = graph.nodes_start;
    for (rte_node_t i = 0; i < graph.nb_nodes; ++i) {
        const auto *const node = static_cast<const rte_node *>(RTE_PTR_ADD(&graph, offset));
        if (node->id == id) {
            return true;
        }
        offset = node->next;
    }
    return false;
}

} // namespace

Clone::Clone(const rte_node_register &parent, const char *name,
             std::initializer_list<const char *> edges, void *owner, const Clone *partner)
    : name_(std::string{parent.name} + '-' + required(name, "name")), owner_(owner),
      partner_(partner)
{
    check_length(name_);
    id_ = rte_node_from_name(name_.c_str());
    if (live_clones().contains(id_)) {
        fail(EEXIST, "there is a node '" + name_ + "' already");
    }
    if (id_ == RTE_NODE_ID_INVALID) {
        id_ = rte_node_clone(parent.id, name);
    }
    if (id_ == RTE_NODE_ID_INVALID) {
        fail(ENOMEM, "DPDK cannot clone the node '" + name_ + "': " + rte_strerror(rte_errno));
    }

    rte_node_edge_shrink(id_, 0);
    for (const char *edge : edges) {
        if (edge == nullptr) {
            break;
        }
        check_length(edge);
        if (rte_node_edge_update(id_, RTE_EDGE_ID_INVALID, &edge, 1) != 1) {
            fail(ENOMEM, "DPDK cannot add an edge to the node '" + name_ + "'");
        }
    }
    live_clones().emplace(id_, this);
}

Clone::~Clone()
{
    live_clones().erase(id_);
}

void Clone::require_unused() const
{
    if (rte_graph_node_get_by_name(graph_.c_str(), name_.c_str()) != nullptr) {
        fail(EBUSY, "the node '" + name_ + "' is in the graph '" + graph_ + "'");
    }
}

void Clone::join(const rte_graph &graph, rte_node &node)
{
    require_unused();
    if (partner_ != nullptr && !has_node(graph, partner_->id_)) {
        fail(EINVAL, "a graph with '" + name_ + "' needs '" + partner_->name_ + "' too");
    }
    graph_ = graph.name;
    static_assert(sizeof owner_ <= RTE_NODE_CTX_SZ);
    std::memcpy(node.ctx, &owner_, sizeof owner_);
}

int Clone::init(const rte_graph *graph, rte_node *node) noexcept
{
    const int result = guarded([&] {
        const auto found = live_clones().find(node->id);
        if (found == live_clones().end()) {
            fail(ENOENT, std::string{"the node '"} + node->name +
                             "' was destroyed, or did not come from <rdmadev/node.h>");
        }
        found->second->join(*graph, *node);
    });
    if (result < 0) { // DPDK names the node, and not the cause.
        rte_log(RTE_LOG_ERR, log_type, "rdmadev: %s\n", rdmadev_last_error());
    }
    return result;
}

} // namespace rdmadev::node

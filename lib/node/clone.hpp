// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "boundary.hpp"

#include <rte_graph_worker.h>

#include <cerrno>
#include <cstring>
#include <initializer_list>
#include <new>
#include <string>

namespace rdmadev::node {

using plumbing::fail;
using plumbing::guarded;
using plumbing::required;

/// A clone of one of our registered nodes, and the object that its process function works on.
///
/// DPDK before 25.07 cannot unregister a node. So the clone outlives this, unusable until another
/// of the same name takes it over.
class Clone {
public:
    /// @param edges Null ones, which must come last, are left out.
    /// @param partner A clone that must be in every graph that this one is in.
    Clone(const rte_node_register &parent, const char *name,
          std::initializer_list<const char *> edges, void *owner, const Clone *partner = nullptr);
    Clone(const Clone &) = delete;
    Clone &operator=(const Clone &) = delete;
    ~Clone();

    /// Fails with EBUSY if a graph has it.
    void require_unused() const;

    /// The init function of every parent.
    static int init(const rte_graph *graph, rte_node *node) noexcept;

    template <class Owner> static Owner &owner_of(const rte_node *node) noexcept
    {
        void *owner = nullptr;
        std::memcpy(&owner, node->ctx, sizeof owner);
        return *static_cast<Owner *>(owner);
    }

private:
    void join(const rte_graph &graph, rte_node &node);

    std::string name_;
    /// The last that it joined. That may be gone, and no fini is called if it failed to be created.
    std::string graph_;
    rte_node_t id_ = RTE_NODE_ID_INVALID;
    void *owner_;
    const Clone *partner_;
};

} // namespace rdmadev::node

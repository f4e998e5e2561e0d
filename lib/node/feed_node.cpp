// SPDX-License-Identifier: BSD-3-Clause
#include "clone.hpp"

#include <rdmadev/node.h>

using rdmadev::node::Clone;
using rdmadev::node::fail;
using rdmadev::node::guarded;
using rdmadev::node::required;

struct rdmadev_feed_node {
    rdmadev_feed_node(const char *name, rdmadev_worker *fed, const char *next);

    rdmadev_worker *worker;
    Clone clone;
};

namespace {

uint16_t process_feed(rte_graph *graph, rte_node *node, void **objs, uint16_t count)
{
    rdmadev_worker *const worker = Clone::owner_of<rdmadev_feed_node>(node).worker;
    node->idx = rdmadev_worker_feed(worker, reinterpret_cast<rte_mbuf **>(objs), count);
    if (node->idx != 0) {
        rte_node_next_stream_move(graph, node, 0);
    }
    return count;
}

constinit rte_node_register feed_parent{
    .name = "rdmadev_feed", .process = process_feed, .init = Clone::init};
RTE_NODE_REGISTER(feed_parent)

} // namespace

rdmadev_feed_node::rdmadev_feed_node(const char *name, rdmadev_worker *fed, const char *next)
    : worker(fed), clone(feed_parent, name, {required(next, "next")}, this)
{}

int rdmadev_feed_node_create(const char *name, rdmadev_worker *worker, const char *next,
                             rdmadev_feed_node **node)
{
    return guarded([&] {
        required(node, "node");
        const rdmadev_device_info &info =
            *rdmadev_device_get_info(rdmadev_worker_get_device(required(worker, "worker")));
        if (info.service_engine) {
            fail(ENOTSUP, "a worker whose engine is on a service core cannot be fed");
        }
        if ((info.capabilities & RDMADEV_CAP_FEED) == 0) {
            fail(ENOTSUP, std::string{"a "} + info.driver + " device has no port to be fed from");
        }
        *node = new rdmadev_feed_node{name, worker, next};
    });
}

int rdmadev_feed_node_destroy(rdmadev_feed_node *node)
{
    return guarded([&] {
        if (node != nullptr) {
            node->clone.require_unused();
            delete node;
        }
    });
}

// SPDX-License-Identifier: BSD-3-Clause
// The C boundary of <rdmadev/channel.h>.

#include "hub.hpp"
#include "report.hpp"

namespace {

using rdmadev::channel::fail;
using rdmadev::channel::guarded;
using rdmadev::plumbing::required;
using OwnChannel = rdmadev::channel::Channel;
using OwnHub = rdmadev::channel::Hub;

} // namespace

int rdmadev_hub_create(rdmadev_worker *worker, const rdmadev_hub_attr *attr, rdmadev_hub **hub)
{
    return guarded([&] {
        rdmadev_hub *&made = *required(hub, "hub");
        made = new OwnHub(required(worker, "worker"), *required(attr, "attr"));
    });
}

int rdmadev_hub_destroy(rdmadev_hub *hub)
{
    return guarded([&] {
        const auto *self = static_cast<OwnHub *>(hub);
        if (self != nullptr && self->channels_in_use() != 0) {
            fail(EBUSY, "the hub still has channels; destroy those first");
        }
        delete self;
    });
}

int rdmadev_hub_listen(rdmadev_hub *hub, uint16_t port)
{
    const int result =
        guarded([&] { port = static_cast<OwnHub *>(required(hub, "hub"))->listen(port); });
    return result != 0 ? result : port;
}

uint32_t rdmadev_hub_poll(rdmadev_hub *hub, rdmadev_channel_event *events, uint32_t count)
{
    return static_cast<OwnHub *>(hub)->poll({events, count});
}

int rdmadev_hub_wait(rdmadev_hub *hub, int timeout_ms)
{
    return hub != nullptr ? static_cast<OwnHub *>(hub)->wait(timeout_ms)
                          : rdmadev_set_last_error(EINVAL, "hub is NULL");
}

int rdmadev_channel_connect(rdmadev_hub *hub, const char *address, rdmadev_channel **channel)
{
    return guarded([&] {
        rdmadev_channel *&made = *required(channel, "channel");
        made = &static_cast<OwnHub *>(required(hub, "hub"))->connect(address);
    });
}

rdmadev_channel *rdmadev_channel_accept(rdmadev_hub *hub)
{
    return static_cast<OwnHub *>(hub)->accept();
}

uint16_t rdmadev_channel_tx_burst(rdmadev_channel *channel, rte_mbuf **mbufs, uint16_t count)
{
    return static_cast<OwnChannel *>(channel)->tx_burst({mbufs, count});
}

uint16_t rdmadev_channel_rx_burst(rdmadev_channel *channel, rte_mbuf **mbufs, uint16_t count)
{
    return static_cast<OwnChannel *>(channel)->rx_burst({mbufs, count});
}

void rdmadev_channel_close(rdmadev_channel *channel)
{
    if (channel != nullptr) {
        static_cast<OwnChannel *>(channel)->close();
    }
}

int rdmadev_channel_destroy(rdmadev_channel *channel)
{
    if (const auto *self = static_cast<OwnChannel *>(channel)) {
        self->hub().destroy(*self);
    }
    return 0;
}

rdmadev_channel_state rdmadev_channel_get_state(const rdmadev_channel *channel)
{
    return static_cast<const OwnChannel *>(channel)->state();
}

const char *rdmadev_channel_state_name(rdmadev_channel_state state)
{
    static constexpr std::array kNames{"CONNECTING", "OPEN", "CLOSING", "CLOSED", "FAILED"};
    return state < kNames.size() ? kNames[state] : "UNKNOWN";
}

rdmadev_channel_info rdmadev_channel_get_info(const rdmadev_channel *channel)
{
    return static_cast<const OwnChannel *>(channel)->info();
}

void rdmadev_channel_set_context(rdmadev_channel *channel, void *context)
{
    static_cast<OwnChannel *>(channel)->set_context(context);
}

/* SPDX-License-Identifier: BSD-3-Clause */
#include "site.h"

#include <rte_ethdev.h>

#include <inttypes.h>
#include <stdio.h>

static const char usage[] =
    "usage: tunnel|graph EAL options -- --device SPEC --lan PORT --listen|--connect ADDRESS\n"
    "\n"
    "Carries Ethernet frames between a port here and one at the other end, until Ctrl-C.\n"
    "\n" EXAMPLE_END_USAGE
    "  --lan PORT         the number or name of the port whose frames are carried\n"
    "  --other PORT       a port that shares the device's port, for ordinary traffic\n"
    "  --timeout MS       how long the other end may be silent (default 4000)\n";

void site_open(struct site *site, int argc, char **argv)
{
    *site = (struct site){.end.server.port = 7471, .uplink = SITE_NO_PORT, .other = SITE_NO_PORT};
    const char *lan = NULL;
    const char *other = NULL;
    struct rdmadev_hub_attr attr = {0};
    const struct example_option options[] = {
        {"--lan", .text = &lan},
        {"--other", .text = &other},
        {"--timeout", .number = &attr.timeout_ms, .least = 1, .most = 3600000},
        {NULL},
    };
    example_parse_end(argc, argv, usage, options, &site->end);
    if (lan == NULL) {
        example_refuse("--lan is missing");
    }

    example_start_eal();
    site->host = example_open(site->end.device, RDMADEV_NO_QUEUE);
    if (site->host.info->service_engine) {
        example_refuse("a worker that is fed needs engine=inline");
    }
    if (site->host.info->port_id >= 0) {
        site->uplink = (uint16_t)site->host.info->port_id;
    } else if (other != NULL) {
        example_refuse("--other needs a device that has an ethdev port to share");
    }
    site->lan = example_start_port(&site->host, lan);
    if (other != NULL) {
        site->other = example_start_port(&site->host, other);
        rte_eth_promiscuous_enable(site->uplink);
    }
    example_inject_loss(&site->host, site->end.loss);

    attr.pool = site->host.pool;
    example_check(rdmadev_hub_create(site->host.worker, &attr, &site->hub));
    if (site->end.listens) {
        example_check(rdmadev_hub_listen(site->hub, site->end.server.port));
        example_announce(&site->host, site->end.server.port);
    }
}

static void get_channel(struct site *site)
{
    char address[RDMADEV_ADDRESS_STRLEN];
    if (site->end.listens) {
        site->channel = rdmadev_channel_accept(site->hub);
    } else if (example_now() >= site->next_attempt) {
        rdmadev_address_format(&site->end.server, address);
        example_check(rdmadev_channel_connect(site->hub, address, &site->channel));
    }
}

static void report(const struct rdmadev_channel *channel, const char *news)
{
    const struct rdmadev_channel_info info = rdmadev_channel_get_info(channel);
    char peer[RDMADEV_ADDRESS_STRLEN];
    printf("channel to %s %s", rdmadev_address_format(&info.peer, peer), news);
    if (info.error != NULL) {
        printf(": %s", info.error);
    }
    if (info.qp == NULL && info.tx_accepted != 0) { /* The connection is over. */
        printf("; %" PRIu64 " of %" PRIu64 " frames are known to have arrived", info.tx_delivered,
               info.tx_accepted);
    }
    printf("\n");
}

bool site_tend(struct site *site)
{
    if (site->channel == NULL) {
        if (example_interrupted()) {
            return false;
        }
        get_channel(site);
        return true;
    }
    const enum rdmadev_channel_state state = rdmadev_channel_get_state(site->channel);
    if (state == RDMADEV_CHANNEL_OPEN && !site->connected) {
        report(site->channel, "is open");
        site->connected = true;
    } else if (state == RDMADEV_CHANNEL_CLOSED || state == RDMADEV_CHANNEL_FAILED) {
        report(site->channel, state == RDMADEV_CHANNEL_CLOSED ? "was closed" : "failed");
        example_check(rdmadev_channel_destroy(site->channel));
        site->channel = NULL;
        site->connected = false;
        site->next_attempt = example_now() + 1;
    }
    return true;
}

void site_close(struct site *site)
{
    example_print_counters(&site->host);
    example_check(rdmadev_hub_destroy(site->hub));
    example_close(&site->host);
}

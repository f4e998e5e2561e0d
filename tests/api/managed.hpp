// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "conformance.hpp"

namespace rdmadev::test {

/// Connects two sides through a listener of the server's host, and checks the events.
inline void establish(const Listener &listener, Side &client, Side &server,
                      const rdmadev_cm_param &of_client = {},
                      const rdmadev_cm_param &of_server = {})
{
    introduce(client, server);
    client.qp.connect({server.host.gid(), listener.port()}, of_client);
    server.qp.accept(server.host.next_cm_event().request, of_server);
    EXPECT_TRUE(is_event(client.host.next_cm_event(), RDMADEV_CM_ESTABLISHED, client.qp));
    EXPECT_TRUE(is_event(server.host.next_cm_event(), RDMADEV_CM_ESTABLISHED, server.qp));
}

/// For the connection manager: an RC listener, and a client and a server in RESET. The two ends
/// have a worker each, even on one device, so that their events do not mix.
class Managed : public Conformance {
protected:
    using Conformance::Conformance;

    static constexpr rdmadev_cm_param kImpatient{.timeout_ms = 40};

    /// Starts to connect, and waits for the REQUEST.
    rdmadev_cm_event request(const rdmadev_cm_param &param = {})
    {
        client.qp.connect(address, param);
        return serving.next_cm_event();
    }

    void establish(const rdmadev_cm_param &of_client = {}, const rdmadev_cm_param &of_server = {})
    {
        test::establish(listener, client, server, of_client, of_server);
    }

    void reject(rdmadev_request *unwanted) const
    {
        check(rdmadev_reject(unwanted, serving.worker, nullptr, 0));
    }

    /// For a client that was rejected or has timed out.
    void allow_another_attempt()
    {
        if (deviates(Deviation::one_attempt_per_qp)) {
            EXPECT_EQ(client.state(), RDMADEV_QPS_ERR);
            client.move_to(RDMADEV_QPS_RESET);
        }
    }

    void reset_both()
    {
        client.move_to(RDMADEV_QPS_RESET);
        server.move_to(RDMADEV_QPS_RESET);
    }

    /// Waits for the next event of the side's host, which must be this one.
    static testing::AssertionResult hears(Side &side, rdmadev_cm_event_type type,
                                          rdmadev_cm_cause cause = RDMADEV_CM_CAUSE_NONE)
    {
        return is_event(side.host.next_cm_event(), type, side.qp, cause);
    }

    /// No event is left at either end, or on its way.
    testing::AssertionResult quiet()
    {
        settle();
        for (Host *host : {&near, &serving}) {
            if (const auto events = host->cm_events(); !events.empty()) {
                return testing::AssertionFailure() << events.front();
            }
        }
        return testing::AssertionSuccess();
    }

    Host &serving = &far != &near ? far : testbed.add_host(near);
    Listener listener{serving.worker, {.context = &serving}};
    rdmadev_address address{serving.gid(), listener.port()};
    Side client{near};
    Side server{serving};
};

} // namespace rdmadev::test

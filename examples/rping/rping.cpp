// SPDX-License-Identifier: BSD-3-Clause

// A client and a server for the protocol of rdma-core's rping. One ping is:
//
//     client                                server
//     SEND  where the text is   ──────────▶ READs it
//                               ◀────────── SEND  done
//     SEND  where to put it     ──────────▶ WRITEs it there
//                               ◀────────── SEND  done
//
// To try it between two terminals, with no root, hugepages or NIC, start the server first. A device
// without an ethdev port, such as shm or verbs,name=mlx5_0, needs no EAL either:
//
//     rping --device shm -s
//     rping --device shm -c -a 127.0.0.1 -C 3 -vV
//
// The same as RoCEv2, over memif:
//
//     eal='--no-pci --no-huge --no-shconf --vdev net_memif0'
//     rping $eal,role=server -- --device roce,port=0,ip=192.0.2.1 -s
//     rping $eal,role=client -- --device roce,port=0,ip=192.0.2.2 -c -a 192.0.2.1 -C 3 -vV

#include "host.h"
#include "options.hpp"

#include <rdmadev.hpp>

#include <rte_byteorder.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <list>
#include <string>
#include <vector>

namespace rping {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// What every SEND carries. The server's contents mean nothing.
struct Message {
    rte_be64_t addr;
    rte_be32_t rkey;
    rte_be32_t size;
};

/// What all connections share.
struct Host : example_host {
    const Options &options;
    rdmadev::Pd pd{device};
};

/// Either end of one connection. Each step is the answer to an event or a completion.
class Connection {
public:
    /// Accepts @p request, or connects to the server if that is null.
    Connection(Host &host, rdmadev_request *request)
        : options_(host.options), text_(request != nullptr ? kLargestPing : options_.size),
          echo_(options_.size),
          text_mr_(host.pd, std::as_writable_bytes(std::span{text_}),
                   request != nullptr ? RDMADEV_ACCESS_LOCAL_WRITE : RDMADEV_ACCESS_REMOTE_READ),
          echo_mr_(host.pd, std::as_writable_bytes(std::span{echo_}),
                   RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE),
          inbox_mr_(host.pd, std::as_writable_bytes(std::span{&inbox_, 1}),
                    RDMADEV_ACCESS_LOCAL_WRITE),
          cq_(host.worker, 16),
          qp_(host.worker, {.pd = host.pd, .send_cq = cq_, .recv_cq = cq_, .context = this})
    {
        rdmadev_conn_param patient = rdmadev_conn_param_default();
        patient.timeout = 16; // With its retries, about two seconds.
        if (request != nullptr) {
            qp_.accept(request);
        } else {
            qp_.connect(options_.server, {.conn = &patient, .max_rd_atomic = 1});
        }
        post_receive();
    }

    void handle(const rdmadev_cm_event &event)
    {
        heard_ = Clock::now();
        if (event.type == RDMADEV_CM_ESTABLISHED) {
            established_ = true;
            if (options_.is_client) {
                ping_or_disconnect();
            }
            return;
        }
        // It is for the client to disconnect, between two pings.
        const bool orderly =
            options_.is_client ? leaving_ : event.cause == RDMADEV_CM_CAUSE_PEER && !second_half_;
        char text[RDMADEV_CM_EVENT_STRLEN];
        if (event.type != RDMADEV_CM_DISCONNECTED || !orderly) {
            fail(rdmadev_cm_event_format(&event, text));
        } else if (options_.is_client && pings_ < options_.count) {
            fail("interrupted after " + std::to_string(pings_) + " pings");
        }
        ended_ = true;
    }

    /// A NIC may deliver the first message before the event that lets us answer it.
    void poll()
    {
        for (rdmadev_wc wc{}; established_ && !ended_ && !cq_.poll({&wc, 1}).empty();) {
            heard_ = Clock::now();
            probing_ &= wc.wr_id != kProbe;
            complete(wc);
        }
        if (ended_ || Clock::now() - heard_ < 1s) {
            return;
        }
        if (example_interrupted()) {
            fail("interrupted while waiting for the peer");
        } else if (established_ && !probing_) {
            // A peer that dies while it owes us a message shows only if we send it something.
            probing_ = true;
            post(rdmadev_send_wr{
                .wr_id = kProbe, .opcode = RDMADEV_WR_RDMA_WRITE, .flags = RDMADEV_SEND_SIGNALED});
        }
    }

    [[nodiscard]] bool ended() const { return ended_; }
    [[nodiscard]] bool failed() const { return failed_; }

private:
    static constexpr uint64_t kProbe = 1;

    void complete(const rdmadev_wc &wc)
    {
        if (wc.status == RDMADEV_WC_WR_FLUSH_ERR) {
            // A disconnection has its own event, which on a NIC may come later. If there is none by
            // the time of a probe, a peer's bad request has failed only the QP.
            if (wc.wr_id == kProbe) {
                qp_.disconnect();
            }
        } else if (wc.status != RDMADEV_WC_SUCCESS) {
            fail(std::string{rdmadev_wc_status_name(wc.status)} + ": " +
                 rdmadev_wc_status_advice(wc.status));
        } else if (wc.opcode == RDMADEV_WC_RDMA_READ) {
            print("server ping data", text_);
        } else if (wc.opcode == RDMADEV_WC_RECV && wc.byte_len != sizeof inbox_) {
            fail("the peer sent " + std::to_string(wc.byte_len) + " bytes, so it is not rping");
        } else if (wc.opcode == RDMADEV_WC_RECV) {
            second_half_ = !second_half_;
            post_receive(); // Before we answer: over iWARP the next message would not wait for it.
            if (options_.is_server) {
                serve();
            } else {
                continue_ping();
            }
        }
    }

    /// The fence holds the SEND until the READ is done, and it cannot overtake a WRITE.
    void serve()
    {
        const uint32_t size = rte_be_to_cpu_32(inbox_.size);
        if (size == 0 || size > kLargestPing) {
            fail("the client's size of " + std::to_string(size) + " is not from 1 to 64k");
            return;
        }
        if (second_half_) {
            std::ranges::fill(text_, '\0');
        }
        const size_t length =
            second_half_ ? size : std::min<size_t>(size, strnlen(text_.data(), size) + 1);
        const rdmadev_sge sge = text_mr_.sge(std::as_bytes(std::span{text_}.first(length)));
        post(rdmadev_send_wr{.opcode = second_half_ ? RDMADEV_WR_RDMA_READ : RDMADEV_WR_RDMA_WRITE,
                             .flags = RDMADEV_SEND_SIGNALED,
                             .num_sge = 1,
                             .sg_list = &sge,
                             .remote_addr = rte_be_to_cpu_64(inbox_.addr),
                             .rkey = rte_be_to_cpu_32(inbox_.rkey)});
        send({});
    }

    void ping_or_disconnect()
    {
        if (example_interrupted() || (options_.count != 0 && pings_ == options_.count)) {
            leaving_ = true;
            qp_.disconnect();
            return;
        }
        // The server takes it for a C string, and each ping's differs from the last.
        for (size_t i = 0; i < text_.size(); ++i) {
            text_[i] = static_cast<char>('A' + (pings_ + i) % 26);
        }
        ("rdma-ping-" + std::to_string(pings_) + ": ").copy(text_.data(), text_.size());
        text_.back() = '\0';
        offer(text_, text_mr_);
    }

    void continue_ping()
    {
        if (second_half_) {
            std::ranges::fill(echo_, '?');
            offer(echo_, echo_mr_);
        } else if (options_.validate && echo_ != text_) {
            fail("ping " + std::to_string(pings_) + " came back changed");
        } else {
            print("ping data", echo_);
            ++pings_;
            ping_or_disconnect();
        }
    }

    void offer(const std::vector<char> &buffer, const rdmadev::Mr &mr)
    {
        send({rte_cpu_to_be_64(reinterpret_cast<uintptr_t>(buffer.data())),
              rte_cpu_to_be_32(mr.rkey()), rte_cpu_to_be_32(options_.size)});
    }

    void send(const Message &message)
    {
        const rdmadev_sge sge{reinterpret_cast<uintptr_t>(&message), sizeof message};
        post(rdmadev_send_wr{.opcode = RDMADEV_WR_SEND,
                             .flags = RDMADEV_SEND_INLINE | RDMADEV_SEND_FENCE,
                             .num_sge = 1,
                             .sg_list = &sge});
    }

    void post_receive()
    {
        const rdmadev_sge sge = inbox_mr_.sge(std::as_bytes(std::span{&inbox_, 1}));
        post(rdmadev_recv_wr{.num_sge = 1, .sg_list = &sge});
    }

    template <class Request> void post(const Request &request)
    {
        if (qp_.post(std::span{&request, 1}) != 1) {
            fail(rdmadev_last_error());
        }
    }

    /// The bytes are the peer's, so they may not be text.
    void print(const char *label, const std::vector<char> &bytes) const
    {
        if (options_.verbose) {
            std::string text{bytes.begin(), std::ranges::find(bytes, '\0')};
            std::ranges::replace_if(text, [](unsigned char c) { return !std::isprint(c); }, '.');
            std::printf("%s: %s\n", label, text.c_str());
        }
    }

    void fail(const std::string &cause)
    {
        if (!ended_) {
            std::fprintf(stderr, "rping: %s\n", cause.c_str());
            ended_ = failed_ = true;
        }
    }

    const Options &options_;
    std::vector<char> text_;
    std::vector<char> echo_; ///< Only a client uses it.
    Message inbox_{};
    rdmadev::Mr text_mr_;
    rdmadev::Mr echo_mr_;
    rdmadev::Mr inbox_mr_;
    rdmadev::Cq cq_;
    rdmadev::Qp qp_; ///< Destroying it tells the peer.
    Clock::time_point heard_ = Clock::now();
    uint64_t pings_ = 0;
    bool second_half_ = false; ///< One of this ping's two messages has come.
    bool established_ = false;
    bool probing_ = false;
    bool leaving_ = false;
    bool ended_ = false;
    bool failed_ = false;
};

rdmadev::Listener listen(Host &host)
{
    char text[RDMADEV_GID_STRLEN];
    const std::string given = rdmadev_gid_format(&host.options.server.gid, text);
    if (given != "::" && given != "0.0.0.0" && given != rdmadev_gid_format(&host.info->gid, text)) {
        example_refuse("a server cannot listen on %s: its device's address is %s", given.c_str(),
                       text);
    }
    rdmadev::Listener listener{host.worker, {.port = host.options.server.port}};
    example_announce(&host, listener.port());
    return listener;
}

/// Returns whether all went well.
bool converse(const Options &options, const example_host &opened)
{
    Host host{opened, options};
    rdmadev::Listener listener;
    std::list<Connection> connections;
    if (options.is_server) {
        listener = listen(host);
    } else {
        connections.emplace_back(host, nullptr);
    }

    bool failed = false;
    // A client that is interrupted finishes its ping first.
    while ((listener != nullptr || !connections.empty()) &&
           !(options.is_server && example_interrupted())) {
        rdmadev_worker_wait(host.worker, 100);
        rdmadev_worker_poll(host.worker);
        for (rdmadev_cm_event event{}; rdmadev_cm_poll(host.worker, &event, 1) != 0;) {
            if (event.type != RDMADEV_CM_REQUEST) {
                static_cast<Connection *>(event.context)->handle(event);
                continue;
            }
            connections.emplace_back(host, event.request);
            if (!options.persistent) {
                listener.reset();
            }
        }
        connections.remove_if([&](Connection &connection) {
            connection.poll();
            failed |= connection.failed();
            return connection.ended();
        });
    }
    return !failed;
}

} // namespace
} // namespace rping

int main(int argc, char **argv)
{
    const rping::Options options = rping::parse_options(argc, argv);
    if (example_has_eal_options()) {
        example_start_eal();
    }
    const example_host host = example_open(options.device, 0);
    try {
        const bool succeeded = rping::converse(options, host);
        example_close(&host);
        return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
    } catch (const std::exception &error) {
        example_fail("%s", error.what());
    }
}

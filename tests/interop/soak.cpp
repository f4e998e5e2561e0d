// SPDX-License-Identifier: BSD-3-Clause
// Two processes on a memif run the mixed load under loss, on one new connection after another.
// Between spells of that, each looks for mbufs and memory that have not come back.
#include "eal.hpp"
#include "mixed_load.hpp"
#include "support/counters.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <new>

namespace rdmadev::interop {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// In each direction, for one spell after another.
constexpr std::array kLosses{0.03, 0.01, 0.001, 0.0};
/// After each loss has had its turn, the heap has reached its size.
constexpr unsigned kFewestSpells = 2 * kLosses.size();
constexpr Seconds kLongestSpell = 2s;
/// For a call that does not return. MixedLoad finds a stalled QP sooner.
constexpr unsigned kWatchdogSeconds = 100;

/// What the worker has taken for recovery. It keeps the most that it has needed at once, up to a
/// limit that would hide any leak here, so the test counts it.
std::atomic<uint64_t> recovery_bytes{0};

void require(bool condition, const std::string &otherwise)
{
    if (!condition) {
        throw std::runtime_error(otherwise);
    }
}

/// Fails if the heap grows past the size that it had when it was first shown.
class HeapWatch {
public:
    /// @param served How many connections this end has served by now.
    void look(uint64_t served)
    {
        const auto now = Clock::now();
        history_.push_back({now, served});
        while (history_.size() > 1 && now - history_[1].when > kTimewait + kLongestSpell) {
            history_.pop_front();
        }
        require(recovery_bytes <= kMostForRecovery,
                fmt::format("recovery has taken {} bytes", recovery_bytes.load()));
        last = app::heap_bytes() - (kSeesCHeap ? recovery_bytes.load() : 0);
        first = first != 0 ? first : last;
        const uint64_t allowed = kSlack + kPerTimewait * (served - history_.front().served);
        require(last <= first + allowed,
                fmt::format("the heap has grown from {} to {} bytes, of which {} are explained",
                            first, last, allowed));
    }

    uint64_t first = 0;
    uint64_t last = 0;

private:
    /// A server remembers each connection for so long, in so many bytes.
    static constexpr Seconds kTimewait = 60s;
    static constexpr uint64_t kPerTimewait = 128;
    /// Several times what four QPs of this load can have on their way.
    static constexpr uint64_t kMostForRecovery = uint64_t{16} << 20U;
#ifdef __SANITIZE_ADDRESS__
    static constexpr bool kSeesCHeap = false;
#else
    static constexpr bool kSeesCHeap = true;
#endif
    /// For containers, and the allocator's caches.
    static constexpr uint64_t kSlack = uint64_t{32} * 1024;

    struct Sample {
        Clock::time_point when;
        uint64_t served;
    };
    std::deque<Sample> history_;
};

/// One of the two processes. After each spell the client sends a signal, which the server returns
/// when it is idle too.
class SoakEnd {
public:
    SoakEnd(bool client, int socket, const std::string &link)
        : client_(client), socket_(socket), eal_("soak", eal_options(client, link)),
          load_(fmt::format("roce,port=0,ip=192.0.2.{},mtu=4096,tick_us=50", client ? 2 : 1),
                packets_, {.server = client ? "192.0.2.1" : nullptr, .varied = true})
    {}

    void run_client(Seconds duration)
    {
        await_signal();
        const Seconds spell = std::min(duration / kFewestSpells, kLongestSpell);
        const auto end = Clock::now() + duration;
        for (bool last = false; !last;) {
            begin_spell();
            for (const auto pause = Clock::now() + spell; Clock::now() < pause;) {
                load_.connect();
                step();
            }
            settle();
            last = spells_ >= kFewestSpells && Clock::now() >= end;
            signal(last ? Signal::kLast : Signal::kMore);
            await_signal();
            inspect();
        }
    }

    void run_server()
    {
        signal(Signal::kMore);
        for (Signal heard = Signal::kMore; heard == Signal::kMore;) {
            begin_spell();
            heard = await_signal();
            settle();
            inspect();
            signal(heard);
        }
    }

    /// Fails unless all that the soak is about has happened.
    void report()
    {
        const LoadOutcome &seen = load_.outcome();
        const uint64_t dropped = test::counter(load_.worker(), "injected_drops");
        const uint64_t resent = test::counter(load_.worker(), "retransmitted_packets");
        const uint64_t held = test::counter(load_.worker(), "held_packets");
        std::cout << fmt::format(
            "{}: {} connections, {} of them cut short; {} requests, {} receives, {} CQ resizes; "
            "{} packets dropped, {} resent and {} held out of order; the heap went from {} to {} "
            "KiB, "
            "beside {} KiB for recovery\n",
            client_ ? "client" : "server", seen.connections, seen.cut, seen.sent, seen.received,
            seen.grown + seen.shrunk, dropped, resent, held, heap_.first / 1024, heap_.last / 1024,
            recovery_bytes / 1024);
        require(std::min({seen.cut, seen.connections - seen.cut, seen.grown, seen.shrunk, dropped,
                          resent, held}) > 0,
                "too little has happened");
    }

private:
    enum class Signal : char { kMore, kLast };

    static std::vector<std::string> eal_options(bool client, const std::string &link)
    {
        auto options =
            app::Eal::standalone_options({.memory_mib = 128, .cpu_place = client ? 1 : 0});
        options.push_back(fmt::format("--vdev=net_memif0,role={},bsize=8192,socket={}",
                                      client ? "client" : "server", link));
        return options;
    }

    void step()
    {
        if (!load_.step()) {
            load_.worker().wait(1);
        }
    }

    void begin_spell()
    {
        alarm(kWatchdogSeconds);
        const uint64_t seed = 2 * spells_ + (client_ ? 1 : 0);
        load_.worker().inject_loss({.tx = kLosses.at(spells_++ % kLosses.size()), .seed = seed});
    }

    void settle()
    {
        while (!load_.is_idle()) {
            step();
        }
    }

    void inspect()
    {
        load_.shrink_cqs();
        require(load_.mbufs_in_use() == 0, "the mbufs of messages have not all come back");
        if (spells_ >= kLosses.size()) {
            heap_.look(client_ ? 0 : load_.outcome().connections);
        }
    }

    void signal(Signal sent) const
    {
        require(send(socket_, &sent, 1, MSG_NOSIGNAL) == 1, "the other process has ended");
    }

    Signal await_signal()
    {
        for (Signal heard{};; step()) {
            if (const ssize_t count = recv(socket_, &heard, 1, MSG_DONTWAIT); count >= 0) {
                require(count == 1, "the other process has ended");
                return heard;
            }
        }
    }

    bool client_;
    int socket_;
    app::Eal eal_;
    test::GuardedPool packets_{2047};
    app::StartedPort port_{0, packets_, {.patience = 60s}};
    MixedLoad load_;
    HeapWatch heap_;
    uint64_t spells_ = 0;
};

bool play(bool client, int socket, const std::string &link, Seconds duration)
try {
    alarm(kWatchdogSeconds);
    {
        SoakEnd end(client, socket, link);
        client ? end.run_client(duration) : end.run_server();
        end.report();
    }
    // The pools' guards report there.
    return !testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed();
} catch (const std::exception &error) {
    std::cerr << (client ? "client: " : "server: ") << error.what() << '\n';
    return false;
}

bool soak(Seconds duration)
{
    const std::string link = fmt::format("/rdmadev-soak-{}", getpid());
    std::array<int, 2> sockets{};
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0, "cannot make a socket pair");
    const pid_t server = fork();
    require(server >= 0, "cannot fork");
    const bool client = server != 0;
    close(sockets.at(client ? 0 : 1));
    if (!client) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return play(false, sockets[0], link, duration);
    }
    const bool passed = play(true, sockets[1], link, duration);
    close(sockets[1]);
    int status = 0;
    require(waitpid(server, &status, 0) == server, "cannot wait for the server");
    require(status == 0, fmt::format("the server has failed, with wait status {:#x}", status));
    return passed;
}

} // namespace
} // namespace rdmadev::interop

/// Only the store for recovery allocates in this way.
void *operator new(size_t size, const std::nothrow_t & /*tag*/) noexcept
try {
    constexpr size_t kOverhead = 16;
    void *memory = operator new(size);
    rdmadev::interop::recovery_bytes += size + kOverhead;
    return memory;
} catch (const std::bad_alloc &) {
    return nullptr;
}

int main(int argc, char **argv)
try {
    char *rest = nullptr;
    const double seconds = argc == 2 ? std::strtod(argv[1], &rest) : 0;
    if (!(seconds > 0) || *rest != '\0') {
        std::cerr << "usage: " << argv[0] << " SECONDS\n";
        return 2;
    }
    return rdmadev::interop::soak(std::chrono::duration<double>{seconds}) ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}

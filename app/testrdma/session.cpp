// SPDX-License-Identifier: BSD-3-Clause
#include "session.hpp"

#include <poll.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

namespace testrdma {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kBurst = 32;

/// Orders nothing.
std::atomic<int> pending_signal{0};

void note_signal(int number)
{
    pending_signal.store(number, std::memory_order_relaxed);
}

} // namespace

Session::Session(const std::optional<rdmadev::app::PortOptions> &ports) : network(ports)
{
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        std::signal(number, note_signal);
    }
}

uint32_t Session::step()
{
    uint32_t work = 0;
    objects.for_each<Worker>([&](Worker &worker) { work += worker.paused ? 0 : worker.step(); });
    work += manager.poll(objects);
    for (auto flow = flows_.begin(); flow != flows_.end(); ++flow) {
        work += collect(flow->qp().send_cq);
        work += flow->peer() ? collect(flow->peer()->recv_cq) : 0;
        work += flow->post();
        if (flow->finished() && !flow->failure().empty()) {
            const std::string message =
                fmt::format("traffic on {} failed: {}", flow->qp().name, flow->failure());
            flows_.erase(flow);
            throw BackgroundFailure(message);
        }
    }
    return work;
}

bool Session::advance()
{
    if (const int number = pending_signal.exchange(0, std::memory_order_relaxed); number != 0) {
        throw Interrupted(number);
    }
    if (step() == 0) {
        return false;
    }
    const auto deadline = Clock::now() + 2ms;
    do {
        last_progress_ = Clock::now();
    } while (last_progress_ < deadline && step() != 0);
    return true;
}

/// Spins while an answer may be on its way, and otherwise leaves the CPU to others.
void Session::rest()
{
    if (Clock::now() - last_progress_ > 200us) {
        std::this_thread::sleep_for(500us);
    }
}

bool Session::wait_until(const std::function<bool()> &done, std::chrono::nanoseconds timeout)
{
    const auto start = Clock::now();
    // The last look comes after the deadline, in case this process was not running before it.
    for (bool late = false; !done();) {
        if (late) {
            return false;
        }
        late = Clock::now() - start >= timeout;
        if (!advance()) {
            rest();
        }
    }
    return true;
}

bool Session::sleep_on_workers(Clock::time_point deadline)
{
    // No descriptor speaks for a queue that the console reads, or for a flow's timer.
    bool must_look = !flows_.empty();
    std::vector<pollfd> descriptors;
    objects.for_each<Worker>([&](Worker &worker) {
        if (!worker.paused) {
            must_look |= worker.queues.fed;
            descriptors.push_back({rdmadev::check(rdmadev_worker_fd(worker.handle)), POLLIN});
            rdmadev::check(rdmadev_worker_arm(worker.handle));
        }
    });
    // In slices, since a signal may have gone to another thread.
    for (auto now = Clock::now(); now < deadline; now = Clock::now()) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
        const auto slice = std::min(left, must_look ? 1ms : 100ms);
        if (poll(descriptors.data(), descriptors.size(), static_cast<int>(slice.count())) > 0 ||
            must_look || pending_signal.load(std::memory_order_relaxed) != 0) {
            return true;
        }
    }
    return false;
}

std::span<char> Session::read(int fd, std::span<char> buffer)
{
    pollfd input{.fd = fd, .events = POLLIN};
    const auto readable = [&] {
        std::fflush(stdout); // A listener may have had something to say.
        return poll(&input, 1, 0) > 0;
    };
    wait_until(readable, std::chrono::nanoseconds::max());
    const ssize_t length = ::read(fd, buffer.data(), buffer.size());
    if (length < 0) {
        fail("cannot read: {}", rte_strerror(errno));
    }
    return buffer.first(length);
}

/// Reads a datagram's header from its mbuf, or from the user's regions.
std::optional<rdmadev_path> Session::sender_of(const rdmadev_wc &wc,
                                               std::span<const rdmadev_sge> list) const
{
    std::array<std::byte, RDMADEV_GRH_SIZE> copy{};
    const void *header =
        wc.mbuf != nullptr ? rte_pktmbuf_read(wc.mbuf, 0, copy.size(), copy.data()) : copy.data();
    std::span<std::byte> missing = wc.mbuf != nullptr ? std::span<std::byte>{} : copy;
    for (const rdmadev_sge &sge : list) {
        const size_t length = std::min<size_t>(sge.length, missing.size());
        bool found = length == 0;
        objects.for_each<Mr>([&](const Mr &mr) {
            const Extent whole = mr.extent();
            const uint64_t offset = sge.addr - whole.addr;
            if (!found && sge.lkey == whole.lkey && offset < whole.length &&
                length <= whole.length - offset) {
                std::memcpy(missing.data(), &mr.memory[offset], length);
                found = true;
            }
        });
        if (!found) {
            return std::nullopt;
        }
        missing = missing.subspan(length);
    }
    rdmadev_path path{};
    if (header == nullptr || !missing.empty() || rdmadev_path_from_grh(header, &path) < 0) {
        return std::nullopt;
    }
    return path;
}

/// Does what a completion of the user's means for the objects.
Completion Session::settle(const rdmadev_wc &wc) const
{
    auto &qp = *static_cast<Qp *>(rdmadev_qp_context(wc.qp));
    Completion completion{wc, qp.name};
    if ((wc.opcode & RDMADEV_WC_RECV) != 0) {
        const auto list = qp.receiver().retire(wc.wr_id);
        if ((wc.flags & RDMADEV_WC_GRH) != 0) {
            completion.sender = sender_of(wc, list);
        }
    } else if (!qp.sends_due.empty() && qp.sends_due.front() == wc.wr_id) {
        qp.sends_due.pop_front();
    }
    if (wc.mbuf != nullptr) {
        objects.for_each<Mbuf>([&](Mbuf &mbuf) {
            if (mbuf.take_back(wc.mbuf)) {
                completion.mbuf = mbuf.name;
            }
        });
        if (completion.mbuf.empty()) {
            rte_pktmbuf_free(wc.mbuf);
        }
    }
    return completion;
}

uint32_t Session::take(Cq &cq, uint32_t most)
{
    std::array<rdmadev_wc, kBurst> burst;
    const auto taken = cq.handle.poll(std::span{burst}.first(most));
    for (const rdmadev_wc &wc : taken) {
        if ((wc.wr_id & Flow::kTag) == 0) {
            cq.backlog.push_back(settle(wc));
            continue;
        }
        for (Flow &flow : flows_) {
            flow.complete(wc);
        }
    }
    return static_cast<uint32_t>(taken.size());
}

uint32_t Session::collect(Cq &cq)
{
    uint32_t total = 0;
    for (uint32_t taken = kBurst; taken == kBurst; total += taken) {
        taken = take(cq, kBurst);
    }
    return total;
}

std::optional<Completion> Session::next_completion(Cq &cq)
{
    // One at a time, so that those which the user has not asked for stay in the real CQ.
    while (cq.backlog.empty()) {
        if (take(cq, 1) == 0) {
            return std::nullopt;
        }
    }
    Completion completion = std::move(cq.backlog.front());
    cq.backlog.pop_front();
    return completion;
}

void Session::start_flow(Qp &qp, Qp *peer, const Flow::Plan &plan)
{
    flows_.emplace_back(next_flow_id_++, qp, peer, plan);
}

void Session::stop_flows(const Qp *qp, std::chrono::nanoseconds timeout)
{
    const auto running = [&](const Flow &flow) { return flow.is_from(qp) && !flow.finished(); };
    for (Flow &flow : flows_) {
        if (flow.is_from(qp)) {
            flow.require_unpaused();
            flow.stop();
        }
    }
    if (!wait_until([&] { return std::ranges::none_of(flows_, running); }, timeout)) {
        Flow &stuck = *std::ranges::find_if(flows_, running);
        const std::string name = stuck.qp().name;
        stuck.abort("its last messages did not finish in time");
        wait_until([] { return false; }, timeout); // Throws that failure once it is flushed.
        fail("traffic on {} does not end", name);
    }
    advance(); // Throws if the last completion was a failure.
    flows_.remove_if([&](const Flow &flow) {
        if (flow.is_from(qp)) {
            fmt::print("{}\n", flow.report());
        }
        return flow.is_from(qp);
    });
}

void Session::require_no_flow(const Object &qp) const
{
    for (const Flow &flow : flows_) {
        if (&flow.qp() == &qp || flow.peer() == &qp) {
            fail("{} carries traffic: use 'stop traffic' first", qp.name);
        }
    }
}

void Session::require_no_flow_into(const Receiver &receiver) const
{
    for (const Flow &flow : flows_) {
        if (flow.receiver() == &receiver) {
            fail("traffic from {} is using the receives of {}", flow.qp().name,
                 receiver.owner.name);
        }
    }
}

void Session::forget_events(const std::string &name)
{
    while (manager.take([&](const CmEvent &entry) { return entry.subject == name; })) {
    }
    objects.for_each<Worker>([&](Worker &worker) {
        std::erase_if(worker.events, [&](const Notice &event) { return event.subject == name; });
    });
}

void Session::clear()
{
    // The flows' regions go before their domains, and no completion of theirs is polled again.
    flows_.clear();
    objects.destroy_all();
    manager.clear();
}

} // namespace testrdma

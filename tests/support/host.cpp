// SPDX-License-Identifier: BSD-3-Clause
#include "host.hpp"

#include <fmt/core.h>
#include <rte_errno.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <utility>

namespace rdmadev::test {
namespace {

void require_accepted(bool accepted)
{
    if (!accepted) {
        throw std::runtime_error(fmt::format("a request was refused: {}", rdmadev_last_error()));
    }
}

Cq cq_unless(const rdmadev_cq *given, Host &host, uint32_t size)
{
    return given != nullptr ? Cq() : Cq(host.worker, size);
}

template <class T> T *either(T *given, T *fallback)
{
    return given != nullptr ? given : fallback;
}

/// Takes all that waits in a CQ or an event queue.
template <class Source, class Item>
std::vector<Item> take_all(uint32_t (*poll)(Source *, Item *, uint32_t), Source *source)
{
    std::vector<Item> all;
    for (Item item{}; poll(source, &item, 1) == 1;) {
        all.push_back(item);
    }
    return all;
}

template <class Event>
Event take_next(uint32_t (*poll)(rdmadev_worker *, Event *, uint32_t), const Host &host,
                const char *what)
{
    Event event{};
    host.await([&] { return event.type != 0 || poll(host.worker, &event, 1) == 1; }, what);
    return event;
}

} // namespace

bool poll_until(const std::function<bool()> &step, const Condition &done)
{
    using namespace std::chrono_literals;
    constexpr unsigned kIdleStepsBeforeSleep = 256;

    const auto deadline = std::chrono::steady_clock::now() + 1min;
    for (unsigned idle_steps = 0; !done();) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        idle_steps = step() ? 0 : idle_steps + 1;
        if (idle_steps > kIdleStepsBeforeSleep) {
            // The thread that we wait for may need this CPU.
            std::this_thread::sleep_for(50us);
        }
    }
    return true;
}

const char *named_device()
{
    const char *spec = std::getenv("RDMADEV_TEST_DEVICE"); // NOLINT(concurrency-mt-unsafe)
    return spec != nullptr && *spec != '\0' ? spec : nullptr;
}

Host::Host(rdmadev_device *opened, const rdmadev_worker_attr &attr, RunUntil run_until)
    : device(opened), worker(opened, attr), pd(opened), run_until_(std::move(run_until))
{}

Host::~Host() = default;

void Host::await(const Condition &done, const char *what) const
{
    if (!run_until_(done)) {
        throw std::runtime_error(fmt::format("gave up waiting for {}", what));
    }
}

std::vector<rdmadev_wc> Host::take(rdmadev_cq *cq, size_t count) const
{
    std::vector<rdmadev_wc> wc(count);
    size_t taken = 0;
    if (!run_until_([&] {
            taken += rdmadev_cq_poll(cq, wc.data() + taken, static_cast<uint32_t>(count - taken));
            return taken == count;
        })) {
        throw std::runtime_error(fmt::format("only {} of {} completions came", taken, count));
    }
    return wc;
}

std::vector<rdmadev_event> Host::events()
{
    return take_all(rdmadev_worker_poll_events, worker.get());
}

rdmadev_event Host::next_event()
{
    return take_next(rdmadev_worker_poll_events, *this, "an event");
}

std::vector<rdmadev_cm_event> Host::cm_events()
{
    return take_all(rdmadev_cm_poll, worker.get());
}

rdmadev_cm_event Host::next_cm_event()
{
    return take_next(rdmadev_cm_poll, *this, "an event of the connection manager");
}

Side::Side(Host &owner, const SideOptions &options)
    : own_send_cq_(cq_unless(options.send_cq, owner, options.cq_size)),
      own_recv_cq_(cq_unless(options.recv_cq, owner, options.cq_size)), host(owner),
      send_cq(either(options.send_cq, own_send_cq_.get())),
      recv_cq(either(options.recv_cq, own_recv_cq_.get())),
      memory(either(options.pd, host.pd.get()), options.memory_size),
      qp(host.worker, {.pd = either(options.pd, host.pd.get()),
                       .send_cq = send_cq,
                       .recv_cq = recv_cq,
                       .cap = options.cap,
                       .signal_all = options.signal_all,
                       .context = this,
                       .type = options.type,
                       .srq = options.srq})
{
    if (host.confirm_writes) {
        witness.emplace(either(options.pd, host.pd.get()), 2);
    }
}

Side::~Side() = default;

void Side::post(const Request &request)
{
    require_accepted(try_post(request) == 0);
}

void Side::post(std::initializer_list<Request> requests)
{
    std::vector<rdmadev_send_wr> batch;
    for (const auto &request : requests) {
        batch.push_back(request.wr());
    }
    require_accepted(qp.post(batch) == batch.size());
}

void Side::post_recv(const Local &into, uint64_t wr_id)
{
    require_accepted(try_post_recv(into, wr_id) == 0);
}

int Side::try_post(const Request &request)
{
    rte_errno = EPROTO; // Shows a refusal that sets nothing.
    return qp.post(std::array{request.wr()}) == 1 ? 0 : rte_errno;
}

int Side::try_post_recv(const Local &into, uint64_t wr_id)
{
    rte_errno = EPROTO;
    return qp.post(std::array{into.recv_wr(wr_id)}) == 1 ? 0 : rte_errno;
}

rdmadev_wc Side::next_send() const
{
    return host.take(send_cq, 1).front();
}

rdmadev_wc Side::next_recv() const
{
    return host.take(recv_cq, 1).front();
}

rdmadev_wc Side::run(const Request &request)
{
    post(request);
    return next_send();
}

rdmadev_wc Side::complete(const Request &request)
{
    const rdmadev_wc wc = run(request);
    if (wc.status != RDMADEV_WC_SUCCESS) {
        throw std::runtime_error(fmt::format("{} {} failed with {}",
                                             rdmadev_wc_opcode_name(wc.opcode), wc.wr_id,
                                             rdmadev_wc_status_name(wc.status)));
    }
    if (wc.opcode == RDMADEV_WC_RDMA_WRITE) {
        confirm_writes();
    }
    return wc;
}

void Side::confirm_writes()
{
    if (witness && run(wr::read(witness->sge(1, 1), peers_witness)).status != RDMADEV_WC_SUCCESS) {
        throw std::runtime_error("the peer did not take a WRITE");
    }
}

void introduce(Side &a, Side &b)
{
    if (a.witness && b.witness) {
        a.peers_witness = b.witness->remote();
        b.peers_witness = a.witness->remote();
    }
}

rdmadev_qp_state Side::state() const
{
    return qp.query().state;
}

void Side::move_to(rdmadev_qp_state state)
{
    qp.modify({.state = state}, RDMADEV_QP_STATE);
}

void connect(Side &a, Side &b, const ConnectOptions &options)
{
    auto end_a = a.qp.endpoint();
    auto end_b = b.qp.endpoint();
    if (options.adjust) {
        options.adjust(end_a);
        options.adjust(end_b);
    }
    a.qp.connect(end_a, end_b, options.param);
    b.qp.connect(end_b, end_a, options.param);
}

void post_recv(rdmadev_srq *srq, const Local &into, uint64_t wr_id)
{
    const auto request = into.recv_wr(wr_id);
    require_accepted(rdmadev_post_srq_recv(srq, &request, 1) == 1);
}

std::vector<rdmadev_wc> poll_all(rdmadev_cq *cq)
{
    return take_all(rdmadev_cq_poll, cq);
}

} // namespace rdmadev::test

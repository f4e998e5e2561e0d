// SPDX-License-Identifier: BSD-3-Clause
// Runs the same work through rdmadev and directly through libibverbs, over a provider that does
// nothing, and has callgrind write the instructions of each. tests/verbs/cost/count prints them.
//
// What keeps the comparison fair:
// - Both loops use the same provider objects, and are compiled for their one kind of request.
// - Both fill in and link their requests once, and then set only what changes: the cookie, the
//   buffer and the remote address. Both post a burst of 32 with one doorbell.
// - Both check each status, and add up the cookies and received lengths. The sums must agree with
//   what was posted. The direct loop reads no other field, which saves it calls on an extended CQ.
// - The direct loop knows its one key, keeps an mbuf's address in wr_id, and frees in bulk. It
//   counts no free slots and looks for no events, while the other calls rdmadev_worker_poll().

#include "eal.hpp"
#include "idle.hpp"
#include "ports.hpp"

#include <rdmadev.hpp>

#include <fmt/core.h>
#include <rte_mbuf.h>
#include <valgrind/callgrind.h>

#include <array>
#include <cstdio>
#include <exception>

namespace rdmadev::test {
namespace {

constexpr uint32_t kBurst = 32;
constexpr uint32_t kBursts = 500;
constexpr uint16_t kLength = 32;
constexpr uint64_t kRemoteAddr = 0x10000;
constexpr uint32_t kRemoteKey = 0x77;
constexpr uint32_t kRemoteQp = 0x42;

enum class Verb : uint8_t { write, send, read, datagram, receive, shared_receive };
enum class Data : uint8_t { buffer, inlined, mbuf };
enum class Signal : uint8_t { each, last };

struct Work {
    Verb verb;
    Signal signal = Signal::each;
    Data data = Data::buffer;

    [[nodiscard]] constexpr bool receives() const { return verb >= Verb::receive; }
    [[nodiscard]] constexpr bool one_sided() const
    {
        return verb == Verb::write || verb == Verb::read;
    }
    [[nodiscard]] constexpr uint32_t completions() const
    {
        return signal == Signal::each ? kBurst : 1;
    }
    /// The values of these two are the same in both interfaces.
    [[nodiscard]] constexpr unsigned flags(uint32_t place) const
    {
        return (signal == Signal::each || place == kBurst - 1 ? IBV_SEND_SIGNALED : 0) |
               (data == Data::inlined ? IBV_SEND_INLINE : 0);
    }
    [[nodiscard]] constexpr ibv_wr_opcode opcode() const
    {
        if (one_sided()) {
            return verb == Verb::write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
        }
        return IBV_WR_SEND;
    }
};

void expect(bool holds, const char *otherwise)
{
    if (!holds) [[unlikely]] {
        throw std::runtime_error(otherwise);
    }
}

/// One QP in RTS, made by rdmadev, and the provider's objects behind it.
struct Bench {
    Bench(provider::Provider &nic, rte_mempool *mbufs, Work work)
        : pool(mbufs), registration(pd, pool, RDMADEV_ACCESS_LOCAL_WRITE),
          srq(work.verb == Verb::shared_receive ? Srq(worker, {.pd = pd}) : Srq()),
          qp(worker, {.pd = pd,
                      .send_cq = cq,
                      .recv_cq = cq,
                      .cap = {.max_inline_data = kLength},
                      .type = work.verb == Verb::datagram ? RDMADEV_QPT_UD : RDMADEV_QPT_RC,
                      .srq = srq}),
          direct_qp(&nic.qp(qp.num())), direct_ah(nic.all<provider::Ah>().at(0)),
          direct_cq(nic.all<provider::Cq>().at(0))
    {
        if (work.verb == Verb::datagram) {
            qp.enable();
        } else {
            qp.connect(qp.endpoint(), qp.endpoint());
        }
        constexpr std::array kOpcodes{IBV_WC_RDMA_WRITE, IBV_WC_SEND, IBV_WC_RDMA_READ,
                                      IBV_WC_SEND,       IBV_WC_RECV, IBV_WC_RECV};
        provider::complete_as({.opcode = kOpcodes.at(static_cast<size_t>(work.verb)),
                               .byte_len = kLength,
                               .qp_num = qp.num()});
    }

    std::array<std::byte, size_t{kBurst} * kLength> memory{};
    rte_mempool *pool;
    Device device{"verbs"};
    Worker worker{device, {.socket_id = SOCKET_ID_ANY}};
    Pd pd{device};
    Mr mr{pd, memory, RDMADEV_ACCESS_LOCAL_WRITE};
    PoolRegistration registration;
    Ah ah{worker, pd, {.gid = device.info().gid}};
    Cq cq{worker, 256};
    Srq srq;
    Qp qp;
    ibv_qp_ex *direct_qp;
    ibv_ah *direct_ah;
    ibv_cq_ex *direct_cq;
};

/// What the two loops have in common.
template <Work W> class Loop {
public:
    explicit Loop(Bench &bench)
        : bench_(bench), base_(reinterpret_cast<uintptr_t>(bench.memory.data())),
          lkey_(bench.mr.lkey())
    {}

protected:
    static constexpr bool kMbufs = W.data == Data::mbuf;

    [[nodiscard]] uint64_t buffer(uint32_t place) const { return base_ + place * kLength; }
    static uint64_t target(uint32_t place) { return kRemoteAddr + place * kLength; }

    void take_mbufs()
    {
        if constexpr (kMbufs) {
            expect(rte_pktmbuf_alloc_bulk(bench_.pool, mbufs_.data(), kBurst) == 0, "no mbufs");
        }
    }

    rte_mbuf *filled(uint32_t place)
    {
        rte_mbuf *mbuf = mbufs_[place];
        if constexpr (!W.receives()) {
            mbuf->pkt_len = mbuf->data_len = kLength;
        }
        return mbuf;
    }

    Bench &bench_;
    uint64_t base_;
    uint32_t lkey_;
    std::array<rte_mbuf *, kBurst> mbufs_{};
};

template <Work W> class ThroughRdmadev : public Loop<W> {
public:
    explicit ThroughRdmadev(Bench &bench) : Loop<W>(bench)
    {
        for (uint32_t i = 0; i < kBurst; ++i) {
            if constexpr (!Loop<W>::kMbufs) {
                sges_[i].lkey = this->lkey_;
                wrs_[i].num_sge = 1;
                wrs_[i].sg_list = &sges_[i];
            }
            if constexpr (!W.receives()) {
                wrs_[i].opcode = static_cast<rdmadev_wr_opcode>(W.opcode());
                wrs_[i].flags = static_cast<uint16_t>(W.flags(i));
                wrs_[i].rkey = kRemoteKey;
            }
            if constexpr (W.verb == Verb::datagram) {
                wrs_[i].ud = {bench.ah, kRemoteQp, RDMADEV_DEFAULT_QKEY};
            }
        }
    }

    /// Returns the sum of the completions' cookies and received lengths.
    uint64_t burst()
    {
        Bench &bench = this->bench_;
        this->take_mbufs();
        for (uint32_t i = 0; i < kBurst; ++i) {
            if constexpr (Loop<W>::kMbufs) {
                wrs_[i].mbuf = this->filled(i);
            } else {
                wrs_[i].wr_id = i;
                sges_[i].addr = this->buffer(i);
                sges_[i].length = kLength;
            }
            if constexpr (W.one_sided()) {
                wrs_[i].remote_addr = this->target(i);
            }
        }
        if constexpr (W.verb == Verb::shared_receive) {
            expect(bench.srq.post(wrs_) == kBurst, "rdmadev refused a request");
        } else {
            expect(bench.qp.post(wrs_) == kBurst, "rdmadev refused a request");
        }
        bench.worker.poll();
        expect(bench.cq.poll(wcs_).size() == W.completions(), "rdmadev lost a completion");

        uint64_t sum = 0;
        for (uint32_t i = 0; i < W.completions(); ++i) {
            expect(wcs_[i].status == RDMADEV_WC_SUCCESS, "a request failed");
            sum += (Loop<W>::kMbufs ? 0 : wcs_[i].wr_id) + (W.receives() ? wcs_[i].byte_len : 0);
            if constexpr (Loop<W>::kMbufs && W.receives()) {
                this->mbufs_[i] = wcs_[i].mbuf;
            }
        }
        if constexpr (Loop<W>::kMbufs && W.receives()) {
            rte_pktmbuf_free_bulk(this->mbufs_.data(), kBurst);
        }
        return sum;
    }

private:
    std::array<std::conditional_t<W.receives(), rdmadev_recv_wr, rdmadev_send_wr>, kBurst> wrs_{};
    std::array<rdmadev_sge, kBurst> sges_{};
    std::array<rdmadev_wc, kBurst> wcs_{};
};

template <Work W, bool Extended> class Direct : public Loop<W> {
public:
    explicit Direct(Bench &bench) : Loop<W>(bench)
    {
        for (uint32_t i = 0; i < kBurst; ++i) {
            sges_[i].lkey = this->lkey_;
            wrs_[i].next = i + 1 < kBurst ? &wrs_[i + 1] : nullptr;
            wrs_[i].num_sge = 1;
            wrs_[i].sg_list = &sges_[i];
            if constexpr (!W.receives()) {
                wrs_[i].opcode = W.opcode();
                wrs_[i].send_flags = W.flags(i);
                wrs_[i].wr.rdma.rkey = kRemoteKey;
            }
            if constexpr (W.verb == Verb::datagram) {
                wrs_[i].wr.ud = {bench.direct_ah, kRemoteQp, RDMADEV_DEFAULT_QKEY};
            }
        }
    }

    uint64_t burst()
    {
        this->take_mbufs();
        if constexpr (Extended && !W.receives()) {
            post_by_calls();
        } else {
            post_list();
        }
        const uint64_t sum = Extended ? poll_by_calls() : poll_array();
        if constexpr (Loop<W>::kMbufs) {
            rte_pktmbuf_free_bulk(this->mbufs_.data(), kBurst);
        }
        return sum;
    }

private:
    using Wr = std::conditional_t<W.receives(), ibv_recv_wr, ibv_send_wr>;

    struct Item {
        uint64_t cookie;
        uint64_t addr;
        uint32_t length;
    };

    Item item(uint32_t place)
    {
        if constexpr (Loop<W>::kMbufs) {
            const rte_mbuf *mbuf = this->filled(place);
            return {reinterpret_cast<uintptr_t>(mbuf), rte_pktmbuf_mtod(mbuf, uintptr_t),
                    W.receives() ? rte_pktmbuf_tailroom(mbuf) : mbuf->data_len};
        }
        return {place, this->buffer(place), kLength};
    }

    void post_list()
    {
        for (uint32_t i = 0; i < kBurst; ++i) {
            const Item next = item(i);
            wrs_[i].wr_id = next.cookie;
            sges_[i].addr = next.addr;
            sges_[i].length = next.length;
            if constexpr (W.one_sided()) {
                wrs_[i].wr.rdma.remote_addr = this->target(i);
            }
        }
        ibv_qp *qp = &this->bench_.direct_qp->qp_base;
        Wr *bad = nullptr;
        if constexpr (W.verb == Verb::shared_receive) {
            expect(ibv_post_srq_recv(qp->srq, wrs_.data(), &bad) == 0, "a list was refused");
        } else if constexpr (W.receives()) {
            expect(ibv_post_recv(qp, wrs_.data(), &bad) == 0, "a list was refused");
        } else {
            expect(ibv_post_send(qp, wrs_.data(), &bad) == 0, "a list was refused");
        }
    }

    void post_by_calls()
    {
        ibv_qp_ex *qp = this->bench_.direct_qp;
        ibv_wr_start(qp);
        for (uint32_t i = 0; i < kBurst; ++i) {
            const Item next = item(i);
            qp->wr_id = next.cookie;
            qp->wr_flags = W.flags(i);
            if constexpr (W.verb == Verb::write) {
                ibv_wr_rdma_write(qp, kRemoteKey, this->target(i));
            } else if constexpr (W.verb == Verb::read) {
                ibv_wr_rdma_read(qp, kRemoteKey, this->target(i));
            } else {
                ibv_wr_send(qp);
            }
            if constexpr (W.verb == Verb::datagram) {
                ibv_wr_set_ud_addr(qp, this->bench_.direct_ah, kRemoteQp, RDMADEV_DEFAULT_QKEY);
            }
            if constexpr (W.data == Data::inlined) {
                ibv_wr_set_inline_data(qp, reinterpret_cast<void *>(next.addr), next.length);
            } else {
                ibv_wr_set_sge(qp, this->lkey_, next.addr, next.length);
            }
        }
        expect(ibv_wr_complete(qp) == 0, "a batch was refused");
    }

    uint64_t use(uint32_t place, ibv_wc_status status, uint64_t cookie, uint32_t received)
    {
        expect(status == IBV_WC_SUCCESS, "a request failed");
        if constexpr (Loop<W>::kMbufs && W.signal == Signal::each) {
            this->mbufs_[place] = reinterpret_cast<rte_mbuf *>(cookie);
        }
        if constexpr (Loop<W>::kMbufs && W.receives()) {
            rte_mbuf *mbuf = this->mbufs_[place];
            mbuf->pkt_len = mbuf->data_len = static_cast<uint16_t>(received);
        }
        return (Loop<W>::kMbufs ? 0 : cookie) + received;
    }

    uint64_t poll_array()
    {
        ibv_cq *cq = ibv_cq_ex_to_cq(this->bench_.direct_cq);
        expect(ibv_poll_cq(cq, kBurst, wcs_.data()) == W.completions(), "a completion is lost");
        uint64_t sum = 0;
        for (uint32_t i = 0; i < W.completions(); ++i) {
            sum += use(i, wcs_[i].status, wcs_[i].wr_id, W.receives() ? wcs_[i].byte_len : 0);
        }
        return sum;
    }

    uint64_t poll_by_calls()
    {
        ibv_cq_ex *cq = this->bench_.direct_cq;
        ibv_poll_cq_attr attr{};
        expect(ibv_start_poll(cq, &attr) == 0, "a completion is lost");
        uint64_t sum = 0;
        uint32_t taken = 0;
        do {
            sum += use(taken, cq->status, cq->wr_id, W.receives() ? ibv_wc_read_byte_len(cq) : 0);
        } while (++taken < kBurst && ibv_next_poll(cq) == 0);
        ibv_end_poll(cq);
        return sum;
    }

    std::array<Wr, kBurst> wrs_{};
    std::array<ibv_sge, kBurst> sges_{};
    std::array<ibv_wc, kBurst> wcs_{};
};

/// A dump's name is "LOOP|REQUESTS|ROW".
[[gnu::noinline]] void count(auto &&loop, Work work, const char *kind, const std::string &row)
{
    const std::string name = fmt::format("{}|{}|{}", kind, kBursts * kBurst, row);
    uint64_t sum = loop.burst(); // Binds symbols, and fills the pool's cache.
    CALLGRIND_ZERO_STATS;
    for (uint32_t i = 0; i < kBursts; ++i) {
        sum += loop.burst();
    }
    CALLGRIND_DUMP_STATS_AT(name.c_str());

    const uint32_t cookies = work.signal == Signal::each ? kBurst * (kBurst - 1) / 2 : kBurst - 1;
    const uint64_t each =
        (work.data == Data::mbuf ? 0 : cookies) + (work.receives() ? kBurst * kLength : 0);
    expect(sum == each * (kBursts + 1), "the completions are not those of the requests");
}

std::vector<provider::Profile> one_device(bool extended)
{
    return {extended ? provider::like_mlx5() : provider::Profile{}};
}

template <Work W, bool Extended> void compare(rte_mempool *pool, const char *name)
{
    provider::Provider nic(one_device(Extended));
    provider::make_idle(nic);
    Bench bench(nic, pool, W);
    const std::string row = fmt::format("{}|{}|{}", Extended ? "extended" : "classic", name,
                                        W.signal == Signal::each ? "each" : "1 in 32");
    count(Direct<W, Extended>(bench), W, "direct", row);
    count(ThroughRdmadev<W>(bench), W, "rdmadev", row);
    expect(rte_mempool_full(pool) != 0, "an mbuf was not freed");
}

template <bool Extended> void compare_all(rte_mempool *pool)
{
    compare<Work{Verb::write}, Extended>(pool, "WRITE");
    compare<Work{Verb::write, Signal::last}, Extended>(pool, "WRITE");
    compare<Work{Verb::send}, Extended>(pool, "SEND");
    compare<Work{Verb::send, Signal::last}, Extended>(pool, "SEND");
    compare<Work{Verb::read}, Extended>(pool, "READ");
    compare<Work{Verb::read, Signal::last}, Extended>(pool, "READ");
    compare<Work{Verb::receive}, Extended>(pool, "receive");
    compare<Work{Verb::shared_receive}, Extended>(pool, "SRQ receive");
    compare<Work{Verb::send, Signal::each, Data::inlined}, Extended>(pool, "inline SEND");
    compare<Work{Verb::send, Signal::last, Data::inlined}, Extended>(pool, "inline SEND");
    compare<Work{Verb::datagram}, Extended>(pool, "UD SEND");
    compare<Work{Verb::datagram, Signal::last}, Extended>(pool, "UD SEND");
    compare<Work{Verb::send, Signal::each, Data::mbuf}, Extended>(pool, "mbuf SEND");
    compare<Work{Verb::send, Signal::last, Data::mbuf}, Extended>(pool, "mbuf SEND");
    compare<Work{Verb::receive, Signal::each, Data::mbuf}, Extended>(pool, "mbuf receive");
}

} // namespace
} // namespace rdmadev::test

int main(int /*argc*/, char **argv)
{
    using namespace rdmadev; // NOLINT(google-build-using-namespace)
    try {
        const app::Eal eal(argv[0], app::Eal::standalone_options({.memory_mib = 64}));
        const app::Mempool pool{
            rte_pktmbuf_pool_create("cost", 511, 128, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY)};
        test::expect(pool != nullptr, "cannot create a pool");
        CALLGRIND_START_INSTRUMENTATION;
        test::compare_all<false>(pool.get());
        test::compare_all<true>(pool.get());
        CALLGRIND_STOP_INSTRUMENTATION;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}

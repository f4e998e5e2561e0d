// SPDX-License-Identifier: BSD-3-Clause
#include "pools.hpp"

#include "pattern.hpp"

#include <gtest/gtest.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include <atomic>
#include <stdexcept>
#include <unordered_map>

namespace rdmadev::test {

/// Stands between a pool and its driver. Counting alone would let a double free hide a leak.
class PoolGuard::Ledger {
public:
    explicit Ledger(rte_mempool *pool)
        : pool_(pool), driver_index_(pool->ops_index), driver_(rte_mempool_get_ops(driver_index_))
    {
        if (rte_mempool_full(pool) == 0) {
            throw std::invalid_argument("a pool must be full when its guard starts");
        }
        for (unsigned lcore = 0; pool->cache_size != 0 && lcore < RTE_MAX_LCORE; ++lcore) {
            auto *cache = rte_mempool_default_cache(pool, lcore);
            rte_mempool_cache_flush(cache, pool);
            cache->size = 0;
            cache->flushthresh = 0;
        }
        pool->pool_config = this;
        rte_mempool_obj_iter(pool, enrol, this);
        pool->ops_index = own_index();
    }

    Ledger(const Ledger &) = delete;
    Ledger &operator=(const Ledger &) = delete;

    ~Ledger()
    {
        unsigned leaked = 0;
        for (const auto &[mbuf, taken] : taken_) {
            leaked += taken.load(std::memory_order_acquire) ? 1 : 0;
            set_poison(mbuf, false);
        }
        pool_->ops_index = driver_index_;
        pool_->pool_config = nullptr;
        EXPECT_EQ(leaked, 0U) << "mbufs are not back in pool " << pool_->name;
        EXPECT_EQ(double_frees_.load(std::memory_order_relaxed), 0U)
            << "mbufs were freed twice into pool " << pool_->name;
    }

private:
    static Ledger &of(const rte_mempool *pool) { return *static_cast<Ledger *>(pool->pool_config); }

    static int own_index()
    {
        static const rte_mempool_ops ops{
            .name = "guard",
            .alloc = [](rte_mempool *) { return -ENOTSUP; },
            .enqueue = put,
            .dequeue = get,
            .get_count = [](const rte_mempool *pool) { return of(pool).driver_->get_count(pool); },
        };
        static const int index = rte_mempool_register_ops(&ops);
        return index;
    }

    static void enrol(rte_mempool * /*pool*/, void *self, void *mbuf, unsigned /*index*/)
    {
        static_cast<Ledger *>(self)->taken_.try_emplace(mbuf, false);
        set_poison(mbuf, true);
    }

    /// Peers may reach external buffers at any time, so those are left alone.
    static void set_poison([[maybe_unused]] const void *object, [[maybe_unused]] bool poisoned)
    {
#ifdef __SANITIZE_ADDRESS__
        const auto *mbuf = static_cast<const rte_mbuf *>(object);
        if (RTE_MBUF_DIRECT(mbuf)) {
            (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(mbuf->buf_addr,
                                                                                     mbuf->buf_len);
        }
#endif
    }

    // The release here and the acquire in get() also show ThreadSanitizer the hand-over, which it
    // cannot see inside DPDK's driver.
    static int put(rte_mempool *pool, void *const *mbufs, unsigned count)
    {
        auto &self = of(pool);
        for (void *mbuf : std::span(mbufs, count)) {
            set_poison(mbuf, true);
            if (self.taken_.at(mbuf).exchange(false, std::memory_order_release)) {
                self.driver_->enqueue(pool, &mbuf, 1);
            } else {
                self.double_frees_.fetch_add(1, std::memory_order_relaxed);
            }
        }
        return 0;
    }

    static int get(rte_mempool *pool, void **mbufs, unsigned count)
    {
        auto &self = of(pool);
        const int result = self.driver_->dequeue(pool, mbufs, count);
        for (void *mbuf : std::span(mbufs, result == 0 ? count : 0)) {
            self.taken_.at(mbuf).exchange(true, std::memory_order_acquire);
            set_poison(mbuf, false);
        }
        return result;
    }

    rte_mempool *pool_;
    int driver_index_;
    const rte_mempool_ops *driver_;
    std::unordered_map<const void *, std::atomic<bool>> taken_;
    std::atomic<unsigned> double_frees_{0};
};

PoolGuard::PoolGuard(rte_mempool *pool) : ledger_(std::make_unique<Ledger>(pool)) {}

PoolGuard::~PoolGuard() = default;

namespace {

app::Mempool create_pool(unsigned count, uint16_t room)
{
    app::Mempool pool{rte_pktmbuf_pool_create(unique_name().c_str(), count, 0, 0,
                                              RTE_PKTMBUF_HEADROOM + room, SOCKET_ID_ANY)};
    if (!pool) {
        throw std::runtime_error(std::string("cannot create a pool: ") + rte_strerror(rte_errno));
    }
    return pool;
}

} // namespace

GuardedPool::GuardedPool(unsigned count, uint16_t room)
    : pool_(create_pool(count, room)), guard_(pool_.get())
{}

std::string unique_name()
{
    static std::atomic<unsigned> serial{0};
    return "test" + std::to_string(serial.fetch_add(1, std::memory_order_relaxed));
}

void MbufDeleter::operator()(rte_mbuf *mbuf) const noexcept
{
    rte_pktmbuf_free(mbuf);
}

Mbuf make_chain(rte_mempool *pool, std::initializer_list<uint16_t> lengths, uint64_t seed)
{
    Mbuf head;
    for (const uint16_t length : lengths) {
        Mbuf segment{rte_pktmbuf_alloc(pool)};
        if (!segment || rte_pktmbuf_append(segment.get(), length) == nullptr) {
            throw std::runtime_error("the pool has no mbuf with that much room");
        }
        fill_pattern(data_of(segment.get()), seed, head ? head->pkt_len : 0);
        if (head) {
            rte_pktmbuf_chain(head.get(), segment.release());
        } else {
            head = std::move(segment);
        }
    }
    return head;
}

std::span<std::byte> data_of(const rte_mbuf *segment)
{
    return {rte_pktmbuf_mtod(segment, std::byte *), segment->data_len};
}

std::vector<std::byte> contents(const rte_mbuf *chain)
{
    if (chain == nullptr) {
        throw std::invalid_argument("there is no mbuf");
    }
    std::vector<std::byte> bytes;
    unsigned segments = 0;
    for (const auto *segment = chain; segment != nullptr; segment = segment->next) {
        const auto data = data_of(segment);
        bytes.insert(bytes.end(), data.begin(), data.end());
        ++segments;
    }
    EXPECT_EQ(chain->pkt_len, bytes.size());
    EXPECT_EQ(chain->nb_segs, segments);
    return bytes;
}

} // namespace rdmadev::test

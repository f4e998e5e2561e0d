// SPDX-License-Identifier: BSD-3-Clause

// Fetches blocks into mbuf chains as a storage target does. One burst holds the whole exchange:
//
//     REG_MR      presents the chain as one region, under a fresh key
//     RDMA_READ   reads into that region
//     LOCAL_INV   revokes the key. Without its fence it would do so before the data had landed.
//
// It needs no root, hugepages or NIC:
//
//     c++ -std=c++20 fastreg.cpp $(pkg-config --cflags --libs rdmadev) -o fastreg && ./fastreg
//
// Given a device string, such as shm, it runs on that instead, if that has fast registration.

#include <rdmadev.hpp>

#include <rte_ethdev.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

namespace {

constexpr uint32_t kBlocks = 8;
constexpr uint32_t kSegments = 4;
constexpr uint16_t kSegmentSize = 1500;
constexpr uint32_t kBlockSize = kSegments * kSegmentSize;

using Mempool = std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)>;
using Chain = std::unique_ptr<rte_mbuf, decltype(&rte_pktmbuf_free)>;

void check_dpdk(int result, const std::string &action)
{
    if (result < 0) {
        throw std::runtime_error("cannot " + action + ": " + rte_strerror(-result));
    }
}

Chain allocate_chain(rte_mempool *pool)
{
    std::array<rte_mbuf *, kSegments> segments{};
    check_dpdk(rte_pktmbuf_alloc_bulk(pool, segments.data(), kSegments), "allocate mbufs");
    Chain chain{segments[0], rte_pktmbuf_free};
    for (rte_mbuf *segment : segments) {
        rte_pktmbuf_append(segment, kSegmentSize);
        if (segment != chain.get()) {
            check_dpdk(rte_pktmbuf_chain(chain.get(), segment), "chain mbufs");
        }
    }
    return chain;
}

/// Posts the three requests that fill @p chain from the peer's memory.
void post_fetch(rdmadev::Qp &qp, rdmadev::FastReg &region, const rte_mbuf *chain,
                uint64_t remote_addr, uint32_t rkey)
{
    const rdmadev_reg_info registration{.region = region,
                                        .key = region.next_key(),
                                        .access = RDMADEV_ACCESS_LOCAL_WRITE,
                                        .iova = 0,
                                        .chain = chain};
    const rdmadev_sge whole{.addr = 0, .length = chain->pkt_len, .lkey = registration.key};
    // Only the last is signalled. A request that fails completes anyway, and comes first.
    const std::array<rdmadev_send_wr, 3> burst{{
        {.opcode = RDMADEV_WR_REG_MR, .reg = &registration},
        {.opcode = RDMADEV_WR_RDMA_READ,
         .num_sge = 1,
         .sg_list = &whole,
         .remote_addr = remote_addr,
         .rkey = rkey},
        {.opcode = RDMADEV_WR_LOCAL_INV,
         .flags = RDMADEV_SEND_FENCE | RDMADEV_SEND_SIGNALED,
         .invalidate_rkey = registration.key},
    }};
    if (qp.post(burst) != burst.size()) {
        throw std::runtime_error(rdmadev_last_error());
    }
}

/// This ends even if the peer is gone, since the request then completes as failed.
void await_success(rdmadev::Worker &worker, rdmadev::Cq &cq)
{
    rdmadev_wc wc{};
    while (cq.poll({&wc, 1}).empty()) {
        worker.poll();
    }
    if (wc.status != RDMADEV_WC_SUCCESS) {
        throw std::runtime_error(std::string{rdmadev_wc_opcode_name(wc.opcode)} +
                                 " failed: " + rdmadev_wc_status_advice(wc.status));
    }
}

bool holds(const rte_mbuf *chain, std::span<const std::byte> expected)
{
    std::array<std::byte, kBlockSize> copy{};
    const void *const data = rte_pktmbuf_read(chain, 0, kBlockSize, copy.data());
    return std::ranges::equal(std::span{static_cast<const std::byte *>(data), kBlockSize},
                              expected);
}

void fetch_blocks(const rdmadev::Device &device, rte_mempool *pool)
{
    std::vector<uint32_t> numbers(kBlocks * kBlockSize / sizeof(uint32_t));
    std::iota(numbers.begin(), numbers.end(), 1);
    const std::span<std::byte> store = std::as_writable_bytes(std::span{numbers});

    // Each handle comes after those that it needs, so they are destroyed in the right order.
    rdmadev::Worker worker{device, {.packet_pool = pool, .socket_id = SOCKET_ID_ANY}};
    const rdmadev::Pd pd{device};
    const rdmadev::PoolRegistration mbufs{pd, pool, RDMADEV_ACCESS_LOCAL_WRITE};
    const rdmadev::Mr store_mr{pd, store, RDMADEV_ACCESS_REMOTE_READ};
    rdmadev::FastReg region{worker, pd, kSegments};
    rdmadev::Cq cq{worker, 16};
    const rdmadev_qp_init_attr attr{
        .pd = pd, .send_cq = cq, .recv_cq = cq, .cap = {.max_send_sge = kSegments}};
    rdmadev::Qp reader{worker, attr};
    rdmadev::Qp holder{worker, attr};

    const rdmadev_endpoint reader_end = reader.endpoint();
    const rdmadev_endpoint holder_end = holder.endpoint();
    reader.connect(reader_end, holder_end);
    holder.connect(holder_end, reader_end);

    for (uint32_t block = 0; block < kBlocks; ++block) {
        const auto source = store.subspan(block * kBlockSize, kBlockSize);
        const Chain chain = allocate_chain(pool);
        post_fetch(reader, region, chain.get(), store_mr.sge(source).addr, store_mr.rkey());
        await_success(worker, cq);
        if (!holds(chain.get(), source)) {
            throw std::runtime_error("block " + std::to_string(block) + " arrived damaged");
        }
        std::printf("block %u: read %u bytes into %u mbufs, data intact\n", block, chain->pkt_len,
                    chain->nb_segs);
    }
}

void start_port(uint16_t port, rte_mempool *pool)
{
    const rte_eth_conf conf{};
    const auto any_socket = static_cast<unsigned>(SOCKET_ID_ANY);
    check_dpdk(rte_eth_dev_configure(port, 1, 1, &conf), "configure the port");
    check_dpdk(rte_eth_rx_queue_setup(port, 0, 512, any_socket, nullptr, pool), "set up RX");
    check_dpdk(rte_eth_tx_queue_setup(port, 0, 512, any_socket, nullptr), "set up TX");
    check_dpdk(rte_eth_dev_start(port), "start the port");
}

/// EAL, the pool and the port are the application's. This port receives what it transmits.
void run(const char *spec)
{
    std::vector<std::string> options{"fastreg",
                                     "--no-pci",
                                     "--no-huge",
                                     "--no-shconf",
                                     "--no-telemetry",
                                     "--vdev=net_ring0",
                                     "--log-level=lib.eal:warning"};
    std::vector<char *> argv(options.size());
    std::ranges::transform(options, argv.begin(),
                           [](std::string &option) { return option.data(); });
    check_dpdk(rte_eal_init(static_cast<int>(argv.size()), argv.data()) < 0 ? -rte_errno : 0,
               "start EAL");

    Mempool pool{
        rte_pktmbuf_pool_create("mbufs", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY),
        rte_mempool_free};
    check_dpdk(pool ? 0 : -rte_errno, "create a pool");
    rdmadev::Device device{spec};
    const rdmadev_device_info &info = device.info();
    if ((info.capabilities & RDMADEV_CAP_FASTREG) == 0) {
        throw std::runtime_error(std::string{info.name} +
                                 " has no fast registration, which is what this example shows");
    }
    const int port = info.port_id;
    if (port >= 0) {
        start_port(static_cast<uint16_t>(port), pool.get());
    }

    fetch_blocks(device, pool.get());

    device.reset();
    if (port >= 0) {
        check_dpdk(rte_eth_dev_stop(static_cast<uint16_t>(port)), "stop the port");
    }
    pool.reset();
    check_dpdk(rte_eal_cleanup(), "stop EAL");
}

} // namespace

int main(int argc, char **argv)
{
    try {
        run(argc > 1 ? argv[1] : "roce,port=0,ip=192.0.2.1/24,loopback=port");
        return EXIT_SUCCESS;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "fastreg: %s\n", error.what());
        return EXIT_FAILURE;
    }
}

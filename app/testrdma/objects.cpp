// SPDX-License-Identifier: BSD-3-Clause
#include "objects.hpp"

#include "devices.hpp"
#include "network.hpp"
#include "text.hpp"

#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace testrdma {
namespace {

using rdmadev::check;
using rdmadev::app::format_size;

/// The library's messages name the mempool, so it gets the user's name where that will do. Those
/// names are global and short, and DPDK takes NAME_0, NAME_1 and so on for each pool's memory.
std::string mempool_name(const std::string &name)
{
    constexpr size_t kStem = 16;
    static unsigned serial = 0;
    const bool like_memory = name[name.find_last_not_of("0123456789")] == '_';
    if (name.size() < RTE_MEMPOOL_NAMESIZE && !like_memory &&
        rte_mempool_lookup(name.c_str()) == nullptr) {
        return name;
    }
    return fmt::format("{}~{}", name.substr(0, kStem), serial++);
}

std::string format_queue(uint16_t queue)
{
    return queue == RDMADEV_NO_QUEUE ? "none" : std::to_string(queue);
}

/// In the form that `post` takes for a peer's memory.
std::string format_extent(const Extent &extent)
{
    return fmt::format("{} bytes at {:#x}@{:#x}", format_size(extent.length), extent.addr,
                       extent.rkey);
}

/// Lines that name them, each after a newline and @p label. None if there are none.
std::string format_capabilities(std::string_view label, uint32_t capabilities)
{
    constexpr size_t kWidth = 62;
    std::string text;
    for (uint32_t bit = 1; bit != 0; bit <<= 1U) {
        const char *const name = rdmadev_capability_name(static_cast<rdmadev_capability>(bit));
        if (name == nullptr || (capabilities & bit) == 0) {
            continue;
        }
        if (text.empty() || text.size() - text.rfind('\n') + std::strlen(name) > kWidth) {
            text += fmt::format("\n{:<7}", label);
        }
        text += fmt::format(" {}", name);
    }
    return text;
}

const char *format_backing(Backing backing)
{
    return backing == Backing::kMapped ? ", mapped" : "";
}

rdmadev::Pool make_mempool(const std::string &name, uint32_t count, uint16_t data_size,
                           Backing backing)
{
    const std::string own_name = mempool_name(name);
    const auto room = static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + data_size);
    if (backing == Backing::kMapped) {
        return rdmadev::Pool::shared(own_name.c_str(), count, 0, 0, room, SOCKET_ID_ANY);
    }
    return {own_name.c_str(), count, 0, 0, room, SOCKET_ID_ANY};
}

} // namespace

std::string_view kind_name(Kind kind)
{
    static constexpr std::array kNames{"device",  "worker", "pd", "cq",  "pool", "mr",      "mbuf",
                                       "fastreg", "window", "ah", "srq", "qp",   "listener"};
    return kNames.at(static_cast<size_t>(kind));
}

const std::vector<Choice> &access_choices()
{
    static const std::vector<Choice> choices{
        {"none", 0},
        {"local-write", RDMADEV_ACCESS_LOCAL_WRITE},
        {"write", RDMADEV_ACCESS_REMOTE_WRITE},
        {"read", RDMADEV_ACCESS_REMOTE_READ},
        {"atomic", RDMADEV_ACCESS_REMOTE_ATOMIC},
        {"bind", RDMADEV_ACCESS_MW_BIND},
        {"zero-based", RDMADEV_ACCESS_ZERO_BASED},
    };
    return choices;
}

std::string format_access(uint32_t access)
{
    Words words;
    for (const auto &[word, flag] : access_choices()) {
        if ((access & flag) != 0 || access == flag) {
            words.push_back(word);
        }
    }
    return join(words, ",");
}

std::string format_gid(const rdmadev_gid &gid)
{
    char text[RDMADEV_GID_STRLEN];
    return rdmadev_gid_format(&gid, text);
}

std::string format_mac(std::span<const uint8_t, 6> mac)
{
    return fmt::format("{:02x}:{:02x}:{:02x}:{:02x}:{:02x}:{:02x}", mac[0], mac[1], mac[2], mac[3],
                       mac[4], mac[5]);
}

Object::Object(Kind own_kind, std::vector<const Object *> used)
    : kind(own_kind), uses(std::move(used))
{
    std::erase(uses, nullptr);
}

std::string Object::parents() const
{
    Words names;
    for (const Object *used : uses) {
        if (names.empty() || names.back() != used->name) {
            names.push_back(used->name);
        }
    }
    return "on " + join(names, ", ");
}

Extent Object::extent() const
{
    fail("{} is a {}, which has no address", name, kind_name(kind));
}

std::vector<std::span<std::byte>> Object::segments()
{
    fail("{} is a {}, which holds no bytes", name, kind_name(kind));
}

bool Device::has_port() const
{
    return rdmadev::app::has_port(handle.info());
}

bool Device::is_nic() const
{
    return rdmadev::app::is_nic(handle.info());
}

std::string Device::describe() const
{
    const auto &info = handle.info();
    const char *const engine = info.service_engine ? ", service engine" : ", inline engine";
    const std::string nic = is_nic() ? fmt::format(" on {}", info.name) : "";
    return fmt::format(
        "{}{}, address {}{}\nmtu {}{}, link {}\n"
        "limits: {} workers, {} QPs, {} keys, message {}\n"
        "        cq size {}, depth {}, {} sges ({} in a read), inline {}, {} reads{}{}",
        info.driver, has_port() ? fmt::format(" on port {}", info.port_id) : nic,
        format_gid(info.gid), has_port() ? ", mac " + format_mac(info.mac) : "", info.mtu,
        is_nic() ? "" : engine, rdmadev_link_is_up(handle) ? "up" : "down", info.max_workers,
        format_size(info.max_qps), format_size(info.max_keys), format_size(info.max_message_size),
        format_size(info.max_cq_size), format_size(info.max_wr), info.max_sge, info.max_read_sge,
        info.max_inline_data, info.max_rd_atomic, format_capabilities("has:", info.capabilities),
        format_capabilities("lacks:", ~info.capabilities));
}

Worker::Worker(Device &owner, rte_mempool *packet_pool, Queues own_queues)
    : Owner({owner.handle,
             {.packet_pool = packet_pool,
              .rx_queue = own_queues.fed ? uint16_t{RDMADEV_NO_QUEUE} : own_queues.rx,
              .tx_queue = own_queues.tx,
              .socket_id = SOCKET_ID_ANY}},
            {&owner}),
      device(owner), queues(own_queues)
{}

std::string Worker::describe() const
{
    if (!device.has_port()) {
        return parents() + (paused ? ", paused" : "");
    }
    return fmt::format("{}, {}, dropping {:g}% of tx and {:g}% of rx\nrx-queue {}, tx-queue {}{}",
                       parents(), paused ? "paused" : "running", loss.tx * 100, loss.rx * 100,
                       format_queue(queues.rx), format_queue(queues.tx),
                       queues.fed ? fmt::format(", fed, {} frames left", frames_left) : "");
}

uint32_t Worker::step()
{
    constexpr size_t kMostFrames = 1024;
    if (!queues.fed) {
        return handle.poll();
    }
    std::array<rte_mbuf *, 32> burst;
    const uint16_t received = rte_eth_rx_burst(static_cast<uint16_t>(device.handle.info().port_id),
                                               queues.rx, burst.data(), burst.size());
    if (received == 0) {
        return handle.poll(); // Unlike feeding, this tells whether it had anything to do.
    }
    for (rte_mbuf *frame : handle.feed(std::span{burst}.first(received))) {
        if (frames.size() == kMostFrames) {
            frames.pop_front();
        }
        FrameSummary summary = summarise(*frame);
        frames.push_back({std::move(summary.kind), name, std::move(summary.text)});
        ++frames_left;
        rte_pktmbuf_free(frame);
    }
    return received;
}

std::string Pd::describe() const
{
    return parents();
}

std::string Cq::describe() const
{
    return fmt::format("{}, size {}", parents(), handle.size());
}

Pool::Pool(const std::string &own_name, Pd &domain, uint32_t count, uint16_t data_size,
           uint32_t rights, Backing own_backing)
    : Owner(make_mempool(own_name, count, data_size, own_backing), {&domain}), pd(domain),
      access(rights), backing(own_backing)
{
    check(rdmadev_pool_register(pd.handle, handle, access));
}

Pool::~Pool()
{
    if (handle.get() != nullptr) {
        rdmadev_pool_unregister(pd.handle, handle);
    }
}

std::string Pool::describe() const
{
    return fmt::format("{}, {} mbufs of {} bytes, {} in use\naccess {}{}", parents(),
                       handle.get()->size, format_size(segment_size()),
                       rte_mempool_in_use_count(handle), format_access(access),
                       format_backing(backing));
}

void Pool::release()
{
    if (const unsigned out = rte_mempool_in_use_count(handle); out != 0) {
        fail("{} mbufs of {} are still posted", out, name);
    }
    check(rdmadev_pool_unregister(pd.handle, handle));
    handle.reset();
}

uint16_t Pool::segment_size() const
{
    return static_cast<uint16_t>(rte_pktmbuf_data_room_size(handle) - RTE_PKTMBUF_HEADROOM);
}

Mr::Mr(Pd &pd, size_t size, uint32_t rights, Backing own_backing)
    : Object(kKind, {&pd}), access(rights), backing(own_backing)
{
    if (backing == Backing::kMapped) {
        mapped = rdmadev::Memory{size};
        memory = mapped.bytes();
    } else {
        ordinary.resize(size);
        memory = ordinary;
    }
    handle = {pd.handle, memory, rights};
}

std::string Mr::describe() const
{
    return fmt::format("{}, {}\naccess {}{}", parents(), format_extent(extent()),
                       format_access(access), format_backing(backing));
}

Extent Mr::extent() const
{
    return {reinterpret_cast<uintptr_t>(memory.data()), memory.size(), handle.lkey(), handle.rkey(),
            handle};
}

Mbuf::Mbuf(Pool &pool, uint32_t length, uint16_t segment_size)
    : Object(kKind, {&pool}), pool_(pool), held_(nullptr, rte_pktmbuf_free)
{
    if (segment_size > pool.segment_size()) {
        fail("a segment of {} holds at most {} bytes", pool.name, pool.segment_size());
    }
    do {
        decltype(held_) segment{rte_pktmbuf_alloc(pool.handle), rte_pktmbuf_free};
        if (!segment) {
            fail("{} has too few mbufs left", pool.name);
        }
        const auto size = static_cast<uint16_t>(std::min<uint32_t>(length, segment_size));
        std::fill_n(rte_pktmbuf_append(segment.get(), size), size, 0);
        length -= size;
        if (!held_) {
            held_.swap(segment);
        } else if (rte_pktmbuf_chain(held_.get(), segment.get()) == 0) {
            static_cast<void>(segment.release()); // NOLINT(bugprone-unused-return-value)
        } else {
            fail("a chain has at most {} segments", RTE_MBUF_MAX_NB_SEGS);
        }
    } while (length != 0);
}

std::string Mbuf::describe() const
{
    if (!held_) {
        return fmt::format("{}, posted", parents());
    }
    return fmt::format("{}, {} bytes in {} segments", parents(), held_->pkt_len, held_->nb_segs);
}

Extent Mbuf::extent() const
{
    rdmadev_mr *const mr = rdmadev_mbuf_mr(pool_.pd.handle, chain());
    if (mr == nullptr) {
        fail("the data of {} lies in no registered region", name);
    }
    return {rte_pktmbuf_mtod(held_, uintptr_t), held_->data_len, rdmadev_mr_lkey(mr),
            rdmadev_mr_rkey(mr), mr};
}

std::vector<std::span<std::byte>> Mbuf::segments()
{
    std::vector<std::span<std::byte>> spans;
    for (rte_mbuf *segment = chain(); segment != nullptr; segment = segment->next) {
        spans.emplace_back(rte_pktmbuf_mtod(segment, std::byte *), segment->data_len);
    }
    return spans;
}

rte_mbuf *Mbuf::chain() const
{
    if (!held_) {
        fail("{} was posted, and is the library's unless a completion hands it back", name);
    }
    return held_.get();
}

bool Mbuf::take_back(rte_mbuf *mbuf)
{
    if (mbuf != lent_) {
        return false;
    }
    held_.reset(mbuf);
    lent_ = nullptr;
    return true;
}

FastReg::FastReg(Worker &worker, Pd &pd, uint32_t max_buffers)
    : Keyed({worker.handle, pd.handle, max_buffers}, {&worker, &pd}), buffers(max_buffers)
{}

std::string FastReg::describe() const
{
    return fmt::format("{}, up to {} buffers, {}", parents(), buffers,
                       keyed ? "last registered as " + format_extent(latest) : "never registered");
}

Window::Window(Worker &worker, Pd &pd, rdmadev_mw_type own_type)
    : Keyed({worker.handle, pd.handle, own_type}, {&worker, &pd}), type(own_type)
{}

std::string Window::describe() const
{
    return fmt::format("{}, type {}, {}", parents(), static_cast<unsigned>(type),
                       keyed ? "last bound to " + format_extent(latest) : "never bound");
}

Objects::~Objects()
{
    while (!objects_.empty()) {
        objects_.pop_back();
    }
}

Object &Objects::add(const std::string &name, std::unique_ptr<Object> object)
{
    object->name = name;
    const auto place = std::ranges::upper_bound(objects_, object->kind, {}, &Object::kind);
    return **objects_.insert(place, std::move(object));
}

void Objects::destroy(Object &object)
{
    Words users;
    for (const auto &other : objects_) {
        if (std::ranges::count(other->uses, &object) != 0) {
            users.push_back(other->name);
        }
    }
    if (!users.empty()) {
        fail("{} is in use by {}", object.name, join(users, ", "));
    }
    object.release();
    std::erase_if(objects_, [&](const auto &other) { return other.get() == &object; });
}

void Objects::destroy_all()
{
    while (!objects_.empty()) {
        destroy(*objects_.back());
    }
}

Object *Objects::find(std::string_view name) const
{
    const auto found = std::ranges::find(objects_, lower(name), &Object::name);
    return found == objects_.end() ? nullptr : found->get();
}

} // namespace testrdma

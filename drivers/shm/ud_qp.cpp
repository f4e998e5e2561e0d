// SPDX-License-Identifier: BSD-3-Clause
#include "ud_qp.hpp"

#include "kernel_clock.hpp"
#include "serving.hpp"
#include "shm_worker.hpp"
#include "starting.hpp"

#include <netinet/in.h>
#include <rte_ip.h>

namespace rdmadev::shm {
namespace {

using Grh = std::array<std::byte, RDMADEV_GRH_SIZE>;
using soft::DatagramTarget;

constexpr uint32_t kDatagramHeaders = sizeof(Record) + sizeof(Addressee) + sizeof(Label);
static_assert(kDatagramHeaders + core::kLargestMtu <= Ring::kAssuredRoom);

/// The IP header that the datagram would have had as a RoCEv2 packet.
[[gnu::noinline]] Grh grh_of(const rdmadev_gid &from, const rdmadev_gid &to, Label label,
                             uint16_t carried) noexcept
{
    const core::IpAddress source{from};
    const core::IpAddress destination{to};
    Grh grh{};
    if (source.is_ipv4() && destination.is_ipv4()) {
        rte_ipv4_hdr ip{};
        ip.version_ihl = RTE_IPV4_VHL_DEF;
        ip.type_of_service = label.traffic_class;
        ip.total_length = htons(carried + sizeof ip);
        ip.time_to_live = label.hop_limit;
        ip.next_proto_id = IPPROTO_UDP;
        ip.src_addr = soft::load<uint32_t>(source.bytes().data());
        ip.dst_addr = soft::load<uint32_t>(destination.bytes().data());
        ip.hdr_checksum = rte_ipv4_cksum(&ip);
        soft::store(&grh[grh.size() - sizeof ip], ip);
    } else {
        soft::store(grh.data(),
                    htonl(6U << 28U | static_cast<uint32_t>(label.traffic_class) << 20U |
                          static_cast<uint32_t>(label.flow_label & 0xfffffU)));
        soft::store(&grh[4], htons(carried));
        grh[6] = std::byte{IPPROTO_UDP};
        grh[7] = static_cast<std::byte>(label.hop_limit);
        soft::store(&grh[8], from);
        soft::store(&grh[8 + sizeof from], to);
    }
    return grh;
}

} // namespace

AddressHandle::AddressHandle(Worker &worker, core::Pd &pd, const rdmadev_path &path)
    : soft::AddressHandle(worker, pd), to(std::bit_cast<Addressee>(path.gid)),
      label{.hop_limit = path.hop_limit != 0 ? path.hop_limit : uint8_t{IPDEFTTL},
            .flow_label = path.flow_label & 0xfffffU,
            .traffic_class = path.traffic_class}
{
    worker.on_engine([&] { set_num(worker.handles().insert(*this)); });
}

AddressHandle::~AddressHandle()
{
    auto &engine = static_cast<Worker &>(worker());
    engine.on_engine([this, &engine] { engine.handles().erase(num()); });
}

UdQp::UdQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena)
    : QueuePair(worker, attr, arena), Timer(worker.timers()), worker_(worker)
{
    worker.on_engine([this] { set_num(worker_.add_qp(*this)); });
}

UdQp::~UdQp()
{
    shut_down([this] { worker_.remove_qp(num()); });
}

void UdQp::configure(const rdmadev_qp_attr &attr, uint32_t /*mask*/)
{
    qkey_ = attr.qkey;
    receiving_ = attr.state >= RDMADEV_QPS_RTR;
}

void UdQp::disconnect() noexcept
{
    receiving_ = false;
    cancel();
    last_outlet_.reset();
}

bool UdQp::receive(const rdmadev_gid &from, Label label, Record record,
                   const std::byte *payload) noexcept
{
    if (!receiving_) [[unlikely]] {
        return false;
    }
    constexpr size_t kUdpToIcrc = 32;
    const bool immediate = record.opcode == RDMADEV_WR_SEND_WITH_IMM;
    const auto carried = static_cast<uint16_t>(kUdpToIcrc + (immediate ? 4 : 0) +
                                               RTE_ALIGN_CEIL(uint32_t{record.size}, 4));
    const uint64_t form = uint64_t{carried} << 40U | uint64_t{label.hop_limit} << 32U |
                          uint64_t{label.traffic_class} << 24U | label.flow_label;
    if (form != last_header_.form || std::memcmp(&from, &last_header_.from, sizeof from) != 0) {
        last_header_ = {from, form, grh_of(from, worker_.device().info().gid, label, carried)};
    }
    soft::LastRegion region;
    soft::serve_datagram(
        *this,
        {last_header_.grh.data(), static_cast<uint32_t>(label.source_qp), label.qkey == qkey_},
        part_of(record, record.opcode, true, true, 0, payload), region);
    return true;
}

inline rdmadev_wc_status UdQp::check(const soft::Request &request) const noexcept
{
    if (!core::kDatagrams.has(request.opcode()) ||
        worker_.handles().find(DatagramTarget::decode(request.header()).handle) == nullptr) {
        return RDMADEV_WC_LOC_QP_OP_ERR;
    }
    return request.header().length > core::kLargestMtu ? RDMADEV_WC_LOC_LEN_ERR
                                                       : RDMADEV_WC_SUCCESS;
}

Outlet *UdQp::outlet_to(Block block) noexcept
try {
    if (!last_outlet_ || block != last_block_ || last_outlet_->is_gone()) {
        last_outlet_ = worker_.rendezvous().outlet_to(block);
        last_block_ = block;
    }
    return last_outlet_.get();
} catch (const std::exception &error) {
    worker_.device().log().write(core::LogLevel::warning, "shm: cannot reach a peer: {}",
                                 error.what());
    return nullptr;
}

rdmadev_wc_status UdQp::send_run(soft::Request &request, RingWriter &ring, uint32_t &units) noexcept
{
    RingWriter::Batch batch{ring};
    do {
        const soft::Header &header = request.header();
        const auto target = DatagramTarget::decode(header);
        std::byte *const to = batch.payload<Record, Addressee, Label>(header.length);
        if (request.control.has(RDMADEV_SEND_INLINE)) {
            request.read_inline(0, to, header.length);
        } else if (soft::SegmentCursor cursor; !memory().gather(request.segments(), cursor, 0, to,
                                                                header.length)) [[unlikely]] {
            return RDMADEV_WC_LOC_PROT_ERR;
        }
        const AddressHandle &handle = *worker_.handles().guess(target.handle);
        const Label label{target.qp_num & core::kMax24Bits,
                          handle.label.hop_limit,
                          num(),
                          target.qkey_or(qkey_),
                          handle.label.flow_label,
                          handle.label.traffic_class};
        const uint8_t flags = request.control.has(RDMADEV_SEND_SOLICITED) ? Record::kSolicited : 0;
        batch.add(header.length,
                  Record{static_cast<uint8_t>(request.opcode()), flags,
                         static_cast<uint16_t>(header.length), header.immediate},
                  handle.to, label);
        units += units_for(header.length);
        request = request.next();
    } while (units < kQuantum && batch.size() < Ring::kUsualBatch && request.control.valid() &&
             check(request) == RDMADEV_WC_SUCCESS &&
             block_of(DatagramTarget::decode(request.header()).qp_num) == last_block_ &&
             kDatagramHeaders + request.header().length <= batch.room());
    return RDMADEV_WC_SUCCESS;
}

soft::Turn UdQp::take_turn() noexcept
{
    using Ending = soft::Turn::Ending;
    soft::Request request{sends().ring(), sends().started()};
    if (request.control.valid() && state() == RDMADEV_QPS_SQD) {
        return {Ending::waiting, 0};
    }
    rdmadev_wc_status status = RDMADEV_WC_SUCCESS;
    uint32_t units = 0;
    while (status == RDMADEV_WC_SUCCESS && request.control.valid() && units < kQuantum &&
           (status = check(request)) == RDMADEV_WC_SUCCESS) {
        Outlet *outlet = outlet_to(block_of(DatagramTarget::decode(request.header()).qp_num));
        if (RingWriter *ring = outlet != nullptr
                                   ? outlet->datagrams(kDatagramHeaders + request.header().length)
                                   : nullptr) [[likely]] {
            status = send_run(request, *ring, units);
            outlet->announce_datagrams();
        } else if (outlet != nullptr && !outlet->is_stuck()) {
            break;
        } else if (!soft::buffers_are_readable(memory(), request)) {
            status = RDMADEV_WC_LOC_PROT_ERR;
        } else {
            worker_.counters().tx_unreachable.add();
            request = request.next();
            ++units;
        }
    }
    if (units != 0) {
        vain_turns_ = 0;
        sends().start_up_to(request.position);
        sends().finish_up_to(request.position);
        schedule_delivery();
    }
    if (status != RDMADEV_WC_SUCCESS) [[unlikely]] {
        fail_send(status);
        return {Ending::waiting, units};
    }
    if (!request.control.valid()) {
        return {Ending::empty, units};
    }
    return {units != 0 ? Ending::no_room : wait_for_room(), units};
}

soft::Turn::Ending UdQp::wait_for_room() noexcept
{
    constexpr uint32_t kEagerTurns = 1024;
    if (vain_turns_ < kEagerTurns) {
        ++vain_turns_;
        return soft::Turn::Ending::again;
    }
    start(soft::KernelClock::now() + std::chrono::microseconds{200});
    return soft::Turn::Ending::waiting;
}

void UdQp::examine_transport(core::Diagnosis &diagnosis)
{
    if (!sends().has_new() || state() != RDMADEV_QPS_RTS) {
        return;
    }
    if (last_outlet_ && last_outlet_->is_full()) {
        diagnosis.wait(core::Wait::tx_queue,
                       "the receiver's worker has not read the earlier datagrams");
    } else {
        worker_.blame_polling(diagnosis, "send");
    }
}

} // namespace rdmadev::shm

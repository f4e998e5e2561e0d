// SPDX-License-Identifier: BSD-3-Clause
// Every deviation from the public headers that the conformance suite allows. rxe and siw are those
// of Linux 6.12. What is said of all NICs, or of all iWARP, has been seen on those two alone.
#include "deviations.hpp"

#include "support/buffer.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>

namespace rdmadev::test {
namespace {

enum class Devices : uint8_t { nics, kernel, rxe, iwarp, siw, shm, shm_mapped, over_shm };

/// The verbs device of rdmadev-run, which has no kernel driver. The suite gives it shm.
constexpr std::string_view kPreload = "rdmadev-run";

struct Entry {
    Deviation deviation;
    Devices devices;
    const char *reason;
};

constexpr auto kEntries = std::to_array<Entry>({
    {Deviation::no_network, Devices::shm,
     "shm has no routes or neighbours, so an address that nobody has is one where nobody listens, "
     "and a UC or UD message for a peer that is not there is dropped by its sender"},
    {Deviation::never_resends, Devices::over_shm,
     "on shm a message that finds no receive waits in the ring, and its buffer is not read again"},
    {Deviation::mapped_in_turn, Devices::shm_mapped,
     "a request for mapped memory starts when all before it have finished, finishes before the "
     "next "
     "starts, and is not counted by its target"},

    {Deviation::own_pace, Devices::nics,
     "a NIC works at its own pace, so a completion is waited for and is never known to be there"},
    {Deviation::chooses_keys, Devices::nics,
     "the provider chooses keys, and may hand them out in sequence"},
    {Deviation::holds_queued_objects, Devices::nics,
     "a NIC does not notice that a window, region or address handle of a queued request has gone"},
    {Deviation::resolves_at_once, Devices::nics,
     "the kernel finds the next hop during the call that names it, which fails with EHOSTUNREACH "
     "if nobody answers"},
    {Deviation::kernel_hop_limit, Devices::kernel, "the kernel's route decides the hop limit"},
    {Deviation::fixed_uc_path, Devices::kernel,
     "the kernel refuses a new path for a UC QP in SQD, with EINVAL"},
    {Deviation::connects_while_polled, Devices::nics,
     "a client's QP goes to RTS, and its server hears so, in rdmadev_worker_poll() and not only "
     "when ESTABLISHED is taken"},
    {Deviation::kernel_path, Devices::nics,
     "the kernel's request carries no priority, and a timeout with the NIC's ACK delay added, so a "
     "server's defaults are priority 0 and a timeout at least its client's"},
    {Deviation::fixed_lookup_qkey, Devices::nics,
     "the kernel answers every lookup with the default Q_Key, so a QP with another is refused with "
     "ENOTSUP"},
    {Deviation::no_backlog, Devices::nics,
     "a client of the kernel that is turned away does not try again, so all requests wait, "
     "whatever the backlog"},
    {Deviation::rejects_unheard, Devices::nics,
     "the kernel refuses the waiting requests of a listener that goes as REJECTED, not as "
     "NO_LISTENER"},

    {Deviation::local_fault_flushes, Devices::rxe,
     "rxe flushes the whole send queue when it finds a local fault while sending, so that request "
     "and unfinished ones before it complete with WR_FLUSH_ERR"},
    {Deviation::receive_statuses, Devices::rxe,
     "rxe fails a bad or short receive with LOC_QP_OP_ERR, and its SEND with REM_OP_ERR; and the "
     "receive of a WRITE to a bad key with REM_ACCESS_ERR"},
    {Deviation::acks_bad_invalidate, Devices::rxe,
     "rxe acknowledges a SEND that invalidates a bad key, so only its receive fails, with "
     "REM_INV_REQ_ERR"},
    {Deviation::rights_before_alignment, Devices::rxe,
     "rxe checks an atomic's key before its alignment"},
    {Deviation::refuses_misaligned, Devices::rxe,
     "rxe's classic calls refuse a misaligned atomic at the post, with EINVAL"},
    {Deviation::no_qp_events, Devices::rxe,
     "rxe never raises QP_ACCESS_ERR, QP_REQ_ERR or COMM_EST"},
    {Deviation::no_sqe, Devices::rxe,
     "rxe has no SQE, so a UC or UD QP goes to ERR on a fault that the driver has not foreseen"},
    {Deviation::no_window_bounds, Devices::rxe,
     "rxe checks an access through a window against the bounds of the whole region, so a bind "
     "over a region that holds any mbuf header fails"},
    {Deviation::any_qp_invalidates, Devices::rxe,
     "rxe lets any QP invalidate a type 2 window, not only the one that bound it"},
    {Deviation::no_uc_invalidate, Devices::rxe, "rxe fails every LOCAL_INV on a UC QP"},
    {Deviation::drains_before_resending, Devices::rxe,
     "in SQD rxe takes a request that waits to be resent as not started, and holds it until RTS"},
    {Deviation::srq_uses_qps_domain, Devices::rxe,
     "rxe checks the keys of an SRQ's receive in the domain of the QP that takes it"},
    {Deviation::datagram_uses_up_receive, Devices::rxe,
     "rxe fails an SRQ's receive that is too small for a datagram, with REM_INV_REQ_ERR"},

    {Deviation::completes_when_sent, Devices::iwarp,
     "on iWARP a SEND or WRITE completes once TCP has it, so it may not have landed, and succeeds "
     "even if the peer then refuses it"},
    {Deviation::fault_ends_connection, Devices::iwarp,
     "on iWARP a QP that fails or is drained closes its TCP connection, so its peer fails too and "
     "both hear DISCONNECTED"},
    {Deviation::no_transport_attributes, Devices::iwarp,
     "iWARP has no path MTU, timeouts or priorities to agree on, and does not tell the peer's QP "
     "number"},
    {Deviation::accepts_unconfirmed, Devices::iwarp,
     "on iWARP a client does not confirm, so a server is ESTABLISHED as soon as it has accepted"},
    {Deviation::one_attempt_per_qp, Devices::iwarp,
     "an iWARP QP serves one TCP connection, so one that was rejected or timed out is in ERR, and "
     "is reset before it tries again"},

    {Deviation::vague_faults, Devices::siw,
     "siw flushes most requests that fail, gives the rest LOC_QP_OP_ERR or GENERAL_ERR, and raises "
     "QP_FATAL, QP_REQ_ERR or QP_ACCESS_ERR for only some"},
    {Deviation::fault_ends_reads, Devices::siw,
     "siw closes the connection as soon as either end finds a fault, so an unfinished READ before "
     "that request fails too, and may carry its status"},
    {Deviation::ignores_qp_rights, Devices::siw,
     "siw never checks a QP's access rights, only those of keys"},
    {Deviation::ignores_low_key_byte, Devices::siw, "siw never checks the low byte of a key"},
    {Deviation::reset_awaits_answer, Devices::siw,
     "resetting or destroying a client's QP waits for the server's answer, for up to 10 s, even "
     "after the attempt has timed out"},
    {Deviation::stale_empty_reads, Devices::siw,
     "siw answers a READ of no bytes with an earlier message's length if it is sending just then, "
     "which ends the connection"},
    {Deviation::waiting_stops_answers, Devices::siw,
     "siw answers no READ while a request of its own waits behind a fence or for max_rd_atomic, so "
     "two ends that both wait hang"},
});

const Entry &entry_of(Deviation deviation)
{
    const auto *entry = std::ranges::find(kEntries, deviation, &Entry::deviation);
    if (entry == kEntries.end()) {
        throw std::logic_error("a deviation is not listed");
    }
    return *entry;
}

/// A device may have any name, so this goes by how its kernel driver describes it.
std::string_view read_provider(const std::string &name)
{
    if (name == "rdmadev0") {
        return kPreload;
    }
    std::string description;
    std::getline(std::ifstream("/sys/class/infiniband/" + name + "/node_desc"), description);
    if (description == "rxe") {
        return "rxe";
    }
    return description == "Software iWARP stack" ? "siw" : "other";
}

bool is_local(rdmadev_wc_status status)
{
    return status == RDMADEV_WC_LOC_PROT_ERR || status == RDMADEV_WC_MW_BIND_ERR;
}

bool fetches(rdmadev_wr_opcode opcode)
{
    return opcode == RDMADEV_WR_RDMA_READ || opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP ||
           opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
}

} // namespace

std::string_view provider_of(const rdmadev_device_info &device)
{
    if (std::string_view(device.driver) != "verbs") {
        return {};
    }
    static thread_local std::map<std::string, std::string_view> known;
    const auto [entry, is_new] = known.try_emplace(device.name);
    if (is_new) {
        entry->second = read_provider(device.name);
    }
    return entry->second;
}

bool deviates(const rdmadev_device_info &device, Deviation deviation)
{
    const std::string_view provider = provider_of(device);
    switch (entry_of(deviation).devices) {
    case Devices::nics:
        return !provider.empty();
    case Devices::kernel:
        return !provider.empty() && provider != kPreload;
    case Devices::over_shm:
        return provider == kPreload || std::string_view(device.driver) == "shm";
    case Devices::rxe:
        return provider == "rxe";
    case Devices::iwarp:
        return !provider.empty() && (device.capabilities & RDMADEV_CAP_CONNECT_BY_HAND) == 0;
    case Devices::shm:
        return std::string_view(device.driver) == "shm";
    case Devices::shm_mapped:
        return std::string_view(device.driver) == "shm" && Buffer::shareable;
    case Devices::siw:
        break;
    }
    return provider == "siw";
}

const char *reason_for(Deviation deviation)
{
    return entry_of(deviation).reason;
}

bool Statuses::allow(rdmadev_wc_status status) const
{
    return std::ranges::find(any_of, status) != any_of.end();
}

Statuses receive_status_on(const rdmadev_device_info &device, rdmadev_wc_status status)
{
    if (deviates(device, Deviation::receive_statuses)) {
        return status == RDMADEV_WC_LOC_ACCESS_ERR ? RDMADEV_WC_REM_ACCESS_ERR
                                                   : RDMADEV_WC_LOC_QP_OP_ERR;
    }
    if (deviates(device, Deviation::vague_faults) && status != RDMADEV_WC_LOC_LEN_ERR) {
        return RDMADEV_WC_GENERAL_ERR;
    }
    return status;
}

Outcome outcome_on(const rdmadev_device_info &device, rdmadev_wr_opcode opcode,
                   rdmadev_wc_status status, const AtResponder &responder)
{
    const auto has = [&](Deviation deviation) { return deviates(device, deviation); };
    Outcome outcome{.request = status,
                    .event = responder.event,
                    .responder_fails = responder.receive || responder.event};
    const bool refused = outcome.responder_fails;
    if (responder.receive) {
        outcome.receive = receive_status_on(device, *responder.receive);
    }

    if (has(Deviation::local_fault_flushes) && is_local(status) && !fetches(opcode)) {
        // The driver finds most bad binds itself.
        outcome.request = opcode == RDMADEV_WR_BIND_MW ? Statuses{status, RDMADEV_WC_WR_FLUSH_ERR}
                                                       : RDMADEV_WC_WR_FLUSH_ERR;
    }
    if (has(Deviation::receive_statuses) && responder.receive == RDMADEV_WC_LOC_LEN_ERR) {
        outcome.request = RDMADEV_WC_REM_OP_ERR;
    }
    if (has(Deviation::no_qp_events)) {
        outcome.event.reset();
    }

    if (has(Deviation::vague_faults)) {
        if (!fetches(opcode)) {
            outcome.request = {RDMADEV_WC_WR_FLUSH_ERR, RDMADEV_WC_LOC_QP_OP_ERR};
        } else if (refused) {
            outcome.request = RDMADEV_WC_WR_FLUSH_ERR;
        } else {
            outcome.request = {status, RDMADEV_WC_GENERAL_ERR};
        }
        outcome.event.reset();
        outcome.stray_events = true;
    }
    if (has(Deviation::completes_when_sent) && refused && !fetches(opcode)) {
        outcome.request.any_of.push_back(RDMADEV_WC_SUCCESS);
    }
    if (has(Deviation::fault_ends_connection)) {
        outcome.responder_fails = true;
    }
    return outcome;
}

} // namespace rdmadev::test

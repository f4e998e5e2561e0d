// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

namespace rdmadev::test {

/// What some devices do otherwise than the headers say, and their driver cannot mend.
/// deviations.cpp says which devices, what they do instead, and why.
enum class Deviation : uint8_t {
    // shm.
    no_network,
    never_resends,
    mapped_in_turn,
    // NICs.
    own_pace,
    chooses_keys,
    holds_queued_objects,
    resolves_at_once,
    kernel_hop_limit,
    fixed_uc_path,
    connects_while_polled,
    kernel_path,
    fixed_lookup_qkey,
    no_backlog,
    rejects_unheard,
    // rxe.
    local_fault_flushes,
    receive_statuses,
    acks_bad_invalidate,
    rights_before_alignment,
    refuses_misaligned,
    no_qp_events,
    no_sqe,
    no_window_bounds,
    any_qp_invalidates,
    no_uc_invalidate,
    drains_before_resending,
    srq_uses_qps_domain,
    datagram_uses_up_receive,
    // iWARP.
    completes_when_sent,
    fault_ends_connection,
    no_transport_attributes,
    accepts_unconfirmed,
    one_attempt_per_qp,
    // siw.
    vague_faults,
    fault_ends_reads,
    ignores_qp_rights,
    ignores_low_key_byte,
    reset_awaits_answer,
    stale_empty_reads,
    waiting_stops_answers,
};

bool deviates(const rdmadev_device_info &device, Deviation deviation);
const char *reason_for(Deviation deviation);

/// "rxe", "siw", "rdmadev-run" or "other" for a verbs device, and empty for the rest.
std::string_view provider_of(const rdmadev_device_info &device);

/// The statuses that a completion may have: just one, unless a deviation says otherwise.
struct Statuses {
    // NOLINTNEXTLINE(*-explicit-*)
    Statuses(rdmadev_wc_status only) : any_of{only} {}
    Statuses(std::initializer_list<rdmadev_wc_status> all) : any_of(all) {}

    [[nodiscard]] bool allow(rdmadev_wc_status status) const;

    std::vector<rdmadev_wc_status> any_of;
};

/// What a failed RC request leaves at its responder, which stays in RTS if there is neither.
struct AtResponder {
    std::optional<rdmadev_wc_status> receive{};
    std::optional<rdmadev_event_type> event{};
};

/// How a failure shows on one device.
struct Outcome {
    Statuses request;
    std::optional<Statuses> receive;
    std::optional<rdmadev_event_type> event;
    bool responder_fails;
    /// Either end may also get events that say that its QP has failed.
    bool stray_events;
};

/// Applies the device's deviations to a failure as the headers describe it.
Outcome outcome_on(const rdmadev_device_info &device, rdmadev_wr_opcode opcode,
                   rdmadev_wc_status status, const AtResponder &responder = {});

/// The same for a receive's status alone.
Statuses receive_status_on(const rdmadev_device_info &device, rdmadev_wc_status status);

} // namespace rdmadev::test

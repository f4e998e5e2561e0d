// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "bare.hpp"
#include "control.hpp"
#include "end.hpp"

#include <memory>
#include <optional>

namespace rdmadev::perf {

/// What the client and the server both are: a control QP to the other, and an end of the present
/// case.
class Side {
public:
    Side(Testbed &testbed, Role role)
        : station(testbed.station(role)), control(station), testbed_(testbed),
          crew_(testbed.crew()), role_(role)
    {}
    Side(const Side &) = delete;
    Side &operator=(const Side &) = delete;
    ~Side();

    /// How this process introduces itself.
    [[nodiscard]] message::Hello hello(uint8_t timeout) const
    {
        return {.lcores = crew_.lcores(),
                .mtu = testbed_.terms().mtu,
                .timeout = timeout,
                .capabilities = station.info().capabilities,
                .has_port = station.port().has_value()};
    }
    /// Once the control QP is open, and before anything is sent on it.
    void agree(const message::Hello &peer);
    [[nodiscard]] const Terms &terms() const { return terms_; }
    [[nodiscard]] const rdmadev_address &peer() const { return control.outcome().value().peer; }
    [[nodiscard]] double patience_seconds() const { return patience_seconds_; }
    /// How long an end's last message may take. The link or the peer's bare may drop it, and either
    /// end may be kept off its CPU.
    [[nodiscard]] double last_words_seconds() const;
    /// Whether what was sent on the control QP is unacknowledged, and can yet arrive.
    [[nodiscard]] bool is_delivering() const { return !control.is_quiet() && station.has_link(); }

    void open_case(const Case &c);
    /// Throws unless all that was posted comes back. Gives the case's counts.
    PacketCounts close_case();
    [[nodiscard]] PacketCounts packet_counts() const;
    /// Made when it is first needed.
    Bare &bare();

    /// Does what there is to do, and returns 0 if that was nothing.
    uint32_t turn()
    {
        const bool attend_now = !in_slice || ++turns_ % kTurnsPerAttention == 0;
        if (!station.readers.empty()) {
            if (attend_now) {
                leave_if_interrupted();
            }
            return bare_ && bare_->has_queue() ? bare_->step() : 0;
        }
        const uint32_t work = end ? end->turn() : station.poll(crew_.shares_of_main());
        if (attend_now) {
            attend();
        }
        return work;
    }

    /// Inside a catch block: finds the cause, tells a peer in another process, and drains.
    Ending give_up(bool peer_is_apart);

    Station &station;
    Control control;
    std::unique_ptr<End> end;
    /// While it is set, all but the traffic gets few of the turns.
    bool in_slice = false;

private:
    static constexpr unsigned kTurnsPerAttention = 64;

    void attend();
    void remove_tap();
    /// Polls only the workers and the control QP, for as long as that is open and @p waiting holds.
    void linger(double seconds, auto waiting);
    std::string find_cause(const Symptom &symptom, bool peer_is_apart);

    Testbed &testbed_;
    Crew &crew_;
    Role role_;
    Terms terms_;
    double patience_seconds_ = 0;
    std::optional<EnvelopeTap> tap_;
    std::optional<Envelope> envelope_;
    std::unique_ptr<Bare> bare_;
    PacketCounts packets_before_;
    unsigned turns_ = 0;
};

} // namespace rdmadev::perf

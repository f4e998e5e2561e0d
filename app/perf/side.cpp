// SPDX-License-Identifier: BSD-3-Clause
#include "side.hpp"

#include "channel_end.hpp"
#include "qp_end.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <thread>

namespace rdmadev::perf {
namespace {

/// Whatever --timeout is.
constexpr double kLeastLastWordsSeconds = 0.6;
constexpr double kMostLastWordsSeconds = 5;
constexpr std::chrono::milliseconds kNap{1};

} // namespace

Side::~Side()
{
    remove_tap();
}

void Side::agree(const message::Hello &peer)
{
    const bool client = role_ == Role::kClient;
    terms_ = testbed_.terms();
    (client ? terms_.server_lcores : terms_.client_lcores) = peer.lcores;
    terms_.mtu = std::min(terms_.mtu, peer.mtu);
    if (!peer.has_port && terms_.path != Path::kShm) {
        terms_.path = Path::kNic;
    }
    terms_.capabilities &= peer.capabilities;
    patience_seconds_ = timeout_seconds(peer.timeout) * rdmadev_conn_param_default().retry_cnt / 2;
    if (terms_.path == Path::kPort) {
        station.pause_engines();
        tap_.emplace(station.port()->id(), control.outcome()->qp_num);
        station.resume_engines();
    }
}

double Side::last_words_seconds() const
{
    return std::clamp(2 * patience_seconds_, kLeastLastWordsSeconds, kMostLastWordsSeconds);
}

void Side::remove_tap()
{
    if (tap_) {
        station.pause_engines();
        tap_.reset();
        station.resume_engines();
    }
}

void Side::open_case(const Case &c)
{
    packets_before_ = station.packet_counts();
    if (c.is_channel()) {
        end = std::make_unique<ChannelEnd>(station, crew_, c, role_);
    } else {
        end = std::make_unique<QpEnd>(station, crew_, c, role_, terms_.mtu);
    }
}

PacketCounts Side::packet_counts() const
{
    const PacketCounts now = station.packet_counts();
    return {now.dropped - packets_before_.dropped, now.resent - packets_before_.resent,
            now.mapped - packets_before_.mapped};
}

PacketCounts Side::close_case()
{
    bare_.reset();
    Ending ending;
    end->drain(ending);
    end.reset();
    if (!ending.buffers_returned) {
        throw std::runtime_error("the QPs did not give back all that was posted to them");
    }
    return packet_counts();
}

Bare &Side::bare()
{
    if (!envelope_) {
        throw std::runtime_error("bare has seen no packet for the peer leave by the port");
    }
    if (!bare_) {
        bare_ = std::make_unique<Bare>(
            Bare::Path{station, *envelope_, terms_.mtu, patience_seconds_}, *end, role_);
    }
    return *bare_;
}

void Side::attend()
{
    leave_if_interrupted();
    crew_.check();
    control.poll();
    station.dispatch(crew_.shares_of_main());
    if (tap_ && tap_->envelope() != nullptr) {
        envelope_ = *tap_->envelope();
        remove_tap();
    }
}

void Side::linger(double seconds, auto waiting)
{
    Deadline deadline(seconds);
    while (control.is_open() && waiting() && !deadline.passed()) {
        if (station.poll(crew_.lcores()) == 0) {
            std::this_thread::sleep_for(kNap);
        }
        control.poll();
    }
}

std::string Side::find_cause(const Symptom &symptom, bool peer_is_apart)
{
    try {
        if (end) {
            end->check_sends();
        }
        if (!peer_is_apart) {
            return symptom.what();
        }
        control.poll();
        if (control.is_open()) {
            control.probe();
        }
        const auto undisturbed = [] {
            return !interrupt_requested.load(std::memory_order_relaxed);
        };
        linger(kMaxSeconds, [&] { return !control.is_quiet() && undisturbed(); });
        linger(last_words_seconds(), undisturbed);
    } catch (const PeerFailed &cause) {
        // The peer may have seen no more than a symptom of what went wrong here.
        return fmt::format("{}\nAt this end: {}", cause.what(), symptom.what());
    } catch (const std::runtime_error &cause) {
        return cause.what();
    }
    return symptom.what();
}

Ending Side::give_up(bool peer_is_apart)
{
    crew_.halt();
    bare_.reset();
    if (end) {
        end->stop_losing();
        crew_.halt();
    }
    Ending ending;
    try {
        throw;
    } catch (const Interrupted &) { // NOLINT(bugprone-empty-catch): that is no error.
    } catch (const Symptom &symptom) {
        ending.error = find_cause(symptom, peer_is_apart);
    } catch (const std::exception &error) {
        ending.error = error.what();
    }
    if (peer_is_apart && control.is_open()) {
        try {
            control.send(
                message::Failed{ending.error.empty() ? "it was interrupted" : ending.error});
            linger(last_words_seconds(), [this] { return is_delivering(); });
        } catch (const std::runtime_error &) { // NOLINT(bugprone-empty-catch): the first stands.
        }
    }
    if (end) {
        end->drain(ending);
        end.reset();
    }
    return ending;
}

} // namespace rdmadev::perf

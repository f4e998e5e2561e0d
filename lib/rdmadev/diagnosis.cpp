// SPDX-License-Identifier: BSD-3-Clause
#include "diagnosis.hpp"

#include "gid.hpp"

#include <algorithm>
#include <utility>

namespace rdmadev::core {

void Diagnosis::add_wait(Wait reason, std::string text)
{
#define RDMADEV_NAME_WAIT(name) #name,
    static constexpr std::array kNames{RDMADEV_WAITS(RDMADEV_NAME_WAIT)};
    const char *name = kNames[static_cast<size_t>(reason)];
    if (std::ranges::find(waits_, name, &Line::name) == waits_.end()) {
        waits_.push_back({name, std::move(text)});
    }
}

void Diagnosis::consider_state(const Qp &qp, rdmadev_qp_state state)
{
    const char *name = rdmadev_qp_state_name(state);
    const rdmadev_wc_status failure = qp.failure_status();
    const std::string cause = failure != RDMADEV_WC_SUCCESS
                                  ? fmt::format(" after {}", rdmadev_wc_status_name(failure))
                                  : "";
    switch (state) {
    case RDMADEV_QPS_RESET:
    case RDMADEV_QPS_INIT:
        wait(Wait::connection, "it is in {}, and not {}", name,
             qp.type() == RDMADEV_QPT_UD ? "enabled" : "connected");
        break;
    case RDMADEV_QPS_RTR:
        wait(Wait::rts, "it is in RTR, so it answers the peer but cannot send");
        break;
    case RDMADEV_QPS_RTS:
        break;
    case RDMADEV_QPS_SQD:
        wait(Wait::rts, "it is in SQD, so no further send starts until it is moved to RTS");
        break;
    case RDMADEV_QPS_SQE:
        wait(Wait::rts, "it is in SQE{}, and flushes sends until it is moved to RTS", cause);
        break;
    case RDMADEV_QPS_ERR:
        wait(Wait::reset, "it is in ERR{}, and flushes all work until it is moved to RESET", cause);
        break;
    }
}

void Diagnosis::consider_link(const Device &device)
{
    if (!device.link_is_up()) {
        wait(Wait::link, "the link of {} is down", device.info().name);
    }
}

void Diagnosis::describe(const Qp &qp)
{
    const rdmadev_qp_attr &attr = qp.attr();
    const rdmadev_qp_state state = qp.known_state();
    const rdmadev_device_info &device = qp.worker().device().info();
    fact("device", "{} {}, at {}", device.driver, device.name, IpAddress{device.gid}.text());
    fact("type", "{}", rdmadev_qp_type_name(qp.type()));
    fact("state", "{}", rdmadev_qp_state_name(state));
    fact("queues", "{} sends, {}", attr.cap.max_send_wr,
         qp.srq() != nullptr ? "an SRQ" : fmt::format("{} receives", attr.cap.max_recv_wr));
    if (state < RDMADEV_QPS_RTR || attr.path_mtu == 0) {
        return;
    }
    fact("peer", "QP {:#x} at {}", attr.dest_qp_num, IpAddress{attr.path.gid}.text());
    fact("path_mtu", "{}", attr.path_mtu);
    if (qp.type() == RDMADEV_QPT_RC) {
        fact("recovery", "{}, timeout {}, retry_cnt {}, rnr_retry {}, min_rnr_timer {}",
             attr.selective_recovery ? "selective" : "go-back-N", attr.timeout, attr.retry_cnt,
             attr.rnr_retry, attr.min_rnr_timer);
        fact("rd_atomic", "{} of its own, {} of the peer's", attr.max_rd_atomic,
             attr.max_dest_rd_atomic);
    }
}

void Diagnosis::append(const Diagnosis &other)
{
    waits_.insert(waits_.end(), other.waits_.begin(), other.waits_.end());
    facts_.insert(facts_.end(), other.facts_.begin(), other.facts_.end());
}

std::vector<rdmadev_counter> counters_of(const Tally &tally, const Device &device)
{
    std::vector<rdmadev_counter> counters(RDMADEV_MAX_COUNTERS);
    counters.resize(tally.read(counters, device.kept_counters()));
    return counters;
}

std::string dump(Qp &qp)
{
    Diagnosis of_driver;
    qp.diagnose(of_driver); // First, since it may find that the state has changed.
    Diagnosis all;
    all.describe(qp);
    all.append(of_driver);

    std::string text = fmt::format("QP {:#x}", qp.num());
    const char *lead = " waits for";
    for (const auto &[name, sentence] : all.waits()) {
        text += fmt::format("{} {}: {}\n", std::exchange(lead, "  and for"), name, sentence);
    }
    if (all.waits().empty()) {
        text += " waits for nothing\n";
    }
    const auto add_row = [&text](const char *name, const auto &value) {
        text += fmt::format("  {:<22} {}\n", name, value);
    };
    for (const auto &[name, value] : all.facts()) {
        add_row(name, value);
    }
    for (const rdmadev_counter &counter : counters_of(qp.tally(), qp.worker().device())) {
        if (counter.value != 0) {
            add_row(counter.name, counter.value);
        }
    }
    return text;
}

} // namespace rdmadev::core

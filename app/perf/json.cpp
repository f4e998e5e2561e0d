// SPDX-License-Identifier: BSD-3-Clause
#include "report.hpp"

#include <nlohmann/json.hpp>

namespace rdmadev::perf {
namespace {

using Json = nlohmann::ordered_json;

Json result_object(const Result &result, Role role)
{
    const Case &c = result.settings;
    const Figures &figures = result.figures;
    Json object;
    object["test"] = c.test.name;
    object["size"] = c.size;
    object["mops"] = figures.tally.mops();
    object["gbps"] = figures.tally.gbps(c.size);
    object["errors"] = result.error.empty() ? 0 : 1;
    object["verified"] = result.verified();
    if (const auto &latency = figures.latency) {
        object["min_us"] = latency->min_us;
        object["p50_us"] = latency->p50_us;
        object["p90_us"] = latency->p90_us;
        object["p99_us"] = latency->p99_us;
        object["p999_us"] = latency->p999_us;
        object["max_us"] = latency->max_us;
    }
    if (const auto &bare = figures.bare) {
        object["bare_mops"] = bare->tally.mops();
        object["bare_gbps"] = bare->tally.gbps(c.size);
        object["bare_ratio"] = bare->ratio;
    }
    if (const auto &bare = figures.bare_latency) {
        object["bare_p50_us"] = bare->p50_us;
        object["added_us"] = bare->added_us;
    }
    object["messages"] = figures.tally.messages;
    object["seconds"] = figures.tally.seconds;
    object["lost_messages"] = figures.lost_messages;
    if (!c.is_bare()) {
        object["connection"] = rdmadev_qp_type_name(c.transport);
        object["connect_seconds"] = figures.connect_seconds;
    }
    if (c.has_acks()) {
        object["acks"] = c.lazy_acks ? "lazy" : "eager";
        object["recovery"] = c.recovery();
    }
    object["bidirectional"] = c.bidirectional;
    object["srq"] = c.srq;
    object["lcores"] = std::min(c.lcores(role), c.busy_qps);
    object["qps"] = c.qps;
    object["busy_qps"] = c.busy_qps;
    object["depth"] = c.depth;
    object["burst"] = c.burst;
    object["signal_every"] = c.signal_every;
    object["inline_size"] = c.inline_size;
    object["memory"] = kMemoryNames.at(static_cast<size_t>(c.memory));
    if (!c.is_channel()) {
        object["sge"] = c.is_bare() ? 1 : c.sge;
        object["offset"] = c.offset;
        object["buffers"] = c.buffers;
        object["region_each"] = c.region_each;
    }
    if (c.test.verb == Verb::kAtomic) {
        object["atomic"] =
            c.opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD ? "fetch_and_add" : "cmp_and_swap";
    }
    if (c.is_channel()) {
        object["echo"] = c.echo;
        object["window"] = c.channel_window;
    }
    object["loss"] = c.loss.tx;
    if (c.path == Path::kShm) {
        object["mapped_requests"] = result.packets.mapped;
    }
    if (c.is_in_sight()) {
        object["dropped_packets"] = result.packets.dropped;
        object["resent_packets"] = result.packets.resent;
    }
    if (c.is_in_sight() && !c.is_bare()) {
        object["bytes_per_qp"] = result.bytes_per_qp;
    }
    for (const Bin &bin : figures.histogram) {
        object["histogram"].push_back(
            {{"from_us", bin.from_us}, {"to_us", bin.to_us}, {"count", bin.count}});
    }
    return object;
}

} // namespace

std::string to_json(const Report &report)
{
    Json object;
    Json &results = object["results"] = Json::array();
    for (const Result &result : report.results) {
        results.push_back(result_object(result, report.setup->role.value_or(Role::kClient)));
    }
    object["version"] = rdmadev_version();
    if (const auto &setup = report.setup) {
        object["devices"] = setup->devices;
        object["path"] = kPathNames.at(static_cast<size_t>(setup->terms.path));
        constexpr std::array kEngines{"nic", "inline", "service"};
        object["engine"] = kEngines.at(static_cast<size_t>(setup->engine));
        object["mtu"] = setup->terms.mtu;
        object["lcores"] = setup->own_lcores();
        if (setup->terms.lockable) {
            object["lockable_bytes"] = *setup->terms.lockable;
        }
        for (const auto &[test, why] : setup->left_out) {
            object["left_out"][std::string{test}] = why;
        }
        if (setup->role) {
            object["role"] = setup->role == Role::kClient ? "client" : "listener";
            object["peer"] = setup->peer;
            object["peer_lcores"] = setup->peer_lcores();
        }
    }
    if (const auto &capture = report.capture) {
        object["capture"] = {{"file", capture->file},
                             {"packets", capture->stats.packets},
                             {"missed", capture->stats.missed},
                             {"bytes", capture->stats.file_size}};
    }
    object["interrupted"] = report.interrupted;
    object["buffers_returned"] = report.buffers_returned;
    if (report.flushed_requests) {
        object["flushed_requests"] = *report.flushed_requests;
    }
    if (!report.error.empty()) {
        object["error"] = report.error;
    }
    // An error may quote an argument, which need not be UTF-8.
    return object.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace rdmadev::perf

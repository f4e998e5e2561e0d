// SPDX-License-Identifier: BSD-3-Clause
#include "report.hpp"

#include <nlohmann/json.hpp>

namespace rdmadev::perf {
namespace {

using Json = nlohmann::ordered_json;

Json result_object(const Result &result)
{
    const Case &c = result.settings;
    Json object;
    object["test"] = c.test.name;
    object["size"] = c.size;
    object["mops"] = result.tally.mops();
    object["gbps"] = result.tally.gbps(c.size);
    object["errors"] = result.error.empty() ? 0 : 1;
    object["verified"] = result.verified();
    if (const auto &latency = result.latency) {
        object["min_us"] = latency->min_us;
        object["p50_us"] = latency->p50_us;
        object["p99_us"] = latency->p99_us;
        object["max_us"] = latency->max_us;
    }
    if (const auto &bare = result.bare) {
        object["bare_mops"] = bare->tally.mops();
        object["bare_gbps"] = bare->tally.gbps(c.size);
        object["bare_ratio"] = bare->ratio;
    }
    object["messages"] = result.tally.messages;
    object["seconds"] = result.tally.seconds;
    object["qps"] = c.qps;
    object["depth"] = c.depth;
    object["burst"] = c.burst;
    object["signal_every"] = c.signal_every;
    object["inline_size"] = c.inline_size;
    object["memory"] = kMemoryNames.at(static_cast<size_t>(c.memory));
    if (c.test.verb == Verb::kAtomic) {
        object["atomic"] =
            c.opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD ? "fetch_and_add" : "cmp_and_swap";
    }
    object["loss"] = c.loss.tx;
    object["dropped_packets"] = result.dropped_packets;
    object["resent_packets"] = result.resent_packets;
    return object;
}

} // namespace

std::string to_json(const Report &report)
{
    Json object;
    Json &results = object["results"] = Json::array();
    for (const Result &result : report.results) {
        results.push_back(result_object(result));
    }
    object["version"] = rdmadev_version();
    if (const auto &setup = report.setup) {
        object["devices"] = setup->devices;
        object["path"] = setup->crosses_port ? "port" : "internal";
        object["engine"] = setup->service_engine ? "service" : "inline";
        object["mtu"] = setup->mtu;
    }
    object["interrupted"] = report.interrupted;
    if (!report.error.empty()) {
        object["error"] = report.error;
    }
    // An error may quote an argument, which need not be UTF-8.
    return object.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace rdmadev::perf

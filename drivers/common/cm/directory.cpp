// SPDX-License-Identifier: BSD-3-Clause
#include "directory.hpp"

#include <utility>

namespace rdmadev::soft::cm {
namespace {

/// Longer than clients wait before they send a request again, which for some is 19 s.
constexpr Time kTimewait = std::chrono::seconds{60};
constexpr size_t kMaxInTimewait = 1U << 16U;
constexpr size_t kMaxPending = 1U << 17U;

constexpr uint32_t kFirstDynamicPort = 0x8000;
constexpr uint32_t kDynamicPorts = 0x8000;

} // namespace

uint16_t Directory::add_listener(rdmadev_qp_type type, uint16_t port, uint32_t worker,
                                 const std::function<bool(ServiceId)> &claim)
{
    const std::scoped_lock lock{mutex_};
    const uint32_t start = core::unpredictable();
    for (uint32_t tried = 0; tried < (port != 0 ? 1 : kDynamicPorts); ++tried) {
        const auto chosen = static_cast<uint16_t>(
            port != 0 ? port : kFirstDynamicPort + (start + tried) % kDynamicPorts);
        const ServiceId service = service_id(type, chosen);
        if (!listeners_.contains(service) && claim(service)) {
            listeners_.emplace(service, worker);
            return chosen;
        }
    }
    core::fail(EADDRINUSE, "{} has a listener for {} already",
               port != 0 ? fmt::format("port {}", port) : "every dynamic port",
               rdmadev_qp_type_name(type));
}

void Directory::remove_listener(ServiceId service) noexcept
{
    const std::scoped_lock lock{mutex_};
    listeners_.erase(service);
}

std::optional<uint32_t> Directory::find_listener(ServiceId service) noexcept
{
    const std::scoped_lock lock{mutex_};
    const auto found = listeners_.find(service);
    return found != listeners_.end() ? std::optional{found->second} : std::nullopt;
}

Directory::History Directory::recall(const PeerNumber &id, std::optional<uint32_t> qp_num,
                                     Time now) noexcept
{
    using Stage = History::Stage;
    const std::scoped_lock lock{mutex_};
    forget_old(now);
    if (const auto found = attempts_.find(id); found != attempts_.end()) {
        const Attempt &attempt = found->second;
        if (attempt.forget_at != kNever || attempt.withdrawn) {
            return {Stage::over, attempt.answer ? std::optional{*attempt.answer} : std::nullopt};
        }
        return {attempt.request ? Stage::unanswered : Stage::accepted};
    }
    const auto bound = qp_num ? remote_qps_.find({id.peer, *qp_num}) : remote_qps_.end();
    return bound != remote_qps_.end() && bound->second.remote_id == id.number
               ? History{Stage::accepted}
               : History{};
}

Request *Directory::add_request(const Request &request)
{
    const std::scoped_lock lock{mutex_};
    if (attempts_.size() - timewait_.size() >= kMaxPending) {
        return nullptr;
    }
    const auto [place, is_new] =
        attempts_.try_emplace(request.id(), Attempt{std::make_unique<Request>(request)});
    return is_new ? place->second.request.get() : nullptr;
}

uint32_t Directory::withdraw(const PeerNumber &id, Time now) noexcept
{
    const std::scoped_lock lock{mutex_};
    const auto found = attempts_.find(id);
    if (found == attempts_.end()) {
        start_timewait(id, nullptr, now); // The request may have been overtaken.
        return 0;
    }
    found->second.withdrawn = found->second.request != nullptr;
    return found->second.connection;
}

bool Directory::is_withdrawn(const Request &request) noexcept
{
    const std::scoped_lock lock{mutex_};
    return attempts_.find(request.id())->second.withdrawn;
}

bool Directory::accept(const PeerNumber &id, uint32_t connection) noexcept
{
    const std::scoped_lock lock{mutex_};
    Attempt &attempt = attempts_.find(id)->second;
    attempt.request.reset();
    attempt.connection = connection;
    return !attempt.withdrawn;
}

void Directory::establish(const PeerNumber &id, uint32_t qp_num) noexcept
{
    const std::scoped_lock lock{mutex_};
    const auto attempt = attempts_.find(id);
    const auto bound = remote_qps_.find({id.peer, qp_num});
    if (attempt != attempts_.end() && attempt->second.forget_at == kNever &&
        bound != remote_qps_.end() && bound->second.connection == attempt->second.connection) {
        attempts_.erase(attempt);
    }
}

void Directory::finish(const Request &request, const Message *answer, Time now) noexcept
{
    const std::scoped_lock lock{mutex_};
    const PeerNumber id = request.id();
    if (const auto found = attempts_.find(id);
        found == attempts_.end() || found->second.request.get() == &request) {
        start_timewait(id, answer, now);
    }
}

void Directory::finish(const PeerNumber &id, uint32_t connection, const Message *answer,
                       Time now) noexcept
{
    const std::scoped_lock lock{mutex_};
    if (const auto found = attempts_.find(id);
        found == attempts_.end() || found->second.connection == connection) {
        start_timewait(id, answer, now);
    }
}

void Directory::start_timewait(const PeerNumber &id, const Message *answer, Time now) noexcept
{
    forget_old(now);
    try {
        const auto place = attempts_.try_emplace(id).first;
        if (place->second.forget_at == kNever) {
            place->second = {.answer = answer != nullptr && !place->second.withdrawn
                                           ? std::make_unique<Message>(*answer)
                                           : nullptr,
                             .forget_at = now + kTimewait};
            timewait_.push_back(place);
        }
    } catch (const std::bad_alloc &) {
        attempts_.erase(id);
    }
}

void Directory::forget_old(Time now) noexcept
{
    while (!timewait_.empty() &&
           (timewait_.front()->second.forget_at <= now || timewait_.size() >= kMaxInTimewait)) {
        attempts_.erase(timewait_.front());
        timewait_.pop_front();
    }
}

uint32_t Directory::bind(const PeerNumber &qp, uint32_t remote_id, uint32_t connection) noexcept
try {
    const std::scoped_lock lock{mutex_};
    return std::exchange(remote_qps_[qp], {remote_id, connection}).connection;
} catch (const std::bad_alloc &) {
    return 0; // The connection works, but will not be found stale.
}

void Directory::unbind(const PeerNumber &qp, uint32_t connection) noexcept
{
    const std::scoped_lock lock{mutex_};
    if (const auto bound = remote_qps_.find(qp);
        bound != remote_qps_.end() && bound->second.connection == connection) {
        remote_qps_.erase(bound);
    }
}

uint32_t Directory::evict(const PeerNumber &qp) noexcept
{
    const std::scoped_lock lock{mutex_};
    const auto node = remote_qps_.extract(qp);
    return node ? node.mapped().connection : 0;
}

} // namespace rdmadev::soft::cm

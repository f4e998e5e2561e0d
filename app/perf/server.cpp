// SPDX-License-Identifier: BSD-3-Clause
#include "server.hpp"

#include "eal.hpp"
#include <algorithm>

namespace rdmadev::perf {
namespace {

/// What a rejected lookup holds, less the words before the text.
constexpr size_t kLongestRefusal = RDMADEV_MAX_LOOKUP_ANSWER_DATA - 32;

} // namespace

Server::Server(Testbed &testbed, const Options &options, Observer observer)
    : side_(testbed, Role::kServer), apart_(options.listen), observer_(std::move(observer)),
      address_{side_.station.info().gid, options.port}
{
    // The ports of shm are the host's, and runs that have both their ends must not collide there.
    if (!apart_ && testbed.terms().path == Path::kShm) {
        address_.port = 0;
    }
    const auto listen = [&](rdmadev_qp_type type) {
        listeners_.emplace_back(
            side_.station.worker(0),
            rdmadev_listen_attr{.port = address_.port, .type = type, .context = &tag_});
        address_.port = listeners_.back().port();
    };
    listen(RDMADEV_QPT_RC);
    if (testbed.terms().has(RDMADEV_CAP_UC)) {
        listen(RDMADEV_QPT_UC);
    }
    if (testbed.terms().has(RDMADEV_CAP_UD)) {
        listen(RDMADEV_QPT_UD);
    }
}

void Server::on_event(const rdmadev_cm_event &event, uint32_t /*lane*/)
{
    // A stranger's request must not end the run.
    try {
        admit(event);
    } catch (const message::Invalid &error) {
        refuse(event, {.busy = false, .why = error.what()});
    } catch (const std::exception &error) {
        refuse(event, {.busy = false, .why = error.what()});
        throw;
    }
}

void Server::admit(const rdmadev_cm_event &request)
{
    const message::Any message = private_message(request);
    if (const auto *lane = std::get_if<message::Lane>(&message)) {
        if (!side_.end || lane->token != token_) {
            throw message::Invalid("a request for a QP of a test that is not running");
        }
        side_.end->accept(request, *lane);
        return;
    }
    const auto hello = message::expect<message::Hello>(message);
    if (request.qp_type != RDMADEV_QPT_RC) {
        throw message::Invalid("its greeting from a QP that is not RC");
    }
    if (has_client()) {
        refuse(request, {.busy = true, .why = "it is serving another client"});
        return;
    }
    side_.control.accept(request.request, side_.hello(hello.timeout));
    client_ = hello;
    state_ = State::kAccepting;
}

void Server::refuse(const rdmadev_cm_event &request, const message::Refusal &refusal) const
{
    const PrivateData data(message::Refusal{refusal.busy, refusal.why.substr(0, kLongestRefusal)});
    check(rdmadev_reject(request.request, side_.station.worker(0), data.data(), data.size()));
}

void Server::advance()
{
    switch (state_) {
    case State::kListening:
    case State::kOver:
        break;
    case State::kAccepting:
        if (const auto &outcome = side_.control.outcome()) {
            if (outcome->type != RDMADEV_CM_ESTABLISHED) {
                throw std::runtime_error("a client did not finish connecting: " +
                                         describe(*outcome));
            }
            side_.agree(client_);
            observer_.on_client(side_);
            state_ = State::kBetweenCases;
        }
        break;
    case State::kCountingQps:
        if (side_.end->connect_more(token_)) {
            result_.bytes_per_qp = growth_per_qp(heap_before_, result_.settings.connections());
            side_.control.send(message::Ready{});
            state_ = State::kBetweenSlices;
        }
        break;
    case State::kBeginning:
        if (side_.control.is_quiet()) {
            start();
        }
        break;
    case State::kStopping:
        if (End &end = *side_.end; end.settled()) {
            const double waited = end.conclude();
            side_.control.send(message::Stopped{end.sent(), end.received(), waited});
            side_.in_slice = false;
            state_ = State::kBetweenSlices;
        }
        break;
    case State::kBare:
        if (!slice_bare_->has_queue()) {
            side_.in_slice = false;
            state_ = State::kBetweenSlices;
        }
        break;
    case State::kClosing:
        if (side_.end->close_more()) {
            finish();
        }
        break;
    case State::kConnecting:
        side_.end->connect_more(token_);
        [[fallthrough]];
    case State::kBetweenCases:
    case State::kBetweenSlices:
    case State::kRunning:
        if (const auto order = side_.control.take()) {
            obey(*order);
        }
        break;
    }
}

void Server::obey(const message::Any &order)
{
    if (state_ == State::kBetweenCases) {
        if (std::holds_alternative<message::Goodbye>(order)) {
            state_ = State::kOver;
        } else {
            prepare(message::expect<message::Prepare>(order));
        }
    } else if (state_ == State::kConnecting) {
        message::expect<message::Connected>(order);
        state_ = State::kCountingQps;
    } else if (state_ == State::kRunning) {
        side_.end->wrap_up(message::expect<message::Stop>(order).sent);
        state_ = State::kStopping;
    } else if (const auto *last = std::get_if<message::Finish>(&order)) {
        result_.figures = last->figures;
        state_ = State::kClosing;
    } else {
        begin(message::expect<message::Begin>(order));
    }
}

void Server::prepare(const message::Prepare &order)
{
    Options options = order.options;
    options.listen = apart_;
    Terms terms = side_.terms();
    terms.lockable = order.lockable;
    try {
        result_ = {.settings = make_case(kTests.at(order.test), order.size, options, terms)};
        check_limits({result_.settings}, options, side_.station.info());
    } catch (const std::invalid_argument &error) {
        throw message::Invalid(std::string{"a test that cannot run here: "} + error.what());
    }
    token_ = order.token;
    side_.open_case(result_.settings);
    side_.end->meet(side_.peer(), order.directions);
    side_.control.send(message::Prepared{side_.end->directions()});
    heap_before_ = app::heap_bytes();
    state_ = State::kConnecting;
}

void Server::begin(const message::Begin &order)
{
    const Case &c = result_.settings;
    const bool possible = order.bare
                              ? c.is_bare() || c.beside_bare
                              : !c.is_bare() && order.round <= (c.has_rounds() ? c.slots : 0);
    if (!possible) {
        throw message::Invalid("a slice that is not part of its test");
    }
    slice_ = order;
    result_.figures.tally = order.so_far;
    if (!order.bare) {
        side_.end->expect(order.round);
    }
    side_.control.send(message::Ready{});
    state_ = State::kBeginning;
}

void Server::start()
{
    side_.in_slice = true;
    if (slice_.bare) {
        slice_bare_ = &side_.bare();
        slice_bare_->serve(slice_.limit);
        state_ = State::kBare;
    } else {
        side_.end->start(slice_.limit, !slice_.warm_up);
        state_ = State::kRunning;
    }
}

void Server::finish()
{
    result_.packets = side_.close_case();
    side_.control.send(message::Finished{result_.packets});
    state_ = State::kBetweenCases;
    observer_.on_result(result_);
}

Ending Server::give_up()
{
    const bool in_case = side_.end != nullptr;
    const Ending ending = side_.give_up(apart_);
    state_ = State::kOver;
    if (in_case) {
        result_.error = ending.error;
        result_.packets = side_.packet_counts();
        observer_.on_result(result_);
    }
    return ending;
}

} // namespace rdmadev::perf

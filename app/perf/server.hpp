// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "side.hpp"

#include <functional>
#include <vector>

namespace rdmadev::perf {

/// The passive end of one run. It does as its client says, a step at a time.
class Server final : private CmHandler {
public:
    struct Observer {
        std::function<void(const Side &)> on_client = [](const Side &) {};
        std::function<void(const Result &)> on_result = [](const Result &) {};
    };

    Server(Testbed &testbed, const Options &options, Observer observer);
    ~Server() = default;

    /// Returns 0 if there was nothing to do. If it throws, call give_up().
    uint32_t step()
    {
        const uint32_t work = side_.turn();
        if (unlikely(state_ != State::kRunning || side_.control.has_mail())) {
            advance();
        }
        return work;
    }

    [[nodiscard]] const rdmadev_address &address() const { return address_; }
    [[nodiscard]] bool has_client() const { return state_ != State::kListening; }
    [[nodiscard]] bool is_over() const { return state_ == State::kOver; }

    /// As Side::give_up(). The observer hears of a case that it ends.
    Ending give_up();

private:
    enum class State : uint8_t {
        kListening,
        kAccepting,
        kBetweenCases,
        kConnecting,
        kCountingQps, ///< The client has all its QPs.
        kBetweenSlices,
        kBeginning, ///< Ready is on its way.
        kRunning,
        kStopping,
        kBare,
        kClosing,
        kOver,
    };

    void on_event(const rdmadev_cm_event &event, uint32_t lane) override;
    void admit(const rdmadev_cm_event &request);
    void refuse(const rdmadev_cm_event &request, const message::Refusal &refusal) const;

    void advance();
    void obey(const message::Any &order);
    void prepare(const message::Prepare &order);
    void begin(const message::Begin &order);
    void start();
    void finish();

    Side side_;
    /// Whether the client is in another process.
    bool apart_;
    Observer observer_;
    rdmadev_address address_;
    CmTag tag_{this, 0};
    std::vector<Listener> listeners_;
    State state_ = State::kListening;
    message::Hello client_{};
    uint64_t token_ = 0;
    uint64_t heap_before_ = 0;
    message::Begin slice_{};
    Bare *slice_bare_ = nullptr;
    Result result_{};
};

} // namespace rdmadev::perf

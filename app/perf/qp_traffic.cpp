// SPDX-License-Identifier: BSD-3-Clause
#include "qp_traffic.hpp"

namespace rdmadev::perf {
namespace {

/// Either end of a bandwidth test: it keeps its QPs full, or its receives, or both.
class Stream final : public QpTraffic {
public:
    explicit Stream(const Parts &parts) : QpTraffic(parts) {}

    void start(Limit limit) override
    {
        if (sender && limit.messages > 0) {
            pending_ = limit;
            set_finished(false);
        }
    }

    uint32_t step() override
    {
        if (unlikely(pending_.has_value())) {
            deadline_.emplace(pending_->seconds);
            sender->start(pending_->messages);
            pending_.reset();
        }
        // A NIC's work shows only in its completions.
        uint32_t work = rdmadev_worker_poll(worker);
        if (sender) {
            work += send();
        }
        if (receiver) {
            work += receiver->step();
            set_received(receiver->received());
        }
        return work;
    }

private:
    uint32_t send()
    {
        const uint32_t completions = sender->step();
        if (sender->idle()) {
            deadline_.reset();
            set_finished(true);
        } else if (deadline_ && deadline_->passed()) {
            deadline_.reset();
            sender->wind_down();
        }
        return completions;
    }

    /// Left for the lcore's own first step, so that all fill their QPs at once.
    std::optional<Limit> pending_;
    std::optional<Deadline> deadline_;
};

/// An end of a latency test. One message is in flight, and the QPs take turns.
class Rally : public QpTraffic {
protected:
    explicit Rally(const Parts &parts)
        : QpTraffic(parts), settings(parts.settings),
          watched_buffers_(settings.is_ping_pong() && !settings.uses_receives() ? &*parts.exposed
                                                                                : nullptr),
          arrives_in_turn_(settings.is_reliable() && !settings.verify)
    {}

    [[nodiscard]] MessageId after(MessageId id) const
    {
        return lane_of(id) + 1 == settings.busy_qps ? place_of(id) + 1 : id + message_id(1, 0);
    }

    /// Gets ready for a plain WRITE, which shows only in the byte that it places last.
    void watch(MessageId id)
    {
        if (watched_buffers_ == nullptr) {
            return;
        }
        if (unlikely(settings.verify)) {
            watched_ = &watched_buffers_->of(id).bytes.back();
        } else {
            watched_ = &watched_buffers_->all().front().bytes.back();
            std::atomic_ref{*watched_}.store(std::byte{0}, std::memory_order_relaxed);
        }
        blank_ = std::atomic_ref{*watched_}.load(std::memory_order_relaxed);
    }

    /// The message that has arrived, if any. It is @p due unless some can be lost.
    std::optional<MessageId> arrival(MessageId due)
    {
        if (watched_buffers_ != nullptr) {
            const bool written =
                std::atomic_ref{*watched_}.load(std::memory_order_acquire) != blank_;
            return written ? std::optional{due} : std::nullopt;
        }
        taken_ = receiver->take(1);
        if (taken_.empty()) {
            return std::nullopt;
        }
        return likely(arrives_in_turn_) ? due : receiver->identify(taken_.front());
    }

    /// All that can wait until the next message has left.
    void tidy()
    {
        if (!taken_.empty()) {
            receiver->restock(std::exchange(taken_, {}));
        }
        sender->step();
    }

    /// A step once no more messages are due.
    uint32_t wind_up()
    {
        const uint32_t work = rdmadev_worker_poll(worker);
        tidy();
        set_finished(sender->idle());
        return work;
    }

    /// While nothing arrives, only a failure can complete.
    void tidy_now_and_then()
    {
        if (++idle_turns_ % 64 == 0) {
            tidy();
        }
    }

    Case settings;

private:
    const Buffers *watched_buffers_;
    /// Then there is nothing to find out about a message, or to check.
    bool arrives_in_turn_;
    std::byte *watched_ = nullptr;
    std::byte blank_{};
    std::span<const rdmadev_wc> taken_;
    unsigned idle_turns_ = 0;
};

/// The client of a latency test.
class Ping final : public Rally {
public:
    explicit Ping(const Parts &parts)
        : Rally(parts), round_trips_(parts.round_trips), ping_pong_(settings.is_ping_pong()),
          patience_(timeout_seconds(settings.timeout) + kSecondsPerByte * settings.size)
    {}

    void start(Limit limit) override
    {
        set_finished(false);
        left_ = limit.messages;
        end_ = rte_rdtsc() + ticks_in(limit.seconds);
        open_chain();
    }

    uint32_t step() override
    {
        if (unlikely(!waiting_)) {
            return wind_up();
        }
        uint32_t work = 0;
        for (uint32_t looks = settings.looks_per_turn; looks > 0; --looks) {
            work += rdmadev_worker_poll(worker);
            if (answered()) {
                take_answer();
                return 1;
            }
        }
        if (ping_pong_) {
            tidy_now_and_then();
            if (!settings.is_reliable() && wait_.extend() > patience_) {
                give_up_ping();
            }
        }
        return work;
    }

private:
    /// For the patience: slower than any link that is worth measuring.
    static constexpr double kSecondsPerByte = 20e-9;

    bool answered()
    {
        if (!ping_pong_) {
            sender->step();
            return sender->idle();
        }
        const std::optional<MessageId> pong = arrival(ping_);
        if (pong && pong != ping_) {
            tidy(); // It was given up.
        }
        return pong == ping_;
    }

    void send_ping()
    {
        watch(ping_);
        sender->send_one(ping_);
        wait_.end();
    }

    void open_chain()
    {
        waiting_ = true;
        round_trips_.open();
        send_ping();
        round_trips_.first_left();
    }

    /// Moves on to the next ping, and says whether the slice has room for it.
    bool advance(uint64_t now)
    {
        ping_ = after(ping_);
        return --left_ > 0 && now < end_;
    }

    void take_answer()
    {
        if (likely(advance(round_trips_.now()))) {
            send_ping();
            round_trips_.next_left();
        } else {
            round_trips_.close();
            stop();
        }
        set_received(received() + 1);
        if (ping_pong_) {
            tidy();
            sender->prepare(after(ping_));
        }
    }

    void give_up_ping()
    {
        if (advance(rte_rdtsc())) {
            open_chain();
        } else {
            stop();
        }
    }

    void stop()
    {
        waiting_ = false;
        sender->flush();
    }

    RoundTrips &round_trips_;
    bool ping_pong_;
    /// For a ping that can be lost.
    double patience_;
    bool waiting_ = false;
    MessageId ping_ = 0;
    uint64_t left_ = 0;
    uint64_t end_ = 0;
    Lull wait_;
};

/// The server of a ping-pong.
class Echo final : public Rally {
public:
    explicit Echo(const Parts &parts) : Rally(parts) {}

    void expect() override
    {
        set_finished(false);
        watch(due_);
        listening_ = true;
    }

    void wrap_up() override
    {
        listening_ = false;
        sender->flush();
    }

    uint32_t step() override
    {
        if (unlikely(!listening_)) {
            return wind_up();
        }
        uint32_t work = 0;
        for (uint32_t looks = settings.looks_per_turn; looks > 0; --looks) {
            work += rdmadev_worker_poll(worker);
            if (const std::optional<MessageId> ping = arrival(due_)) {
                answer(*ping);
                return 1;
            }
        }
        tidy_now_and_then();
        return work;
    }

private:
    void answer(MessageId ping)
    {
        due_ = after(ping);
        watch(due_);
        sender->send_one(ping);
        tidy();
        sender->prepare(due_);
    }

    bool listening_ = false;
    MessageId due_ = 0;
};

} // namespace

QpTraffic::QpTraffic(const Parts &parts) : worker(parts.share.worker)
{
    if (parts.local) {
        sender.emplace(parts.settings, parts.share, *parts.local, parts.remote, parts.credits);
    }
    if (parts.exposed && parts.settings.uses_receives()) {
        receiver.emplace(parts.settings, parts.share, *parts.exposed, parts.credits);
    }
}

std::unique_ptr<QpTraffic> QpTraffic::make(const Parts &parts)
{
    if (parts.settings.test.latency && parts.role == Role::kClient) {
        return std::make_unique<Ping>(parts);
    }
    if (parts.settings.is_ping_pong()) {
        return std::make_unique<Echo>(parts);
    }
    return std::make_unique<Stream>(parts);
}

void QpTraffic::check_sends()
{
    try {
        if (sender) {
            sender->step();
        }
    } catch (const Symptom &) { // NOLINT(bugprone-empty-catch): that explains nothing.
    }
}

uint64_t QpTraffic::collect()
{
    return (sender ? sender->collect() : 0) + (receiver ? receiver->collect() : 0);
}

bool QpTraffic::all_returned() const
{
    return (!sender || sender->idle()) && (!receiver || receiver->all_returned());
}

} // namespace rdmadev::perf

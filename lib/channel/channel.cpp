// SPDX-License-Identifier: BSD-3-Clause
#include "channel.hpp"

#include "hub.hpp"
#include "report.hpp"

#include <rte_cycles.h>

#include <atomic>

// NOLINTBEGIN(bugprone-exception-escape): only for want of memory, and only as a channel fails.
namespace rdmadev::channel {
namespace {

std::atomic<uint64_t> next_id{1};

std::string why_refused(const rdmadev_cm_event &event)
{
    switch (Greeting::read(event).value_or(Greeting{}).refusal) {
    case Greeting::Refusal::version:
        return "the peer's channels are of another version";
    case Greeting::Refusal::full:
        return "the peer's hub has its max_channels already";
    case Greeting::Refusal::failed:
        return "the peer could not create a channel; see its log";
    case Greeting::Refusal::none:
        break;
    }
    std::array<char, RDMADEV_CM_EVENT_STRLEN> text{};
    return rdmadev_cm_event_format(&event, text.data());
}

rdmadev_qp_init_attr queues_for(const Commons &commons, Channel *channel) noexcept
{
    return {.pd = commons.pd,
            .send_cq = commons.cq,
            .recv_cq = commons.cq,
            .cap = {.max_send_wr = commons.max_window + Sender::kSpareSlots,
                    .max_recv_wr = commons.max_window + kClosingFrames,
                    .max_send_sge = commons.max_pieces,
                    .max_recv_sge = 1,
                    .max_inline_data = sizeof(Trailer)},
            .context = channel};
}

} // namespace

Channel::Channel(Hub &hub, const rdmadev_address &peer)
    : hub_(hub), link_{hub.commons(), Qp{hub.commons().worker, queues_for(hub.commons(), this)}},
      id_(next_id.fetch_add(1, std::memory_order_relaxed)), peer_(peer)
{
    receiver_.stock();
}

Channel::~Channel()
{
    if (const uint64_t unsure = sender_.accepted() - sender_.delivered();
        unsure != 0 && stage_ == Stage::connected && !link_.failed()) {
        warn("the channel to {} was destroyed with {} messages on their way; close it first",
             peer_text(), unsure);
    }
    link_.qp = {}; // Before its buffers are freed.
    for (auto *hook : {&due_, &watched_, &with_news_, &arrived_}) {
        hook->unlink();
    }
}

std::string Channel::peer_text() const
{
    std::array<char, RDMADEV_ADDRESS_STRLEN> text{};
    return rdmadev_address_format(&peer_, text.data());
}

void Channel::connect(const rdmadev_cm_param &param)
{
    link_.qp.connect(peer_, param);
    receiver_.start();
    fall_due();
}

void Channel::accept(rdmadev_request *request, const rdmadev_cm_param &param,
                     const Greeting &greeting)
{
    link_.qp.accept(request, param);
    sender_.set_limit(greeting.max_message_size);
    receiver_.start();
    fall_due();
}

void Channel::hand_over() noexcept
{
    handed_over_ = true;
    if (news_ != 0) {
        raise(news_);
    }
}

bool Channel::is_stillborn() const noexcept
{
    return stage_ == Stage::over && !handed_over_ && !arrived_.linked();
}

void Channel::fall_due() noexcept
{
    hub_.lines().due.push_back(due_);
}

void Channel::raise(uint32_t news) noexcept
{
    news_ |= news;
    if (handed_over_) {
        hub_.lines().news.push_back(with_news_);
        hub_.lines().wakeful = true;
    }
}

void Channel::arrive() noexcept
{
    hub_.lines().arrivals.push_back(arrived_);
    hub_.lines().wakeful = true;
}

uint16_t Channel::tx_burst(std::span<rte_mbuf *> mbufs) noexcept
{
    if (mbufs.empty()) {
        return 0;
    }
    if (closing_ || stage_ != Stage::connected) [[unlikely]] {
        rdmadev_set_last_error(closing_ ? EPIPE : ENOSPC,
                               closing_ ? "the channel is closing, or has ended"
                                        : "the channel is not open yet");
        return 0;
    }
    const size_t count = sender_.send(mbufs);
    wants_room_ = wants_room_ || count != mbufs.size();
    closing_ = link_.failed();
    fall_due();
    return static_cast<uint16_t>(count);
}

uint16_t Channel::rx_burst(std::span<rte_mbuf *> mbufs) noexcept
{
    if (!receiver_.has_unread()) {
        return 0;
    }
    const size_t count = receiver_.receive(mbufs);
    if (receiver_.has_unread()) {
        raise(RDMADEV_CHANNEL_READABLE);
    }
    if (stage_ == Stage::connected) {
        receiver_.refill(); // Now, so that a reply can tell of it.
        if (link_.credits.grant_is_due() || link_.failed()) {
            fall_due();
        }
    } else {
        tell_if_ended();
    }
    return static_cast<uint16_t>(count);
}

void Channel::close() noexcept
{
    if (!std::exchange(closing_, true)) {
        fall_due();
    }
}

rdmadev_channel_state Channel::state() const noexcept
{
    if (stage_ == Stage::over && !receiver_.has_unread()) {
        return link_.failed() ? RDMADEV_CHANNEL_FAILED : RDMADEV_CHANNEL_CLOSED;
    }
    if (closing_) {
        return RDMADEV_CHANNEL_CLOSING;
    }
    return stage_ == Stage::connecting ? RDMADEV_CHANNEL_CONNECTING : RDMADEV_CHANNEL_OPEN;
}

rdmadev_channel_info Channel::info() const noexcept
{
    return {.id = id_,
            .peer = peer_,
            .max_message_size = sender_.limit(),
            .tx_accepted = sender_.accepted(),
            .tx_delivered = sender_.delivered(),
            .rx_messages = link_.messages_read,
            .rx_nombuf = receiver_.pool_misses(),
            .error = link_.failed() ? link_.error.c_str() : nullptr,
            .qp = link_.qp};
}

void Channel::on_cm_event(const rdmadev_cm_event &event) noexcept
{
    if (event.type == RDMADEV_CM_ESTABLISHED) {
        open(event);
    } else {
        if (event.type == RDMADEV_CM_FAILED) {
            link_.fail(why_refused(event));
        }
        drain();
    }
    fall_due();
}

void Channel::open(const rdmadev_cm_event &event) noexcept
{
    if (event.is_server) {
        arrive();
    } else if (const auto greeting = Greeting::read(event)) {
        sender_.set_limit(greeting->max_message_size);
    } else {
        link_.fail("what listens at that port is not a hub");
    }
    if (stage_ == Stage::connecting) {
        stage_ = Stage::connected;
        watch();
        trace("the channel to {} is open", peer_text());
    }
}

void Channel::on_completion(const rdmadev_wc &wc) noexcept
{
    if (wc.status != RDMADEV_WC_SUCCESS) [[unlikely]] {
        on_failed_completion(wc);
    } else if (wc.wr_id != 0) { // Receives have none.
        sender_.complete(wc.wr_id);
    } else if (!link_.spoiled) {
        on_frame(wc.opcode == RDMADEV_WC_RECV ? wc.byte_len : 0);
    }
    fall_due();
}

void Channel::on_frame(uint32_t size) noexcept
{
    const std::optional<Trailer> trailer = receiver_.trailer_of_next(size);
    const uint16_t steps = trailer ? trailer->closing_steps() : uint16_t{0};
    if (!trailer || ((heard_ & Trailer::kEnd) != 0 && size != sizeof(Trailer)) ||
        (steps & heard_) != 0 ||
        ((steps & Trailer::kSawEnd) != 0 && (said_ & Trailer::kEnd) == 0) ||
        (steps == 0 && !link_.credits.hear(trailer->posted)) || !sender_.hear(trailer->read))
        [[unlikely]] {
        link_.spoil("the peer sent a frame that breaks the rules of a channel");
        return;
    }
    heard_ |= steps;
    closing_ = closing_ || steps != 0;
    if ((steps & Trailer::kSawEnd) != 0) {
        sender_.note_all_delivered();
    }
    receiver_.keep(*trailer, size);
    if (size != sizeof(Trailer)) {
        raise(RDMADEV_CHANNEL_READABLE);
    }
}

void Channel::on_failed_completion(const rdmadev_wc &wc) noexcept
{
    if (stage_ == Stage::connecting && wc.status == RDMADEV_WC_WR_FLUSH_ERR) {
        return; // On iWARP that can come ahead of the event that says why.
    }
    if (wc.wr_id != 0 && !std::exchange(send_has_failed_, true)) {
        sender_.complete(wc.wr_id - 1); // Those before it have succeeded, or would have said so.
    }
    if (wc.status != RDMADEV_WC_WR_FLUSH_ERR && !has_heard_all()) {
        link_.fail(wc.status == RDMADEV_WC_RETRY_EXC_ERR
                       ? "the peer does not answer: it has died, has stopped polling or is cut off"
                       : fmt::format("{}: {}", rdmadev_wc_status_name(wc.status),
                                     rdmadev_wc_status_advice(wc.status)));
    }
    drain();
}

void Channel::advance() noexcept
{
    if (stage_ == Stage::connected && !link_.failed()) {
        receiver_.refill();
        send_what_is_owed();
    }
    // The peer must have this end's last word before it hears of the disconnection.
    if (link_.failed() || (has_heard_all() && said_ == heard_ && sender_.is_idle())) {
        drain();
    }
    // One who waits for room must hear that there will be none.
    if (closing_ && sender_.limit() != 0 && stage_ != Stage::over &&
        std::exchange(wants_room_, false)) {
        raise(RDMADEV_CHANNEL_WRITABLE);
    }
    if (stage_ == Stage::draining && (cannot_drain_ || link_.qp.drained())) {
        finish();
    } else if (stage_ == Stage::draining) {
        hub_.lines().draining.push_back(watched_);
    }
}

void Channel::send_what_is_owed() noexcept
{
    sender_.flush();
    if (closing_) {
        const int ready = (sender_.has_unfinished() ? 0 : Trailer::kEnd) |
                          ((heard_ & Trailer::kEnd) != 0 ? Trailer::kSawEnd : 0);
        if (const auto steps = static_cast<uint16_t>(ready & ~said_);
            steps != 0 && sender_.has_slot()) {
            sender_.tell(link_.credits.told(), steps);
            said_ |= steps;
        }
    }
    if (link_.credits.grant_is_due() && sender_.has_slot() &&
        (heard_ & said_ & Trailer::kEnd) == 0) {
        sender_.tell(link_.credits.spend(), 0);
    }
    if (sender_.has_room() && sender_.has_unfinished()) {
        fall_due(); // The hub is out of frames.
    } else if (sender_.has_room() && !closing_ && std::exchange(wants_room_, false)) {
        raise(RDMADEV_CHANNEL_WRITABLE);
    }
}

void Channel::watch() noexcept
{
    probe_time_ = rte_rdtsc() + hub_.probe_interval();
    hub_.lines().watched.push_back(watched_);
}

void Channel::probe() noexcept
{
    watched_.unlink();
    watch();
    receiver_.check_progress();
    if (sender_.is_idle()) {
        sender_.probe();
    }
    fall_due();
}

/// What has arrived is still in the CQ, so the QP is destroyed only when that has been polled.
void Channel::drain() noexcept
{
    if (stage_ < Stage::draining) {
        stage_ = Stage::draining;
        closing_ = true;
        watched_.unlink();
        cannot_drain_ = rdmadev_disconnect(link_.qp) != 0; // The device has failed.
    }
}

void Channel::finish() noexcept
{
    stage_ = Stage::over;
    watched_.unlink();
    if (!has_heard_all()) {
        link_.fail("the peer broke off: it destroyed its channel, or gave up on this end");
    }
    link_.qp = {};
    sender_.release();
    receiver_.release();
    if (receiver_.has_unread()) {
        raise(RDMADEV_CHANNEL_READABLE);
        if (!handed_over_) {
            arrive();
        }
    }
    trace("the channel to {} is over: {}", peer_text(), link_.failed() ? link_.error : "closed");
    tell_if_ended();
}

void Channel::tell_if_ended() noexcept
{
    if (stage_ == Stage::over && !receiver_.has_unread()) {
        receiver_.expect_no_more();
        news_ = 0;
        raise(RDMADEV_CHANNEL_ENDED);
    }
}

} // namespace rdmadev::channel
// NOLINTEND(bugprone-exception-escape)

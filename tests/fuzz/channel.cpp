// SPDX-License-Identifier: BSD-3-Clause
// The target "channel": a greeting and frames from a bare QP, for a hub that has other channels.

#include "../roce/dice.hpp"
#include "../roce/negotiation.hpp"
#include "script.hpp"

#include <fmt/core.h>
#include <rte_mbuf.h>

#include <deque>

namespace rdmadev::test::fuzz {
namespace {

constexpr uint32_t kLongestMessage = 12'000;
constexpr size_t kTrailerSize = 16;

uint64_t little_endian(const Bytes &bytes, size_t offset, size_t size)
{
    uint64_t value = 0;
    std::memcpy(&value, &bytes.at(offset), size);
    return value;
}

/// A step gives a trailer's two counts as their growth since the last frame.
class Counts {
public:
    void translate(Bytes &frame, bool into_wire)
    {
        for (size_t index = 0; index < last_.size() && frame.size() >= kTrailerSize; ++index) {
            const size_t offset = frame.size() - kTrailerSize + 4 * (index + 1);
            const auto given = static_cast<uint32_t>(little_endian(frame, offset, 4));
            const uint32_t other = into_wire ? last_.at(index) + given : given - last_.at(index);
            last_.at(index) = into_wire ? other : given;
            std::memcpy(&frame[offset], &other, sizeof other);
        }
    }

private:
    std::array<uint32_t, 2> last_{};
};

/// The messages in some frames, by doc/channel.md. A channel may fail sooner, but give no others.
class MessageModel {
public:
    void add(const Bytes &frame)
    {
        const size_t trailer = frame.size() - kTrailerSize;
        broken_ = broken_ || frame.size() < kTrailerSize ||
                  4 * little_endian(frame, trailer, 2) > trailer;
        if (broken_) {
            return;
        }
        const size_t data_size = trailer - 4 * little_endian(frame, trailer, 2);
        for (size_t end = trailer; end != data_size; end -= 4) {
            lengths_.push_back(little_endian(frame, end - 4, 4));
        }
        std::copy_n(frame.begin(), data_size, std::back_inserter(data_));
    }

    void expect_next(const Bytes &message)
    {
        ASSERT_FALSE(lengths_.empty()) << "a message that was never sent";
        ASSERT_EQ(message.size(), lengths_.front());
        EXPECT_LE(message.size(), kLongestMessage);
        ASSERT_LE(taken_ + message.size(), data_.size());
        EXPECT_TRUE(std::ranges::equal(message, std::span(data_).subspan(taken_, message.size())));
        taken_ += message.size();
        lengths_.pop_front();
    }

private:
    Bytes data_;
    std::deque<size_t> lengths_;
    size_t taken_ = 0;
    bool broken_ = false;
};

/// A device with a hub that listens.
struct HubHost {
    HubHost(Network &net, const Address &own, rdmadev_hub_attr attr = {})
        : node(net, own, ",workers=1"), hub(node.host.worker, completed(attr))
    {
        hub.listen(kService);
    }

    rdmadev_hub_attr completed(rdmadev_hub_attr attr) const
    {
        attr.pool = pool;
        attr.max_message_size = kLongestMessage;
        attr.window = 64 * 1024;
        attr.timeout_ms = 3'600'000; // Its probes go by the real clock.
        return attr;
    }

    /// Whether the channel took a message of this size.
    bool send(Channel &channel, size_t size) const
    {
        Mbuf message = to_chain(pool, pattern(size, kOwnSeed));
        std::array burst{message.get()};
        return message && channel.tx_burst(burst) == 1 && message.release() != nullptr;
    }

    static std::vector<Bytes> receive(Channel &channel, size_t most = 32)
    {
        std::vector<rte_mbuf *> room(most);
        std::vector<Bytes> messages;
        for (rte_mbuf *mbuf : channel.rx_burst(room)) {
            messages.push_back(contents(Mbuf(mbuf).get()));
        }
        return messages;
    }

    GuardedPool pool{63, 512};
    Node node;
    Hub hub;
};

std::string hub_address(const Address &host, uint16_t port = kService)
{
    return fmt::format("{}:{}", host.ip.text(), port);
}

/// The first step is the bare QP's Role, and then its greeting.
class ChannelScene {
public:
    enum class Role : uint8_t { kClient, kServer, kRefuser, kCount };
    enum class Step : uint8_t {
        kFrame, ///< Whether it is a WRITE, how many bytes of data to put first (2), and the rest.
        kRead,  ///< How many messages.
        kSend,  ///< A size (2).
        kClose,
        kEmptyPool, ///< How many mbufs to leave, or from 32 on all.
        kDisconnect,
        kWait,
        kCount
    };

    explicit ChannelScene(const Bytes &opening)
    {
        bystanders_[0] = Channel(own_.hub, hub_address(kOwn).c_str());
        run();
        bystanders_[1] = own_.hub.accept();
        Reader read(opening);
        role_ = choose<Role>(read);
        greeting_ = rest_of(opening, read);
        greeting_.resize(RDMADEV_MAX_CONNECT_DATA);
        if (role_ == Role::kClient) {
            bare_.qp.connect(address_of(kOwn), carrying(greeting_));
        } else {
            channel_ = Channel(own_.hub, hub_address(kOwn, listener_.port()).c_str());
        }
        run();
        if (role_ == Role::kClient) {
            channel_ = own_.hub.accept();
        }
        while (bare_.state() == RDMADEV_QPS_RTS && bare_.try_post_recv(sink()) == 0) {
        }
    }

    void perform(const Bytes &step)
    {
        if (!channel_) {
            return;
        }
        Reader read(step);
        switch (choose<Step>(read)) {
        case Step::kFrame:
            send_frame(step, read);
            break;
        case Step::kRead:
            read_messages(read.number(1));
            break;
        case Step::kSend:
            own_.send(channel_, read.number(2) % (kLongestMessage + 100));
            break;
        case Step::kClose:
            channel_.close();
            break;
        case Step::kEmptyPool:
            empty_pool(read.number(1) % 64);
            break;
        case Step::kDisconnect:
            rdmadev_disconnect(bare_.qp);
            break;
        default:
            pass_time(net_, read);
        }
        run();
    }

    void finish()
    {
        hoard_.clear();
        expect_bystanders_to_work();
        if (!channel_) {
            return;
        }
        rdmadev_disconnect(bare_.qp);
        run();
        while (read_messages(32) != 0) {
            run();
        }
        run();
        EXPECT_TRUE(ended_) << "it stays " << rdmadev_channel_state_name(channel_.state());
        const rdmadev_channel_info info = channel_.info();
        EXPECT_EQ(channel_.state(),
                  info.error != nullptr ? RDMADEV_CHANNEL_FAILED : RDMADEV_CHANNEL_CLOSED);
        EXPECT_LE(info.tx_delivered, info.tx_accepted);
    }

private:
    static constexpr uint32_t kDepth = 24;
    static constexpr size_t kSlotSize = 4200; ///< More than a frame may have.

    static void on_cm_event(const rdmadev_cm_event *event, void *context)
    {
        auto &self = *static_cast<ChannelScene *>(context);
        if (event->type == RDMADEV_CM_REQUEST && self.role_ == Role::kServer) {
            self.bare_.qp.accept(event->request, carrying(self.greeting_));
        } else if (event->type == RDMADEV_CM_REQUEST) {
            rdmadev_reject(event->request, self.own_.node.host.worker, self.greeting_.data(),
                           RDMADEV_MAX_CONNECT_DATA);
        }
    }

    [[nodiscard]] rdmadev_sge sink() const
    {
        return bare_.memory.sge(kDepth * kSlotSize, kSlotSize);
    }

    /// Until nothing more happens without time passing.
    void run()
    {
        for (unsigned rounds = 0, quiet = 0; quiet < 3; ++rounds) {
            ASSERT_LT(rounds, 10'000U) << "the hub never goes quiet";
            quiet = net_.poll() ? 0 : quiet + 1;
            std::array<rdmadev_channel_event, 4> events{};
            for (const rdmadev_channel_event &event : own_.hub.poll(events)) {
                if (event.channel == channel_) {
                    EXPECT_FALSE(ended_) << "news after the end";
                    ended_ = (event.news & RDMADEV_CHANNEL_ENDED) != 0;
                }
            }
            sending_ -= poll_all(bare_.send_cq).size();
            for (const rdmadev_wc &wc : poll_all(bare_.recv_cq)) {
                if (wc.status == RDMADEV_WC_SUCCESS) {
                    bare_.post_recv(sink());
                }
                quiet = 0;
            }
        }
    }

    void send_frame(const Bytes &step, Reader &read)
    {
        const bool as_write = read.number(1) == 1;
        Bytes frame = pattern(read.number(2) % kSlotSize, kPeerSeed, frames_ * kSlotSize);
        const Bytes rest = rest_of(step, read);
        frame.insert(frame.end(), rest.begin(), rest.end());
        if (frame.size() > kSlotSize || sending_ == kDepth || bare_.state() != RDMADEV_QPS_RTS) {
            return;
        }
        counts_.translate(frame, true);
        const size_t offset = frames_++ % kDepth * kSlotSize;
        std::ranges::copy(frame, bare_.memory.bytes(offset).begin());
        bare_.post(as_write ? wr::write({}, {}).imm(0)
                            : wr::send(bare_.memory.sge(offset, frame.size())));
        ++sending_;
        model_.add(as_write ? Bytes() : frame);
    }

    size_t read_messages(size_t most)
    {
        const std::vector<Bytes> messages = HubHost::receive(channel_, most);
        for (const Bytes &message : messages) {
            model_.expect_next(message);
        }
        return messages.size();
    }

    void empty_pool(size_t left)
    {
        hoard_.clear();
        if (left < 32) {
            hoard_ = take_all(own_.pool);
            hoard_.resize(hoard_.size() - std::min(left, hoard_.size()));
        }
    }

    void expect_bystanders_to_work()
    {
        constexpr size_t kSize = 300;
        ASSERT_TRUE(own_.send(bystanders_[0], kSize)) << rdmadev_last_error();
        run();
        EXPECT_TRUE(HubHost::receive(bystanders_[1]) == std::vector(1, pattern(kSize, kOwnSeed)));
    }

    Network net_{1};
    HubHost own_{net_, kOwn, {.on_cm_event = on_cm_event, .context = this}};
    Listener listener_{own_.node.host.worker, {.port = kService + 1}};
    Side bare_{
        own_.node.host,
        {.cap = {kDepth, kDepth}, .cq_size = kDepth, .memory_size = (kDepth + 1) * kSlotSize}};
    std::array<Channel, 2> bystanders_;
    Channel channel_;
    Role role_{};
    Bytes greeting_;
    Counts counts_;
    MessageModel model_;
    std::vector<Mbuf> hoard_;
    size_t frames_ = 0;
    size_t sending_ = 0;
    bool ended_ = false;
};

/// What one real hub says to another.
Script channel_seed(uint64_t number)
{
    using Step = ChannelScene::Step;
    Dice dice(number);
    Network net;
    HubHost own(net, kOwn);
    HubHost partner(net, kPeer);
    const auto role = static_cast<ChannelScene::Role>(number % 2);
    Script script;
    Counts counts;
    net.rule = [&](const Frame &frame) {
        if (!frame.packet || frame.packet->from != kPeer) {
            return Fate(1);
        }
        if (frame.mad && script.empty()) {
            script.push_back(
                step_of(std::span<const std::byte>(frame.mad->private_data()).first(16), role));
        } else if (Bytes bytes = frame.packet->payload;
                   !frame.mad && frame.packet->op == Op::kSendOnly) {
            counts.translate(bytes, false);
            const size_t trailer = bytes.size() - kTrailerSize;
            const size_t data = trailer - 4 * little_endian(bytes, trailer, 2);
            script.push_back(
                step_of(std::span(bytes).subspan(data), Step::kFrame, 0, data >> 8U, data));
        }
        return Fate(1);
    };
    const auto run = [&] {
        for (unsigned round = 0; round < 8; ++round) {
            own.hub.poll();
            partner.hub.poll();
            net.settle();
        }
    };
    const bool is_server = role == ChannelScene::Role::kClient;
    Channel client((is_server ? partner : own).hub, hub_address(is_server ? kOwn : kPeer).c_str());
    run();
    Channel server = (is_server ? own : partner).hub.accept();
    Channel &ours = is_server ? server : client;
    Channel &theirs = is_server ? client : server;
    for (unsigned round = 0; round < 4; ++round) {
        for (uint32_t count = dice.between(1, 4); count != 0; --count) {
            partner.send(theirs, dice.pick<size_t>({0, 1, 20, 40, 600, 4076, kLongestMessage}));
        }
        if (const size_t size = dice.pick<size_t>({10, 5000}); own.send(ours, size)) {
            script.push_back(step_of({}, Step::kSend, size >> 8U, size));
        }
        run();
        HubHost::receive(theirs);
        HubHost::receive(ours);
        script.push_back(step_of({}, Step::kRead, 32));
    }
    if (dice.chance(0.5)) {
        ours.close();
        script.push_back(step_of({}, Step::kClose));
    } else {
        theirs.close();
    }
    run();
    net.rule = nullptr;
    return script;
}

} // namespace

const Target kChannel{"channel", play<ChannelScene>, channel_seed};

} // namespace rdmadev::test::fuzz

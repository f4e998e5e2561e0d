// SPDX-License-Identifier: BSD-3-Clause
// Sixteen processes, connected all to all under a checked load, while some are killed and
// restarted.

#include "fixture.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <random>
#include <thread>

namespace rdmadev::test {
namespace {

constexpr unsigned kMembers = 16;
constexpr uint16_t kFirstPort = 5000;
constexpr size_t kLongest = 40'000;
constexpr unsigned kReceives = 2;

/// What all the processes see.
struct Board {
    /// It is raised before a member is killed, so a link may fail only once this has changed.
    std::array<std::atomic<uint32_t>, kMembers> lives;
    /// The life of the second member in which the first last finished a round with it.
    std::array<std::array<std::atomic<uint32_t>, kMembers>, kMembers> met;
    std::atomic<uint64_t> rounds;
    std::atomic<uint64_t> bytes;
    std::atomic<uint64_t> broken_links;
    std::atomic<bool> over;
};

/// In the connection manager's private data.
struct Card {
    uint32_t member;
    uint32_t life;
    uint64_t seed;
    std::array<Remote, 2> memory;
};

/// One end of a connection. Each round is a WRITE, a READ of it, an atomic and a SEND, posted at
/// once, for mapped memory or for the heap.
class Link {
public:
    Link(Host &host, rdmadev_cq *cq, uint64_t seed)
        : mapped_(make_shareable(host)), heap_(host.pd, kLongest + 8),
          own_(host.pd, (3 + kReceives) * kLongest), seed_(seed), random_(seed),
          qp(host.worker, {.pd = host.pd, .send_cq = cq, .recv_cq = cq, .context = this})
    {}

    [[nodiscard]] Card card(unsigned member, uint32_t life) const
    {
        return {member, life, seed_, {mapped_.remote(), heap_.remote()}};
    }

    void expect_messages()
    {
        for (unsigned slot = 0; slot < kReceives; ++slot) {
            post_receive(slot);
        }
    }

    void begin_round()
    {
        size_ = random_() % (random_() % 4 == 0 ? kLongest : 200);
        kind_ = random_() % 2;
        const Remote target = peer.value().memory.at(kind_);
        fill_pattern(own_.bytes(0, size_), seed_ + ++sent_);
        const rdmadev_sge data = own_.sge(0, size_);
        const Remote past_counter{target.addr + 8, target.rkey};
        for (const Request &request :
             {wr::write(data, past_counter), wr::read(own_.sge(kLongest, size_), past_counter),
              wr::fetch_add(own_.sge(2 * kLongest, 8), target, 1),
              wr::send(data).imm(static_cast<uint32_t>(size_))}) {
            const rdmadev_send_wr wr = request.wr();
            ASSERT_EQ(qp.post({&wr, 1}), 1U) << rdmadev_last_error();
            ++posted;
        }
    }

    /// For one that has succeeded. True if it ends a round.
    bool take(const rdmadev_wc &wc)
    {
        if (wc.opcode == RDMADEV_WC_RECV) {
            EXPECT_EQ(wc.byte_len, wc.imm_data);
            EXPECT_TRUE(has_pattern(own_.bytes((3 + wc.wr_id) * kLongest, wc.byte_len),
                                    peer.value().seed + ++received_));
            post_receive(wc.wr_id);
        } else if (wc.opcode == RDMADEV_WC_RDMA_READ) {
            EXPECT_TRUE(has_pattern(own_.bytes(kLongest, size_), seed_ + sent_));
        } else if (wc.opcode == RDMADEV_WC_FETCH_ADD) {
            EXPECT_EQ(own_.word(2 * kLongest), additions_.at(kind_)++);
        }
        return wc.opcode == RDMADEV_WC_SEND;
    }

    [[nodiscard]] size_t size() const { return size_; }

private:
    static Buffer make_shareable(Host &host)
    {
        const Shareable shareable;
        return {host.pd, kLongest + 8};
    }

    void post_receive(uint64_t slot)
    {
        const Local into{own_.sge((3 + slot) * kLongest, kLongest)};
        const rdmadev_recv_wr wr = into.recv_wr(slot);
        ASSERT_EQ(qp.post({&wr, 1}), 1U) << rdmadev_last_error();
        ++posted;
    }

    Buffer mapped_;
    Buffer heap_;
    Buffer own_;
    uint64_t seed_;
    std::mt19937_64 random_;
    uint64_t sent_ = 0;
    uint64_t received_ = 0;
    std::array<uint64_t, 2> additions_{};
    size_t size_ = 0;
    size_t kind_ = 0;

public:
    Qp qp;
    std::optional<Card> peer;
    std::optional<unsigned> called; ///< The member that this end has asked.
    unsigned posted = 0;
    bool ended = false;
};

/// It calls each member with a lower number, again and again.
class Member {
public:
    Member(Board &board, unsigned number)
        : board_(board), number_(number), life_(board.lives.at(number).load()),
          random_(number * 1000 + life_)
    {
        for (unsigned other = 0; other < number; ++other) {
            call(other);
        }
    }

    void run()
    {
        while (!board_.over.load() && !testing::Test::HasFailure()) {
            check(rdmadev_worker_wait(station_.host.worker, 10));
            station_.host.worker.poll();
            for (const rdmadev_cm_event &event : station_.host.cm_events()) {
                on_event(event);
            }
            for (const rdmadev_wc &wc : poll_all(cq_)) {
                on_completion(*static_cast<Link *>(rdmadev_qp_context(wc.qp)), wc);
            }
            retire_links();
        }
    }

private:
    template <class Join> void add_link(Join join)
    {
        Link &link = links_.emplace_back(station_.host, cq_, random_());
        const Card card = link.card(number_, life_);
        const rdmadev_conn_param conn = patient().param;
        join(link, rdmadev_cm_param{&card, sizeof card, 60'000, &conn});
        link.expect_messages();
    }

    void call(unsigned other)
    {
        add_link([&](Link &link, const rdmadev_cm_param &param) {
            link.called = other;
            link.qp.connect({station_.host.gid(), static_cast<uint16_t>(kFirstPort + other)},
                            param);
        });
    }

    static Card card_in(const rdmadev_cm_event &event)
    {
        Card card{};
        std::memcpy(&card, &event.private_data[0], sizeof card);
        return card;
    }

    void expect_peer_killed(const Link &link) const
    {
        EXPECT_TRUE(!link.peer || board_.over.load() ||
                    board_.lives.at(link.peer->member).load() != link.peer->life)
            << "a link from " << number_ << " has failed, though its peer lives";
    }

    void on_event(const rdmadev_cm_event &event)
    {
        if (event.type == RDMADEV_CM_REQUEST) {
            add_link([&](Link &link, const rdmadev_cm_param &param) {
                link.peer = card_in(event);
                link.qp.accept(event.request, param);
            });
            return;
        }
        Link &link = *static_cast<Link *>(event.context);
        if (event.type == RDMADEV_CM_ESTABLISHED) {
            link.peer = link.called ? card_in(event) : link.peer;
            link.begin_round();
            return;
        }
        expect_peer_killed(link);
        board_.broken_links += event.type == RDMADEV_CM_DISCONNECTED ? 1 : 0;
        link.ended = true;
        check(rdmadev_qp_drain(link.qp));
    }

    void on_completion(Link &link, const rdmadev_wc &wc)
    {
        --link.posted;
        if (wc.status != RDMADEV_WC_SUCCESS) {
            EXPECT_TRUE(wc.status == RDMADEV_WC_RETRY_EXC_ERR ||
                        wc.status == RDMADEV_WC_WR_FLUSH_ERR)
                << wc;
            expect_peer_killed(link);
        } else if (link.take(wc)) {
            const Card &peer = link.peer.value();
            board_.met.at(number_).at(peer.member) = peer.life;
            ++board_.rounds;
            board_.bytes += 3 * link.size();
            link.begin_round();
        }
    }

    void retire_links()
    {
        for (auto link = links_.begin(); link != links_.end();) {
            if (!link->ended || !rdmadev_qp_drained(link->qp)) {
                ++link;
                continue;
            }
            EXPECT_EQ(link->posted, 0U) << "buffers have not come back";
            const std::optional<unsigned> again = link->called;
            link = links_.erase(link);
            if (again) {
                call(*again);
            }
        }
    }

    Board &board_;
    unsigned number_;
    uint32_t life_;
    std::mt19937_64 random_;
    Station station_;
    Cq cq_{station_.host.worker, 1024};
    Listener listener_{station_.host.worker, {.port = static_cast<uint16_t>(kFirstPort + number_)}};
    std::list<Link> links_;
};

class Storm : public testing::Test {
public:
    ~Storm() override { munmap(&board, sizeof board); }

protected:
    void start(unsigned number)
    {
        for (auto &life : board.met.at(number)) {
            life = 0;
        }
        members.at(number).emplace([this, number](const Line &) { Member{board, number}.run(); });
    }

    void await(const Condition &done)
    {
        const auto all_run = [this] {
            return std::ranges::all_of(members, [](auto &member) { return member->runs(); });
        };
        const auto rest = [] {
            std::this_thread::sleep_for(std::chrono::milliseconds{2});
            return true;
        };
        ASSERT_TRUE(poll_until(rest, [&] { return done() || !all_run(); }));
        ASSERT_TRUE(all_run());
    }

    [[nodiscard]] bool all_have_met() const
    {
        for (unsigned one = 0; one < kMembers; ++one) {
            for (unsigned other = 0; other < kMembers; ++other) {
                if (one != other && board.met.at(one).at(other) != board.lives.at(other)) {
                    return false;
                }
            }
        }
        return true;
    }

    Board &board = *static_cast<Board *>(
        mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    std::array<std::optional<Child>, kMembers> members;
};

TEST_F(Storm, SixteenProcessesKeepEveryByteWhileSomeAreKilled)
{
    const char *asked = std::getenv("RDMADEV_TEST_KILLS"); // NOLINT(concurrency-mt-unsafe)
    const unsigned long kills = asked != nullptr ? std::stoul(asked) : 20;
    for (unsigned number = 0; number < kMembers; ++number) {
        board.lives.at(number) = 1;
        start(number);
    }
    ASSERT_NO_FATAL_FAILURE(await([&] { return all_have_met(); }));
    std::mt19937 random{1}; // NOLINT(cert-msc*): the victims are the same each time
    for (unsigned long kill = 0; kill < kills; ++kill) {
        const unsigned victim = random() % kMembers;
        ++board.lives.at(victim);
        ASSERT_TRUE(members.at(victim)->kill());
        start(victim);
        // The next may come while links are still being made.
        const uint64_t rounds = board.rounds + random() % 1000;
        ASSERT_NO_FATAL_FAILURE(await([&] { return board.rounds >= rounds; }));
    }
    ASSERT_NO_FATAL_FAILURE(await([&] { return all_have_met(); }));
    board.over = true;
    for (auto &member : members) {
        EXPECT_TRUE(member->succeeds());
    }
    EXPECT_GT(board.broken_links, 0U);
    EXPECT_EQ(sockets_named(own_address() + "/"), 0U);
    std::cout << kills << " kills broke " << board.broken_links << " links; " << board.rounds
              << " rounds checked " << board.bytes / 1'000'000 << " MB\n";
}

} // namespace
} // namespace rdmadev::test

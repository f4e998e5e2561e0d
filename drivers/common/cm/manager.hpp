// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "../number_table.hpp"
#include "../queue_pair.hpp"
#include "directory.hpp"
#include "transport.hpp"

#include <deque>
#include <map>

namespace rdmadev::soft::cm {

/// One worker's connection manager. All of it is on the engine's side, and the owner's calls reach
/// it through on_engine(). A message may arrive at any worker, and goes by letter to the right one.
///
///     client:  requesting ──REP──▶ replied ──the owner polls──▶ established ─▶ disconnecting
///     server:  a Request ──accept──▶ accepting ──RTU or data──▶     │              │
///                                                                   └──▶ closed ◀──┘
///
/// Every stage can also end in closed, where a connection stays for as long as it has its QP.
class Manager final : public core::ConnectionManager, ConnectionWatcher {
public:
    Manager(Worker &worker, Transport &transport);
    Manager(const Manager &) = delete;
    Manager &operator=(const Manager &) = delete;
    ~Manager();

    // The owner's side, in manager_calls.cpp.

    std::unique_ptr<core::Listener> listen(const rdmadev_listen_attr &attr) override;
    void connect(core::Qp &qp, const rdmadev_address &peer, const core::CmParam &param) override;
    void lookup(const rdmadev_address &peer, const core::CmParam &param) override;
    void accept(core::CmRequest &request, core::Qp &qp, const core::CmParam &param) override;
    void establish(core::Qp &qp) override;
    void reject(core::CmRequest &request, core::PrivateData private_data) override;
    void disconnect(core::Qp &qp) override;
    uint32_t poll(std::span<rdmadev_cm_event> events) noexcept;

    // The engine's side.

    /// @p origin leads back to the sender, by the MAC address that the message came from.
    void receive(const rdmadev_path &origin, std::span<const std::byte> bytes) noexcept;

    /// For a message that must not overtake its connection's data: the index of the worker that it
    /// is for.
    [[nodiscard]] std::optional<uint32_t>
    follows_data_to(std::span<const std::byte> bytes) const noexcept;

    /// For a transport that can tell: the peer of a QP's connection is no more.
    void on_peer_gone(uint32_t number) noexcept;

    [[nodiscard]] bool has_output() const noexcept { return !answers_.empty() || !due_.empty(); }
    /// Sends up to @p limit messages.
    void transmit(uint32_t limit) noexcept;

private:
    enum class Stage : uint8_t {
        looking_up,
        requesting,
        replied,
        accepting,
        established,
        disconnecting,
        closed
    };

    struct Connection;
    class Listener;

    /// A message that is sent until it is answered, and what is needed only meanwhile.
    struct Exchange final : Timer {
        Exchange(Manager &owner, Connection &of, const Message &first);
        ~Exchange() override { hook.unlink(); }
        void on_timer() noexcept override;
        void send_soon() noexcept;
        /// Starts the timer, for an interval or until the deadline.
        void wait() noexcept;
        void slow_down() noexcept;

        Manager &manager;
        Connection &connection;
        Message message;
        std::unique_ptr<NextHop> next_hop;
        Time deadline;
        Time interval;
        bool sent = false;
        uint64_t turn = 0; ///< While it is due: it follows this many answers.
        plumbing::ListHook<Exchange> hook{this};
        rdmadev_qp_attr wanted{}; ///< For a client's QP, before the reply.
        void *lookup_context = nullptr;
    };

    /// It is small, since an established one lives as long as its QP.
    struct Connection {
        [[nodiscard]] uint32_t num() const noexcept { return number; }
        [[nodiscard]] PeerNumber peer(uint32_t its) const noexcept
        {
            return {core::IpAddress{path.gid}, its};
        }

        QueuePair *qp = nullptr;
        std::unique_ptr<Exchange> exchange;
        rdmadev_path path{}; ///< With the last MAC address that was known.
        uint32_t number = 0;
        uint32_t remote_id = 0;
        uint32_t qp_num = 0;
        uint32_t remote_qp_num = 0;
        std::chrono::duration<uint32_t, std::milli> timeout{};
        uint16_t port = 0;
        Stage stage{};
        bool is_server : 1 = false;
        bool moves_own_qp : 1 = false; ///< The application does, having given terms.
    };

    /// Takes a connection out of the table and frees it.
    struct Discard {
        Manager *manager;
        void operator()(Connection *connection) const noexcept;
    };
    using NewConnection = std::unique_ptr<Connection, Discard>;

    struct Notice {
        rdmadev_cm_event event;
        /// Its event is dropped if this has lost its QP meanwhile. 0 for none.
        uint32_t connection = 0;
        bool is_reply = false;        ///< The QP is to be brought up first.
        Listener *listener = nullptr; ///< For a REQUEST.
    };

    struct Answer {
        rdmadev_path path;
        Message message;
    };

    // In manager.cpp: the life of a connection.
    NewConnection add_connection(const rdmadev_path &path, uint16_t port, Stage stage,
                                 const core::CmParam &param);
    void attach(Connection &connection, QueuePair &qp) noexcept;
    void begin_exchange(Connection &connection, const Message &message);
    /// Sends a message once. It is lost if too many wait, as on any network.
    void send(const rdmadev_path &path, const Message &message) noexcept;
    [[nodiscard]] Message message_for(const Connection &connection, Kind kind) const noexcept;
    [[nodiscard]] Message disconnect_request(const Connection &connection) const noexcept;
    /// @p message supplies the private data, and the reason of a refusal.
    [[nodiscard]] static Notice notice_of(const Connection &connection, rdmadev_cm_event_type type,
                                          const Message *message = nullptr) noexcept;
    void notify(const Notice &notice) noexcept;
    void establish(Connection &connection) noexcept;
    /// Ends it from this side, in whichever way its stage calls for. It may be gone afterwards.
    void hang_up(Connection &connection) noexcept;
    /// Tells the peer that an attempt is off, and closes it.
    void give_up(Connection &connection, Reason reason, rdmadev_cm_cause cause) noexcept;
    /// It is gone afterwards, unless it has its QP.
    void close(Connection &connection, rdmadev_cm_cause cause,
               const Message *message = nullptr) noexcept;
    void on_deadline(Connection &connection) noexcept;
    /// Ends a connection, of any worker, whose peer has forgotten it. 0 is none.
    void end_stale(uint32_t number);
    void on_first_request(uint32_t number) noexcept override;
    void on_reset(uint32_t number) noexcept override;
    void examine(uint32_t number, core::Diagnosis &diagnosis) override;

    // In manager_receive.cpp.
    void route(const rdmadev_path &origin, const Message &message) noexcept;
    /// False if @p worker is this one, or is gone. If it has too many letters, the message is lost.
    bool forward(uint32_t worker, const rdmadev_path &origin, const Message &message);
    void on_request(const rdmadev_path &origin, const Message &message);
    /// Deals with a copy of an earlier one, and says whether it was.
    bool is_repeated(const Request &request);
    /// Gives a request its last answer, which copies of it will get too. That frees one that was
    /// kept.
    void conclude(const Request &request, const Message &answer) noexcept;
    void on_stray(const rdmadev_path &origin, const Message &message) noexcept;
    /// False if it is out of place.
    bool on_message(Connection &connection, const rdmadev_path &origin, const Message &message);
    bool on_reply(Connection &connection, const rdmadev_path &origin, const Message &reply);
    bool on_reject(Connection &connection, const Message &message);
    bool on_disconnect(Connection &connection, const Message &message) noexcept;
    void on_lookup_answer(Connection &connection, const Message &answer) noexcept;
    /// Asks again, if the refusal calls for that.
    bool try_again(Connection &connection, const Message &refusal);
    void ask_to_wait(const rdmadev_path &origin, const Message &message, uint32_t id) noexcept;

    // In manager_calls.cpp.
    /// The way back to a client, as its request asks for.
    [[nodiscard]] static rdmadev_path path_back(const Request &request) noexcept;
    [[nodiscard]] Message opening(Kind kind, const Connection &connection, rdmadev_qp_type type,
                                  const core::CmParam &param) const noexcept;
    void make_offer(Message &message, const Offer &offer, const core::Qp &qp,
                    const rdmadev_qp_attr &attr) const noexcept;
    /// Fills in what the peer decides, and lowers the READ depths and the recovery to its offer.
    static void take_offer(rdmadev_qp_attr &attr, const Offer &offer,
                           const Message &message) noexcept;
    void check_free(const QueuePair &qp) const;
    /// Fails if the application starts attempts and does not poll for their ends.
    void check_polled() const;
    void accept_connection(const Request &request, QueuePair &qp, const core::CmParam &param);
    /// A client's last word.
    void confirm(Connection &connection) noexcept;
    /// Does what an event needs of the owner. False if it is not to be reported.
    bool settle(const Notice &notice) noexcept;

    Worker &worker_;
    Transport &transport_;
    Directory &directory_;
    core::IpAddress address_;
    uint64_t guid_;
    NumberTable<Connection> connections_; ///< It owns them.
    std::map<ServiceId, Listener *> listeners_;
    std::deque<Notice> notices_;
    std::deque<Answer> answers_;
    uint64_t answers_sent_ = 0;
    plumbing::List<Exchange> due_; ///< Those whose message is to be sent.
};

class Manager::Listener final : public core::Listener {
public:
    Listener(Manager &manager, const rdmadev_listen_attr &asked);
    ~Listener() override;

    [[nodiscard]] uint16_t port() const noexcept override { return attr.port; }

    rdmadev_listen_attr attr;
    uint32_t waiting = 0; ///< Requests that have not been polled.

private:
    Manager &manager_;
    std::unique_ptr<PortClaim> claim_;
};

} // namespace rdmadev::soft::cm

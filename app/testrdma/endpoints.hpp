// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "objects.hpp"

#include <list>
#include <optional>

// The objects that take part in a conversation: QPs, and what they receive from, send to and are
// connected through.
namespace testrdma {

/// Where a datagram goes, or came from.
struct Correspondent {
    rdmadev_path path{};
    std::optional<uint32_t> qp_num{};
    uint32_t qkey = kOwnQkey;

    /// Stands for the sending QP's Q_Key.
    static constexpr uint32_t kOwnQkey = 1U << 31U;
};

struct Ah final : Owner<Kind::kAh, rdmadev::Ah> {
    Ah(Worker &worker, Pd &pd, const Correspondent &to);
    [[nodiscard]] std::string describe() const override;

    Correspondent target;
};

/// A QP's own receive queue, or an SRQ.
class Receiver {
public:
    struct Posted {
        uint64_t id;
        std::vector<rdmadev_sge> list;
    };

    Receiver(const Object &queue, Pd &domain) : owner(queue), buffers_pd(domain) {}
    Receiver(const Receiver &) = delete;
    Receiver &operator=(const Receiver &) = delete;
    virtual ~Receiver() = default;

    [[nodiscard]] virtual uint32_t post(std::span<const rdmadev_recv_wr> burst) = 0;
    [[nodiscard]] virtual uint32_t depth() const = 0;
    /// Forgets the oldest receive with this id, and returns its buffers.
    std::vector<rdmadev_sge> retire(uint64_t id);

    const Object &owner;
    Pd &buffers_pd;
    /// The user's receives whose completions have not left the CQ.
    std::deque<Posted> posted;
};

struct Srq final : Owner<Kind::kSrq, rdmadev::Srq>, Receiver {
    Srq(Worker &worker, Pd &pd, uint32_t max_wr, uint32_t max_sge);
    [[nodiscard]] std::string describe() const override;
    uint32_t post(std::span<const rdmadev_recv_wr> burst) override { return handle.post(burst); }
    [[nodiscard]] uint32_t depth() const override { return query().max_wr; }
    [[nodiscard]] rdmadev_srq_attr query() const;
};

/// All that a QP is made from.
struct QpRecipe {
    Worker &worker;
    Pd &pd;
    Cq &send_cq;
    Cq &recv_cq;
    Srq *srq;
    rdmadev_qp_type type;
    rdmadev_qp_cap cap;
    bool signals_all;
};

struct Qp final : Owner<Kind::kQp, rdmadev::Qp>, QpRecipe, Receiver {
    /// How far the connection manager has got with it.
    enum class Stage { kNone, kConnecting, kConnected, kEnded };

    explicit Qp(const QpRecipe &recipe);
    [[nodiscard]] std::string describe() const override;
    void release() override;
    uint32_t post(std::span<const rdmadev_recv_wr> burst) override { return handle.post(burst); }
    [[nodiscard]] uint32_t depth() const override { return handle.query().cap.max_recv_wr; }

    /// Where it takes its receives from.
    [[nodiscard]] Receiver &receiver();
    [[nodiscard]] bool is_unconnected() const { return handle.query().state <= RDMADEV_QPS_INIT; }
    /// Forgets all that a move to RESET takes away.
    void note_reset();
    /// A handle that lives as long as the QP.
    [[nodiscard]] const rdmadev_ah *handle_for(const rdmadev_path &path);

    /// Fixed until the next reset, so that it can be told to a peer before connecting.
    rdmadev_endpoint endpoint{};
    /// The ids of the user's signalled sends whose completions have not left the CQ, oldest first.
    std::deque<uint64_t> sends_due;
    /// The last send was unsignalled, so nothing will show that it has succeeded.
    bool ends_unsignalled = false;
    Stage stage = Stage::kNone;
    /// The QP here that `connect` joined it to through the connection manager. iWARP does not tell.
    std::string partner;
    /// Of the last datagram that the user polled.
    std::optional<Correspondent> last_sender;

private:
    std::list<std::pair<rdmadev_path, rdmadev::Ah>> reply_handles_;
};

struct Listener final : Owner<Kind::kListener, rdmadev::Listener> {
    /// What it does with requests by itself. By default they wait for the user.
    struct Policy {
        Qp *accept_onto = nullptr;
        bool reject = false;
        Bytes data{};
    };

    Listener(Worker &owner, rdmadev_listen_attr attr, Policy own_policy);
    ~Listener() override { refuse_waiting(); }
    [[nodiscard]] std::string describe() const override;
    void release() override;

    Worker &worker;
    rdmadev_qp_type type;
    Policy policy;
    std::deque<rdmadev_request *> waiting; ///< Oldest first.
    unsigned copies = 0;                   ///< Of the QP that it accepts onto.

private:
    void refuse_waiting() noexcept;
};

std::string format_address(const rdmadev_address &address);

} // namespace testrdma

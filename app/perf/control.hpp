// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "protocol.hpp"
#include "testbed.hpp"

#include <array>
#include <optional>

namespace rdmadev::perf {

/// The peer has ended the run, and said why.
struct PeerFailed : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// A message as private data, for as long as this lives.
class PrivateData {
public:
    explicit PrivateData(const message::Any &message) : bytes_(message::encode(message)) {}

    [[nodiscard]] const void *data() const { return bytes_.data(); }
    [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(bytes_.size()); }

private:
    std::vector<std::byte> bytes_;
};

message::Any private_message(const rdmadev_cm_event &event);

/// The RC QP, on the first worker, that the two ends agree the run over. It also watches the peer.
class Control final : private CmHandler {
public:
    explicit Control(const Station &station);
    ~Control() = default;

    /// Each ends in an outcome(), and after a failure the first may be tried again.
    void connect(const rdmadev_address &peer, const message::Hello &hello);
    void accept(rdmadev_request *request, const message::Hello &hello);
    [[nodiscard]] const std::optional<rdmadev_cm_event> &outcome() const { return outcome_; }
    [[nodiscard]] bool is_open() const { return open_; }
    /// From now on the peer may disconnect.
    void let_go() { letting_go_ = true; }

    void send(const message::Any &message);
    /// Asks the peer's device for an ACK, which its program does not notice.
    void probe();
    /// Whether the peer has all that was sent.
    [[nodiscard]] bool is_quiet() const { return in_flight_ == 0; }

    /// Takes completions, and probes a silent peer. Throws PeerFailed, or why the peer is gone.
    void poll();
    [[nodiscard]] bool has_mail() const { return inbox_.has_value(); }
    std::optional<message::Any> take() { return std::exchange(inbox_, std::nullopt); }

private:
    /// A probe, a message, and Failed after it, with the ACK of one before still to come.
    static constexpr uint32_t kDepth = 8;
    using Slot = std::array<std::byte, message::kMaxBytes>;

    void on_event(const rdmadev_cm_event &event, uint32_t lane) override;
    void join(const message::Hello &hello, auto call);
    void complete(const rdmadev_wc &wc);
    void post(rdmadev_send_wr request);
    void post_receive(uint64_t slot);

    CmTag tag_{this, 0};
    /// Those to receive into, then those to send from.
    std::vector<Slot> slots_ = std::vector<Slot>(2 * kDepth);
    Mr mr_;
    Cq cq_;
    Qp qp_;
    std::optional<rdmadev_cm_event> outcome_;
    std::optional<message::Any> inbox_;
    bool open_ = false;
    bool letting_go_ = false;
    bool receiving_ = false;
    uint32_t in_flight_ = 0;
    uint64_t posted_ = 0;
    Lull silence_;
};

} // namespace rdmadev::perf

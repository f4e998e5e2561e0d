// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "end.hpp"

#include <rdmadev.hpp>

#include <string>
#include <string_view>

namespace rdmadev::interop {

/// An End on an rdmadev device of its own, with the inline engine.
class HostEnd final : public EndWithMemory {
public:
    HostEnd(const std::string &device, rte_mempool *packet_pool, rdmadev_qp_type type,
            bool with_srq);
    ~HostEnd() override;

    Identity identity() override;
    void connect(const Connection &connection) override;
    uint32_t state() override;
    uint32_t path_mtu() override;
    void manage(const CmCall &call) override;
    std::optional<CmEvent> poll_cm() override;
    void post_send(const Request &request) override;
    void post_receive(const Request &request) override;
    uint32_t post_bind(const Binding &binding) override;
    std::optional<Completion> poll() override;

    /// Steps the engine until it has nothing to do. Returns whether it did anything.
    bool run();
    /// Posts the signalled fast registration of the request's extents, and returns its key.
    uint32_t post_registration(const Request &request, uint64_t iova, uint32_t access);
    /// Posts a request with its extents taken as addresses under another key.
    void post_through(const Request &request, uint32_t lkey);
    void inject_loss(const rdmadev_loss &loss) { worker_.inject_loss(loss); }
    uint64_t counter(std::string_view name);
    bool recovers_selectively() { return qp_.query().selective_recovery; }
    void arm_srq(uint32_t limit) { srq_.arm(limit); }
    std::optional<rdmadev_event_type> poll_event();
    /// Why the latest attempt or connection ended.
    [[nodiscard]] rdmadev_cm_cause cause() const noexcept { return cause_; }

private:
    void aim(const rdmadev_path &path, uint32_t qp_num, uint32_t qkey);
    [[nodiscard]] bool datagrams() const { return rdmadev_qp_get_type(qp_) == RDMADEV_QPT_UD; }
    void post(const Request &request, std::span<const rdmadev_sge> list);
    void post(const rdmadev_send_wr &wr);

    Device device_;
    Pd pd_;
    Mr mr_;
    Worker worker_;
    Cq cq_;
    Srq srq_;
    Ah ah_;
    Qp qp_;
    Listener listener_;
    rdmadev_request *request_ = nullptr;
    rdmadev_cm_cause cause_ = RDMADEV_CM_CAUSE_NONE;
    rdmadev_ud_target target_{};
    std::vector<Window> windows_;
    std::vector<FastReg> regions_;
};

} // namespace rdmadev::interop

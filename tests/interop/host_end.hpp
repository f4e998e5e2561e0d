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
    HostEnd(const std::string &device, rte_mempool *packet_pool);

    Identity identity() override;
    void connect(const Connection &connection) override;
    uint32_t state() override;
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

private:
    void post(const Request &request, std::span<const rdmadev_sge> list);
    void post(const rdmadev_send_wr &wr);

    Device device_;
    Pd pd_;
    Mr mr_;
    Worker worker_;
    Cq cq_;
    Qp qp_;
    std::vector<Window> windows_;
    std::vector<FastReg> regions_;
};

} // namespace rdmadev::interop

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace rdmadev::test {

/// A place in the peer's memory.
struct Remote {
    uint64_t addr = 0;
    uint32_t rkey = 0;
};

/// A request's own buffers: none, a list, or an mbuf.
struct Local {
    // NOLINTBEGIN(*-explicit-*)
    Local();
    Local(const rdmadev_sge &sge);
    Local(std::initializer_list<rdmadev_sge> sges);
    Local(std::vector<rdmadev_sge> sges);
    Local(rte_mbuf *chain);
    // NOLINTEND(*-explicit-*)
    Local(const Local &other);
    Local &operator=(const Local &other);
    ~Local();

    /// Valid while this lives.
    [[nodiscard]] rdmadev_recv_wr recv_wr(uint64_t wr_id = 0) const;

    std::vector<rdmadev_sge> list;
    rte_mbuf *mbuf = nullptr;
};

/// A send request that owns what it points to, and is signalled unless told otherwise:
///
///     side.post(wr::write(side.memory.sge(0, 8), peer.memory.remote()).id(1).fenced());
class Request {
public:
    Request(const rdmadev_send_wr &fields, const Local &local);
    Request(const rdmadev_reg_info &reg, const Local &buffers);
    explicit Request(const rdmadev_bind_info &bind);

    Request &id(uint64_t wr_id);
    Request &unsignaled();
    Request &fenced();
    Request &solicited();
    Request &inlined();
    /// Turns a SEND or a WRITE into its form with immediate data.
    Request &imm(uint32_t data);
    /// Turns a SEND into a SEND_WITH_INV.
    Request &invalidating(uint32_t rkey);
    /// Addresses a datagram.
    Request &to(const rdmadev_ah *ah, uint32_t qp_num, uint32_t qkey = RDMADEV_DEFAULT_QKEY);

    /// Valid while this lives.
    [[nodiscard]] rdmadev_send_wr wr() const;

private:
    rdmadev_send_wr fields_;
    Local local_;
    rdmadev_reg_info reg_{};
    rdmadev_bind_info bind_{};
};

namespace wr {

Request send(const Local &from);
Request write(const Local &from, Remote to);
Request read(const Local &into, Remote from);
Request fetch_add(const Local &result, Remote target, uint64_t add);
Request compare_swap(const Local &result, Remote target, uint64_t compare, uint64_t swap);
Request local_inv(uint32_t key);
/// @param buffers Used if info.chain is null.
Request reg(const rdmadev_reg_info &info, const Local &buffers = {});
Request bind(const rdmadev_bind_info &info);

} // namespace wr
} // namespace rdmadev::test

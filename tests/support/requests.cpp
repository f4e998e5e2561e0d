// SPDX-License-Identifier: BSD-3-Clause
#include "requests.hpp"

#include <utility>

namespace rdmadev::test {

Local::Local() = default;
Local::Local(const rdmadev_sge &sge) : list{sge} {}
Local::Local(std::initializer_list<rdmadev_sge> sges) : list(sges) {}
Local::Local(std::vector<rdmadev_sge> sges) : list(std::move(sges)) {}
Local::Local(rte_mbuf *chain) : mbuf(chain) {}
Local::Local(const Local &other) = default;
Local &Local::operator=(const Local &other) = default;
Local::~Local() = default;

rdmadev_recv_wr Local::recv_wr(uint64_t wr_id) const
{
    return {.wr_id = wr_id,
            .num_sge = static_cast<uint16_t>(list.size()),
            .sg_list = list.data(),
            .mbuf = mbuf};
}

Request::Request(const rdmadev_send_wr &fields, const Local &local) : fields_(fields), local_(local)
{
    fields_.flags |= RDMADEV_SEND_SIGNALED;
}

Request::Request(const rdmadev_reg_info &reg, const Local &buffers)
    : Request(rdmadev_send_wr{.opcode = RDMADEV_WR_REG_MR}, buffers)
{
    reg_ = reg;
}

Request::Request(const rdmadev_bind_info &bind)
    : Request(rdmadev_send_wr{.opcode = RDMADEV_WR_BIND_MW}, {})
{
    bind_ = bind;
}

Request &Request::id(uint64_t wr_id)
{
    fields_.wr_id = wr_id;
    return *this;
}

Request &Request::unsignaled()
{
    fields_.flags &= static_cast<uint16_t>(~RDMADEV_SEND_SIGNALED);
    return *this;
}

Request &Request::fenced()
{
    fields_.flags |= RDMADEV_SEND_FENCE;
    return *this;
}

Request &Request::solicited()
{
    fields_.flags |= RDMADEV_SEND_SOLICITED;
    return *this;
}

Request &Request::inlined()
{
    fields_.flags |= RDMADEV_SEND_INLINE;
    return *this;
}

Request &Request::imm(uint32_t data)
{
    fields_.opcode = fields_.opcode == RDMADEV_WR_SEND ? RDMADEV_WR_SEND_WITH_IMM
                                                       : RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    fields_.imm_data = data;
    return *this;
}

Request &Request::invalidating(uint32_t rkey)
{
    fields_.opcode = RDMADEV_WR_SEND_WITH_INV;
    fields_.invalidate_rkey = rkey;
    return *this;
}

Request &Request::to(const rdmadev_ah *ah, uint32_t qp_num, uint32_t qkey)
{
    fields_.ud = {ah, qp_num, qkey};
    return *this;
}

rdmadev_send_wr Request::wr() const
{
    rdmadev_send_wr result = fields_;
    result.num_sge = static_cast<uint16_t>(local_.list.size());
    result.sg_list = local_.list.data();
    result.mbuf = local_.mbuf;
    if (result.opcode == RDMADEV_WR_REG_MR) {
        result.reg = &reg_;
    } else if (result.opcode == RDMADEV_WR_BIND_MW) {
        result.bind = &bind_;
    }
    return result;
}

namespace wr {
namespace {

Request one_sided(rdmadev_wr_opcode opcode, const Local &local, Remote remote,
                  rdmadev_atomic_operands operands = {})
{
    rdmadev_send_wr fields{.opcode = opcode, .remote_addr = remote.addr, .rkey = remote.rkey};
    fields.atomic = operands;
    return {fields, local};
}

} // namespace

Request send(const Local &from)
{
    return {rdmadev_send_wr{.opcode = RDMADEV_WR_SEND}, from};
}

Request write(const Local &from, Remote to)
{
    return one_sided(RDMADEV_WR_RDMA_WRITE, from, to);
}

Request read(const Local &into, Remote from)
{
    return one_sided(RDMADEV_WR_RDMA_READ, into, from);
}

Request fetch_add(const Local &result, Remote target, uint64_t add)
{
    return one_sided(RDMADEV_WR_ATOMIC_FETCH_AND_ADD, result, target, {add, 0});
}

Request compare_swap(const Local &result, Remote target, uint64_t compare, uint64_t swap)
{
    return one_sided(RDMADEV_WR_ATOMIC_CMP_AND_SWP, result, target, {compare, swap});
}

Request local_inv(uint32_t key)
{
    rdmadev_send_wr fields{.opcode = RDMADEV_WR_LOCAL_INV};
    fields.invalidate_rkey = key;
    return {fields, {}};
}

Request reg(const rdmadev_reg_info &info, const Local &buffers)
{
    return {info, buffers};
}

Request bind(const rdmadev_bind_info &info)
{
    return Request(info);
}

} // namespace wr
} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "adapter.hpp"
#include "codes.hpp"
#include "sockaddr.hpp"

#include <netinet/in.h>

#include <bit>
#include <optional>

// The objects of verbs that more than one file needs. Each holds its counterpart as `inner`.
namespace rdmadev::preload {

// Limits as a NIC has them, where the software device's own are beyond any.
inline constexpr uint32_t kMaxWr = 1U << 15U;
inline constexpr uint32_t kMaxSge = 32;
inline constexpr uint32_t kMaxCqe = (1U << 22U) - 1;
inline constexpr uint8_t kMaxRdAtomic = 128;
inline constexpr uint64_t kDeviceMemory = 1U << 18U;

struct Pd final : Object {
    void release() override;

    Face<ibv_pd, Pd> face{};
    rdmadev_pd *inner = nullptr;
    rdmadev::Pd own;    ///< Empty in a parent domain,
    Pd *base = nullptr; ///< which stands for this one.
};

struct Mr final : Object {
    void release() override;

    Face<ibv_mr, Mr> face{};
    rdmadev_mr *inner = nullptr;
    Pd *pd = nullptr;
    Object *memory = nullptr; ///< The device memory that it covers.
    uint64_t iova = 0;
    uint32_t access = 0;
};

struct Mw final : Object {
    void release() override { inner.reset(); }

    Face<ibv_mw, Mw> face{};
    Window inner;
    uint32_t first_key = 0; ///< A bind chooses only the low byte.
};

struct Ah final : Object {
    void release() override { inner.reset(); }

    Face<ibv_ah, Ah> face{};
    rdmadev::Ah inner;
};

struct Srq final : Object {
    void release() override { inner.reset(); }

    Face<ibv_srq, Srq> face{};
    rdmadev::Srq inner;
    Adapter *adapter = nullptr;
};

struct Cq;

struct CompletionChannel {
    Face<ibv_comp_channel, CompletionChannel> face{};
    EventQueue<Cq *> events;
};

/// As on a NIC, a request keeps its slot until its completion, or a later one, has been polled.
struct Slots {
    [[nodiscard]] uint32_t room() const noexcept { return depth - (posted - freed); }

    uint32_t depth = 0; ///< A power of two.
    uint32_t posted = 0;
    uint32_t freed = 0;
};

struct Completion {
    ibv_wc wc;
    Slots *slots;
    uint32_t freed; ///< What polling it sets there.
    uint64_t time;
};

/// The device's one CQ is emptied into these, which overrun and notify as verbs has it.
struct Cq final : Object {
    enum class Notify : uint8_t { never, solicited, always };

    static Cq &of(const void *visible) noexcept { return decltype(face)::whole_of(visible); }
    void release() override;

    [[nodiscard]] ibv_cq *plain() noexcept { return ibv_cq_ex_to_cq(&face.visible); }
    [[nodiscard]] uint32_t count() const noexcept { return tail - head; }
    [[nodiscard]] Completion &at(uint32_t index) const noexcept
    {
        return ring[index & static_cast<uint32_t>(face.visible.cqe)];
    }
    void resize(int least);
    /// Takes out a QP's completions.
    void purge(uint32_t qp_num) noexcept;

    Face<ibv_cq_ex, Cq> face{};
    Adapter *adapter = nullptr;
    std::unique_ptr<Completion[]> ring;
    uint32_t head = 0;
    uint32_t tail = 0;
    Notify notify = Notify::never;
    bool overrun = false;
    bool timestamps = false;
    CompletionChannel *channel = nullptr;
    Completion current{}; ///< Between ibv_start_poll() and ibv_end_poll().
};

/// What the calls from ibv_wr_start() on have built.
struct Batch {
    std::vector<ibv_send_wr> requests;
    std::vector<ibv_sge> buffers;
    std::vector<std::byte> inline_data;
    int error = 0;
};

struct Id;

struct Qp final : Object {
    static Qp &of(const void *visible) noexcept { return decltype(face)::whole_of(visible); }
    void release() override;

    [[nodiscard]] ibv_qp &plain() noexcept { return face.visible.qp_base; }
    /// For a move to RESET, and for its end.
    void empty_queues() noexcept;

    Face<ibv_qp_ex, Qp> face{};
    rdmadev::Qp inner;
    Adapter *adapter = nullptr;
    Cq *send_cq = nullptr;
    Cq *recv_cq = nullptr;
    Slots sends;
    Slots receives; ///< With an SRQ it has no depth, and nothing is posted.
    uint32_t received = 0;
    /// A send goes to the device under its number among the QP's, which leads here.
    std::vector<uint64_t> wr_ids;
    ibv_qp_cap cap{};
    uint8_t packet_type = 0; ///< For the sl of a datagram's completion.
    bool signal_all = false;
    bool failed_with_cq = false;
    std::optional<Batch> batch; ///< If it has the ibv_wr_ calls.
    Id *connection = nullptr;
};

/// Tells the id that has a QP's connection that this has ended, since the QP is reset or gone.
void on_qp_reset(Id &id) noexcept;

/// Holds the lock for a call of the data path.
class Visit {
public:
    explicit Visit(const Adapter *adapter) noexcept
    {
        the_lock.lock();
        is_allowed_ = adapter == Adapter::running();
        if (is_allowed_) [[likely]] {
            adapter->engine.adopt();
        }
    }
    Visit(const Visit &) = delete;
    Visit &operator=(const Visit &) = delete;
    ~Visit() { the_lock.unlock(); }

    /// False for an object of the process that forked this one.
    explicit operator bool() const noexcept { return is_allowed_; }

private:
    bool is_allowed_;
};

using plumbing::is_ipv4;
using plumbing::mtu_bytes;
using plumbing::mtu_code;

inline ibv_qp_init_attr_ex extended(const ibv_qp_init_attr &attr, ibv_pd *pd) noexcept
{
    return {attr.qp_context, attr.send_cq,    attr.recv_cq,        attr.srq, attr.cap,
            attr.qp_type,    attr.sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
}

rdmadev_path path_of(const ibv_ah_attr &attr);
ibv_ah_attr ah_attr_of(const rdmadev_path &path) noexcept;

/// The clock of completions' timestamps, in nanoseconds.
uint64_t device_time() noexcept;

/// Up to @p count completions, or a negative errno value. @p time gets that of the last one.
int poll(Cq &cq, int count, ibv_wc *wc, uint64_t *time) noexcept;
Cq &make_cq(Adapter &adapter, ibv_context *context, const ibv_cq_init_attr_ex &attr);
/// Posts a list, or if it does not fit none of it.
int post_whole(Qp &qp, std::span<ibv_send_wr> requests) noexcept;
void add_wr_calls(ibv_qp_ex &calls) noexcept;

// Each fills in its part of the table that programs call through.
void add_query_calls(verbs_context &verbs) noexcept;
void add_memory_calls(verbs_context &verbs) noexcept;
void add_device_memory_calls(verbs_context &verbs) noexcept;
void add_cq_calls(verbs_context &verbs) noexcept;
void add_extended_cq_calls(verbs_context &verbs) noexcept;
void add_qp_calls(verbs_context &verbs) noexcept;
void add_post_calls(verbs_context &verbs) noexcept;

ibv_pd *make_pd(Adapter &adapter, ibv_context *context);
/// Registers @p length bytes at @p addr, which requests name from @p iova on.
Mr &make_mr(Adapter &adapter, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
            unsigned access);
ibv_context *open_context(Adapter &adapter);

} // namespace rdmadev::preload

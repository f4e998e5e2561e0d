// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "buffer.hpp"
#include "printers.hpp"
#include "requests.hpp"

#include <rdmadev.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <vector>

// The two ends of a test, over any driver. A call that cannot do its job throws, naming the cause,
// which ends the test as failed.
namespace rdmadev::test {

using Condition = std::function<bool()>;

/// How a fixture makes things move, in real time or virtual: it runs every engine until the
/// condition holds, and returns false if it gives up first.
using RunUntil = std::function<bool(const Condition &)>;

/// A RunUntil in real time: repeats @p step, which says whether it did work, for up to a minute.
bool poll_until(const std::function<bool()> &step, const Condition &done);

/// A worker and a domain on a device, which must outlive it.
class Host {
public:
    Host(rdmadev_device *opened, const rdmadev_worker_attr &attr, RunUntil run_until);
    Host(const Host &) = delete;
    Host &operator=(const Host &) = delete;
    ~Host();

    /// @param what Follows "gave up waiting for".
    void await(const Condition &done, const char *what = "a condition") const;
    /// Waits for exactly @p count completions, and leaves any later ones.
    std::vector<rdmadev_wc> take(rdmadev_cq *cq, size_t count) const;
    /// The events that wait now.
    std::vector<rdmadev_event> events();
    rdmadev_event next_event();
    /// The same for the connection manager's.
    std::vector<rdmadev_cm_event> cm_events();
    rdmadev_cm_event next_cm_event();

    [[nodiscard]] const rdmadev_device_info &info() const
    {
        return *rdmadev_device_get_info(device);
    }
    [[nodiscard]] const rdmadev_gid &gid() const { return info().gid; }
    /// Whether the device has all of these RDMADEV_CAP_*.
    [[nodiscard]] bool has(uint32_t capabilities) const
    {
        return (info().capabilities & capabilities) == capabilities;
    }

    rdmadev_device *device;
    Worker worker;
    Pd pd;
    /// For a device whose WRITEs complete before they have landed.
    bool confirm_writes = false;

private:
    RunUntil run_until_;
};

/// The string in RDMADEV_TEST_DEVICE, or null. Tests run on that NIC in place of roce.
const char *named_device();

struct SideOptions {
    rdmadev_qp_cap cap{};
    bool signal_all = false;
    uint32_t cq_size = 512;
    size_t memory_size = size_t{64} * 1024;
    // Objects to use in place of the side's own CQs and the host's domain.
    rdmadev_cq *send_cq = nullptr;
    rdmadev_cq *recv_cq = nullptr;
    rdmadev_pd *pd = nullptr;
    rdmadev_srq *srq = nullptr;
    rdmadev_qp_type type = RDMADEV_QPT_RC;
};

/// A QP, at first in RESET, with its CQs and some memory that has every right.
class Side {
    Cq own_send_cq_;
    Cq own_recv_cq_;

public:
    explicit Side(Host &owner, const SideOptions &options = {});
    Side(const Side &) = delete;
    Side &operator=(const Side &) = delete;
    ~Side();

    void post(const Request &request);
    /// In one call.
    void post(std::initializer_list<Request> requests);
    void post_recv(const Local &into, uint64_t wr_id = 0);
    /// Return 0, or the errno value with which the request was refused.
    [[nodiscard]] int try_post(const Request &request);
    [[nodiscard]] int try_post_recv(const Local &into, uint64_t wr_id = 0);

    /// Wait for one completion, of any status.
    rdmadev_wc next_send() const;
    rdmadev_wc next_recv() const;
    /// Posts a request and waits for the next send completion.
    rdmadev_wc run(const Request &request);
    /// As run(), and throws unless it succeeded. A WRITE has landed by then.
    rdmadev_wc complete(const Request &request);
    /// Waits until the WRITEs that have completed have landed too. The send CQ must be empty.
    void confirm_writes();

    [[nodiscard]] rdmadev_qp_state state() const;
    /// For the moves that need no attribute.
    void move_to(rdmadev_qp_state state);

    Host &host;
    rdmadev_cq *send_cq;
    rdmadev_cq *recv_cq;
    Buffer memory;
    /// If the host confirms WRITEs: two bytes, one for the peer to READ and one to READ into.
    std::optional<Buffer> witness;
    Remote peers_witness{};
    Qp qp;
};

/// Tells two sides that the connection manager connects what confirm_writes() needs.
void introduce(Side &a, Side &b);

struct ConnectOptions {
    rdmadev_conn_param param = rdmadev_conn_param_default();
    /// Edits each side's endpoint before it is used, for instance its PSN or MTU.
    std::function<void(rdmadev_endpoint &)> adjust;
};

/// Takes both sides to RTS.
void connect(Side &a, Side &b, const ConnectOptions &options = {});

void post_recv(rdmadev_srq *srq, const Local &into, uint64_t wr_id = 0);

/// The completions that are in a CQ now. Nothing is made to move.
std::vector<rdmadev_wc> poll_all(rdmadev_cq *cq);

} // namespace rdmadev::test

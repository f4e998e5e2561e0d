// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "copy.hpp"
#include "counters.hpp"
#include "error.hpp"
#include "options.hpp"
#include "pool_layout.hpp"
#include "pool_table.hpp"
#include "shared_memory.hpp"

#include <rdmadev.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <thread>

// The driver interface. A driver derives from each class here, and the C API checks arguments,
// applies defaults and forwards. Control calls throw Error and then have changed nothing; data-path
// calls are noexcept. A destructor does the driver's teardown, and runs only when nothing uses the
// object.

// The public handles are empty bases, so that a handle converts to its object with a static_cast.
struct rdmadev_ah {};
struct rdmadev_cq {};
struct rdmadev_device {};
struct rdmadev_fastreg {};
struct rdmadev_listener {};
struct rdmadev_mr {};
struct rdmadev_mw {};
struct rdmadev_pd {};
struct rdmadev_qp {};
struct rdmadev_request {};
struct rdmadev_srq {};
struct rdmadev_worker {};

namespace rdmadev::core {

inline constexpr uint32_t kSmallestMtu = 256;
inline constexpr uint32_t kLargestMtu = 4096;
/// Of a QP number or a PSN.
inline constexpr uint32_t kMax24Bits = 0xffffff;

inline constexpr uint32_t kRemoteAccess =
    RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_ATOMIC;
/// The rights that let a peer change memory, which therefore need LOCAL_WRITE.
inline constexpr uint32_t kRemoteChange =
    RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_ATOMIC;

/// Something with a handle.
class Object {
public:
    Object() = default;
    Object(const Object &) = delete;
    Object &operator=(const Object &) = delete;
    virtual ~Object() = default;
};

enum class User : uint8_t { worker, domain, qp, cq, srq, ah, listener, region, bindable };

/// An object that cannot be destroyed while others use it.
class Parent : public Object {
public:
    [[nodiscard]] uint32_t users(User kind) const noexcept
    {
        return users_[static_cast<size_t>(kind)].load(std::memory_order_acquire);
    }
    /// Fails with EBUSY, naming the users, if it has any.
    void check_unused(const char *name) const;

private:
    template <class, User> friend class Use;
    std::array<std::atomic<uint32_t>, static_cast<size_t>(User::bindable) + 1> users_{};
};

/// A reference that keeps its object from being destroyed.
template <class T, User Kind> class Use {
public:
    explicit Use(T &object) noexcept : Use(&object) {}
    /// It may be null.
    explicit Use(T *object) noexcept : object_(object)
    {
        if (object_ != nullptr) {
            object_->users_[static_cast<size_t>(Kind)].fetch_add(1, std::memory_order_relaxed);
        }
    }
    Use(const Use &) = delete;
    Use &operator=(const Use &) = delete;
    ~Use()
    {
        if (object_ != nullptr) {
            object_->users_[static_cast<size_t>(Kind)].fetch_sub(1, std::memory_order_release);
        }
    }

    [[nodiscard]] T *get() const noexcept { return object_; }
    T &operator*() const noexcept { return *object_; }
    T *operator->() const noexcept { return object_; }

private:
    T *object_;
};

class Ah;
class ConnectionManager;
class Cq;
class Diagnosis;
class Pd;
class Qp;
class Srq;
class Worker;

/// A device's packet capture, as <rdmadev/capture.h> describes it. Any thread may use it.
class Recorder {
public:
    virtual void start(const char *path, const rdmadev_capture_attr &attr) = 0;
    /// Nothing if there is no capture.
    [[nodiscard]] virtual std::optional<rdmadev_capture_stats> stats() = 0;
    /// Fills @p stats even if it then fails because writing had. False if there is no capture.
    virtual bool stop(rdmadev_capture_stats &stats) = 0;

protected:
    ~Recorder() = default;
};

class Device : public rdmadev_device, public Parent {
public:
    explicit Device(const rdmadev_device_info &info);

    virtual std::unique_ptr<Pd> create_pd() = 0;
    virtual std::unique_ptr<Worker> create_worker(const rdmadev_worker_attr &attr) = 0;
    [[nodiscard]] virtual bool link_is_up() const noexcept = 0;
    /// The names of the counters that it keeps, if that is not all.
    [[nodiscard]] virtual std::span<const std::string_view> kept_counters() const noexcept
    {
        return {};
    }
    virtual Recorder &recorder();

    /// That of its driver.
    [[nodiscard]] Log &log() const noexcept { return *log_; }
    void log_link_change(bool up) const noexcept;

    [[nodiscard]] const rdmadev_device_info &info() const noexcept { return info_; }
    [[nodiscard]] bool has(rdmadev_capability capability) const noexcept
    {
        return (info_.capabilities & capability) != 0;
    }
    /// Fails with ENOTSUP, saying that the device has no @p what, unless it has the capability.
    void require(rdmadev_capability capability, const char *what) const;
    Tally &tally() noexcept { return tally_; }

private:
    std::string name_;
    rdmadev_device_info info_;
    Log *log_;
    Tally tally_;
};

class Pd : public rdmadev_pd, public Parent {
public:
    explicit Pd(Device &device) : device_(device) {}

    /// @p exposable is null unless the range holds mempool headers, and then @p access has no
    /// remote right. A window or fast registration may lie only over what it contains.
    virtual std::unique_ptr<Mr> register_range(const AddressRange &range, uint32_t access,
                                               std::unique_ptr<const Exposable> exposable) = 0;
    /// Requests will address @p memory from @p iova.
    virtual std::unique_ptr<Mr> register_moved(const AddressRange &memory, uint64_t iova,
                                               uint32_t access);
    /// @p range is in the addresses that requests will use.
    virtual std::unique_ptr<Mr> register_dmabuf(int fd, uint64_t offset, const AddressRange &range,
                                                uint32_t access);

    [[nodiscard]] Device &device() const noexcept { return *device_; }
    PoolTable &pools() noexcept { return pools_; }
    [[nodiscard]] const PoolTable &pools() const noexcept { return pools_; }

private:
    Use<Device, User::domain> device_;
    PoolTable pools_;
};

/// Once its destructor has run, the device touches the memory no more.
class Mr : public rdmadev_mr, public Object {
public:
    struct Keys {
        uint32_t local;
        uint32_t remote;
    };

    Mr(Pd &pd, const AddressRange &range)
        : pd_(pd), range_(range), allocation_(Allocation::find(range.start))
    {}

    /// The first step of deregistration. False if a window or fast registration lies over it.
    virtual bool close_to_binds() noexcept = 0;
    virtual void reopen_to_binds() noexcept = 0;
    /// The second, for a device that may refuse it. Both may then be repeated.
    virtual void revoke() {}
    /// While it is closed to binds.
    virtual void set_access(uint32_t access);

    [[nodiscard]] Pd &pd() const noexcept { return *pd_; }
    [[nodiscard]] const AddressRange &range() const noexcept { return range_; }
    [[nodiscard]] Keys keys() const noexcept { return keys_; }
    /// That in which it starts, or null.
    [[nodiscard]] const Allocation *allocation() const noexcept { return allocation_.get(); }

    /// It is part of a pool's registration, and goes only with the rest.
    bool belongs_to_pool = false;
    /// It was registered with RDMADEV_ACCESS_PRIVATE.
    bool is_private = false;

protected:
    void set_keys(Keys keys) noexcept { keys_ = keys; }

private:
    Use<Pd, User::region> pd_;
    AddressRange range_;
    Keys keys_{};
    std::shared_ptr<const Allocation> allocation_;
};

/// A window or a fast registration: a key to which work requests give meaning.
class Bindable : public rdmadev_mw, public rdmadev_fastreg, public Object {
public:
    Bindable(Worker &worker, Pd &pd) : worker_(worker), pd_(pd) {}

    virtual uint32_t next_key() noexcept = 0;
    /// Whether it could have come from next_key().
    [[nodiscard]] virtual bool owns(uint32_t key) const noexcept = 0;

    [[nodiscard]] Worker &worker() const noexcept { return *worker_; }

private:
    Use<Worker, User::bindable> worker_;
    Use<Pd, User::bindable> pd_;
};

class Worker : public rdmadev_worker, public Parent {
public:
    explicit Worker(Device &device) : device_(device), tally_(device.tally(), counters_) {}

    virtual uint32_t poll() noexcept = 0;
    virtual uint32_t poll_events(std::span<rdmadev_event> events) noexcept = 0;
    virtual uint32_t poll_cm(std::span<rdmadev_cm_event> events) noexcept = 0;
    /// Returns how many packets are left.
    virtual size_t feed(std::span<rte_mbuf *> burst) noexcept;

    virtual int descriptor() = 0;
    virtual void arm() = 0;

    virtual ConnectionManager &connection_manager();
    virtual std::unique_ptr<Ah> create_ah(Pd &pd, const rdmadev_path &path);
    /// The sizes in @p attr are within the device's limits, and not 0.
    virtual std::unique_ptr<Srq> create_srq(const rdmadev_srq_init_attr &attr) = 0;

    virtual std::unique_ptr<Cq> create_cq(uint32_t size) = 0;
    /// The type in @p attr is not 0, and the sizes are within the device's limits. Only
    /// max_inline_data may be 0, and with an SRQ those of the receive queue are.
    virtual std::unique_ptr<Qp> create_qp(const rdmadev_qp_init_attr &attr) = 0;
    virtual std::unique_ptr<Bindable> create_window(Pd &pd, rdmadev_mw_type type) = 0;
    virtual std::unique_ptr<Bindable> create_fastreg(Pd &pd, uint32_t max_buffers);
    virtual void inject_loss(const rdmadev_loss &loss);
    [[nodiscard]] virtual uint32_t service_id() const;

    /// Gets null if there is no such QP.
    using Reply = std::function<void(const Diagnosis *)>;
    /// From any thread: has the engine diagnose a QP and call @p reply, which it drops if it never
    /// runs again. False if only the owner can diagnose.
    virtual bool ask_about(uint32_t qp_num, const Reply &reply);

    [[nodiscard]] Device &device() const noexcept { return *device_; }
    WorkerCounters &counters() noexcept { return counters_; }
    Tally &tally() noexcept { return tally_; }

    void adopt() noexcept { owner_.store(std::this_thread::get_id(), std::memory_order_relaxed); }
    /// Aborts unless the caller is the first thread to ask, or the last to adopt the worker.
    void check_owner() noexcept;

private:
    Use<Device, User::worker> device_;
    std::atomic<std::thread::id> owner_;
    alignas(plumbing::kCacheLine) WorkerCounters counters_;
    Tally tally_;
};

class Cq : public rdmadev_cq, public Parent {
public:
    explicit Cq(Worker &worker) : worker_(worker) {}

    virtual uint32_t poll(std::span<rdmadev_wc> completions) noexcept = 0;
    virtual void resize(uint32_t size) = 0;
    [[nodiscard]] virtual uint32_t size() const noexcept = 0;

    [[nodiscard]] Worker &worker() const noexcept { return *worker_; }

private:
    Use<Worker, User::cq> worker_;
};

class Ah : public rdmadev_ah, public Object {
public:
    Ah(Worker &worker, Pd &pd) : worker_(worker), pd_(pd) {}

    [[nodiscard]] Worker &worker() const noexcept { return *worker_; }
    [[nodiscard]] Pd &pd() const noexcept { return *pd_; }

private:
    Use<Worker, User::ah> worker_;
    Use<Pd, User::ah> pd_;
};

class Srq : public rdmadev_srq, public Parent {
public:
    Srq(Worker &worker, const rdmadev_srq_init_attr &attr)
        : worker_(worker), pd_(static_cast<Pd &>(*attr.pd)), attr_(attr)
    {}

    virtual uint32_t post(std::span<const rdmadev_recv_wr> requests) noexcept = 0;
    virtual void arm(uint32_t limit) = 0;
    [[nodiscard]] virtual uint32_t limit() = 0;

    [[nodiscard]] Worker &worker() const noexcept { return *worker_; }
    [[nodiscard]] Pd &pd() const noexcept { return *pd_; }
    [[nodiscard]] const rdmadev_srq_init_attr &attr() const noexcept { return attr_; }

private:
    Use<Worker, User::srq> worker_;
    Use<Pd, User::srq> pd_;
    rdmadev_srq_init_attr attr_;
};

/// The half of a QP that has the sends, and that which has the receives and serves the peer.
enum class Half : uint8_t { requester, responder };

class Qp : public rdmadev_qp, public Object {
public:
    Qp(Worker &worker, const rdmadev_qp_init_attr &attr)
        : worker_(worker), pd_(static_cast<Pd &>(*attr.pd)),
          send_cq_(static_cast<Cq &>(*attr.send_cq)), recv_cq_(static_cast<Cq &>(*attr.recv_cq)),
          srq_(static_cast<Srq *>(attr.srq)), context_(attr.context), type_(attr.type),
          attr_{.cap = attr.cap}, tally_(worker.tally(), posting_counters_, counters_)
    {}

    /// These check each request with the functions of request.hpp, and report why they stop short.
    virtual uint32_t post_send(std::span<const rdmadev_send_wr> requests) noexcept = 0;
    virtual uint32_t post_recv(std::span<const rdmadev_recv_wr> requests) noexcept = 0;

    [[nodiscard]] virtual rdmadev_qp_state query_state() = 0;
    [[nodiscard]] virtual bool drained() noexcept = 0;
    /// For any thread: the state as last known, without asking the device.
    [[nodiscard]] virtual rdmadev_qp_state known_state() const noexcept
    {
        return static_cast<rdmadev_qp_state>(noted_state_.load(std::memory_order_relaxed));
    }
    /// Adds what the driver knows, and first what the QP is waiting for.
    virtual void diagnose(Diagnosis &diagnosis);

    /// Logs and counts the failure that stops it, and remembers it for a dump. @p cause is for one
    /// that its status does not explain.
    [[gnu::cold]] void note_failure(Half half, rdmadev_wc_status status,
                                    const char *cause = nullptr) noexcept;
    /// For any thread: the status of that, or SUCCESS.
    [[nodiscard]] rdmadev_wc_status failure_status() const noexcept
    {
        return static_cast<rdmadev_wc_status>(failure_.load(std::memory_order_relaxed));
    }
    /// Counts a completion that has failed or was flushed.
    void count_failed(Half half, rdmadev_wc_status status) noexcept
    {
        const bool send = half == Half::requester;
        (send ? counters_.req_cqe_error : counters_.resp_cqe_error).add();
        if (status == RDMADEV_WC_WR_FLUSH_ERR) {
            WorkerCounters &all = worker_->counters();
            (send ? all.req_cqe_flush_error : all.resp_cqe_flush_error).add();
        }
    }

    /// Checks the move against the state table, then has the driver make it.
    void modify(const rdmadev_qp_attr &attr, uint32_t mask);

    [[nodiscard]] Worker &worker() const noexcept { return *worker_; }
    [[nodiscard]] Pd &pd() const noexcept { return *pd_; }
    [[nodiscard]] Cq &send_cq() const noexcept { return *send_cq_; }
    [[nodiscard]] Cq &recv_cq() const noexcept { return *recv_cq_; }
    /// Null if it has its own receives.
    [[nodiscard]] Srq *srq() const noexcept { return srq_.get(); }
    [[nodiscard]] rdmadev_qp_type type() const noexcept { return type_; }
    [[nodiscard]] uint32_t num() const noexcept { return num_; }
    [[nodiscard]] void *context() const noexcept { return context_; }
    /// As last set. For the state, use query_state(). Other threads read it under the Roster.
    [[nodiscard]] const rdmadev_qp_attr &attr() const noexcept { return attr_; }
    QpCounters &counters() noexcept { return counters_; }
    Tally &tally() noexcept { return tally_; }

protected:
    /// Makes a valid move. @p attr holds every attribute, of which @p mask were just set, and its
    /// cur_state is the state that the move was checked against.
    virtual void apply(const rdmadev_qp_attr &attr, uint32_t mask) = 0;

    void set_num(uint32_t num) noexcept;
    /// For known_state(), when it has changed by itself.
    void note_state(rdmadev_qp_state state) noexcept
    {
        noted_state_.store(static_cast<uint8_t>(state), std::memory_order_relaxed);
    }
    PostingCounters &posting_counters() noexcept { return posting_counters_; }

private:
    uint32_t num_ = 0;
    std::atomic<uint8_t> noted_state_{RDMADEV_QPS_RESET};
    std::atomic<uint8_t> failure_{RDMADEV_WC_SUCCESS};
    Use<Worker, User::qp> worker_;
    Use<Pd, User::qp> pd_;
    Use<Cq, User::qp> send_cq_;
    Use<Cq, User::qp> recv_cq_;
    Use<Srq, User::qp> srq_;
    void *context_;
    // Two threads may write the two kinds of counter, so what seldom changes lies between them.
    alignas(plumbing::kCacheLine) PostingCounters posting_counters_;
    rdmadev_qp_type type_;
    rdmadev_qp_attr attr_;
    QpCounters counters_;
    Tally tally_; // Last: from its construction on, other threads may read the counters.
};

struct Driver {
    std::string_view name;
    std::unique_ptr<Device> (*open)(const Options &options);
    Log *log;
};

/// The drivers that were built. drivers/ defines it.
std::span<const Driver> drivers() noexcept;

} // namespace rdmadev::core

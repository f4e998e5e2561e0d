// SPDX-License-Identifier: BSD-3-Clause
#pragma once

/// @file
/// Owning handles and spans over <rdmadev.h>, which documents every call.
///
/// A handle converts to its C pointer, so the whole C API works on it. Control calls throw Error;
/// data-path calls never throw. Declare handles in the order in which they depend on each other:
/// an object whose handle dies while it is still in use is leaked.

#include <rdmadev.h>

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>

namespace rdmadev {

class Error : public std::runtime_error {
public:
    explicit Error(int code) : std::runtime_error(rdmadev_last_error()), code_(code) {}
    /// A positive errno value.
    [[nodiscard]] int code() const noexcept { return code_; }

private:
    int code_;
};

/// Throws if a C call failed.
inline int check(int result)
{
    if (result < 0) {
        throw Error(-result);
    }
    return result;
}

template <class T, int (*Destroy)(T *)> class Handle {
public:
    Handle() = default;

    [[nodiscard]] T *get() const noexcept { return object_.get(); }
    operator T *() const noexcept { return get(); } // NOLINT(*-explicit-*)

    /// Destroys the object now. If that fails it throws, and keeps the object.
    void reset()
    {
        check(Destroy(get()));
        static_cast<void>(object_.release()); // NOLINT(bugprone-unused-return-value)
    }

protected:
    explicit Handle(T *object) noexcept : object_(object) {}
    template <class Create, class... Args> explicit Handle(Create create, Args... args)
    {
        T *object = nullptr;
        check(create(args..., &object));
        object_.reset(object);
    }

private:
    struct Deleter {
        void operator()(T *object) const noexcept { Destroy(object); }
    };
    std::unique_ptr<T, Deleter> object_;
};

class Device : public Handle<rdmadev_device, rdmadev_close> {
public:
    Device() = default;
    explicit Device(const char *spec) : Handle(rdmadev_open, spec) {}

    [[nodiscard]] const rdmadev_device_info &info() const noexcept
    {
        return *rdmadev_device_get_info(get());
    }
};

/// Keeps a capture running on a device, which it does not own.
class Capture {
public:
    Capture() = default;
    Capture(rdmadev_device *device, const char *path, const rdmadev_capture_attr &attr = {})
    {
        check(rdmadev_capture_start(device, path, &attr));
        device_.reset(device);
    }

    [[nodiscard]] rdmadev_capture_stats stats() const
    {
        rdmadev_capture_stats stats{};
        check(rdmadev_capture_get_stats(device_.get(), &stats));
        return stats;
    }

    /// Ends it now. Unlike the destructor, this throws if the file could not be written.
    rdmadev_capture_stats stop()
    {
        rdmadev_capture_stats stats{};
        check(rdmadev_capture_stop(device_.release(), &stats));
        return stats;
    }

private:
    struct Stop {
        void operator()(rdmadev_device *device) const noexcept
        {
            rdmadev_capture_stop(device, nullptr);
        }
    };
    std::unique_ptr<rdmadev_device, Stop> device_;
};

class Worker : public Handle<rdmadev_worker, rdmadev_worker_destroy> {
public:
    Worker() = default;
    Worker(rdmadev_device *device, const rdmadev_worker_attr &attr)
        : Handle(rdmadev_worker_create, device, &attr)
    {}

    uint32_t poll() noexcept { return rdmadev_worker_poll(get()); }

    /// Returns the part of @p events that was filled.
    [[nodiscard]] std::span<rdmadev_event> poll_events(std::span<rdmadev_event> events) noexcept
    {
        return events.first(
            rdmadev_worker_poll_events(get(), events.data(), static_cast<uint32_t>(events.size())));
    }

    /// Returns the part of @p events that was filled.
    [[nodiscard]] std::span<rdmadev_cm_event> poll_cm(std::span<rdmadev_cm_event> events) noexcept
    {
        return events.first(
            rdmadev_cm_poll(get(), events.data(), static_cast<uint32_t>(events.size())));
    }

    /// Returns the part of @p burst that is left, which has at most 65,535 packets.
    [[nodiscard]] std::span<rte_mbuf *> feed(std::span<rte_mbuf *> burst) noexcept
    {
        return burst.first(
            rdmadev_worker_feed(get(), burst.data(), static_cast<uint16_t>(burst.size())));
    }

    /// False if the time ran out or a signal came.
    bool wait(int timeout_ms = -1) { return check(rdmadev_worker_wait(get(), timeout_ms)) != 0; }

    void inject_loss(const rdmadev_loss &loss) { check(rdmadev_worker_inject_loss(get(), &loss)); }
};

class Pd : public Handle<rdmadev_pd, rdmadev_pd_destroy> {
public:
    Pd() = default;
    explicit Pd(rdmadev_device *device) : Handle(rdmadev_pd_create, device) {}
};

/// Memory that peers can map.
class Memory : public Handle<void, rdmadev_mem_free> {
public:
    Memory() = default;
    explicit Memory(size_t size) : Handle(rdmadev_mem_alloc, size), size_(size) {}

    [[nodiscard]] std::span<std::byte> bytes() const noexcept
    {
        return {static_cast<std::byte *>(get()), get() != nullptr ? size_ : 0};
    }

private:
    size_t size_ = 0;
};

class Mr : public Handle<rdmadev_mr, rdmadev_mr_deregister> {
public:
    Mr() = default;
    Mr(rdmadev_pd *pd, std::span<std::byte> memory, uint32_t access)
        : Handle(rdmadev_mr_register, pd, memory.data(), memory.size(), access)
    {}

    [[nodiscard]] uint32_t lkey() const noexcept { return rdmadev_mr_lkey(get()); }
    [[nodiscard]] uint32_t rkey() const noexcept { return rdmadev_mr_rkey(get()); }

    /// Names bytes within this region for a request.
    [[nodiscard]] rdmadev_sge sge(std::span<const std::byte> bytes) const noexcept
    {
        return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
                lkey()};
    }
};

/// An mbuf pool that can be registered with remote rights.
class Pool : public Handle<rte_mempool, rdmadev_pool_free> {
public:
    Pool() = default;
    Pool(const char *name, uint32_t count, uint32_t cache_size, uint16_t priv_size,
         uint16_t data_room_size, int socket_id)
        : Handle(rdmadev_pool_create, name, count, cache_size, priv_size, data_room_size, socket_id)
    {}

    /// One whose data peers can map.
    static Pool shared(const char *name, uint32_t count, uint32_t cache_size, uint16_t priv_size,
                       uint16_t data_room_size, int socket_id)
    {
        rte_mempool *pool = nullptr;
        check(rdmadev_pool_create_shared(name, count, cache_size, priv_size, data_room_size,
                                         socket_id, &pool));
        return Pool{pool};
    }

private:
    explicit Pool(rte_mempool *pool) noexcept : Handle(pool) {}
};

/// Keeps a mempool, which it does not own, registered in a domain.
class PoolRegistration {
public:
    PoolRegistration() : pool_(nullptr, Unregister{nullptr}) {}
    PoolRegistration(rdmadev_pd *pd, rte_mempool *pool, uint32_t access)
        : pool_(nullptr, Unregister{pd})
    {
        check(rdmadev_pool_register(pd, pool, access));
        pool_.reset(pool);
    }

private:
    struct Unregister {
        rdmadev_pd *pd;
        void operator()(rte_mempool *pool) const noexcept { rdmadev_pool_unregister(pd, pool); }
    };
    std::unique_ptr<rte_mempool, Unregister> pool_;
};

class Window : public Handle<rdmadev_mw, rdmadev_mw_destroy> {
public:
    Window() = default;
    Window(rdmadev_worker *worker, rdmadev_pd *pd, rdmadev_mw_type type)
        : Handle(rdmadev_mw_create, worker, pd, type)
    {}

    [[nodiscard]] uint32_t next_key() noexcept { return rdmadev_mw_next_key(get()); }
};

class FastReg : public Handle<rdmadev_fastreg, rdmadev_fastreg_destroy> {
public:
    FastReg() = default;
    FastReg(rdmadev_worker *worker, rdmadev_pd *pd, uint32_t max_buffers)
        : Handle(rdmadev_fastreg_create, worker, pd, max_buffers)
    {}

    [[nodiscard]] uint32_t next_key() noexcept { return rdmadev_fastreg_next_key(get()); }
};

class Cq : public Handle<rdmadev_cq, rdmadev_cq_destroy> {
public:
    Cq() = default;
    Cq(rdmadev_worker *worker, uint32_t size) : Handle(rdmadev_cq_create, worker, size) {}

    [[nodiscard]] uint32_t size() const noexcept { return rdmadev_cq_size(get()); }
    void resize(uint32_t size) { check(rdmadev_cq_resize(get(), size)); }

    /// Returns the part of @p wc that was filled.
    [[nodiscard]] std::span<rdmadev_wc> poll(std::span<rdmadev_wc> wc) noexcept
    {
        return wc.first(rdmadev_cq_poll(get(), wc.data(), static_cast<uint32_t>(wc.size())));
    }
};

class Srq : public Handle<rdmadev_srq, rdmadev_srq_destroy> {
public:
    Srq() = default;
    Srq(rdmadev_worker *worker, const rdmadev_srq_init_attr &attr)
        : Handle(rdmadev_srq_create, worker, &attr)
    {}

    void arm(uint32_t limit) { check(rdmadev_srq_arm(get(), limit)); }

    [[nodiscard]] uint32_t post(std::span<const rdmadev_recv_wr> wr) noexcept
    {
        return rdmadev_post_srq_recv(get(), wr.data(), static_cast<uint32_t>(wr.size()));
    }
};

class Ah : public Handle<rdmadev_ah, rdmadev_ah_destroy> {
public:
    Ah() = default;
    Ah(rdmadev_worker *worker, rdmadev_pd *pd, const rdmadev_path &path)
        : Handle(rdmadev_ah_create, worker, pd, &path)
    {}
};

class Listener : public Handle<rdmadev_listener, rdmadev_listener_destroy> {
public:
    Listener() = default;
    Listener(rdmadev_worker *worker, const rdmadev_listen_attr &attr)
        : Handle(rdmadev_listen, worker, &attr)
    {}

    [[nodiscard]] uint16_t port() const noexcept { return rdmadev_listener_port(get()); }
};

class Qp : public Handle<rdmadev_qp, rdmadev_qp_destroy> {
public:
    Qp() = default;
    Qp(rdmadev_worker *worker, const rdmadev_qp_init_attr &attr)
        : Handle(rdmadev_qp_create, worker, &attr)
    {}

    [[nodiscard]] uint32_t num() const noexcept { return rdmadev_qp_num(get()); }

    [[nodiscard]] rdmadev_endpoint endpoint() const
    {
        rdmadev_endpoint endpoint{};
        check(rdmadev_qp_endpoint(get(), &endpoint));
        return endpoint;
    }

    void connect(const rdmadev_endpoint &local, const rdmadev_endpoint &remote,
                 const rdmadev_conn_param &param = rdmadev_conn_param_default())
    {
        check(rdmadev_qp_connect(get(), &local, &remote, &param));
    }

    void connect(const rdmadev_address &peer, const rdmadev_cm_param &param = {})
    {
        check(rdmadev_connect(get(), &peer, &param));
    }

    void accept(rdmadev_request *request, const rdmadev_cm_param &param = {})
    {
        check(rdmadev_accept(request, get(), &param));
    }

    void disconnect() { check(rdmadev_disconnect(get())); }
    void enable(uint32_t qkey = RDMADEV_DEFAULT_QKEY) { check(rdmadev_qp_enable(get(), qkey)); }

    void modify(const rdmadev_qp_attr &attr, uint32_t mask)
    {
        check(rdmadev_qp_modify(get(), &attr, mask));
    }

    [[nodiscard]] rdmadev_qp_attr query() const
    {
        rdmadev_qp_attr attr{};
        check(rdmadev_qp_query(get(), &attr));
        return attr;
    }

    void drain() { check(rdmadev_qp_drain(get())); }
    [[nodiscard]] bool drained() const noexcept { return rdmadev_qp_drained(get()); }

    [[nodiscard]] uint32_t post(std::span<const rdmadev_send_wr> wr) noexcept
    {
        return rdmadev_post_send(get(), wr.data(), static_cast<uint32_t>(wr.size()));
    }

    [[nodiscard]] uint32_t post(std::span<const rdmadev_recv_wr> wr) noexcept
    {
        return rdmadev_post_recv(get(), wr.data(), static_cast<uint32_t>(wr.size()));
    }
};

class Channel : public Handle<rdmadev_channel, rdmadev_channel_destroy> {
public:
    Channel() = default;
    /// Starts to connect.
    Channel(rdmadev_hub *hub, const char *address) : Handle(rdmadev_channel_connect, hub, address)
    {}

    /// Returns how many it took, of at most 65,535.
    [[nodiscard]] uint16_t tx_burst(std::span<rte_mbuf *> mbufs) noexcept
    {
        return rdmadev_channel_tx_burst(get(), mbufs.data(), burst_size(mbufs));
    }

    /// Returns the part of @p mbufs that was filled.
    [[nodiscard]] std::span<rte_mbuf *> rx_burst(std::span<rte_mbuf *> mbufs) noexcept
    {
        return mbufs.first(rdmadev_channel_rx_burst(get(), mbufs.data(), burst_size(mbufs)));
    }

    void close() noexcept { rdmadev_channel_close(get()); }
    [[nodiscard]] rdmadev_channel_state state() const noexcept
    {
        return rdmadev_channel_get_state(get());
    }
    [[nodiscard]] rdmadev_channel_info info() const noexcept
    {
        return rdmadev_channel_get_info(get());
    }

private:
    friend class Hub;
    explicit Channel(rdmadev_channel *accepted) noexcept : Handle(accepted) {}

    static uint16_t burst_size(std::span<rte_mbuf *> mbufs) noexcept
    {
        return static_cast<uint16_t>(mbufs.size() < UINT16_MAX ? mbufs.size() : UINT16_MAX);
    }
};

class Hub : public Handle<rdmadev_hub, rdmadev_hub_destroy> {
public:
    Hub() = default;
    Hub(rdmadev_worker *worker, const rdmadev_hub_attr &attr)
        : Handle(rdmadev_hub_create, worker, &attr)
    {}

    /// Returns the port.
    uint16_t listen(uint16_t port)
    {
        return static_cast<uint16_t>(check(rdmadev_hub_listen(get(), port)));
    }

    /// The handle is empty if no client waits.
    [[nodiscard]] Channel accept() noexcept { return Channel{rdmadev_channel_accept(get())}; }

    /// Returns the part of @p events that was filled.
    std::span<rdmadev_channel_event> poll(std::span<rdmadev_channel_event> events = {}) noexcept
    {
        return events.first(
            rdmadev_hub_poll(get(), events.data(), static_cast<uint32_t>(events.size())));
    }

    /// False if the time ran out or a signal came.
    bool wait(int timeout_ms = -1) { return check(rdmadev_hub_wait(get(), timeout_ms)) != 0; }
};

} // namespace rdmadev

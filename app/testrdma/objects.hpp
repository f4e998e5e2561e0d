// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "words.hpp"

#include <rdmadev.hpp>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

// The library's objects under the names that the user gave them.
namespace testrdma {

/// An object depends only on those of earlier kinds.
enum class Kind { kDevice, kWorker, kPd, kCq, kPool, kMr, kMbuf, kFastReg, kWindow, kQp };

/// The word for it in `create`.
std::string_view kind_name(Kind kind);

/// Memory as a work request names it.
struct Extent {
    uint64_t addr = 0;
    uint64_t length = 0;
    uint32_t lkey = 0;
    uint32_t rkey = 0;
    rdmadev_mr *mr = nullptr; ///< What a window over it is bound to.
};

class Object {
public:
    Object(Kind own_kind, std::vector<const Object *> used) : kind(own_kind), uses(std::move(used))
    {}
    Object(const Object &) = delete;
    Object &operator=(const Object &) = delete;
    virtual ~Object() = default;

    /// What `show` prints after the name.
    [[nodiscard]] virtual std::string describe() const = 0;
    /// Destroys the library's object, or throws and keeps it.
    virtual void release() = 0;
    /// Throws unless requests can name this object.
    [[nodiscard]] virtual Extent extent() const;
    /// Throws unless this object holds bytes of its own.
    [[nodiscard]] virtual std::vector<std::span<std::byte>> segments();

    std::string name;
    const Kind kind;
    const std::vector<const Object *> uses;
};

template <Kind OwnKind, class Handle> struct Owner : Object {
    static constexpr Kind kKind = OwnKind;

    explicit Owner(Handle owned, std::vector<const Object *> used = {})
        : Object(OwnKind, std::move(used)), handle(std::move(owned))
    {}
    void release() override { handle.reset(); }

    Handle handle;
};

struct Device final : Owner<Kind::kDevice, rdmadev::Device> {
    explicit Device(const std::string &spec) : Owner(rdmadev::Device{spec.c_str()}) {}
    [[nodiscard]] std::string describe() const override;
};

struct Worker final : Owner<Kind::kWorker, rdmadev::Worker> {
    Worker(Device &owner, rte_mempool *packet_pool);
    [[nodiscard]] std::string describe() const override;

    Device &device;
    rdmadev_loss loss{};
    bool paused = false;
};

struct Pd final : Owner<Kind::kPd, rdmadev::Pd> {
    explicit Pd(Device &device) : Owner(rdmadev::Pd{device.handle}, {&device}) {}
    [[nodiscard]] std::string describe() const override;
};

/// A completion that has left its CQ. It may outlive the objects that it names.
struct Completion {
    rdmadev_wc wc;
    std::string qp;
    std::string mbuf; ///< The one that came back, if any.
};

struct Cq final : Owner<Kind::kCq, rdmadev::Cq> {
    Cq(Worker &worker, uint32_t size) : Owner(rdmadev::Cq{worker.handle, size}, {&worker}) {}
    [[nodiscard]] std::string describe() const override;

    /// The user's completions that were taken on the way to others, kept for `poll`.
    std::deque<Completion> backlog;
};

struct Pool final : Owner<Kind::kPool, rdmadev::Pool> {
    Pool(const std::string &own_name, Pd &domain, uint32_t count, uint16_t data_size,
         uint32_t rights);
    ~Pool() override;
    [[nodiscard]] std::string describe() const override;
    void release() override;
    /// The bytes that one segment holds.
    [[nodiscard]] uint16_t segment_size() const;

    Pd &pd;
    uint32_t access;
};

struct Mr final : Object {
    static constexpr Kind kKind = Kind::kMr;

    Mr(Pd &pd, size_t size, uint32_t rights);
    [[nodiscard]] std::string describe() const override;
    void release() override { handle.reset(); }
    [[nodiscard]] Extent extent() const override;
    [[nodiscard]] std::vector<std::span<std::byte>> segments() override { return {memory}; }

    std::vector<std::byte> memory;
    rdmadev::Mr handle;
    uint32_t access;
};

/// A chain, which is the library's from when it is posted until a completion hands it back.
class Mbuf final : public Object {
public:
    static constexpr Kind kKind = Kind::kMbuf;

    Mbuf(Pool &pool, uint32_t length, uint16_t segment_size);
    [[nodiscard]] std::string describe() const override;
    void release() override { held_.reset(); }
    /// Of the first segment.
    [[nodiscard]] Extent extent() const override;
    [[nodiscard]] std::vector<std::span<std::byte>> segments() override;

    /// Throws while the chain is the library's.
    [[nodiscard]] rte_mbuf *chain() const;
    void lend() { lent_ = held_.release(); }
    /// Returns false if @p mbuf is not the one that was lent.
    bool take_back(rte_mbuf *mbuf);
    /// A send frees its mbuf unseen. That shows when the same one is allocated again.
    void forget(const rte_mbuf *reused) { lent_ = lent_ == reused ? nullptr : lent_; }

private:
    Pool &pool_;
    std::unique_ptr<rte_mbuf, void (*)(rte_mbuf *)> held_;
    const rte_mbuf *lent_ = nullptr;
};

/// A window or fast registration stands for its latest key even once that is revoked, so that the
/// use of a stale key can be tried.
template <Kind OwnKind, class Handle> struct Keyed : Owner<OwnKind, Handle> {
    using Owner<OwnKind, Handle>::Owner;

    [[nodiscard]] Extent extent() const override
    {
        if (!keyed) {
            fail("{} has no key yet: use 'post {}' first", this->name,
                 OwnKind == Kind::kWindow ? "bind" : "register");
        }
        return latest;
    }
    void set_key(uint64_t addr, uint64_t length, uint32_t key)
    {
        latest = {addr, length, key, key};
        keyed = true;
    }

    Extent latest;
    bool keyed = false;
};

struct FastReg final : Keyed<Kind::kFastReg, rdmadev::FastReg> {
    FastReg(Worker &worker, Pd &pd, uint32_t max_buffers);
    [[nodiscard]] std::string describe() const override;

    uint32_t buffers;
};

struct Window final : Keyed<Kind::kWindow, rdmadev::Window> {
    Window(Worker &worker, Pd &pd, rdmadev_mw_type own_type);
    [[nodiscard]] std::string describe() const override;

    rdmadev_mw_type type;
};

struct Qp final : Owner<Kind::kQp, rdmadev::Qp> {
    Qp(Worker &owner, Pd &domain, Cq &sends, Cq &receives, const rdmadev_qp_cap &cap,
       bool signal_all);
    [[nodiscard]] std::string describe() const override;

    Worker &worker;
    Pd &pd;
    Cq &send_cq;
    Cq &recv_cq;
    /// Fixed until the next reset, so that it can be told to a peer before connecting.
    rdmadev_endpoint endpoint;
    /// The user's receives whose completions have not left the CQ.
    uint32_t receives_posted = 0;
    /// The ids of the user's signalled sends of which the same is true, oldest first.
    std::deque<uint64_t> sends_due;
    /// The last send was unsignalled, so nothing will show that it has succeeded.
    bool ends_unsignalled = false;
    bool signals_all;
};

class Objects {
public:
    Objects() = default;
    Objects(const Objects &) = delete;
    Objects &operator=(const Objects &) = delete;
    ~Objects();

    template <class T, class... Args> T &create(const std::string &name, Args &&...args)
    {
        return static_cast<T &>(add(name, std::make_unique<T>(std::forward<Args>(args)...)));
    }

    /// Throws, and keeps the object, if it is in use.
    void destroy(Object &object);
    void destroy_all();

    /// In any letter case. Null if there is none.
    [[nodiscard]] Object *find(std::string_view name) const;

    /// By kind, and within a kind by age.
    [[nodiscard]] const std::vector<std::unique_ptr<Object>> &all() const { return objects_; }

    template <class T> void for_each(const std::function<void(T &)> &visit) const
    {
        for (const auto &object : objects_) {
            if (object->kind == T::kKind) {
                visit(static_cast<T &>(*object));
            }
        }
    }

private:
    Object &add(const std::string &name, std::unique_ptr<Object> object);

    std::vector<std::unique_ptr<Object>> objects_;
};

/// A word that stands for a number.
struct Choice {
    std::string word;
    uint64_t value;
};

/// The RDMADEV_ACCESS_* flags, with "none" for 0.
const std::vector<Choice> &access_choices();
std::string format_access(uint32_t access);
std::string format_gid(const rdmadev_gid &gid);
std::string format_mac(std::span<const uint8_t, 6> mac);

} // namespace testrdma

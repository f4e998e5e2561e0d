// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "payload.hpp"
#include "words.hpp"

#include <rdmadev.hpp>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// The library's objects under the names that the user gave them.
namespace testrdma {

/// An object depends only on those of earlier kinds.
enum class Kind {
    kDevice,
    kWorker,
    kPd,
    kCq,
    kPool,
    kMr,
    kMbuf,
    kFastReg,
    kWindow,
    kAh,
    kSrq,
    kQp,
    kListener
};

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
    /// Nulls in @p used are left out.
    Object(Kind own_kind, std::vector<const Object *> used);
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

    /// Such as "on worker0, pd0".
    [[nodiscard]] std::string parents() const;

    std::string name;
    const Kind kind;
    std::vector<const Object *> uses;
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
    [[nodiscard]] bool has_port() const;
    [[nodiscard]] bool is_nic() const;
    [[nodiscard]] bool can(rdmadev_capability capability) const
    {
        return (handle.info().capabilities & capability) != 0;
    }
};

/// An event or a frame that waits for the user.
struct Notice {
    std::string kind;
    std::string subject;
    std::string text;
};

struct Worker final : Owner<Kind::kWorker, rdmadev::Worker> {
    struct Queues {
        uint16_t rx;
        uint16_t tx;
        bool fed; ///< The console reads the RX queue, and feeds the worker.
    };

    Worker(Device &owner, rte_mempool *packet_pool, Queues own_queues);
    [[nodiscard]] std::string describe() const override;
    /// Polls or feeds it, and returns 0 if nothing moved.
    uint32_t step();

    Device &device;
    Queues queues;
    rdmadev_loss loss{};
    bool paused = false;
    uint32_t lookups_due = 0;
    /// Those that were taken before the user asked for them.
    std::deque<Notice> events;
    /// The latest of those that feeding has left.
    std::deque<Notice> frames;
    uint64_t frames_left = 0;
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
    /// The way back to a datagram's sender, if its header could be read.
    std::optional<rdmadev_path> sender;
};

struct Cq final : Owner<Kind::kCq, rdmadev::Cq> {
    Cq(Worker &worker, uint32_t size) : Owner(rdmadev::Cq{worker.handle, size}, {&worker}) {}
    [[nodiscard]] std::string describe() const override;

    /// The user's completions that were taken on the way to others, kept for `poll`.
    std::deque<Completion> backlog;
};

/// Whether memory is ordinary, or of the kind that a peer on shm can map.
enum class Backing : bool { kOrdinary, kMapped };

struct Pool final : Owner<Kind::kPool, rdmadev::Pool> {
    Pool(const std::string &own_name, Pd &domain, uint32_t count, uint16_t data_size,
         uint32_t rights, Backing own_backing);
    ~Pool() override;
    [[nodiscard]] std::string describe() const override;
    void release() override;
    /// The bytes that one segment holds.
    [[nodiscard]] uint16_t segment_size() const;

    Pd &pd;
    uint32_t access;
    Backing backing;
};

struct Mr final : Object {
    static constexpr Kind kKind = Kind::kMr;

    Mr(Pd &pd, size_t size, uint32_t rights, Backing own_backing);
    [[nodiscard]] std::string describe() const override;
    void release() override { handle.reset(); }
    [[nodiscard]] Extent extent() const override;
    [[nodiscard]] std::vector<std::span<std::byte>> segments() override { return {memory}; }

    std::vector<std::byte> ordinary;
    rdmadev::Memory mapped;
    std::span<std::byte> memory; ///< One of those two.
    rdmadev::Mr handle;
    uint32_t access;
    Backing backing;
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
    uint64_t value = 0;
};

/// The RDMADEV_ACCESS_* flags, with "none" for 0.
const std::vector<Choice> &access_choices();
std::string format_access(uint32_t access);
std::string format_gid(const rdmadev_gid &gid);
std::string format_mac(std::span<const uint8_t, 6> mac);

} // namespace testrdma

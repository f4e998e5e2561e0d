// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "grace.hpp"
#include "pool_layout.hpp"

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

// A key names a slot of the device's table, and carries a tag that must match too:
//
//     31    26 25                 8 7      0
//     |  tag  |        slot        |  tag   |
//
// Slots and tags are both random. The low byte is all tag because verbs lets a bind choose it.
namespace rdmadev::soft {

/// Beside the public access flags: the key may be used as an lkey at all.
inline constexpr uint32_t kLocalRead = 1U << 8U;

enum class DomainId : uint32_t {};

/// What a key stands for.
struct alignas(kCacheLine) Region {
    enum class Kind : uint8_t { plain, fastreg, window_1, window_2 };

    /// Memory of a plain region, as part of another kind.
    struct Piece {
        uint64_t end; ///< Its end, as an offset within the region that it is part of.
        core::AddressRange memory;
        Region *parent;
    };

    static constexpr uint64_t identity_of(DomainId domain, uint32_t key) noexcept
    {
        return uint64_t{static_cast<uint32_t>(domain)} << 32U | key;
    }

    /// For a plain region, its domain and key in one word, which is the whole check. Otherwise 0.
    uint64_t plain_identity = 0;
    /// These three and the pieces change only while live_key is 0 and no engine can be using them.
    core::AddressRange range;
    uint32_t rights = 0;
    uint64_t bound_qp = 0; ///< For a type 2 window.

    Kind kind = Kind::plain;
    DomainId domain{};
    /// For the other kinds: the only engine that may change it, and but for a type 1 window the
    /// only one that may look past this field.
    const Grace::Engine *engine = nullptr;
    std::atomic<uint32_t> live_key{0};
    std::vector<Piece> pieces;
    /// For a type 1 window that is being bound again: the wait for users of its old key.
    Grace::Period revoking{};

    /// For a plain region: how many pieces lie over it, or -1 once it is being deregistered.
    std::atomic<int64_t> pins{0};
    std::unique_ptr<const core::Exposable> exposable;

    /// Lets go of the pieces.
    void unpin_parents() noexcept;
};

/// All the keys of a device. Engines read it without a lock.
class KeyTable {
public:
    static constexpr unsigned kSlotBits = 18;
    /// Leaving a quarter of the slots free keeps a random choice among them quick.
    static constexpr uint32_t kMaxKeys = 3U << (kSlotBits - 2);

    static constexpr uint32_t slot_of(uint32_t key) noexcept
    {
        return (key >> 8U) & ((1U << kSlotBits) - 1);
    }

    /// The reading side, small enough to keep beside a QP's state.
    class View {
    public:
        /// Whatever is in the key's slot. It stays valid until the engine leaves its step.
        [[nodiscard]] Region *find(uint32_t key) const noexcept
        {
            return std::atomic_ref{slots_[slot_of(key)]}.load(std::memory_order_seq_cst);
        }

    private:
        friend KeyTable;
        explicit View(Region **slots) noexcept : slots_(slots) {}
        Region **slots_;
    };

    explicit KeyTable(size_t max_engines);

    [[nodiscard]] View view() const noexcept { return View{slots_.get()}; }
    Grace &grace() noexcept { return grace_; }
    DomainId new_domain() noexcept;

    /// Publishes a region under a new random key, and returns that.
    uint32_t insert(Region &region);
    /// Unpublishes it and waits for the engines that are now inside a step.
    void remove(uint32_t key) noexcept;
    /// Hides its region from the engines for as long as that takes.
    void set_rights(uint32_t key, uint32_t rights) noexcept;

private:
    struct Free {
        void operator()(Region **slots) const noexcept;
    };

    [[nodiscard]] uint32_t find_free_key() const;

    std::unique_ptr<Region *[], Free> slots_; // NOLINT(*-avoid-c-arrays)
    Grace grace_;
    std::atomic<uint32_t> domains_{0};
    std::mutex writers_;
    uint32_t count_ = 0;
};

/// The keys of one slot in a secret order, so that none returns until all 16,384 have been used.
class KeySequence {
public:
    KeySequence(uint32_t first_key, uint64_t secret) noexcept
        : secret_(secret), slot_(KeyTable::slot_of(first_key))
    {}

    uint32_t next() noexcept;
    [[nodiscard]] bool includes(uint32_t key) const noexcept
    {
        return KeyTable::slot_of(key) == slot_;
    }

private:
    uint64_t secret_;
    uint32_t slot_;
    uint32_t issued_ = 0;
};

} // namespace rdmadev::soft

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstddef>

namespace rdmadev::plumbing {

/// An object's place in at most one List at a time.
template <class T> class ListHook {
public:
    explicit ListHook(T *owner) noexcept : owner_(owner) {}
    ListHook(const ListHook &) = delete;
    ListHook &operator=(const ListHook &) = delete;
    ~ListHook() = default;

    [[nodiscard]] bool linked() const noexcept { return next_ != this; }

    void unlink() noexcept
    {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    template <class> friend class List;

    void link_before(ListHook &other) noexcept
    {
        if (!linked()) {
            next_ = &other;
            previous_ = other.previous_;
            previous_->next_ = other.previous_ = this;
        }
    }

    ListHook *next_ = this;
    ListHook *previous_ = this;
    T *owner_;
};

/// A queue of objects that allocates nothing. Adding one that is in a list already does nothing.
template <class T> class List {
public:
    [[nodiscard]] bool empty() const noexcept { return !ends_.linked(); }
    /// Null if it is empty.
    [[nodiscard]] T *front() const noexcept { return ends_.next_->owner_; }
    [[nodiscard]] T *back() const noexcept { return ends_.previous_->owner_; }

    /// Null if there is none. It is worked out from @p first, the front's hook, and so costs no
    /// look at that object.
    [[nodiscard]] T *second(const ListHook<T> &first) const noexcept
    {
        const ptrdiff_t offset = reinterpret_cast<const std::byte *>(&first) -
                                 reinterpret_cast<const std::byte *>(first.owner_);
        return first.next_ == &ends_
                   ? nullptr
                   : reinterpret_cast<T *>(reinterpret_cast<std::byte *>(first.next_) - offset);
    }

    void push_back(ListHook<T> &hook) noexcept { hook.link_before(ends_); }
    void push_front(ListHook<T> &hook) noexcept { hook.link_before(*ends_.next_); }

    /// Moves all of @p other to the back.
    void splice(List &other) noexcept
    {
        if (!other.empty()) {
            ListHook<T> &theirs = other.ends_;
            theirs.next_->previous_ = ends_.previous_;
            ends_.previous_->next_ = theirs.next_;
            theirs.previous_->next_ = &ends_;
            ends_.previous_ = theirs.previous_;
            theirs.previous_ = theirs.next_ = &theirs;
        }
    }

    T *pop_front() noexcept
    {
        T *first = front();
        ends_.next_->unlink();
        return first;
    }

    /// Takes out and visits up to @p limit of the objects that are in the list now, for as long as
    /// @p visit returns true. It may put its object back, and must take out no other.
    template <class Visit> void take_each(size_t limit, Visit visit)
    {
        const T *const last = back();
        for (const T *taken = nullptr; taken != last && limit != 0; --limit) {
            T *object = pop_front();
            taken = object;
            if (!visit(*object)) {
                return;
            }
        }
    }

    template <class Test> [[nodiscard]] bool any_of(Test test) const
    {
        const ListHook<T> *hook = ends_.next_;
        while (hook != &ends_ && !test(*hook->owner_)) {
            hook = hook->next_;
        }
        return hook != &ends_;
    }

    template <class Visit> void for_each(Visit visit) const
    {
        for (const ListHook<T> *hook = ends_.next_; hook != &ends_; hook = hook->next_) {
            visit(*hook->owner_);
        }
    }

private:
    ListHook<T> ends_{nullptr};
};

} // namespace rdmadev::plumbing

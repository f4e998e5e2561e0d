// SPDX-License-Identifier: BSD-3-Clause
// The adapter's life, from the first call through forks to the exit, and its table of objects.

#include "adapter.hpp"

#include "objects.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ranges>

namespace rdmadev::preload {
namespace {

/// Starting takes long and calls back into this library, so it has a lock of its own.
constinit std::mutex starting;

/// As the kernel does for a process that has gone, this ends the connections that are left.
[[gnu::destructor]] void at_exit() noexcept
{
    constexpr int kPatienceMs = 100;
    const NoCancellation sheltered;
    // A signal handler may have called exit() while its own thread holds the lock.
    for (int waited = 0; !the_lock.try_lock(); ++waited) {
        if (waited == kPatienceMs) {
            return;
        }
        usleep(1000);
    }
    const std::scoped_lock lock{std::adopt_lock, the_lock};
    if (Adapter *adapter = Adapter::running()) {
        adapter->engine.adopt();
        adapter->engine.flush();
        for (const auto &[number, qp] : adapter->qps) {
            if (qp->connection != nullptr) {
                rdmadev_disconnect(qp->inner);
            }
        }
        adapter->engine.finish();
        adapter->backend.report();
    }
}

} // namespace

Adapter &Adapter::start()
{
    [[maybe_unused]] static const int watching_forks = pthread_atfork(
        [] {
            starting.lock();
            the_lock.lock();
        },
        [] {
            the_lock.unlock();
            starting.unlock();
        },
        [] {
            running_ = nullptr;
            the_lock.forget_waiters();
            the_lock.unlock();
            starting.unlock();
        });
    const std::scoped_lock one_at_a_time{starting};
    if (running_ != nullptr) {
        return *running_;
    }
    try {
        auto *adapter = new Adapter;
        const std::scoped_lock lock{the_lock};
        return *(running_ = adapter);
    } catch (const std::exception &error) { // Programs say no more than that it failed.
        say("cannot open '%s': %s", device_spec(), error.what());
        fail(ENODEV, "the device did not open");
    }
}

Context &Adapter::attach(ibv_context *context)
{
    Context &own = Context::of(context);
    if (own.adapter != this) {
        own.events.claim();
        contexts.push_back(&own);
        own.adapter = this;
    }
    return own;
}

uint32_t Adapter::enrol(std::unique_ptr<Object> object, const void *address, Context &owner)
{
    while (++last_handle_ == 0 || objects_.contains(last_handle_)) {
    }
    object->owner = &owner;
    object->address = address;
    object->number = last_handle_;
    objects_.emplace(last_handle_, std::move(object));
    return last_handle_;
}

Object &Adapter::find(uint32_t handle, const void *address, const ibv_context *context) const
{
    const auto found = objects_.find(handle);
    if (found == objects_.end() || found->second->address != address ||
        &found->second->owner->verbs.context != context) {
        fail(ENOENT, "the object is damaged, or was made before this process was forked");
    }
    return *found->second;
}

void Adapter::destroy(Object &object)
{
    if (object.users != 0) {
        fail(EBUSY, "another object still uses this one");
    }
    object.release();
    const auto gone = objects_.extract(object.number);
    object.owner->events.withdraw([&](const AsyncEvent &each) { return each.about == &object; });
    object.unacknowledged.await();
    engine.adopt();
}

void Adapter::close(Context &context)
{
    // Each round destroys those that nothing uses any more.
    for (size_t before = 0; std::exchange(before, objects_.size()) != objects_.size();) {
        std::vector<Object *> left;
        for (const auto &[handle, object] : objects_ | std::views::reverse) {
            if (object->owner == &context) {
                left.push_back(object.get());
            }
        }
        for (Object *object : left) {
            object->unacknowledged = {};
            try {
                destroy(*object);
            } catch (const Error &) { // NOLINT(bugprone-empty-catch): it is for a later round.
            }
        }
    }
    std::erase(contexts, &context);
}

Control::Control()
{
    the_lock.lock();
    if (Adapter::running() == nullptr) {
        the_lock.unlock();
        Adapter::start();
        the_lock.lock();
    }
    Adapter::running()->engine.adopt();
    Adapter::running()->engine.flush();
}

Control::~Control()
{
    Adapter::running()->engine.hand_over();
    the_lock.unlock();
}

} // namespace rdmadev::preload

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "backend.hpp"
#include "engine.hpp"
#include "event_queue.hpp"
#include "real.hpp"

#include <infiniband/verbs.h>

#include <map>
#include <vector>

// Macros for programs, over the functions that this library defines.
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace rdmadev::preload {

inline constexpr uint8_t kPort = 1;
inline constexpr uint16_t kPkey = 0xffff;

/// The device that this library adds to the list.
ibv_device &our_device() noexcept;

/// Anything else is for the real library.
inline bool is_ours(const ibv_context *context) noexcept
{
    return context == nullptr || context->device == &our_device();
}

class Adapter;
struct Object;
struct Qp;

struct AsyncEvent {
    ibv_async_event event;
    Object *about; ///< Null for the port.
};

struct Context {
    static Context &of(ibv_context *context) noexcept;

    verbs_context verbs{};
    EventQueue<AsyncEvent> events;
    Descriptor commands;              ///< Programs expect one. It is /dev/null.
    const Adapter *adapter = nullptr; ///< Another than the present one after a fork.
};

/// What has a handle. Each kind also has `face`, the structure that the program sees.
struct Object {
    Object() = default;
    Object(const Object &) = delete;
    Object &operator=(const Object &) = delete;
    virtual ~Object() = default;

    /// Gives up what it has of the device. If it is in use, it throws and stays as it was.
    virtual void release() = 0;

    void raise(const ibv_async_event &event) { owner->events.push({event, this}); }

    Context *owner = nullptr;
    const void *address = nullptr; ///< That of its face.
    uint32_t number = 0;
    uint32_t users = 0; ///< Other objects that need it, where the device does not count them.
    Unacknowledged unacknowledged;
};

/// The way from what the program sees to the object around it.
template <class Visible, class Whole> struct Face {
    static Whole &whole_of(const void *visible) noexcept
    {
        return *static_cast<const Face *>(visible)->whole;
    }

    Visible visible;
    Whole *whole;
};

/// This process's part of the device. It starts when it is first needed and stays to the end. The
/// child of a fork leaves its parent's alone, and starts its own.
class Adapter {
public:
    /// Null until one has started. It needs the lock, as all else here does.
    static Adapter *running() noexcept { return running_; }
    /// Starts one unless it runs. Call it without the lock.
    static Adapter &start();

    [[nodiscard]] const rdmadev_device_info &info() const noexcept { return backend.info(); }

    /// Has a context's events come from this adapter.
    Context &attach(ibv_context *context);

    /// Takes a new object, and gives @p visible, its face, a handle and a context.
    template <class T, class Visible>
    T &add(std::unique_ptr<T> &object, Visible &visible, ibv_context *context)
    {
        T &added = *(object->face.whole = object.get());
        visible.context = context;
        visible.handle = enrol(std::move(object), &visible, attach(context));
        return added;
    }

    template <class T> auto *add(std::unique_ptr<T> &object, ibv_context *context)
    {
        return &add(object, object->face.visible, context).face.visible;
    }

    /// Fails with ENOENT unless it is an object of this adapter, with its handle intact.
    template <class T, class Visible> T &find(const Visible *visible) const
    {
        require(visible != nullptr, "an object is NULL");
        return static_cast<T &>(find(visible->handle, visible, visible->context));
    }

    /// The same for one that another object is to use, which takes them to share a context.
    template <class T, class Visible> T &find(const Visible *visible, ibv_context *context) const
    {
        T &found = find<T>(visible);
        require(visible->context == context, "the objects are of different contexts");
        return found;
    }

    /// Waits, as verbs does, until the object's events are acknowledged.
    void destroy(Object &object);
    /// Destroys what the program has left in a context.
    void close(Context &context);

    Backend backend;
    Engine engine{backend.worker()};
    std::vector<Context *> contexts;
    std::map<uint32_t, Qp *> qps; ///< By their numbers.
    uint64_t device_memory_used = 0;
    /// What librdmacm's ids share.
    ibv_pd *cm_domain = nullptr;

private:
    Adapter() = default;

    uint32_t enrol(std::unique_ptr<Object> object, const void *address, Context &owner);
    [[nodiscard]] Object &find(uint32_t handle, const void *address,
                               const ibv_context *context) const;

    static constinit inline Adapter *running_ = nullptr;
    std::map<uint32_t, std::unique_ptr<Object>> objects_;
    uint32_t last_handle_ = 0;
};

/// Holds the lock for a control call. Sends that were posted go first, and whatever the call sets
/// in motion goes on afterwards.
class Control {
public:
    Control();
    Control(const Control &) = delete;
    Control &operator=(const Control &) = delete;
    ~Control();

private:
    NoCancellation sheltered_;
};

/// Runs @p action on the adapter, and returns 0 or an errno value, which is in errno too.
template <class Action> int control(Action action, const char *call = __builtin_FUNCTION()) noexcept
{
    try {
        const Control entered;
        action(*Adapter::running());
        return 0;
    } catch (...) {
        return report_exception(call);
    }
}

/// The same for an action that gives a pointer. It returns null on failure.
template <class Action> auto create(Action action, const char *call = __builtin_FUNCTION()) noexcept
{
    std::invoke_result_t<Action, Adapter &> made = nullptr;
    control([&](Adapter &adapter) { made = action(adapter); }, call);
    return made;
}

template <class T, class Visible>
int destroy(Visible *visible, const char *call = __builtin_FUNCTION()) noexcept
{
    return control([&](Adapter &adapter) { adapter.destroy(adapter.find<T>(visible)); }, call);
}

/// For the calls that report failure as -1.
inline int minus_one_if(int error) noexcept
{
    return error != 0 ? -1 : 0;
}

} // namespace rdmadev::preload

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// What the parts of the stand-in share.

#include "provider.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <initializer_list>
#include <type_traits>

namespace rdmadev::test::provider {

Provider &the();

/// Notes a misuse unless @p kept, which it returns.
bool require(bool kept, std::string_view misuse);

enum class Via : uint8_t { kernel, user_space };

/// Counts a call, and returns the errno value with which it is to fail, or 0.
int fault_in(std::string_view call, Via via = Via::kernel);

inline std::nullptr_t refuse(int code)
{
    errno = code;
    return nullptr;
}

/// Turns an errno value into librdmacm's way of returning it.
inline int minus_one_if(int code)
{
    errno = code != 0 ? code : errno;
    return code != 0 ? -1 : 0;
}

/// Runs a call that may be refused. The body returns a pointer or an errno value.
template <class Body> auto attempt(std::string_view call, Body body) -> decltype(body())
{
    const std::scoped_lock lock(the().mutex);
    const int code = fault_in(call);
    if (code == 0) {
        return body();
    }
    errno = code;
    if constexpr (std::is_pointer_v<decltype(body())>) {
        return nullptr;
    } else {
        return code;
    }
}

/// The parents, of which any may be null, cannot be destroyed before it.
template <class T> T &make(const char *kind, std::initializer_list<Object *> parents)
{
    auto object = std::make_unique<T>();
    T &result = *object;
    result.kind = kind;
    result.parents = parents;
    the().objects.push_back(std::move(object));
    return result;
}

/// Returns an errno value. As the real calls do, it waits for other threads to acknowledge the
/// object's events.
int destroy(Object &object);
void acknowledge(Object &object);

/// Whether it could be read now without blocking for ever. If not, errno is EAGAIN.
bool readable(int fd, bool empty);

/// Events behind a descriptor that can be polled.
template <class Event> class EventQueue {
public:
    EventQueue() = default;
    EventQueue(const EventQueue &) = delete;
    EventQueue &operator=(const EventQueue &) = delete;
    ~EventQueue() { close(fd_); }

    [[nodiscard]] int fd() const { return fd_; }

    void push(const Event &event)
    {
        events_.push_back(event);
        eventfd_write(fd_, 1);
    }

    /// Sets errno if it gives nothing.
    std::optional<Event> take(std::string_view call)
    {
        if (!readable(fd_, events_.empty()) || minus_one_if(fault_in(call, Via::user_space)) != 0) {
            return std::nullopt;
        }
        const Event event = events_.front();
        events_.pop_front();
        count_down(1);
        return event;
    }

    template <class Match> void drop(Match match) { count_down(std::erase_if(events_, match)); }

private:
    void count_down(size_t count)
    {
        for (eventfd_t one = 0; count != 0; --count) {
            eventfd_read(fd_, &one);
        }
    }

    int fd_ = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
    std::deque<Event> events_;
};

struct Context : verbs_context, Object {
    struct Event {
        ibv_async_event event;
        Object *subject;
    };
    EventQueue<Event> events;
};

struct CompletionChannel : ibv_comp_channel, Object {
    EventQueue<Cq *> events;
};

struct Mw : ibv_mw, Object {};

inline Context &self(ibv_context *context)
{
    return *static_cast<Context *>(verbs_get_ctx(context));
}

inline Cq &self(ibv_cq *cq)
{
    return *static_cast<Cq *>(reinterpret_cast<ibv_cq_ex *>(cq));
}

inline Qp &self(ibv_qp *qp)
{
    return *static_cast<Qp *>(reinterpret_cast<ibv_qp_ex *>(qp));
}

inline const Profile &profile_of(const ibv_context *context)
{
    return static_cast<const Device *>(context->device)->profile;
}

inline bool is_iwarp(const ibv_context *context)
{
    return profile_of(context).transport == IBV_TRANSPORT_IWARP;
}

inline constexpr uint32_t kMaxWr = 16384;
inline constexpr uint32_t kMaxSge = 16;
inline constexpr uint8_t kMaxRdAtomic = 16;

/// Whether a NIC could send along it.
bool is_routable(const ibv_context *context, const ibv_ah_attr &path);

ibv_cq_ex *create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr);
ibv_qp *create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr);
void tell_of_removal();
void install_polling(Provider &provider);
void install_posting(Provider &provider);

} // namespace rdmadev::test::provider

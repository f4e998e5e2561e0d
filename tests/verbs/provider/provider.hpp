// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// A stand-in for libibverbs, librdmacm and a NIC. A program that links it defines their symbols
// itself, so the unmodified librdmadev calls these. It moves no data: it records what is posted,
// and the test says how each request ends. It notes every misuse, and can refuse any call.

#include "profile.hpp"

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace rdmadev::test::provider {

struct Device : ibv_device {
    Profile profile;
};

/// Something that the library was given, and has to give back.
struct Object {
    Object() = default;
    Object(const Object &) = delete;
    Object &operator=(const Object &) = delete;
    virtual ~Object() = default;

    const char *kind = "";
    std::vector<Object *> parents;
    /// For each event that is not yet acknowledged, the thread that took it.
    std::vector<std::thread::id> unacknowledged;
};

struct Pd : ibv_pd, Object {
    const Pd *protection = this; ///< For a parent domain, the domain whose keys it shares.
    const ibv_td *td = nullptr;
};

struct Mr : ibv_mr, Object {
    uint64_t iova = 0;
    unsigned access = 0;
    int dmabuf_fd = -1;
    uint64_t dmabuf_offset = 0;
};

struct Ah : ibv_ah, Object {
    ibv_ah_attr attr{};
};

struct Qp;

struct Cq : ibv_cq_ex, Object {
    struct Entry {
        ibv_wc wc{};
        uint32_t *slots_in_use = nullptr; ///< Of its work queue, which reading it lowers.
        uint32_t slots = 1;
    };
    void add(const Entry &entry);
    Entry take();

    ibv_cq_init_attr_ex init{};
    bool extended = false;
    bool armed = false;
    std::deque<Entry> entries;
    std::optional<ibv_wc> current; ///< Between ibv_start_poll() and ibv_end_poll().
};

/// A posted send, in the classic form whichever calls posted it.
struct Send {
    ibv_send_wr wr{}; ///< Without its pointers to the next and to the buffers.
    std::vector<ibv_sge> buffers;
    std::string inline_data;
    bool by_wr_calls = false;
};

struct Receive {
    uint64_t wr_id = 0;
    std::vector<ibv_sge> buffers;
};

struct ReceiveQueue {
    uint32_t depth = 0;
    uint32_t max_sge = 0;
    uint32_t slots_in_use = 0;
    std::deque<Receive> waiting;
};

struct Srq : ibv_srq, Object {
    ReceiveQueue receives;
    uint32_t limit = 0;
};

struct Qp : ibv_qp_ex, Object {
    /// The oldest sends succeed. Only the signalled ones complete.
    void finish_sends(size_t count = SIZE_MAX);
    /// The oldest send fails, and the QP enters ERR, or SQE unless it is RC.
    void fail_send(ibv_wc_status status);
    /// A message takes the oldest receive, its own or the SRQ's. The completion is @p wc with the
    /// identifiers filled in. If that is a failure the QP enters ERR.
    void receive(ibv_wc wc = {.opcode = IBV_WC_RECV});
    /// A message takes a receive from the SRQ, and never ends.
    void begin_to_receive();
    void enter(ibv_qp_state state);
    /// Completes all that the state has stopped.
    void flush();

    ibv_qp_attr attr{};                     ///< As last set, with the real state and the sizes.
    std::optional<uint64_t> send_ops_flags; ///< If it has the ibv_wr_* calls.
    bool signal_all = false;
    std::deque<Send> sends; ///< Posted, and not finished.
    ReceiveQueue receives;
    uint32_t send_slots_in_use = 0;
    uint32_t finished_unseen = 0; ///< Unsignalled sends, whose slots the next completion frees.

    /// From ibv_wr_start() to ibv_wr_complete().
    struct Batch {
        std::vector<Send> sends;
        bool needs_data = false;
        bool needs_address = false;
    };
    std::optional<Batch> batch;
};

struct Fault {
    /// Such as "ibv_modify_qp". Empty stands for every call but those that only destroy. Each
    /// request of a classic list counts as a call, and a poll counts only if it finds something.
    std::string call;
    unsigned nth = 1;
    int code = EIO;
    bool lasting = false; ///< Later uses fail too.
    bool unplugs = false; ///< See Provider::unplug().
};

/// There is one at a time. Without one there are no devices.
class Provider {
public:
    explicit Provider(const std::vector<Profile> &profiles);
    Provider(const Provider &) = delete;
    Provider &operator=(const Provider &) = delete;
    ~Provider();

    /// Counts from now.
    void inject(Fault fault) { faults.push_back(std::move(fault)); }
    /// Raises an asynchronous event, on the object's context or, for a port or a device, on all.
    void raise(ibv_event_type type, Object *subject = nullptr);
    /// Raises DEVICE_FATAL. From then on every call that needs the kernel fails with EIO, even one
    /// that destroys. Trying to is then all that is asked of the library.
    void unplug();
    /// Every misuse so far, and every object that is still alive.
    [[nodiscard]] std::vector<std::string> audit() const;

    /// The living objects of a type, oldest first.
    template <class T> [[nodiscard]] std::vector<T *> all() const
    {
        std::vector<T *> found;
        for (const auto &object : objects) {
            if (auto *match = dynamic_cast<T *>(object.get())) {
                found.push_back(match);
            }
        }
        return found;
    }
    /// Throws if there is none.
    [[nodiscard]] Qp &qp(uint32_t number) const;

    /// Every call holds it. So must a test with threads, while it touches anything here.
    std::recursive_mutex mutex;
    std::condition_variable_any acknowledged;

    /// The data path that new objects get.
    ibv_context_ops context_ops{};
    ibv_qp_ex qp_ops{};
    ibv_cq_ex cq_ops{};

    std::list<Device> devices;
    std::list<std::unique_ptr<Object>> objects;
    std::list<std::unique_ptr<Object>> abandoned; ///< Since it was unplugged.
    std::vector<Fault> faults;
    std::vector<std::string> refused; ///< The calls that faults have hit.
    std::vector<std::string> misuses;
    std::map<std::string, unsigned, std::less<>> calls;
    unsigned doorbells = 0;
    uint32_t next_number = 0x100; ///< For keys, QPs and ports.
    bool unplugged = false;
};

} // namespace rdmadev::test::provider

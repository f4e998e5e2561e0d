// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/counters.hpp"
#include "support/host.hpp"
#include "support/pattern.hpp"

#include <gtest/gtest.h>

#include <string>

namespace rdmadev::test {

/// An address that only this test program and its children use.
std::string own_address();

/// A device and its one host. Waiting polls that, and whatever `also_polled` names.
struct Station {
    Station();

    std::vector<Station *> also_polled;
    Device device;
    Host host;
};

/// Has the Buffers that are made meanwhile come from rdmadev_mem_alloc().
struct Shareable {
    Shareable() { Buffer::shareable = true; }
    Shareable(const Shareable &) = delete;
    Shareable &operator=(const Shareable &) = delete;
    ~Shareable() { Buffer::shareable = false; }
};

/// The mappings of this process that have this in their line of /proc/self/maps, and can be written
/// if @p writable.
std::vector<std::span<std::byte>> mappings_of(std::string_view name, bool writable = false);
/// How many Unix sockets have this in their name.
size_t sockets_named(std::string_view name);

/// One end of a pipe to another process.
class Line {
public:
    explicit Line(int descriptor) : descriptor_(descriptor) {}
    Line(const Line &) = delete;
    Line &operator=(const Line &) = delete;
    ~Line();

    template <class T> void tell(const T &value) const
    {
        write(std::as_bytes(std::span{&value, 1}));
    }
    template <class T> [[nodiscard]] T hear() const
    {
        T value{};
        read(std::as_writable_bytes(std::span{&value, 1}));
        return value;
    }
    /// Returns once the other process has called it too.
    void meet() const;
    /// Connects a side by hand to one in the other process, and gives that one's memory.
    Remote connect(Side &side,
                   const rdmadev_conn_param &param = rdmadev_conn_param_default()) const;

private:
    void write(std::span<const std::byte> bytes) const;
    void read(std::span<std::byte> bytes) const;

    int descriptor_;
};

/// A child process. Make it before this process opens a device, whose sockets it would keep open.
class Child {
public:
    /// Its exit status is 0 unless @p work throws or fails an expectation.
    explicit Child(const std::function<void(const Line &)> &work);
    Child(const Child &) = delete;
    Child &operator=(const Child &) = delete;
    ~Child() { kill(); }

    /// Returns once it is dead. False if it had ended by itself.
    bool kill();
    [[nodiscard]] bool succeeds();
    void await_stop() const;
    /// False once it has ended.
    [[nodiscard]] bool runs() const;

    const Line *operator->() const { return &*line_; }

private:
    int wait_for_end();

    std::optional<Line> line_;
    pid_t pid_;
};

/// A requester and a target in one process, both with memory that can be mapped. Only the requester
/// is polled, until a test says otherwise.
class TwoStations : public testing::Test {
protected:
    TwoStations();
    void poll_both() { near.also_polled = {&far}; }
    /// Polls the requester for long enough to do all that it can do alone.
    void settle();
    [[nodiscard]] uint64_t mapped_requests() const
    {
        return counter(near.host.worker, "mapped_requests");
    }

    Shareable shareable;
    Station near;
    Station far;
    Side a{near.host};
    Side b{far.host};
};

/// With a timeout that no busy machine reaches.
ConnectOptions patient();

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "control.hpp"

#include <sys/types.h>

#include <functional>
#include <string>

namespace rdmadev::interop {

/// The running peer program, in its virtual machine.
class Guest {
public:
    /// Starts @p command and waits until the peer is ready.
    explicit Guest(std::vector<std::string> command);
    Guest(const Guest &) = delete;
    Guest &operator=(const Guest &) = delete;
    /// Ends the peer's input, at which the machine powers off, and waits for that.
    ~Guest();

    /// Sends a message and returns the body of the answer. It calls @p meanwhile as it waits, since
    /// the guest may need the host's side of the wire to move before it can answer.
    Bytes call(const Bytes &request, const std::function<void()> &meanwhile);

private:
    int socket_ = -1;
    pid_t process_ = -1;
    bool lost_ = false;
};

/// A new End in the guest, which replaces any earlier one.
class GuestEnd final : public End {
public:
    GuestEnd(Guest &guest, const Setup &setup, std::function<void()> meanwhile);

    Identity identity() override;
    void connect(const Connection &connection) override;
    uint32_t state() override;
    uint32_t path_mtu() override;
    void manage(const CmCall &cm_call) override;
    std::optional<CmEvent> poll_cm() override;
    void store(uint32_t offset, std::span<const uint8_t> bytes) override;
    Bytes load(const Extent &extent) override;
    void post_send(const Request &request) override;
    void post_receive(const Request &request) override;
    uint32_t post_bind(const Binding &binding) override;
    std::optional<Completion> poll() override;

    /// As Command, in the guest. The last to be started is the first to be finished.
    void start(const std::string &command);
    std::string finish();
    std::string run(const std::string &command);

private:
    Bytes call(Code code, std::span<const uint8_t> body = {}, uint32_t offset = 0);

    Guest &guest_;
    std::function<void()> meanwhile_;
};

} // namespace rdmadev::interop

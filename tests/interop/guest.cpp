// SPDX-License-Identifier: BSD-3-Clause
#include "guest.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <system_error>
#include <utility>

namespace rdmadev::interop {
namespace {

using Clock = std::chrono::steady_clock;

/// Long enough to boot under emulation on a busy machine.
constexpr std::chrono::seconds kBootPatience{180};

/// Moves all of @p bytes with send() or recv(), which never block, and waits in between.
template <class Byte, class Transfer>
void transfer_all(int socket, std::span<Byte> bytes, Transfer transfer, short ready,
                  const std::function<void()> &meanwhile)
{
    const auto deadline = Clock::now() + kBootPatience;
    while (!bytes.empty()) {
        const ssize_t count =
            transfer(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count > 0) {
            bytes = bytes.subspan(static_cast<size_t>(count));
            continue;
        }
        if (count == 0 || errno != EAGAIN) {
            throw std::runtime_error("the guest has stopped");
        }
        if (Clock::now() > deadline) {
            throw std::runtime_error("the guest does not answer");
        }
        meanwhile();
        pollfd waiting{socket, ready, 0};
        ::poll(&waiting, 1, 1);
    }
}

template <class T> std::optional<T> decode_if_any(const Bytes &bytes)
{
    return bytes.empty() ? std::nullopt : std::optional(decode<T>(bytes));
}

} // namespace

Guest::Guest(std::vector<std::string> command)
{
    std::array<int, 2> sockets{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
        throw std::system_error(errno, std::generic_category(), "socketpair");
    }
    socket_ = sockets[0];

    std::vector<char *> argv;
    argv.reserve(command.size() + 1);
    for (auto &word : command) {
        argv.push_back(word.data());
    }
    argv.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], STDOUT_FILENO);
    const int error = posix_spawn(&process_, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(sockets[1]);
    if (error != 0) {
        throw std::system_error(error, std::generic_category(), command[0]);
    }
    call({}, [] {});
}

Guest::~Guest()
{
    close(socket_);
    if (!lost_) {
        waitpid(process_, nullptr, 0);
    }
}

Bytes Guest::call(const Bytes &request, const std::function<void()> &meanwhile)
{
    // After a broken exchange the two sides are out of step, so later tests fail at once.
    if (std::exchange(lost_, true)) {
        throw std::runtime_error("the guest was lost in an earlier test");
    }
    const auto receive = [&](size_t length) {
        Bytes bytes(length);
        transfer_all(socket_, std::span(bytes), recv, POLLIN, meanwhile);
        return bytes;
    };
    transfer_all(socket_, std::span(request), send, POLLOUT, meanwhile);
    const auto header = decode<Header>(receive(sizeof(Header)));
    Bytes body = receive(header.length);
    lost_ = false;
    if (header.code != Code::kDone) {
        throw std::runtime_error("in the guest: " + std::string(body.begin(), body.end()));
    }
    return body;
}

GuestEnd::GuestEnd(Guest &guest, const Setup &setup, std::function<void()> meanwhile)
    : guest_(guest), meanwhile_(std::move(meanwhile))
{
    call(Code::kRenew, encode(setup));
}

Bytes GuestEnd::call(Code code, std::span<const uint8_t> body, uint32_t offset)
{
    return guest_.call(message(code, body, offset), meanwhile_);
}

Identity GuestEnd::identity()
{
    return decode<Identity>(call(Code::kIdentity));
}

void GuestEnd::connect(const Connection &connection)
{
    call(Code::kConnect, encode(connection));
}

uint32_t GuestEnd::state()
{
    return decode<uint32_t>(call(Code::kState));
}

uint32_t GuestEnd::path_mtu()
{
    return decode<uint32_t>(call(Code::kPathMtu));
}

void GuestEnd::manage(const CmCall &cm_call)
{
    call(Code::kManage, encode(cm_call));
}

std::optional<CmEvent> GuestEnd::poll_cm()
{
    return decode_if_any<CmEvent>(call(Code::kPollCm));
}

void GuestEnd::store(uint32_t offset, std::span<const uint8_t> bytes)
{
    call(Code::kStore, bytes, offset);
}

Bytes GuestEnd::load(const Extent &extent)
{
    return call(Code::kLoad, encode(extent));
}

void GuestEnd::post_send(const Request &request)
{
    call(Code::kPostSend, encode(request));
}

void GuestEnd::post_receive(const Request &request)
{
    call(Code::kPostReceive, encode(request));
}

uint32_t GuestEnd::post_bind(const Binding &binding)
{
    return decode<uint32_t>(call(Code::kPostBind, encode(binding)));
}

std::optional<Completion> GuestEnd::poll()
{
    return decode_if_any<Completion>(call(Code::kPoll));
}

void GuestEnd::start(const std::string &command)
{
    call(Code::kStart, Bytes(command.begin(), command.end()));
}

std::string GuestEnd::finish()
{
    const Bytes output = call(Code::kFinish);
    return {output.begin(), output.end()};
}

std::string GuestEnd::run(const std::string &command)
{
    start(command);
    return finish();
}

} // namespace rdmadev::interop

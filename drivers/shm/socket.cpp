// SPDX-License-Identifier: BSD-3-Clause
#include "socket.hpp"

#include "error.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

namespace rdmadev::shm {
namespace {

using core::checked_call;

struct SocketAddress {
    explicit SocketAddress(const std::string &name)
        : size(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                      name.copy(&un.sun_path[1], sizeof un.sun_path - 1)))
    {}
    [[nodiscard]] const sockaddr *get() const noexcept
    {
        return reinterpret_cast<const sockaddr *>(&un);
    }

    sockaddr_un un{.sun_family = AF_UNIX};
    socklen_t size;
};

/// A note on its way: which kind it is, its bytes and its files.
struct Envelope {
    Envelope() = default;
    Envelope(const Envelope &) = delete;
    Envelope &operator=(const Envelope &) = delete;
    ~Envelope() = default;

    struct {
        uint64_t kind;
        std::array<std::byte, sizeof(Note)> bytes;
    } contents{};
    alignas(cmsghdr)
        std::array<char, CMSG_SPACE(sizeof(int) * std::tuple_size_v<Socket::Files>)> control{};
    iovec part{&contents, sizeof contents};
    msghdr header{.msg_iov = &part,
                  .msg_iovlen = 1,
                  .msg_control = control.data(),
                  .msg_controllen = control.size()};
};

template <size_t... kKinds>
bool choose_kind(Note &note, uint64_t kind, std::index_sequence<kKinds...> /*all*/)
{
    return ((kind == kKinds && (note.emplace<kKinds>(), true)) || ...);
}

std::string name_prefix()
{
    return fmt::format("rdmadev/{}/{}", kLayoutVersion, geteuid());
}

} // namespace

std::string Socket::name_of(Block block)
{
    return fmt::format("{}/qp/{:03x}", name_prefix(), static_cast<unsigned>(block));
}

std::string Socket::name_of(const rdmadev_gid &address, soft::cm::ServiceId service)
{
    return fmt::format("{}/port/{}/{:x}", name_prefix(), core::IpAddress{address}.text(),
                       static_cast<uint64_t>(service));
}

Socket Socket::create()
{
    return Socket{plumbing::Descriptor{
        checked_call(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket")}};
}

std::optional<Socket> Socket::listen(const std::string &name)
{
    Socket made = create();
    const SocketAddress address{name};
    const int bound = bind(made.descriptor(), address.get(), address.size);
    if (bound != 0 && errno == EADDRINUSE) {
        return std::nullopt;
    }
    checked_call(bound, "bind");
    checked_call(::listen(made.descriptor(), SOMAXCONN), "listen");
    return made;
}

std::optional<Socket> Socket::connect(const std::string &name)
{
    Socket made = create();
    const SocketAddress address{name};
    const int connected = ::connect(made.descriptor(), address.get(), address.size);
    if (connected != 0 && (errno == ECONNREFUSED || errno == EPROTOTYPE)) {
        return std::nullopt;
    }
    if (connected != 0 && errno == EAGAIN) {
        core::fail(EAGAIN, "too many peers wait for the peer's worker to be polled");
    }
    checked_call(connected, "connect");
    return made.peer_is_this_user() ? std::optional{std::move(made)} : std::nullopt;
}

std::optional<Socket> Socket::accept() const
{
    const int accepted = accept4(descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0 && errno == EAGAIN) {
        return std::nullopt;
    }
    Socket made{plumbing::Descriptor{checked_call(accepted, "accept")}};
    return made.peer_is_this_user() ? std::optional{std::move(made)} : std::nullopt;
}

bool Socket::peer_is_this_user() const noexcept
{
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

// NOLINTNEXTLINE(bugprone-exception-escape): a Note always has a value.
Socket::Result Socket::send(const Note &note, std::span<const int> files) const noexcept
{
    Envelope envelope;
    envelope.contents.kind = note.index();
    std::visit([&](const auto &held) { soft::store(envelope.contents.bytes.data(), held); }, note);
    if (files.empty()) {
        envelope.header.msg_controllen = 0;
    } else {
        cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
        rights->cmsg_len = CMSG_LEN(files.size_bytes());
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
    }
    if (sendmsg(descriptor(), &envelope.header, MSG_NOSIGNAL) >= 0) {
        return Result::done;
    }
    // The rest pass: a full socket, too many files in flight, or no memory.
    return errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN ? Result::closed
                                                                      : Result::later;
}

Socket::Result Socket::peek(Note &note, Files &files) const
{
    Envelope envelope;
    ssize_t size = recvmsg(descriptor(), &envelope.header, MSG_PEEK | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == ECONNRESET) { // It is told once, ahead of what the peer had sent.
        size = recvmsg(descriptor(), &envelope.header, MSG_PEEK | MSG_CMSG_CLOEXEC);
    }
    if (size <= 0) {
        return size < 0 && errno == EAGAIN ? Result::later : Result::closed;
    }
    files = {};
    if (const cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
        rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        const auto *numbers = reinterpret_cast<const std::byte *>(CMSG_DATA(rights));
        for (size_t index = 0; CMSG_LEN(index * sizeof(int)) < rights->cmsg_len; ++index) {
            files.at(index) = plumbing::Descriptor{soft::load<int>(numbers + index * sizeof(int))};
        }
    }
    if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) {
        core::fail(EMFILE, "there is no descriptor left for a peer's memory; raise ulimit -n");
    }
    if (static_cast<size_t>(size) != sizeof envelope.contents ||
        !choose_kind(note, envelope.contents.kind,
                     std::make_index_sequence<std::variant_size_v<Note>>{})) {
        core::fail(EPROTO, "a peer has sent something that makes no sense");
    }
    std::visit(
        [&]<class Held>(Held &held) { held = soft::load<Held>(envelope.contents.bytes.data()); },
        note);
    return Result::done;
}

void Socket::skip() const noexcept
{
    if (recv(descriptor(), nullptr, 0, 0) < 0 && errno == ECONNRESET) {
        recv(descriptor(), nullptr, 0, 0);
    }
}

bool Socket::peer_has_closed() const noexcept
{
    pollfd watched{.fd = descriptor()};
    return poll(&watched, 1, 0) > 0;
}

} // namespace rdmadev::shm

// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "note.hpp"
#include "unshared_descriptor.hpp"

#include <optional>
#include <string>

namespace rdmadev::shm {

/// A Unix socket that carries notes between processes of one user, and never blocks. Its name is
/// abstract, so it needs no folder and goes with its process. Such a name has no permissions, so
/// both ends check who the other is.
class Socket {
public:
    static std::string name_of(Block block);
    static std::string name_of(const rdmadev_gid &address, soft::cm::ServiceId service);

    /// Nothing if the name is taken.
    static std::optional<Socket> listen(const std::string &name);
    /// Nothing if no process of this user listens there.
    static std::optional<Socket> connect(const std::string &name);
    /// Nothing if nobody waits, or if the next is another user's.
    [[nodiscard]] std::optional<Socket> accept() const;

    enum class Result : uint8_t { done, later, closed };
    using Files = std::array<plumbing::Descriptor, 2>;

    /// @p files has at most two.
    [[nodiscard]] Result send(const Note &note, std::span<const int> files = {}) const noexcept;
    /// Gives the next note, which stays until skip(). Fails with EMFILE if there are no descriptors
    /// for its files just now, and with EPROTO if it is no note.
    Result peek(Note &note, Files &files) const;
    void skip() const noexcept;

    [[nodiscard]] bool peer_has_closed() const noexcept;
    [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }

private:
    explicit Socket(plumbing::Descriptor descriptor) noexcept : descriptor_(std::move(descriptor))
    {}
    static Socket create();
    [[nodiscard]] bool peer_is_this_user() const noexcept;

    plumbing::UnsharedDescriptor descriptor_;
};

} // namespace rdmadev::shm

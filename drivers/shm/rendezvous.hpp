// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "inlet.hpp"
#include "outlet.hpp"

#include <map>

namespace rdmadev::shm {

/// A worker's sockets: those where others find it, and one each way for each worker that it has
/// met. It is used on the engine's side.
class Rendezvous {
public:
    explicit Rendezvous(Worker &worker);
    Rendezvous(const Rendezvous &) = delete;
    Rendezvous &operator=(const Rendezvous &) = delete;
    ~Rendezvous();

    /// It gets an edge when a socket has news, or a peer wakes the worker.
    [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

    /// A socket where others find the worker, for as long as this lives.
    class Door;
    struct Close {
        void operator()(Door *door) const noexcept;
    };
    using OpenDoor = std::unique_ptr<Door, Close>;
    /// Null if the name is taken.
    OpenDoor open_door(const std::string &name);

    /// To the worker that has a block of QP numbers. Null if none has.
    std::shared_ptr<Outlet> outlet_to(Block block);

    struct News {
        uint32_t notes = 0;
        /// An outlet has gone, and all that its worker had said has been read.
        bool departures = false;
        bool more = false;
    };
    /// Reads and sends a bounded number of notes.
    News serve() noexcept;
    /// Something waits for room in a socket or for a descriptor, of which nothing will tell.
    [[nodiscard]] bool is_congested() const noexcept;

private:
    struct Caller {
        Socket socket;
        std::shared_ptr<Inlet> inlet; ///< Once it has said hello.
        bool owed_welcome = false;
    };

    void add_to_epoll(int descriptor, uint32_t events) const;
    /// Closing would not do it, if a child process has a copy.
    void remove_from_epoll(int descriptor) const noexcept;

    uint32_t on_ready(int descriptor);
    uint32_t listen_to(Caller &caller);
    void hang_up(Caller &caller) noexcept;
    void take(Caller &caller, const Note &note, const Socket::Files &files);
    void welcome(Caller &caller) noexcept;
    void complain(const std::exception &error) const noexcept;
    void retry_what_waits() noexcept;
    void drop_outlet(std::map<Block, std::shared_ptr<Outlet>>::iterator outlet) noexcept;

    Worker &worker_;
    plumbing::Descriptor epoll_;
    core::SharedFile wake_;
    std::map<int, const Socket *> doors_;
    std::map<int, Caller> callers_;
    std::map<Block, std::shared_ptr<Outlet>> outlets_;
    bool departures_ = false;
    bool owes_welcome_ = false;
    bool short_of_files_ = false;
};

} // namespace rdmadev::shm

// SPDX-License-Identifier: BSD-3-Clause
#include "rendezvous.hpp"

#include "shm_worker.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

namespace rdmadev::shm {

class Rendezvous::Door {
public:
    Door(Rendezvous &rendezvous, Socket socket)
        : rendezvous_(rendezvous), socket_(std::move(socket))
    {
        rendezvous.add_to_epoll(socket_.descriptor(), EPOLLIN);
        rendezvous.doors_.emplace(socket_.descriptor(), &socket_);
    }
    Door(const Door &) = delete;
    Door &operator=(const Door &) = delete;
    ~Door()
    {
        rendezvous_.doors_.erase(socket_.descriptor());
        rendezvous_.remove_from_epoll(socket_.descriptor());
    }

private:
    Rendezvous &rendezvous_;
    Socket socket_;
};

void Rendezvous::Close::operator()(Door *door) const noexcept
{
    std::default_delete<Door>{}(door);
}

Rendezvous::Rendezvous(Worker &worker)
    : worker_(worker), epoll_(core::checked_call(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      wake_(std::make_shared<const plumbing::Descriptor>(
          core::checked_call(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")))
{
    add_to_epoll(wake_->get(), EPOLLIN | EPOLLET); // So it need never be read.
}

Rendezvous::~Rendezvous()
{
    for (const auto &[block, outlet] : outlets_) {
        outlet->flush();
    }
}

void Rendezvous::add_to_epoll(int descriptor, uint32_t events) const
{
    epoll_event event{.events = events, .data = {.fd = descriptor}};
    core::checked_call(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event), "epoll_ctl");
}

void Rendezvous::remove_from_epoll(int descriptor) const noexcept
{
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

Rendezvous::OpenDoor Rendezvous::open_door(const std::string &name)
{
    std::optional<Socket> socket = Socket::listen(name);
    return OpenDoor{socket ? std::make_unique<Door>(*this, std::move(*socket)).release() : nullptr};
}

std::shared_ptr<Outlet> Rendezvous::outlet_to(Block block)
{
    if (const auto known = outlets_.find(block); known != outlets_.end()) {
        if (known->second->was_just_there()) {
            return known->second;
        }
        drop_outlet(known); // Another worker may have the block by now.
    }
    std::optional<Socket> socket = Socket::connect(Socket::name_of(block));
    if (!socket) {
        return nullptr;
    }
    auto outlet = std::make_shared<Outlet>(std::move(*socket), worker_.device().info().gid, wake_);
    add_to_epoll(outlet->descriptor(), EPOLLIN);
    return outlets_[block] = outlet;
}

void Rendezvous::drop_outlet(std::map<Block, std::shared_ptr<Outlet>>::iterator outlet) noexcept
{
    remove_from_epoll(outlet->second->descriptor());
    outlets_.erase(outlet);
    departures_ = true;
    worker_.expect_notes();
}

Rendezvous::News Rendezvous::serve() noexcept
{
    // A new caller takes one round to be accepted, and another to be heard.
    constexpr unsigned kRounds = 4;
    News news{.more = true};
    short_of_files_ = false;
    for (unsigned round = 0; round < kRounds && news.more; ++round) {
        std::array<epoll_event, 64> events; // NOLINT(*-member-init)
        const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
        news.more = false;
        for (const epoll_event &event : std::span{events}.first(std::max(count, 0))) {
            try {
                news.notes += on_ready(event.data.fd);
                news.more = news.more || event.data.fd != wake_->get();
            } catch (const std::exception &error) {
                short_of_files_ = true;
                complain(error);
            }
        }
    }
    retry_what_waits();
    news.departures = !news.more && std::exchange(departures_, false);
    return news;
}

void Rendezvous::complain(const std::exception &error) const noexcept
{
    worker_.device().log().write(core::LogLevel::warning,
                                 "shm: cannot take what a peer has sent: {}", error.what());
}

bool Rendezvous::is_congested() const noexcept
{
    return owes_welcome_ || short_of_files_ ||
           std::ranges::any_of(outlets_, [](const auto &each) { return !each.second->is_clear(); });
}

void Rendezvous::retry_what_waits() noexcept
{
    for (auto at = outlets_.begin(); at != outlets_.end();) {
        if (at->second->is_gone()) {
            drop_outlet(at++);
        } else {
            (at++)->second->flush();
        }
    }
    if (!std::exchange(owes_welcome_, false)) {
        return;
    }
    for (auto &[descriptor, caller] : callers_) {
        if (caller.owed_welcome) {
            welcome(caller);
            worker_.lookout().watch_all(); // It could not ring for anything.
        }
    }
}

uint32_t Rendezvous::on_ready(int descriptor)
{
    if (const auto caller = callers_.find(descriptor); caller != callers_.end()) {
        return listen_to(caller->second);
    }
    if (const auto door = doors_.find(descriptor); door != doors_.end()) {
        constexpr unsigned kCallersAtOnce = 32;
        for (unsigned count = 0; count < kCallersAtOnce; ++count) {
            std::optional<Socket> socket = door->second->accept();
            if (!socket) {
                break;
            }
            const int accepted = socket->descriptor();
            add_to_epoll(accepted, EPOLLIN);
            callers_.emplace(accepted, Caller{std::move(*socket)});
        }
        return 0;
    }
    const auto outlet = std::ranges::find(
        outlets_, descriptor, [](const auto &each) { return each.second->descriptor(); });
    if (outlet != outlets_.end()) {
        if (outlet->second->find_gone()) {
            drop_outlet(outlet);
        } else if (!outlet->second->read_welcome()) {
            core::fail(EMFILE, "there is no descriptor or mapping left for its bell");
        }
    }
    return 0;
}

uint32_t Rendezvous::listen_to(Caller &caller)
{
    constexpr uint32_t kNotesAtOnce = 64;
    Note note;
    Socket::Files files;
    for (uint32_t count = 0; count < kNotesAtOnce; ++count) {
        try {
            if (const Socket::Result result = caller.socket.peek(note, files);
                result != Socket::Result::done) {
                if (result == Socket::Result::closed) {
                    hang_up(caller);
                }
                return count;
            }
            take(caller, note, files);
        } catch (const core::Error &error) {
            if (error.code() != EPROTO) {
                throw; // The note stays until there is room for what it brings.
            }
            complain(error);
        }
        caller.socket.skip();
    }
    return kNotesAtOnce;
}

void Rendezvous::hang_up(Caller &caller) noexcept
{
    if (caller.inlet) {
        caller.inlet->close();
    }
    remove_from_epoll(caller.socket.descriptor());
    callers_.erase(caller.socket.descriptor());
}

void Rendezvous::take(Caller &caller, const Note &note, const Socket::Files &files)
{
    if (const auto *management = std::get_if<note::Management>(&note)) {
        worker_.on_note(*management);
    } else if (const auto *hello = std::get_if<note::Hello>(&note); hello && !caller.inlet) {
        caller.inlet = std::make_shared<Inlet>(worker_, *hello, files[0]);
        welcome(caller);
    } else if (!caller.inlet) {
        core::fail(EPROTO, "it has not said who it is");
    } else if (const auto *offer = std::get_if<note::Offer>(&note)) {
        worker_.on_offer({*offer, core::Mapped<const Lane>{files[0]}, caller.inlet});
    } else if (const auto *region = std::get_if<note::Share>(&note)) {
        caller.inlet->add(*region, files[0]);
    } else if (const auto *withdrawn = std::get_if<note::Withdraw>(&note)) {
        caller.inlet->remove(*withdrawn);
    }
}

void Rendezvous::welcome(Caller &caller) noexcept
{
    const std::array files{worker_.lookout().bell_file().get(), wake_->get()};
    caller.owed_welcome = caller.socket.send(note::Welcome{}, files) == Socket::Result::later;
    owes_welcome_ = owes_welcome_ || caller.owed_welcome;
}

} // namespace rdmadev::shm

// SPDX-License-Identifier: BSD-3-Clause
#include "management.hpp"

#include "kernel_clock.hpp"
#include "shm_worker.hpp"

namespace rdmadev::shm {
namespace {

using soft::cm::Kind;
using soft::cm::ServiceId;

/// In the place of a MAC address.
struct [[gnu::packed]] Destination {
    enum class Type : uint16_t { port = 1, worker };
    Type type;
    uint32_t number; ///< A ServiceId or a Block.
};

void aim(rdmadev_path &path, Destination destination) noexcept
{
    static_assert(sizeof destination == sizeof path.mac);
    std::memcpy(&path.mac[0], &destination, sizeof destination);
}

struct PortDoor final : soft::cm::PortClaim {
    explicit PortDoor(Rendezvous::OpenDoor opened) noexcept : door(std::move(opened)) {}
    Rendezvous::OpenDoor door;
};

note::Management note_of(const soft::cm::Message &message, const rdmadev_gid &from, Block block)
{
    note::Management note{.from = from, .answer_to = block};
    std::ranges::copy(message.bytes(), note.message.begin());
    return note;
}

} // namespace

/// There is nothing to find, but one lives for as long as each exchange does.
class Management::Hop final : public soft::cm::NextHop {
public:
    explicit Hop(Management &management) noexcept : management_(management)
    {
        ++management_.exchanges_;
    }
    ~Hop() override
    {
        if (--management_.exchanges_ == 0) {
            management_.last_calls_.clear();
        }
    }

private:
    void fill_in(rdmadev_path & /*path*/) const noexcept override {}
    void doubt() noexcept override {}

    Management &management_;
};

rdmadev_path Management::origin_of(const note::Management &note) noexcept
{
    rdmadev_path origin{.gid = note.from};
    aim(origin, {Destination::Type::worker, static_cast<uint32_t>(note.answer_to)});
    return origin;
}

soft::Time Management::now() noexcept
{
    return soft::KernelClock::now();
}

std::unique_ptr<soft::cm::NextHop> Management::find_next_hop(const rdmadev_path &path,
                                                             std::function<void()> /*on_found*/)
{
    core::IpAddress{path.gid}.require_unicast();
    return std::make_unique<Hop>(*this);
}

bool Management::send(const rdmadev_path &path, const soft::cm::Message &message) noexcept
try {
    const auto destination = std::bit_cast<Destination>(path.mac);
    const note::Management note =
        note_of(message, worker_.device().info().gid, worker_.first_block());
    if (destination.type == Destination::Type::worker) {
        if (const auto outlet =
                worker_.rendezvous().outlet_to(static_cast<Block>(destination.number))) {
            outlet->send(note);
        }
    } else if (!send_to_port(Socket::name_of(path.gid, ServiceId{destination.number}), note) &&
               (message.kind() == Kind::request || message.kind() == Kind::lookup)) {
        bounced.push_back(note_of(message.refusal(soft::cm::Reason::no_listener), path.gid, {}));
    }
    worker_.expect_notes();
    return true;
} catch (const std::exception &error) { // As if it had been lost.
    worker_.device().log().write(core::LogLevel::warning, "shm: cannot reach a peer: {}",
                                 error.what());
    return true;
}

bool Management::send_to_port(const std::string &name, const Note &note)
{
    // Each time anew, since another process may have the port by now.
    if (std::optional<Socket> socket = Socket::connect(name)) {
        std::ignore = socket->send(note);
        if (exchanges_ != 0) {
            last_calls_.insert_or_assign(name, std::move(*socket));
        }
        return true;
    }
    const auto last = last_calls_.find(name);
    return last != last_calls_.end() && last->second.send(note) != Socket::Result::closed;
}

std::unique_ptr<soft::cm::PortClaim> Management::claim(ServiceId service)
{
    Rendezvous::OpenDoor door =
        worker_.rendezvous().open_door(Socket::name_of(worker_.device().info().gid, service));
    return door ? std::make_unique<PortDoor>(std::move(door)) : nullptr;
}

void Management::aim_at_port(rdmadev_path &path, ServiceId service) const noexcept
{
    aim(path, {Destination::Type::port, static_cast<uint32_t>(service)});
}

void Management::aim_at_sender(rdmadev_path &path, const rdmadev_path &origin) const noexcept
{
    std::ranges::copy(origin.mac, std::begin(path.mac));
}

} // namespace rdmadev::shm

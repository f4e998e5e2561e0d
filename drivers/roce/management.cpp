// SPDX-License-Identifier: BSD-3-Clause
#include "management.hpp"

namespace rdmadev::roce {
namespace {

class NextHop final : public soft::cm::NextHop, NeighbourUser {
public:
    NextHop(Neighbours &neighbours, const Route &route, std::function<void()> on_found)
        : on_found_(std::move(on_found)), mac_(follow(neighbours, route, true))
    {}
    ~NextHop() override { leave(); }

    void fill_in(rdmadev_path &path) const noexcept override
    {
        if (mac_) {
            std::ranges::copy(mac_->addr_bytes, std::begin(path.mac));
        }
    }

    /// The table goes on asking by itself for an address that is missing.
    void doubt() noexcept override
    {
        if (mac_) {
            NeighbourUser::doubt();
        }
    }

private:
    void on_neighbour(std::optional<rte_ether_addr> mac) noexcept override
    {
        mac_ = mac;
        on_found_();
    }

    std::function<void()> on_found_;
    std::optional<rte_ether_addr> mac_;
};

} // namespace

std::unique_ptr<soft::cm::NextHop> Management::find_next_hop(const rdmadev_path &path,
                                                             std::function<void()> on_found)
{
    if (!switchboard_.has_carrier() && IpAddress{path.gid} != environment_.config.self.ip) {
        core::fail(ENETDOWN, "nothing can be sent, since no worker of the device has a TX queue");
    }
    return std::make_unique<NextHop>(neighbours_, environment_.config.route(path),
                                     std::move(on_found));
}

bool Management::send(const rdmadev_path &path, const soft::cm::Message &message) noexcept
{
    Outbox &outbox = environment_.outbox_for(IpAddress{path.gid});
    if (outbox.reserve(1) == 0) {
        return false;
    }
    const HeaderTemplate headers{environment_.config.self,
                                 with_defaults(path),
                                 {RDMADEV_QPT_UD, kManagementQp, kManagementQp}};
    Outbox::Batch batch = outbox.open(1, headers);
    batch.start();
    std::ranges::copy(message.bytes(),
                      batch.address(kManagementQp, kManagementQkey, kManagementQp));
    batch.describe(Opcode::send_only, psn_, kDethSize + soft::cm::Message::kSize);
    batch.finish();
    ++psn_;
    return true;
}

} // namespace rdmadev::roce

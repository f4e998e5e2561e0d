// SPDX-License-Identifier: BSD-3-Clause
#include "exports.hpp"

namespace rdmadev::shm {

class Exports::Region final : public soft::Export {
public:
    Region(Exports &exports, const core::Mr &mr, uint32_t access)
        : exports_(exports), domain_(static_cast<soft::Domain &>(mr.pd()).id()),
          file_(mr.allocation()->file), region_{.range = mr.range(),
                                                .key = mr.keys().remote,
                                                .access = access & core::kRemoteAccess,
                                                .domain = static_cast<uint32_t>(domain_)}
    {}

    /// Only a registration that is being undone gets here with holders, who never had its key.
    ~Region() override
    {
        try {
            withdraw();
        } catch (const std::exception &) { // NOLINT(bugprone-empty-catch)
        }
    }

    void publish()
    {
        const std::scoped_lock lock{exports_.mutex_};
        Domain &domain = exports_.domains_[domain_];
        domain.regions.insert(this);
        for (const auto &[outlet, count] : domain.subscriptions) {
            give_to(outlet);
        }
    }

    /// These two are called under the lock.
    void forget_departed() noexcept
    {
        std::erase_if(holders_, [](const auto &holder) { return holder.first->is_gone(); });
    }

    void give_to(const std::shared_ptr<Outlet> &outlet)
    {
        forget_departed();
        if (!holders_.contains(outlet)) {
            if (const auto shared = outlet->share(region_, file_)) {
                holders_.emplace(outlet, *shared);
            }
        }
    }

    void withdraw() override
    {
        unpublish();
        const auto let_go = [](const auto &holder) {
            const auto &[outlet, shared] = holder;
            const bool done = outlet->revoke(shared);
            if (done) {
                outlet->forget(shared);
            }
            return done;
        };
        if (!outwait_copies([&] {
                std::erase_if(holders_, let_go);
                return holders_.empty();
            })) {
            core::fail(EBUSY,
                       "a peer has been copying to or from the region for {} ms, and may be "
                       "stopped; it starts no further copy, so try again later",
                       kCopyPatience.count());
        }
    }

private:
    /// After this, holders_ is its owner's alone.
    void unpublish() noexcept
    {
        const std::scoped_lock lock{exports_.mutex_};
        if (const auto found = exports_.domains_.find(domain_); found != exports_.domains_.end()) {
            found->second.regions.erase(this);
            exports_.drop_if_unused(domain_);
        }
    }

    Exports &exports_;
    soft::DomainId domain_;
    core::SharedFile file_;
    note::Share region_;
    std::map<std::shared_ptr<Outlet>, note::Withdraw> holders_;
};

std::unique_ptr<soft::Export> Exports::add(const core::Mr &mr, uint32_t access)
{
    const core::Allocation *allocation = mr.allocation();
    if (allocation == nullptr || (access & core::kRemoteAccess) == 0 ||
        allocation->range.start != mr.range().start ||
        allocation->range.length != mr.range().length) {
        return nullptr;
    }
    auto region = std::make_unique<Region>(*this, mr, access);
    region->publish();
    return region;
}

void Exports::drop_if_unused(soft::DomainId domain) noexcept
{
    const auto found = domains_.find(domain);
    if (found->second.regions.empty() && found->second.subscriptions.empty()) {
        domains_.erase(found);
    }
}

Exports::Subscription::Subscription(Exports &exports, soft::DomainId domain,
                                    std::shared_ptr<Outlet> outlet)
    : exports_(exports), domain_(domain), outlet_(std::move(outlet))
{
    const std::scoped_lock lock{exports.mutex_};
    Domain &own = exports.domains_[domain];
    if (!own.subscriptions.contains(outlet_)) {
        for (Region *region : own.regions) {
            region->give_to(outlet_);
        }
    }
    ++own.subscriptions[outlet_];
}

Exports::Subscription::~Subscription()
{
    const std::scoped_lock lock{exports_.mutex_};
    auto &[regions, subscriptions] = exports_.domains_.find(domain_)->second;
    const auto found = subscriptions.find(outlet_);
    if (--found->second == 0) {
        subscriptions.erase(found);
        std::ranges::for_each(regions, &Region::forget_departed);
        exports_.drop_if_unused(domain_);
    }
}

} // namespace rdmadev::shm

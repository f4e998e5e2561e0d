// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "domain.hpp"
#include "outlet.hpp"

#include <map>
#include <set>

namespace rdmadev::shm {

/// A device's regions that peers may map, and who has them. Each goes to the workers to which its
/// domain has an RC QP, as soon as there are both, so that using it needs nothing more of this
/// process. Any thread may use it.
class Exports {
public:
    /// Null unless it is a whole allocation with remote rights.
    std::unique_ptr<soft::Export> add(const core::Mr &mr, uint32_t access);

    /// Has an outlet's worker get a domain's regions, for as long as it lives.
    class Subscription {
    public:
        Subscription(Exports &exports, soft::DomainId domain, std::shared_ptr<Outlet> outlet);
        Subscription(const Subscription &) = delete;
        Subscription &operator=(const Subscription &) = delete;
        ~Subscription();

    private:
        Exports &exports_;
        soft::DomainId domain_;
        std::shared_ptr<Outlet> outlet_;
    };

private:
    class Region;

    struct Domain {
        std::set<Region *> regions;
        std::map<std::shared_ptr<Outlet>, uint32_t> subscriptions;
    };

    void drop_if_unused(soft::DomainId domain) noexcept;

    std::mutex mutex_;
    std::map<soft::DomainId, Domain> domains_;
};

} // namespace rdmadev::shm

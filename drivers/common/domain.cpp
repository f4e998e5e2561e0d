// SPDX-License-Identifier: BSD-3-Clause
#include "domain.hpp"

#include "device.hpp"
#include "random.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace rdmadev::soft {
namespace {

/// As pinning does for a NIC, this finds a bad range now and keeps page faults off the data path.
void populate(const core::AddressRange &range, bool writable)
{
    const uint64_t start = range.start & ~static_cast<uint64_t>(getpagesize() - 1);
    if (madvise(core::bytes_at(start), range.end() - start,
                writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) != 0) {
        core::fail(EFAULT, "the {} bytes at {:#x} are not all mapped and {}", range.length,
                   range.start, writable ? "writable" : "readable");
    }
}

/// Keeps a region in the key table.
class Published {
public:
    Published(Domain &domain, std::unique_ptr<Region> region)
        : keys_(&domain.keys()), region_(std::move(region))
    {
        region_->domain = domain.id();
        key_ = keys_->insert(*region_);
    }
    Published(const Published &) = delete;
    Published &operator=(const Published &) = delete;
    ~Published()
    {
        keys_->remove(key_);
        region_->unpin_parents();
    }

    [[nodiscard]] uint32_t key() const noexcept { return key_; }
    Region *operator->() const noexcept { return region_.get(); }

private:
    KeyTable *keys_;
    std::unique_ptr<Region> region_;
    uint32_t key_;
};

class PlainRegion final : public core::Mr {
public:
    PlainRegion(Domain &domain, std::unique_ptr<Region> region)
        : Mr(domain, region->pieces.empty() ? region->range : region->pieces.front().memory),
          region_(domain, std::move(region))
    {
        set_keys({region_.key(), region_.key()});
        if (region_->kind == Region::Kind::plain) {
            export_ = static_cast<Device &>(domain.device()).export_region(*this, region_->rights);
        }
    }

    bool close_to_binds() noexcept override
    {
        int64_t unpinned = 0;
        return region_->pins.compare_exchange_strong(unpinned, -1, std::memory_order_acquire);
    }

    void reopen_to_binds() noexcept override { region_->pins.store(0, std::memory_order_relaxed); }

    void revoke() override
    {
        if (export_) {
            export_->withdraw();
        }
    }

    void set_access(uint32_t access) override
    {
        if (export_) {
            Mr::set_access(access);
        }
        populate(range(), (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0);
        static_cast<Domain &>(pd()).keys().set_rights(region_.key(), access | kLocalRead);
    }

private:
    Published region_;
    std::unique_ptr<Export> export_;
};

class BindableRegion final : public core::Bindable {
public:
    BindableRegion(core::Worker &worker, Domain &domain, std::unique_ptr<Region> region)
        : Bindable(worker, domain), region_(domain, std::move(region)),
          keys_(region_.key(), core::unpredictable<uint64_t>())
    {}

    uint32_t next_key() noexcept override { return keys_.next(); }
    [[nodiscard]] bool owns(uint32_t key) const noexcept override { return keys_.includes(key); }

private:
    Published region_;
    KeySequence keys_;
};

} // namespace

std::unique_ptr<core::Mr> Domain::register_range(const core::AddressRange &range, uint32_t access,
                                                 std::unique_ptr<const core::Exposable> exposable)
{
    populate(range, (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0);
    auto region = std::make_unique<Region>();
    region->range = range;
    region->rights = access | kLocalRead;
    region->exposable = std::move(exposable);
    return std::make_unique<PlainRegion>(*this, std::move(region));
}

/// To the engines it is a type 1 window that is bound for good, and that none of them may change.
std::unique_ptr<core::Mr> Domain::register_moved(const core::AddressRange &memory, uint64_t iova,
                                                 uint32_t access)
{
    populate(memory, (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0);
    auto region = std::make_unique<Region>();
    Region &window = *region;
    window.kind = Region::Kind::window_1;
    window.range = {iova, memory.length};
    window.rights = access | kLocalRead;
    window.pieces.push_back({memory.length, memory, nullptr});
    auto mr = std::make_unique<PlainRegion>(*this, std::move(region));
    window.live_key.store(mr->keys().remote, std::memory_order_release);
    return mr;
}

std::unique_ptr<core::Bindable> Domain::create_bindable(core::Worker &worker,
                                                        const Grace::Engine &engine,
                                                        Region::Kind kind, uint32_t max_pieces)
{
    auto region = std::make_unique<Region>();
    region->kind = kind;
    region->engine = &engine;
    region->pieces.reserve(max_pieces);
    return std::make_unique<BindableRegion>(worker, *this, std::move(region));
}

} // namespace rdmadev::soft

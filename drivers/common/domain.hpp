// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"
#include "key_table.hpp"

// The handles of a software device's memory: each owns a Region in the key table.
namespace rdmadev::soft {

/// Peers' direct way to a region.
class Export {
public:
    Export() = default;
    Export(const Export &) = delete;
    Export &operator=(const Export &) = delete;
    virtual ~Export() = default;

    /// Closes it. Fails with EBUSY if a peer is still on it, and may then be repeated.
    virtual void withdraw() = 0;
};

class Domain final : public core::Pd {
public:
    Domain(core::Device &device, KeyTable &keys) : Pd(device), keys_(&keys), id_(keys.new_domain())
    {}

    std::unique_ptr<core::Mr>
    register_range(const core::AddressRange &range, uint32_t access,
                   std::unique_ptr<const core::Exposable> exposable) override;
    std::unique_ptr<core::Mr> register_moved(const core::AddressRange &memory, uint64_t iova,
                                             uint32_t access) override;

    /// Makes a window or a fast registration that @p engine may bind.
    std::unique_ptr<core::Bindable> create_bindable(core::Worker &worker,
                                                    const Grace::Engine &engine, Region::Kind kind,
                                                    uint32_t max_pieces);

    [[nodiscard]] KeyTable &keys() const noexcept { return *keys_; }
    [[nodiscard]] DomainId id() const noexcept { return id_; }

private:
    KeyTable *keys_;
    DomainId id_;
};

} // namespace rdmadev::soft

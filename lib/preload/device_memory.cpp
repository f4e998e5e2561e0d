// SPDX-License-Identifier: BSD-3-Clause
// Memory on the device, which for a device in software is the heap.

#include "objects.hpp"

#include <cstring>

namespace rdmadev::preload {
namespace {

struct Dm final : Object {
    void release() override { Adapter::running()->device_memory_used -= bytes.size(); }

    /// Null unless the range is inside.
    [[nodiscard]] std::byte *range(uint64_t offset, size_t length) noexcept
    {
        return offset <= bytes.size() && length <= bytes.size() - offset ? bytes.data() + offset
                                                                         : nullptr;
    }

    Face<ibv_dm, Dm> face{};
    std::vector<std::byte> bytes;
};

int copy(void *to, const void *from, uint64_t offset, size_t length)
{
    if ((offset | length) % sizeof(uint32_t) != 0) { // As the NICs that have such memory do.
        return EINVAL;
    }
    if (to == nullptr || from == nullptr) {
        return EFAULT;
    }
    const std::scoped_lock lock{the_lock};
    std::memcpy(to, from, length);
    return 0;
}

int memcpy_to_dm(ibv_dm *dm, uint64_t offset, const void *host, size_t length)
{
    return copy(decltype(Dm::face)::whole_of(dm).range(offset, length), host, offset, length);
}

int memcpy_from_dm(void *host, ibv_dm *dm, uint64_t offset, size_t length)
{
    return copy(host, decltype(Dm::face)::whole_of(dm).range(offset, length), offset, length);
}

ibv_dm *alloc_dm(ibv_context *context, ibv_alloc_dm_attr *attr)
{
    return create([&](Adapter &adapter) {
        const size_t length = attr->length;
        require(attr->comp_mask == 0 && length != 0 && length <= kDeviceMemory,
                "the length or the mask is out of range");
        if (length > kDeviceMemory - adapter.device_memory_used) {
            fail(ENOMEM, "the device's memory is used up");
        }
        auto dm = std::make_unique<Dm>();
        dm->bytes.resize(length);
        dm->face.visible = {.memcpy_to_dm = memcpy_to_dm,
                            .memcpy_from_dm = memcpy_from_dm,
                            .comp_mask = IBV_DM_MASK_HANDLE};
        adapter.device_memory_used += length;
        return adapter.add(dm, context);
    });
}

ibv_mr *reg_dm_mr(ibv_pd *pd, ibv_dm *dm, uint64_t offset, size_t length, unsigned access)
{
    return create([&](Adapter &adapter) {
        Dm &memory = adapter.find<Dm>(dm, pd->context);
        std::byte *start = memory.range(offset, length);
        require(start != nullptr, "the range is not within the device memory");
        require((access & IBV_ACCESS_ZERO_BASED) != 0, "device memory needs ZERO_BASED");
        Mr &mr = make_mr(adapter, pd, start, length, 0, access);
        mr.face.visible.addr = nullptr;
        mr.memory = &memory;
        ++memory.users;
        return &mr.face.visible;
    });
}

} // namespace

void add_device_memory_calls(verbs_context &verbs) noexcept
{
    verbs.alloc_dm = alloc_dm;
    verbs.free_dm = [](ibv_dm *dm) { return destroy<Dm>(dm, "free_dm"); };
    verbs.reg_dm_mr = reg_dm_mr;
}

} // namespace rdmadev::preload

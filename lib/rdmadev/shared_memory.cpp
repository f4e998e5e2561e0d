// SPDX-License-Identifier: BSD-3-Clause
#include "shared_memory.hpp"

#include "error.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <functional>
#include <map>
#include <mutex>

namespace rdmadev::core {
namespace {

struct Allocations {
    std::mutex mutex;
    std::map<uint64_t, std::shared_ptr<const Allocation>, std::greater<>> by_start;
};

/// It is never destroyed, since other threads may use the memory until the process ends.
Allocations &allocations()
{
    static auto &all = *new Allocations; // NOLINT(cppcoreguidelines-owning-memory)
    return all;
}

/// Linux grants a shared file any size, and kills a process when the pages run out.
uint64_t most_memory()
{
    struct sysinfo system{};
    checked_call(sysinfo(&system), "sysinfo");
    return (uint64_t{system.totalram} + system.totalswap) * system.mem_unit;
}

} // namespace

SharedFile create_shared_file(const char *label, size_t size)
{
    plumbing::Descriptor file{
        checked_call(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create")};
    checked_call(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
    checked_call(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
                 "sealing shared memory");
    return std::make_shared<const plumbing::Descriptor>(std::move(file));
}

Mapping::Mapping(const plumbing::Descriptor &file, size_t size, bool writable)
{
    struct stat status{};
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
        static_cast<size_t>(status.st_size) < size) {
        fail(EPROTO, "the memory to be mapped is not sealed at {} bytes or more", size);
    }
    void *start = mmap(nullptr, size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
                       file.get(), 0);
    if (start == MAP_FAILED) {
        fail(ENOMEM, "cannot map {} bytes of shared memory; check vm.max_map_count and ulimit -v",
             size);
    }
    start_ = {static_cast<std::byte *>(start), Unmap{size}};
}

void Mapping::Unmap::operator()(std::byte *start) const noexcept
{
    munmap(start, size);
}

std::byte *Allocation::create(size_t size)
{
    if (size == 0) {
        fail(EINVAL, "cannot allocate 0 bytes");
    }
    if (size > most_memory()) {
        fail(ENOMEM, "{} bytes are more than this host has", size);
    }
    SharedFile file = create_shared_file("rdmadev-memory", size);
    Mapping mapping{*file, size, true};
    std::byte *start = mapping.data();
    auto made = std::make_shared<const Allocation>(
        Allocation{std::move(file), std::move(mapping), {address_of(start), size}});
    const std::scoped_lock lock{allocations().mutex};
    allocations().by_start.emplace(address_of(start), std::move(made));
    return start;
}

void Allocation::destroy(const void *start)
{
    auto &[mutex, by_start] = allocations();
    const std::scoped_lock lock{mutex};
    const auto found = by_start.find(address_of(start));
    if (found == by_start.end()) {
        fail(EINVAL, "{} is not from rdmadev_mem_alloc()", start);
    }
    if (found->second.use_count() != 1) {
        fail(EBUSY, "the memory is still registered; call rdmadev_mr_deregister() first");
    }
    by_start.erase(found);
}

std::shared_ptr<const Allocation> Allocation::find(uint64_t address)
{
    auto &[mutex, by_start] = allocations();
    const std::scoped_lock lock{mutex};
    const auto below = by_start.lower_bound(address);
    return below != by_start.end() && below->second->range.contains(address, 1) ? below->second
                                                                                : nullptr;
}

} // namespace rdmadev::core

// SPDX-License-Identifier: BSD-3-Clause
#include "buffer.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

namespace rdmadev::test {
namespace {

constexpr size_t kPage = 4096;

size_t with_guard_pages(size_t size)
{
    return ((size + kPage - 1) / kPage + 2) * kPage;
}

} // namespace

Mapping::Mapping(size_t size, bool shareable)
{
    if (shareable) {
        allocated_ = Memory{size};
        bytes_ = allocated_.bytes();
        return;
    }
    void *start =
        mmap(nullptr, with_guard_pages(size), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category(), "mmap");
    }
    bytes_ = {static_cast<std::byte *>(start) + kPage, size};
    protect(PROT_READ | PROT_WRITE);
    madvise(bytes_.data(), size, MADV_HUGEPAGE); // Only makes large buffers quicker to fault in.
}

Mapping::~Mapping()
{
    if (allocated_.get() == nullptr) {
        munmap(bytes_.data() - kPage, with_guard_pages(bytes_.size()));
    }
}

void Mapping::protect(int protection) const
{
    if (mprotect(bytes_.data(), bytes_.size(), protection) != 0) {
        throw std::system_error(errno, std::generic_category(), "mprotect");
    }
}

Buffer::Buffer(rdmadev_pd *pd, size_t size, uint32_t access)
    : mapping(size, shareable), mr(pd, mapping.bytes(), access), lkey_(mr.lkey()), rkey_(mr.rkey())
{}

Buffer::~Buffer() = default;

std::span<std::byte> Buffer::bytes(size_t offset, size_t length) const
{
    return mapping.bytes().subspan(offset, length);
}

uint64_t &Buffer::word(size_t offset) const
{
    return *reinterpret_cast<uint64_t *>(bytes(offset).data());
}

uint64_t Buffer::addr(size_t offset) const noexcept
{
    return reinterpret_cast<uintptr_t>(mapping.bytes().data()) + offset;
}

rdmadev_sge Buffer::sge(size_t offset, size_t length) const noexcept
{
    return {addr(offset), static_cast<uint32_t>(length), lkey_};
}

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
// The few files in /sys and /dev without which UCX and rdma-core's tests pass a device over.
//
// Each call goes on through its *at() form. To look up the next definition would allocate, and an
// allocator may be opening a file.

#undef _FILE_OFFSET_BITS // Both names of each call are defined here.
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <string_view>

namespace {

struct Entry {
    std::string_view path;
    const char *stand_in;
    std::string_view text = {}; ///< If there is any, it is what the file holds.
};

constexpr Entry kEntries[]{
    {"/dev/infiniband/rdmadev0", "/dev/null"},
    {"/sys/class/infiniband/rdmadev0/device/net", "/sys/class/net"},
    {"/sys/class/infiniband/rdmadev0/ports/1/gid_attrs/types/0", "/dev/null", "RoCE v2\n"},
    {"/sys/class/infiniband/rdmadev0/ports/1/gid_attrs/ndevs/0", "/dev/null", "lo\n"},
};

const Entry *entry_for(const char *path) noexcept
{
    // The C library declares that it is not null, yet programs try.
    const char *volatile given = path;
    std::string_view name = given != nullptr ? given : "";
    name.remove_suffix(name.ends_with('/') ? 1 : 0);
    for (const Entry &entry : kEntries) {
        if (entry.path == name) {
            return &entry;
        }
    }
    return nullptr;
}

const char *redirected(const char *path) noexcept
{
    const Entry *entry = entry_for(path);
    return entry != nullptr ? entry->stand_in : path;
}

int open_file(const char *path, int flags, va_list rest)
{
    if (const Entry *entry = entry_for(path); entry != nullptr && !entry->text.empty()) {
        const int fd = memfd_create("rdmadev0", (flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0);
        if (fd >= 0 && pwrite(fd, entry->text.data(), entry->text.size(), 0) < 0) {
            close(fd);
            return -1;
        }
        return fd;
    }
    const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
    return openat(AT_FDCWD, redirected(path), flags, creates ? va_arg(rest, mode_t) : 0);
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): those names are reserved.

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const int fd = open_file(path, flags, rest);
    va_end(rest);
    return fd;
}

int open64(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const int fd = open_file(path, flags | O_LARGEFILE, rest);
    va_end(rest);
    return fd;
}

DIR *opendir(const char *path)
{
    const int fd =
        openat(AT_FDCWD, redirected(path), O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : nullptr;
    if (fd >= 0 && folder == nullptr) {
        close(fd);
    }
    return folder;
}

int access(const char *path, int mode) noexcept
{
    return faccessat(AT_FDCWD, redirected(path), mode, 0);
}

int stat(const char *path, struct stat *status) noexcept
{
    return fstatat(AT_FDCWD, redirected(path), status, 0);
}

int stat64(const char *path, struct stat64 *status) noexcept
{
    return fstatat64(AT_FDCWD, redirected(path), status, 0);
}

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) noexcept
{
    return static_cast<int>(syscall(SYS_statx, folder, redirected(path), flags, mask, status));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

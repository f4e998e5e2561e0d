// SPDX-License-Identifier: BSD-3-Clause
// libpcap writes the file. rte_pcapng would need a pool of its own and a real port, and its calls
// differ between DPDK's releases.

#include "capture.hpp"

#include <pcap/pcap.h>
#include <rte_errno.h>
#include <rte_ether.h>
#include <rte_mbuf.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <vector>

namespace rdmadev::roce {
namespace {

/// The most that libpcap and Wireshark read of an Ethernet frame.
constexpr uint32_t kLongestSnap = 262'144;
/// In the file, where times have 32 bits whatever they have in a pcap_pkthdr.
constexpr uint64_t kRecordHeaderSize = 16;

struct CloseStream {
    void operator()(FILE *stream) const noexcept { static_cast<void>(fclose(stream)); }
};
using Stream = std::unique_ptr<FILE, CloseStream>;

[[noreturn]] void cannot_capture(const char *path, int code, const char *why = nullptr)
{
    core::fail(code, "cannot capture to '{}': {}", path, why != nullptr ? why : rte_strerror(code));
}

/// Empties the file only once it is sure that no other capture has it.
Stream claim_file(const char *path)
{
    struct stat status{};
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode)) {
        cannot_capture(path, EINVAL,
                       "it is a pipe, whose reader could stall the workers; use a file");
    }
    Stream stream{fopen(path, "ae")};
    if (!stream || fstat(fileno(stream.get()), &status) != 0) {
        cannot_capture(path, errno);
    }
    if (S_ISREG(status.st_mode)) {
        if (flock(fileno(stream.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            cannot_capture(path, EBUSY, "another capture is writing to it");
        }
        if (ftruncate(fileno(stream.get()), 0) != 0) {
            cannot_capture(path, errno);
        }
    }
    return stream;
}

} // namespace

class Capture::File {
public:
    File(const char *file_path, const rdmadev_capture_attr &attr)
        : path(file_path), limit_(attr.max_file_size != 0 ? attr.max_file_size : UINT64_MAX),
          frame_(core::or_default(attr.snap_length, kLongestSnap, kLongestSnap, "snap_length"))
    {
        core::in_range(limit_, stats.file_size, UINT64_MAX, "max_file_size");
        const std::unique_ptr<pcap_t, decltype(&pcap_close)> format{
            pcap_open_dead_with_tstamp_precision(DLT_EN10MB, static_cast<int>(frame_.size()),
                                                 PCAP_TSTAMP_PRECISION_NANO),
            pcap_close};
        if (!format) {
            throw std::bad_alloc{};
        }
        stream_ = claim_file(file_path);
        static_cast<void>(setvbuf(stream_.get(), buffer_.data(), _IOFBF, buffer_.size()));
        dumper_ = pcap_dump_fopen(format.get(), stream_.get());
        if (dumper_ == nullptr || pcap_dump_flush(dumper_) != 0) {
            cannot_capture(file_path, errno);
        }
    }

    [[nodiscard]] bool has_ended() const noexcept { return at_limit_ || stats.error != 0; }

    void write(std::span<rte_mbuf *const> frames) noexcept
    {
        timespec now{};
        clock_gettime(CLOCK_REALTIME, &now);
        uint64_t size = stats.file_size;
        size_t count = 0;
        for (; count != frames.size() && !has_ended(); ++count) {
            pcap_pkthdr header = flatten(*frames[count]);
            if (kRecordHeaderSize + header.caplen > limit_ - size) {
                at_limit_ = true;
                break;
            }
            header.ts = {now.tv_sec, now.tv_nsec};
            pcap_dump(reinterpret_cast<u_char *>(dumper_), &header, frame_.data());
            size += kRecordHeaderSize + header.caplen;
        }
        if (count != 0 && (pcap_dump_flush(dumper_) != 0 || ferror(stream_.get()) != 0)) {
            stats.error = errno;
            count = 0;
            // Part of a packet at its end would make the file look corrupt.
            [[maybe_unused]] const int result =
                ftruncate(fileno(stream_.get()), static_cast<off_t>(stats.file_size));
        } else {
            stats.file_size = size;
        }
        stats.packets += count;
        stats.missed += frames.size() - count;
    }

    const std::string path;
    rdmadev_capture_stats stats{.file_size = sizeof(pcap_file_header)};

private:
    /// Copies as much as is to be kept to frame_, with any tag that the port has taken off.
    pcap_pkthdr flatten(const rte_mbuf &mbuf) noexcept
    {
        pcap_pkthdr header{};
        const auto append = [&](const void *bytes, uint32_t size) {
            const auto kept =
                std::min<uint32_t>(size, static_cast<uint32_t>(frame_.size()) - header.caplen);
            std::memcpy(frame_.data() + header.caplen, bytes, kept);
            header.caplen += kept;
            header.len += size;
        };
        uint32_t done = 0;
        if ((mbuf.ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 &&
            mbuf.data_len >= RTE_ETHER_HDR_LEN) {
            const std::array tag{RTE_BE16(RTE_ETHER_TYPE_VLAN), rte_cpu_to_be_16(mbuf.vlan_tci)};
            done = 2 * RTE_ETHER_ADDR_LEN;
            append(rte_pktmbuf_mtod(&mbuf, const void *), done);
            append(tag.data(), sizeof tag);
        }
        for (const rte_mbuf *part = &mbuf; part != nullptr; part = part->next, done = 0) {
            append(rte_pktmbuf_mtod_offset(part, const void *, done), part->data_len - done);
        }
        return header;
    }

    const uint64_t limit_;
    bool at_limit_ = false;
    std::vector<u_char> frame_; ///< As long as the snap length.
    std::vector<char> buffer_ = std::vector<char>(kLongestSnap);
    Stream stream_;
    pcap_dumper_t *dumper_ = nullptr; ///< libpcap's name for the stream.
};

Capture::Capture(const core::Device &device) noexcept : device_(device) {}

Capture::~Capture() = default;

void Capture::start(const char *path, const rdmadev_capture_attr &attr)
{
    const std::scoped_lock lock{mutex_};
    if (file_) {
        core::fail(EBUSY, "the device is capturing to '{}' already; stop that first", file_->path);
    }
    file_ = std::make_unique<File>(path, attr);
    on_.store(true, std::memory_order_relaxed);
}

std::optional<rdmadev_capture_stats> Capture::stats()
{
    const std::scoped_lock lock{mutex_};
    return file_ ? std::optional{file_->stats} : std::nullopt;
}

bool Capture::stop(rdmadev_capture_stats &stats)
{
    const std::scoped_lock lock{mutex_};
    on_.store(false, std::memory_order_relaxed);
    const std::unique_ptr<File> file = std::move(file_);
    if (!file) {
        return false;
    }
    stats = file->stats;
    if (stats.error != 0) {
        core::fail(stats.error, "the capture to '{}' has {} packets and lacks the last {}: {}",
                   file->path, stats.packets, stats.missed, rte_strerror(stats.error));
    }
    return true;
}

void Capture::record(std::span<rte_mbuf *const> frames) noexcept
{
    const std::scoped_lock lock{mutex_};
    if (!file_) {
        return;
    }
    const bool had_ended = file_->has_ended();
    file_->write(frames);
    if (const int error = file_->stats.error; file_->has_ended() && !had_ended) {
        device_.log().write(error != 0 ? core::LogLevel::warning : core::LogLevel::notice,
                            "{}: the capture to '{}' ends after {} packets: {}",
                            device_.info().name, file_->path, file_->stats.packets,
                            error != 0 ? rte_strerror(error) : "the file has reached its limit");
    }
}

} // namespace rdmadev::roce

// SPDX-License-Identifier: BSD-3-Clause
#include "log_capture.hpp"

#include <rte_log.h>

#include <stdexcept>

namespace rdmadev::test {

LogCapture::LogCapture()
    : stream_(fopencookie(this, "w", {.write = record})), old_stream_(rte_log_get_stream()),
      log_type_(rte_log_register("lib.rdmadev")), old_level_(rte_log_get_level(log_type_))
{
    if (stream_ == nullptr) {
        throw std::runtime_error("cannot open a stream for the log");
    }
    rte_openlog_stream(stream_);
    rte_log_set_level(log_type_, RTE_LOG_DEBUG);
}

LogCapture::~LogCapture()
{
    rte_log_set_level(log_type_, old_level_);
    rte_openlog_stream(old_stream_);
    static_cast<void>(fclose(stream_));
}

std::string LogCapture::text(uint32_t level) const
{
    std::string all;
    flockfile(stream_);
    for (const auto &message : messages_) {
        if (message.level <= level) {
            all += message.text;
        }
    }
    funlockfile(stream_);
    return all;
}

// rte_log() flushes after each message, so the current level is that of this text.
ssize_t LogCapture::record(void *self, const char *text, size_t length)
{
    static_cast<LogCapture *>(self)->messages_.push_back(
        {static_cast<uint32_t>(rte_log_cur_msg_loglevel()), std::string(text, length)});
    return static_cast<ssize_t>(length);
}

} // namespace rdmadev::test

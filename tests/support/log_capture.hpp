// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace rdmadev::test {

/// Takes over DPDK's log for as long as it lives, with the library's debug messages turned on.
class LogCapture {
public:
    LogCapture();
    LogCapture(const LogCapture &) = delete;
    LogCapture &operator=(const LogCapture &) = delete;
    ~LogCapture();

    /// The messages so far at this RTE_LOG_* level or a more serious one.
    [[nodiscard]] std::string text(uint32_t level) const;

private:
    struct Message {
        uint32_t level;
        std::string text;
    };

    static ssize_t record(void *self, const char *text, size_t length);

    std::vector<Message> messages_; // Guarded by the stream's lock.
    FILE *stream_;
    FILE *old_stream_;
    int log_type_;
    int old_level_;
};

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
#include "checks.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

namespace rdmadev::test {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

void skip(const std::string &reason)
{
    [&] { GTEST_SKIP() << reason; }();
    // GoogleTest takes this one as reported already.
    throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
}

AssertionResult completed(const rdmadev_wc &wc, uint64_t wr_id, const Statuses &status)
{
    if (wc.wr_id != wr_id || !status.allow(wc.status)) {
        return AssertionFailure() << "wanted " << wr_id << ": "
                                  << testing::PrintToString(status.any_of) << ", got " << wc;
    }
    return AssertionSuccess();
}

AssertionResult in_order(std::span<const rdmadev_wc> wc, size_t count, uint64_t first_id,
                         rdmadev_wc_status status)
{
    if (wc.size() != count) {
        return AssertionFailure() << wc.size() << " completions, not " << count;
    }
    for (size_t i = 0; i < count; ++i) {
        if (auto result = completed(wc[i], first_id + i, status); !result) {
            return result;
        }
    }
    return AssertionSuccess();
}

AssertionResult fail_once(std::span<const rdmadev_wc> wc, const Statuses &cause)
{
    size_t good = 0;
    while (good < wc.size() && completed(wc[good], good)) {
        ++good;
    }
    if (good == wc.size()) {
        return AssertionFailure() << "all succeeded";
    }
    if (auto result = completed(wc[good], good, cause); !result) {
        return result;
    }
    const auto rest = wc.subspan(good + 1);
    return in_order(rest, rest.size(), good + 1, RDMADEV_WC_WR_FLUSH_ERR);
}

AssertionResult is_event(const rdmadev_cm_event &event, rdmadev_cm_event_type type,
                         const rdmadev_qp *qp, rdmadev_cm_cause cause)
{
    if (event.type != type || event.cause != cause || event.qp != qp) {
        return AssertionFailure() << "wanted " << type << '/' << cause << ", got " << event
                                  << (event.qp == qp ? "" : " for another QP");
    }
    return AssertionSuccess();
}

AssertionResult explained(std::string_view words)
{
    constexpr const char *kMarker = "left-by-the-last-check";
    const std::string message = rdmadev_last_error();
    // Fail once more, recognisably, so that the next call cannot pass on this one's message.
    rdmadev_gid unused{};
    rdmadev_gid_parse(kMarker, &unused);

    if (message.empty() || message.find(kMarker) != std::string::npos) {
        return AssertionFailure() << "the call left no message";
    }
    if (strcasestr(message.c_str(), std::string(words).c_str()) == nullptr) {
        return AssertionFailure() << '"' << message << "\" does not say \"" << words << '"';
    }
    return AssertionSuccess();
}

AssertionResult refused(int result, int code, std::string_view words)
{
    if (result != -code) {
        return AssertionFailure() << "returned " << result << ", not -" << strerrorname_np(code)
                                  << "; last error: " << rdmadev_last_error();
    }
    return explained(words);
}

AssertionResult each_invalid(std::initializer_list<std::function<int()>> calls)
{
    for (const auto &call : calls) {
        if (auto result = refused(call(), EINVAL); !result) {
            return result << " (call " << &call - calls.begin() << ", counting from 0)";
        }
    }
    return AssertionSuccess();
}

AssertionResult invalid(int post_errno, std::string_view words)
{
    return refused(-post_errno, EINVAL, words);
}

} // namespace rdmadev::test

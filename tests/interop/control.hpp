// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "end.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <type_traits>

// How the host drives the guest's End through the peer program's standard input and output, apart
// from the wire under test. A message is a Header and a body. The peer says kDone when it is ready,
// and then answers each message with kDone and the result, or with kFailed and the reason.
namespace rdmadev::interop {

enum class Code : uint32_t {
    kDone,
    kFailed,
    kRenew, ///< Replace the End with a new one.
    kIdentity,
    kConnect,
    kState,
    kPathMtu,
    kManage,
    kPollCm,
    kStore, ///< The bytes are the body, and the offset is the header's.
    kLoad,
    kPostSend,
    kPostReceive,
    kPostBind,
    kPoll,   ///< The result is empty if there is no completion.
    kStart,  ///< The body is a shell command, which runs beside the peer.
    kFinish, ///< Waits for the latest command. The result is what it printed.
};

struct Header {
    Code code;
    uint32_t length;
    uint32_t offset;
};

template <class T> Bytes encode(const T &value)
{
    static_assert(std::is_trivially_copyable_v<T>);
    Bytes bytes(sizeof value);
    std::memcpy(bytes.data(), &value, sizeof value);
    return bytes;
}

template <class T> T decode(const Bytes &bytes)
{
    T value{};
    if (bytes.size() != sizeof value) {
        throw std::runtime_error("a control message has the wrong length");
    }
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
}

inline Bytes message(Code code, std::span<const uint8_t> body = {}, uint32_t offset = 0)
{
    Bytes bytes = encode(Header{code, static_cast<uint32_t>(body.size()), offset});
    bytes.resize(sizeof(Header) + body.size());
    std::ranges::copy(body, bytes.begin() + sizeof(Header));
    return bytes;
}

/// The peer's side: answers with what @p serve returns or throws, until its input ends. Returns an
/// exit status.
template <class Serve> int answer_calls(Serve serve)
{
    // Whatever else is printed goes to standard error, where it is not taken for an answer.
    FILE *const answers = fdopen(dup(STDOUT_FILENO), "w");
    if (answers == nullptr || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
        return 1;
    }
    const auto say = [answers](const Bytes &bytes) {
        return std::fwrite(bytes.data(), bytes.size(), 1, answers) == 1 &&
               std::fflush(answers) == 0;
    };
    Bytes answer = message(Code::kDone);
    Header header{};
    while (say(answer) && std::fread(&header, sizeof header, 1, stdin) == 1) {
        Bytes body(header.length);
        if (!body.empty() && std::fread(body.data(), body.size(), 1, stdin) != 1) {
            return 1;
        }
        try {
            answer = message(Code::kDone, serve(header, body));
        } catch (const std::exception &error) {
            const std::string_view reason = error.what();
            answer = message(Code::kFailed, Bytes(reason.begin(), reason.end()));
        }
    }
    return std::feof(stdin) != 0 ? 0 : 1;
}

} // namespace rdmadev::interop

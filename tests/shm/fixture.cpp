// SPDX-License-Identifier: BSD-3-Clause
#include "fixture.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <sstream>

namespace rdmadev::test {

namespace {

const auto first_process = static_cast<unsigned>(getpid()); // NOLINT(cert-err58-cpp)

} // namespace

std::string own_address()
{
    return fmt::format("2001:db8::{:x}:{:x}", first_process >> 16U | 0x100U,
                       first_process & 0xffffU);
}

Station::Station()
    : device(("shm,ip=" + own_address()).c_str()), host(device, {}, [this](const Condition &done) {
          return poll_until(
              [this] {
                  uint32_t work = host.worker.poll();
                  for (Station *other : also_polled) {
                      work += other->host.worker.poll();
                  }
                  return work != 0;
              },
              done);
      })
{}

std::vector<std::span<std::byte>> mappings_of(std::string_view name, bool writable)
{
    std::vector<std::span<std::byte>> found;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        uintptr_t start = 0;
        uintptr_t end = 0;
        char dash = 0;
        std::string rights;
        std::istringstream{line} >> std::hex >> start >> dash >> end >> rights;
        if (line.find(name) != std::string::npos && (!writable || rights[1] == 'w')) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            found.emplace_back(reinterpret_cast<std::byte *>(start), end - start);
        }
    }
    return found;
}

size_t sockets_named(std::string_view name)
{
    size_t count = 0;
    std::ifstream sockets("/proc/net/unix");
    for (std::string line; std::getline(sockets, line);) {
        count += line.find(name) != std::string::npos ? 1 : 0;
    }
    return count;
}

Line::~Line()
{
    close(descriptor_);
}

void Line::write(std::span<const std::byte> bytes) const
{
    if (send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) {
        throw std::runtime_error("the other process has ended");
    }
}

void Line::read(std::span<std::byte> bytes) const
{
    if (recv(descriptor_, bytes.data(), bytes.size(), MSG_WAITALL) != std::ssize(bytes)) {
        throw std::runtime_error("the other process has ended");
    }
}

void Line::meet() const
{
    tell(true);
    std::ignore = hear<bool>();
}

Remote Line::connect(Side &side, const rdmadev_conn_param &param) const
{
    const rdmadev_endpoint own = side.qp.endpoint();
    tell(own);
    tell(side.memory.remote());
    const auto other = hear<rdmadev_endpoint>();
    const auto memory = hear<Remote>();
    check(rdmadev_qp_connect(side.qp, &own, &other, &param));
    meet();
    return memory;
}

Child::Child(const std::function<void(const Line &)> &work)
{
    std::array<int, 2> ends{};
    std::fflush(nullptr);
    // NOLINTNEXTLINE(cppcoreguidelines-prefer-member-initializer)
    pid_ = socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0 ? fork() : -1;
    if (pid_ < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot start a child");
    }
    close(ends.at(pid_ == 0 ? 0 : 1));
    line_.emplace(ends.at(pid_ == 0 ? 1 : 0));
    if (pid_ != 0) {
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
        work(*line_);
    } catch (const std::exception &error) {
        ADD_FAILURE() << "in a child: " << error.what();
    }
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
}

int Child::wait_for_end()
{
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
}

bool Child::kill()
{
    if (pid_ == 0) {
        return false;
    }
    ::kill(pid_, SIGKILL);
    const int status = wait_for_end();
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

bool Child::succeeds()
{
    return wait_for_end() == 0;
}

void Child::await_stop() const
{
    siginfo_t news{};
    if (waitid(P_PID, pid_, &news, WSTOPPED | WEXITED | WNOWAIT) != 0 ||
        news.si_code != CLD_STOPPED) {
        throw std::runtime_error("the child has not stopped");
    }
}

bool Child::runs() const
{
    siginfo_t news{};
    return waitid(P_PID, pid_, &news, WEXITED | WNOHANG | WNOWAIT) == 0 && news.si_pid == 0;
}

TwoStations::TwoStations()
{
    far.also_polled = {&near};
    connect(a, b, patient());
}

void TwoStations::settle()
{
    for (int step = 0; step < 2000; ++step) {
        near.host.worker.poll();
    }
}

ConnectOptions patient()
{
    ConnectOptions options;
    options.param.timeout = 20;
    return options;
}

} // namespace rdmadev::test

// SPDX-License-Identifier: BSD-3-Clause
#include "post_office.hpp"

#include "worker.hpp"

namespace rdmadev::soft {

PostOffice::Result PostOffice::Box::put(const Letter &letter)
{
    constexpr size_t kMaxLetters = 1U << 15U;
    if (worker == nullptr || letters.size() == kMaxLetters) {
        return worker == nullptr ? Result::absent : Result::full;
    }
    letters.push_back(letter);
    worker->alert();
    return Result::sent;
}

void PostOffice::open(Worker &worker)
{
    const std::scoped_lock lock{mutex_};
    boxes_[worker.index()].worker = &worker;
}

void PostOffice::close(const Worker &worker)
{
    const std::scoped_lock lock{mutex_};
    boxes_[worker.index()] = {};
}

PostOffice::Result PostOffice::send(uint32_t index, const Letter &letter)
{
    const std::scoped_lock lock{mutex_};
    return index < boxes_.size() ? boxes_[index].put(letter) : Result::absent;
}

void PostOffice::send_to_all(const Letter &letter, const Worker *but)
{
    const std::scoped_lock lock{mutex_};
    for (Box &box : boxes_) {
        if (box.worker != but) {
            box.put(letter);
        }
    }
}

void PostOffice::alert_all() noexcept
{
    const std::scoped_lock lock{mutex_};
    for (const Box &box : boxes_) {
        if (box.worker != nullptr) {
            box.worker->alert();
        }
    }
}

std::vector<PostOffice::Letter> PostOffice::collect(const Worker &worker)
{
    const std::scoped_lock lock{mutex_};
    return std::exchange(boxes_[worker.index()].letters, {});
}

} // namespace rdmadev::soft

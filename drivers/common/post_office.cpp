// SPDX-License-Identifier: BSD-3-Clause
#include "post_office.hpp"

#include "worker.hpp"

namespace rdmadev::soft {
namespace {

constexpr size_t kMaxLetters = 1U << 15U;
constexpr size_t kMaxCirculars = 1U << 12U;
constexpr size_t kLettersPerStep = 256;

} // namespace

PostOffice::Result PostOffice::Box::put(const Letter &letter, size_t limit)
{
    if (worker == nullptr || letters.size() >= limit) {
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
    return index < boxes_.size() ? boxes_[index].put(letter, kMaxLetters) : Result::absent;
}

void PostOffice::send_to_all(const Letter &letter, const Worker *but)
{
    const std::scoped_lock lock{mutex_};
    for (Box &box : boxes_) {
        if (box.worker != but) {
            box.put(letter, kMaxCirculars);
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
    Box &box = boxes_[worker.index()];
    std::vector<Letter> taken;
    for (; !box.letters.empty() && taken.size() < kLettersPerStep; box.letters.pop_front()) {
        taken.push_back(std::move(box.letters.front()));
    }
    if (!box.letters.empty()) {
        box.worker->alert();
    }
    return taken;
}

} // namespace rdmadev::soft

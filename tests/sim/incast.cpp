// SPDX-License-Identifier: BSD-3-Clause
#include "incast.hpp"

#include <fmt/core.h>

#include <array>
#include <numeric>
#include <stdexcept>

namespace rdmadev::test::sim {
namespace {

constexpr uint32_t kWord = sizeof(uint64_t);

/// The source holds the numbers from 1 on, a word each, and message N starts at word N modulo this.
/// So any word that has arrived tells which of the recent messages brought it.
uint64_t period_of(const Scenario &scenario)
{
    return uint64_t{4} * scenario.depth;
}

} // namespace

/// A machine, with one CQ for all its QPs and the memory that they send from or receive into.
class Incast::Member {
public:
    Member(Machine &own, std::span<std::byte> bytes)
        : machine(own), cq(own.host.worker, 256), mr(own.host.pd, bytes, kFullAccess), memory(bytes)
    {
        machine.application = [this] { return take_completions(); };
    }

    void add_counters(Sample &sample)
    {
        std::array<rdmadev_counter, RDMADEV_MAX_COUNTERS> all{};
        const int count =
            check(rdmadev_device_counters(machine.host.device, all.data(), all.size()));
        for (const rdmadev_counter &counter : std::span(all).first(count)) {
            sample.counters[counter.name] += counter.value;
        }
        check(rdmadev_device_reset_counters(machine.host.device));
        sample.overruns += machine.take_overruns();
    }

    Machine &machine;
    Cq cq;
    Mr mr;
    std::span<std::byte> memory;

private:
    bool take_completions();
};

/// A connection that keeps its queue full. All its messages land in one place.
class Incast::Flow {
public:
    Flow(Incast &incast, uint32_t index, Member &sender, Member &receiver)
        : scenario_(incast.scenario_), sender_(sender), receiver_(receiver),
          target_(receiver.memory.subspan(size_t{index} * scenario_.size, scenario_.size)),
          sending_(create_qp(sender)), receiving_(create_qp(receiver)),
          start_(incast.simulation.agenda, [this] { start(); })
    {
        const rdmadev_endpoint from = sending_.endpoint();
        const rdmadev_endpoint to = receiving_.endpoint();
        sending_.connect(from, to);
        receiving_.connect(to, from);
        start_.ring_by(incast.simulation.agenda.now() + index * scenario_.stagger);
    }

    void complete(const rdmadev_wc &wc)
    {
        if (wc.status != RDMADEV_WC_SUCCESS) {
            failed_ = true;
        } else if ((wc.opcode & RDMADEV_WC_RECV) != 0) {
            ++received_;
            post_receive();
        } else {
            ++completed_;
            post();
        }
    }

    /// The bytes that have arrived since this was last asked.
    uint64_t take_progress()
    {
        const uint64_t total = is(Operation::kUcWrite)
                                   ? received_ * scenario_.size
                                   : completed_ * scenario_.size + placed_ahead();
        return total - std::exchange(reported_, total);
    }

    [[nodiscard]] bool failed() const { return failed_; }

    void dump(FILE *file)
    {
        check(rdmadev_qp_dump(file, sending_));
        check(rdmadev_qp_dump(file, receiving_));
    }

private:
    [[nodiscard]] bool is(Operation operation) const { return scenario_.operation == operation; }

    /// Enough that a message always finds one.
    [[nodiscard]] uint32_t receives() const
    {
        return is(Operation::kSend) || is(Operation::kUcWrite) ? 2 * scenario_.depth + 256 : 0;
    }

    Qp create_qp(Member &member)
    {
        return {member.machine.host.worker,
                {.pd = member.machine.host.pd,
                 .send_cq = member.cq,
                 .recv_cq = member.cq,
                 .cap = {.max_send_wr = scenario_.depth, .max_recv_wr = receives()},
                 .signal_all = true,
                 .context = this,
                 .type = is(Operation::kUcWrite) ? RDMADEV_QPT_UC : RDMADEV_QPT_RC}};
    }

    void start()
    {
        for (uint32_t count = receives(); count > 0; --count) {
            post_receive();
        }
        for (uint32_t count = scenario_.depth; count > 0; --count) {
            post();
        }
        (is(Operation::kRead) ? receiver_ : sender_).machine.wake();
    }

    void post()
    {
        const rdmadev_sge from = sender_.mr.sge(
            sender_.memory.subspan(posted_++ % period_of(scenario_) * kWord, scenario_.size));
        const rdmadev_sge to = receiver_.mr.sge(target_);
        Request request = is(Operation::kSend)   ? wr::send(from)
                          : is(Operation::kRead) ? wr::read(to, {from.addr, sender_.mr.rkey()})
                                                 : wr::write(from, {to.addr, receiver_.mr.rkey()});
        if (is(Operation::kUcWrite)) {
            request.imm(0); // Only that tells of a whole message.
        }
        submit(is(Operation::kRead) ? receiving_ : sending_, request.wr());
    }

    void post_receive() { submit(receiving_, Local(receiver_.mr.sge(target_)).recv_wr()); }

    template <class Work> static void submit(Qp &qp, const Work &work)
    {
        if (qp.post(std::span(&work, 1)) != 1) {
            throw std::runtime_error(rdmadev_last_error());
        }
    }

    /// What has landed of the messages that have not completed. Completions alone would be too
    /// coarse a measure of a slow connection.
    [[nodiscard]] uint64_t placed_ahead() const
    {
        const uint64_t period = period_of(scenario_);
        uint64_t bytes = 0;
        for (uint32_t offset = 0; offset < scenario_.size; offset += scenario_.mtu) {
            const uint64_t word = *reinterpret_cast<const uint64_t *>(&target_[offset]);
            const uint64_t landed = word == 0 ? 0 : word - offset / kWord;
            const uint64_t ahead = (landed + period - completed_ % period) % period;
            if (landed > period || ahead > posted_ - completed_) {
                throw std::runtime_error(fmt::format("byte {} of message {} is wrong, with seed {}",
                                                     offset, completed_, scenario_.seed));
            }
            bytes += ahead * std::min(scenario_.mtu, scenario_.size - offset);
        }
        return bytes;
    }

    const Scenario &scenario_;
    Member &sender_;
    Member &receiver_;
    std::span<std::byte> target_;
    Qp sending_;
    Qp receiving_;
    Alarm start_;
    uint64_t posted_ = 0;
    uint64_t completed_ = 0;
    uint64_t received_ = 0;
    uint64_t reported_ = 0;
    bool failed_ = false;
};

bool Incast::Member::take_completions()
{
    std::array<rdmadev_wc, 256> room; // NOLINT(*-member-init)
    const auto completions = cq.poll(room);
    for (const rdmadev_wc &wc : completions) {
        static_cast<Flow *>(rdmadev_qp_context(wc.qp))->complete(wc);
    }
    return !completions.empty();
}

Incast::Incast(const Scenario &scenario)
    : simulation(scenario.seed, scenario.fabric), scenario_(scenario),
      source_(scenario.size + period_of(scenario) * kWord),
      targets_(size_t{scenario.size} * scenario.senders * scenario.qps)
{
    if (scenario.size == 0 || scenario.size % kWord != 0) {
        throw std::invalid_argument("the size of a message must be a multiple of 8");
    }
    auto *const words = reinterpret_cast<uint64_t *>(source_.bytes().data());
    std::iota(words, words + source_.bytes().size() / kWord, 1);

    const std::string options = fmt::format(",workers=1,mtu={}{}{}", scenario.mtu,
                                            scenario.device.empty() ? "" : ",", scenario.device);
    const std::string senders = simulation.neighbours(1, scenario.senders);
    Member &receiver = members_.emplace_back(
        simulation.add_machine(scenario.receiver, options + senders), targets_.bytes());
    for (uint32_t index = 0; index < scenario.senders; ++index) {
        Hardware hardware = scenario.sender;
        hardware.delay += scenario.spread / 2 * index / std::max(scenario.senders - 1, 1U);
        Member &sender = members_.emplace_back(
            simulation.add_machine(hardware, options + simulation.neighbours(0)), source_.bytes());
        for (uint32_t qp = 0; qp < scenario.qps; ++qp) {
            flows_.emplace_back(*this, index * scenario.qps + qp, sender, receiver);
        }
    }
}

Incast::~Incast() = default;

Sample Incast::run_for(Nanos duration)
{
    simulation.agenda.run_for(duration);
    Sample sample{.duration = duration,
                  .gbps = scenario_.receiver.gbps,
                  .port = simulation.fabric.take_counts(0)};
    for (Flow &flow : flows_) {
        sample.bytes.push_back(flow.take_progress());
        sample.failed += flow.failed() ? 1 : 0;
    }
    for (Member &member : members_) {
        member.add_counters(sample);
    }
    return sample;
}

void Incast::dump(FILE *file)
{
    flows_.front().dump(file);
}

Sample measure(const Scenario &scenario)
{
    Incast incast(scenario);
    incast.run_for(scenario.warm_up);
    return incast.run_for(scenario.duration);
}

Scenario &Scenario::with(const Faults &faults)
{
    sender.faults = receiver.faults = faults;
    return *this;
}

double Sample::goodput() const
{
    return 8 * std::accumulate(bytes.begin(), bytes.end(), 0.0) /
           (gbps * static_cast<double>(duration.count()));
}

double Sample::fairness() const
{
    double sum = 0;
    double squares = 0;
    for (const uint64_t moved : bytes) {
        sum += static_cast<double>(moved);
        squares += static_cast<double>(moved) * static_cast<double>(moved);
    }
    return sum == 0 ? 0 : sum * sum / (static_cast<double>(bytes.size()) * squares);
}

double Sample::mean_queue() const
{
    return port.byte_nanos / static_cast<double>(duration.count());
}

Sample &Sample::operator+=(const Sample &later)
{
    duration += later.duration;
    gbps = later.gbps;
    bytes.resize(later.bytes.size());
    std::ranges::transform(bytes, later.bytes, bytes.begin(), std::plus{});
    port += later.port;
    overruns += later.overruns;
    failed = later.failed;
    for (const auto &[name, value] : later.counters) {
        counters[name] += value;
    }
    return *this;
}

} // namespace rdmadev::test::sim

// SPDX-License-Identifier: BSD-3-Clause
#include "mixed_load.hpp"

#include "load_plan.hpp"
#include "support/pattern.hpp"

#include <fmt/core.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <chrono>
#include <cstring>

namespace rdmadev::interop {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience{40};
constexpr uint16_t kPort = 7471;
constexpr uint32_t kDepth = 16;
/// How far UC and UD run ahead of the peer. They then always find a receive, and fill no ring.
constexpr uint32_t kLead = kDepth / 4;
constexpr std::array kCqSizes{8U, 300U, 1U, 40U, 3U, 2000U, 17U, 64U};
constexpr uint32_t kCompletionsPerSize = 20;
/// The wr_id of the empty SEND with which a server says that it has checked everything.
constexpr uint64_t kFarewell = UINT32_MAX;

/// The private data each way.
struct Greeting {
    uint64_t addr;
    uint32_t rkey;
    uint32_t lane;
};

Greeting greeting_in(const rdmadev_cm_event &event)
{
    Greeting greeting{};
    std::memcpy(&greeting, event.private_data, sizeof greeting);
    return greeting;
}

/// Registered memory that is laid out by a plan.
struct Arena {
    Arena(rdmadev_pd *pd, const LoadPlan &plan, uint32_t access)
        : bytes(plan.memory_size), mr(pd, bytes, RDMADEV_ACCESS_LOCAL_WRITE | access)
    {}

    std::span<std::byte> at(const Step &step) { return {&bytes[step.offset], step.size}; }
    std::span<std::byte> after(const Step &step) { return {at(step).end(), LoadPlan::kGap}; }

    [[nodiscard]] uint64_t word(uint32_t offset) const
    {
        uint64_t value = 0;
        std::memcpy(&value, &bytes[offset], sizeof value);
        return value;
    }

    std::vector<std::byte> bytes;
    Mr mr;
};

} // namespace

/// One QP, with this end's plan and the peer's.
class MixedLoad::Lane {
public:
    Lane(MixedLoad &load, uint32_t number)
        : load_(load), number_(number), type_(load.options_.type),
          variation_(load.options_.varied ? Variation(number, kRequestsPerLane) : Variation()),
          ours_(type_, kRequestsPerLane, 2 * number + (client() ? 1 : 2)),
          theirs_(type_, kRequestsPerLane, 2 * number + (client() ? 2 : 1)),
          own_(load.pd_, ours_, 0),
          exposed_(load.pd_, theirs_, rdmadev_conn_param_default().access),
          header_mr_(load.pd_, header_, RDMADEV_ACCESS_LOCAL_WRITE),
          qp_(load.worker_, {.pd = load.pd_,
                             .send_cq = load.sends_.cq,
                             .recv_cq = load.receives_.cq,
                             .cap = {kDepth, kDepth},
                             .context = this,
                             .type = type_})
    {
        for (const Step &step : theirs_.steps) {
            if (step.reads()) {
                test::fill_pattern(exposed_.at(step), step.seed);
            } else if (step.takes_receive()) {
                messages_.push_back(&step);
            }
        }
        if (datagrams()) {
            qp_.enable();
        }
    }

    void connect(const rdmadev_address &server)
    {
        greet([&](const rdmadev_cm_param *param) {
            return datagrams() ? rdmadev_lookup(load_.worker_, &server, param)
                               : rdmadev_connect(qp_, &server, param);
        });
    }

    void handle(const rdmadev_cm_event &event)
    {
        if (event.type == RDMADEV_CM_REQUEST) {
            peer_ = greeting_in(event);
            greet([&](const auto *param) { return rdmadev_accept(event.request, qp_, param); });
        } else if (event.type == RDMADEV_CM_RESOLVED) {
            aim({.gid = event.peer.gid}, event.qp_num);
        } else if (event.type == RDMADEV_CM_ESTABLISHED) {
            peer_ = client() ? greeting_in(event) : peer_;
            const rdmadev_qp_attr attr = qp_.query();
            load_.outcome_.path_mtu = attr.path_mtu;
            require(attr.selective_recovery == (load_.options_.varied && !variation_.go_back_n),
                    "the ends have agreed on another recovery");
            state_ = State::kRunning;
        } else {
            const bool ours = is_cut() ? varies_here() : client();
            const auto cause = ours ? RDMADEV_CM_CAUSE_LOCAL : RDMADEV_CM_CAUSE_PEER;
            const auto due = is_cut() && !ours ? State::kRunning : State::kParting;
            std::array<char, RDMADEV_CM_EVENT_STRLEN> text{};
            if (state_ != due || event.cause != cause) {
                fail(rdmadev_cm_event_format(&event, text.data()));
            }
            state_ = State::kEnded;
        }
    }

    void complete(const rdmadev_wc &wc, bool receive)
    {
        const test::Mbuf mbuf(wc.mbuf);
        last_completion_ = Clock::now();
        if (is_cut() && wc.status == RDMADEV_WC_WR_FLUSH_ERR) {
            check_flush(wc, receive);
        } else if (wc.wr_id == kFarewell) {
            // The client's disconnection may overtake the ACK.
            require(wc.status == RDMADEV_WC_SUCCESS ||
                        (!client() && wc.status == RDMADEV_WC_WR_FLUSH_ERR),
                    "the farewell has failed");
            farewell_heard_ = true;
        } else if (wc.status != RDMADEV_WC_SUCCESS) {
            fail(fmt::format("{} {} gave {}", rdmadev_wc_opcode_name(wc.opcode), wc.wr_id,
                             rdmadev_wc_status_name(wc.status)));
        } else if (receive) {
            check_receive(wc);
        } else {
            check_send(wc);
        }
    }

    /// Says whether it posted anything.
    bool advance()
    {
        if (Clock::now() - last_completion_ > kPatience) {
            rdmadev_qp_dump(stderr, qp_);
            fail(fmt::format(
                "it has stalled in {}, having posted {}, completed {} and received {} of {}",
                rdmadev_qp_state_name(qp_.query().state), posted_, completed_, received_,
                messages_.size()));
        }
        if (state_ == State::kRunning && is_cut() && varies_here() &&
            completed_ >= variation_.cut_after) {
            state_ = State::kParting;
            qp_.disconnect();
        }
        if (state_ == State::kRunning && completed_ == ours_.steps.size() &&
            received_ == messages_.size() && (!client() || datagrams() || farewell_heard_)) {
            part();
        }
        return state_ == State::kRunning && post_sends();
    }

    [[nodiscard]] bool ended() const
    {
        return state_ == State::kEnded && (datagrams() || qp_.drained());
    }

    /// The last checks of one that has ended.
    void conclude()
    {
        if (is_cut()) {
            require(received_ + flushed_receives_ == receives_posted_,
                    "a receive has not come back");
            skip_unsignalled(flushed_sends_ == 0 ? posted_ : completed_);
            require(completed_ + flushed_sends_ == posted_, "a send has not come back");
            check_memory(received_ != 0 ? messages_[received_ - 1] - theirs_.steps.data() : 0);
            ++load_.outcome_.cut;
        }
        load_.outcome_.sent += completed_;
        ++load_.outcome_.connections;
    }

private:
    enum class State { kConnecting, kRunning, kParting, kEnded };

    [[nodiscard]] bool client() const { return load_.options_.server != nullptr; }
    [[nodiscard]] bool datagrams() const { return type_ == RDMADEV_QPT_UD; }
    [[nodiscard]] bool is_cut() const { return variation_.cut_after != 0; }
    [[nodiscard]] bool varies_here() const { return variation_.by_client == client(); }

    [[noreturn]] void fail(std::string_view what) const
    {
        throw std::runtime_error(
            fmt::format("{}, lane {}: {}", load_.device_.info().driver, number_, what));
    }

    void require(bool condition, const char *otherwise) const
    {
        if (!condition) {
            fail(otherwise);
        }
    }

    void require(const testing::AssertionResult &result, const Step &step) const
    {
        if (!result) {
            fail(fmt::format("opcode {} at offset {}: {}", unsigned{step.opcode}, step.offset,
                             result.message()));
        }
    }

    template <class Call> void greet(Call call)
    {
        const Greeting greeting{reinterpret_cast<uintptr_t>(exposed_.bytes.data()),
                                exposed_.mr.rkey(), number_};
        // An emulated guest may wait long for a busy CPU.
        rdmadev_conn_param conn = rdmadev_conn_param_default();
        conn.timeout = 17;
        conn.min_rnr_timer = 14;
        conn.go_back_n = variation_.go_back_n && varies_here();
        const rdmadev_cm_param param{.private_data = &greeting,
                                     .private_data_len = sizeof greeting,
                                     .timeout_ms = load_.options_.varied ? 10'000U : 30'000U,
                                     .conn = &conn,
                                     .mtu = std::max(load_.options_.mtu, variation_.mtu),
                                     .context = this};
        if (datagrams()) {
            post_receives(); // The answer to a lookup leaves at once.
        }
        check(call(&param));
        post_receives();
    }

    void aim(const rdmadev_path &path, uint32_t qp_num)
    {
        ah_ = Ah(load_.worker_, load_.pd_, path);
        target_ = {ah_, qp_num, RDMADEV_DEFAULT_QKEY};
        state_ = State::kRunning;
    }

    /// Two segments, which hold @p seed's pattern.
    [[nodiscard]] rte_mbuf *chain(uint32_t size, uint32_t seed) const
    {
        const auto half = static_cast<uint16_t>(size / 2);
        return test::make_chain(load_.mbufs_, {half, static_cast<uint16_t>(size - half)}, seed)
            .release();
    }

    void post_receives()
    {
        const size_t wanted = messages_.size() + (client() && !datagrams() ? 1 : 0);
        for (; receives_posted_ < std::min<size_t>(wanted, received_ + kDepth);
             ++receives_posted_) {
            rdmadev_recv_wr wr{.wr_id = kFarewell};
            std::array<rdmadev_sge, 2> list{};
            wr.sg_list = list.data();
            if (receives_posted_ < messages_.size()) {
                const Step &step = *messages_[receives_posted_];
                wr.wr_id = receives_posted_;
                if (step.remote_mbuf) {
                    wr.mbuf = chain(0, 0);
                } else if (datagrams()) {
                    list[wr.num_sge++] = header_mr_.sge(header_);
                }
                if (step.sends() && !step.remote_mbuf && step.size != 0) {
                    list[wr.num_sge++] = exposed_.mr.sge(exposed_.at(step));
                }
            }
            require(qp_.post({&wr, 1}) == 1, rdmadev_last_error());
        }
    }

    rdmadev_send_wr request_for(const Step &step, rdmadev_sge &buffer)
    {
        rdmadev_send_wr wr{.wr_id = posted_,
                           .opcode = step.opcode,
                           .flags = step.signalled ? uint16_t{RDMADEV_SEND_SIGNALED} : uint16_t{0},
                           .remote_addr = peer_.addr + (step.atomic() ? 0 : step.offset),
                           .rkey = peer_.rkey,
                           .imm_data = step.seed,
                           .atomic = step.operands};
        if (datagrams()) {
            wr.ud = target_;
        }
        if (step.local_mbuf) {
            wr.mbuf = chain(step.size, step.reads() ? 0 : step.seed);
        } else if (step.size != 0) {
            if (!step.reads() && !step.atomic()) {
                test::fill_pattern(own_.at(step), step.seed);
                wr.flags |= step.size <= 16 ? uint16_t{RDMADEV_SEND_INLINE} : uint16_t{0};
            }
            buffer = own_.mr.sge(own_.at(step));
            wr.sg_list = &buffer;
            wr.num_sge = 1;
        }
        return wr;
    }

    bool post_sends()
    {
        size_t limit = std::min<size_t>(ours_.steps.size(), completed_ + kDepth);
        if (type_ != RDMADEV_QPT_RC) {
            limit = std::min<size_t>(limit, received_ + kLead);
        }
        std::array<rdmadev_send_wr, kDepth> burst{};
        std::array<rdmadev_sge, kDepth> buffers{};
        uint32_t count = 0;
        for (; posted_ < limit; ++posted_, ++count) {
            burst[count] = request_for(ours_.steps[posted_], buffers[count]);
        }
        if (count != 0 && qp_.post(std::span(burst).first(count)) != count) {
            fail(rdmadev_last_error());
        }
        return count != 0;
    }

    /// Those have succeeded without a completion.
    void skip_unsignalled(uint64_t limit)
    {
        while (completed_ < limit && !ours_.steps.at(completed_).signalled) {
            ++completed_;
        }
    }

    /// From the first that is flushed, every request of its queue must be, in order.
    void check_flush(const rdmadev_wc &wc, bool receive)
    {
        if (receive) {
            const uint32_t next = received_ + flushed_receives_++;
            require(wc.wr_id == (next < messages_.size() ? next : kFarewell),
                    "a receive was flushed out of turn");
        } else {
            skip_unsignalled(flushed_sends_ == 0 ? wc.wr_id : 0);
            require(wc.wr_id == completed_ + flushed_sends_++, "a send was flushed out of turn");
        }
    }

    void check_send(const rdmadev_wc &wc)
    {
        skip_unsignalled(posted_);
        require(flushed_sends_ == 0, "a send succeeded after one was flushed");
        require(wc.wr_id == completed_ && completed_ < posted_, "a send completed out of turn");
        const Step &step = ours_.steps[completed_++];
        require(wc.opcode == step.completion(), "a send completed with another opcode");
        require((wc.mbuf != nullptr) == (step.reads() && step.local_mbuf),
                "just the mbufs that were read into must come back");
        if (step.reads()) {
            require(wc.byte_len == step.size, "a READ has another length");
            require(step.local_mbuf ? test::has_pattern(test::contents(wc.mbuf), step.seed)
                                    : test::has_pattern(own_.at(step), step.seed),
                    step);
        } else if (step.atomic()) {
            require(own_.word(step.offset) == step.old_value, "an atomic found another value");
        }
    }

    void check_receive(const rdmadev_wc &wc)
    {
        require(wc.wr_id == received_ && flushed_receives_ == 0, "a receive completed out of turn");
        const Step &step = *messages_.at(received_++);
        const uint32_t header = datagrams() ? RDMADEV_GRH_SIZE : 0;
        require(wc.opcode == (step.sends() ? RDMADEV_WC_RECV : RDMADEV_WC_RECV_RDMA_WITH_IMM),
                "a receive completed with another opcode");
        require(wc.byte_len == header + step.size, "a message has another length");
        require(wc.flags == ((step.immediate() ? RDMADEV_WC_WITH_IMM : 0U) |
                             (datagrams() ? RDMADEV_WC_GRH : 0U)),
                "a receive has other flags");
        require(!step.immediate() || wc.imm_data == step.seed, "a message has another immediate");
        if (step.remote_mbuf) {
            const auto bytes = test::contents(wc.mbuf);
            require(bytes.size() == wc.byte_len, "an mbuf has another length");
            std::copy_n(bytes.begin(), header, header_.begin());
            std::copy(bytes.begin() + header, bytes.end(), exposed_.at(step).begin());
        }
        require(test::has_pattern(exposed_.at(step), step.seed), step);
        if (datagrams() && state_ == State::kConnecting) {
            rdmadev_path back{};
            check(rdmadev_path_from_grh(header_.data(), &back));
            aim(back, wc.src_qp);
        }
        ++load_.outcome_.received;
        post_receives();
    }

    /// Checks what the peer's first @p landed steps have left in our memory, and all the gaps.
    void check_memory(size_t landed)
    {
        for (const Step &step : std::span(theirs_.steps).first(landed)) {
            require(step.atomic() ? test::is_zero(exposed_.at(step))
                                  : test::has_pattern(exposed_.at(step), step.seed),
                    step);
        }
        for (const Step &step : theirs_.steps) {
            require(test::is_zero(exposed_.after(step)), step);
        }
        for (const Step &step : ours_.steps) {
            require(test::is_zero(own_.after(step)), step);
        }
    }

    /// Starts to end a connection whose plans are both done.
    void part()
    {
        check_memory(theirs_.steps.size());
        require(exposed_.word(0) == theirs_.final_value, "the atomics have left another value");
        state_ = datagrams() ? State::kEnded : State::kParting;
        if (datagrams()) {
            return;
        }
        if (client()) {
            qp_.disconnect();
        } else {
            const rdmadev_send_wr farewell{.wr_id = kFarewell, .opcode = RDMADEV_WR_SEND};
            require(qp_.post({&farewell, 1}) == 1, "the farewell was refused");
        }
    }

    MixedLoad &load_;
    uint32_t number_;
    rdmadev_qp_type type_;
    Variation variation_;
    LoadPlan ours_;
    LoadPlan theirs_;
    std::vector<const Step *> messages_; ///< Those of the peer's steps that take a receive.
    Arena own_;
    Arena exposed_;
    std::array<std::byte, RDMADEV_GRH_SIZE> header_{};
    Mr header_mr_;
    Ah ah_;
    Qp qp_;
    Greeting peer_{};
    rdmadev_ud_target target_{};
    State state_ = State::kConnecting;
    uint32_t posted_ = 0;
    uint32_t completed_ = 0;
    uint32_t receives_posted_ = 0;
    uint32_t received_ = 0;
    uint32_t flushed_sends_ = 0;
    uint32_t flushed_receives_ = 0;
    bool farewell_heard_ = false;
    Clock::time_point last_completion_ = Clock::now();
};

MixedLoad::MixedLoad(const std::string &device, rte_mempool *packets, const LoadOptions &options)
    : options_(options), device_(device.c_str()), pd_(device_),
      registration_(pd_, mbufs_, RDMADEV_ACCESS_LOCAL_WRITE),
      worker_(device_, {.packet_pool = packets, .socket_id = SOCKET_ID_ANY}),
      sends_{Cq(worker_, kCqSizes[0])}, receives_{Cq(worker_, kCqSizes[0])}
{
    if (options.server == nullptr) {
        listener_ = Listener(worker_, {kPort, options.type});
    }
}

MixedLoad::~MixedLoad() = default;

void MixedLoad::connect()
{
    rdmadev_address server{};
    check(rdmadev_address_parse(options_.server, kPort, &server));
    while (lanes_.size() < kLanes) {
        lane_numbered(next_lane_++).connect(server);
    }
}

MixedLoad::Lane &MixedLoad::lane_numbered(uint32_t number)
{
    std::unique_ptr<Lane> &lane = lanes_[number];
    if (!lane) { // A lookup may be repeated.
        lane = std::make_unique<Lane>(*this, number);
    }
    return *lane;
}

void MixedLoad::handle(const rdmadev_cm_event &event)
{
    outcome_.peer = event.peer.gid;
    Lane *lane = event.type == RDMADEV_CM_REQUEST ? &lane_numbered(greeting_in(event).lane)
                                                  : static_cast<Lane *>(event.context);
    lane->handle(event);
}

bool MixedLoad::take_completions(RestlessCq &queue)
{
    // So few that the CQ often holds more when it is resized.
    std::array<rdmadev_wc, 3> room{};
    const auto completions = queue.cq.poll(room);
    for (const rdmadev_wc &wc : completions) {
        static_cast<Lane *>(rdmadev_qp_context(wc.qp))->complete(wc, &queue == &receives_);
        ++queue.taken;
    }
    return !completions.empty();
}

void MixedLoad::resize(RestlessCq &queue)
{
    const uint32_t size = kCqSizes[++queue.resizes % kCqSizes.size()];
    ++(size > queue.cq.size() ? outcome_.grown : outcome_.shrunk);
    int result = 0;
    while ((result = rdmadev_cq_resize(queue.cq, size)) == -EINVAL && take_completions(queue)) {
        // It held more than that.
    }
    check(result);
    if (queue.cq.size() != size) {
        throw std::runtime_error(fmt::format("a CQ has size {}, not {}", queue.cq.size(), size));
    }
}

void MixedLoad::shrink_cqs()
{
    for (RestlessCq *queue : {&sends_, &receives_}) {
        check(rdmadev_cq_resize(queue->cq, kCqSizes[0]));
    }
}

bool MixedLoad::step()
{
    bool busy = worker_.poll() != 0;
    std::array<rdmadev_cm_event, kLanes> cm_events{};
    for (const rdmadev_cm_event &event : worker_.poll_cm(cm_events)) {
        handle(event);
    }
    for (RestlessCq *queue : {&sends_, &receives_}) {
        if (queue->taken / kCompletionsPerSize > queue->resizes) {
            resize(*queue);
        }
        busy |= take_completions(*queue);
    }
    for (auto each = lanes_.begin(); each != lanes_.end();) {
        Lane &lane = *each->second;
        busy |= lane.advance();
        if (lane.ended()) {
            lane.conclude();
            each = lanes_.erase(each);
        } else {
            ++each;
        }
    }
    return busy;
}

LoadOutcome MixedLoad::finish()
{
    for (const auto start = Clock::now(); outcome_.connections < kLanes;) {
        if (is_idle() && Clock::now() - start > kPatience) {
            throw std::runtime_error("no request has come for a lane");
        }
        if (!step() && outcome_.connections < kLanes) {
            worker_.wait(1000);
        }
    }
    return outcome_;
}

} // namespace rdmadev::interop

// SPDX-License-Identifier: BSD-3-Clause
// What a device says of itself: its capabilities, their matrix in the manual, and a NIC's strings.
#include "conformance.hpp"

#include <fmt/core.h>
#include <rte_errno.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>

namespace rdmadev::test {
namespace {

/// The negative errno value with which a C++ handle's call fails, or 0.
int result_of(const std::function<void()> &call)
{
    try {
        call();
    } catch (const Error &error) {
        return -error.code();
    }
    return 0;
}

/// Every capability that the library has a name for.
std::vector<rdmadev_capability> all_capabilities()
{
    std::vector<rdmadev_capability> all;
    for (unsigned bit = 1; rdmadev_capability_name(rdmadev_capability{bit}) != nullptr;
         bit <<= 1U) {
        all.push_back(rdmadev_capability{bit});
    }
    return all;
}

class Capabilities : public Conformance {
protected:
    /// The call works if the device has the capability, and else is refused with these words.
    void expect_by(uint32_t capability, const char *words, const std::function<void()> &call) const
    {
        SCOPED_TRACE(capability_names(capability));
        const int result = result_of(call);
        if (has(capability)) {
            EXPECT_EQ(result, 0) << rdmadev_last_error();
        } else {
            EXPECT_TRUE(refused(result, ENOTSUP, words));
        }
    }

    void TearDown() override { expect_transfer(RDMADEV_WR_SEND, a.memory, b.memory, 100); }
};
RUN_ON(Capabilities, set_ups());

TEST_P(Capabilities, AnObjectIsMadeOrRefusedByName)
{
    expect_by(RDMADEV_CAP_FASTREG, "fast registration", [&] { FastReg(near.worker, near.pd, 1); });
    expect_by(RDMADEV_CAP_SRQ, "shared receive", [&] { Srq(near.worker, {near.pd}); });
    expect_by(RDMADEV_CAP_UD, "UD", [&] { Ah(near.worker, near.pd, {far.gid()}); });
    expect_by(RDMADEV_CAP_UD, "UD", [&] {
        const rdmadev_address peer{far.gid(), 7471};
        check(rdmadev_lookup(near.worker, &peer, nullptr));
    });
    for (const auto type : kWindowTypes) {
        expect_by(capability_for(type), "windows", [&] { Window(near.worker, near.pd, type); });
    }
    for (const auto type : kQpTypes) {
        const char *name = rdmadev_qp_type_name(type);
        expect_by(capability_for(type), name, [&] { Side(near, {.type = type}); });
        expect_by(capability_for(type), name, [&] { Listener(near.worker, {.type = type}); });
    }
}

TEST_P(Capabilities, AnOperationIsPostedOrEndsItsBatch)
{
    const auto word = a.memory.sge(0, 8);
    const std::vector<std::pair<Request, const char *>> cases{
        {wr::fetch_add(word, b.memory.remote(), 1), "atomic"},
        {wr::compare_swap(word, b.memory.remote(), 0, 1), "atomic"},
        {wr::send(word).imm(1), "immediate"},
        {wr::write(word, b.memory.remote()).imm(1), "immediate"},
        {wr::send(word).invalidating(1), "invalidat"},
        {wr::local_inv(1), "invalidat"},
    };
    for (const auto &[request, words] : cases) {
        Pair pair(near, far);
        const std::array batch{wr::read({}, {}).wr(), request.wr()};
        expect_by(capability_for(request), words, [&] {
            if (pair.a.qp.post(batch) != batch.size()) {
                throw Error(rte_errno);
            }
        });
        if (!has(capability_for(request))) {
            EXPECT_TRUE(completed(pair.a.next_send(), 0));
            pair.expect_message(8);
        }
    }
}

TEST_P(Capabilities, AQpIsMovedByHandOrTheMessageNamesTheConnectionManager)
{
    Side side(near);
    const auto self = side.qp.endpoint();
    expect_by(RDMADEV_CAP_CONNECT_BY_HAND, "rdmadev_connect", [&] { side.qp.connect(self, self); });
    EXPECT_EQ(side.state(), has(RDMADEV_CAP_CONNECT_BY_HAND) ? RDMADEV_QPS_RTS : RDMADEV_QPS_RESET);
    expect_by(RDMADEV_CAP_CONNECT_BY_HAND, "", [&] {
        a.move_to(RDMADEV_QPS_SQD);
        a.move_to(RDMADEV_QPS_RTS);
    });
}

TEST_P(Capabilities, ASendWaitsForAReceiveOrEndsTheConnection)
{
    Pair pair(near, far);
    pair.a.post(wr::send({}));
    if (has(RDMADEV_CAP_RNR_RETRY)) {
        settle();
        pair.b.post_recv({});
        EXPECT_TRUE(completed(pair.b.next_recv(), 0));
    } else {
        await_state(pair.a, RDMADEV_QPS_ERR);
        await_state(pair.b, RDMADEV_QPS_ERR);
    }
}

TEST_P(Capabilities, LossFeedingAndDmaBufsAreTakenOrRefused)
{
    expect_by(RDMADEV_CAP_LOSS_INJECTION, "loss injection", [&] { near.worker.inject_loss({}); });

    const auto foreign = make_chain(pool, {60});
    std::array burst{foreign.get()};
    rte_errno = 0;
    EXPECT_EQ(near.worker.feed(burst).size(), 1U);
    if (has(RDMADEV_CAP_FEED) && !limits().service_engine) {
        EXPECT_EQ(rte_errno, 0);
    } else {
        EXPECT_TRUE(refused(-rte_errno, ENOTSUP, "fed"));
    }

    rdmadev_mr *mr = nullptr;
    const int result = rdmadev_mr_register_dmabuf(near.pd, -1, 0, 4096, 0, 0, &mr);
    EXPECT_TRUE(refused(result, has(RDMADEV_CAP_DMABUF) ? EBADF : ENOTSUP, "dma-buf"));
}

using Column = std::map<std::string, std::string>;

/// The cells of one line of a Markdown table, without their spaces and backquotes.
std::vector<std::string> cells_of(std::string line)
{
    std::erase(line, '`');
    std::vector<std::string> cells;
    std::istringstream rest(line.substr(1));
    for (std::string cell; std::getline(rest >> std::ws, cell, '|');) {
        cells.push_back(cell.substr(0, cell.find_last_not_of(' ') + 1));
    }
    return cells;
}

/// From all the tables of doc/features.md: each cell under this heading, by its row's first.
Column documented(const std::string &heading)
{
    std::ifstream page(FEATURES_PAGE);
    EXPECT_TRUE(page.is_open()) << FEATURES_PAGE;
    Column column;
    size_t index = 0;
    for (std::string line; std::getline(page, line);) {
        if (!line.starts_with('|')) {
            index = 0;
        } else if (const auto cells = cells_of(line); index == 0) {
            index = (std::ranges::find(cells, heading) - cells.begin()) % cells.size();
        } else if (!cells.front().starts_with('-')) {
            EXPECT_TRUE(column.emplace(cells.front(), cells.at(index)).second) << line;
        }
    }
    return column;
}

using Matrix = Conformance;
RUN_ON(Matrix, one_set_up_per_driver());

TEST_P(Matrix, InTheManualIsWhatTheDeviceReports)
{
    const auto &info = limits();
    const std::string provider{provider_of(info)};
    if (provider == "other" || provider == "rdmadev-run") {
        skip("doc/features.md has no column for this NIC");
    }
    Column reported;
    for (const auto capability : all_capabilities()) {
        reported[rdmadev_capability_name(capability)] = has(capability) ? "yes" : "no";
    }
    EXPECT_EQ(info.capabilities >> reported.size(), 0U);
    for (const auto &[name, value] : {std::pair{"max_message_size", info.max_message_size},
                                      {"max_wr", info.max_wr},
                                      {"max_cq_size", info.max_cq_size},
                                      {"max_sge", info.max_sge},
                                      {"max_read_sge", info.max_read_sge},
                                      {"max_inline_data", info.max_inline_data},
                                      {"max_rd_atomic", info.max_rd_atomic}}) {
        reported[name] = std::to_string(value);
    }
    auto column = documented(provider.empty() ? info.driver : info.driver + (" on " + provider));
    for (auto &[name, text] : column) {
        std::erase(text, ',');
    }
    EXPECT_EQ(column, reported);
}

/// The strings of the named device, which is opened by its name alone.
class NicStrings : public testing::Test {
protected:
    [[nodiscard]] std::string spec(const std::string &keys) const
    {
        return "verbs,name=" + name + keys;
    }

    Device device{need_named_device()};
    std::string name = device.info().name;
    std::string address = text_of(device.info().gid);
};

TEST_F(NicStrings, OpenADeviceThatDescribesItself)
{
    const auto &info = device.info();
    EXPECT_STREQ(info.driver, "verbs");
    EXPECT_EQ(info.port_id, -1);
    EXPECT_FALSE(info.service_engine);
    EXPECT_TRUE(rdmadev_link_is_up(device));
    EXPECT_NE(address, "::");
    EXPECT_FALSE(address.starts_with("fe80")) << "a global address comes first";
}

TEST_F(NicStrings, WorkAsPeopleTypeThem)
{
    for (const auto &typed : {
             spec(",port=1,calls=fastest"),
             spec(",ip=" + address),
             fmt::format("verbs,ip={}", address),
             fmt::format("verbs,ip={}/24", address),
             fmt::format(" Verbs, Name={}, IP={}, Calls=Classic\r\n", name, address),
         }) {
        SCOPED_TRACE(typed);
        const Device other(typed.c_str());
        EXPECT_EQ(other.info().name, name);
        EXPECT_EQ(text_of(other.info().gid), address);
    }
    EXPECT_EQ(try_open("verbs"), 0) << rdmadev_last_error();
}

TEST_F(NicStrings, ThatAreWrongAreRefusedAndTheMessageNamesTheCause)
{
    constexpr const char *kStranger = "192.0.2.77";
    const std::vector<std::tuple<std::string, int, std::string>> cases{
        {"verbs,name=nothing0", ENODEV, "nothing0"},
        {"verbs,name=nothing0", ENODEV, name},
        {"verbs,name=%s%n", ENODEV, "%s%n"},
        {"verbs,name=", EINVAL, "name"},
        {spec(",name=" + name), EINVAL, "twice"},
        {spec(",colour=red"), EINVAL, "colour"},
        {spec(",engine=service"), EINVAL, "name, port, ip, calls"},
        {spec(",port=0"), EINVAL, "port"},
        {spec(",port=99"), ENODEV, "port 99"},
        {spec(",port=first"), EINVAL, "first"},
        {spec(",calls=loud"), EINVAL, "loud"},
        {spec(",ip=192.0.2"), EINVAL, "192.0.2"},
        {spec(",ip=") + kStranger, EADDRNOTAVAIL, kStranger},
        {std::string("verbs,ip=") + kStranger, EADDRNOTAVAIL, kStranger},
    };
    for (const auto &[typed, code, words] : cases) {
        EXPECT_TRUE(refused(try_open(typed), code, words)) << typed;
    }
}

} // namespace
} // namespace rdmadev::test

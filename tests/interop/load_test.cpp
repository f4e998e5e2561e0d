// SPDX-License-Identifier: BSD-3-Clause
// The roce driver on the host against the verbs driver on rxe. This program plays both: it boots a
// guest that runs it again.
#include "mixed_load.hpp"
#include "rig.hpp"
#include "support/counters.hpp"
#include "vm/command.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <optional>

namespace rdmadev::interop {
namespace {

struct Scene {
    const char *name;
    rdmadev_qp_type type = RDMADEV_QPT_RC;
    const char *host_ip = "192.0.2.1";
    const char *guest_ip = "192.0.2.2";
    const char *host_keys = "mtu=4096";
    uint32_t guest_link_mtu = 9000;
    uint32_t asked_mtu = 0;
    uint32_t path_mtu = 4096; ///< What the two must agree on.
    double loss = 0;          ///< In each direction.
};

constexpr const char *kHostIpv6 = "2001:db8::1";
constexpr const char *kGuestIpv6 = "2001:db8::2";

// The guest's device string names no address, so it must find the one that faces the host.
constexpr std::array kScenes{
    Scene{"RcIpv4"},
    Scene{"RcIpv6", RDMADEV_QPT_RC, kHostIpv6, kGuestIpv6},
    Scene{"RcSecondSubnet", RDMADEV_QPT_RC, "203.0.113.1", "203.0.113.2"},
    Scene{"RcVlan", RDMADEV_QPT_RC, "198.51.100.1", "198.51.100.2", "mtu=4096,vlan=100"},
    Scene{.name = "RcRoceHasTheSmallerMtu", .host_keys = "mtu=1024", .path_mtu = 1024},
    Scene{.name = "RcVerbsHasTheSmallerMtu", .guest_link_mtu = 1500, .path_mtu = 1024},
    Scene{.name = "RcClientAsksForASmallerMtu", .asked_mtu = 2048, .path_mtu = 2048},
    Scene{.name = "RcWithLoss", .asked_mtu = 1024, .path_mtu = 1024, .loss = 0.01},
    Scene{"UcIpv4", RDMADEV_QPT_UC},
    Scene{"UcIpv6", RDMADEV_QPT_UC, kHostIpv6, kGuestIpv6},
    Scene{.name = "UdIpv4", .type = RDMADEV_QPT_UD, .path_mtu = 0},
    Scene{"UdIpv6", RDMADEV_QPT_UD, kHostIpv6, kGuestIpv6, "mtu=4096", 9000, 0, 0},
    Scene{"UdVlan", RDMADEV_QPT_UD, "198.51.100.1", "198.51.100.2", "vlan=100", 9000, 0, 0},
};

/// What the host tells the guest.
struct Casting {
    size_t scene;
    bool verbs_listens;
};

LoadOptions options_for(const Scene &scene, const char *server)
{
    return {scene.type, server, server != nullptr ? scene.asked_mtu : 0};
}

int play_the_guest(const char *device)
{
    const app::Eal eal("load_test", app::Eal::standalone_options({.memory_mib = 64}));
    std::optional<MixedLoad> load;
    Casting casting{};
    return answer_calls([&](const Header &header, const Bytes &body) {
        if (header.code == Code::kRenew) {
            load.reset();
            casting = decode<Casting>(body);
            const Scene &scene = kScenes.at(casting.scene);
            // The VLAN's MTU falls with the link's, but does not rise with it.
            test::Command(fmt::format("ip link set eth0 mtu {0} && ip link set vlan100 mtu {0}",
                                      scene.guest_link_mtu))
                .finish();
            load.emplace(device, nullptr,
                         options_for(scene, casting.verbs_listens ? nullptr : scene.host_ip));
            return Bytes{};
        }
        if (!casting.verbs_listens) {
            load.value().connect();
        }
        const LoadOutcome outcome = load.value().finish();
        const auto &failures = testing::UnitTest::GetInstance()->ad_hoc_test_result();
        const int before = failures.total_part_count();
        load.reset();
        if (failures.total_part_count() != before) {
            throw std::runtime_error("mbufs have leaked, or came back twice");
        }
        return encode(outcome);
    });
}

Rig *rig = nullptr;

void expect_complete(const LoadOutcome &outcome, const Scene &scene, const char *peer_ip)
{
    std::array<char, RDMADEV_GID_STRLEN> text{};
    EXPECT_STREQ(rdmadev_gid_format(&outcome.peer, text.data()), peer_ip);
    EXPECT_EQ(outcome.path_mtu, scene.path_mtu);
    EXPECT_EQ(outcome.sent, MixedLoad::kLanes * MixedLoad::kRequestsPerLane);
    EXPECT_GT(outcome.received, outcome.sent / 3);
    EXPECT_GE(outcome.grown, 20U);
    EXPECT_GE(outcome.shrunk, 20U);
}

using RoceAndVerbs = testing::TestWithParam<std::tuple<size_t, bool>>;

TEST_P(RoceAndVerbs, PassAMixedLoadWhileBothResizeTheirCqs)
{
    const auto [number, verbs_listens] = GetParam();
    const Scene &scene = kScenes.at(number);
    rig->guest.call(message(Code::kRenew, encode(Casting{number, verbs_listens})), [] {});
    MixedLoad host(fmt::format("roce,port=0,ip={},{}", scene.host_ip, scene.host_keys), rig->pool,
                   options_for(scene, verbs_listens ? scene.guest_ip : nullptr));
    host.worker().inject_loss({.tx = scene.loss, .rx = scene.loss, .seed = 1});
    if (verbs_listens) {
        host.connect();
    }

    // After a failure here the guest is still heard out, so that later tests can use it.
    bool failed = false;
    const auto verbs = decode<LoadOutcome>(rig->guest.call(message(Code::kFinish), [&] {
        try {
            while (!failed && host.step()) {
            }
        } catch (const std::exception &error) {
            ADD_FAILURE() << error.what();
            failed = true;
        }
    }));
    ASSERT_FALSE(failed);
    expect_complete(verbs, scene, scene.host_ip);
    expect_complete(host.finish(), scene, scene.guest_ip);
    EXPECT_EQ(test::counter(host.worker(), "injected_drops") > 20, scene.loss > 0);
    const OpcodeWatch::Tally sent = rig->sent.take();
    EXPECT_GE(sent.standard, verbs.sent / 3);
    EXPECT_EQ(sent.proprietary, 0U);
}

std::string name_of(const testing::TestParamInfo<RoceAndVerbs::ParamType> &test)
{
    const auto [number, verbs_listens] = test.param;
    return fmt::format("{}_{}Listens", kScenes.at(number).name, verbs_listens ? "Verbs" : "Roce");
}

INSTANTIATE_TEST_SUITE_P(, RoceAndVerbs,
                         testing::Combine(testing::Range(size_t{0}, kScenes.size()),
                                          testing::Bool()),
                         name_of);

} // namespace
} // namespace rdmadev::interop

int main(int argc, char **argv)
try {
    testing::InitGoogleTest(&argc, argv);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
    if (std::getenv("RDMADEV_TEST_GUEST") != nullptr) {
        return rdmadev::interop::play_the_guest("verbs");
    }
    if (argc != 2) {
        std::cerr << "usage: tests/vm/with-tap " << argv[0] << " tests/vm/boot\n";
        return 2;
    }
    rdmadev::interop::Rig rig(argv[1], argv[0]);
    rdmadev::interop::rig = &rig;
    return RUN_ALL_TESTS();
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}

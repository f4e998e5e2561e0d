// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "api/checks.hpp"
#include "provider/provider.hpp"
#include "support/host.hpp"
#include "support/pools.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace rdmadev::test {

using provider::like_iwarp;
using provider::like_mlx5;
using provider::never_flushing;
using provider::Profile;

inline constexpr Remote kRemote{0x7000'0000'1000, 0x5566};

/// The stand-in. As it dies it fails the test for each misuse, and for each of its objects, each
/// descriptor and each block of DPDK's heap that was not given back. LeakSanitizer has the rest.
class Nic : public provider::Provider {
public:
    explicit Nic(const std::vector<Profile> &profiles);
    ~Nic();

private:
    size_t descriptors_;
    size_t heap_blocks_;
};

/// An open device of the stand-in with a worker, a domain and a registered pool.
class Rig {
public:
    explicit Rig(const Profile &profile, const char *spec = "verbs");
    ~Rig();

    /// Takes a QP to RTS, and returns the provider's side of it.
    provider::Qp &start(Side &side);
    [[nodiscard]] provider::Qp &behind(const Side &side) const { return nic.qp(side.qp.num()); }
    [[nodiscard]] rte_mbuf *mbuf(uint16_t length = 8) const;
    /// Has the driver read its events now, not within a millisecond.
    void read_events();
    /// Polls until the QP is drained, and returns its sends' completions and then its receives'.
    std::vector<rdmadev_wc> collect(Side &side) const;

    Nic nic;
    GuardedPool pool{256, 64};
    Device device;
    Host host;
    PoolRegistration registration;
};

/// Takes a QP to RTS by hand.
void connect_to_itself(Side &side);

/// Posts requests in one call, and returns how many were accepted.
uint32_t post(Side &side, const std::vector<Request> &requests);

/// Signalled WRITEs whose ids count up.
std::vector<Request> writes(const Side &side, size_t count, uint64_t first_id = 0);

/// For tests that run over several profiles.
class OnProfile : public testing::TestWithParam<Profile> {
protected:
    Rig rig{GetParam()};
    Nic &nic = rig.nic;
    Host &host = rig.host;
};

namespace provider {

/// With testing::PrintToStringParamName(), this names the tests.
inline void PrintTo(const Profile &profile, std::ostream *out)
{
    *out << profile.name;
}

} // namespace provider
} // namespace rdmadev::test

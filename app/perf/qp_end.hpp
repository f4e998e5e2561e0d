// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "end.hpp"
#include "qp_traffic.hpp"

namespace rdmadev::perf {

/// An end whose lanes are QPs. Bare's has none.
class QpEnd final : public End, private CmHandler {
public:
    QpEnd(Station &station, Crew &crew, const Case &c, Role role, uint32_t mtu);
    ~QpEnd() override { end_traffic(); }

    [[nodiscard]] message::Directions directions() const override;
    void meet(const rdmadev_address &peer, const message::Directions &directions) override;
    bool connect_more(uint64_t token) override;
    void accept(const rdmadev_cm_event &request, const message::Lane &lane) override;
    void check_sends() override;

private:
    std::unique_ptr<Traffic> make_traffic(unsigned index) override;
    void begin_round(uint32_t messages) override;
    void check_round() const override;
    void take_back(Ending &ending) override;
    void on_event(const rdmadev_cm_event &event, uint32_t lane) override;

    void add_share(unsigned index);
    Link &create_qp(uint32_t lane);
    template <class Act> void for_round(Act act) const;

    const Case &case_ = settings();
    uint32_t mtu_;
    rdmadev_conn_param conn_;
    std::optional<Credits> credits_;
    rdmadev_address peer_{};
    RemoteBuffers remote_;
    std::vector<Share> shares_;
    std::vector<Link> links_;
    uint32_t begun_ = 0;
    uint32_t established_ = 0;
    /// What make_traffic() gave.
    std::vector<QpTraffic *> parts_;
    /// The places, on each QP, of this round's messages.
    uint64_t round_begin_ = 0;
    uint64_t round_end_ = 0;
};

} // namespace rdmadev::perf

// SPDX-License-Identifier: BSD-3-Clause
#include "open.hpp"

#include "device.hpp"
#include "ethdev_port.hpp"
#include "roce_worker.hpp"

namespace rdmadev::roce {
namespace {

rdmadev_device_info describe_device(const Config &config, const Port::Properties &port)
{
    rdmadev_device_info info{.driver = "roce",
                             .gid = config.self.ip.gid(),
                             .port_id = port.id,
                             .service_engine = config.service_engine,
                             .capabilities = RDMADEV_CAP_LOSS_INJECTION | RDMADEV_CAP_CAPTURE |
                                             (config.service_engine ? 0U : RDMADEV_CAP_FEED),
                             .mtu = config.mtu,
                             .max_workers = config.max_workers,
                             .max_qps = config.max_qps(),
                             .loops_through_port = config.loop_through_port,
                             .name = port.name.data()};
    info.capabilities |= config.offers_selective_recovery ? +RDMADEV_CAP_SELECTIVE_RECOVERY : 0U;
    std::ranges::copy(config.self.mac.addr_bytes, std::begin(info.mac));
    return info;
}

class Device final : public soft::Device {
public:
    Device(const Config &config, std::unique_ptr<Port> port)
        : soft::Device(describe_device(config, port->properties())), config_(config),
          switchboard_(config.max_workers, keys().grace()), port_(std::move(port))
    {
        if (!config.self.ip.is_ipv4()) {
            port_->accept_multicast();
        }
        if (const uint16_t vlan = config.self.vlan.value_or(0); vlan != 0) {
            port_->accept_vlan(vlan);
        }
        port_->watch_link([this](bool up) { report_link(up); });
    }

    std::unique_ptr<core::Worker> create_worker(const rdmadev_worker_attr &attr) override
    {
        return soft::place<Worker>(port_->memory(attr.socket_id), 0, *this, config_, *port_,
                                   switchboard_, capture_, attr);
    }

    core::Recorder &recorder() noexcept override { return capture_; }

private:
    Config config_;
    Switchboard switchboard_;
    Capture capture_{*this};
    std::unique_ptr<Port> port_;
};

void check_keys(const core::Options &options)
{
    options.allow_only({"port", "ip", "gateway", "neighbour", "neighbor", "vlan", "priority",
                        "dscp", "mtu", "workers", "engine", "ip_shared", "tick_us", "window",
                        "loopback", "recovery", "congestion"});
}

std::unique_ptr<core::Device> make_device(std::unique_ptr<Port> port, const core::Options &options)
{
    const Config config{options, port->properties()};
    return std::make_unique<Device>(config, std::move(port));
}

} // namespace

std::unique_ptr<core::Device> open(const core::Options &options)
{
    check_keys(options);
    const auto port = options.text("port");
    if (!port) {
        core::fail(EINVAL, "a roce device needs a port's id or name, as in port=0");
    }
    return make_device(find_ethdev_port(*port), options);
}

rdmadev_device *open_on(std::unique_ptr<Port> port, std::string_view options)
{
    const core::Options parsed{options};
    check_keys(parsed);
    return make_device(std::move(port), parsed).release();
}

std::chrono::nanoseconds next_deadline(const rdmadev_worker *worker)
{
    return static_cast<const Worker *>(worker)->deadline();
}

} // namespace rdmadev::roce

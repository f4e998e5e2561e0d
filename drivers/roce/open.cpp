// SPDX-License-Identifier: BSD-3-Clause
#include "open.hpp"

#include "device.hpp"
#include "ethdev_port.hpp"
#include "roce_worker.hpp"

namespace rdmadev::roce {
namespace {

rdmadev_device_info describe_device(const Config &config, int port_id)
{
    rdmadev_device_info info{.driver = "roce",
                             .gid = config.gid,
                             .port_id = port_id,
                             .service_engine = config.service_engine,
                             .mtu = config.mtu,
                             .max_workers = 1,
                             .max_qps = QpTable::kMaxQps,
                             .max_rd_atomic = 255};
    std::ranges::copy(config.self.mac.addr_bytes, std::begin(info.mac));
    return info;
}

class Device final : public soft::Device {
public:
    Device(const Config &config, std::unique_ptr<Port> port)
        : soft::Device(describe_device(config, port->properties().id)), config_(config),
          port_(std::move(port))
    {}

    std::unique_ptr<core::Worker> create_worker(const rdmadev_worker_attr &attr) override
    {
        return std::unique_ptr<core::Worker>{new (port_->memory(attr.socket_id))
                                                 Worker(*this, keys(), config_, *port_, attr)};
    }

private:
    Config config_;
    std::unique_ptr<Port> port_;
};

std::unique_ptr<core::Device> make_device(std::unique_ptr<Port> port, const core::Options &options)
{
    const Config config{options, port->properties()};
    return std::make_unique<Device>(config, std::move(port));
}

} // namespace

std::unique_ptr<core::Device> open(const core::Options &options)
{
    options.allow_only({"port", "ip", "mtu", "engine", "window", "loopback"});
    const auto port = options.text("port");
    if (!port) {
        core::fail(EINVAL, "a roce device needs a port's id or name, as in port=0");
    }
    return make_device(find_ethdev_port(*port), options);
}

rdmadev_device *open_on(std::unique_ptr<Port> port, std::string_view options)
{
    return make_device(std::move(port), core::Options{options}).release();
}

std::chrono::nanoseconds next_deadline(const rdmadev_worker *worker)
{
    return static_cast<const Worker *>(worker)->deadline();
}

} // namespace rdmadev::roce

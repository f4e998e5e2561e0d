// SPDX-License-Identifier: BSD-3-Clause
#include "open.hpp"

#include "device.hpp"
#include "shm_worker.hpp"

namespace rdmadev::shm {
namespace {

rdmadev_device_info describe_device(const core::Options &options)
{
    options.allow_only({"ip", "engine", "workers", "peers"});
    const auto address =
        core::IpAddress::parse_without_prefix(options.text("ip").value_or("127.0.0.1"));
    address.require_unicast();
    return {.driver = "shm",
            .gid = address.gid(),
            .port_id = -1,
            .service_engine = soft::wants_service_engine(options),
            .capabilities = RDMADEV_CAP_MAPPED_MEMORY,
            .mtu = core::kLargestMtu,
            .max_workers = soft::wanted_workers(options),
            .max_qps = Worker::kMaxQps,
            .name = "shm"};
}

class Device final : public soft::Device {
public:
    explicit Device(const core::Options &options)
        : soft::Device(describe_device(options)),
          remote_peers_(options.chooses("peers", "local", "remote"))
    {}

    std::unique_ptr<core::Worker> create_worker(const rdmadev_worker_attr & /*attr*/) override
    {
        return soft::place<Worker>(*std::pmr::new_delete_resource(), 0, *this, exports_,
                                   remote_peers_);
    }

    std::unique_ptr<soft::Export> export_region(const core::Mr &region, uint32_t access) override
    {
        return exports_.add(region, access);
    }

    [[nodiscard]] std::span<const std::string_view> kept_counters() const noexcept override
    {
        // The rest are of packets and ports.
        static constexpr auto kKept =
            std::to_array<std::string_view>({"send_requests",
                                             "recv_requests",
                                             "doorbells",
                                             "rx_write_requests",
                                             "rx_read_requests",
                                             "rx_atomic_requests",
                                             "out_of_buffer",
                                             "rx_discarded",
                                             "rnr_nak_retry_err",
                                             "local_ack_timeout_err",
                                             "req_cqe_error",
                                             "resp_cqe_error",
                                             "cq_full_waits",
                                             "req_cqe_flush_error",
                                             "req_remote_access_errors",
                                             "req_remote_invalid_request",
                                             "req_transport_retries_exceeded",
                                             "req_rnr_retries_exceeded",
                                             "resp_cqe_flush_error",
                                             "resp_local_length_error",
                                             "resp_remote_access_errors",
                                             "rx_malformed",
                                             "rx_no_qp",
                                             "mapped_requests",
                                             "peers_lost",
                                             "tx_unreachable",
                                             "cm_tx_messages",
                                             "cm_rx_messages",
                                             "cm_retries",
                                             "cm_duplicates",
                                             "cm_rx_dropped",
                                             "cm_stale_connections"});
        return kKept;
    }

private:
    Exports exports_;
    bool remote_peers_;
};

} // namespace

std::unique_ptr<core::Device> open(const core::Options &options)
{
    return std::make_unique<Device>(options);
}

} // namespace rdmadev::shm

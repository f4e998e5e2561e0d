// SPDX-License-Identifier: BSD-3-Clause
#include "memory.hpp"

#include "nic_qp.hpp"

namespace rdmadev::verbs {

static_assert(RDMADEV_ACCESS_LOCAL_WRITE == unsigned{IBV_ACCESS_LOCAL_WRITE} &&
              RDMADEV_ACCESS_MW_BIND == unsigned{IBV_ACCESS_MW_BIND});

namespace {

/// Leaves out the rights that mean nothing on the device, which some providers refuse.
unsigned provider_access(const core::Device &device, uint32_t access) noexcept
{
    if (!device.has(RDMADEV_CAP_ATOMIC)) {
        access &= ~RDMADEV_ACCESS_REMOTE_ATOMIC;
    }
    if (!device.has(RDMADEV_CAP_MW_TYPE_1) && !device.has(RDMADEV_CAP_MW_TYPE_2)) {
        access &= ~RDMADEV_ACCESS_MW_BIND;
    }
    return access;
}

} // namespace

Domain::Domain(Device &device)
    : core::Pd(device), pd_(made(ibv_alloc_pd(device.port().context()), "ibv_alloc_pd"))
{}

std::unique_ptr<core::Mr> Domain::register_range(const core::AddressRange &range, uint32_t access,
                                                 std::unique_ptr<const core::Exposable> exposable)
{
    ibv_mr *mr = ibv_reg_mr_iova2(get(), core::bytes_at(range.start), range.length, range.start,
                                  provider_access(device(), access));
    if (mr == nullptr && errno == EFAULT) {
        core::fail(EFAULT, "{} bytes at {:#x} are not all mapped{}", range.length, range.start,
                   (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0 ? " and writable" : "");
    }
    return std::make_unique<Region>(*this, range, access, made(mr, "ibv_reg_mr"),
                                    std::move(exposable));
}

std::unique_ptr<core::Mr> Domain::register_dmabuf(int fd, uint64_t offset,
                                                  const core::AddressRange &range, uint32_t access)
{
    if (!device().has(RDMADEV_CAP_DMABUF)) {
        return core::Pd::register_dmabuf(fd, offset, range, access);
    }
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the provider reads it likewise.
    const char *const scatter = std::getenv("MLX5_SCATTER_TO_CQE");
    if (static_cast<Device &>(device()).quirks().scatters_by_cpu &&
        (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0 &&
        (scatter == nullptr || std::string_view{scatter} != "0")) {
        core::fail(ENOTSUP, "this NIC's library would copy short messages into the dma-buf with "
                            "the CPU; start the program with MLX5_SCATTER_TO_CQE=0");
    }
    ibv_mr *mr = ibv_reg_dmabuf_mr(get(), offset, range.length, range.start, fd,
                                   static_cast<int>(provider_access(device(), access)));
    return std::make_unique<Region>(*this, range, access, made(mr, "ibv_reg_dmabuf_mr"), nullptr);
}

Region::Region(Domain &domain, const core::AddressRange &range, uint32_t access, Owned<ibv_mr> mr,
               std::unique_ptr<const core::Exposable> exposable) noexcept
    : core::Mr(domain, range), mr_(std::move(mr)), exposable_(std::move(exposable)), access_(access)
{
    set_keys({mr_->lkey, mr_->rkey});
}

void Region::revoke()
{
    if (mr_) {
        const int result = ibv_dereg_mr(mr_.get());
        const int code = error_code(result);
        // The kernel has destroyed all that a removed device had, and fails every call.
        if (result != 0 && !nic().dispatcher().device_is_gone()) {
            fail_call(code, "ibv_dereg_mr");
        }
        std::ignore = mr_.release();
    }
}

bool Region::may_show(const core::AddressRange &part, uint32_t access) const noexcept
{
    return mr_ && (access_ & RDMADEV_ACCESS_MW_BIND) != 0 &&
           ((access & core::kRemoteChange) == 0 || (access_ & RDMADEV_ACCESS_LOCAL_WRITE) != 0) &&
           range().contains(part.start, part.length) &&
           (!exposable_ || (exposable_->contains(part) && !nic().quirks().unbounded_windows));
}

void Region::release(Region *region) noexcept
{
    if (region != nullptr) {
        region->binds_.fetch_sub(1, std::memory_order_release);
    }
}

Window::Window(Worker &worker, core::Pd &pd, rdmadev_mw_type type)
    : core::Bindable(worker, pd),
      mw_(made(ibv_alloc_mw(provider_pd(pd), static_cast<ibv_mw_type>(type)), "ibv_alloc_mw")),
      key_(mw_->rkey)
{
    worker.windows().emplace(index_of(key_), this);
}

Window::~Window()
{
    give_up();
    Region::release(region_);
}

void Window::note_change(uint32_t key, Region *region, QueuePair &qp) noexcept
{
    key_in_effect_ = key;
    Region::release(std::exchange(region_, region));
    bound_.unlink();
    if (region != nullptr && mw_->type == IBV_MW_TYPE_2) {
        qp.bound_windows().push_back(bound_);
    }
}

void Window::give_up() noexcept
{
    if (mw_) {
        static_cast<Worker &>(worker()).windows().erase(index_of(key_));
        bound_.unlink();
        mw_.reset();
    }
}

} // namespace rdmadev::verbs

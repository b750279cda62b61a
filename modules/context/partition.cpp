#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;

namespace ferrocu {

using namespace detail;

namespace {

using Part = std::vector<CUdevResource>;

/// Assigns groups to each size in turn, with the rest of the split as a last resort. Empty if that
/// is too few.
std::vector<Part> assign_groups(const SmSplit& split, std::span<const unsigned> sizes) {
    Part available = split.groups;
    // From 13.1 the rest, which lacks the groups' alignment, cannot be merged with them.
    if (split.rest.sm.smCount != 0 && driver::version().value_or(0) < 13010) {
        available.push_back(split.rest);
    }
    std::vector<Part> parts;
    auto next = available.begin();
    for (const unsigned size : sizes) {
        Part& part = parts.emplace_back();
        for (unsigned held = 0; held < size; held += part.back().sm.smCount) {
            if (next == available.end()) {
                return {};
            }
            part.push_back(*next++);
        }
    }
    return parts;
}

Result<std::vector<Context>> open_parts(const Device& device, std::vector<Part> parts) {
    std::vector<Context> contexts;
    contexts.reserve(parts.size());
    for (Part& part : parts) {
        contexts.push_back(FERROCU_TRY(make_partition(device, part)));
    }
    return contexts;
}

/// Splits one part at a time off what the last one left, and so merges nothing. Empty if the SMs
/// run out.
Result<std::vector<Context>> split_in_turn(const Device& device, SmSupply supply,
                                           std::span<const unsigned> sizes) {
    std::vector<Part> parts;
    // The driver splits a remainder only once it has become a context.
    std::vector<Context> remainders;
    for (const unsigned size : sizes) {
        SmSplit split = FERROCU_TRY(supply.split_off(size));
        if (split.groups.empty()) {
            return std::vector<Context>();
        }
        parts.push_back(split.groups);
        if (parts.size() < sizes.size()) {
            if (split.rest.sm.smCount < sizes[parts.size()]) {
                return std::vector<Context>();
            }
            remainders.push_back(FERROCU_TRY(make_partition(device, std::span(&split.rest, 1))));
            supply = FERROCU_TRY(supply.within(remainders.back()));
        }
    }
    return open_parts(device, std::move(parts));
}

Result<std::vector<Context>> divide(const Device& device, std::span<const unsigned> wanted) {
    const auto supply = FERROCU_TRY(SmSupply::of(device));
    const unsigned total = device.properties().sm_count;
    std::vector<unsigned> sizes;
    for (const unsigned count : wanted) {
        if (count == 0 || count > total) {
            return fail(ErrorKind::invalid_argument, "",
                        concat("a part needs between 1 and ", total, " SMs"));
        }
        sizes.push_back(supply.round(count));
    }
    // Large groups can use SMs that small ones leave over: an H100 has 15 of 8, but 2 of 64.
    if (std::equal(sizes.begin() + 1, sizes.end(), sizes.begin())) {
        const auto split = FERROCU_TRY(supply.split(sizes.front()));
        if (split.groups.size() >= sizes.size()) {
            return open_parts(device, assign_groups(split, sizes));
        }
    }
    if (SmSupply::can_merge()) {
        auto parts = assign_groups(FERROCU_TRY(supply.split_finely()), sizes);
        if (!parts.empty()) {
            return open_parts(device, std::move(parts));
        }
    }
    auto contexts = FERROCU_TRY(split_in_turn(device, supply, sizes));
    if (contexts.empty()) {
        return fail(
            ErrorKind::invalid_argument, "",
            concat("its ", total, " SMs are too few, in parts of at least ", supply.round(1)));
    }
    return contexts;
}

} // namespace

Result<SmSupply> detail::SmSupply::of(const Device& device) {
    FERROCU_TRY(driver::load());
    SmSupply supply;
    FERROCU_TRY(
        api().device_get_dev_resource(device.native(), &supply.all_, CU_DEV_RESOURCE_TYPE_SM));
#if CUDA_VERSION >= 13000
    supply.minimum_ = supply.all_.sm.minSmPartitionSize;
    supply.step_ = supply.all_.sm.smCoscheduledAlignment;
#endif
    // Older drivers do not say, so these come from NVIDIA's table.
    const int major = device.properties().compute_capability.major;
    if (supply.minimum_ == 0 || supply.step_ == 0) {
        supply.minimum_ = major >= 9 ? 8 : major == 8 ? 4 : 2;
        supply.step_ = major >= 9 ? 8 : 2;
    }
    return supply;
}

bool detail::SmSupply::can_merge() {
    return driver::version().value_or(0) >= 12060;
}

Result<SmSupply> detail::SmSupply::within(const Context& partition) const {
    SmSupply supply = *this;
    FERROCU_TRY(api().green_ctx_get_dev_resource(partition.native_partition(), &supply.all_,
                                                 CU_DEV_RESOURCE_TYPE_SM));
    return supply;
}

unsigned detail::SmSupply::round(unsigned wanted) const noexcept {
    return std::max(minimum_, wanted / step_ * step_);
}

Result<SmSplit> detail::SmSupply::split(unsigned size, unsigned flags) const {
    return split_into(std::max(1U, all_.sm.smCount / size), size, flags);
}

Result<SmSplit> detail::SmSupply::split_off(unsigned size) const {
    return split_into(1, size, 0);
}

Result<SmSplit> detail::SmSupply::split_into(unsigned count, unsigned size, unsigned flags) const {
    SmSplit result;
    result.groups.resize(count);
    FERROCU_TRY(api().dev_sm_resource_split_by_count(result.groups.data(), &count, &all_,
                                                     &result.rest, flags, size));
    result.groups.resize(count);
    return result;
}

Result<SmSplit> detail::SmSupply::split_finely() const {
    // Groups of 4 cannot make the 6 that 8.x allows. The flag gives groups of 2 at the price of
    // large clusters, which those GPUs do not have.
    if (step_ < minimum_) {
        if (auto fine = split(step_, CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING)) {
            return fine;
        }
    }
    return split(minimum_);
}

Result<Context> detail::make_partition(const Device& device, std::span<CUdevResource> groups) {
    CUdevResourceDesc description = nullptr;
    CUgreenCtx green = nullptr;
    CUcontext handle = nullptr;
    const auto primary = FERROCU_TRY(Context::primary(device));
    const RelaxedCaptureScope relaxed;
    FERROCU_TRY(api().dev_resource_generate_desc(&description, groups.data(),
                                                 gsl::narrow_cast<unsigned>(groups.size())));
    FERROCU_TRY(retry_when_full(
        [&] {
            return api().green_ctx_create(&green, description, device.native(),
                                          CU_GREEN_CTX_DEFAULT_STREAM);
        },
        &device));
    auto context =
        api().ctx_from_green_ctx(&handle, green).and_then([&] { return Context::borrow(handle); });
    if (context) {
        record_of(*context).is_owned = true;
    } else {
        call_with_retry(api().green_ctx_destroy, green);
    }
    return context;
}

Result<std::vector<Context>> Context::partition(const Device& device,
                                                std::span<const unsigned> sm_counts) {
    if (sm_counts.empty()) {
        return std::vector<Context>();
    }
    return divide(device, sm_counts).map_error([&](const CudaError& error) {
        std::string counts;
        for (const unsigned count : sm_counts) {
            counts += concat(counts.empty() ? "" : " + ", count);
        }
        return error.during(concat("take ", counts, " SMs of GPU ", device.ordinal()));
    });
}

Result<std::vector<Context>> Context::partition(const Device& device,
                                                std::initializer_list<unsigned> sm_counts) {
    return partition(device, std::span(sm_counts));
}

Result<Context> Context::partition(const Device& device, unsigned sm_count) {
    return FERROCU_TRY(partition(device, std::span(&sm_count, 1))).front();
}

} // namespace ferrocu

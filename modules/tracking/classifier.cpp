#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

struct LastHostAddress {
    std::uint64_t page = 0;
    unsigned pageable_in_a_row = 0;
};
thread_local LastHostAddress last_host;

} // namespace

Result<Location> locate(std::uint64_t address) {
    unsigned type = 0;
    unsigned managed = 0;
    CUdeviceptr start = 0;
    std::size_t size = 0;
    Location found;
    std::array attributes{
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, attributes.size()> values{&type, &managed,       &start,
                                                &size, &found.context, &found.ordinal};
    // The plural form, because the singular one fails on ordinary memory.
    FERROCU_TRY(
        api().pointer_get_attributes(attributes.size(), attributes.data(), values.data(), address));
    if (type != 0) {
        found.kind = managed != 0                 ? MemoryKind::managed
                     : type == CU_MEMORYTYPE_HOST ? MemoryKind::pinned
                                                  : MemoryKind::device;
        found.room = address - start < size ? start + size - address : 0;
    }
    return found;
}

const char* name_of(MemoryKind kind) noexcept {
    constexpr std::array names{"pageable", "pinned", "device", "managed"};
    return names[static_cast<std::size_t>(kind)];
}

std::optional<Location> Classifier::known(std::uint64_t address) const noexcept {
    const auto from = [&](const Answer& answer) -> std::optional<Location> {
        Location location = answer.location;
        const std::size_t offset = address - answer.address;
        if (offset != 0 && offset >= location.room) {
            return std::nullopt;
        }
        location.room -= offset;
        return location;
    };
    for (const Answer& answer : latest()) {
        if (const auto location = from(answer)) {
            return location;
        }
    }
    if (!older_) {
        return std::nullopt;
    }
    const auto after = older_->allocations.upper_bound(address);
    return after != older_->allocations.end() ? from(after->second) : std::nullopt;
}

Result<Location> Classifier::locate(std::uint64_t address) {
    if (const auto location = known(address)) {
        return *location;
    }
    const Location found = FERROCU_TRY(detail::locate(address));
    if (found.kind != MemoryKind::device) {
        last_host = {address / huge_page,
                     found.kind == MemoryKind::pageable ? last_host.pageable_in_a_row + 1 : 0};
    }
    Answer* oldest = &latest_[count_ % 2];
    if (count_++ >= 2) {
        if (!older_) {
            older_ = std::make_unique<Older>();
        }
        if (oldest->location.kind == MemoryKind::pageable) {
            older_->pageable_pages.insert(oldest->address / huge_page);
        } else {
            older_->allocations[oldest->address + oldest->location.room] = *oldest;
        }
    }
    std::construct_at(oldest, Answer{address, found});
    return found;
}

bool Classifier::is_near_pageable(std::uint64_t address) const noexcept {
    const auto is_near = [&](const Answer& answer) {
        return answer.location.kind == MemoryKind::pageable &&
               answer.address / huge_page == address / huge_page;
    };
    return std::any_of(latest().begin(), latest().end(), is_near) ||
           (older_ && older_->pageable_pages.contains(address / huge_page));
}

Result<bool> Classifier::is_device(std::uint64_t address) {
    return address / huge_page != last_host.page &&
           FERROCU_TRY(locate(address)).kind == MemoryKind::device;
}

bool Classifier::expects_pageable(std::uint64_t address) const noexcept {
    const auto location = known(address);
    return location ? location->kind == MemoryKind::pageable : last_host.pageable_in_a_row >= 2;
}

Result<> check_kernel_access(const ContextRecord& root, std::span<const Region> regions) {
    for (const Region& region : regions) {
        if (region.kind != MemoryKind::device || region.bytes == 0 ||
            (region.block != nullptr && region.block->owner->context->root == &root)) {
            continue;
        }
        const Location found = FERROCU_TRY(locate(region.address));
        if (found.kind != MemoryKind::device) {
            continue;
        }
        const auto refuse = [&](const std::string& cause) {
            return fail(ErrorKind::invalid_argument, "launch a kernel",
                        concat("the memory at ", format_address(region.address), cause,
                               " a stream of its own context"));
        };
        // Within one GPU, the driver calls another context's memory visible although it is not.
        if (found.ordinal == root.device.ordinal()) {
            if (found.context != nullptr && found.context != root.handle &&
                FERROCU_TRY(identify(found.context))->root != &root) {
                return refuse(" is in another context than the stream; use");
            }
            continue;
        }
        CUdeviceptr visible = 0;
        auto attribute = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
        void* value = &visible;
        FERROCU_TRY(api().pointer_get_attributes(1, &attribute, &value, region.address));
        if (visible == 0) {
            return refuse(concat(" is on GPU ", found.ordinal, " and the stream on GPU ",
                                 root.device.ordinal(), "; enable PeerAccess, or use"));
        }
    }
    return {};
}

Result<ContextRef> context_of(const Region& region, Classifier& classifier) {
    if (region.block != nullptr) {
        return region.block->owner->context;
    }
    FERROCU_TRY(driver::load());
    const Location found = FERROCU_TRY(classifier.locate(region.address));
    if (found.kind == MemoryKind::pageable) {
        return fail(ErrorKind::invalid_argument, "use " + format_address(region.address),
                    concat("it is not in ", name_of(region.kind), " memory"));
    }
    // Pool and mapped memory belong to a GPU and to no context.
    return found.context != nullptr ? FERROCU_TRY(identify(found.context))->open()
                                    : open_primary(FERROCU_TRY(Device::at(found.ordinal)));
}

} // namespace ferrocu::detail

#include "gpu/shapes.hpp"

#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.builtin;
import ferrocu.transfer.copy_queue;
import ferrocu.transfer.routes;

namespace ferrocu::detail {
namespace {

/// Starting a row misses the cache and often the TLB, which costs as much as copying this.
constexpr std::size_t row_effort = 256;
/// Below this effort, the driver's upload is over before packing and a launch would be.
constexpr std::size_t least_packed_effort = 256 * kib;
/// About as many misses as a core can have in flight.
constexpr std::size_t rows_ahead = 16;
/// About as many pages as a core's TLB can take in while the GPU answers.
constexpr std::size_t most_prefetched_rows = 256;
/// CU_DEVICE_ATTRIBUTE_MAX_PITCH, which is this on every GPU.
constexpr std::size_t widest_pitch = std::numeric_limits<int>::max();

std::size_t bytes_of(const Box& box) {
    return box.width * box.height * box.depth;
}

bool is_contiguous(const Box& box, const Box::Side& side) {
    return side.region.bytes == bytes_of(box);
}

/// Steps through the starts of a box's rows.
class Rows {
public:
    Rows(const Box::Side& side, std::size_t height, std::size_t row) noexcept
        : address(side.region.address + row / height * side.slice + row % height * side.pitch),
          pitch_(side.pitch), gap_(side.slice - height * side.pitch), height_(height),
          y_(row % height) {}

    void advance() noexcept {
        address += pitch_;
        if (++y_ == height_) {
            y_ = 0;
            address += gap_;
        }
    }

    [[nodiscard]] std::byte* data() const noexcept { return reinterpret_cast<std::byte*>(address); }

    std::uint64_t address;

private:
    std::size_t pitch_;
    std::size_t gap_;
    std::size_t height_;
    std::size_t y_;
};

Result<> enqueue_3d(CUstream stream, const Box& box) {
    CUDA_MEMCPY3D copy{};
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy.srcDevice = box.from.region.address;
    copy.srcPitch = box.from.pitch;
    copy.srcHeight = box.from.slice / box.from.pitch;
    copy.dstDevice = box.to.region.address;
    copy.dstPitch = box.to.pitch;
    copy.dstHeight = box.to.slice / box.to.pitch;
    copy.WidthInBytes = box.width;
    copy.Height = box.height;
    copy.Depth = box.depth;
    const RelaxedCaptureScope relaxed;
    return api().memcpy_3d_async(&copy, stream);
}

/// A box with one side on the host, as its rows laid end to end.
class PackedBox final : public StagedCopy {
public:
    PackedBox(Operation& operation, const Box& box, Direction way) noexcept
        : StagedCopy(way, bytes_of(box)), operation_(operation), box_(box),
          host_(way == Direction::up ? box.from : box.to),
          device_(way == Direction::up ? box.to : box.from) {
        effort += is_contiguous(box, host_) ? 0 : box.height * box.depth * row_effort;
    }

    void copy_on_host(std::size_t offset, const Window& window,
                      Stores stores) const noexcept override {
        if (is_contiguous(box_, host_)) {
            copy_bytes_on_host(reinterpret_cast<std::byte*>(host_.region.address) + offset,
                               window.host, window.bytes, stores);
            return;
        }
        Rows rows(host_, box_.height, offset / box_.width);
        Rows coming(host_, box_.height, offset / box_.width + rows_ahead);
        std::size_t column = offset % box_.width;
        for (std::size_t done = 0; done < window.bytes; rows.advance(), coming.advance()) {
            const std::size_t length = std::min(box_.width - column, window.bytes - done);
            __builtin_prefetch(coming.data());
            copy_piece_on_host(rows.data() + std::exchange(column, 0), window.host + done, length,
                               stores);
            done += length;
        }
        fence_stores();
    }

    Result<> enqueue_on_gpu(std::size_t offset, const Window& window) const override {
        const std::uint64_t start = device_.region.address;
        if (is_contiguous(box_, device_)) {
            return enqueue_memcpy(direction, operation_.stream, window, start + offset);
        }
        if (!is_in_reach(operation_, device_.region)) {
            return enqueue_without_kernel(offset, window);
        }
        return launch_copy(operation_, gpu::BoxWindow{window.device, offset, window.bytes, start,
                                                      box_.width, box_.height, device_.pitch,
                                                      device_.slice, direction == Direction::up});
    }

    void prefetch() const noexcept override {
        Rows rows(host_, box_.height, 0);
        for (std::size_t left = std::min(box_.height * box_.depth, most_prefetched_rows); left > 0;
             --left, rows.advance()) {
            __builtin_prefetch(rows.data());
            __builtin_prefetch(rows.data() + box_.width - 1);
        }
    }

    [[nodiscard]] Result<bool> can_enqueue() const {
        const Region& region = device_.region;
        if (is_in_reach(operation_, region) ||
            (is_contiguous(box_, device_) && region.block != nullptr)) {
            return true;
        }
        // The driver refuses a bad range before it moves a byte; run by run it would not.
        const Location found = FERROCU_TRY(operation_.classifier.locate(region.address));
        return found.kind == MemoryKind::device && found.room >= region.bytes &&
               device_.pitch <= widest_pitch;
    }

private:
    /// The largest part from there that is one of the driver's copies: a piece of a row, whole rows
    /// of a slice, or whole slices.
    [[nodiscard]] Box largest_part(std::size_t offset, std::byte* ring, std::size_t most) const {
        const std::size_t row = offset / box_.width;
        const std::size_t column = offset % box_.width;
        const std::size_t rows = column == 0 ? most / box_.width : 0;
        Box part;
        part.width = std::min(box_.width - column, most);
        part.height = std::clamp<std::size_t>(rows, 1, box_.height - row % box_.height);
        part.depth = part.height == box_.height ? std::max<std::size_t>(rows / box_.height, 1) : 1;
        part.from = {
            {reinterpret_cast<std::uintptr_t>(ring)}, part.width, part.width * part.height};
        part.to = {
            {Rows(device_, box_.height, row).address + column}, device_.pitch, device_.slice};
        if (direction == Direction::down) {
            std::swap(part.from, part.to);
        }
        return part;
    }

    Result<> enqueue_without_kernel(std::size_t offset, const Window& window) const {
        for (std::size_t done = 0; done < window.bytes;) {
            const Box part = largest_part(offset + done, window.host + done, window.bytes - done);
            if (auto queued = enqueue_3d(operation_.stream, part); !queued) {
                // The ring does not know of a part of a run.
                return done != 0 ? synchronize_after(operation_.stream, std::move(queued)) : queued;
            }
            done += bytes_of(part);
        }
        return {};
    }

    Operation& operation_;
    const Box& box_;
    const Box::Side& host_;
    const Box::Side& device_;
};

Result<> by_rows(Operation& operation, const Box& box) {
    Rows from(box.from, box.height, 0);
    Rows to(box.to, box.height, 0);
    const auto row_of = [&](const Region& region, const Rows& rows) {
        return region.part(rows.address - region.address, box.width);
    };
    for (std::size_t row = 0; row < box.height * box.depth; ++row, from.advance(), to.advance()) {
        FERROCU_TRY(route(operation, row_of(box.from.region, from), row_of(box.to.region, to)));
    }
    return {};
}

Result<> by_driver(Operation& operation, const Box& box) {
    if (std::max(box.from.pitch, box.to.pitch) > widest_pitch ||
        FERROCU_TRY(is_between_gpus(operation, box.from.region, box.to.region))) {
        return by_rows(operation, box);
    }
    return enqueue_3d(operation.stream, box);
}

Result<> with_host_range(Operation& operation, const Box& box, Direction way) {
    const Region& host = (way == Direction::up ? box.from : box.to).region;
    const bool is_captured = FERROCU_TRY(check_host_rule(operation));
    const PackedBox copy(operation, box, way);
    if (way == Direction::up && copy.effort < least_packed_effort && !is_captured) {
        // The driver would take a cache miss on each row in turn.
        copy.prefetch();
        FERROCU_TRY(refuse_device_memory(operation, host));
        if (FERROCU_TRY(after_short_upload(operation, host, by_driver(operation, box)))) {
            return {};
        }
    }
    const Location found = FERROCU_TRY(operation.classifier.locate(host.address));
    if (found.kind == MemoryKind::device) {
        return fail(device_as_host());
    }
    const bool is_pageable = found.kind == MemoryKind::pageable;
    // cuMemcpy classifies a range by its first byte, and refuses one that outruns a registration.
    const bool is_partly_pinned = !is_pageable && found.room < host.bytes;
    if (!is_captured && (is_partly_pinned || is_pageable) && FERROCU_TRY(copy.can_enqueue())) {
        // Earlier work may be writing the source: through its pinned part, or from a callback.
        if (way == Direction::up && (is_partly_pinned || operation.is_blocking)) {
            FERROCU_TRY(synchronize_after(operation.stream, {}));
        }
        if (FERROCU_TRY(stage(operation, copy))) {
            return {};
        }
    }
    if (is_partly_pinned) {
        return by_rows(operation, box);
    }
    operation.uses_host_range |=
        !is_pageable || way == Direction::down || operation.root.reads_pageable_memory;
    FERROCU_TRY(by_driver(operation, box));
    return is_pageable ? finish_with_pageable(operation) : Result<>();
}

} // namespace

Result<> route(Operation& operation, const Box& box) {
    const MemoryKind from = box.from.region.kind;
    const MemoryKind to = box.to.region.kind;
    if (is_contiguous(box, box.from) && is_contiguous(box, box.to)) {
        return route(operation, box.from.region, box.to.region);
    }
    FERROCU_TRY(wait_for_queued(box.from.region, box.to.region));
    if (is_left_to_driver(operation, box.from.region, box.to.region)) {
        return by_driver(operation, box);
    }
    if (from != MemoryKind::pinned && to != MemoryKind::pinned) {
        return with_host_range(operation, box,
                               from == MemoryKind::pageable ? Direction::up : Direction::down);
    }
    FERROCU_TRY(check_host_rule(operation));
    if (!FERROCU_TRY(prepare_host_copy(operation, box.from.region, box.to.region))) {
        return by_driver(operation, box);
    }
    Rows source(box.from, box.height, 0);
    Rows target(box.to, box.height, 0);
    for (std::size_t row = box.height * box.depth; row > 0;
         --row, source.advance(), target.advance()) {
        std::memcpy(target.data(), source.data(), box.width);
    }
    return {};
}

} // namespace ferrocu::detail

module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.transfer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;
import :cargo;
import :ring;
import :staging;

extern "C++" namespace ferrocu::detail {
namespace {

/// Contiguous bytes on the host, and on the GPU.
class Stretch final : public Cargo {
public:
    Stretch(Direction way, std::uint64_t host, const Region& device, CUstream stream) noexcept
        : Cargo(way, device.bytes), host_(reinterpret_cast<std::byte*>(host)),
          device_(device.address), is_tracked_(device.block != nullptr), stream_(stream) {}

    void handle(std::size_t offset, const Window& window, Stores stores) const noexcept override {
        copy_across(host_ + offset, window.host, window.bytes, stores);
    }

    Result<> ship(std::size_t offset, const Window& window) const override {
        return ship_across(stream_, window, device_ + offset);
    }

    void warm() const noexcept override {
        for (std::size_t at = 0; at < std::min(bytes, most_warmed); at += 64) {
            __builtin_prefetch(host_ + at, 1);
        }
    }

    Result<bool> is_fit() const override {
        if (FERROCU_TRY(locate(reinterpret_cast<std::uintptr_t>(host_))).kind !=
            MemoryKind::pageable) {
            return false;
        }
        // The driver refuses a bad range before it moves a byte; run by run it would not.
        const bool is_one_run = direction == Direction::down && bytes < least_shared_effort;
        return is_tracked_ || is_one_run || FERROCU_TRY(locate(device_)).room >= bytes;
    }

    /// The plain driver call.
    [[nodiscard]] Result<> ship_directly() const { return ship(0, {host_, 0, bytes}); }

    [[nodiscard]] Result<> upload_blocking() const {
        return api().memcpy_htod(device_, host_, bytes);
    }

private:
    std::byte* host_;
    std::uint64_t device_;
    bool is_tracked_;
    CUstream stream_;
};

/// While the driver waits for a stream with pageable data in hand, it holds up pageable copies on
/// every other stream. So whatever might wait is staged, even where one thread is no faster.
Result<bool> try_staging(const Lane& lane, const Stretch& stretch, HostRule rule) {
    const bool is_upload = stretch.direction == Direction::up;
    if (FERROCU_TRY(staging_threads()) == 0 || lane.root.reads_pageable_memory ||
        (is_upload && stretch.bytes <= largest_inline_upload) ||
        (rule == HostRule::driver && FERROCU_TRY(check_host_rule(lane, rule)))) {
        return false;
    }
    // The driver's blocking upload reads its source only after the stream's earlier work.
    if (is_upload && lane.is_blocking) {
        FERROCU_TRY(finish(lane.stream, {}));
    }
    return stage(lane, stretch);
}

/// Says whether the host's bytes may still be in use.
Result<bool> move_pageable(const Lane& lane, const Stretch& stretch, HostRule rule) {
    if (FERROCU_TRY(try_staging(lane, stretch, rule))) {
        return false;
    }
    const bool is_upload = stretch.direction == Direction::up;
    const Relaxed relaxed;
    FERROCU_TRY(is_upload && lane.is_blocking ? stretch.upload_blocking()
                                              : stretch.ship_directly());
    return !is_upload || lane.root.reads_pageable_memory;
}

/// False means that the driver will not take the range whole.
Result<bool> upload_inline(const Lane& lane, const Region& host, const Region& device,
                           HostRule rule) {
    FERROCU_TRY(staging_threads());
    if (rule == HostRule::finished) {
        FERROCU_TRY(refuse_device_memory(host));
    }
    std::optional<Relaxed> relaxed;
    if (rule == HostRule::finished || lane.is_blocking) {
        relaxed.emplace();
    }
    const auto* data = reinterpret_cast<const void*>(host.address);
    const CUresult code = lane.is_blocking ? api().memcpy_htod.raw(device.address, data, host.bytes)
                                           : api().memcpy_htod_async.raw(device.address, data,
                                                                         host.bytes, lane.stream);
    if (code != CUDA_SUCCESS) {
        return code == CUDA_ERROR_INVALID_VALUE ? Result<bool>(false) : fail(code, "copy");
    }
    FERROCU_TRY(settle_upload(lane, host, rule));
    return true;
}

Result<> move_plain(const Lane& lane, Direction direction, const Region& host, const Region& device,
                    HostRule rule) {
    if (direction == Direction::up && host.bytes <= largest_inline_upload &&
        FERROCU_TRY(upload_inline(lane, host, device, rule))) {
        return {};
    }
    // Asking what the memory is takes a twentieth of a short copy's time, and a sixth after a
    // sleep. So a thread whose last two ranges were pageable starts as if this one is, and asks
    // meanwhile.
    thread_local unsigned pageable_in_a_row = 0;
    if (pageable_in_a_row >= 2 &&
        FERROCU_TRY(
            try_staging(lane, Stretch(direction, host.address, device, lane.stream), rule))) {
        return {};
    }
    bool is_in_use = false;
    Result<> result;
    // The driver judges a range by its first byte, and refuses one that leaves a registration.
    for (std::size_t done = 0; result && done < host.bytes;) {
        const auto found = locate(host.address + done);
        if (!found || (found->kind == MemoryKind::device && rule == HostRule::finished)) {
            result = fail(found ? device_as_host() : found.error());
            break;
        }
        const std::size_t rest = host.bytes - done;
        const std::size_t length = found->room != 0 ? std::min(found->room, rest) : rest;
        const Stretch stretch(direction, host.address + done, device.part(done, length),
                              lane.stream);
        if (found->kind == MemoryKind::pageable) {
            ++pageable_in_a_row;
            result = move_pageable(lane, stretch, rule).map([&](bool still_used) {
                is_in_use |= still_used;
            });
        } else {
            pageable_in_a_row = 0;
            result = stretch.ship_directly();
            is_in_use = true;
        }
        done += length;
    }
    return is_in_use ? release_host(lane, rule, std::move(result)) : result;
}

const Identity& root_of(const Region& tracked) noexcept {
    return *tracked.block->owner->core->identity().root;
}

Result<> copy_on_devices(const Lane& lane, const Region& from, const Region& to) {
    // Pool memory belongs to no context, so the plain call cannot tell how to reach a peer's.
    if (is_between_gpus(from, to) && !FERROCU_TRY(is_capturing(lane.stream))) {
        return api().memcpy_peer_async(to.address, root_of(to).handle, from.address,
                                       root_of(from).handle, to.bytes, lane.stream);
    }
    return api().memcpy_dtod_async(to.address, from.address, to.bytes, lane.stream);
}

} // namespace

Result<> check_pair(const Region& from, const Region& to, std::size_t element_size) {
    // First, because a span that has expired may well overlap the buffer that took its place.
    FERROCU_TRY(check_alive(std::array{from, to}));
    if (from.bytes != to.bytes) {
        return fail(ErrorKind::invalid_argument, "copy",
                    concat("the source has ", from.bytes / element_size,
                           " elements and the destination has ", to.bytes / element_size));
    }
    if (from.address < to.address + to.bytes && to.address < from.address + from.bytes) {
        return fail(ErrorKind::invalid_argument, "copy", "the source and the destination overlap");
    }
    return {};
}

Result<bool> check_host_rule(const Lane& lane, HostRule rule) {
    const bool is_captured = !lane.is_blocking && FERROCU_TRY(is_capturing(lane.stream));
    if (is_captured && rule == HostRule::finished) [[unlikely]] {
        return fail(
            ErrorKind::capture, "copy",
            "a graph would use a plain host range after the call returns; use a pinned buffer");
    }
    return is_captured;
}

Result<> refuse_device_memory(const Region& host) {
    // Asking takes 4% of a small upload's time, and a GPU's addresses come in whole huge pages.
    thread_local std::uint64_t known_host_page = 0;
    if (const std::uint64_t page = host.address / huge_page; page != known_host_page) {
        if (FERROCU_TRY(locate(host.address)).kind == MemoryKind::device) {
            return fail(device_as_host());
        }
        known_host_page = page;
    }
    return {};
}

Result<> settle_upload(const Lane& lane, const Region& host, HostRule rule) {
    if (rule == HostRule::driver) {
        return {};
    }
    const auto found = locate(host.address);
    if (found && found->kind == MemoryKind::pageable && !lane.root.reads_pageable_memory) {
        return {};
    }
    return finish(lane.stream,
                  found && found->kind == MemoryKind::device ? fail(device_as_host()) : Result<>());
}

Result<> release_host(const Lane& lane, HostRule rule, Result<> work) {
    return rule == HostRule::finished || lane.is_blocking ? finish(lane.stream, std::move(work))
                                                          : work;
}

bool is_between_gpus(const Region& from, const Region& to) noexcept {
    return from.kind == MemoryKind::device && to.kind == MemoryKind::device &&
           from.block != nullptr && to.block != nullptr &&
           root_of(from).device != root_of(to).device;
}

CudaError device_as_host() {
    return {ErrorKind::invalid_argument, "copy",
            "the host range is device memory; use DeviceSpan::untracked"};
}

Result<> route(const Lane& lane, const Region& from, const Region& to, HostRule rule) {
    const auto pointer = [](const Region& region) {
        return reinterpret_cast<void*>(region.address);
    };
    if (from.kind != MemoryKind::pageable && to.kind != MemoryKind::pageable) {
        if (from.kind == MemoryKind::device && to.kind == MemoryKind::device) {
            return copy_on_devices(lane, from, to);
        }
        return api().memcpy_async(to.address, from.address, to.bytes, lane.stream);
    }
    if (rule == HostRule::finished) {
        FERROCU_TRY(check_host_rule(lane, rule));
    }
    if (from.kind == MemoryKind::pinned || to.kind == MemoryKind::pinned) {
        FERROCU_TRY(finish(lane.stream, {}));
        std::memcpy(pointer(to), pointer(from), to.bytes);
        return {};
    }
    return from.kind == MemoryKind::pageable ? move_plain(lane, Direction::up, from, to, rule)
                                             : move_plain(lane, Direction::down, to, from, rule);
}

Result<> copy_bytes(const Stream* stream, const Region& from, const Region& to,
                    std::size_t element_size) {
    const std::array regions{from, to};
    Result<> result = check_pair(from, to, element_size);
    if (result && to.bytes != 0) {
        const auto work = [&](const Lane& lane) {
            return route(lane, from, to, HostRule::finished);
        };
        result = run_on(stream, regions, work, ending_of(to));
    }
    if (!result) [[unlikely]] {
        return fail(describe_copy(result.error(), from, to));
    }
    return {};
}

CudaError describe_copy(const CudaError& error, const Region& from, const Region& to) {
    const auto name = [](const Region& region) {
        return region.kind == MemoryKind::pageable ? "host" : name_of(region.kind);
    };
    return error.during(concat("copy ", format_size(from.bytes), " from ", name(from), " to ",
                               name(to), " memory"));
}

} // namespace ferrocu::detail

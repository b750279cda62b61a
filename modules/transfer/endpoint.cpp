#include <ferrocu/try.hpp>

import ferrocu.memory.raw;
import ferrocu.transfer.endpoint;
import ferrocu.transfer.copy_queue;
import ferrocu.transfer.routes;

namespace ferrocu::detail {
namespace {

/// What passes through ordinary memory at a time, where there is no ring.
constexpr std::size_t unstaged_piece = 4 * mib;

/// Calls an endpoint from any thread, and keeps the failure of the earliest bytes.
class EndpointCalls {
public:
    explicit EndpointCalls(const Endpoint& given) noexcept : endpoint(given) {}

    void move(std::size_t offset, std::byte* data, std::size_t bytes) noexcept {
        if (offset > failed_at_.load(std::memory_order_relaxed)) {
            return;
        }
        std::optional<CudaError> failure;
        try {
            Result<> moved = endpoint.move(offset, {data, bytes});
            if (moved) {
                return;
            }
            failure = std::move(moved.error());
        } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): `outcome` reports it
        }
        const std::scoped_lock lock(mutex_);
        if (offset < failed_at_) {
            failure_ = std::move(failure);
            failed_at_ = offset;
        }
    }

    [[nodiscard]] Result<> outcome() {
        if (failed_at_ == never) {
            return {};
        }
        const std::scoped_lock lock(mutex_);
        return failure_ ? fail(*failure_)
                        : fail(ErrorKind::out_of_memory, "copy", "out of memory on the host");
    }

    const Endpoint& endpoint;

private:
    static constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

    std::atomic<std::size_t> failed_at_ = never;
    std::mutex mutex_;
    std::optional<CudaError> failure_;
};

/// A region, and where its bytes are in the endpoint.
struct PlacedRegion {
    std::uint64_t address;
    std::size_t bytes;
    std::size_t offset;
    bool is_on_host;
};

/// Consecutive regions of device or managed memory.
class EndpointCopy final : public StagedCopy {
public:
    EndpointCopy(Operation& operation, Direction way, std::span<const PlacedRegion> regions,
                 EndpointCalls& calls) noexcept
        : StagedCopy(way, regions.back().offset + regions.back().bytes - regions.front().offset),
          operation_(operation), regions_(regions), calls_(calls) {
        host_side = calls.endpoint.kind;
    }

    void copy_on_host(std::size_t offset, const Window& window,
                      Stores /*stores*/) const noexcept override {
        calls_.move(regions_.front().offset + offset, window.host, window.bytes);
    }

    Result<> enqueue_on_gpu(std::size_t offset, const Window& window) const override {
        // This ends the pipeline, and keeps what a failed read left in the ring from the GPU.
        FERROCU_TRY(calls_.outcome());
        const std::size_t begin = regions_.front().offset + offset;
        const PlacedRegion* region = std::upper_bound(
            regions_.data(), regions_.data() + regions_.size(), begin,
            [](std::size_t at, const PlacedRegion& each) { return at < each.offset + each.bytes; });
        for (std::size_t done = 0; done < window.bytes; ++region) {
            const std::size_t skipped = begin + done - region->offset;
            const std::size_t length = std::min(region->bytes - skipped, window.bytes - done);
            if (auto queued =
                    enqueue_memcpy(direction, operation_.stream, {window.host + done, 0, length},
                                   region->address + skipped);
                !queued) {
                // The ring does not know of a part of a run.
                return done != 0 ? synchronize_after(operation_.stream, std::move(queued)) : queued;
            }
            done += length;
        }
        return {};
    }

    /// Through the driver's own pageable copies.
    [[nodiscard]] Result<> run_unstaged() const {
        const HostPages buffer = FERROCU_TRY(map_host_pages(std::min(bytes, unstaged_piece)));
        const RelaxedCaptureScope relaxed;
        for (std::size_t at = 0; at < bytes; at += unstaged_piece) {
            const Window window{buffer.data(), 0, std::min(unstaged_piece, bytes - at)};
            if (direction == Direction::up) {
                copy_on_host(at, window, Stores::cached);
            }
            FERROCU_TRY(synchronize_after(operation_.stream, enqueue_on_gpu(at, window)));
            if (direction == Direction::down) {
                copy_on_host(at, window, Stores::cached);
            }
        }
        return {};
    }

private:
    Operation& operation_;
    std::span<const PlacedRegion> regions_;
    EndpointCalls& calls_;
};

Result<> move_through_gpu(const EndpointCopy& copy, Operation& operation) {
    return FERROCU_TRY(stage(operation, copy)) ? Result<>() : copy.run_unstaged();
}

/// Memory that the host can reach needs no ring.
Result<> move_on_host(std::span<const PlacedRegion> regions, Operation& operation,
                      EndpointCalls& calls) {
    const unsigned threads = std::max(FERROCU_TRY(staging_threads()), 1U);
    FERROCU_TRY(synchronize_after(operation.stream, {}));
    for (const PlacedRegion& region : regions) {
        auto* data = reinterpret_cast<std::byte*>(region.address);
        if (calls.endpoint.kind == HostSide::serial_file) {
            calls.move(region.offset, data, region.bytes);
            continue;
        }
        // Whole huge pages, since threads that faulted on the same one would each clear one.
        const std::size_t count = divide_up(region.bytes, huge_page);
        const std::size_t helpers = std::min({count - 1, most_helpers, std::size_t{threads} - 1});
        share_out(count, static_cast<unsigned>(helpers), threads, [&](std::size_t index) {
            const std::size_t at = index * huge_page;
            calls.move(region.offset + at, data + at, std::min(huge_page, region.bytes - at));
        });
    }
    return {};
}

/// Fails unless all of it can be copied, since a copy in runs would find out only at the end.
Result<bool> check_is_on_host(Operation& operation, const Region& region) {
    if (region.block != nullptr) {
        return region.kind == MemoryKind::pinned;
    }
    const Location found = FERROCU_TRY(operation.classifier.locate(region.address));
    if (region.kind == MemoryKind::pageable && found.kind == MemoryKind::device) {
        return fail(device_as_host());
    }
    if (region.kind == MemoryKind::pageable && found.kind != MemoryKind::managed) {
        FERROCU_TRY(wait_for_queued(region));
        return true;
    }
    if (found.room < region.bytes) {
        return fail(ErrorKind::invalid_argument, "copy", "the memory is not all in one allocation");
    }
    return found.kind == MemoryKind::pinned;
}

Result<> route_endpoint(Operation& operation, Direction direction, std::span<const Region> regions,
                        const Endpoint& endpoint) {
    std::vector<PlacedRegion> placed;
    std::size_t offset = 0;
    for (const Region& region : regions) {
        const bool is_on_host = FERROCU_TRY(check_is_on_host(operation, region));
        placed.push_back({region.address, region.bytes, offset, is_on_host});
        offset += region.bytes;
    }
    EndpointCalls calls(endpoint);
    for (auto first = placed.begin(), end = first; first != placed.end(); first = end) {
        end = std::find_if(first, placed.end(), [&](const PlacedRegion& each) {
            return each.is_on_host != first->is_on_host;
        });
        const std::span<const PlacedRegion> alike(first, end);
        Result<> moved = first->is_on_host
                             ? move_on_host(alike, operation, calls)
                             : move_through_gpu({operation, direction, alike, calls}, operation);
        // Only now have all the workers' calls ended.
        FERROCU_TRY(calls.outcome());
        FERROCU_TRY(std::move(moved));
    }
    operation.is_complete = direction == Direction::down;
    return {};
}

Result<> submit_endpoint(const StreamTarget& target, Direction direction,
                         std::span<const Region> memory, const Endpoint& endpoint) {
    const bool is_read = direction == Direction::up;
    std::vector<Region> regions;
    for (const Region& region : memory) {
        if (region.bytes != 0) {
            regions.push_back(is_read ? region : region.as_source());
        }
    }
    if (regions.empty()) {
        return check_alive(memory);
    }
    // The endpoint counts as a host range: it is read after the stream's host callbacks, and what
    // is written to it reports the failures of the kernels that made it.
    regions.push_back(Region().as(is_read ? Access::read : Access::write));
    return submit(target, regions, [&](Operation& operation) {
        return route_endpoint(operation, direction, {regions.data(), regions.size() - 1}, endpoint);
    });
}

} // namespace

Result<> submit_read(const StreamTarget& target, const Endpoint& from, const Region& to) {
    return submit_endpoint(target, Direction::up, {&to, 1}, from);
}

Result<> submit_write(const StreamTarget& target, std::span<const Region> from,
                      const Endpoint& to) {
    return submit_endpoint(target, Direction::down, from, to);
}

} // namespace ferrocu::detail

// ferrocu.h: copies and fills.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.std;
import ferrocu;
import ferrocu.driver;
import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::region_for;
using detail::Lane;
using detail::Region;

namespace {

bool is_on_host(const Region& region) {
    return region.kind == MemoryKind::pageable || region.kind == MemoryKind::pinned;
}

} // namespace

ferrocu_status ferrocu_copy(CUstream stream, const void* from, void* to, size_t bytes) {
    return guarded(__func__, [&]() -> Result<> {
        if (bytes == 0) {
            return {};
        }
        const Region source = FERROCU_TRY(region_for(from, bytes, "the source"));
        const Region target = FERROCU_TRY(region_for(to, bytes, "the destination"));
        const auto work = [&](const Lane& lane) -> Result<> {
            if (source.address < target.address + bytes &&
                target.address < source.address + bytes) {
                return fail(ErrorKind::invalid_argument, "copy",
                            "the source and the destination overlap");
            }
            return is_on_host(source) && is_on_host(target)
                       ? detail::api().memcpy_async(target.address, source.address, bytes,
                                                    lane.stream)
                       : detail::route(lane, source, target, detail::HostRule::driver);
        };
        return detail::in_stream_order(FERROCU_TRY(capi::stream_for(stream)),
                                       std::array{source, target}, work)
            .map_error([&](const CudaError& error) {
                return detail::describe_copy(error, source, target);
            });
    });
}

ferrocu_status ferrocu_copy_box(CUstream stream, const void* from, ferrocu_layout from_layout,
                                void* to, ferrocu_layout to_layout, ferrocu_extent extent) {
    return guarded(__func__, [&]() -> Result<> {
        if (extent.width == 0 || extent.height == 0 || extent.depth == 0) {
            return {};
        }
        const std::size_t from_reach = FERROCU_TRY(capi::reach_of(from_layout, extent));
        const std::size_t to_reach = FERROCU_TRY(capi::reach_of(to_layout, extent));
        const Region source = FERROCU_TRY(region_for(from, from_reach, "the source"));
        const Region target = FERROCU_TRY(region_for(to, to_reach, "the destination"));
        return detail::in_stream_order(FERROCU_TRY(capi::stream_for(stream)),
                                       std::array{source, target}, [&](const Lane& lane) {
                                           return capi::route_box(lane, source, from_layout, target,
                                                                  to_layout, extent);
                                       });
    });
}

ferrocu_status ferrocu_copy_batch(CUstream stream, const ferrocu_piece* pieces, size_t count) {
    return guarded(__func__, [&]() -> Result<> {
        if (count != 0) {
            FERROCU_TRY(capi::require(pieces, "pieces"));
        }
        std::vector<Region> regions;
        for (const ferrocu_piece& piece : std::span(pieces, count)) {
            if (piece.bytes != 0) {
                regions.push_back(FERROCU_TRY(region_for(piece.from, piece.bytes, "a source")));
                regions.push_back(FERROCU_TRY(region_for(piece.to, piece.bytes, "a destination")));
            }
        }
        if (regions.empty()) {
            return {};
        }
        return detail::in_stream_order(
            FERROCU_TRY(capi::stream_for(stream)), regions, [&](const Lane& lane) -> Result<> {
                for (std::size_t i = 0; i < regions.size(); i += 2) {
                    FERROCU_TRY(detail::api().memcpy_async(
                        regions[i + 1].address, regions[i].address, regions[i].bytes, lane.stream));
                }
                return {};
            });
    });
}

ferrocu_status ferrocu_fill(CUstream stream, void* to, size_t count, const void* value,
                            size_t value_size) {
    return guarded(__func__, [&]() -> Result<> {
        const std::size_t bytes = FERROCU_TRY(detail::size_in_bytes(count, value_size));
        if (bytes == 0) {
            return {};
        }
        FERROCU_TRY(capi::require(value, "value"));
        const Region target = FERROCU_TRY(region_for(to, bytes, "the destination"));
        // A wide value takes several steps, and the driver would refuse only the last.
        if (target.block == nullptr && FERROCU_TRY(detail::locate(target.address)).room < bytes) {
            return fail(ErrorKind::invalid_argument, "fill " + detail::format_size(bytes),
                        "it is not all in one allocation of device, pinned or managed memory");
        }
        const auto queue = FERROCU_TRY(capi::stream_for(stream));
        return detail::fill_bytes(&queue, target,
                                  {static_cast<const std::byte*>(value), value_size});
    });
}

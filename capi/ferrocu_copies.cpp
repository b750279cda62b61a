// ferrocu.h: copies and fills.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.std;
import ferrocu;
import ferrocu.capi;

using namespace ferrocu;
using capi::Finder;
using capi::guarded;
using detail::HostRule;
using detail::Lane;
using detail::Region;

namespace {

struct Ends {
    Region from;
    Region to;

    /// Between two pinned ranges the routes leave a copy to the driver, whose rules then hold. No
    /// other route is for a copy that stays on the host. Says whether it changed the kinds.
    bool leave_to_driver() {
        const bool is_plain_on_host = std::min(from.kind, to.kind) == MemoryKind::pageable &&
                                      std::max(from.kind, to.kind) <= MemoryKind::pinned;
        if (is_plain_on_host) {
            from.kind = to.kind = MemoryKind::pinned;
        }
        return is_plain_on_host;
    }
};

template <class Work>
Result<> queue(CUstream stream, std::span<const Region> regions, const Work& work) {
    return detail::in_stream_order(FERROCU_TRY(capi::stream_for(stream)), regions, work);
}

Result<Region> array_at(const void* base, const ferrocu_xyz& shape, std::size_t bytes,
                        const char* name) {
    for (const std::size_t length : {shape.x, shape.y, shape.z}) {
        bytes = FERROCU_TRY(detail::size_in_bytes(length, bytes));
    }
    return Finder().find(base, bytes, name);
}

Placement placement_of(const ferrocu_placement& in) {
    return {{in.shape.x, in.shape.y, in.shape.z}, {in.origin.x, in.origin.y, in.origin.z}};
}

} // namespace

ferrocu_status ferrocu_copy(CUstream stream, const void* from, void* to, size_t bytes) {
    return guarded(__func__, [&]() -> Result<> {
        if (bytes == 0) {
            return {};
        }
        const Ends given{FERROCU_TRY(Finder().find(from, bytes, "the source")),
                         FERROCU_TRY(Finder().find(to, bytes, "the destination"))};
        Ends ends = given;
        ends.leave_to_driver();
        FERROCU_TRY(detail::check_pair(ends.from, ends.to, 1));
        return queue(stream, std::array{ends.from, ends.to}, [&](const Lane& lane) {
            return detail::route(lane, ends.from, ends.to, HostRule::driver)
                .map_error([&](const CudaError& error) {
                    return detail::describe_copy(error, given.from, given.to);
                });
        });
    });
}

ferrocu_status ferrocu_copy_box(CUstream stream, const void* from, ferrocu_placement in_from,
                                void* to, ferrocu_placement in_to, ferrocu_xyz extent,
                                size_t element_size) {
    return guarded(__func__, [&]() -> Result<> {
        if (extent.x == 0 || extent.y == 0 || extent.z == 0 || element_size == 0) {
            return {};
        }
        Ends ends{FERROCU_TRY(array_at(from, in_from.shape, element_size, "the source")),
                  FERROCU_TRY(array_at(to, in_to.shape, element_size, "the destination"))};
        ends.leave_to_driver();
        const auto box = FERROCU_TRY(
            detail::plan_box(ends.from, placement_of(in_from), ends.to, placement_of(in_to),
                             {extent.x, extent.y, extent.z}, element_size));
        return queue(stream, std::array{ends.from, ends.to},
                     [&](const Lane& lane) { return detail::route(lane, box, HostRule::driver); });
    });
}

ferrocu_status ferrocu_copy_batch(CUstream stream, const ferrocu_piece* pieces, size_t count) {
    return guarded(__func__, [&]() -> Result<> {
        if (count == 0) {
            return {};
        }
        FERROCU_TRY(capi::require(pieces, "pieces"));
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        const bool is_captured = FERROCU_TRY(home.is_capturing());
        Finder sources;
        Finder targets;
        detail::Pieces together;
        // Those that only a copy of its own can move by the driver's rules: from, then to.
        std::vector<Region> apart;
        for (const ferrocu_piece& piece : std::span(pieces, count)) {
            if (piece.bytes == 0) {
                continue;
            }
            Ends ends{FERROCU_TRY(sources.find(piece.from, piece.bytes, "a source")),
                      FERROCU_TRY(targets.find(piece.to, piece.bytes, "a destination"))};
            if (ends.leave_to_driver() || is_captured) {
                FERROCU_TRY(detail::check_pair(ends.from, ends.to, 1));
                apart.insert(apart.end(), {ends.from, ends.to});
            } else {
                FERROCU_TRY(together.add(ends.from, ends.to, 1));
            }
        }
        FERROCU_TRY(detail::copy_pieces(&home, together));
        return detail::in_stream_order(home, apart, [&](const Lane& lane) -> Result<> {
            for (std::size_t i = 0; i < apart.size(); i += 2) {
                FERROCU_TRY(detail::route(lane, apart[i], apart[i + 1], HostRule::driver));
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
        const Region target = FERROCU_TRY(Finder().find(to, bytes, "the destination"));
        // A wide value takes several steps, and the driver would refuse only the last.
        if (target.block == nullptr && FERROCU_TRY(detail::locate(target.address)).room < bytes) {
            return fail(ErrorKind::invalid_argument, "fill " + detail::format_size(bytes),
                        "it is not all in one allocation of device, pinned or managed memory");
        }
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        return detail::fill_bytes(&home, target,
                                  {static_cast<const std::byte*>(value), value_size});
    });
}

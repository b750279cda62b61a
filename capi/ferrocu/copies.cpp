// ferrocu.h: copies and fills.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.stream.detail;
import ferrocu.transfer.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using detail::Operation;
using detail::Region;

namespace {

struct Ends {
    Region from;
    Region to;
};

Result<Region> array_at(const void* base, const ferrocu_xyz& shape, std::size_t bytes,
                        const char* name, capi::RegionFinder& finder) {
    for (const std::size_t length : {shape.x, shape.y, shape.z}) {
        bytes = FERROCU_TRY(detail::size_in_bytes(length, bytes));
    }
    return finder.find(base, bytes, name);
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
        capi::RegionFinder finder;
        Ends ends;
        ends.from = FERROCU_TRY(finder.find(from, bytes, "the source"));
        ends.to = FERROCU_TRY(finder.find(to, bytes, "the destination"));
        FERROCU_TRY(detail::check_pair(ends.from, ends.to, 1));
        const auto on = FERROCU_TRY(capi::copy_target_for(stream, ends.from, ends.to));
        return detail::submit_copy(on.target, ends.from, ends.to, std::move(finder.classifier));
    });
}

ferrocu_status ferrocu_copy_box(CUstream stream, const void* from, ferrocu_placement in_from,
                                void* to, ferrocu_placement in_to, ferrocu_xyz extent,
                                size_t element_size) {
    return guarded(__func__, [&]() -> Result<> {
        if (extent.x == 0 || extent.y == 0 || extent.z == 0 || element_size == 0) {
            return {};
        }
        capi::RegionFinder finder;
        Ends ends;
        ends.from = FERROCU_TRY(array_at(from, in_from.shape, element_size, "the source", finder));
        ends.to = FERROCU_TRY(array_at(to, in_to.shape, element_size, "the destination", finder));
        const auto box = FERROCU_TRY(
            detail::plan_box(ends.from, placement_of(in_from), ends.to, placement_of(in_to),
                             {extent.x, extent.y, extent.z}, element_size));
        const auto on = FERROCU_TRY(capi::copy_target_for(stream, box.from.region, box.to.region));
        return detail::submit_box(on.target, box, std::move(finder.classifier));
    });
}

ferrocu_status ferrocu_copy_batch(CUstream stream, const ferrocu_piece* pieces, size_t count) {
    return guarded(__func__, [&]() -> Result<> {
        if (count == 0) {
            return {};
        }
        FERROCU_TRY(capi::require(pieces, "pieces"));
        if (std::all_of(pieces, pieces + count, [](const auto& each) { return each.bytes == 0; })) {
            return {};
        }
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        const bool is_captured = FERROCU_TRY(home.is_capturing());
        capi::RegionFinder finder;
        detail::Pieces together;
        // Pieces that the driver's rules make us copy one by one, as pairs of source and
        // destination.
        std::vector<Region> apart;
        for (const ferrocu_piece& piece : std::span(pieces, count)) {
            if (piece.bytes == 0) {
                continue;
            }
            Ends ends;
            ends.from = FERROCU_TRY(finder.find(piece.from, piece.bytes, "a source"));
            ends.to = FERROCU_TRY(finder.find(piece.to, piece.bytes, "a destination"));
            const auto [least, most] = std::minmax(ends.from.kind, ends.to.kind);
            if (is_captured || (least == MemoryKind::pageable && most <= MemoryKind::pinned)) {
                FERROCU_TRY(detail::check_pair(ends.from, ends.to, 1));
                apart.insert(apart.end(), {ends.from.as_source(), ends.to});
            } else {
                FERROCU_TRY(together.add(ends.from, ends.to, 1));
            }
        }
        if (!apart.empty()) {
            // Before any is copied, this refuses pieces that collide.
            detail::Pieces all = together;
            for (std::size_t i = 0; i < apart.size(); i += 2) {
                FERROCU_TRY(all.add(apart[i], apart[i + 1], 1));
            }
            FERROCU_TRY(all.regions());
        }
        FERROCU_TRY(
            detail::submit_pieces(detail::target_of(home), together, std::move(finder.classifier)));
        return detail::submit(capi::by_driver_rules(home), apart,
                              [&](Operation& operation) -> Result<> {
                                  for (std::size_t i = 0; i < apart.size(); i += 2) {
                                      FERROCU_TRY(detail::route(operation, apart[i], apart[i + 1]));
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
        capi::RegionFinder finder;
        const Region target = FERROCU_TRY(finder.find(to, bytes, "the destination"));
        // A wide value takes several steps, and the driver would refuse only the last.
        if (target.block == nullptr &&
            FERROCU_TRY(finder.classifier.locate(target.address)).room < bytes) {
            return fail(ErrorKind::invalid_argument, "fill " + detail::format_size(bytes),
                        "it is not all in one allocation of device, pinned or managed memory");
        }
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        return detail::fill_bytes(&home, target,
                                  {static_cast<const std::byte*>(value), value_size});
    });
}

ferrocu_status ferrocu_staging_get_state(ferrocu_staging_state* state) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(capi::require(state, "state"));
        state->threads = FERROCU_TRY(detail::staging_threads());
        state->staged_bytes = detail::staged_by_this_thread();
        return {};
    });
}

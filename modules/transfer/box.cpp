#include <ferrocu/try.hpp>

import ferrocu.stream.detail;
import ferrocu.transfer.routes;

namespace ferrocu::detail {
namespace {

std::string spell(const Dim3& size) {
    return concat(size.x, " x ", size.y, " x ", size.z);
}

bool fits(std::size_t start, std::size_t length, std::size_t room) {
    return start <= room && length <= room - start;
}

Result<Box::Side> plan_side(const char* name, const Region& memory, const Placement& place,
                            const Dim3& extent, std::size_t element_size) {
    const auto& [shape, origin] = place;
    const auto refuse = [&](const std::string& cause) {
        return fail(ErrorKind::invalid_argument, "copy a box", concat("the ", name, cause));
    };
    Box::Side side;
    if (std::size_t bytes = 0; __builtin_mul_overflow(shape.x, element_size, &side.pitch) ||
                               __builtin_mul_overflow(shape.y, side.pitch, &side.slice) ||
                               __builtin_mul_overflow(shape.z, side.slice, &bytes) ||
                               bytes > memory.bytes) {
        return refuse(concat(" has ", memory.bytes / element_size,
                             " elements, too few for a shape of ", spell(shape)));
    }
    if (!fits(origin.x, extent.x, shape.x) || !fits(origin.y, extent.y, shape.y) ||
        !fits(origin.z, extent.z, shape.z)) {
        return refuse(concat("'s shape of ", spell(shape), " has no room for ", spell(extent),
                             " at (", origin.x, ", ", origin.y, ", ", origin.z, ")"));
    }
    const bool is_empty = extent.x == 0 || extent.y == 0 || extent.z == 0;
    side.region =
        memory.part(origin.z * side.slice + origin.y * side.pitch + origin.x * element_size,
                    is_empty ? 0
                             : (extent.z - 1) * side.slice + (extent.y - 1) * side.pitch +
                                   extent.x * element_size);
    return side;
}

/// Whether a row of the source has a byte in the `width` bytes at `address`.
bool meets_source(const Box& box, std::uint64_t address) {
    const Box::Side& from = box.from;
    if (address + box.width <= from.region.address) {
        return false;
    }
    // The last row that starts before the range ends.
    const std::size_t last = address + box.width - 1 - from.region.address;
    const std::size_t z = std::min(last / from.slice, box.depth - 1);
    const std::size_t y = std::min((last - z * from.slice) / from.pitch, box.height - 1);
    return from.region.address + z * from.slice + y * from.pitch + box.width > address;
}

bool rows_meet(const Box& box) {
    const Region& to = box.to.region;
    if (!overlap(box.from.region, to)) {
        return false;
    }
    for (std::size_t z = 0; z < box.depth; ++z) {
        for (std::size_t y = 0; y < box.height; ++y) {
            if (meets_source(box, to.address + z * box.to.slice + y * box.to.pitch)) {
                return true;
            }
        }
    }
    return false;
}

bool corners_meet(const Origin& a, const Origin& b, const Dim3& extent) {
    return a.x < b.x + extent.x && b.x < a.x + extent.x && a.y < b.y + extent.y &&
           b.y < a.y + extent.y && a.z < b.z + extent.z && b.z < a.z + extent.z;
}

} // namespace

Result<Box> plan_box(const Region& from, const Placement& in_from, const Region& to,
                     const Placement& in_to, const Dim3& extent, std::size_t element_size) {
    const auto source = FERROCU_TRY(plan_side("source", from, in_from, extent, element_size));
    const auto target = FERROCU_TRY(plan_side("destination", to, in_to, extent, element_size));
    Box box{source, target};
    if (box.to.region.bytes == 0) {
        return box;
    }
    box.width = extent.x * element_size;
    box.height = extent.y;
    box.depth = extent.z;
    // A halo copy within one array need not look at every row.
    const bool is_one_array = from.address == to.address && box.from.pitch == box.to.pitch &&
                              box.from.slice == box.to.slice;
    if (is_one_array ? corners_meet(in_from.origin, in_to.origin, extent) : rows_meet(box)) {
        return fail(ErrorKind::invalid_argument, "copy a box",
                    "the source and the destination overlap");
    }
    return box;
}

Result<> submit_box(const StreamTarget& target, const Box& box, Classifier&& classifier) {
    const auto enqueue = [&](Operation& operation) {
        operation.is_complete = box.to.region.kind == MemoryKind::pageable;
        return route(operation, box);
    };
    return box.width == 0 ? Result<>()
                          : submit(target, std::array{box.from.region.as_source(), box.to.region},
                                   enqueue, std::move(classifier));
}

Result<> copy_box_bytes(const Stream* stream, const Region& from, const Placement& in_from,
                        const Region& to, const Placement& in_to, const Dim3& extent,
                        std::size_t element_size) {
    const auto attempt = [&]() -> Result<> {
        FERROCU_TRY(check_alive(std::array{from, to}));
        const Box box = FERROCU_TRY(plan_box(from, in_from, to, in_to, extent, element_size));
        return submit_box(target_of(stream), box);
    };
    return attempt().map_error([&](const CudaError& error) {
        return error.during(concat("copy a box of ", spell(extent)));
    });
}

} // namespace ferrocu::detail

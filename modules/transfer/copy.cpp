#include <ferrocu/try.hpp>

import ferrocu.stream.detail;
import ferrocu.transfer.routes;

namespace ferrocu::detail {

CudaError describe_copy(const CudaError& error, const Region& from, const Region& to) {
    const auto name = [](const Region& region) {
        return region.kind == MemoryKind::pageable ? "host" : name_of(region.kind);
    };
    return error.during(concat("copy ", format_size(from.bytes), " from ", name(from), " to ",
                               name(to), " memory"));
}

Result<> check_pair(const Region& from, const Region& to, std::size_t element_size) {
    // First, because a span that has expired may well overlap the buffer that took its place.
    FERROCU_TRY(check_alive(std::array{from, to}));
    if (from.bytes != to.bytes) {
        return fail(ErrorKind::invalid_argument, "copy",
                    concat("the source has ", from.bytes / element_size,
                           " elements and the destination has ", to.bytes / element_size));
    }
    if (overlap(from, to)) {
        return fail(ErrorKind::invalid_argument, "copy", "the source and the destination overlap");
    }
    return {};
}

Result<> submit_copy(const StreamTarget& target, const Region& from, const Region& to,
                     Classifier&& classifier) {
    const auto enqueue = [&](Operation& operation) {
        // Every route to a host range either waits for the data or sets `uses_host_range`.
        operation.is_complete = to.kind == MemoryKind::pageable;
        return route(operation, from, to);
    };
    if (const auto copied =
            submit(target, std::array{from.as_source(), to}, enqueue, std::move(classifier));
        !copied) [[unlikely]] {
        return fail(describe_copy(copied.error(), from, to));
    }
    return {};
}

Result<> copy_bytes(const Stream* stream, const Region& from, const Region& to,
                    std::size_t element_size) {
    if (const auto checked = check_pair(from, to, element_size); !checked) [[unlikely]] {
        return fail(describe_copy(checked.error(), from, to));
    }
    return to.bytes != 0 ? submit_copy(target_of(stream), from, to) : Result<>();
}

} // namespace ferrocu::detail

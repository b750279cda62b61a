#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.builtin;
import ferrocu.transfer;

namespace ferrocu::detail {
namespace {

using Bytes = std::span<const std::byte>;

/// The shortest run of bytes that, repeated, gives the value.
Bytes pattern_of(Bytes value) {
    std::size_t length = 1;
    while (value.size() % length != 0 ||
           !std::equal(value.begin() + static_cast<std::ptrdiff_t>(length), value.end(),
                       value.begin())) {
        ++length;
    }
    return value.first(length);
}

template <class Word>
Word word_of(Bytes pattern) {
    Word word = 0;
    std::memcpy(&word, pattern.data(), sizeof word);
    return word;
}

/// Writes the pattern once and doubles it. It reads no host memory later, so it can be captured.
Result<> fill_by_doubling(CUstream stream, const Region& to, Bytes pattern) {
    for (std::size_t i = 0; i < pattern.size(); ++i) {
        FERROCU_TRY(api().memset_d8_async(to.address + i, word_of<std::uint8_t>(pattern.subspan(i)),
                                          1, stream));
    }
    for (std::size_t done = pattern.size(); done < to.bytes; done *= 2) {
        FERROCU_TRY(api().memcpy_async(to.address + done, to.address,
                                       std::min(done, to.bytes - done), stream));
    }
    return {};
}

Result<> fill_on(Operation& operation, const Region& to, Bytes pattern) {
    switch (to.address % pattern.size() == 0 ? pattern.size() : 0) {
    case 1:
        return api().memset_d8_async(to.address, word_of<std::uint8_t>(pattern), to.bytes,
                                     operation.stream);
    case 2:
        return api().memset_d16_async(to.address, word_of<std::uint16_t>(pattern), to.bytes / 2,
                                      operation.stream);
    case 4:
        return api().memset_d32_async(to.address, word_of<std::uint32_t>(pattern), to.bytes / 4,
                                      operation.stream);
    default:
        return is_in_reach(operation, to) ? launch_fill(operation, to, pattern)
                                          : fill_by_doubling(operation.stream, to, pattern);
    }
}

} // namespace

Result<> fill_bytes(const Stream* stream, const Region& to, Bytes value) {
    const auto work = [&](Operation& operation) {
        return fill_on(operation, to, pattern_of(value));
    };
    return (to.bytes == 0 ? check_alive({&to, 1}) : submit(target_of(stream), {&to, 1}, work))
        .map_error([&](const CudaError& error) {
            return error.during(
                concat("fill ", format_size(to.bytes), " of ", name_of(to.kind), " memory"));
        });
}

} // namespace ferrocu::detail

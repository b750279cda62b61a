// Turning the arguments of each form of the driver's copies into a `Call`.
#pragma once

#include "call.hpp"

#include <algorithm>
#include <new>
#include <numeric>
#include <tuple>
#include <type_traits>
#include <vector>

namespace ferrocu::boost {

/// The driver's function that an entry point stands for.
template <class... Parameters>
struct Original {
    CUresult (*function)(Parameters...);
    /// What a null stream, or none, means to it.
    CUstream default_stream;

    [[nodiscard]] CUstream stream_of(CUstream given = nullptr) const noexcept {
        return given != nullptr ? given : default_stream;
    }
};

inline Side side_of(CUdeviceptr address, bool is_opposite_host, std::size_t bytes) noexcept {
    return {is_opposite_host ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_UNIFIED, address, bytes};
}

inline Side side_of(const void* host, bool /*is_opposite_host*/, std::size_t bytes) noexcept {
    return {CU_MEMORYTYPE_HOST, reinterpret_cast<std::uintptr_t>(host), bytes};
}

template <class Box>
Copy copy_of(const Box& box) noexcept {
    const auto base = [](CUmemorytype type, const void* host, CUdeviceptr device) {
        return type == CU_MEMORYTYPE_HOST ? reinterpret_cast<std::uintptr_t>(host) : device;
    };
    Copy copy{{box.srcMemoryType, base(box.srcMemoryType, box.srcHost, box.srcDevice), box.srcPitch,
               0, box.srcXInBytes, box.srcY},
              {box.dstMemoryType, base(box.dstMemoryType, box.dstHost, box.dstDevice), box.dstPitch,
               0, box.dstXInBytes, box.dstY},
              box.WidthInBytes,
              box.Height};
    if constexpr (std::is_same_v<Box, CUDA_MEMCPY3D>) {
        copy.depth = box.Depth;
        copy.from.rows = box.srcHeight;
        copy.from.z = box.srcZ;
        copy.to.rows = box.dstHeight;
        copy.to.z = box.dstZ;
    }
    for (Side* side : {&copy.from, &copy.to}) {
        // One slice needs no height.
        if (side->rows == 0 && side->z == 0 && copy.depth == 1) {
            side->rows = side->y + copy.height;
        }
    }
    return copy;
}

/// Out of line, so that a small copy needs no stack frame on its way to the driver.
template <class Driver, class To, class From, class... Stream>
[[gnu::noinline]] CUresult make_range(Driver driver, To to, From from, std::size_t bytes,
                                      Stream... stream) noexcept {
    const Copy copy{side_of(from, std::is_pointer_v<To>, bytes),
                    side_of(to, std::is_pointer_v<From>, bytes), bytes};
    const auto call_driver = [&](std::size_t most) {
        return driver.function(to, from, std::min(bytes, most), stream...);
    };
    return make({Shape::range,
                 {&copy, 1},
                 bytes,
                 driver.stream_of(stream...),
                 sizeof...(stream) == 0,
                 call_driver});
}

template <class To, class From, class... Stream>
CUresult intercept(Original<To, From, std::size_t, Stream...> driver, To to, From from,
                   std::size_t bytes, Stream... stream) noexcept {
    if (bytes >= least_taken) [[unlikely]] {
        return make_range(driver, to, from, bytes, stream...);
    }
    count_passed(Reason::small, bytes);
    return driver.function(to, from, bytes, stream...);
}

template <class Box, class... Stream>
CUresult intercept(Original<const Box*, Stream...> driver, const Box* box,
                   Stream... stream) noexcept {
    const Copy copy = box != nullptr ? copy_of(*box) : Copy();
    bool is_ordinary = box != nullptr;
    if constexpr (std::is_same_v<Box, CUDA_MEMCPY3D>) {
        is_ordinary = is_ordinary && box->srcLOD == 0 && box->dstLOD == 0 &&
                      box->reserved0 == nullptr && box->reserved1 == nullptr;
    }
    if (!is_ordinary || copy.bytes() < least_taken) {
        count_passed(is_ordinary ? Reason::small : Reason::arguments, copy.bytes());
        return driver.function(box, stream...);
    }
    const auto call_driver = [&](std::size_t most) {
        Box part = *box;
        if (most < copy.bytes()) {
            part.WidthInBytes = std::min(part.WidthInBytes, most);
            part.Height = 1;
            if constexpr (std::is_same_v<Box, CUDA_MEMCPY3D>) {
                part.Depth = 1;
            }
        }
        return driver.function(&part, stream...);
    };
    return make({Shape::box,
                 {&copy, 1},
                 copy.bytes(),
                 driver.stream_of(stream...),
                 sizeof...(stream) == 0,
                 call_driver});
}

/// `rest` is the attributes and what follows them, of which the stream is last.
template <class... Rest>
CUresult intercept(Original<CUdeviceptr*, CUdeviceptr*, std::size_t*, std::size_t, Rest...> driver,
                   CUdeviceptr* to, CUdeviceptr* from, std::size_t* sizes, std::size_t count,
                   Rest... rest) noexcept {
    // The driver starts each piece too, which costs what copying a part of this does.
    constexpr std::size_t least_mean_piece = least_taken / 2;
    const auto pass = [&](Reason reason, std::size_t bytes) {
        count_passed(reason, bytes);
        return driver.function(to, from, sizes, count, rest...);
    };
    if (to == nullptr || from == nullptr || sizes == nullptr) {
        return pass(Reason::arguments, 0);
    }
    const std::size_t bytes = std::accumulate(sizes, sizes + count, std::size_t{0});
    if (bytes < least_taken || bytes / count < least_mean_piece) {
        return pass(Reason::small, bytes);
    }
    std::vector<Copy> copies;
    std::vector<std::size_t> lengths;
    try {
        copies.resize(count);
        lengths.resize(count);
    } catch (const std::bad_alloc&) {
        return pass(Reason::failed, bytes);
    }
    for (std::size_t i = 0; i < count; ++i) {
        copies[i] = {side_of(from[i], false, sizes[i]), side_of(to[i], false, sizes[i]), sizes[i]};
    }
    const auto call_driver = [&](std::size_t most) {
        std::transform(sizes, sizes + count, lengths.begin(),
                       [&](std::size_t size) { return std::min(size, most); });
        return driver.function(to, from, lengths.data(), count, rest...);
    };
    return make({Shape::batch, copies, bytes,
                 driver.stream_of(std::get<sizeof...(Rest) - 1>(std::tuple(rest...))), false,
                 call_driver});
}

} // namespace ferrocu::boost

// Deciding whether a call may be taken. Any doubt leaves it to the driver.
#include "../names.hpp"

#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <dlfcn.h>
#include <unistd.h>

#include <climits>

#include "call.hpp"

#include <ferrocu/error.hpp>

namespace ferrocu::boost {
namespace {

template <class T = void>
using Verdict = tl::expected<T, Reason>;

Verdict<> unless(bool is_so, Reason reason) noexcept {
    return is_so ? tl::unexpected(reason) : Verdict<>();
}

struct Current {
    CUcontext context = nullptr;
    CUdevice device = 0;
};

Verdict<Current> find_current() noexcept {
    // The first process of this image that had a context.
    static std::atomic<pid_t> user = 0;
    const pid_t self = getpid();
    FERROCU_TRY(unless(user != 0 && user != self, Reason::forked_child));
    Current current;
    FERROCU_TRY(unless(cuCtxGetCurrent(&current.context) != CUDA_SUCCESS ||
                           current.context == nullptr ||
                           cuCtxGetDevice(&current.device) != CUDA_SUCCESS,
                       Reason::no_context));
    user = self;
    return current;
}

/// What the driver knows of an address. All is 0 for pageable memory.
struct Memory {
    unsigned type = 0;
    CUcontext context = nullptr;
    int ordinal = 0;
    CUdeviceptr start = 0;
    std::size_t size = 0;
};

Verdict<Memory> memory_at(std::uint64_t address) noexcept {
    Memory found;
    unsigned is_managed = 0;
    std::array attributes{
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, attributes.size()> values{&found.type,    &is_managed,  &found.context,
                                                &found.ordinal, &found.start, &found.size};
    FERROCU_TRY(
        unless(address == 0 || cuPointerGetAttributes(attributes.size(), attributes.data(),
                                                      values.data(), address) != CUDA_SUCCESS,
               Reason::arguments));
    FERROCU_TRY(unless(is_managed != 0, Reason::managed));
    return found;
}

struct Span {
    std::uint64_t begin;
    std::uint64_t end;
};

/// From the box's first byte to its last, if it lies within its rows and slices.
Verdict<Span> span_of(const Side& side, const Copy& copy, Shape shape) noexcept {
    const auto fits = [](std::size_t start, std::size_t length, std::size_t room) {
        return length != 0 && start <= room && length <= room - start;
    };
    std::uint64_t end = 0;
    FERROCU_TRY(unless(!fits(side.x, copy.width, side.pitch) ||
                           !fits(side.y, copy.height, side.rows) ||
                           (shape == Shape::box && side.pitch > INT_MAX) ||
                           __builtin_add_overflow(side.z, copy.depth, &end) ||
                           __builtin_mul_overflow(end, side.rows, &end) ||
                           __builtin_mul_overflow(end, side.pitch, &end) ||
                           __builtin_add_overflow(end, side.base, &end),
                       Reason::arguments));
    const std::uint64_t begin = side.base + (side.z * side.rows + side.y) * side.pitch + side.x;
    return Span{begin,
                begin + ((copy.depth - 1) * side.rows + copy.height - 1) * side.pitch + copy.width};
}

/// The driver refuses a range that leaves its allocation or has a hole before it moves a byte.
Verdict<> check_device_side(const Memory& memory, Span span, const Current& current) noexcept {
    FERROCU_TRY(unless(memory.ordinal != current.device ||
                           (memory.context != nullptr && memory.context != current.context),
                       Reason::other_context));
    FERROCU_TRY(unless(span.end - memory.start > memory.size, Reason::arguments));
    for (std::uint64_t at = span.begin; at < span.end;) {
        CUdeviceptr start = 0;
        std::size_t size = 0;
        FERROCU_TRY(
            unless(cuMemGetAddressRange(&start, &size, at) != CUDA_SUCCESS || at - start >= size,
                   Reason::arguments));
        at = start + size;
    }
    return {};
}

Verdict<Direction> examine_memory(const Copy& copy, Shape shape, const Current& current) noexcept {
    FERROCU_TRY(unless(copy.from.type == CU_MEMORYTYPE_ARRAY || copy.to.type == CU_MEMORYTYPE_ARRAY,
                       Reason::array));
    const Memory from = FERROCU_TRY(memory_at(copy.from.base));
    const Memory to = FERROCU_TRY(memory_at(copy.to.base));
    const bool is_upload = from.type == 0;
    const Memory& on_gpu = is_upload ? to : from;
    FERROCU_TRY(unless((is_upload ? from : to).type != 0 || on_gpu.type != CU_MEMORYTYPE_DEVICE,
                       Reason::not_pageable));
    const Side& host = is_upload ? copy.from : copy.to;
    const Side& device = is_upload ? copy.to : copy.from;
    FERROCU_TRY(
        unless((host.type != CU_MEMORYTYPE_HOST && host.type != CU_MEMORYTYPE_UNIFIED) ||
                   (device.type != CU_MEMORYTYPE_DEVICE && device.type != CU_MEMORYTYPE_UNIFIED),
               Reason::arguments));
    if (const Span span = FERROCU_TRY(span_of(host, copy, shape)); span.begin != host.base) {
        FERROCU_TRY(unless(FERROCU_TRY(memory_at(span.begin)).type != 0, Reason::not_pageable));
    }
    FERROCU_TRY(check_device_side(on_gpu, FERROCU_TRY(span_of(device, copy, shape)), current));
    return is_upload ? Direction::up : Direction::down;
}

bool is_capturing(CUstream stream) noexcept {
    auto status = CU_STREAM_CAPTURE_STATUS_NONE;
    return cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Verdict<> check_stream(CUstream stream, const Current& current) noexcept {
    FERROCU_TRY(unless(is_capturing(stream), Reason::capture));
    CUcontext context = nullptr;
    return unless(cuStreamGetCtx(stream, &context) != CUDA_SUCCESS || context != current.context,
                  Reason::other_context);
}

/// The engine loads the library that FERROCU_DRIVER names, to which our handles may mean nothing.
bool has_other_driver() noexcept try {
    const std::string path = detail::path_setting("FERROCU_DRIVER");
    void* chosen = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    return !path.empty() &&
           (chosen == nullptr ||
            dlsym(chosen, "cuInit") !=
                dlsym(dlopen(real_driver_name, RTLD_LAZY | RTLD_NOLOAD), "cuInit"));
} catch (const std::bad_alloc&) {
    return true;
}

Verdict<> check_engine(const Current& current) noexcept {
    int is_coherent = 0;
    FERROCU_TRY(unless(
        cuDeviceGetAttribute(&is_coherent,
                             CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
                             current.device) != CUDA_SUCCESS ||
            is_coherent != 0,
        Reason::coherent_gpu));
    ferrocu_staging_state staging{};
    FERROCU_TRY(unless(ferrocu_staging_get_state(&staging) != FERROCU_OK || staging.threads < 2,
                       Reason::one_thread));
    static const bool is_for_another = has_other_driver();
    return unless(is_for_another, Reason::other_driver);
}

} // namespace

Verdict<Direction> examine(const Call& call) noexcept {
    const Current current = FERROCU_TRY(find_current());
    const RelaxedCapture relaxed;
    const Direction direction = FERROCU_TRY(examine_memory(call.copies[0], call.shape, current));
    for (const Copy& copy : call.copies.subspan(1)) {
        FERROCU_TRY(unless(FERROCU_TRY(examine_memory(copy, call.shape, current)) != direction,
                           Reason::arguments));
    }
    FERROCU_TRY(check_stream(call.stream, current));
    FERROCU_TRY(check_engine(current));
    return direction;
}

bool is_idle(CUstream stream) noexcept {
    const RelaxedCapture relaxed;
    unsigned flags = 0;
    if (cuStreamQuery(stream) != CUDA_SUCCESS || cuStreamGetFlags(stream, &flags) != CUDA_SUCCESS) {
        return false;
    }
    // New work on a blocking stream also comes after the legacy stream's.
    return stream == CU_STREAM_LEGACY || (flags & CU_STREAM_NON_BLOCKING) != 0 ||
           (!is_capturing(CU_STREAM_LEGACY) && cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS);
}

} // namespace ferrocu::boost

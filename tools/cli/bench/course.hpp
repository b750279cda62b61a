// The memory between which contiguous copies race. It imports the modules, so include it last.
#pragma once

#include "../generate.hpp"

#include <cuda_drv.h>
#include <ferrocu.h>

#include "race.hpp"

namespace cli {

inline constexpr std::size_t largest = gib;

/// Hands out one stretch after another of more memory than any cache holds.
struct Rotation {
    Bytes all;
    std::size_t at = 0;

    std::size_t next(std::size_t size, std::size_t skew = 0) {
        const std::size_t step = cu::detail::round_up(size + skew, 4 * kib);
        at = at + step <= all.size() ? at : 0;
        return std::exchange(at, at + step) + skew;
    }

    Bytes take(std::size_t size, std::size_t skew = 0) {
        return all.subspan(next(size, skew), size);
    }
};

enum class Way { up, down };
enum class Call { in_order, blocking, from_c };

inline cu::Result<> result_of(ferrocu_status status) {
    return status == FERROCU_OK ? cu::Result<>()
                                : cu::fail(cu::ErrorKind::other, "copy", ferrocu_last_error());
}

struct Course {
    cu::Stream stream;
    cu::DeviceBuffer<std::byte> device;
    std::shared_ptr<void> pinned;
    std::vector<std::byte> pageable;
    Rotation pinned_turns{{static_cast<std::byte*>(pinned.get()), largest}};
    Rotation pageable_turns{pageable};
    std::size_t verified = 0;
    /// To the C API the other stream is a borrowed one, on which each use records an event.
    std::shared_ptr<CUstream_st> c_stream{};

    static cu::Result<Course> lay(Bench& bench) {
        const auto stream = FERROCU_TRY(bench.stream());
        auto device = FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(stream, largest));
        auto pinned = FERROCU_TRY(host_alloc(largest));
        Course course{stream, std::move(device), std::move(pinned),
                      std::vector<std::byte>(2 * largest)};
        CUstream handle = nullptr;
        FERROCU_TRY(result_of(ferrocu_stream_create(stream.context().native(), 0, &handle)));
        course.c_stream.reset(handle, ferrocu_stream_destroy);
        generate(course.pageable);
        generate(course.pinned_turns.all);
        return course;
    }

    cu::Result<> plainly(Way way, Bytes host, std::size_t offset = 0,
                         const cu::Stream* on = nullptr) {
        CUstream handle = (on != nullptr ? *on : stream).native();
        const CUdeviceptr there = device.native() + offset;
        return way == Way::up ? api().memcpy_htod_async(there, host.data(), host.size(), handle)
                              : api().memcpy_dtoh_async(host.data(), there, host.size(), handle);
    }

    cu::Result<> plainly_blocking(Way way, Bytes host) {
        static const cu::driver::Entry<PFN_cuMemcpyDtoH_v3020> download("cuMemcpyDtoH", 3020);
        if (way == Way::down) {
            return download(host.data(), device.native(), host.size());
        }
        // The blocking upload returns before the data has landed.
        FERROCU_TRY(api().memcpy_htod(device.native(), host.data(), host.size()));
        return api().stream_synchronize(CU_STREAM_LEGACY);
    }

    cu::Result<> ours(Way way, Call call, Bytes host, std::size_t offset = 0) {
        const auto there = FERROCU_TRY(device.slice(offset, host.size()));
        if (call == Call::in_order) {
            return way == Way::up ? cu::copy(stream, host, there) : cu::copy(stream, there, host);
        }
        if (call == Call::blocking) {
            return way == Way::up ? cu::copy(host, there) : cu::copy(there, host);
        }
        CUcontext context = stream.context().native();
        CUstream handle = stream.native();
        const int status = way == Way::up
                               ? transfer_host_to_device(context, there.as_ptr(), host.data(),
                                                         host.size(), &handle)
                               : transfer_device_to_host(context, host.data(), there.as_ptr(),
                                                         host.size(), &handle);
        return status == 0 ? cu::Result<>() : cu::fail(cu::ErrorKind::other, "copy", "it failed");
    }

    /// Moves fresh bytes our way, with the driver and pinned memory on the other leg.
    cu::Result<> verify(Way way, Bytes host, const std::function<cu::Result<>()>& copy) {
        const Bytes witness = pinned_turns.all.first(host.size());
        generate(way == Way::up ? host : witness, 8 * largest * ++verified);
        FERROCU_TRY(way == Way::down ? plainly(Way::up, witness) : copy());
        FERROCU_TRY(stream.synchronize());
        FERROCU_TRY(way == Way::down ? copy() : plainly(Way::down, witness));
        FERROCU_TRY(stream.synchronize());
        return expect_same(witness, host);
    }
};

inline const char* name_of(Way way) {
    return way == Way::up ? "upload " : "download ";
}

} // namespace cli

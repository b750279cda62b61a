#include "machine.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr std::size_t box_width = 4093;
constexpr std::size_t box_rows = 16;

std::array<std::atomic<int>, 2> expected_copies;

bool is_pageable(CUdeviceptr address) {
    unsigned type = 0;
    auto attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void* value = &type;
    MUST(cuPointerGetAttributes(1, &attribute, &value, address));
    return type == 0;
}

/// Fills in what a 2D and a 3D copy have in common.
template <class Box>
Box box_between(Way way, Ends ends) {
    Box copy{};
    const bool is_up = way == Way::up;
    (is_up ? copy.srcMemoryType : copy.dstMemoryType) = CU_MEMORYTYPE_HOST;
    (is_up ? copy.dstMemoryType : copy.srcMemoryType) = CU_MEMORYTYPE_DEVICE;
    copy.srcHost = copy.dstHost = reinterpret_cast<void*>(ends.host);
    copy.srcDevice = copy.dstDevice = ends.device;
    copy.srcPitch = is_up ? 4101 : 4608;
    copy.dstPitch = is_up ? 4608 : 4101;
    copy.srcXInBytes = 3;
    copy.dstXInBytes = 8;
    copy.srcY = 1;
    copy.WidthInBytes = box_width;
    return copy;
}

template <class... Arguments>
CUresult call(const Entry& entry, CUstream stream, Arguments... arguments) {
    return entry.is_async()
               ? reinterpret_cast<CUresult (*)(Arguments..., CUstream)>(entry.function)(
                     arguments..., stream)
               : reinterpret_cast<CUresult (*)(Arguments...)>(entry.function)(arguments...);
}

CUresult copy_batch(const Entry& entry, CUdeviceptr to, CUdeviceptr from, std::size_t bytes,
                    CUstream stream) {
    const std::size_t half = bytes / 2;
    std::array targets{to + half + 7, to};
    std::array sources{from, from + bytes - half};
    std::array sizes{bytes - half, half};
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    std::size_t start = 0;
    std::size_t failed = 0;
    const auto with = [&](auto... rest) {
        return call(entry, stream, targets.data(), sources.data(), sizes.data(), sizes.size(),
                    &attributes, &start, std::size_t{1}, rest...);
    };
    return entry.version < 13000 ? with(&failed) : with();
}

} // namespace

void must(CUresult code, const char* call) {
    if (code != CUDA_SUCCESS) {
        print(std::string(call) + " failed: " + name_of(code));
        std::exit(1);
    }
}

CUdeviceptr address_of(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

CUDA_MEMCPY2D rectangle(Way way, Ends ends, std::size_t bytes) {
    auto copy = box_between<CUDA_MEMCPY2D>(way, ends);
    copy.Height = bytes / box_width / box_rows * box_rows;
    return copy;
}

CUDA_MEMCPY3D box(Way way, Ends ends, std::size_t bytes) {
    auto copy = box_between<CUDA_MEMCPY3D>(way, ends);
    copy.Height = copy.dstHeight = box_rows;
    copy.srcHeight = box_rows + 1;
    copy.dstZ = 1;
    copy.Depth = bytes / box_width / box_rows;
    return copy;
}

CUstream Entry::stream_for(CUstream given) const {
    return is_async() && given != nullptr ? given
           : is_per_thread                ? CU_STREAM_PER_THREAD
                                          : CU_STREAM_LEGACY;
}

std::size_t Entry::moved(std::size_t bytes) const {
    return is_box() ? bytes - bytes % (box_width * box_rows) : bytes;
}

CUresult Entry::operator()(Way way, Ends ends, std::size_t bytes, CUstream stream) const {
    if (has("2D")) {
        const auto copy = rectangle(way, ends, bytes);
        return call(*this, stream, &copy);
    }
    if (has("3D")) {
        const auto copy = box(way, ends, bytes);
        return call(*this, stream, &copy);
    }
    const CUdeviceptr to = way == Way::up ? ends.device : ends.host;
    const CUdeviceptr from = way == Way::up ? ends.host : ends.device;
    return has("Batch")  ? copy_batch(*this, to, from, bytes, stream)
           : has("HtoD") ? call(*this, stream, to, reinterpret_cast<const void*>(from), bytes)
           : has("DtoH") ? call(*this, stream, reinterpret_cast<void*>(to), from, bytes)
                         : call(*this, stream, to, from, bytes);
}

std::vector<Entry> all_entries() {
    // As the runtime does, it asks the function that it was given for that function again.
    decltype(&cuGetProcAddress) look_up = nullptr;
    MUST(cuGetProcAddress("cuGetProcAddress", reinterpret_cast<void**>(&look_up), 12000, 0,
                          nullptr));
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    std::vector<Entry> entries;
    const auto add = [&](const char* name, int since, const char* symbol, bool is_per_thread) {
        const std::string title =
            name + std::to_string(since) + (is_per_thread ? " per thread" : "");
        // A program asks for its own toolkit's version, which is later than the function's.
        if (void* found = nullptr;
            look_up(name, &found, std::max(since, 12000),
                    is_per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                  : CU_GET_PROC_ADDRESS_DEFAULT,
                    nullptr) == CUDA_SUCCESS &&
            found != nullptr) {
            entries.push_back({name, since, is_per_thread, true, found, title});
        }
        if (symbol != nullptr) {
            entries.push_back({name, since, is_per_thread, false, dlsym(driver, symbol), symbol});
        }
    };
#define EXPORTED(name, since, symbol, per_thread, parameters, arguments)                           \
    add(name, since, #symbol, false);                                                              \
    add(name, since, #per_thread, true);
#define LOOKED_UP(name, since, symbol, per_thread, parameters, arguments)                          \
    add(name, since, nullptr, false);                                                              \
    add(name, since, nullptr, true);
#include <boost/library/entry_points.def>
#undef LOOKED_UP
#undef EXPORTED
    return entries;
}

std::vector<Entry> plain_entries() {
    auto entries = all_entries();
    std::erase_if(entries,
                  [](const Entry& each) { return each.is_per_thread || !each.is_looked_up; });
    return entries;
}

CUcontext open_context() {
    CUcontext context = nullptr;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
    return context;
}

CUstream new_stream(unsigned flags) {
    CUstream stream = nullptr;
    MUST(cuStreamCreate(&stream, flags));
    return stream;
}

Arena::Arena(std::size_t largest) : pageable(span_of(largest) + 4 * kib) {
    ends.host = address_of(pageable.data());
    MUST(cuMemAlloc(&ends.device, pageable.size()));
    MUST(cuMemHostAlloc(reinterpret_cast<void**>(&pinned_), pageable.size(), 0));
}

Arena::~Arena() {
    cuStreamDestroy(stream_);
    cuMemFreeHost(pinned_);
    cuMemFree(ends.device);
}

void Arena::set(CUdeviceptr address, std::size_t length, bool is_source) {
    const bool is_direct = is_pageable(address);
    unsigned char* bytes = is_direct ? reinterpret_cast<unsigned char*>(address) : pinned_;
    // The period is a prime, so that no chunk or row that is out of place can match.
    constexpr std::size_t period = 16'411;
    std::uint64_t state = ++round_;
    for (std::size_t i = 0; i < std::min(period, length); ++i) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        bytes[i] = is_source ? static_cast<unsigned char>(state >> 56U) : 0;
    }
    for (std::size_t done = period; done < length; done *= 2) {
        std::memcpy(bytes + done, bytes, std::min(done, length - done));
    }
    if (!is_direct) {
        MUST(cuMemcpyAsync(address, address_of(pinned_), length, stream_));
        MUST(cuStreamSynchronize(stream_));
    }
}

void Arena::prepare(Way way, Ends where, std::size_t bytes) {
    set(where.host, span_of(bytes), way == Way::up);
    set(where.device, span_of(bytes), way == Way::down);
}

std::size_t Arena::digest(CUdeviceptr address, std::size_t bytes) {
    if (!is_pageable(address)) {
        MUST(cuMemcpyAsync(address_of(pinned_), address, span_of(bytes), stream_));
        MUST(cuStreamSynchronize(stream_));
        address = address_of(pinned_);
    }
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(address), span_of(bytes)});
}

std::string Arena::copy(const Entry& entry, Way way, Ends where, std::size_t bytes,
                        CUstream stream) {
    prepare(way, where, bytes);
    const CUresult code = entry(way, where, bytes, stream);
    const bool is_finished_with = is_pageable(where.host) && !entry.has("Batch");
    if (is_finished_with && way == Way::up) {
        std::memset(reinterpret_cast<void*>(where.host), 1, span_of(bytes));
    }
    if (!is_finished_with || way == Way::up) {
        MUST(cuStreamSynchronize(entry.stream_for(stream)));
    }
    return describe(entry, way, bytes) + ": " + name_of(code) + " " +
           std::to_string(digest(way == Way::up ? where.device : where.host, bytes));
}

std::string describe(const Entry& entry, Way way, std::size_t bytes) {
    return entry.title + (way == Way::up ? " up " : " down ") + std::to_string(bytes);
}

std::string name_of(CUresult code) {
    const char* name = nullptr;
    cuGetErrorName(code, &name);
    return name != nullptr ? name : std::to_string(code);
}

void print(const std::string& line) {
    std::puts(line.c_str());
    std::fflush(stdout);
}

void expect_taken(Way way, bool is_taken) {
    expected_copies.at(static_cast<std::size_t>(way)) += is_taken ? 1 : 0;
}

void print_expected() {
    print("to be taken: " + std::to_string(expected_copies[0]) + " up, " +
          std::to_string(expected_copies[1]) + " down");
}

// Sizes, alignments, kinds of memory, and threads.
#include "machine.hpp"

#include <array>
#include <thread>

namespace {

/// Device memory in pieces of 2 MiB, mapped side by side but for the one at `hole`.
CUdeviceptr map_pieces(std::size_t count, std::size_t hole = SIZE_MAX) {
    constexpr std::size_t piece = 2 * mib;
    CUdeviceptr start = 0;
    MUST(cuMemAddressReserve(&start, count * piece, 0, 0, 0));
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (std::size_t i = 0; i < count; ++i) {
        if (CUmemGenericAllocationHandle handle = 0; i != hole) {
            MUST(cuMemCreate(&handle, piece, &properties, 0));
            MUST(cuMemMap(start + i * piece, piece, 0, handle, 0));
            MUST(cuMemSetAccess(start + i * piece, piece, &access, 1));
            MUST(cuMemRelease(handle));
        }
    }
    return start;
}

} // namespace

void every_entry() {
    open_context();
    // More than a ring holds.
    constexpr std::size_t largest = 35 * mib + 11;
    Arena arena(largest);
    CUstream stream = new_stream();
    std::size_t skew = 0;
    const auto check = [&](const Entry& entry, Way way, std::size_t bytes) {
        skew = (skew + 37) % 257;
        const Ends ends{arena.ends.host + skew, arena.ends.device + skew * 3 % 256};
        print(arena.copy(entry, way, ends, bytes, stream));
        expect_taken(way, entry.moved(bytes) >= mib);
    };
    each_way(all_entries(), [&](const Entry& entry, Way way) { check(entry, way, mib + 70'001); });
    each_way(plain_entries(), [&](const Entry& entry, Way way) {
        for (const std::size_t bytes : {mib - 1, mib, 2 * mib, 2 * mib + 70'001}) {
            check(entry, way, bytes);
        }
        if (entry.name == "cuMemcpyAsync" || entry.name == "cuMemcpy3D") {
            check(entry, way, largest);
        }
    });
}

void kinds_of_memory() {
    CUcontext context = open_context();
    constexpr std::size_t bytes = 2 * mib + 70'001;
    constexpr std::size_t span = span_of(bytes);
    Arena arena(bytes);
    CUstream stream = new_stream();
    auto entries = plain_entries();
    std::erase_if(entries,
                  [](const Entry& each) { return each.has("2D") || each.version == 12080; });
    const auto check = [&](const char* kind, Ends ends, bool is_taken) {
        each_way(entries, [&](const Entry& entry, Way way) {
            print(kind + (" " + arena.copy(entry, way, ends, bytes, stream)));
            expect_taken(way, is_taken);
        });
    };
    const auto [host, device] = arena.ends;

    CUdeviceptr other = 0;
    MUST(cuMemAllocAsync(&other, span, stream));
    MUST(cuStreamSynchronize(stream));
    check("pool", {host, other}, true);
    check("mapped", {host, map_pieces(2)}, true);
    MUST(cuMemAllocManaged(&other, span, CU_MEM_ATTACH_GLOBAL));
    check("managed", {host, other}, false);
    check("managed host", {other, device}, false);
    void* pinned = nullptr;
    MUST(cuMemHostAlloc(&pinned, span, 0));
    check("pinned", {address_of(pinned), device}, false);
    MUST(cuMemHostRegister(arena.pageable.data(), span, 0));
    check("registered", arena.ends, false);
    MUST(cuMemHostUnregister(arena.pageable.data()));

    // The driver goes by a range's first byte.
    std::erase_if(entries, [](const Entry& each) { return each.has("Batch"); });
    unsigned char* middle = arena.pageable.data() + mib - host % (4 * kib);
    MUST(cuMemHostRegister(middle, 64 * kib, 0));
    check("pinned in the middle", arena.ends, true);
    MUST(cuMemHostUnregister(middle));

    // A range whose second page on is pinned, as when a program registers whole pages of it.
    unsigned char* second = arena.pageable.data() + 8 * kib - host % (4 * kib);
    std::vector<Entry> ranges = entries;
    std::erase_if(ranges, [](const Entry& each) { return each.is_box(); });
    MUST(cuMemHostRegister(second, span - 8 * kib, 0));
    each_way(ranges, [&](const Entry& entry, Way way) {
        const Ends ends{address_of(second) - 4 * kib, device};
        print("pinned but for the start " + arena.copy(entry, way, ends, bytes, stream));
    });
    MUST(cuMemHostUnregister(second));

    const CUdeviceptr with_hole = map_pieces(4, 2);
    each_way(entries, [&](const Entry& entry, Way way) {
        // All that lies before the hole must stay as it is.
        std::vector<unsigned char> wide(span_of(6 * mib), 9);
        MUST(cuMemsetD8(with_hole, 7, 4 * mib));
        MUST(cuCtxSynchronize());
        const CUresult code = entry(way, {address_of(wide.data()), with_hole}, 6 * mib, stream);
        MUST(cuCtxSynchronize());
        print("hole " + describe(entry, way, 6 * mib) + ": " + name_of(code) + " " +
              std::to_string(arena.digest(with_hole, bytes) ^
                             arena.digest(address_of(wide.data()), bytes)));
    });

    CUcontext another = nullptr;
    CUresult (*create)(CUcontext*, unsigned, CUdevice) = nullptr;
    MUST(cuGetProcAddress("cuCtxCreate", reinterpret_cast<void**>(&create), 3020, 0, nullptr));
    MUST(create(&another, 0, 0));
    MUST(cuMemAlloc(&other, span));
    MUST(cuCtxSetCurrent(context));
    std::erase_if(entries, [](const Entry& each) { return !each.is_async(); });
    check("another context's", {host, other}, false);
}

void many_threads() {
    CUcontext context = open_context();
    std::array<std::string, 4> results;
    std::vector<std::thread> threads;
    threads.reserve(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
        threads.emplace_back([&, i] {
            MUST(cuCtxSetCurrent(context));
            Arena arena(2 * mib);
            // Two of them share the legacy stream.
            CUstream stream = i < 2 ? nullptr : new_stream();
            each_way(plain_entries(), [&](const Entry& entry, Way way) {
                // Whether a short upload is taken depends on its stream being idle.
                if (!entry.has("Batch") && (stream != nullptr || !entry.is_async())) {
                    results.at(i) +=
                        arena.copy(entry, way, arena.ends, mib + 99'999, stream) + "\n";
                    expect_taken(way);
                }
            });
        });
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
        threads[i].join();
        print(results.at(i));
    }
}

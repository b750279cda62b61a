// What a copy comes after, when it reads its source, and when it returns.
#include "machine.hpp"

#include <ferrocu_sim.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

namespace {

using namespace std::chrono_literals;

/// A host function that holds its stream until the copy's call returns, or for a time after it
/// began.
struct Delay {
    static void run(void* erased) {
        auto& self = *static_cast<Delay*>(erased);
        while (!self.has_begun) {
            std::this_thread::sleep_for(100us);
        }
        const auto end = std::chrono::steady_clock::now() + self.longest;
        while (!self.has_returned && std::chrono::steady_clock::now() < end) {
            std::this_thread::sleep_for(100us);
        }
        // The simulator's lock shows a thread sanitizer that the copy's first read is over.
        if (self.sim != nullptr) {
            self.sim->calls(nullptr);
        }
        if (self.written != nullptr) {
            std::memset(self.written, 5, self.bytes);
        }
        self.has_ended = true;
    }

    std::chrono::milliseconds longest;
    unsigned char* written;
    std::size_t bytes;
    const ferrocu_sim_api* sim = ferrocu_sim();
    std::atomic<bool> has_begun = false;
    std::atomic<bool> has_returned = false;
    std::atomic<bool> has_ended = false;
};

/// Copies behind work on `earlier` that writes the source.
void copy_behind(Arena& arena, const Entry& entry, Way way, std::size_t bytes, CUstream earlier,
                 CUstream stream) {
    // The driver reads the first 2 MiB of such an upload at once, and waits only if there is more.
    const bool reads_at_once = way == Way::up && entry.is_async() && !entry.has("Batch");
    const bool is_short = entry.moved(bytes) <= 2 * mib;
    arena.prepare(way, arena.ends, bytes);
    Delay delay{!reads_at_once ? 15ms
                : is_short     ? 20s
                               : 300ms,
                way == Way::up ? arena.pageable.data() : nullptr, span_of(bytes)};
    MUST(cuLaunchHostFunc(earlier, Delay::run, &delay));
    MUST(cuMemsetD8Async(arena.ends.device, 6, span_of(bytes), earlier));
    delay.has_begun = true;
    const CUresult code = entry(way, arena.ends, bytes, stream);
    const bool has_waited = delay.has_ended;
    delay.has_returned = true;
    MUST(cuCtxSynchronize());
    print(
        describe(entry, way, bytes) + ": " + name_of(code) +
        (entry.has("Batch") ? " "
         : has_waited       ? " waited "
                            : " returned at once ") +
        std::to_string(arena.digest(way == Way::up ? arena.ends.device : arena.ends.host, bytes)));
    expect_taken(way, !entry.has("Batch") && !(reads_at_once && (is_short || entry.is_box())));
}

void copy_in_capture(Arena& arena, const Entry& entry, Way way, CUstream captured,
                     CUstream stream) {
    constexpr std::size_t bytes = 3 * mib;
    arena.prepare(way, arena.ends, bytes);
    MUST(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    const CUresult code = entry(way, arena.ends, bytes, stream);
    CUgraph graph = nullptr;
    const CUresult ended = cuStreamEndCapture(captured, &graph);
    if (graph != nullptr && stream == captured) {
        // A graph reads its source when it runs.
        arena.prepare(way, arena.ends, bytes);
        CUgraphExec ready = nullptr;
        MUST(cuGraphInstantiateWithFlags(&ready, graph, 0));
        MUST(cuGraphLaunch(ready, captured));
    }
    MUST(cuCtxSynchronize());
    print(
        describe(entry, way, bytes) + ": " + name_of(code) + " " + name_of(ended) + " " +
        std::to_string(arena.digest(way == Way::up ? arena.ends.device : arena.ends.host, bytes)));
}

} // namespace

void kinds_of_stream() {
    open_context();
    constexpr std::size_t bytes = mib + 99'999;
    Arena arena(bytes);
    CUstream urgent = nullptr;
    MUST(cuStreamCreateWithPriority(&urgent, CU_STREAM_NON_BLOCKING, -1));
    auto entries = all_entries();
    std::erase_if(entries, [](const Entry& each) { return !each.is_looked_up || each.has("2D"); });
    for (CUstream stream :
         {CUstream(), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, new_stream(0), urgent}) {
        each_way(entries, [&](const Entry& entry, Way way) {
            if (!entry.has("Batch") && (entry.is_async() || stream == nullptr)) {
                copy_behind(arena, entry, way, bytes, entry.stream_for(stream), stream);
            }
        });
    }
}

void earlier_work() {
    open_context();
    Arena arena(4 * mib);
    CUstream blocking = new_stream(0);
    CUstream apart = new_stream();
    each_way(plain_entries(), [&](const Entry& entry, Way way) {
        copy_behind(arena, entry, way, 4 * mib, entry.stream_for(apart), apart);
        // The legacy stream and the blocking ones wait for each other.
        if (!entry.is_async()) {
            copy_behind(arena, entry, way, 4 * mib, blocking, nullptr);
        } else if (entry.name == "cuMemcpyAsync" || entry.has("Batch")) {
            copy_behind(arena, entry, way, 4 * mib, CU_STREAM_LEGACY, blocking);
        }
    });
    // Work on an unrelated stream holds nothing up, not even the first pinning of a large ring.
    Arena large(8 * mib);
    Delay delay{20s, nullptr, 0};
    delay.has_begun = true;
    MUST(cuLaunchHostFunc(new_stream(), Delay::run, &delay));
    const CUresult code =
        cuMemcpyHtoDAsync(large.ends.device, large.pageable.data(), 8 * mib, apart);
    print("beside a held stream: " + name_of(code) + (delay.has_ended ? " waited" : " returned"));
    delay.has_returned = true;
    MUST(cuCtxSynchronize());
    expect_taken(Way::up);
}

void captures() {
    open_context();
    Arena arena(3 * mib);
    CUstream blocking = new_stream(0);
    CUstream captured = new_stream();
    CUstream apart = new_stream();
    each_way(plain_entries(), [&](const Entry& entry, Way way) {
        if (entry.is_async()) {
            copy_in_capture(arena, entry, way, captured, captured);
        }
        // The legacy stream would join the capture of a blocking one.
        copy_in_capture(arena, entry, way, blocking, nullptr);
        print("beside a capture:");
        copy_in_capture(arena, entry, way, captured, apart);
        expect_taken(way);
    });
}

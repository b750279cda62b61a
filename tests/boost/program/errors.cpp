// Calls that fail, and contexts and processes that end.
#include "machine.hpp"

#include <ferrocu_sim.h>

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <functional>

namespace {

constexpr std::size_t usual = 3 * mib;

std::string primary_state() {
    unsigned flags = 0;
    int is_active = 0;
    MUST(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
    return is_active != 0 ? "the primary context is active" : "the primary context has ended";
}

void copy_each_way(const char* when) {
    Arena arena(usual);
    each_way({plain_entries().front()}, [&](const Entry& entry, Way way) {
        print(when + (" " + arena.copy(entry, way, arena.ends, usual, nullptr)));
        expect_taken(way);
    });
}

void bad_boxes(
    Arena& arena,
    const std::function<void(const std::string&, Way, const std::function<CUresult()>&)>& check) {
    using Change = void (*)(CUDA_MEMCPY3D&);
    const std::array<Change, 11> changes{
        [](CUDA_MEMCPY3D& c) { c.srcPitch = c.WidthInBytes - 1; },
        [](CUDA_MEMCPY3D& c) { c.dstXInBytes = c.dstPitch - 8; },
        [](CUDA_MEMCPY3D& c) { c.dstY = 1; },
        [](CUDA_MEMCPY3D& c) { c.dstPitch = std::size_t{1} << 31U; },
        [](CUDA_MEMCPY3D& c) { c.dstZ = 50; },
        [](CUDA_MEMCPY3D& c) { c.dstZ = SIZE_MAX / 2; },
        [](CUDA_MEMCPY3D& c) { c.srcLOD = 1; },
        [](CUDA_MEMCPY3D& c) { c.reserved1 = &c; },
        [](CUDA_MEMCPY3D& c) { c.dstMemoryType = CU_MEMORYTYPE_ARRAY; },
        [](CUDA_MEMCPY3D& c) { c.srcMemoryType = CUmemorytype(); },
        [](CUDA_MEMCPY3D& c) {
            c.srcMemoryType = CU_MEMORYTYPE_DEVICE;
            c.srcDevice = address_of(c.srcHost);
        }};
    for (std::size_t i = 0; i < changes.size(); ++i) {
        // The first is short enough that the driver would not wait.
        for (const std::size_t bytes : {2 * mib, usual}) {
            CUDA_MEMCPY3D copy = box(Way::up, arena.ends, bytes);
            changes.at(i)(copy);
            check("box " + std::to_string(i), Way::up,
                  [&] { return cuMemcpy3DAsync(&copy, nullptr); });
        }
    }
    check("no box", Way::up, [] { return cuMemcpy3D(nullptr); });
    check("no rectangle", Way::up, [] { return cuMemcpy2D(nullptr); });
}

} // namespace

void bad_arguments() {
    std::vector<unsigned char> early(usual);
    print("before cuInit: " + name_of(cuMemcpyHtoD(4096, early.data(), usual)));
    print("and still: " + name_of(cuCtxSynchronize()));
    CUcontext context = open_context();
    Arena arena(usual);
    CUstream stream = new_stream();
    const Ends ends = arena.ends;
    const auto check = [&](const std::string& what, Way way,
                           const std::function<CUresult()>& copy) {
        arena.prepare(way, ends, usual);
        const CUresult code = copy();
        MUST(cuCtxSetCurrent(context));
        MUST(cuCtxSynchronize());
        print(what + ": " + name_of(code) + " " +
              std::to_string(arena.digest(ends.device, usual) ^ arena.digest(ends.host, usual)));
    };
    each_way(plain_entries(), [&](const Entry& entry, Way way) {
        const std::string name = describe(entry, way, usual);
        check(name + " past the end", way, [&] {
            return entry(way, {ends.host, ends.device + 2 * mib + 512 * kib}, usual, stream);
        });
        check(name + " with no context", way, [&] {
            MUST(cuCtxSetCurrent(nullptr));
            return entry(way, ends, usual, nullptr);
        });
        if (entry.has("Batch")) {
            check(name + " on the legacy stream", way,
                  [&] { return entry(way, ends, usual, nullptr); });
            return;
        }
        // In a batch the driver would follow the pointer.
        check(name + " with no device memory", way,
              [&] { return entry(way, {ends.host, 0}, usual, stream); });
        if (entry.has("to")) {
            check(name + " the wrong way round", way,
                  [&] { return entry(way, {ends.device, ends.host}, 2 * mib, stream); });
        }
    });
    bad_boxes(arena, check);
}

void lifetimes() {
    open_context();
    copy_each_way("first");
    MUST(cuDevicePrimaryCtxRelease(0));
    print(primary_state());
    open_context();
    copy_each_way("opened again");
    MUST(cuDevicePrimaryCtxReset(0));
    open_context();
    copy_each_way("after a reset");

    Arena arena(usual);
    if (const pid_t child = fork(); child == 0) {
        print("in a child: " +
              name_of(cuMemcpyHtoD(arena.ends.device, arena.pageable.data(), usual)));
        _exit(0);
    } else {
        int status = 0;
        waitpid(child, &status, 0);
        print("the child's status: " + std::to_string(status));
    }
    copy_each_way("after a fork");
    print(wait(nullptr) < 0 ? "no other child" : "another child");
}

void injected_faults() {
    const ferrocu_sim_api& sim = *ferrocu_sim();
    constexpr std::size_t bytes = 2 * mib + 70'001;
    int failures = 0;
    int recoveries = 0;
    MUST(cuInit(0));
    auto entries = plain_entries();
    std::erase_if(entries, [](const Entry& each) {
        return each.name != "cuMemcpyAsync" && each.name != "cuMemcpy3D" && each.version != 13000;
    });
    each_way(entries, [&](const Entry& entry, Way way) {
        std::size_t wanted = 0;
        // The first round has no fault. Each has a new context, in which a ring must be pinned.
        for (int nth = 0;; ++nth) {
            open_context();
            const std::uint64_t fired = sim.faults_fired();
            {
                Arena arena(bytes);
                CUstream stream = new_stream();
                arena.prepare(way, arena.ends, bytes);
                sim.fail(nth == 0
                             ? ""
                             : ("*:" + std::to_string(nth) + (nth % 4 == 0 ? "+" : "")).c_str());
                const CUresult code = entry(way, arena.ends, bytes, stream);
                sim.fail(nullptr);
                MUST(cuCtxSynchronize());
                const std::size_t got =
                    arena.digest(way == Way::up ? arena.ends.device : arena.ends.host, bytes);
                wanted = nth == 0 ? got : wanted;
                if (code == CUDA_SUCCESS && got != wanted) {
                    print(describe(entry, way, bytes) + ": wrong data after fault " +
                          std::to_string(nth));
                    std::exit(1);
                }
                ++(code == CUDA_SUCCESS ? recoveries : failures);
            }
            MUST(cuDevicePrimaryCtxRelease(0));
            if (nth != 0 && sim.faults_fired() == fired) {
                break;
            }
        }
    });
    print(failures > 0 && recoveries > 100 ? "right data or an error" : "too few faults");
}

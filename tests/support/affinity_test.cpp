// The process's cores, under the real OpenMP runtimes.
#include "threads.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <future>

#include <ferrocu/support.hpp>

using namespace test;
using ferrocu::detail::find_affinity;
using ferrocu::detail::start_workers;

#define NEEDS_TWO_CORES()                                                                          \
    if (cores_of(is_child() ? getppid() : 0).size() < 2) {                                         \
        SKIP("needs two cores");                                                                   \
    }

namespace {

bool has_libgomp() {
    return run({"true"}, {"LD_PRELOAD=libgomp.so.1"}).output.empty();
}

/// Preloaded, it binds the main thread before any of the library's code runs, as it does where the
/// library comes in by dlopen.
Outcome run_under_libgomp(const std::string& binding) {
    return run_this_case({"LD_PRELOAD=libgomp.so.1", binding});
}

void check_workers_get(const std::vector<unsigned>& cores) {
    CHECK(find_affinity().given == cores);
    REQUIRE(start_workers(1) == 1);
    CHECK(await_workers(1, [&](pid_t worker) { return cores_of(worker) == cores; }).size() == 1);
}

} // namespace

TEST_CASE("libgomp's binding of the main thread is not the process's") {
    NEEDS_TWO_CORES()
    if (is_child()) {
        if (cores_of(0) == cores_of(getppid())) {
            SKIP("needs two places");
        }
        return check_workers_get(cores_of(getppid()));
    }
    if (!has_libgomp()) {
        SKIP("needs libgomp");
    }
    for (const char* binding : {"OMP_PROC_BIND=true", "OMP_PLACES=cores", "OMP_PLACES=threads"}) {
        expect_success(run_under_libgomp(binding));
    }
}

TEST_CASE("a launcher's binding holds, with OpenMP's or without") {
    if (is_child()) {
        const std::vector<unsigned> last{cores_of(getppid()).back()};
        CHECK(ferrocu::detail::usable_cores() == 1);
        CHECK(ferrocu::detail::reachable_cores() == 1);
        return check_workers_get(last);
    }
    NEEDS_TWO_CORES()
    const auto all = cores_of(0);
    bind_thread(0, {all.back()});
    expect_success(run_this_case());
    if (has_libgomp()) {
        expect_success(run_under_libgomp("OMP_PROC_BIND=true"));
    }
    bind_thread(0, all);
}

TEST_CASE("LLVM's OpenMP is not started by the library, and its binding is not the process's") {
    NEEDS_TWO_CORES()
    IN_NEW_PROCESS("OMP_PROC_BIND=true", "OMP_PLACES=threads")
    void* runtime = dlopen("libomp.so.5", RTLD_NOW | RTLD_LOCAL);
    if (runtime == nullptr) {
        SKIP("needs libomp");
    }
    const auto all = cores_of(0);
    CHECK(find_affinity().given == all);
    CHECK(cores_of(0) == all);
    reinterpret_cast<int (*)()>(dlsym(runtime, "omp_get_num_places"))();
    REQUIRE(cores_of(0).size() == 1);
    check_workers_get(all);
}

TEST_CASE("a main thread that is pinned to one core leaves the workers the other threads' cores") {
    NEEDS_TWO_CORES()
    IN_NEW_PROCESS()
    const auto all = cores_of(0);
    std::promise<void> done;
    const auto other = std::async(std::launch::async, [&] { done.get_future().wait(); });
    bind_thread(0, {all.front()});
    CHECK(find_affinity().given == all);
    done.set_value();
    other.wait();
}

TEST_CASE("more workers than a program bound itself to get the cores that it started with") {
    NEEDS_TWO_CORES()
    IN_NEW_PROCESS()
    const auto all = cores_of(0);
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        bind_thread(std::stoi(task.path().filename()), {all.front()});
    }
    CHECK(ferrocu::detail::usable_cores() == 1);
    CHECK(ferrocu::detail::reachable_cores() == all.size());
    REQUIRE(start_workers(1) == 1);
    CHECK(await_workers(1, [&](pid_t worker) { return cores_of(worker) == all; }).size() == 1);
}

TEST_CASE("workers inherit no affinity from the thread that starts them") {
    NEEDS_TWO_CORES()
    IN_NEW_PROCESS()
    const auto all = cores_of(0);
    std::thread([&] {
        bind_thread(0, {all.back()});
        check_workers_get(all);
    }).join();
}

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

class CpuMask {
public:
    [[nodiscard]] static CpuMask of_thread(pid_t thread) noexcept {
        CpuMask mask;
        sched_getaffinity(thread, sizeof mask.sets_, mask.sets_.data());
        return mask;
    }

    void add(unsigned core) noexcept { CPU_SET_S(core, sizeof sets_, sets_.data()); }

    void add(const CpuMask& other) noexcept {
        CPU_OR_S(sizeof sets_, sets_.data(), sets_.data(), other.sets_.data());
    }

    void add_all() noexcept {
        for (long core = sysconf(_SC_NPROCESSORS_CONF); core-- > 0;) {
            add(static_cast<unsigned>(core));
        }
    }

    [[nodiscard]] std::vector<unsigned> cores() const {
        std::vector<unsigned> all;
        for (unsigned core = 0; core < 8 * sizeof sets_; ++core) {
            if (CPU_ISSET_S(core, sizeof sets_, sets_.data())) {
                all.push_back(core);
            }
        }
        return all;
    }

    void apply_to(pthread_t thread) const noexcept {
        pthread_setaffinity_np(thread, sizeof sets_, sets_.data());
    }

private:
    /// Room for 8,192 cores; one cpu_set_t stops at 1,024.
    std::array<cpu_set_t, 8> sets_{};
};

/// LLVM's and Intel's OpenMP bind the main thread at their first use, which is usually after this.
const CpuMask mask_at_load = CpuMask::of_thread(getpid());

bool is_openmp_told_to_bind() {
    const std::string binding = setting("OMP_PROC_BIND");
    return (!binding.empty() && binding != "false") || !setting("OMP_PLACES").empty() ||
           !setting("GOMP_CPU_AFFINITY").empty() || !setting("KMP_AFFINITY").empty();
}

/// By name and not by symbol: Python packages load renamed copies, outside the global scope.
std::vector<std::string> openmp_libraries() {
    std::vector<std::string> paths;
    dl_iterate_phdr(
        [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
            const std::string_view path = object->dlpi_name;
            if (path.find("omp", path.rfind('/') + 1) != std::string_view::npos) {
                static_cast<std::vector<std::string>*>(found)->emplace_back(path);
            }
            return 0;
        },
        &paths);
    return paths;
}

/// libgomp binds the main thread as it is loaded, so only its places say what that had before.
/// False for LLVM's and Intel's runtimes, which a question would start, and which would then bind
/// the thread that asked.
bool add_openmp_places(const std::string& path, CpuMask& mask) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) {
        return true;
    }
    const auto closed = gsl::finally([&] { dlclose(library); });
    if (dlsym(library, "__kmpc_fork_call") != nullptr) {
        return false;
    }
    const auto count = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
    const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
    const auto list =
        reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
    const bool has_places = count != nullptr && size != nullptr && list != nullptr;
    for (int place = 0; has_places && place < count(); ++place) {
        std::vector<int> cores(static_cast<std::size_t>(size(place)));
        list(place, cores.data());
        for (const int core : cores) {
            mask.add(static_cast<unsigned>(core));
        }
    }
    return true;
}

} // namespace

Affinity find_affinity() {
    CpuMask given = CpuMask::of_thread(getpid());
    CpuMask threads;
    for (const std::string& thread : subfolders("/proc/self/task")) {
        threads.add(CpuMask::of_thread(static_cast<pid_t>(parse_number(thread).value_or(0))));
    }
    CpuMask reachable = mask_at_load;
    reachable.add(threads);
    if (is_openmp_told_to_bind()) {
        given.add(reachable);
        for (const std::string& path : openmp_libraries()) {
            if (!add_openmp_places(path, given)) {
                reachable.add_all();
            }
        }
    } else if (const std::size_t count = given.cores().size(); count == 1) {
        // One core is a pinned thread. More is how a program binds itself, as to its GPU's node.
        given.add(threads);
    } else if (count == 0) {
        given.add_all();
    }
    reachable.add(given);
    return {given.cores(), reachable.cores()};
}

void start_detached_thread(std::function<void()> run, std::span<const unsigned> cores) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    // Fault signals stay unblocked: the user's memory may rely on a handler, or deserve a crash
    // report.
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const auto restore = gsl::finally([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    CpuMask mask;
    for (const unsigned core : cores) {
        mask.add(core);
    }
    std::thread thread(std::move(run));
    // From here, since by itself it would first have to wait for a turn on this thread's core.
    mask.apply_to(thread.native_handle());
    thread.detach();
}

} // namespace ferrocu::detail

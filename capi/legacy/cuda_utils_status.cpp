// cuda_utils.h: ending the program after a failure that C++ code never looked at.
#define FERROCU_INT_STATUS
#include <cuda_utils.h>

#include <dlfcn.h>
#include <unistd.h>
#include <unwind.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

import ferrocu.driver.detail;
import ferrocu.capi;

using namespace ferrocu;

namespace {

std::atomic<bool> main_thread_is_exiting = false;
std::atomic<bool> is_ending_program = false;

/// `exit` destroys its thread's thread-locals first. An `atexit` handler would be too late for the
/// statics that are made after it is registered.
struct ExitWatch {
    ~ExitWatch() { main_thread_is_exiting = true; }
};

[[gnu::constructor]] void watch_main_thread() {
    // Another thread that loads the library may end long before the program does.
    if (gettid() == getpid()) {
        [[maybe_unused]] thread_local const ExitWatch watch;
    }
}

/// Whether `exit` is among this thread's callers, which nothing but the stack can say.
bool is_inside_exit() {
    const auto look = [](_Unwind_Context* frame, void* found) {
        const auto start = _Unwind_GetRegionStart(frame);
        // The address serves a static program. A dynamic one may have only that of a stub.
        Dl_info symbol{};
        if (start == reinterpret_cast<std::uintptr_t>(&exit) ||
            (dladdr(reinterpret_cast<void*>(start), &symbol) != 0 && symbol.dli_sname != nullptr &&
             strcmp(symbol.dli_sname, "exit") == 0)) {
            *static_cast<bool*>(found) = true;
        }
        return _URC_NO_REASON;
    };
    bool found = false;
    _Unwind_Backtrace(look, &found);
    return found;
}

bool is_another_thread_exiting() {
    return main_thread_is_exiting || (detail::should_leak() && !detail::was_forked);
}

} // namespace

void ferrocu_unchecked_failure(const char* function) {
    if (capi::has_handler() || std::uncaught_exceptions() > 0 || is_inside_exit() ||
        (is_another_thread_exiting() && !is_ending_program)) {
        return;
    }
    if (!is_ending_program.exchange(true)) {
        std::fprintf(stderr, "%s: the failure was not checked, so the program ends\n", function);
        std::exit(EXIT_FAILURE);
    }
    // Threads often fail together. This one must neither compute on nor enter `exit` beside the
    // first. A destructor may be waiting to join it, so it waits only as long as an exit may take.
    std::this_thread::sleep_for(std::chrono::milliseconds(5000));
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

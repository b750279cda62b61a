// The library that takes the driver's name. Every symbol that it lacks is found in the driver,
// which is its dependency.
#include "../names.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstring>

#include "forms.hpp"

#undef cuGetProcAddress

namespace ferrocu::boost {

Tally* tally = nullptr;

namespace {

[[gnu::constructor]] void start_counting() {
    tally = find_tally();
    if (tally != nullptr) {
        ++tally->processes;
    }
}

[[gnu::destructor]] void report_at_exit() {
    if (tally != nullptr && tally->program == getpid()) {
        print_once(*tally);
    }
}

/// One of the driver's functions, found at the latest when it is first needed.
struct DriverFunction {
    template <class Function>
    [[nodiscard]] Function get() noexcept {
        void* known = address.load(std::memory_order_relaxed);
        return reinterpret_cast<Function>(known != nullptr ? known : find());
    }

    [[gnu::cold]] void* find() noexcept {
        void* found = dlsym(dlopen(real_driver_name, RTLD_LAZY | RTLD_NOLOAD), symbol);
        address.store(found, std::memory_order_relaxed);
        return found;
    }

    const char* symbol;
    std::atomic<void*> address = nullptr;
};

template <class... Parameters>
auto forward_to(DriverFunction& driver, CUstream default_stream,
                CUresult (* /*entry_point*/)(Parameters...)) noexcept {
    return [&driver, default_stream](Parameters... arguments) {
        const Original<Parameters...> original{driver.get<CUresult (*)(Parameters...)>(),
                                               default_stream};
        return original.function != nullptr ? intercept(original, arguments...)
                                            : CUDA_ERROR_NOT_FOUND;
    };
}

} // namespace
} // namespace ferrocu::boost

using namespace ferrocu::boost;

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming,
// misc-use-anonymous-namespace)
#define DEFINE(linkage, symbol, default_stream, parameters, arguments)                             \
    static DriverFunction driver_##symbol{#symbol};                                                \
    linkage CUresult symbol parameters {                                                           \
        return forward_to(driver_##symbol, default_stream, symbol) arguments;                      \
    }
#define EXPORTED(name, since, symbol, per_thread, parameters, arguments)                           \
    DEFINE(extern "C", symbol, CU_STREAM_LEGACY, parameters, arguments)                            \
    DEFINE(extern "C", per_thread, CU_STREAM_PER_THREAD, parameters, arguments)
#define LOOKED_UP(name, since, symbol, per_thread, parameters, arguments)                          \
    DEFINE(static, symbol, CU_STREAM_LEGACY, parameters, arguments)                                \
    DEFINE(static, per_thread, CU_STREAM_PER_THREAD, parameters, arguments)
#include "entry_points.def"
#undef LOOKED_UP
#undef EXPORTED
#undef DEFINE
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming,
// misc-use-anonymous-namespace)

extern "C" CUresult cuGetProcAddress(const char* name, void** function, int version,
                                     cuuint64_t flags);

namespace {

DriverFunction driver_look_up{"cuGetProcAddress"};
DriverFunction driver_look_up_v2{"cuGetProcAddress_v2"};

/// Finding one takes the loader's lock, which a thread that waits for the first copy may hold.
[[gnu::constructor]] void find_driver_functions() {
#define EXPORTED(name, since, symbol, per_thread, parameters, arguments)                           \
    driver_##symbol.find();                                                                        \
    driver_##per_thread.find();
#define LOOKED_UP(...)
#include "entry_points.def"
#undef LOOKED_UP
#undef EXPORTED
    driver_look_up.find();
    driver_look_up_v2.find();
}

struct EntryPoint {
    const char* name;
    int since;
    cuuint64_t flags;
    void* ours;
    DriverFunction* driver;
};

/// Replaces the driver's answer if it is the very function that an entry point stands for. A later
/// version, whose signature may differ, is another function.
void substitute(const char* name, void*& answer) noexcept {
    constexpr cuuint64_t legacy = CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    constexpr int first_with_per_thread_streams = 7000;
    static const EntryPoint entry_points[] = {
        {"cuGetProcAddress", 11030, legacy, reinterpret_cast<void*>(cuGetProcAddress),
         &driver_look_up},
        {"cuGetProcAddress", 12000, legacy, reinterpret_cast<void*>(cuGetProcAddress_v2),
         &driver_look_up_v2},
#define EXPORTED(name, since, symbol, per_thread, parameters, arguments)                           \
    {name, since, legacy, reinterpret_cast<void*>(symbol), &driver_##symbol},                      \
        {name, std::max(since, first_with_per_thread_streams),                                     \
         CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, reinterpret_cast<void*>(per_thread),       \
         &driver_##per_thread},
#define LOOKED_UP EXPORTED
#include "entry_points.def"
#undef LOOKED_UP
#undef EXPORTED
    };
    if (answer == nullptr || is_in_engine()) {
        return;
    }
    const auto look_up = driver_look_up_v2.get<decltype(&cuGetProcAddress_v2)>();
    for (const EntryPoint& each : entry_points) {
        if (void* known = nullptr;
            look_up != nullptr && std::strcmp(each.name, name) == 0 &&
            look_up(name, &known, each.since, each.flags, nullptr) == CUDA_SUCCESS &&
            known == answer) {
            each.driver->address.store(std::exchange(answer, each.ours), std::memory_order_relaxed);
            return;
        }
    }
}

template <class... Rest>
CUresult look_up_through(DriverFunction& driver, const char* name, void** function,
                         Rest... rest) noexcept {
    const auto look_up = driver.get<CUresult (*)(const char*, void**, Rest...)>();
    const CUresult code =
        look_up != nullptr ? look_up(name, function, rest...) : CUDA_ERROR_NOT_FOUND;
    if (code == CUDA_SUCCESS) {
        substitute(name, *function);
    }
    return code;
}

} // namespace

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
    return look_up_through(driver_look_up, name, function, version, flags);
}

CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
    return look_up_through(driver_look_up_v2, name, function, version, flags, status);
}

#include <pthread.h>

#include <filesystem>
#include <numeric>

#include "sweep.hpp"

#include <ferrocu/context.detail.hpp>
#include <ferrocu/tracking.hpp>

namespace sweep {
namespace {

/// Empties the thread's stack of contexts, and gives them from the top.
std::vector<CUcontext> take_stack() {
    std::vector<CUcontext> stack;
    while (current_context() != nullptr) {
        must(api().ctx_pop_current(&stack.emplace_back()));
    }
    return stack;
}

std::vector<CUcontext> read_stack() {
    auto stack = take_stack();
    for (std::size_t i = stack.size(); i-- != 0;) {
        must(api().ctx_push_current(stack[i]));
    }
    return stack;
}

bool has_default_capture_mode() {
    auto mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    must(api().thread_exchange_stream_capture_mode(&mode));
    return mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/// No thread can be started while the default stack is too large for any memory.
void allow_threads(bool allowed) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, allowed ? 8 * mib : std::size_t{1} << 60U);
    REQUIRE(pthread_setattr_default_np(&attributes) == 0);
    pthread_attr_destroy(&attributes);
}

/// Finishes the deferred releases, and empties the caches of what the C layer keeps open.
void settle() {
    const auto context = must(cu::Context::primary(gpu()));
    // Kept open, but without its pools: a context that ends would take any leak away with it.
    static cu::detail::ContextRef kept_open;
    kept_open = cu::detail::record_of(context).ref();
    // The first wait may report a destructor's failure.
    REQUIRE((context.synchronize() || context.synchronize()));
    must(must(cu::Allocator::standard(context)).trim());
    must(must(cu::Allocator::standard(context, cu::MemoryKind::pinned)).trim());
}

struct Held {
    /// Without the staging engine's memory, which it keeps.
    ferrocu_sim_usage driver = ferrocu_sim()->usage();
    std::ptrdiff_t descriptors =
        std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
};

/// Each ring has 16 events, and may have a page of counters. Queued copies can need one more ring
/// in one run than in another.
std::uint64_t ring_events(const ferrocu_sim_usage& held) {
    const auto pages = held.pinned_bytes % cu::detail::huge_page / cu::detail::host_page_size();
    return 16 * (held.pinned_allocations - pages);
}

void check_nothing_leaked(Held before) {
    const Held now;
    before.driver.events += ring_events(now.driver) - ring_events(before.driver);
    CHECK(now.descriptors == before.descriptors);
    CHECK(now.driver.pinned_bytes <= cu::staging_usage().pinned_bytes);
    before.driver.pinned_allocations = now.driver.pinned_allocations;
    before.driver.pinned_bytes = now.driver.pinned_bytes;
    REQUIRE(driver_holds(before.driver));
}

/// What a new process would be: hardware has no way back from a sticky error.
void start_afresh() {
    static const cu::driver::Entry<PFN_cuDevicePrimaryCtxReset_v11000> reset(
        "cuDevicePrimaryCtxReset", 11000);
    ferrocu_sim()->clear_sticky();
    must(reset(gpu(0).native()));
    must(reset(gpu(must(cu::Device::count()) - 1).native()));
}

/// Says whether a fault struck.
bool try_row(const Row& row, Trouble trouble, std::uint64_t call = 0) {
    INFO("trouble ", static_cast<int>(trouble), " at call ", call);
    REQUIRE_MESSAGE(call < 2000, "the row makes more calls each time that it runs");
    // Current while the row runs, so that an operation has something to put back.
    static CUcontext bystander = foreign_context();
    must(api().ctx_push_current(bystander));
    bool has_struck = true;
    try {
        Trial trial(trouble, call);
        row.run(trial);
        has_struck = trial.has_struck();
        CHECK(contents(trial.source) == trial.known);
    } catch (const Trial::Ruined&) {
        start_afresh();
    }
    take_stack();
    settle();
    return has_struck;
}

} // namespace

Ints pattern(std::size_t count) {
    Ints values(count);
    std::iota(values.data(), values.data() + count, 1);
    return values;
}

Trial::Trial(Trouble trouble, std::uint64_t call)
    : known(pattern(count)), trouble_(trouble), calls_to_go_(call) {}

void Trial::arm() {
    stack_before_ = read_stack();
    const auto* sim = ferrocu_sim();
    calls_before_ = sim->calls(nullptr);
    fired_before_ = sim->faults_fired();
    if (trouble_ == Trouble::no_pinned_memory) {
        sim->fail("cuMemHostRegister:1+,cuMemHostAlloc:1+");
    } else if (trouble_ == Trouble::no_threads) {
        allow_threads(false);
    } else if (calls_to_go_ != 0 && !has_struck_) {
        const char* error = trouble_ == Trouble::sticky ? ":ILLEGAL_ADDRESS" : "";
        REQUIRE(sim->fail(("*:" + std::to_string(calls_to_go_) + error).c_str()) == 0);
    }
}

bool Trial::judge(const cu::CudaError* error, const std::function<bool()>& unchanged) {
    const auto* sim = ferrocu_sim();
    sim->fail(nullptr);
    allow_threads(true);
    const bool strikes = sim->faults_fired() != fired_before_;
    has_struck_ |= strikes;
    calls_to_go_ -= std::min(calls_to_go_, sim->calls(nullptr) - calls_before_);

    INFO("the result was: ", error != nullptr ? error->message() : "success");
    const bool is_ruined = strikes && trouble_ == Trouble::sticky;
    if (error != nullptr || !may_switch) {
        CHECK(read_stack() == stack_before_);
    }
    if (error != nullptr) {
        // A destructor's failure is the result of a later wait.
        REQUIRE((strikes || (has_struck_ && error->operation().starts_with("release a resource"))));
        CHECK(error->is_sticky() == is_ruined);
        CHECK((trouble_ != Trouble::no_pinned_memory || error->kind() == Kind::out_of_memory));
    }
    CHECK(has_default_capture_mode());
    if (is_ruined) {
        throw Ruined();
    }
    if (error != nullptr && unchanged) {
        CHECK(unchanged());
    }
    return error == nullptr;
}

Tally sweep_row(const Row& row) {
    // First, before the staging engine has its workers.
    try_row(row, Trouble::no_threads);
    CHECK(cu::staging_usage().workers == 0);

    // What the process keeps for good after a first use is no leak.
    try_row(row, Trouble::none);
    const Held before;
    Tally tally;
    for (bool has_struck = true; has_struck; tally.passing += has_struck ? 1 : 0) {
        has_struck = try_row(row, Trouble::passing, tally.passing + 1);
        INFO("after failing call ", tally.passing + 1);
        check_nothing_leaked(before);
    }

    // The driver frees nothing after a sticky error, so only descriptors are counted. A run with no
    // fault comes between two with one, so that each meets the same calls.
    while (try_row(row, Trouble::sticky, tally.sticky + 1)) {
        ++tally.sticky;
        try_row(row, Trouble::none);
        CHECK(Held().descriptors == before.descriptors);
    }

    // This unpins the staging engine's memory, which it must then do without.
    start_afresh();
    tally.no_pinned_memory = try_row(row, Trouble::no_pinned_memory) ? 1 : 0;
    CHECK(ferrocu_sim()->usage().pinned_bytes <= cu::staging_usage().pinned_bytes);
    return tally;
}

} // namespace sweep

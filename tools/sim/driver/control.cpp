// The table behind ferrocu_sim.h.
#include "stand_in.hpp"

#include "core/scheduler.hpp"
#include "core/stream.hpp"
#include "core/usage.hpp"

using namespace ferrocu::sim;

namespace {

/// Controls are not driver calls: they are not counted, and they work inside host functions.
template <class Body>
int control(const Body& body) noexcept {
    try {
        require(!in_forked_child());
        const Lock lock;
        body();
        return 0;
    } catch (...) {
        return -1;
    }
}

int fail(const char* spec) {
    return control([&] { state().faults = parse_faults(spec != nullptr ? spec : ""); });
}

std::uint64_t faults_fired() {
    std::uint64_t count = 0;
    control([&] { count = state().faults_fired; });
    return count;
}

void clear_sticky() {
    control([] {
        run_cancelled_work();
        state().sticky = CUDA_SUCCESS;
    });
}

std::uint64_t calls(const char* name) {
    std::uint64_t count = 0;
    control([&] { count = name != nullptr ? state().calls[base_name(name)] : state().all_calls; });
    return count;
}

ferrocu_sim_usage usage() {
    ferrocu_sim_usage result{};
    control([&] { result = current_usage(); });
    return result;
}

int hold(CUstream handle) {
    return control([&] {
        const auto stream = find_stream(handle);
        require(!stream->held && !stream->capture);
        stream->held = std::make_shared<bool>(true);
        Operation operation;
        operation.ready = [held = stream->held] { return !*held; };
        submit(stream, std::move(operation));
    });
}

int release(CUstream handle) {
    return control([&] {
        const auto held = std::exchange(find_stream(handle)->held, nullptr);
        required(held.get()) = false;
    });
}

int define_kernel(const char* name, ferrocu_sim_kernel body, const size_t* sizes, size_t count) {
    return control([&] {
        require(name != nullptr && body != nullptr && (sizes != nullptr || count == 0));
        stand_ins()[name] = {body, {sizes, sizes + count}};
    });
}

} // namespace

extern "C" [[gnu::visibility("default")]] const ferrocu_sim_api ferrocu_sim_api_v1 = {
    fail, faults_fired, clear_sticky, calls, usage, hold, release, define_kernel, host_pointer,
};

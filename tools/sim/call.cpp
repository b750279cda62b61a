#include "call.hpp"

#include "scheduler.hpp"
#include "state.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <pthread.h>
#include <unordered_map>

namespace ferrocu::sim {
namespace {

std::atomic<bool> forked{false};

// A plain pointer, because a thread_local object would be gone before static destructors run.
thread_local Thread* thread_record = nullptr;

void end_thread(void* record) {
    if (!in_forked_child()) {
        const Lock lock;
        state().threads.erase(thread_record);
        delete static_cast<Thread*>(record);
        thread_record = nullptr;
    }
}

struct Symbol {
    std::string_view base;
    int since;
};

const Symbol& describe(std::string_view symbol) {
    static constexpr std::pair<std::string_view, Symbol> rows[] = {
#define FUNCTION(name, since, symbol) {#symbol, {name, since}},
#include "functions.def"
#undef FUNCTION
    };
    static const auto* const symbols =
        new std::unordered_map<std::string_view, Symbol>(std::begin(rows), std::end(rows));
    return symbols->at(symbol);
}

bool is_sticky(int code) {
    constexpr int codes[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    return std::ranges::count(codes, code) != 0;
}

CUresult usual_error(std::string_view function) {
    const bool allocates = function.starts_with("cuMemAlloc") || function == "cuMemHostAlloc" ||
                           function == "cuMemHostRegister" || function == "cuMemAddressReserve" ||
                           function.find("Create") != function.npos ||
                           function == "cuDevicePrimaryCtxRetain";
    return allocates ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

/// Every rule sees the call, so that each keeps its own count whichever one fires.
CUresult injected_error(std::string_view function, bool matches_star) {
    CUresult error = CUDA_SUCCESS;
    for (Fault& fault : state().faults) {
        if (fault.function == function || (matches_star && fault.function == "*")) {
            ++fault.seen;
            const bool due = fault.onwards ? fault.seen >= fault.nth : fault.seen == fault.nth;
            if (due && error == CUDA_SUCCESS) {
                error = fault.error != 0 ? CUresult(fault.error) : usual_error(function);
            }
        }
    }
    return error;
}

} // namespace

State::State() {
    for (const std::size_t index : settings.visible) {
        Device& device = devices.emplace_back();
        static_cast<Gpu&>(device) = settings.gpus[index];
        device.index = index;
    }
    pthread_atfork(nullptr, nullptr, [] { forked = forked || state().initialised; });
}

State& state() {
    static auto* const instance = new State;
    return *instance;
}

Thread& this_thread() {
    static const pthread_key_t key = [] {
        pthread_key_t created{};
        require(pthread_key_create(&created, end_thread) == 0, CUDA_ERROR_OPERATING_SYSTEM);
        return created;
    }();
    if (thread_record == nullptr) {
        thread_record = new Thread;
        state().threads.insert(thread_record);
        pthread_setspecific(key, thread_record);
    }
    return *thread_record;
}

std::uint64_t next_id() {
    static std::uint64_t last = 0;
    return ++last;
}

Role& role() {
    thread_local Role current = Role::application;
    return current;
}

bool in_forked_child() {
    return forked;
}

void say(const std::string& message) {
    std::fprintf(stderr, "ferrocu sim: %s\n", message.c_str());
}

Lock::Lock() {
    if (role() != Role::kernel) {
        state().mutex.lock();
    }
}

Lock::~Lock() {
    if (role() != Role::kernel) {
        state().mutex.unlock();
    }
}

void admit(const char* symbol, Needs needs) {
    State& sim = state();
    const auto& [function, since] = describe(symbol);
    ++sim.calls[function];
    // Look-ups stay out of the total: how many a program makes says nothing about its work.
    const bool is_work = needs != Needs::nothing;
    sim.all_calls += is_work ? 1 : 0;
    if (const CUresult error = injected_error(function, is_work); error != CUDA_SUCCESS) {
        ++sim.faults_fired;
        if (is_sticky(error)) {
            raise_sticky(error);
            run_cancelled_work();
        }
        throw Failure{error};
    }
    require(since <= sim.settings.driver, CUDA_ERROR_NOT_SUPPORTED);
    require(needs < Needs::init || sim.initialised, CUDA_ERROR_NOT_INITIALIZED);
    if (needs >= Needs::no_fault) {
        check_sticky();
    }
}

} // namespace ferrocu::sim

#include "state.hpp"

#include <atomic>
#include <pthread.h>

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

} // namespace ferrocu::sim

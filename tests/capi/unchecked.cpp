// A program that uses cuda_utils.h in the way that its argument names, for status_test.cpp.
// Every call has a bad argument, so none needs a driver.
#include <cuda_utils.h>
#include <ferrocu.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

namespace {

float* array = nullptr;
void* raw = nullptr;
int room = 0;

void drop_a_failure() {
    allocate(&array, -1);
}

/// As a destructor of legacy code does.
struct Cleanup {
    ~Cleanup() {
        drop_a_failure();
        std::puts("cleaned up");
    }
};

struct CleanupOnThread {
    ~CleanupOnThread() {
        std::thread([] { const Cleanup cleanup; }).join();
    }
};

int passes_it_on() {
    return allocate(&array, -1);
}

void expect(bool holds) {
    if (!holds) {
        std::abort();
    }
}

void look_in_every_way() {
    if (!allocate(&array, -1)) {
        std::abort();
    }
    const int code = ::allocate_T(&raw, -1, 4);
    expect(code == -1 && allocate(&array, -1) < 0 && deallocate(&array) == 0);
    expect(passes_it_on() == -1 && (code != 0 ? allocate(&array, -1) : 0) == -1);
    expect(std::to_string(allocate(&array, -1)) == "-1");
    expect(std::function<int()>([] { return allocate(&array, -1); })() == -1);
    enum class Code { failed = -1 };
    expect(static_cast<Code>(allocate(&array, -1)) == Code::failed);
    switch (allocate(&array, -1)) {
    case -1: break;
    default: std::abort();
    }

    auto status = allocate(&array, -1);
    const auto copy = status;
    expect(status == -1);
    status = deallocate(&array);
    expect(status == 0);
    status |= allocate(&array, -1);
    status += allocate(&array, -1);
    expect(status == -2 && status != copy);
    status = 0;
    expect(!status);
}

using Uses = std::map<std::string, std::function<void()>>;

Uses plain_functions() {
#define USE(function, ...) {#function, [] { function(__VA_ARGS__); }}
    return {
        USE(allocate_T, &raw, -1, 4),
        USE(allocate_host_T, &raw, -1, 4),
        USE(allocate_unified_T, &raw, -1, 4),
        USE(deallocate_T, nullptr),
        USE(deallocate_host_T, nullptr),
        USE(deallocate_unified_T, nullptr),
        USE(reallocate_T, &raw, &room, -1, 1, 4),
        USE(reallocate_host_T, &raw, &room, -1, 1, 4),
        USE(reallocate_unified_T, &raw, &room, -1, 1, 4),
        USE(resize_T, &raw, &room, 0, -1, 1, 4),
        USE(resize_host_T, &raw, &room, 0, -1, 1, 4),
        USE(resize_unified_T, &raw, &room, 0, -1, 1, 4),
        USE(copy_HtoD_T, raw, raw, -1, 4),
        USE(copy_DtoH_T, raw, raw, -1, 4),
        USE(copy_DtoD_T, raw, raw, -1, 4),
        USE(copy_HtoD_async_T, raw, raw, -1, nullptr, 4),
        USE(copy_DtoH_async_T, raw, raw, -1, nullptr, 4),
        USE(copy_DtoD_async_T, raw, raw, -1, nullptr, 4),
        USE(clear_gpu_array_T, raw, -1, 4),
        USE(clear_gpu_array_async_T, raw, -1, nullptr, 4),
        USE(set_gpu_array_T, raw, -1, 0, 4),
        USE(set_gpu_array_async_T, raw, -1, 0, nullptr, 4),
        USE(copy3D_HtoD_T, raw, raw, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 4),
        USE(copy3D_DtoH_T, raw, raw, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 4),
        USE(save_float3, 1, nullptr, nullptr),
        USE(start_gpu, 1, 0, nullptr, -1),
        USE(gpu_range_start, nullptr),
    };
#undef USE
}

Uses other_uses() {
    return {
        {"template", drop_a_failure},
        {"vector", [] { start_gpu(1, 0, std::vector<int>{-5}); }},
        {"kept", [] { const auto status = allocate(&array, -1); }},
        {"moved",
         [] {
             std::vector<ferrocu_legacy_status> all;
             all.push_back(allocate(&array, -1));
         }},
        {"overwritten",
         [] {
             auto status = allocate(&array, -1);
             status = deallocate(&array);
             expect(status == 0);
         }},
        {"with statics",
         [] {
             static const Cleanup cleanup;
             drop_a_failure();
         }},
        {"threads",
         [] {
             static const Cleanup cleanup;
             std::thread other(drop_a_failure);
             drop_a_failure();
             other.join();
         }},
        {"looked at", look_in_every_way},
        {"success", [] { deallocate(&array); }},
        {"handler",
         [] {
             ferrocu_set_error_handler(ferrocu_print_error, nullptr);
             drop_a_failure();
         }},
        {"no handler",
         [] {
             ferrocu_set_error_handler(nullptr, nullptr);
             drop_a_failure();
         }},
        {"unwinding",
         [] {
             try {
                 const Cleanup cleanup;
                 throw std::runtime_error("the first failure");
             } catch (const std::runtime_error& error) {
                 std::puts(error.what());
             }
         }},
        {"static", [] { static const Cleanup cleanup; }},
        {"thread-local", [] { thread_local const Cleanup cleanup; }},
        {"thread at exit", [] { static const CleanupOnThread cleanup; }},
        {"exit on a thread",
         [] {
             static const Cleanup cleanup;
             std::thread([] { std::exit(7); }).join();
         }},
    };
}

} // namespace

int main(int count, char** arguments) {
    Uses uses = plain_functions();
    if (count < 2) {
        for (const auto& use : uses) {
            std::puts(use.first.c_str());
        }
        return 0;
    }
    const Uses others = other_uses();
    uses.insert(others.begin(), others.end());
    const auto use = uses.find(arguments[1]);
    expect(use != uses.end());
    use->second();
    std::puts("went on");
    return 0;
}

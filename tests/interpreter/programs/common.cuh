// What the programs share. They are ordinary CUDA, and know nothing of ferrocu or its simulator.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define CHECK(call) check(call, #call)

inline void check(cudaError_t code, const char* call) {
    if (code != cudaSuccess) {
        std::printf("%s: %s\n", call, cudaGetErrorName(code));
        std::exit(3);
    }
}

#define EXPECT(condition) expect(condition, #condition)

inline void expect(bool holds, const char* what) {
    if (!holds) {
        std::printf("this does not hold: %s\n", what);
        std::exit(3);
    }
}

inline std::map<std::string, void (*)()>& programs() {
    static std::map<std::string, void (*)()> all;
    return all;
}

#define PROGRAM(name)                                                                              \
    static void program_##name();                                                                  \
    static const bool has_##name = programs().emplace(#name, program_##name).second;               \
    static void program_##name()

/// Whole numbers from 0 to below `limit`.
template <class T>
std::vector<T> numbers(std::size_t count, unsigned limit, std::uint64_t seed = 1) {
    std::vector<T> values(count);
    for (T& value : values) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        value = static_cast<T>((seed >> 33U) % limit);
    }
    return values;
}

/// Prints a hash of every bit.
template <class T>
void show(const char* name, const std::vector<T>& values) {
    std::uint64_t hash = 14695981039346656037U;
    const auto* bytes = reinterpret_cast<const unsigned char*>(values.data());
    for (std::size_t i = 0; i < values.size() * sizeof(T); ++i) {
        hash = (hash ^ bytes[i]) * 1099511628211U;
    }
    std::printf("%s: %zu values, %016llx\n", name, values.size(),
                static_cast<unsigned long long>(hash));
}

template <class T>
struct OnDevice {
    explicit OnDevice(const std::vector<T>& values) : count(values.size()) {
        CHECK(cudaMalloc(&data, count * sizeof(T)));
        CHECK(cudaMemcpy(data, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    }
    explicit OnDevice(std::size_t length) : OnDevice(std::vector<T>(length)) {}
    OnDevice(const OnDevice&) = delete;
    ~OnDevice() { cudaFree(data); }

    operator T*() const { return data; }

    std::vector<T> get() const {
        CHECK(cudaGetLastError());
        std::vector<T> values(count);
        CHECK(cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost));
        return values;
    }

    T* data = nullptr;
    std::size_t count;
};

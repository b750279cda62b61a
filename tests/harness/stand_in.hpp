// For writing the host functions that the simulator runs in place of kernels.
#pragma once

#include <ferrocu_sim.h>

#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

namespace test::stand_in {

using Launch = const ferrocu_sim_launch*;

template <class T>
T value(void* argument) {
    T read;
    std::memcpy(&read, argument, sizeof read);
    return read;
}

/// What a pointer argument points to, from `offset` bytes on. Empty if the kernel would have
/// faulted.
template <class T>
std::span<T> elements(void* argument, std::size_t count, std::size_t offset = 0) {
    void* data =
        ferrocu_sim()->host_pointer(value<CUdeviceptr>(argument) + offset, count * sizeof(T));
    return {static_cast<T*>(data), data != nullptr ? count : 0};
}

/// Does nothing on a GPU.
inline void define(const char* name, ferrocu_sim_kernel body,
                   const std::vector<std::size_t>& sizes) {
    if (ferrocu_sim() != nullptr) {
        ferrocu_sim()->define_kernel(name, body, sizes.data(), sizes.size());
    }
}

} // namespace test::stand_in

// What the fuzz targets share. It imports the modules, so include it last.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>

#include <ferrocu/ferrocu.hpp>
#include <ferrocu/support.hpp>

namespace cu = ferrocu;

/// Each target defines this.
void try_input(std::string_view input);

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
    try_input({data, size});
    return 0;
}

inline void require(bool condition, std::source_location at = std::source_location::current()) {
    if (!condition) {
        std::fprintf(stderr, "%s:%u: this does not hold\n", at.file_name(), at.line());
        std::abort();
    }
}

/// Whether the error is of this kind, and a short line whatever was typed.
inline bool is_tidy(const cu::CudaError& error, cu::ErrorKind kind) {
    const std::string& message = error.message();
    return error.kind() == kind && message.size() < 1024 &&
           std::ranges::none_of(message, [](char c) { return c >= 0 && c < ' '; });
}

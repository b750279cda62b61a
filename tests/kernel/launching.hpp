// For tests that launch the kernels of kernels.cu. It imports the modules, so include it last.
#pragma once

#include "kernels.hpp"

#include "probes.hpp"

namespace test {

using Floats = std::vector<float>;

/// A kernel from a module of its own.
inline cu::Kernel kernel(const char* name, const cu::Context& owner = context()) {
    return must(must(cu::Module::load(owner, fatbin_image())).kernel(name));
}

inline bool has_nvrtc(const cu::Context& owner = context()) {
    const auto compiled = cu::Module::compile(owner, "", {.flags = {"--no-such-flag"}});
    return compiled.error().kind() != Kind::unsupported;
}

inline std::string with_line_ends(const std::string& text, const std::string& end) {
    std::string changed;
    for (const char c : text) {
        changed += c == '\n' ? end : std::string(1, c);
    }
    return changed;
}

template <class T>
cu::DeviceBuffer<T> on_gpu(const cu::Stream& stream, const std::vector<T>& values) {
    auto buffer = must(cu::DeviceBuffer<T>::allocate(stream, values.size()));
    must(cu::copy(stream, values, buffer));
    must(stream.synchronize());
    return buffer;
}

template <class M>
cu::Result<> launch_scale(const cu::Kernel& scale, const cu::Stream& stream, M&& data,
                          float factor) {
    return scale.launch(stream, cu::Grid::covering(data.size()), data, data.size(), factor);
}

/// Whether the kernel does what `scale` should.
inline bool scales(const cu::Kernel& scale, const cu::Stream& stream = new_stream()) {
    auto data = on_gpu(stream, Floats(1000, 1.5F));
    must(launch_scale(scale, stream, data, 4.0F));
    return contents(data) == Floats(1000, 6.0F);
}

/// Queues a write to an address that no GPU has.
inline cu::Result<> launch_fault(const cu::Kernel& poke, const cu::Stream& stream) {
    return poke.launch(stream, {}, nullptr, std::size_t{64});
}

} // namespace test

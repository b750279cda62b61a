// What the tests of files share. It imports the modules, so include it last.
#pragma once

#include "tensor_files.hpp"

#include <ferrocu.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <complex>
#include <csignal>
#include <filesystem>
#include <numeric>
#include <random>

#include "probes.hpp"

namespace test {

inline std::string noise_text(std::size_t count, std::uint64_t seed = 1) {
    return bytes_of(noise(count, seed));
}

template <cu::GpuMemory M>
std::string text_in(const M& memory) {
    return bytes_of(contents(memory));
}

inline cu::DeviceBuffer<char> on_device(const cu::Stream& stream, const std::string& text) {
    return must(cu::upload(stream, text));
}

/// A pipe into which a thread writes the text, in pieces of odd sizes.
class FedPipe {
public:
    explicit FedPipe(std::string text) {
        REQUIRE(pipe(ends_.data()) == 0);
        writer_ = std::jthread([end = ends_[1], text = std::move(text)] {
            for (std::size_t at = 0; at < text.size();) {
                const ssize_t written =
                    write(end, text.data() + at, std::min<std::size_t>(text.size() - at, 60'001));
                at += written > 0 ? static_cast<std::size_t>(written) : text.size();
            }
            close(end);
        });
    }
    FedPipe(const FedPipe&) = delete;
    FedPipe& operator=(const FedPipe&) = delete;

    ~FedPipe() {
        for (std::array<char, 4096> rest{}; read(ends_[0], rest.data(), rest.size()) > 0;) {
        }
        close(ends_[0]);
    }

    [[nodiscard]] std::string path() const { return "/dev/fd/" + std::to_string(ends_[0]); }

private:
    std::array<int, 2> ends_{};
    std::jthread writer_;
};

/// Whether a file with these bytes is refused, by its name and for this cause.
inline bool is_refused(const std::string& bytes, const std::string& cause) {
    const Scratch folder;
    const auto opened = cu::TensorFile::open(folder.write("given", bytes));
    return fails(opened, Kind::io, "/given\": ") && fails(opened, Kind::io, cause);
}

} // namespace test

/// For a column-major array, which a built-in kernel transposes.
#define NEEDS_BUILT_IN_KERNELS() NEEDS_DRIVER(CUDA_VERSION / 1000 * 1000)

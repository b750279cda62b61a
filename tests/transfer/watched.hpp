// A container whose end a test can see. It imports the modules, so include it last.
#pragma once

#include <functional>
#include <memory>

#include "engine.hpp"

namespace test {

class Watched {
public:
    /// `at_end` runs when the bytes are destroyed, after they are overwritten.
    Watched(Bytes bytes, const std::function<void()>& at_end)
        : bytes_(new Bytes(std::move(bytes)), [at_end](Bytes* held) {
              std::ranges::fill(*held, 0xdd);
              delete held;
              at_end();
          }) {}

    [[nodiscard]] std::size_t size() const { return bytes_->size(); }
    [[nodiscard]] Byte* data() { return bytes_->data(); }
    [[nodiscard]] Byte* begin() { return data(); }
    [[nodiscard]] Byte* end() { return data() + size(); }
    [[nodiscard]] const Byte* data() const { return bytes_->data(); }
    [[nodiscard]] const Byte* begin() const { return data(); }
    [[nodiscard]] const Byte* end() const { return data() + size(); }

private:
    std::unique_ptr<Bytes, std::function<void(Bytes*)>> bytes_;
};

inline cu::DeviceBuffer<Byte> device_bytes(const cu::Stream& stream, std::size_t size) {
    return must(cu::DeviceBuffer<Byte>::allocate(stream, size));
}

/// Goes round a large ring, so the stream and the workers must wait for each other.
inline constexpr std::size_t past_a_lap = large_ring + 9 * mib + 5;

} // namespace test

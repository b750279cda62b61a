// IPC handles. The input says how to damage a real one: first its length, then its fields.
#include <cstring>
#include <span>
#include <vector>

#include "fuzz.hpp"

namespace {

/// The driver's own handle follows these. It is left alone, since it names a process to reach into.
constexpr std::size_t field_bytes = 56;

struct Exporter {
    cu::Context context = cu::Device::at(0).and_then(cu::Context::primary).value();
    cu::DeviceBuffer<int> buffer = cu::DeviceBuffer<int>::allocate(context, 100).value();
    cu::IpcHandle handle = cu::export_ipc(buffer).value();
};

/// Mends the checksum, so that the damage reaches the checks behind it.
void reseal(std::span<std::byte> handle) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const std::byte byte : handle.first(handle.size() - sizeof hash)) {
        hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
    }
    std::memcpy(handle.last(sizeof hash).data(), &hash, sizeof hash);
}

bool is_refusal(const cu::CudaError& error) {
    return !error.is_sticky() && is_tidy(error, error.kind());
}

} // namespace

void try_input(std::string_view input) {
    static const Exporter exporter;
    cu::IpcHandle damaged = exporter.handle;
    for (std::size_t i = 1; i < input.size() && i <= field_bytes; ++i) {
        damaged[i - 1] ^= static_cast<std::byte>(input[i]);
    }
    const std::size_t length = damaged.size() ^ (input.empty() ? 0 : std::uint8_t(input[0]));
    for (const bool is_sealed : {false, true}) {
        if (is_sealed) {
            reseal(damaged);
        }
        std::vector<std::byte> bytes(length);
        std::copy_n(damaged.begin(), std::min(length, damaged.size()), bytes.begin());
        // A process cannot open its own memory, so only a handle to nothing can succeed.
        const auto buffer = cu::open_ipc_buffer<int>(exporter.context, bytes);
        require(buffer ? is_sealed && buffer->empty() : is_refusal(buffer.error()));
        const auto event = cu::open_ipc_event(exporter.context, bytes);
        require(!event && is_refusal(event.error()));
    }
}

#include <ferrocu/try.hpp>

import ferrocu.trace;
import ferrocu.stream.detail;
import ferrocu.transfer.endpoint;
import ferrocu.file;
import ferrocu.file.extents;

namespace ferrocu::detail {
namespace {

using Resize = std::function<Result<Region>(std::size_t)>;

/// The files in /proc and /sys claim to have no bytes or a page of them, whatever they hold.
constexpr std::size_t largest_untrusted_size = 64 * kib;

/// The most of a pipe that is asked for at a time, and so the most that is copied in vain.
constexpr std::size_t largest_pipe_step = 32 * mib;

Result<> read_range(const Stream& stream, const Input& input, std::uint64_t offset,
                    const Region& to) {
    return FERROCU_TRY(ExtentReader::create(input, {{offset, to.bytes, 0}})).read(stream, 0, to);
}

Result<std::size_t> whole_elements(std::size_t bytes, std::size_t element_size) {
    if (bytes % element_size != 0) {
        return fail(
            ErrorKind::io, "read",
            concat("its ", bytes, " bytes are not a whole number of elements of ", element_size));
    }
    return bytes / element_size;
}

/// Reads to the end, and says how many bytes there were.
Result<std::size_t> read_growing(const Stream& stream, const Input& input, std::size_t element_size,
                                 const Resize& resize) {
    std::size_t filled = 0;
    for (std::size_t size = 0; filled == size;) {
        const std::size_t start = size;
        size = round_up(size + std::clamp(size, largest_untrusted_size, largest_pipe_step),
                        element_size);
        const auto give = [&](std::size_t offset, std::span<std::byte> window) -> Result<> {
            // A terminal gives more after its end.
            if (filled == start + offset) {
                filled += FERROCU_TRY(input.read_up_to(filled, window));
            }
            return {};
        };
        const Region all = FERROCU_TRY(resize(size / element_size));
        FERROCU_TRY(submit_read(target_of(stream), {give, HostSide::serial_file},
                                all.part(start, size - start)));
    }
    return filled;
}

} // namespace

Result<> read_bytes(const Stream& stream, const std::string& path, const Region& to,
                    std::uint64_t offset) {
    return on_path("read", path, [&]() -> Result<> {
        const LibraryRange range("read a file");
        FERROCU_TRY(refuse_file_capture(stream));
        FERROCU_TRY(check_alive({&to, 1}));
        if (offset > largest_size) {
            return fail(ErrorKind::invalid_argument, "read", concat("no file has a byte ", offset));
        }
        const auto input = FERROCU_TRY(Input::open(path));
        return to.bytes != 0 ? read_range(stream, *input, offset, to) : Result<>();
    });
}

Result<> load_bytes(const Stream& stream, const std::string& path, std::size_t element_size,
                    const Resize& resize) {
    return on_path("read", path, [&]() -> Result<> {
        const LibraryRange range("read a file");
        FERROCU_TRY(refuse_file_capture(stream));
        const auto input = FERROCU_TRY(Input::open(path));
        if (const std::size_t size = input->version ? input->version->size : 0;
            size > largest_untrusted_size) {
            const std::size_t count = FERROCU_TRY(whole_elements(size, element_size));
            return read_range(stream, *input, 0, FERROCU_TRY(resize(count)));
        }
        const std::size_t size = FERROCU_TRY(read_growing(stream, *input, element_size, resize));
        FERROCU_TRY(resize(FERROCU_TRY(whole_elements(size, element_size))));
        return {};
    });
}

Result<> write_bytes(const Stream& stream, const Region& from, const std::string& path) {
    return on_path("write", path, [&] { return write_regions(stream, "", {&from, 1}, path); });
}

} // namespace ferrocu::detail

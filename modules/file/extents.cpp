#include <ferrocu/try.hpp>

import ferrocu.trace;
import ferrocu.stream.detail;
import ferrocu.transfer.endpoint;
import ferrocu.array.output;
import ferrocu.file.extents;

namespace ferrocu::detail {
namespace {

template <class Word, class Swap>
void swap_each(std::span<std::byte> bytes, const Swap& swap) noexcept {
    for (std::size_t at = 0; at + sizeof(Word) <= bytes.size(); at += sizeof(Word)) {
        Word word = 0;
        std::memcpy(&word, bytes.data() + at, sizeof word);
        word = swap(word);
        std::memcpy(bytes.data() + at, &word, sizeof word);
    }
}

void swap_bytes(std::span<std::byte> bytes, unsigned word_size) noexcept {
    if (word_size == 2) {
        swap_each<std::uint16_t>(bytes, [](std::uint16_t word) { return __builtin_bswap16(word); });
    } else if (word_size == 4) {
        swap_each<std::uint32_t>(bytes, [](std::uint32_t word) { return __builtin_bswap32(word); });
    } else if (word_size == 8) {
        swap_each<std::uint64_t>(bytes, [](std::uint64_t word) { return __builtin_bswap64(word); });
    }
}

} // namespace

Result<ExtentReader> ExtentReader::create(const Input& input, std::vector<Extent> extents,
                                          unsigned swapped_word) {
    const std::uint64_t begin = extents.front().offset;
    std::uint64_t end = 0;
    std::size_t bytes = 0;
    for (const Extent& extent : extents) {
        bytes += extent.bytes;
        end = std::max(end, extent.offset + extent.bytes);
    }
    FERROCU_TRY(input.check_reaches(end));
    auto direct = FERROCU_TRY(DirectInput::open(input, begin, end, bytes));
    return ExtentReader{input, std::move(extents), swapped_word, std::move(direct)};
}

Result<> ExtentReader::read(const Stream& stream, std::size_t position, const Region& to) const {
    const auto give = [&](std::size_t offset, std::span<std::byte> window) {
        return fill(position + offset, window);
    };
    const HostSide kind = direct          ? HostSide::disk
                          : input.version ? HostSide::file
                                          : HostSide::serial_file;
    return submit_read(target_of(stream), {give, kind}, to);
}

Result<> ExtentReader::fill(std::size_t position, std::span<std::byte> window) const {
    const std::size_t limit = position + window.size();
    // The part in the window, with its position there.
    const auto clip = [&](const Extent& extent) {
        const std::size_t from = std::max(extent.position, position);
        return Extent{extent.offset + (from - extent.position),
                      std::min(extent.position + extent.bytes, limit) - from, from - position};
    };
    auto first = std::upper_bound(
        extents.begin(), extents.end(), position,
        [](std::size_t at, const Extent& extent) { return at < extent.position + extent.bytes; });
    while (first != extents.end() && first->position < limit) {
        // Neighbours in the file are read in one call, and then moved apart, the last first.
        Extent joined = clip(*first);
        auto end = first + 1;
        for (; end != extents.end() && end->position < limit &&
               end->offset == joined.offset + joined.bytes;
             ++end) {
            joined.bytes += clip(*end).bytes;
        }
        const std::span<std::byte> packed = window.subspan(joined.position, joined.bytes);
        if (!direct || !direct->read(joined.offset, packed)) {
            FERROCU_TRY(input.read(joined.offset, packed));
        }
        swap_bytes(packed, swapped_word);
        for (auto each = end - 1; each != first; --each) {
            const Extent part = clip(*each);
            const std::byte* from = packed.data() + (part.offset - joined.offset);
            if (from != window.data() + part.position) {
                std::memmove(window.data() + part.position, from, part.bytes);
            }
        }
        first = end;
    }
    return {};
}

Result<> write_regions(const Stream& stream, std::string_view header, std::span<const Region> from,
                       const std::string& path, const std::function<Result<>()>& before_commit) {
    const LibraryRange range("write a file");
    FERROCU_TRY(refuse_file_capture(stream));
    FERROCU_TRY(check_alive(from));
    Output output = FERROCU_TRY(Output::open(path));
    FERROCU_TRY(output.write(header));
    // One thread fills the page cache as fast as several, and it alone can keep signals off.
    const auto take = [&](std::size_t /*offset*/, std::span<std::byte> window) {
        return output.write({reinterpret_cast<const char*>(window.data()), window.size()});
    };
    FERROCU_TRY(submit_write(target_of(stream), from, {take, HostSide::serial_file}));
    FERROCU_TRY(before_commit ? before_commit() : Result<>());
    return output.commit();
}

} // namespace ferrocu::detail

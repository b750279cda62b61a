// Reading with O_DIRECT.
#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

import ferrocu.file.input;

namespace ferrocu::detail {
namespace {

/// The alignment of offsets, lengths and addresses that suits nearly every disk.
constexpr std::size_t disk_block = 4 * kib;

/// Less is soon read either way, and is worth leaving in the cache.
constexpr std::size_t least_direct = 16 * mib;

/// Direct reads are about a quarter faster from the disk, but also fetch what is cached. So they
/// win while less than a fifth is.
constexpr std::size_t cache_samples = 32;
constexpr std::size_t most_cached_samples = cache_samples / 5;

/// No value leaves the choice to what is cached.
Result<std::optional<bool>> direct_setting() {
    const std::string text = setting("FERROCU_DIRECT_IO");
    const auto on = parse_switch(text);
    if (!on && !text.empty() && text != "auto") {
        return fail(ErrorKind::invalid_setting, "read FERROCU_DIRECT_IO",
                    quote(text) + R"( is not "auto", "on" or "off")");
    }
    return on;
}

/// Linux says that all of a file is cached to a user who could not write it.
bool is_mostly_uncached(const Descriptor& file, std::uint64_t begin, std::uint64_t end) {
    const std::size_t page = host_page_size();
    const std::uint64_t first = begin / page * page;
    const std::size_t length = end - first;
    void* mapping =
        mmap(nullptr, length, PROT_NONE, MAP_SHARED, file.descriptor(), static_cast<off_t>(first));
    if (mapping == MAP_FAILED) {
        return false;
    }
    std::size_t cached = 0;
    for (std::size_t i = 0; i < cache_samples && cached <= most_cached_samples; ++i) {
        const std::size_t at = length / (2 * cache_samples) * (2 * i + 1) / page * page;
        unsigned char state = 1;
        mincore(static_cast<std::byte*>(mapping) + at, 1, &state);
        cached += state & 1U;
    }
    munmap(mapping, length);
    return cached <= most_cached_samples;
}

} // namespace

Result<std::optional<DirectInput>> DirectInput::open(const Input& input, std::uint64_t begin,
                                                     std::uint64_t end, std::size_t bytes) {
    const auto chosen = FERROCU_TRY(direct_setting());
    if (!input.version || bytes < least_direct ||
        !(chosen ? *chosen : is_mostly_uncached(input.file, begin, end))) {
        return std::nullopt;
    }
    Descriptor file = Descriptor::open(input.file.own_path(), O_RDONLY | O_DIRECT);
    return file ? std::optional(DirectInput{std::move(file)}) : std::nullopt;
}

// The blocks that hold the bytes are read in one call: into the whole blocks of `to`, and the rest
// into a spare buffer. The bytes are then shifted into place.
bool DirectInput::read(std::uint64_t offset, std::span<std::byte> to) const noexcept {
    // Each end of the file's range and of the memory can cost a block.
    alignas(disk_block) std::array<std::byte, 4 * disk_block> spare;
    const std::size_t skew = offset % disk_block;
    const std::size_t gap =
        std::min(-reinterpret_cast<std::uintptr_t>(to.data()) % disk_block, to.size());
    const std::size_t inner = (to.size() - gap) / disk_block * disk_block;
    const std::size_t needed = skew + to.size();
    const std::array<iovec, 2> parts{
        {{to.data() + gap, inner}, {spare.data(), round_up(needed, disk_block) - inner}}};
    const std::size_t first_part = inner == 0 ? 1 : 0;
    const ssize_t got = TEMP_FAILURE_RETRY(preadv(file.descriptor(), &parts[first_part],
                                                  static_cast<int>(parts.size() - first_part),
                                                  static_cast<off_t>(offset - skew)));
    if (got < static_cast<ssize_t>(needed)) {
        return false;
    }
    const std::size_t in_place = inner - std::min(inner, skew);
    if (in_place != 0 && gap + skew != 0) {
        std::memmove(to.data(), to.data() + gap + skew, in_place);
    }
    std::memcpy(to.data() + in_place, spare.data() + (skew + in_place - inner),
                to.size() - in_place);
    return true;
}

} // namespace ferrocu::detail

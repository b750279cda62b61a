export module ferrocu.kernel:grid;

import ferrocu.std;

extern "C++" {
export namespace ferrocu {

/// A count along up to three axes. It is wide, so that one too large is an error and not cut short.
struct Dim3 {
    constexpr Dim3(std::size_t along_x = 1, std::size_t along_y = 1,
                   std::size_t along_z = 1) noexcept
        : x(along_x), y(along_y), z(along_z) {}

    bool operator==(const Dim3&) const = default;

    std::size_t x;
    std::size_t y;
    std::size_t z;
};

/// The shape of a launch, in the order of `<<<blocks, threads, shared_bytes>>>`.
struct Grid {
    Dim3 blocks{};
    Dim3 threads{};
    /// Dynamic shared memory for each block.
    std::size_t shared_bytes = 0;

    /// The fewest blocks that have a thread for each element. The last may have threads to spare.
    [[nodiscard]] static constexpr Grid covering(Dim3 elements, Dim3 threads = 256) noexcept {
        // A block with no threads is the launch's to refuse.
        const auto cover = [](std::size_t count, std::size_t step) {
            return step == 0 ? count : count / step + (count % step != 0 ? 1 : 0);
        };
        return {{cover(elements.x, threads.x), cover(elements.y, threads.y),
                 cover(elements.z, threads.z)},
                threads};
    }

    [[nodiscard]] constexpr Grid with_shared(std::size_t bytes) const noexcept {
        return {blocks, threads, bytes};
    }

    /// Whether it has no blocks, so that launching it does nothing.
    [[nodiscard]] constexpr bool empty() const noexcept {
        return blocks.x == 0 || blocks.y == 0 || blocks.z == 0;
    }

    bool operator==(const Grid&) const = default;
};

} // namespace ferrocu
} // extern "C++"

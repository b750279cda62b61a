export module ferrocu.kernel:grid;

import ferrocu.std;

extern "C++" {
struct dim3; // NOLINT(readability-identifier-naming): the toolkit's name

export namespace ferrocu {

/// A count along up to three axes. It is wide, so that one too large is an error and not cut short.
struct Dim3 {
    constexpr Dim3(std::size_t along_x = 1, std::size_t along_y = 1,
                   std::size_t along_z = 1) noexcept
        : x(along_x), y(along_y), z(along_z) {}

    /// Braces would not narrow an `int`. One below 0 is too large for any launch.
    template <std::integral X, std::integral Y = int, std::integral Z = int>
    constexpr Dim3(X along_x, Y along_y = 1, Z along_z = 1) noexcept
        : x(static_cast<std::size_t>(along_x)), y(static_cast<std::size_t>(along_y)),
          z(static_cast<std::size_t>(along_z)) {}

    template <std::same_as<dim3> RuntimeDim3>
    constexpr Dim3(const RuntimeDim3& count) noexcept : x(count.x), y(count.y), z(count.z) {}

    bool operator==(const Dim3&) const = default;

    std::size_t x;
    std::size_t y;
    std::size_t z;
};

/// How a kernel is launched, besides its shape.
struct LaunchOptions {
    /// All blocks run at once, so that the kernel can call `grid.sync()`. `Kernel::occupying` gives
    /// the most that can.
    bool cooperative = false;
    /// The blocks in each cluster, which must divide the grid's. It needs compute 9.0.
    Dim3 cluster{};
    /// From compute 9.0 it may start before the stream's previous kernel has ended.
    ///
    /// Safety: it must touch no buffer until it has called `cudaGridDependencySynchronize()`.
    bool dependent = false;
    /// In place of the stream's.
    std::optional<int> priority{};
    /// A hint: the percentage of each SM's L1 cache to use as shared memory.
    std::optional<unsigned> shared_carveout{};

    bool operator==(const LaunchOptions&) const = default;
};

/// The shape of a launch, in the order of `<<<blocks, threads, shared_bytes>>>`.
struct Grid {
    Dim3 blocks{};
    Dim3 threads{};
    /// Dynamic shared memory for each block.
    std::size_t shared_bytes = 0;
    LaunchOptions options{};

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
        return {blocks, threads, bytes, options};
    }

    /// The same with these options added. It keeps those that they leave unset.
    [[nodiscard]] constexpr Grid with(LaunchOptions given) const noexcept {
        given.cooperative = given.cooperative || options.cooperative;
        given.cluster = given.cluster == Dim3() ? options.cluster : given.cluster;
        given.dependent = given.dependent || options.dependent;
        given.priority = given.priority ? given.priority : options.priority;
        given.shared_carveout =
            given.shared_carveout ? given.shared_carveout : options.shared_carveout;
        return {blocks, threads, shared_bytes, given};
    }

    /// Whether it has no blocks, so that launching it does nothing.
    [[nodiscard]] constexpr bool empty() const noexcept {
        return blocks.x == 0 || blocks.y == 0 || blocks.z == 0;
    }

    bool operator==(const Grid&) const = default;
};

} // namespace ferrocu
} // extern "C++"

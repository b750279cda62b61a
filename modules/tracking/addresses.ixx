/// Finding the buffer that an address is in.
///
/// Only a buffer whose address was handed out can be meant. Handing it out just lists the block,
/// and the next search adds it to the index, so allocating and dropping pay nothing for that.
export module ferrocu.tracking:addresses;

export import :block;

extern "C++" {
export namespace ferrocu::detail {

/// Takes back `expose`, once the uses of the address have all been recorded.
void conceal(Block& block) noexcept;

/// Changes the size of a block that has a buffer.
void resize(Block& block, std::size_t size) noexcept;

/// The buffers that an operation uses without naming them. It holds their blocks, since another
/// thread may drop a buffer that was found only by chance.
class FoundRegions {
public:
    FoundRegions() = default;
    FoundRegions(const FoundRegions&) = delete;
    FoundRegions& operator=(const FoundRegions&) = delete;
    ~FoundRegions() {
        for (const Region& region : std::span(regions_).first(held_)) {
            unref(*region.block);
        }
    }

    /// Adds the parts of an untracked region that lie in the library's buffers.
    void add_overlaps(const Region& untracked);

    /// Adds the buffers that any eight of these bytes point into.
    void add_pointers(std::span<const std::byte> bytes);

    [[nodiscard]] bool has_unordered() const noexcept {
        return std::any_of(regions_.begin(), regions_.end(),
                           [](const Region& region) { return region.block->is_unordered.load(); });
    }

    /// Those that were found, and then `named`. Nothing can be added afterwards.
    [[nodiscard]] std::span<const Region> with(std::span<const Region> named) {
        if (held_ == 0) [[likely]] {
            return named;
        }
        regions_.insert(regions_.end(), named.begin(), named.end());
        return regions_;
    }

private:
    std::vector<Region> regions_;
    std::size_t held_ = 0;
    /// The last context that was found alive, since a batch may have thousands of pieces in it.
    const ContextRecord* alive_ = nullptr;
};

} // namespace ferrocu::detail
} // extern "C++"

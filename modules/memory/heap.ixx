/// Splitting and merging ranges of addresses in constant time.
module ferrocu.memory:heap;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import :block;

extern "C++" namespace ferrocu::detail {

/// The alignment of every block, which is what the driver gives.
inline constexpr std::size_t block_alignment = 256;

/// Sixteen classes to each doubling, so rounding up to one wastes 3% on average.
[[nodiscard]] constexpr std::size_t size_class(std::size_t size) noexcept {
    const std::size_t units = size / block_alignment;
    const auto shift = static_cast<std::size_t>(std::bit_width(units | 16U)) - 5;
    return 16 * shift + (units >> shift);
}

/// The smallest size of a class that holds `bytes`.
[[nodiscard]] constexpr std::size_t round_to_class(std::size_t bytes) noexcept {
    const std::size_t step = block_alignment
                             << (std::bit_width((bytes / block_alignment) | 16U) - 5);
    return (bytes + step - 1) & ~(step - 1);
}

struct Range {
    std::uint64_t address = 0;
    std::size_t size = 0;

    [[nodiscard]] inline std::uint64_t end() const noexcept { return address + size; }
};

struct alignas(128) Node : Block {
    enum class State : std::uint8_t { taken, free, foreign };

    Node* previous = nullptr;
    Node* below = nullptr;
    Node* above = nullptr;
    State state = State::taken;

    [[nodiscard]] inline Node* following() const noexcept { return static_cast<Node*>(next); }
};

/// A chain of `count` nodes from the process's supply, linked by `next`.
[[nodiscard]] Node* take_nodes(std::size_t count);
void give_nodes(Node* chain) noexcept;

/// Free ranges in a list for each size class, with a bitmap to find the smallest list that fits.
/// Its nodes tile the whole address space; those of addresses that it was not given are foreign.
class Heap {
public:
    Heap();
    Heap(const Heap&) = delete;
    Heap& operator=(const Heap&) = delete;
    ~Heap();

    /// Gives it a range, free for use after a point.
    void add(Range range, Point inherited = 0);

    /// A node of at least `size` bytes and at most `most`, or null.
    [[nodiscard]] Node* take(std::size_t size, std::size_t most);

    /// Takes back a node. A merged node inherits the later point.
    void put(Node* node) noexcept;

    /// Gives up a taken node's range for good.
    Range remove(Node* node);

    /// Gives up each free range whose inherited point is passed; with no timeline, all.
    [[nodiscard]] std::vector<Range> remove_free(const Timeline* timeline);

    /// The size of the free range that ends at `address`, which is foreign to this heap.
    [[nodiscard]] std::size_t free_below(std::uint64_t address) const noexcept;

    [[nodiscard]] std::size_t free_bytes() const noexcept { return free_bytes_; }

private:
    static constexpr std::size_t class_count = size_class(4 * largest_size);

    void link(Node* node) noexcept;
    void unlink(Node* node) noexcept;
    [[nodiscard]] Node* find(std::size_t size) const noexcept;
    [[nodiscard]] Node* split(Node* node, std::size_t size);
    void absorb_above(Node* node) noexcept;

    std::size_t free_bytes_ = 0;
    Node* spare_ = nullptr;
    std::uint64_t occupied_words_ = 0;
    std::array<std::uint64_t, class_count / 64 + 1> occupied_{};
    std::array<Node*, class_count> lists_{};
    std::map<std::uint64_t, Node*> foreign_;
};

} // namespace ferrocu::detail

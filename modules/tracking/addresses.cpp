import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// No memory is mapped outside these, which rules out most numbers at once.
constexpr std::uint64_t lowest_address = 64 * kib;
constexpr std::uint64_t highest_address = std::uint64_t{1} << 57U;

/// The blocks that were exposed since the last search, linked by `next_listed`.
std::atomic<Block*> listed_blocks = nullptr;
/// Changes whenever the index may have gained addresses.
std::atomic<std::uint64_t> index_version = 1;

/// Addresses that this thread's last searches found in no buffer: one stretch for each side of a
/// copy, or for a launch's counts.
struct Gap {
    std::uint64_t version = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
};
thread_local std::array<Gap, 2> known_gaps;

bool is_in_known_gap(std::uint64_t begin, std::uint64_t end) noexcept {
    if (listed_blocks.load() != nullptr) {
        return false;
    }
    const std::uint64_t version = index_version.load();
    return std::any_of(known_gaps.begin(), known_gaps.end(), [&](const Gap& gap) {
        return gap.version == version && gap.begin <= begin && end <= gap.end;
    });
}

/// The block's lock is held.
void list_block(Block& block) noexcept {
    if (!std::exchange(block.is_listed, true)) {
        block.next_listed = listed_blocks.load();
        while (!listed_blocks.compare_exchange_weak(block.next_listed, &block)) {
        }
    }
}

/// At most one entry for each block. A drop leaves its entry, for a later search to remove.
class AddressIndex {
public:
    /// Appends the part of `wanted` that is in each exposed block, and holds that block.
    void find(const Region& wanted, std::vector<Region>& found) {
        const std::uint64_t end = wanted.address + wanted.bytes;
        const std::size_t count = found.size();
        const std::scoped_lock lock(mutex_);
        add_listed();
        auto entry = blocks_.lower_bound(end);
        Gap gap{index_version, 0, entry != blocks_.end() ? entry->first : highest_address};
        while (entry != blocks_.begin()) {
            Block& block = *(--entry)->second;
            const std::scoped_lock held(block.lock);
            if (!block.is_exposed || block.address != entry->first) {
                entry = blocks_.erase(entry);
                continue;
            }
            gap.begin = block.address + block.size;
            if (gap.begin > wanted.address) {
                Region& part = found.emplace_back(wanted);
                part.address = std::max(wanted.address, block.address);
                part.bytes = std::min(end, gap.begin) - part.address;
                part.block = &block;
                part.is_held = true;
                ++block.holders;
            }
            if (block.address <= wanted.address) {
                break;
            }
        }
        if (found.size() == count) {
            known_gaps = {gap, known_gaps[0]};
        }
    }

private:
    void add_listed() {
        if (listed_blocks.load() == nullptr) {
            return;
        }
        // First, so that no thread sees the list empty and still trusts its gaps.
        ++index_version;
        for (Block* next = listed_blocks.exchange(nullptr); next != nullptr;) {
            Block& block = *next;
            const std::scoped_lock held(block.lock);
            next = block.next_listed;
            block.is_listed = false;
            if (!block.is_exposed) {
                continue;
            }
            const auto old = blocks_.find(std::exchange(block.indexed_at, block.address));
            if (old != blocks_.end() && old->second == &block && old->first != block.address) {
                blocks_.erase(old);
            }
            blocks_[block.address] = &block;
        }
    }

    std::mutex mutex_;
    std::map<std::uint64_t, Block*> blocks_;
};

} // namespace

void expose_block(Block& block, std::uint32_t generation) noexcept {
    if (is_forked_child()) {
        return;
    }
    const std::scoped_lock lock(block.lock);
    if (block.generation.load(std::memory_order_relaxed) == generation) {
        list_block(block);
        block.is_exposed.store(true, std::memory_order_release);
    }
}

void conceal(Block& block) noexcept {
    const std::scoped_lock lock(block.lock);
    block.is_exposed.store(false, std::memory_order_relaxed);
}

void resize(Block& block, std::size_t size) noexcept {
    const std::scoped_lock lock(block.lock);
    block.size = size;
    if (block.is_exposed) {
        list_block(block);
    }
}

void FoundRegions::add_overlaps(const Region& untracked) {
    if (is_in_known_gap(untracked.address, untracked.address + untracked.bytes) ||
        is_forked_child()) [[likely]] {
        return;
    }
    process_wide<AddressIndex>().find(untracked, regions_);
    while (held_ < regions_.size()) {
        // The driver gives a destroyed context's addresses to others.
        Block& block = *regions_[held_].block;
        if (const ContextRecord* root = block.owner->context->root;
            root == alive_ || root->is_alive()) {
            alive_ = root;
            ++held_;
        } else {
            regions_.erase(regions_.begin() + static_cast<std::ptrdiff_t>(held_));
            unref(block);
        }
    }
}

void FoundRegions::add_pointers(std::span<const std::byte> bytes) {
    for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
        std::memcpy(&word, bytes.data(), sizeof word);
        if (word >= lowest_address && word < highest_address) {
            add_overlaps({word, 1, nullptr, 0, MemoryKind::device, Access::unbounded});
        }
    }
}

} // namespace ferrocu::detail

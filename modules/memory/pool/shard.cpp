import ferrocu.memory.shard;

namespace ferrocu::detail {
namespace {

/// A shard adds its live bytes to the pool's counters in steps of this, or of 1/64 of them if that
/// is more, so that threads seldom write to one counter. It bounds the error of the peak.
constexpr std::size_t least_reported = 256 * kib;

/// This many dropped blocks, or bytes, are worth polling the driver about.
constexpr std::size_t batch_blocks = 128;
constexpr std::size_t batch_bytes = 8 * mib;

/// A bin holds this much, or 1/2048 of the live bytes if that is more. With about 150 bins, that
/// keeps them to a few percent of the pool.
constexpr std::size_t least_bin_bytes = 128 * kib;

/// What the heap of small blocks takes at a time, and the free range that it gives back.
constexpr std::size_t least_small_extent = 256 * kib;
constexpr std::size_t least_returned = mib;

/// Moves one free range of `size` to `most` bytes, if there is one.
bool move_range(Heap& from, Heap& to, std::size_t size, std::size_t most) {
    Block* block = from.take(size, most);
    if (block != nullptr) {
        const Point inherited = block->inherited;
        to.add(from.remove(block), inherited);
    }
    return block != nullptr;
}

bool is_unused(const Block& block) {
    return std::all_of(block.uses.begin(), block.uses.end(),
                       [](const Use& use) { return use.is_finished(); });
}

void forget_uses(Block& block) {
    block.uses.clear();
    block.has_uses = false;
}

} // namespace

Shard::Shard(AllocatorImpl& pool)
    : is_pinned_(pool.kind == MemoryKind::pinned), most_unreported_(least_reported),
      most_binned_(least_bin_bytes), counters_(*pool.counters), pool_(pool.shared_from_this()) {
    context = pool.context;
}

Shard::~Shard() {
    for (Block* list : {pending_, presumed_, marked_}) {
        for (Block* block = list; block != nullptr; block = block->next) {
            forget_uses(*block);
        }
    }
}

void Shard::assign(std::shared_ptr<Timeline> timeline) {
    const std::scoped_lock lock(lock_);
    home.swap(timeline);
    last_drop_ = 0;
}

[[gnu::noinline]] void Shard::report() noexcept {
    counters_.live.fetch_add(std::exchange(unreported_, 0), std::memory_order_relaxed);
    most_unreported_ = std::max(least_reported, live_ / 64);
    most_binned_ = std::max(least_bin_bytes, live_ / 2048);
}

[[gnu::noinline]] Block* Shard::carve(std::size_t size) {
    Block* block = heap_for(size).take(size, size);
    if (block == nullptr && size < least_large) {
        const std::size_t extent =
            round_up(std::max(least_small_extent, live_ / 256), block_alignment);
        if (move_range(large_, small_, least_small_extent, extent) ||
            move_range(large_, small_, size, extent)) {
            block = small_.take(size, size);
        }
    }
    return block;
}

[[gnu::always_inline]] inline void Shard::store(Block& block) noexcept {
    if (block.size <= largest_binned) [[likely]] {
        Bin& bin = bins_[size_class(block.size)];
        if (bin.bytes + block.size <= most_binned_) [[likely]] {
            bin.bytes += block.size;
            block.next = std::exchange(bin.top, &block);
            return;
        }
    }
    heap_for(block.size).put(&block);
}

void Shard::release(Block& block) noexcept {
    const bool was_exposed = block.reset();
    if (block.has_uses || (was_exposed && is_pinned_)) [[unlikely]] {
        return release_slowly(block, was_exposed);
    }
    lock_.lock();
    if (closed_) [[unlikely]] {
        lock_.unlock();
        return release_slowly(block, was_exposed);
    }
    count(-static_cast<std::int64_t>(block.size));
    if (home) {
        block.inherited = std::max(block.inherited, home->end_of_use(was_exposed));
        last_drop_ = std::max(last_drop_, block.inherited);
    }
    store(block);
    lock_.unlock();
}

[[gnu::noinline]] void Shard::release_slowly(Block& block, bool was_exposed) noexcept {
    // The home does not change while the shard has a live block.
    if (home) {
        block.inherited = std::max(block.inherited, home->end_of_use(was_exposed));
    }
    if (!prune_uses(block, block.inherited, was_exposed)) {
        return;
    }
    lock_.lock();
    count(-static_cast<std::int64_t>(block.size));
    last_drop_ = std::max(last_drop_, block.inherited);
    if (was_exposed && is_pinned_ && context->has_exposed_streams) {
        block.next = std::exchange(presumed_, &block);
    } else if (block.has_uses) {
        block.next = std::exchange(pending_, &block);
    } else {
        store(block);
    }
    // Dropping this may destroy the pool and this shard, so it is dropped after unlocking.
    const auto last_reference = closed_ && live_ == 0 ? std::move(pool_) : nullptr;
    lock_.unlock();
}

void Shard::add(Range range) {
    const std::scoped_lock lock(lock_);
    large_.add(range);
    owned_ += range.size;
}

std::vector<Fence> Shard::pending_fences() {
    const std::scoped_lock lock(lock_);
    std::vector<Fence> latest;
    const auto add = [&](const Use& use) {
        const auto known = std::find_if(latest.begin(), latest.end(), [&](const Fence& fence) {
            return fence.timeline == use.timeline;
        });
        Fence& fence = known != latest.end() ? *known : latest.emplace_back(Fence{use.timeline});
        fence.point = std::max(fence.point, use.footprint.latest());
    };
    for (const Block* list : {pending_, presumed_, marked_}) {
        for (const Block* block = list; block != nullptr; block = block->next) {
            std::for_each(block->uses.begin(), block->uses.end(), add);
        }
    }
    return latest;
}

std::vector<Fence> Shard::exposed_streams() const {
    std::vector<Fence> tails;
    for (auto& timeline : Timeline::all(context->root)) {
        if (timeline->is_lazy() && timeline->is_exposed()) {
            const Point now = timeline->now();
            tails.push_back({std::move(timeline), now});
        }
    }
    return tails;
}

std::vector<Fence> Shard::fences() {
    std::vector<Fence> all = pending_fences();
    std::unique_lock lock(lock_);
    if (home) {
        all.push_back({home, last_drop_});
    }
    const bool has_presumed = presumed_ != nullptr;
    lock.unlock();
    const std::vector<Fence> presumed = has_presumed ? exposed_streams() : marks_;
    all.insert(all.end(), presumed.begin(), presumed.end());
    return all;
}

void Shard::reuse_presumed() {
    // Twice, since idle streams pass new marks at once.
    for (int round = 0; round < 2; ++round) {
        if (marks_.empty()) {
            std::unique_lock lock(lock_);
            if (presumed_ == nullptr) {
                return;
            }
            marked_ = std::exchange(presumed_, nullptr);
            lock.unlock();
            marks_ = exposed_streams();
        }
        std::erase_if(marks_, [](const Fence& mark) { return mark.timeline->poll(mark.point); });
        if (!marks_.empty()) {
            return;
        }
        for (const std::scoped_lock lock(lock_); marked_ != nullptr;) {
            Block* block = std::exchange(marked_, marked_->next);
            block->next = std::exchange(pending_, block);
        }
    }
}

bool Shard::has_batch() {
    const std::scoped_lock lock(lock_);
    std::size_t blocks = 0;
    std::size_t bytes = 0;
    for (const Block* block = pending_; block != nullptr; block = block->next) {
        ++blocks;
        bytes += block->size;
        if (blocks >= batch_blocks || bytes >= batch_bytes) {
            return true;
        }
    }
    return false;
}

void Shard::reuse_finished(Polling polling) {
    if (is_pinned_ && polling == Polling::always) {
        reuse_presumed();
    }
    // One mark on each stream covers all its blocks. The driver is not called under the lock.
    const std::vector<Fence> awaited =
        polling == Polling::always || has_batch() ? pending_fences() : std::vector<Fence>();
    for (const Fence& fence : awaited) {
        [[maybe_unused]] const bool passed = fence.timeline->poll(fence.point);
    }
    const std::scoped_lock lock(lock_);
    for (Block** link = &pending_; *link != nullptr;) {
        Block& block = **link;
        if (is_unused(block)) {
            *link = block.next;
            forget_uses(block);
            store(block);
        } else {
            link = &block.next;
        }
    }
}

void Shard::flush() {
    const std::scoped_lock lock(lock_);
    for (Bin& bin : bins_) {
        while (bin.top != nullptr) {
            auto* block = std::exchange(bin.top, bin.top->next);
            heap_for(block->size).put(block);
        }
        bin.bytes = 0;
    }
    while (move_range(small_, large_, least_returned, largest_size)) {
    }
}

std::optional<Range> Shard::offer(std::size_t size, std::size_t most) {
    reuse_finished();
    flush();
    std::unique_lock lock(lock_);
    Block* block = large_.take(size, most);
    if (block == nullptr) {
        return std::nullopt;
    }
    lock.unlock();
    const bool is_idle = !home || home->poll(block->inherited);
    lock.lock();
    if (!is_idle) {
        large_.put(block);
        return std::nullopt;
    }
    owned_ -= block->size;
    return large_.remove(block);
}

std::vector<Range> Shard::take_unused() {
    reuse_finished();
    flush();
    std::unique_lock lock(lock_);
    const Fence dropped{home, last_drop_};
    lock.unlock();
    if (dropped.timeline) {
        [[maybe_unused]] const bool passed = dropped.timeline->poll(dropped.point);
    }
    lock.lock();
    std::vector<Range> ranges = large_.remove_free(home.get());
    const std::vector<Range> small = small_.remove_free(home.get());
    ranges.insert(ranges.end(), small.begin(), small.end());
    for (const Range& range : ranges) {
        owned_ -= range.size;
    }
    return ranges;
}

void Shard::close() {
    std::shared_ptr<AllocatorImpl> last_reference;
    const std::scoped_lock lock(lock_);
    closed_ = true;
    if (live_ == 0) {
        last_reference = std::move(pool_);
    }
}

void Shard::open(std::shared_ptr<AllocatorImpl> pool) {
    const std::scoped_lock lock(lock_);
    closed_ = false;
    pool_.swap(pool);
}

Shard::Stats Shard::stats() {
    const std::scoped_lock lock(lock_);
    return {live_, owned_ - live_, unreported_};
}

std::size_t Shard::free_below(std::uint64_t address) {
    const std::scoped_lock lock(lock_);
    return large_.free_below(address);
}

} // namespace ferrocu::detail

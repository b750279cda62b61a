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

/// The heap of small blocks takes an eighth of its size at a time, within these. It is then in few
/// mapped pieces, and nearly fills them.
constexpr std::size_t least_small_extent = 256 * kib;
constexpr std::size_t most_small_extent = 4 * mib;

/// Moves one free range of `size` to `most` bytes, if there is one.
bool move_range(Heap& from, Heap& to, std::size_t size, std::size_t most) {
    Block* block = from.take(size, most);
    if (block != nullptr) {
        from.give(block, to, block->inherited);
    }
    return block != nullptr;
}

bool is_unused(const Block& block) {
    return std::all_of(block.uses.begin(), block.uses.end(),
                       [](const Use& use) { return use.is_finished(); });
}

/// Moves all the blocks of one list to another.
void move_list(Block* from, Block*& to) noexcept {
    while (from != nullptr) {
        Block* block = std::exchange(from, from->next);
        block->next = std::exchange(to, block);
    }
}

/// How many shards, of any pool and thread, have each timeline as their home.
class HomeCounts {
public:
    void add(const Timeline* home) {
        if (home != nullptr) {
            const std::scoped_lock lock(mutex_);
            ++counts_[home];
        }
    }

    void remove(const Timeline* home) noexcept {
        if (home != nullptr) {
            const std::scoped_lock lock(mutex_);
            if (const auto found = counts_.find(home); --found->second == 0) {
                counts_.erase(found);
            }
        }
    }

    [[nodiscard]] bool are_sole_owners(const std::shared_ptr<Timeline>& home) {
        const std::scoped_lock lock(mutex_);
        return home.use_count() <= counts_.at(home.get());
    }

private:
    std::mutex mutex_;
    std::map<const Timeline*, long> counts_;
};

} // namespace

Shard::Shard(AllocatorImpl& pool)
    : is_guarded(pool.is_guarded), is_pinned_(pool.kind == MemoryKind::pinned),
      most_unreported_(least_reported), most_binned_(least_bin_bytes), counters_(*pool.counters) {
    context = pool.context;
}

Shard::~Shard() {
    for (Block* list : {dropped_, pending_, presumed_, marked_}) {
        for (Block* block = list; block != nullptr; block = block->next) {
            forget_uses(*block);
        }
    }
    if (home) {
        process_wide<HomeCounts>().remove(home.get());
    }
}

void Shard::dropped(Block& block) noexcept {
    counters_.forget_site(block);
    if (is_guarded) {
        end_annotation(block);
    }
}

/// For a block that has been waiting in one of the lists.
void Shard::forget_uses(Block& block) noexcept {
    block.uses.clear();
    block.has_uses = false;
    if (is_pinned_) {
        dropped_pooled_pinned -= block.size;
    }
}

void Shard::assign(std::shared_ptr<Timeline> timeline) {
    process_wide<HomeCounts>().add(timeline.get());
    process_wide<HomeCounts>().remove(home.get());
    allowance = 0;
    was_reclaimed = false;
    const std::scoped_lock lock(lock_);
    home.swap(timeline);
    last_drop_ = 0;
    report();
}

bool Shard::is_abandoned() {
    return home && stats().in_use == 0 && process_wide<HomeCounts>().are_sole_owners(home);
}

[[gnu::noinline]] bool Shard::report() noexcept {
    counters_.live.fetch_add(std::exchange(unreported_, 0), std::memory_order_relaxed);
    most_unreported_ = std::max(least_reported, live_ / 64);
    most_binned_ = std::max(least_bin_bytes, live_ / 2048);
    return counters_.is_over_cache_limit();
}

std::size_t Shard::small_extent() const noexcept {
    return round_up(std::clamp(small_.owned_bytes() / 8, least_small_extent, most_small_extent),
                    block_alignment);
}

[[gnu::noinline]] void Shard::unlock_and_trim() noexcept {
    const auto pool = pool_;
    lock_.unlock();
    pool->cache_overflowed();
}

[[gnu::noinline]] Block* Shard::carve(std::size_t size) {
    Block* block = heap_for(size).take(size, size);
    if (block == nullptr && size < least_large) {
        const std::size_t extent = std::max(size, small_extent());
        if (move_range(large_, small_, extent, extent) ||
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
    const bool is_over_limit = count(-static_cast<std::int64_t>(block.size));
    if (home) {
        block.inherited = std::max(block.inherited, home->end_of_use(was_exposed));
        last_drop_ = std::max(last_drop_, block.inherited);
    }
    store(block);
    if (is_over_limit) [[unlikely]] {
        return unlock_and_trim();
    }
    lock_.unlock();
}

[[gnu::noinline]] void Shard::release_slowly(Block& block, bool was_exposed) noexcept {
    // The home does not change while the shard has a live block.
    if (home) {
        block.inherited = std::max(block.inherited, home->end_of_use(was_exposed));
    }
    prune_uses(block, block.inherited, was_exposed);
    const bool is_presumed = was_exposed && is_pinned_ && context->has_exposed_streams;
    if (is_pinned_ && (is_presumed || block.has_uses)) {
        dropped_pooled_pinned += block.size;
    }
    lock_.lock();
    const bool is_over_limit = count(-static_cast<std::int64_t>(block.size));
    last_drop_ = std::max(last_drop_, block.inherited);
    if (is_presumed) {
        block.next = std::exchange(presumed_, &block);
    } else if (block.has_uses) {
        block.next = std::exchange(dropped_, &block);
    } else {
        store(block);
    }
    // Dropping this may destroy the pool and this shard, so it is dropped after unlocking.
    const auto last_reference = closed_ && live_ == 0 ? std::move(pool_) : nullptr;
    if (is_over_limit && !last_reference) {
        return unlock_and_trim();
    }
    lock_.unlock();
}

void Shard::cut(Block& block, std::size_t size) {
    // The address index reads the size under the block's lock.
    const std::scoped_lock of_block(block.lock);
    const std::scoped_lock lock(lock_);
    const std::size_t freed = block.size - size;
    heap_for(size).cut(&block, size);
    count(-static_cast<std::int64_t>(freed));
}

void Shard::add(Heap& from, Block* block) {
    const std::scoped_lock lock(lock_);
    from.give(block, large_);
}

void Shard::take_dropped() {
    std::unique_lock lock(lock_);
    Block* dropped = std::exchange(dropped_, nullptr);
    lock.unlock();
    move_list(dropped, pending_);
}

void Shard::add_pending_fences(std::vector<Fence>& fences) {
    std::unique_lock lock(lock_);
    // Drops only add to the front of this list.
    const Block* presumed = presumed_;
    lock.unlock();
    std::map<const Timeline*, std::size_t> places;
    for (const Block* block : std::array<const Block*, 3>{pending_, presumed, marked_}) {
        for (; block != nullptr; block = block->next) {
            for (const Use& use : block->uses) {
                if (use.is_finished()) {
                    continue;
                }
                const auto [place, is_new] = places.try_emplace(use.timeline.get(), fences.size());
                Fence& fence =
                    is_new ? fences.emplace_back(Fence{use.timeline}) : fences[place->second];
                fence.point = std::max(fence.point, use.footprint.latest());
            }
        }
    }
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

void Shard::add_fences(std::vector<Fence>& fences) {
    take_dropped();
    add_pending_fences(fences);
    std::unique_lock lock(lock_);
    const Point last_drop = last_drop_;
    const bool has_presumed = presumed_ != nullptr;
    lock.unlock();
    if (home && !home->has_passed(last_drop)) {
        fences.push_back({home, last_drop});
    }
    // Marked blocks have no marks if there was no host memory to list them.
    const bool lacks_marks = has_presumed || (marked_ != nullptr && marks_.empty());
    const std::vector<Fence> presumed = lacks_marks ? exposed_streams() : marks_;
    fences.insert(fences.end(), presumed.begin(), presumed.end());
}

void Shard::reuse_presumed() {
    // Twice, since idle streams pass new marks at once.
    for (int round = 0; round < 2; ++round) {
        if (marks_.empty()) {
            std::unique_lock lock(lock_);
            Block* presumed = std::exchange(presumed_, nullptr);
            lock.unlock();
            move_list(presumed, marked_);
            if (marked_ == nullptr) {
                return;
            }
            marks_ = exposed_streams();
        }
        std::erase_if(marks_, [](const Fence& mark) { return mark.timeline->poll(mark.point); });
        if (!marks_.empty()) {
            return;
        }
        move_list(std::exchange(marked_, nullptr), pending_);
    }
}

bool Shard::has_batch() const noexcept {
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
    take_dropped();
    if (is_pinned_ && polling == Polling::always) {
        reuse_presumed();
    }
    if (polling == Polling::always || has_batch()) {
        // One mark on each stream covers all its blocks.
        std::vector<Fence> awaited;
        add_pending_fences(awaited);
        for (const Fence& fence : awaited) {
            [[maybe_unused]] const bool passed = fence.timeline->poll(fence.point);
        }
    }
    for (Block** link = &pending_; *link != nullptr;) {
        Block& block = **link;
        if (is_unused(block)) {
            *link = block.next;
            forget_uses(block);
            const std::scoped_lock lock(lock_);
            store(block);
        } else {
            link = &block.next;
        }
    }
}

void Shard::empty_bins(bool keeps_unmarked) noexcept {
    for (Bin& bin : bins_) {
        for (Block** link = &bin.top; *link != nullptr;) {
            Block* block = *link;
            if (keeps_unmarked && home && home->lacks_mark(block->inherited)) {
                link = &block->next;
                continue;
            }
            *link = block->next;
            bin.bytes -= block->size;
            heap_for(block->size).put(block);
        }
    }
}

Fence Shard::last_drop() {
    const std::scoped_lock lock(lock_);
    return {home, last_drop_};
}

bool Shard::awaits_mark() {
    return home && stats().cached != 0 && home->lacks_mark(last_drop().point);
}

void Shard::give_all(Heap& to) {
    const std::scoped_lock lock(lock_);
    empty_bins(false);
    large_.give_free(to, nullptr);
    small_.give_free(to, nullptr);
}

void Shard::flush() {
    const std::scoped_lock lock(lock_);
    // Merged, such a block would keep its neighbours from other streams too.
    empty_bins(true);
    // A whole extent, or the unused end of the latest would go straight back.
    const std::size_t least_returned = std::max(least_large, small_extent());
    while (move_range(small_, large_, least_returned, largest_size)) {
    }
}

bool Shard::offer(Heap& to, std::size_t size, std::size_t most) {
    reuse_finished();
    flush();
    std::unique_lock lock(lock_);
    Block* block = large_.take(size, most);
    if (block == nullptr) {
        return false;
    }
    lock.unlock();
    const bool is_idle = !home || home->poll(block->inherited);
    lock.lock();
    if (!is_idle) {
        large_.put(block);
        return false;
    }
    large_.give(block, to);
    return true;
}

void Shard::give_unused(Heap& to) {
    if (stats().cached == 0) {
        return;
    }
    reuse_finished();
    flush();
    std::unique_lock lock(lock_);
    const Point last_drop = last_drop_;
    lock.unlock();
    if (home) {
        [[maybe_unused]] const bool passed = home->poll(last_drop);
    }
    lock.lock();
    large_.give_free(to, home.get());
    small_.give_free(to, home.get());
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
    return {live_, small_.owned_bytes() + large_.owned_bytes() - live_, unreported_};
}

std::size_t Shard::free_below(std::uint64_t address) {
    const std::scoped_lock lock(lock_);
    return large_.free_below(address);
}

} // namespace ferrocu::detail

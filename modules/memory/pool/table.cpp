import ferrocu.memory.table;

namespace ferrocu::detail {

Shard& ShardTable::get(AllocatorImpl& pool, Timeline* home, unsigned thread,
                       FunctionRef<void(Shard&)> empty) {
    if (Shard* known = find(home, thread)) {
        return *known;
    }
    // Only when their number has doubled, so that the cost for each new stream is constant.
    if (active_.size() >= next_sweep_) {
        retire_abandoned(empty);
        next_sweep_ = 2 * active_.size();
    }
    if (indexes_.empty() || 2 * (used_slots_ + 1) > indexes_.back().slots.size()) {
        rebuild_index();
    }
    if (spare_.empty()) {
        spare_.emplace_back(pool);
    }
    Shard& shard = spare_.front();
    shard.assign(home != nullptr ? home->shared_from_this() : nullptr);
    shard.open(pool.shared_from_this());
    shard.thread = thread;
    active_.splice(active_.end(), spare_, spare_.begin());
    add_to_index(shard);
    return shard;
}

void ShardTable::retire_abandoned(FunctionRef<void(Shard&)> empty) {
    for (auto next = active_.begin(); next != active_.end();) {
        const auto shard = next++;
        if (!shard->is_abandoned()) {
            continue;
        }
        empty(*shard);
        if (const auto stats = shard->stats(); stats.in_use + stats.cached == 0) {
            indexes_.back().slot_for(key_of(shard->home.get(), shard->thread)).shard = nullptr;
            shard->assign(nullptr);
            shard->close();
            spare_.splice(spare_.begin(), active_, shard);
        }
    }
}

void ShardTable::rebuild_index() {
    const std::size_t size = std::bit_ceil(4 * (active_.size() + 4));
    if (indexes_.empty() || indexes_.back().slots.size() < size) {
        index_ = &indexes_.emplace_back(size);
    }
    for (Slot& slot : indexes_.back().slots) {
        slot.shard = nullptr;
        slot.key = 0;
    }
    used_slots_ = 0;
    for (Shard& shard : active_) {
        add_to_index(shard);
    }
}

void ShardTable::add_to_index(Shard& shard) noexcept {
    const std::uintptr_t key = key_of(shard.home.get(), shard.thread);
    Slot& slot = indexes_.back().slot_for(key);
    used_slots_ += slot.key.exchange(key) == 0 ? 1 : 0;
    slot.shard = &shard;
}

} // namespace ferrocu::detail

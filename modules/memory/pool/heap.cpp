#include <cstdint>

import ferrocu.memory.heap;

namespace ferrocu::detail {

Heap::Heap() {
    Block*& all = foreign_[0];
    all = take_blocks(1);
    all->address = 0;
    all->size = SIZE_MAX;
    all->below = all->above = nullptr;
    all->state = Block::State::foreign;
}

Heap::~Heap() {
    for (Block* block = foreign_.begin()->second; block != nullptr; block = block->above) {
        block->next = std::exchange(spare_, block);
    }
    return_blocks(spare_);
}

void Heap::link(Block* block) noexcept {
    const std::size_t index = size_class(block->size);
    block->state = Block::State::free;
    block->previous = nullptr;
    block->next = lists_[index];
    if (lists_[index] != nullptr) {
        lists_[index]->previous = block;
    }
    lists_[index] = block;
    occupied_[index / 64] |= std::uint64_t{1} << index % 64;
    occupied_words_ |= std::uint64_t{1} << index / 64;
    free_bytes_ += block->size;
}

void Heap::unlink(Block* block) noexcept {
    block->state = Block::State::taken;
    free_bytes_ -= block->size;
    if (block->next != nullptr) {
        block->next->previous = block->previous;
    }
    if (block->previous != nullptr) {
        block->previous->next = block->next;
        return;
    }
    const std::size_t index = size_class(block->size);
    lists_[index] = block->next;
    if (lists_[index] == nullptr) {
        occupied_[index / 64] ^= std::uint64_t{1} << index % 64;
        if (occupied_[index / 64] == 0) {
            occupied_words_ ^= std::uint64_t{1} << index / 64;
        }
    }
}

Block* Heap::find(std::size_t size) const noexcept {
    const std::size_t index = size_class(size);
    // For a size that was rounded to its class, the first block fits.
    for (Block* block = lists_[index]; block != nullptr; block = block->next) {
        if (block->size >= size) {
            return block;
        }
    }
    std::size_t word = index / 64;
    std::uint64_t larger = occupied_[word] & ~std::uint64_t{1} << index % 64;
    if (larger == 0) {
        const std::uint64_t words = occupied_words_ & ~std::uint64_t{1} << word;
        if (words == 0) {
            return nullptr;
        }
        word = static_cast<std::size_t>(std::countr_zero(words));
        larger = occupied_[word];
    }
    return lists_[64 * word + static_cast<std::size_t>(std::countr_zero(larger))];
}

void Heap::prepare() {
    if (spare_ == nullptr || spare_->next == nullptr) {
        Block*& end = spare_ == nullptr ? spare_ : spare_->next;
        end = take_blocks(blocks_at_a_time);
    }
    spare_entry_.try_emplace(0);
}

Block* Heap::split(Block* block, std::size_t size) noexcept {
    Block* upper = std::exchange(spare_, spare_->next);
    upper->address = block->address + size;
    upper->size = block->size - size;
    upper->inherited = block->inherited;
    upper->below = block;
    upper->above = block->above;
    if (block->above != nullptr) {
        block->above->below = upper;
    }
    block->above = upper;
    block->size = size;
    return upper;
}

void Heap::absorb_above(Block* block) noexcept {
    Block* upper = block->above;
    block->size += upper->size;
    block->inherited = std::max(block->inherited, upper->inherited);
    block->above = upper->above;
    if (block->above != nullptr) {
        block->above->below = block;
    }
    upper->next = std::exchange(spare_, upper);
}

Block* Heap::take(std::size_t size, std::size_t most) {
    Block* block = find(size);
    if (block != nullptr) {
        if (spare_ == nullptr) [[unlikely]] {
            prepare();
        }
        unlink(block);
        if (block->size > most) {
            link(split(block, most));
        }
    }
    return block;
}

// No memory is at either end of the address space, so a block that is not foreign has neighbours.
Block* Heap::put(Block* block) noexcept {
    if (block->above->state == Block::State::free) {
        unlink(block->above);
        absorb_above(block);
    }
    if (block->below->state == Block::State::free) {
        block = block->below;
        unlink(block);
        absorb_above(block);
    }
    link(block);
    return block;
}

void Heap::cut(Block* block, std::size_t size) {
    prepare();
    Block* rest = split(block, size);
    rest->inherited = 0;
    put(rest);
}

void Heap::add_foreign(Block* block) noexcept {
    auto entry = spare_entry_.extract(spare_entry_.begin());
    entry.key() = block->address;
    entry.mapped() = block;
    foreign_.insert(std::move(entry));
}

Block* Heap::add(Range range, Point inherited) {
    prepare();
    const auto gap = std::prev(foreign_.upper_bound(range.address));
    Block* block = gap->second;
    if (block->address < range.address) {
        block = split(block, range.address - block->address);
    } else {
        foreign_.erase(gap);
    }
    if (block->size > range.size) {
        Block* rest = split(block, range.size);
        rest->state = Block::State::foreign;
        add_foreign(rest);
    }
    block->inherited = inherited;
    owned_bytes_ += range.size;
    return put(block);
}

void Heap::remove(Block* block) noexcept {
    owned_bytes_ -= block->size;
    block->state = Block::State::foreign;
    if (block->above->state == Block::State::foreign) {
        foreign_.erase(block->above->address);
        absorb_above(block);
    }
    if (block->below->state == Block::State::foreign) {
        absorb_above(block->below);
    } else {
        add_foreign(block);
    }
}

void Heap::give(Block* block, Heap& to, Point inherited) {
    if (block->state == Block::State::free) {
        unlink(block);
    }
    try {
        prepare();
        to.add({block->address, block->size}, inherited);
    } catch (const std::bad_alloc&) {
        put(block);
        throw;
    }
    remove(block);
}

void Heap::give_free(Heap& to, const Timeline* timeline) {
    for (std::size_t index = 0; index < class_count && free_bytes_ != 0; ++index) {
        for (Block* next = lists_[index]; next != nullptr;) {
            Block* block = std::exchange(next, next->next);
            if (timeline == nullptr || timeline->has_passed(block->inherited)) {
                give(block, to);
            }
        }
    }
}

void Heap::cut_out(Block* block, Range part) noexcept {
    if (part.size == 0) {
        return;
    }
    unlink(block);
    if (block->address < part.address) {
        link(std::exchange(block, split(block, part.address - block->address)));
    }
    if (block->size > part.size) {
        link(split(block, part.size));
    }
    remove(block);
}

std::vector<Block*> Heap::free_blocks() const {
    std::vector<Block*> blocks;
    for (Block* list : lists_) {
        for (; list != nullptr; list = list->next) {
            blocks.push_back(list);
        }
    }
    return blocks;
}

std::size_t Heap::free_below(std::uint64_t address) const noexcept {
    const auto gap = foreign_.find(address);
    const Block* below = gap != foreign_.end() ? gap->second->below : nullptr;
    return below != nullptr && below->state == Block::State::free ? below->size : 0;
}

} // namespace ferrocu::detail

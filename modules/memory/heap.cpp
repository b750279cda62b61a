module;

#include <sys/mman.h>

#include <cstdint>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import :heap;

extern "C++" namespace ferrocu::detail {
namespace {

constexpr std::size_t nodes_at_a_time = 32;

std::mutex supply_mutex;
Node* supply = nullptr;

void add_slab() {
    // Kept in a list only so that leak checkers can see that they are in use.
    static auto& slabs = *new std::vector<void*>;
    // Many live blocks miss the TLB on every drop unless their nodes are in huge pages.
    const std::size_t bytes = slabs.size() < 4 ? 64 * kib : huge_page;
    void* slab = slabs.emplace_back(::operator new(bytes, std::align_val_t{bytes}));
    if (bytes == huge_page) {
        madvise(slab, bytes, MADV_HUGEPAGE);
    }
    for (std::size_t i = bytes / sizeof(Node); i-- > 0;) {
        Node* node = std::construct_at(static_cast<Node*>(slab) + i);
        node->next = std::exchange(supply, node);
    }
}

} // namespace

Node* take_nodes(std::size_t count) {
    const std::scoped_lock lock(supply_mutex);
    Node* chain = nullptr;
    for (; count > 0; --count) {
        if (supply == nullptr) {
            add_slab();
        }
        Node* node = std::exchange(supply, supply->following());
        node->next = std::exchange(chain, node);
    }
    return chain;
}

void give_nodes(Node* chain) noexcept {
    const std::scoped_lock lock(supply_mutex);
    while (chain != nullptr) {
        Node* node = std::exchange(chain, chain->following());
        node->inherited = 0;
        node->next = std::exchange(supply, node);
    }
}

Heap::Heap() {
    Node* all = take_nodes(1);
    all->address = 0;
    all->size = SIZE_MAX;
    all->below = all->above = nullptr;
    all->state = Node::State::foreign;
    foreign_[0] = all;
}

Heap::~Heap() {
    for (Node* node = foreign_.begin()->second; node != nullptr; node = node->above) {
        node->next = std::exchange(spare_, node);
    }
    give_nodes(spare_);
}

void Heap::link(Node* node) noexcept {
    const std::size_t index = size_class(node->size);
    node->state = Node::State::free;
    node->previous = nullptr;
    node->next = lists_[index];
    if (lists_[index] != nullptr) {
        lists_[index]->previous = node;
    }
    lists_[index] = node;
    occupied_[index / 64] |= std::uint64_t{1} << index % 64;
    occupied_words_ |= std::uint64_t{1} << index / 64;
    free_bytes_ += node->size;
}

void Heap::unlink(Node* node) noexcept {
    node->state = Node::State::taken;
    free_bytes_ -= node->size;
    if (node->next != nullptr) {
        node->following()->previous = node->previous;
    }
    if (node->previous != nullptr) {
        node->previous->next = node->next;
        return;
    }
    const std::size_t index = size_class(node->size);
    lists_[index] = node->following();
    if (lists_[index] == nullptr) {
        occupied_[index / 64] ^= std::uint64_t{1} << index % 64;
        if (occupied_[index / 64] == 0) {
            occupied_words_ ^= std::uint64_t{1} << index / 64;
        }
    }
}

Node* Heap::find(std::size_t size) const noexcept {
    const std::size_t index = size_class(size);
    // For a size that was rounded to its class, the first node fits.
    for (Node* node = lists_[index]; node != nullptr; node = node->following()) {
        if (node->size >= size) {
            return node;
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

Node* Heap::split(Node* node, std::size_t size) {
    if (spare_ == nullptr) [[unlikely]] {
        spare_ = take_nodes(nodes_at_a_time);
    }
    Node* upper = std::exchange(spare_, spare_->following());
    upper->address = node->address + size;
    upper->size = node->size - size;
    upper->inherited = node->inherited;
    upper->below = node;
    upper->above = node->above;
    if (node->above != nullptr) {
        node->above->below = upper;
    }
    node->above = upper;
    node->size = size;
    return upper;
}

void Heap::absorb_above(Node* node) noexcept {
    Node* upper = node->above;
    node->size += upper->size;
    node->inherited = std::max(node->inherited, upper->inherited);
    node->above = upper->above;
    if (node->above != nullptr) {
        node->above->below = node;
    }
    upper->next = std::exchange(spare_, upper);
}

Node* Heap::take(std::size_t size, std::size_t most) {
    Node* node = find(size);
    if (node != nullptr) {
        unlink(node);
        if (node->size > most) {
            link(split(node, most));
        }
    }
    return node;
}

// No memory is at either end of the address space, so a node that is not foreign has neighbours.
void Heap::put(Node* node) noexcept {
    if (node->above->state == Node::State::free) {
        unlink(node->above);
        absorb_above(node);
    }
    if (node->below->state == Node::State::free) {
        node = node->below;
        unlink(node);
        absorb_above(node);
    }
    link(node);
}

void Heap::add(Range range, Point inherited) {
    const auto gap = std::prev(foreign_.upper_bound(range.address));
    Node* node = gap->second;
    if (node->address < range.address) {
        node = split(node, range.address - node->address);
    } else {
        foreign_.erase(gap);
    }
    if (node->size > range.size) {
        Node* rest = split(node, range.size);
        rest->state = Node::State::foreign;
        foreign_[rest->address] = rest;
    }
    node->inherited = inherited;
    put(node);
}

Range Heap::remove(Node* node) {
    const Range range{node->address, node->size};
    node->state = Node::State::foreign;
    if (node->above->state == Node::State::foreign) {
        foreign_.erase(node->above->address);
        absorb_above(node);
    }
    if (node->below->state == Node::State::foreign) {
        absorb_above(node->below);
    } else {
        foreign_[node->address] = node;
    }
    return range;
}

std::vector<Range> Heap::remove_free(const Timeline* timeline) {
    std::vector<Range> ranges;
    for (Node* list : lists_) {
        while (list != nullptr) {
            Node* node = std::exchange(list, list->following());
            if (timeline == nullptr || timeline->has_passed(node->inherited)) {
                unlink(node);
                ranges.push_back(remove(node));
            }
        }
    }
    return ranges;
}

std::size_t Heap::free_below(std::uint64_t address) const noexcept {
    const auto gap = foreign_.find(address);
    const Node* below = gap != foreign_.end() ? gap->second->below : nullptr;
    return below != nullptr && below->state == Node::State::free ? below->size : 0;
}

} // namespace ferrocu::detail

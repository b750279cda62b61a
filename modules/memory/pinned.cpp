#include <ferrocu/try.hpp>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.memory.impl;

namespace ferrocu {

using namespace detail;

namespace {

/// Done when the registration is dropped, and not when the block is released: a graph cannot keep
/// the user's memory alive.
} // namespace

Result<Block*> detail::register_block(const Context& context, const void* data, std::size_t bytes,
                                      bool is_read_only) {
    if (bytes == 0) {
        return nullptr;
    }
    const ContextRecord& root = *record_of(context).root;
    const auto scope = FERROCU_TRY(root.enter());
    // An earlier registration of these bytes may be waiting to end.
    drain(Drain::now);
    FERROCU_TRY(pin(data, bytes, is_read_only));
    const auto unpin = [data] { return api().mem_host_unregister(const_cast<void*>(data)); };
    auto& owner =
        *new AwaitedOwner({.context = root.ref(), .stalls = Stalls::on_process, .run = unpin},
                          reinterpret_cast<std::uintptr_t>(data), bytes);
    // The user has the address already.
    expose_block(owner.block, owner.block.generation);
    return &owner.block;
}

struct PinnedResource::Buffers {
    std::mutex mutex;
    std::map<void*, PinnedBuffer<std::byte>> by_pointer;
};

PinnedResource::PinnedResource(const Context& context)
    : context_(context), buffers_(std::make_shared<Buffers>()) {}

void* PinnedResource::do_allocate(std::size_t bytes, std::size_t alignment) {
    const std::size_t padding = alignment > 256 ? alignment : 0;
    auto buffer = PinnedBuffer<std::byte>::allocate(
        context_, std::clamp<std::size_t>(bytes, 1, 2 * largest_size) + padding);
    if (!buffer) {
        throw std::bad_alloc();
    }
    void* pointer = reinterpret_cast<void*>(round_up(buffer->native(), alignment));
    const std::scoped_lock lock(buffers_->mutex);
    buffers_->by_pointer.emplace(pointer, std::move(*buffer));
    return pointer;
}

void PinnedResource::do_deallocate(void* pointer, std::size_t /*bytes*/,
                                   std::size_t /*alignment*/) {
    std::unique_lock lock(buffers_->mutex);
    const auto dropped_after_unlocking = buffers_->by_pointer.extract(pointer);
    lock.unlock();
}

} // namespace ferrocu

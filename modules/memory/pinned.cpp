module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.context;

extern "C++" namespace ferrocu {
namespace {

using detail::Block;

class Registrar final : public detail::Owner {
public:
    // Here and not in `release`: a graph cannot keep the user's memory alive.
    void dropped(Block& block) noexcept override {
        block.is_revoked = true;
        const bool may_wait = !detail::should_leak() && detail::may_call_driver();
        std::vector<detail::Fence> fences;
        // The user frees the memory next, so whatever fails here gets its second try at once.
        const auto wait = [&] { return detail::wait_for_uses(block); };
        if (!may_wait || !wait().or_else([&](const CudaError&) { return wait(); })) {
            const std::scoped_lock lock(block.uses_lock);
            fences = block.uses;
        }
        detail::release(
            {.core = core,
             .after = std::move(fences),
             .stalls = may_wait ? detail::Stalls::never : detail::Stalls::on_process,
             .run = [data = reinterpret_cast<void*>(block.address)] {
                 return detail::api().mem_host_unregister(data).or_else(
                     [&](const CudaError&) { return detail::api().mem_host_unregister(data); });
             }});
        if (may_wait) {
            detail::drain(detail::Drain::now);
        }
    }

    void release(Block& block) noexcept override {
        const std::unique_ptr<Registrar> self(this);
        [[maybe_unused]] const auto passed = detail::take_fences(block);
        detail::recycle(block);
    }
};

} // namespace

Result<Block*> detail::register_block(const Context& context, const void* data, std::size_t bytes,
                                      bool is_read_only) {
    if (bytes == 0) {
        return nullptr;
    }
    const auto& core = ContextAccess::state(context).root().core;
    const auto entered = FERROCU_TRY(core->enter());
    // An earlier registration of these bytes may be waiting to end.
    drain(Drain::now);
    FERROCU_TRY(pin(data, bytes, is_read_only));
    Block& block = take_block();
    block.owner = new Registrar;
    block.owner->core = core;
    block.address = reinterpret_cast<std::uintptr_t>(data);
    block.size = bytes;
    block.is_watched = block.is_awaited = true;
    return &block;
}

void* PinnedResource::do_allocate(std::size_t bytes, std::size_t alignment) {
    const std::size_t padding = alignment > 256 ? alignment : 0;
    auto buffer = PinnedBuffer<std::byte>::allocate(
        context_, std::clamp<std::size_t>(bytes, 1, 2 * detail::largest_size) + padding);
    if (!buffer) {
        throw std::bad_alloc();
    }
    void* pointer = reinterpret_cast<void*>(detail::round_up(buffer->native(), alignment));
    const std::scoped_lock lock(mutex_);
    buffers_.emplace(pointer, std::move(*buffer));
    return pointer;
}

void PinnedResource::do_deallocate(void* pointer, std::size_t /*bytes*/,
                                   std::size_t /*alignment*/) {
    std::unique_lock lock(mutex_);
    const auto dropped_after_unlocking = buffers_.extract(pointer);
    lock.unlock();
}

} // namespace ferrocu

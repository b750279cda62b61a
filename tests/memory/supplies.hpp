// Every way to get a buffer, for tests that must hold for them all.
#pragma once

#include <map>
#include <mutex>

#include "probes.hpp"

namespace test {

using Bytes = cu::DeviceBuffer<std::uint8_t>;
using PinnedBytes = cu::PinnedBuffer<std::uint8_t>;

/// A user's resource. It hands out again, at once, whatever it is given back.
class Arena final : public cu::MemoryResource {
public:
    explicit Arena(const cu::Context& owner) : memory_(must(Bytes::allocate(owner, 64 * mib))) {}

    cu::Result<void*> allocate(std::size_t bytes) override {
        const std::scoped_lock lock(mutex_);
        std::uint8_t* start = memory_.as_ptr();
        for (const auto& [taken, size] : taken_) {
            if (start + bytes <= taken) {
                break;
            }
            start = taken + cu::detail::round_up(size, 256);
        }
        if (bytes > static_cast<std::size_t>(memory_.as_ptr() + memory_.size() - start)) {
            return cu::fail(Kind::out_of_memory, "take from the arena", "it is full");
        }
        taken_[start] = bytes;
        return start;
    }

    void deallocate(void* pointer, std::size_t bytes) noexcept override {
        const std::scoped_lock lock(mutex_);
        const auto given = taken_.extract(static_cast<std::uint8_t*>(pointer));
        CHECK((given && given.mapped() == bytes));
    }

    [[nodiscard]] std::size_t blocks() {
        const std::scoped_lock lock(mutex_);
        return taken_.size();
    }

private:
    Bytes memory_;
    std::mutex mutex_;
    std::map<std::uint8_t*, std::size_t> taken_;
};

struct Supply {
    std::string name;
    cu::Allocator allocator;
    /// Whether its buffers are made with a stream.
    bool is_ordered = false;

    template <class T, cu::MemoryKind Where>
    [[nodiscard]] cu::Result<cu::Buffer<T, Where>> make(const cu::Stream& stream,
                                                        std::size_t count) const {
        if constexpr (Where == cu::MemoryKind::device) {
            if (is_ordered) {
                return cu::Buffer<T, Where>::allocate(stream, allocator, count);
            }
        }
        return cu::Buffer<T, Where>::allocate(allocator, count);
    }

    /// Calls `use(make)`, where `make(stream, count)` gives a buffer of this supply's own type.
    template <class T = std::uint8_t, class Use>
    void with_maker(const Use& use) const {
        using enum cu::MemoryKind;
        switch (allocator.kind()) {
        case pinned: return use(std::bind_front(&Supply::make<T, pinned>, this));
        case managed: return use(std::bind_front(&Supply::make<T, managed>, this));
        default: return use(std::bind_front(&Supply::make<T, device>, this));
        }
    }
};

inline std::vector<Supply> supplies(const cu::Context& owner = context()) {
    return {
        {"pool", must(cu::Allocator::pool(owner)), true},
        {"pool with no stream", must(cu::Allocator::pool(owner))},
        {"plain", must(cu::Allocator::plain(owner))},
        {"driver's pool", must(cu::Allocator::driver_pool(owner)), true},
        {"custom", must(cu::Allocator::custom(owner, std::make_shared<Arena>(owner))), true},
        {"pinned", must(cu::Allocator::standard(owner, cu::MemoryKind::pinned))},
        {"managed", must(cu::Allocator::standard(owner, cu::MemoryKind::managed))},
    };
}

/// Calls `check(allocator, make)` for each supply.
template <class Check>
void for_each_supply(const Check& check) {
    for (const Supply& supply : supplies()) {
        CAPTURE(supply.name);
        supply.with_maker([&](const auto& make) { check(supply.allocator, make); });
        must(context().synchronize());
    }
}

template <cu::GpuMemory M>
bool is_all(const M& memory, int value) {
    return contents(memory) ==
           std::vector(memory.size(), static_cast<cu::detail::ValueOf<const M>>(value));
}

} // namespace test

#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.mapping;
import ferrocu.memory.allocators;

namespace ferrocu::detail {
namespace {

class DirectAllocator : public AllocatorImpl {
public:
    DirectAllocator(const ContextRef& root, MemoryKind memory, std::shared_ptr<UsageCounters> usage,
                    RawAllocator raw = {})
        : AllocatorImpl(root, memory, std::move(usage)), raw_(std::move(raw)) {}

    Result<Block*> allocate(const Stream* stream, std::size_t bytes) final {
        FERROCU_TRY(check_stream(stream));
        drain(Drain::if_due);
        if (kind == MemoryKind::pinned) {
            limit_dropped_host_memory();
        } else if (kind == MemoryKind::managed && counters->cached() >= most_dropped_pinned) {
            // What the GPU has no room for is the host's, so it has a cap like pinned memory's.
            drain(Drain::waiting);
        }
        // All that a drop needs is made now, and before there is any memory to lose.
        Charge charge = FERROCU_TRY(counters->reserve(bytes));
        const auto held = std::make_shared<Held>(Held{shared_from_this(), std::move(charge), {}});
        UniqueBlock block(&(new SingleOwner({.context = context}, 0, bytes))->block);
        auto& owner = static_cast<SingleOwner&>(*block->owner);
        owner.on_drop = [this](Block& dropped) { counters->forget_site(dropped); };
        std::function<Result<>()> run = [held] { return held->free(); };
        std::function<void(Block&, Release&)> on_release = [this, held](Block& released,
                                                                        Release& job) {
            counters->live -= static_cast<std::int64_t>(released.size);
            if (job.pinned_bytes != 0) {
                keep_out_of_fork({released.address, released.size});
            }
            if (free_at_once(released)) {
                job.run = nullptr;
            }
        };

        Point ready = 0;
        RawMemory memory = FERROCU_TRY(obtain(stream, bytes, ready));
        held->free = std::move(memory.release.run);
        memory.release.run = std::move(run);
        memory.release.after = std::move(owner.job.after);
        owner.job = std::move(memory.release);
        owner.on_release = std::move(on_release);
        owner.is_plain = memory.is_plain;
        owner.home = stream != nullptr ? timeline_of(*stream).shared_from_this() : nullptr;
        block->address = memory.address;
        block->inherited = ready;
        counters->raise_peak(counters->live += static_cast<std::int64_t>(bytes));
        return block.release();
    }

private:
    /// The bytes count as reserved until the release is over, however it ends.
    struct Held {
        std::shared_ptr<AllocatorImpl> allocator;
        Charge charge;
        std::function<Result<>()> free;
    };

    /// `ready` is the point on the stream from which the memory can be used, if not at once.
    virtual Result<RawMemory> obtain(const Stream* /*stream*/, std::size_t bytes,
                                     Point& /*ready*/) {
        return raw_(bytes);
    }

    /// Frees a block with no need to wait, if there is a way.
    virtual bool free_at_once(Block& /*block*/) { return false; }

    RawAllocator raw_;
};

class DriverPool final : public DirectAllocator {
public:
    DriverPool(const ContextRef& root, CUmemoryPool pool)
        : DirectAllocator(root, MemoryKind::device, std::make_shared<UsageCounters>()), pool_(pool),
          ending_({.context = context, .outlives_context = true, .run = [pool] {
                       unregister_pool(pool);
                       return api().mem_pool_destroy(pool);
                   }}) {}

    Result<> trim() override {
        const RelaxedCaptureScope relaxed;
        return api().mem_pool_trim_to(pool_, 0);
    }

    Result<> apply_cache_limit() override {
        const RelaxedCaptureScope relaxed;
        // By default any synchronise would empty it.
        cuuint64_t kept = counters->cache_limit;
        return api().mem_pool_set_attribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
    }

    void wait_for_dropped() override {
        std::unique_lock lock(mutex_);
        const std::vector<Fence> frees = frees_;
        lock.unlock();
        for (const Fence& free : frees) {
            // A stream that is being captured cannot be waited for, so its memory stays cached.
            [[maybe_unused]] const auto waited = free.timeline->wait(free.point);
        }
    }

    std::size_t reserved_bytes() override {
        const RelaxedCaptureScope relaxed;
        cuuint64_t bytes = 0;
        return api().mem_pool_get_attribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes)
                   ? bytes
                   : AllocatorImpl::reserved_bytes();
    }

private:
    Result<RawMemory> obtain(const Stream* stream, std::size_t bytes, Point& ready) override {
        if (stream == nullptr) {
            return fail(ErrorKind::invalid_argument, "allocate",
                        "the driver's pool needs a stream");
        }
        const auto scope = FERROCU_TRY(target_of(*stream).enter(CaptureMode::relaxed));
        FERROCU_TRY(refuse_capture(stream->native(), "allocate",
                                   "under capture the driver's pool would give it to the graph"));
        if (const std::scoped_lock lock(mutex_); frees_.capacity() < frees_.size() + spare_frees) {
            frees_.reserve(2 * (frees_.size() + spare_frees));
        }
        CUdeviceptr address = 0;
        FERROCU_TRY(api().mem_alloc_from_pool_async(&address, bytes, pool_, stream->native()));
        ready = timeline_of(*stream).record_use();
        // For pool memory, cuMemFree does not wait.
        return RawMemory{address, {.context = context, .outlives_context = true, .run = [address] {
                                       return api().mem_free(address);
                                   }}};
    }

    bool free_at_once(Block& block) override {
        if (block.has_uses || should_leak() || !may_call_driver()) {
            return false;
        }
        Timeline& home = *block.owner->home;
        const auto scope = context->enter();
        const std::scoped_lock lock(mutex_);
        if (!scope || frees_.size() == frees_.capacity() || !home.try_on_stream([&] {
                return api().mem_free_async(block.address, home.stream());
            })) {
            return false;
        }
        std::erase_if(frees_, [&](const Fence& free) {
            return free.timeline.get() == &home || free.timeline->has_passed(free.point);
        });
        frees_.push_back({block.owner->home, home.now()});
        return true;
    }

    /// Room that an allocation leaves in `frees_`, since a drop cannot make more.
    static constexpr std::size_t spare_frees = 64;

    CUmemoryPool pool_;
    ReleaseOnDrop ending_;
    std::mutex mutex_;
    /// The latest free queued on each stream. The driver cannot trim that memory any earlier.
    std::vector<Fence> frees_;
};

} // namespace

std::shared_ptr<AllocatorImpl> make_direct_allocator(const ContextRef& context, MemoryKind kind,
                                                     std::shared_ptr<UsageCounters> counters,
                                                     RawAllocator allocator) {
    return std::make_shared<DirectAllocator>(context, kind, std::move(counters),
                                             std::move(allocator));
}

Result<std::shared_ptr<AllocatorImpl>> make_driver_pool(const ContextRef& context) {
    const auto scope = FERROCU_TRY(context->enter());
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = context->device.ordinal();
    CUmemoryPool pool = nullptr;
    FERROCU_TRY(default_cache_limit(MemoryKind::device));
    FERROCU_TRY(retry_when_full([&] { return api().mem_pool_create(&pool, &properties); }));
    std::shared_ptr<AllocatorImpl> allocator = std::make_shared<DriverPool>(context, pool);
    FERROCU_TRY(allocator->apply_cache_limit());
    FERROCU_TRY(register_pool(*context, pool));
    return allocator;
}

} // namespace ferrocu::detail

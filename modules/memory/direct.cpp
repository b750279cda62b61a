module;

#include <ferrocu/try.hpp>

#include <cuda.h>

#include <cstdint>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;
import :direct;

extern "C++" namespace ferrocu::detail {
namespace {

class DirectSource : public Source {
public:
    using Source::Source;

    Result<Block*> allocate(const Stream* stream, std::size_t bytes) final {
        FERROCU_TRY(check_stream(stream));
        drain(Drain::if_due);
        FERROCU_TRY(ledger->reserve(bytes));
        Point ready = 0;
        auto memory = obtain(stream, bytes, ready);
        if (!memory) {
            ledger->reserved -= bytes;
            return fail(std::move(memory.error()));
        }
        ledger->raise_peak(ledger->live += static_cast<std::int64_t>(bytes));

        auto* lease = new Lease(*this, std::move(memory->release));
        lease->home = stream != nullptr ? timeline_of(*stream).shared_from_this() : nullptr;
        Block& block = take_block();
        block.owner = lease;
        block.address = memory->address;
        block.size = bytes;
        block.inherited = ready;
        return &block;
    }

private:
    /// `ready` is the point on the stream from which the memory can be used, if not at once.
    virtual Result<RawMemory> obtain(const Stream* stream, std::size_t bytes, Point& ready) = 0;

    /// Frees a block with no need to wait, if there is a way.
    virtual bool free_at_once(Block& /*block*/) { return false; }

    class Lease final : public Owner {
    public:
        Lease(DirectSource& source, Release job)
            : source_(std::static_pointer_cast<DirectSource>(source.shared_from_this())),
              job_(std::move(job)) {
            core = source.core;
        }

        void dropped(Block& block) noexcept override { source_->ledger->forget_site(block); }

        void release(Block& block) noexcept override {
            const std::unique_ptr<Lease> self(this);
            const std::size_t bytes = block.size;
            source_->ledger->live -= static_cast<std::int64_t>(bytes);
            // Counted as reserved until the release is over, however it ends.
            const std::shared_ptr<void> counted(
                nullptr, [source = source_, bytes](void*) { source->ledger->reserved -= bytes; });
            const bool is_freed = source_->free_at_once(block);
            job_.after = take_fences(block);
            recycle(block);
            if (!is_freed) {
                job_.run = [counted, run = std::move(job_.run)] { return run(); };
                detail::release(std::move(job_));
            }
        }

    private:
        std::shared_ptr<DirectSource> source_;
        Release job_;
    };
};

class FunctionSource final : public DirectSource {
public:
    FunctionSource(const std::shared_ptr<Core>& hold, MemoryKind memory,
                   std::shared_ptr<Ledger> accounts, RawAllocator allocator)
        : DirectSource(hold, memory, std::move(accounts)), allocator_(std::move(allocator)) {}

private:
    Result<RawMemory> obtain(const Stream* /*stream*/, std::size_t bytes,
                             Point& /*ready*/) override {
        return allocator_(bytes);
    }

    RawAllocator allocator_;
};

class DriverPool final : public DirectSource {
public:
    DriverPool(const std::shared_ptr<Core>& hold, CUmemoryPool pool)
        : DirectSource(hold, MemoryKind::device, std::make_shared<Ledger>()), pool_(pool) {}

    ~DriverPool() override {
        release({.core = core, .outlives_context = true, .run = [pool = pool_] {
                     withdraw_pool(pool);
                     return api().mem_pool_destroy(pool);
                 }});
    }

    Result<> trim() override {
        const Relaxed relaxed;
        return api().mem_pool_trim_to(pool_, 0);
    }

    void wait_for_dropped() override {
        std::unique_lock lock(mutex_);
        const std::vector<Fence> frees = frees_;
        lock.unlock();
        for (const Fence& free : frees) {
            // What a capture hides cannot be waited for, and stays cached.
            [[maybe_unused]] const auto waited = free.timeline->wait(free.point);
        }
    }

    std::size_t reserved_bytes() override {
        const Relaxed relaxed;
        cuuint64_t bytes = 0;
        return api().mem_pool_get_attribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes)
                   ? bytes
                   : Source::reserved_bytes();
    }

private:
    Result<RawMemory> obtain(const Stream* stream, std::size_t bytes, Point& ready) override {
        if (stream == nullptr) {
            return fail(ErrorKind::invalid_argument, "allocate",
                        "the driver's pool needs a stream");
        }
        const auto entered = FERROCU_TRY(enter(*stream));
        FERROCU_TRY(refuse_capture(stream->native(), "allocate",
                                   "under capture the driver's pool would give it to the graph"));
        const Relaxed relaxed;
        CUdeviceptr address = 0;
        FERROCU_TRY(api().mem_alloc_from_pool_async(&address, bytes, pool_, stream->native()));
        ready = timeline_of(*stream).note();
        // For pool memory the plain free does not wait.
        return RawMemory{address, {.core = core, .outlives_context = true, .run = [address] {
                                       return api().mem_free(address);
                                   }}};
    }

    bool free_at_once(Block& block) override {
        if (block.has_uses || should_leak() || !may_call_driver()) {
            return false;
        }
        Timeline& home = *block.owner->home;
        const auto entered = core->enter();
        const Relaxed relaxed;
        if (!entered || !home.try_on_stream(
                            [&] { return api().mem_free_async(block.address, home.stream()); })) {
            return false;
        }
        const std::scoped_lock lock(mutex_);
        std::erase_if(frees_, [&](const Fence& free) {
            return free.timeline.get() == &home || free.timeline->has_passed(free.point);
        });
        frees_.push_back({block.owner->home, home.now()});
        return true;
    }

    CUmemoryPool pool_;
    std::mutex mutex_;
    /// The latest free queued on each stream. The driver cannot trim that memory any earlier.
    std::vector<Fence> frees_;
};

} // namespace

std::shared_ptr<Source> make_direct_source(const std::shared_ptr<Core>& core, MemoryKind kind,
                                           std::shared_ptr<Ledger> ledger, RawAllocator allocator) {
    return std::make_shared<FunctionSource>(core, kind, std::move(ledger), std::move(allocator));
}

Result<std::shared_ptr<Source>> make_driver_pool(const std::shared_ptr<Core>& core) {
    const auto entered = FERROCU_TRY(core->enter());
    const Relaxed relaxed;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = core->identity().device.ordinal();
    CUmemoryPool pool = nullptr;
    FERROCU_TRY(api().mem_pool_create(&pool, &properties));
    std::shared_ptr<Source> source = std::make_shared<DriverPool>(core, pool);
    // By default any synchronise would empty it.
    cuuint64_t keep_all = UINT64_MAX;
    FERROCU_TRY(api().mem_pool_set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
    FERROCU_TRY(enrol_pool(*core, pool));
    return source;
}

} // namespace ferrocu::detail

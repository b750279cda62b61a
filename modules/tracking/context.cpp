#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {

/// What the `ContextRef`s of one context share.
struct ContextRecord::Retention {
    Retention(const std::shared_ptr<ContextRecord>& held, const ContextRef& primary)
        : record(held), cleanup({.stalls = Stalls::on_process,
                                 .run =
                                     [held] {
                                         held->prepare_to_end();
                                         return Result<>();
                                     }}),
          end(ending(held, primary)) {}
    Retention(const Retention&) = delete;
    Retention& operator=(const Retention&) = delete;

    ~Retention() {
        const bool is_owned = record->is_owned.exchange(false);
        if (!(is_owned || record->is_opened_by_user.exchange(false)) ||
            record->cleanup == nullptr) {
            cleanup.cancel();
        }
        cleanup.start();
        if (!record->is_primary && !is_owned) {
            end.cancel();
        }
    }

    static Release ending(const std::shared_ptr<ContextRecord>& record, const ContextRef& primary) {
        if (record->is_primary) {
            // Even after a reset, which leaves our reference in place.
            return {.run = [device = record->device.native()] {
                return api().device_primary_ctx_release(device);
            }};
        }
        // cuCtxDestroy waits for every context's streams. A green context does not, but must be
        // destroyed before its primary is released.
        return {.stalls = record->green == nullptr ? Stalls::on_process : Stalls::never,
                .run = [record, primary] {
                    return record->is_alive() ? record->destroy() : Result<>();
                }};
    }

    std::shared_ptr<ContextRecord> record;
    ReleaseOnDrop cleanup;
    ReleaseOnDrop end;
};

/// What the `Context`s of one context share.
struct ContextRecord::SlotsOwner {
    SlotsOwner(ContextRef held, std::shared_ptr<ContextRecord> root_slots) noexcept
        : context(std::move(held)), parent(std::move(root_slots)) {}
    SlotsOwner(const SlotsOwner&) = delete;
    SlotsOwner& operator=(const SlotsOwner&) = delete;

    ~SlotsOwner() {
        if (is_forked_child()) {
            return;
        }
        // Pinned memory that was left for a later request would keep the context open.
        const auto last_drain = gsl::finally([] { drain(Drain::if_free); });
        Objects<Slot> dropped_after_unlocking;
        const std::scoped_lock lock(context->mutex_);
        // Another thread may have opened the context meanwhile, and then it keeps the slots.
        if (context->slots_owners_.expired()) {
            dropped_after_unlocking.swap(context->slot_objects_);
            std::fill(context->slots_.begin(), context->slots_.end(), nullptr);
        }
    }

    ContextRef context;
    std::shared_ptr<ContextRecord> parent;
};

std::atomic<void (*)(ContextRecord&)> built_in_loader = nullptr;

void load_built_ins(ContextRecord& context) {
    if (const auto load = built_in_loader.load(); load != nullptr && !context.root->has_built_ins) {
        load(*context.root);
    }
}

Result<ContextRef> ContextRecord::open() {
    const ContextRef parent = parent_ ? FERROCU_TRY(parent_->open()) : ContextRef();
    const std::scoped_lock lock(mutex_);
    auto shared = refs_.lock();
    if (!shared) {
        shared_states_ = {};
        if (CUcontext retained = nullptr; is_primary) {
            FERROCU_TRY(api().device_primary_ctx_retain(&retained, device.native()));
        }
        refs_ = shared = {std::make_shared<Retention>(shared_from_this(), parent), this};
    }
    return ContextRef(std::move(shared));
}

Result<std::shared_ptr<ContextRecord>> ContextRecord::open_with_slots() {
    const auto parent = parent_ ? FERROCU_TRY(parent_->open_with_slots()) : nullptr;
    const ContextRef context = FERROCU_TRY(open());
    const std::scoped_lock lock(mutex_);
    auto shared = slots_owners_.lock();
    if (!shared) {
        slots_owners_ = shared = {std::make_shared<SlotsOwner>(context, parent), this};
    }
    return shared;
}

void* ContextRecord::get(Slot slot, FunctionRef<std::shared_ptr<void>()> make) {
    const auto index = static_cast<std::size_t>(slot);
    if (find<void>(slot) == nullptr) [[unlikely]] {
        const std::scoped_lock lock(mutex_);
        if (!slot_objects_[index]) {
            slot_objects_[index] = make();
            slots_[index] = slot_objects_[index].get();
        }
    }
    return find<void>(slot);
}

std::shared_ptr<void> ContextRecord::shared_state(Slot slot,
                                                  FunctionRef<std::shared_ptr<void>()> make) {
    const std::scoped_lock lock(mutex_);
    auto& state = shared_states_[static_cast<std::size_t>(slot)];
    if (!state) {
        state = make();
    }
    return state;
}

bool ContextRecord::has_handles() {
    const std::scoped_lock lock(mutex_);
    return !slots_owners_.expired();
}

std::shared_ptr<void> ContextRecord::kept(Kept which) {
    const std::scoped_lock lock(mutex_);
    return kept_[static_cast<std::size_t>(which)];
}

std::shared_ptr<void> ContextRecord::keep(Kept which, std::shared_ptr<void> object) {
    [[maybe_unused]] static const int registered = std::atexit([] {
        if (!is_forked_child()) {
            for (const auto& record : find_contexts([](auto& each) { return each.has_kept(); })) {
                record->drop_kept();
            }
        }
    });
    drop_kept_of_ended_contexts();
    const std::scoped_lock lock(mutex_);
    auto& stored = kept_[static_cast<std::size_t>(which)];
    if (!stored) {
        stored = std::move(object);
    }
    return stored;
}

void ContextRecord::drop_kept() {
    Objects<Kept> dropped_after_unlocking;
    const std::scoped_lock lock(mutex_);
    dropped_after_unlocking.swap(kept_);
}

Result<ContextScope> ContextRecord::enter() const {
    return ContextScope::enter(*root);
}

bool ContextRecord::is_alive() const noexcept {
    if (has_ended_.load(std::memory_order_relaxed)) [[unlikely]] {
        return false;
    }
    unsigned long long now = 0;
    const CUresult code = api().ctx_get_id.raw(handle, &now);
    // Any other failure says nothing about the context.
    if (code == CUDA_SUCCESS
            ? now == id
            : code != CUDA_ERROR_CONTEXT_IS_DESTROYED && code != CUDA_ERROR_INVALID_CONTEXT &&
                  code != CUDA_ERROR_DEINITIALIZED) [[likely]] {
        return true;
    }
    has_ended_ = true;
    return false;
}

Result<> ContextRecord::destroy() {
    FERROCU_TRY(green != nullptr ? api().green_ctx_destroy(green) : api().ctx_destroy(handle));
    has_ended_ = true;
    return {};
}

void ContextRecord::prepare_to_end() {
    if (const auto run = cleanup.load(); run != nullptr && !was_cleaned_.exchange(true)) {
        if (const auto scope = ContextScope::enter(*this)) {
            run(*this);
        }
    }
}

} // namespace ferrocu::detail

// cuda_utils.h: allocating, growing and freeing.
#define FERROCU_INT_STATUS
#include <cuda_utils.h>
#include <ferrocu/try.hpp>

import ferrocu.share.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::bytes_in;
using capi::legacy;
using capi::require;
using detail::concat;

namespace {

Result<void*> new_array(MemoryKind kind, int length, std::size_t element_size) {
    const std::size_t bytes = FERROCU_TRY(bytes_in(length, element_size));
    if (bytes == 0) {
        return nullptr;
    }
    const detail::ContextRecord* context = FERROCU_TRY(detail::implied_context());
    FERROCU_TRY(capi::leave_current(*context));
    return capi::allocate_plain(FERROCU_TRY(Context::borrow(context->handle)), kind, bytes);
}

int allocate_array(const char* function, MemoryKind kind, void** array, int length,
                   std::size_t element_size) {
    return legacy(function, [&]() -> Result<> {
        FERROCU_TRY(require(array, "pp"));
        *array = FERROCU_TRY(new_array(kind, length, element_size));
        return {};
    });
}

int free_array(const char* function, MemoryKind kind, void** array) {
    return legacy(function, [&]() -> Result<> {
        FERROCU_TRY(require(array, "pp"));
        FERROCU_TRY(capi::free_plain(*array, kind));
        *array = nullptr;
        return {};
    });
}

Result<int> capacity_for(int length, float factor) {
    const float wanted = length != 0 && factor > 1 ? static_cast<float>(length) * factor : 0;
    if (wanted >= 0x1p31F) {
        return fail(ErrorKind::invalid_argument, concat("grow an array to ", length, " elements"),
                    "with its factor, the capacity overflows an int");
    }
    // A float cannot hold every large int, so the product may round to less than the length.
    return std::max(length, static_cast<int>(wanted));
}

int grow_array(const char* function, MemoryKind kind, void** array, int* capacity, int kept,
               int length, float factor, std::size_t element_size) {
    return legacy(function, [&]() -> Result<> {
        FERROCU_TRY(require(array, "pp"));
        FERROCU_TRY(require(capacity, "curlen"));
        FERROCU_TRY(bytes_in(length, element_size));
        const std::size_t kept_bytes = FERROCU_TRY(bytes_in(kept, element_size));
        void* old = *array;
        if (old != nullptr && length <= *capacity) {
            return {};
        }
        if (old != nullptr && kept > std::max(*capacity, 0)) {
            return fail(ErrorKind::invalid_argument, concat("keep ", kept, " elements"),
                        concat("curlen says that the array has ", *capacity));
        }
        const int grown = FERROCU_TRY(capacity_for(length, factor));
        void* fresh = FERROCU_TRY(new_array(kind, grown, element_size));
        auto moved =
            capi::transfer(nullptr, {old, kind}, {fresh, kind}, old != nullptr ? kept_bytes : 0)
                .and_then([&] { return capi::free_plain(old, kind); });
        if (!moved) {
            [[maybe_unused]] const auto undone = capi::free_plain(fresh, kind);
            return moved;
        }
        *array = fresh;
        *capacity = grown;
        return {};
    });
}

} // namespace

int allocate_T(void** pp, int len, size_t sizeofT) {
    return allocate_array(__func__, MemoryKind::device, pp, len, sizeofT);
}

int allocate_host_T(void** pp, int len, size_t sizeofT) {
    return allocate_array(__func__, MemoryKind::pinned, pp, len, sizeofT);
}

int allocate_unified_T(void** pp, int len, size_t sizeofT) {
    return allocate_array(__func__, MemoryKind::managed, pp, len, sizeofT);
}

int deallocate_T(void** pp) {
    return free_array(__func__, MemoryKind::device, pp);
}

int deallocate_host_T(void** pp) {
    return free_array(__func__, MemoryKind::pinned, pp);
}

int deallocate_unified_T(void** pp) {
    return free_array(__func__, MemoryKind::managed, pp);
}

int reallocate_T(void** pp, int* curlen, int newlen, float fac, size_t sizeofT) {
    return grow_array(__func__, MemoryKind::device, pp, curlen, 0, newlen, fac, sizeofT);
}

int reallocate_host_T(void** pp, int* curlen, int newlen, float fac, size_t sizeofT) {
    return grow_array(__func__, MemoryKind::pinned, pp, curlen, 0, newlen, fac, sizeofT);
}

int reallocate_unified_T(void** pp, int* curlen, int newlen, float fac, size_t sizeofT) {
    return grow_array(__func__, MemoryKind::managed, pp, curlen, 0, newlen, fac, sizeofT);
}

int resize_T(void** pp, int* curlen, int cur_size, int new_size, float fac, size_t sizeofT) {
    return grow_array(__func__, MemoryKind::device, pp, curlen, cur_size, new_size, fac, sizeofT);
}

int resize_host_T(void** pp, int* curlen, int cur_size, int new_size, float fac, size_t sizeofT) {
    return grow_array(__func__, MemoryKind::pinned, pp, curlen, cur_size, new_size, fac, sizeofT);
}

int resize_unified_T(void** pp, int* curlen, int cur_size, int new_size, float fac,
                     size_t sizeofT) {
    return grow_array(__func__, MemoryKind::managed, pp, curlen, cur_size, new_size, fac, sizeofT);
}

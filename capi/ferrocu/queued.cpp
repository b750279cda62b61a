// ferrocu.h: queued copies, and waits with a time limit.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.transfer.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::with_output;

struct ferrocu_pending { // NOLINT(readability-identifier-naming): the C header's name
    std::shared_ptr<detail::QueuedCopy> copy;
};

ferrocu_status ferrocu_copy_async(CUstream stream, const void* from, void* to, size_t bytes,
                                  unsigned flags, ferrocu_copy_callback callback, void* user_data,
                                  ferrocu_pending** pending) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(capi::check_flags(flags, FERROCU_COPY_EXCLUSIVE));
        const detail::QueueOptions options{.is_exclusive = flags != 0};
        if (options.is_exclusive && callback == nullptr && pending == nullptr) {
            return fail(ErrorKind::invalid_argument, "queue a copy",
                        "with FERROCU_COPY_EXCLUSIVE, only a callback or a handle can tell when "
                        "it is done");
        }
        capi::RegionFinder finder;
        detail::Region source;
        detail::Region destination;
        if (bytes != 0) {
            source = FERROCU_TRY(finder.find(from, bytes, "the source"));
            destination = FERROCU_TRY(finder.find(to, bytes, "the destination"));
            FERROCU_TRY(detail::check_pair(source, destination, 1));
        }
        std::function<void(detail::QueuedCopy&)> on_done;
        if (callback != nullptr) {
            on_done = [callback, user_data](detail::QueuedCopy& copy) {
                callback(guarded("ferrocu_copy_async", [&] { return detail::outcome_of(copy); }),
                         user_data);
            };
        }
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        // Made first, since nothing may fail once the copy is queued.
        auto handle = std::make_unique<ferrocu_pending>();
        handle->copy = FERROCU_TRY(detail::submit_queued(
            home, source, destination, options, std::move(on_done), std::move(finder.classifier)));
        if (pending != nullptr) {
            *pending = handle.release();
        }
        return {};
    });
}

ferrocu_status ferrocu_pending_wait(ferrocu_pending* pending) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(capi::require(pending, "pending"));
        FERROCU_TRY(detail::wait_for_copy(pending->copy.get(), std::nullopt));
        return {};
    });
}

ferrocu_status ferrocu_pending_wait_for(ferrocu_pending* pending, double seconds, int* is_done) {
    return with_output(__func__, is_done, "is_done", [&]() -> Result<bool> {
        FERROCU_TRY(capi::require(pending, "pending"));
        return detail::wait_for_copy(pending->copy.get(), Seconds(seconds));
    });
}

void ferrocu_pending_release(ferrocu_pending* pending) {
    delete pending;
}

ferrocu_status ferrocu_stream_synchronize_for(CUstream stream, double seconds, int* is_done) {
    return with_output(__func__, is_done, "is_done", [&]() -> Result<bool> {
        FERROCU_TRY(detail::deadline_after(Seconds(seconds)));
        const auto busy = FERROCU_TRY(capi::existing_stream_for(stream));
        return busy ? busy->synchronize_for(Seconds(seconds)) : true;
    });
}

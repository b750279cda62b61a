#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;

namespace ferrocu::detail {

Result<> make_room_and_retry(CudaError error, CouldHelp could_help,
                             FunctionRef<Result<>()> attempt) {
    // Cheapest first. After waiting, the cache often fits the request without being given back.
    enum Step { trim, wait, trim_again };
    for (const Step step : {trim, wait, trim_again}) {
        if (error.kind() != ErrorKind::out_of_memory) {
            break;
        }
        for (const auto& cache : LiveObjects<MemoryCache>::find(
                 [&](const MemoryCache& each) { return could_help(each, error); })) {
            if (step == wait) {
                cache->wait_for_dropped();
            } else {
                // One that cannot trim leaves the next try to say what is wrong.
                [[maybe_unused]] const auto trimmed = cache->trim();
            }
        }
        drain(step == trim ? Drain::on_request : Drain::waiting);
        auto result = attempt();
        if (result) {
            return {};
        }
        error = std::move(result.error());
    }
    return fail(std::move(error));
}

Result<> make_room_and_retry(CudaError error, const Device* device,
                             FunctionRef<Result<>()> attempt) {
    CUdevice native = device != nullptr ? device->native() : 0;
    if (error.kind() != ErrorKind::out_of_memory ||
        (device == nullptr && !api().ctx_get_device(&native))) {
        return fail(std::move(error));
    }
    return make_room_and_retry(
        std::move(error),
        [&](const MemoryCache& cache, const CudaError&) {
            return cache.kind != MemoryKind::pinned && cache.context->device.native() == native;
        },
        attempt);
}

} // namespace ferrocu::detail

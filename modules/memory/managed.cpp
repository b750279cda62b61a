#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory;

namespace ferrocu::detail {
namespace {

Result<bool> follows_hints(const Processor& processor) {
    return !processor ||
           FERROCU_TRY(processor->attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)) != 0;
}

CUdevice native(const Processor& processor) {
    return processor ? processor->native() : CU_DEVICE_CPU;
}

CUmem_advise native(Advice advice, bool is_set) {
    switch (advice) {
    case Advice::read_mostly:
        return is_set ? CU_MEM_ADVISE_SET_READ_MOSTLY : CU_MEM_ADVISE_UNSET_READ_MOSTLY;
    case Advice::preferred_location:
        return is_set ? CU_MEM_ADVISE_SET_PREFERRED_LOCATION
                      : CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION;
    case Advice::accessed_by: break;
    }
    return is_set ? CU_MEM_ADVISE_SET_ACCESSED_BY : CU_MEM_ADVISE_UNSET_ACCESSED_BY;
}

} // namespace

Result<> prefetch(const Stream& stream, const Region& region, const Processor& to) {
    FERROCU_TRY(check_alive({&region, 1}));
    if (region.bytes == 0 || !FERROCU_TRY(follows_hints(to)) ||
        !FERROCU_TRY(follows_hints(stream.context().device()))) {
        return {};
    }
    return submit(target_of(stream), std::array{region.as(Access::none)},
                  [&](Operation& operation) -> Result<> {
                      FERROCU_TRY(refuse_capture(operation.stream, "prefetch managed memory"));
                      return api().mem_prefetch_async(region.address, region.bytes, native(to),
                                                      operation.stream);
                  });
}

Result<> advise(const Region& region, Advice advice, const Processor& processor, bool is_set) {
    FERROCU_TRY(check_alive({&region, 1}));
    if (region.bytes == 0 || !FERROCU_TRY(follows_hints(processor))) {
        return {};
    }
    const auto context = FERROCU_TRY(context_of(region));
    // Advice that names the host is for the GPU's driver to follow too.
    if (!FERROCU_TRY(follows_hints(context->device))) {
        return {};
    }
    const auto scope = FERROCU_TRY(context->enter());
    return api().mem_advise(region.address, region.bytes, native(advice, is_set),
                            native(processor));
}

} // namespace ferrocu::detail

module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;

extern "C++" namespace ferrocu::detail {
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
    return in_stream_order(stream, {&region, 1}, [&](const Lane& lane) -> Result<> {
        FERROCU_TRY(refuse_capture(lane.stream, "prefetch managed memory"));
        return api().mem_prefetch_async(region.address, region.bytes, native(to), lane.stream);
    });
}

Result<> advise(const Region& region, Advice advice, const Processor& processor, bool is_set) {
    FERROCU_TRY(check_alive({&region, 1}));
    if (region.bytes == 0 || !FERROCU_TRY(follows_hints(processor))) {
        return {};
    }
    const auto core = FERROCU_TRY(core_of(region));
    const auto entered = FERROCU_TRY(core->enter());
    const Relaxed relaxed;
    return api().mem_advise(region.address, region.bytes, native(advice, is_set),
                            native(processor));
}

} // namespace ferrocu::detail

// Advice and prefetches. Managed memory never moves here, but what was asked for can be read back.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/device_memory.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>
#include <span>

namespace ferrocu::sim {

struct Advice {
    struct PageRun {
        bool read_mostly = false;
        int preferred = CU_DEVICE_INVALID;
        int prefetched = CU_DEVICE_INVALID;
        std::set<int> accessed_by;
    };

    /// Each run of pages lasts from its address to that of the next.
    std::map<CUdeviceptr, PageRun> runs = {{0, PageRun{}}};
};

} // namespace ferrocu::sim

using namespace ferrocu::sim;

namespace {

using PageRun = Advice::PageRun;

/// The runs that make up the range, once it is widened to whole pages.
std::vector<PageRun*> runs_over(CUdeviceptr address, std::size_t size) {
    Region& region = required(region_at(address));
    require(region.kind == Kind::managed && size > 0 && size <= region.end() - address);
    if (!region.advice) {
        region.advice = std::make_shared<Advice>();
    }
    auto& runs = region.advice->runs;
    const auto cut = [&](CUdeviceptr at) {
        return runs.try_emplace(at, std::prev(runs.upper_bound(at))->second).first;
    };
    const auto last = cut(round_up(address + size, page_size()));
    std::vector<PageRun*> result;
    for (auto run = cut(address - address % page_size()); run != last; ++run) {
        result.push_back(&run->second);
    }
    return result;
}

CUmemLocation location_of(CUdevice device) {
    CUmemLocation location{};
    location.type =
        device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = device;
    return location;
}

int processor_at(const CUmemLocation& location) {
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
        return device_of(location);
    }
    require(location.type >= CU_MEM_LOCATION_TYPE_HOST &&
            location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT);
    return CU_DEVICE_CPU;
}

void advise(CUdeviceptr address, std::size_t size, CUmem_advise advice, CUmemLocation location) {
    refuse_if_unsafe_in_capture();
    require(advice != CU_MEM_ADVISE_SET_ACCESSED_BY || location.type <= CU_MEM_LOCATION_TYPE_HOST);
    for (PageRun* run : runs_over(address, size)) {
        switch (advice) {
        case CU_MEM_ADVISE_SET_READ_MOSTLY: run->read_mostly = true; break;
        case CU_MEM_ADVISE_UNSET_READ_MOSTLY: run->read_mostly = false; break;
        case CU_MEM_ADVISE_SET_PREFERRED_LOCATION: run->preferred = processor_at(location); break;
        case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: run->preferred = CU_DEVICE_INVALID; break;
        case CU_MEM_ADVISE_SET_ACCESSED_BY: run->accessed_by.insert(processor_at(location)); break;
        case CU_MEM_ADVISE_UNSET_ACCESSED_BY: run->accessed_by.erase(processor_at(location)); break;
        default: throw Failure{CUDA_ERROR_INVALID_VALUE};
        }
    }
}

void prefetch(CUdeviceptr address, std::size_t size, CUmemLocation location, CUstream handle) {
    const auto stream = stream_at(handle);
    refuse_if_capturing(*stream);
    const int processor = processor_at(location);
    for (PageRun* run : runs_over(address, size)) {
        run->prefetched = processor;
    }
    submit_work(
        stream,
        [range = Operand(address, size, Expect::any, Use::read, *stream)] {
            range.data(); // faults if the memory was freed first
        },
        HostEffect::none);
}

/// The value that all the runs share, or CU_DEVICE_INVALID.
int common_value(const std::vector<PageRun*>& runs, int PageRun::* field) {
    const int first = runs.front()->*field;
    const bool alike =
        std::ranges::all_of(runs, [&](PageRun* run) { return run->*field == first; });
    return alike ? first : CU_DEVICE_INVALID;
}

int location_type(int processor) {
    return processor == CU_DEVICE_INVALID ? CU_MEM_LOCATION_TYPE_INVALID
                                          : location_of(processor).type;
}

int range_attribute(const std::vector<PageRun*>& runs, CUmem_range_attribute attribute) {
    switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
        return std::ranges::all_of(runs, &PageRun::read_mostly);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
        return common_value(runs, &PageRun::preferred);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE:
        return location_type(common_value(runs, &PageRun::preferred));
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
        return common_value(runs, &PageRun::prefetched);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE:
        return location_type(common_value(runs, &PageRun::prefetched));
    default: throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

void list_accessors(const std::vector<PageRun*>& runs, std::span<int> list) {
    std::ranges::fill(list, CU_DEVICE_INVALID);
    std::size_t count = 0;
    for (const int processor : runs.front()->accessed_by) {
        const auto has_it = [&](const PageRun* run) {
            return run->accessed_by.contains(processor);
        };
        if (count < list.size() && std::ranges::all_of(runs, has_it)) {
            list[count++] = processor;
        }
    }
}

} // namespace

CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device) {
    return call(__func__, [&] { advise(address, size, advice, location_of(device)); });
}

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t size, CUmem_advise advice,
                        CUmemLocation location) {
    return call(__func__, [&] { advise(address, size, advice, location); });
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice device, CUstream stream) {
    return call(__func__, [&] { prefetch(address, size, location_of(device), stream); });
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t size, CUmemLocation location,
                               unsigned flags, CUstream stream) {
    return call(__func__, [&] {
        require(flags == 0);
        prefetch(address, size, location, stream);
    });
}

CUresult cuMemRangeGetAttribute(void* data, size_t data_size, CUmem_range_attribute attribute,
                                CUdeviceptr address, size_t size) {
    return call(__func__, [&] {
        const auto runs = runs_over(address, size);
        require(data != nullptr && data_size > 0 && data_size % sizeof(int) == 0);
        if (attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
            list_accessors(runs, {static_cast<int*>(data), data_size / sizeof(int)});
        } else {
            require(data_size == sizeof(int));
            *static_cast<int*>(data) = range_attribute(runs, attribute);
        }
    });
}

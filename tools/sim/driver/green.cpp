// SM resources and green contexts.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/device.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <numeric>
#include <span>

using namespace ferrocu::sim;

namespace {

/// Callers copy resources by value, so the SMs of each are stored in its private padding.
struct SmResource {
    std::uint64_t magic;
    std::uint64_t split; // the call that made it; 0 for a whole device or context
    CUdevice device;
    unsigned alignment;
    std::bitset<256> sms;
};
static_assert(sizeof(SmResource) <= sizeof(CUdevResource::_internal_padding));

constexpr std::uint64_t resource_magic = 0x534d'5365'7431'0000;

struct Granularity {
    unsigned minimum, step;
};

Granularity granularity(CUdevice device, bool coscheduled = true) {
    const int major = device_at(device).model->major;
    if (!coscheduled || major < (driver_is_at_least(13010) ? 9 : 8)) {
        return {2, 2};
    }
    return major == 8 ? Granularity{4, 2} : Granularity{8, 8};
}

CUdevResource make_resource(CUdevice device, std::span<const unsigned> sms, std::uint64_t split,
                            Granularity granted) {
    CUdevResource resource;
    std::memset(&resource, 0, sizeof resource);
    if (sms.empty()) {
        return resource;
    }
    resource.type = CU_DEV_RESOURCE_TYPE_SM;
    SmResource data{resource_magic, split, device, granted.step, {}};
    for (const unsigned sm : sms) {
        data.sms.set(sm);
    }
    std::memcpy(resource._internal_padding, &data, sizeof data);
    // By position, because headers before 13.0 name the count alone.
    const unsigned fields[] = {static_cast<unsigned>(sms.size()), granted.minimum, granted.step};
    const bool tells_granularity = driver_is_at_least(split == 0 ? 13000 : 13010);
    std::memcpy(resource._oversize, fields, tells_granularity ? sizeof fields : sizeof fields[0]);
    return resource;
}

SmResource read_resource(const CUdevResource& resource) {
    require(resource.type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
    SmResource data{};
    std::memcpy(static_cast<void*>(&data), resource._internal_padding, sizeof data);
    require(data.magic == resource_magic);
    return data;
}

std::vector<unsigned> sm_ids(const std::bitset<256>& sms) {
    std::vector<unsigned> list;
    for (unsigned sm = 0; sm < sms.size(); ++sm) {
        if (sms[sm]) {
            list.push_back(sm);
        }
    }
    return list;
}

void store_resource(CUdevResource* resource, CUdevResourceType type, CUdevice device,
                    std::span<const unsigned> sms) {
    require(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
    required(resource) = make_resource(device, sms, 0, granularity(device));
}

ContextPtr green_at(CUgreenCtx handle) {
    require(handle != nullptr);
    auto context = state().green_contexts.get(handle, CUDA_ERROR_INVALID_CONTEXT);
    require(context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return context;
}

} // namespace

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
    return call(__func__, Needs::init, [&] {
        std::vector<unsigned> sms(static_cast<size_t>(device_at(device).model->sms));
        std::iota(sms.begin(), sms.end(), 0U);
        store_resource(resource, type, device, sms);
    });
}

CUresult cuCtxGetDevResource(CUcontext handle, CUdevResource* resource, CUdevResourceType type) {
    return call(__func__, [&] {
        const auto context = context_at(handle);
        store_resource(resource, type, context->device, context->sms);
    });
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx handle, CUdevResource* resource,
                                  CUdevResourceType type) {
    return call(__func__, [&] {
        const auto context = green_at(handle);
        store_resource(resource, type, context->device, context->sms);
    });
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* groups, unsigned* count,
                                     const CUdevResource* input, CUdevResource* remainder,
                                     unsigned flags, unsigned wanted) {
    return call(__func__, Needs::init, [&] {
        const SmResource source = read_resource(required(input));
        require(count != nullptr && (groups == nullptr || *count > 0));
        require(flags <= CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE);
        require(flags == 0 || driver_is_at_least(12060));
        require(flags != CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE ||
                    device_at(source.device).model->major >= 9,
                CUDA_ERROR_NOT_SUPPORTED);
        const auto sms = sm_ids(source.sms);
        const auto total = static_cast<unsigned>(sms.size());
        require(source.split == 0 && wanted <= total, CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
        const auto [minimum, step] =
            granularity(source.device, flags != CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING);
        const unsigned size = std::min(round_up(std::max(wanted, minimum), step), total);
        // Clusters of uneven size leave some SMs out of small groups: 132 give 15 groups of 8.
        const unsigned usable = step == 8 && size <= 16 && total > 128 ? total - 8 : total;
        if (groups == nullptr) {
            *count = usable / size;
            return;
        }
        *count = std::min(*count, usable / size);
        const std::uint64_t split = next_id();
        std::span<const unsigned> left = sms;
        for (CUdevResource& group : std::span(groups, *count)) {
            group = make_resource(source.device, left.first(size), split, {minimum, step});
            left = left.subspan(size);
        }
        // The remainder is not promised the groups' alignment.
        store_if_wanted(remainder, make_resource(source.device, left, split,
                                                 granularity(source.device, false)));
    });
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* descriptor, CUdevResource* resources,
                                   unsigned count) {
    return call(__func__, Needs::init, [&] {
        require(descriptor != nullptr && resources != nullptr && count > 0);
        require(count == 1 || driver_is_at_least(12060));
        SmResource merged = read_resource(resources[0]);
        for (const CUdevResource& resource : std::span(resources, count).subspan(1)) {
            const SmResource part = read_resource(resource);
            require(part.split != 0 && part.split == merged.split && (part.sms & merged.sms).none(),
                    CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
            require(part.alignment == merged.alignment || !driver_is_at_least(13010),
                    CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
            merged.sms |= part.sms;
        }
        *descriptor = state().descriptors.add(
            std::make_shared<SmSet>(SmSet{merged.device, sm_ids(merged.sms)}));
    });
}

CUresult cuGreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc descriptor, CUdevice device,
                          unsigned flags) {
    return call(__func__, [&] {
        device_at(device);
        const auto set = state().descriptors.get(descriptor, CUDA_ERROR_INVALID_VALUE);
        require(handle != nullptr && flags == CU_GREEN_CTX_DEFAULT_STREAM && set->device == device);
        if (const auto primary = device_at(device).primary) {
            synchronize(work_of(primary));
        }
        const auto context = make_context(device, 0);
        context->sms = set->sms;
        context->primary = retain_primary(device);
        *handle = context->green = state().green_contexts.add(context);
    });
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
    return call(__func__, Needs::init, [&] {
        const auto context = state().green_contexts.get(handle, CUDA_ERROR_INVALID_CONTEXT);
        state().green_contexts.erase(handle);
        drain(work_of(context));
        context->destroyed = true;
        context->alive = false;
        context->legacy_stream = nullptr;
        for (const auto& capture : state().captures) {
            capture->invalidated |= std::ranges::any_of(
                capture->streams, [](const StreamPtr& member) { return is_detached(*member); });
        }
        if (auto& stack = this_thread().stack; !stack.empty() && stack.back() == context) {
            stack.pop_back();
        }
        release_primary(context->device);
    });
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
    return call(__func__, [&] { required(context) = green_at(green)->handle; });
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags, int priority) {
    return call(__func__, [&] {
        require(stream != nullptr && flags == CU_STREAM_NON_BLOCKING);
        *stream = create_stream(green_at(green), flags, priority);
        find_stream(*stream)->from_green_call = true;
    });
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
    return call(__func__, [&] { required(green) = find_stream(stream)->context->green; });
}

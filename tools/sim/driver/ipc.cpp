// Legacy IPC: memory and events that another simulated process on this host can open.
#include "call.hpp"

#include "core/context.hpp"
#include "core/device.hpp"
#include "core/event.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"

#include <algorithm>
#include <cstring>
#include <unistd.h>

using namespace ferrocu::sim;

namespace {

constexpr std::uint64_t memory_magic = 0x5349'4d6d'656d'0001;
constexpr std::uint64_t event_magic = 0x5349'4d65'7674'0001;

/// The contents of a handle.
struct IpcHandleData {
    std::uint64_t magic;
    FileName file;
    std::array<unsigned char, 16> gpu;
};
static_assert(sizeof(IpcHandleData) <= CU_IPC_HANDLE_SIZE);

template <class Handle>
void write_ipc_handle(Handle& handle, std::uint64_t magic, const SharedFile& file,
                      CUdevice device) {
    const IpcHandleData data{magic, file.name(), device_at(device).uuid};
    handle = {};
    std::memcpy(handle.reserved, &data, sizeof data);
}

template <class Handle>
IpcHandleData read_ipc_handle(const Handle& handle, std::uint64_t magic) {
    IpcHandleData data{};
    std::memcpy(&data, handle.reserved, sizeof data);
    require(data.magic == magic);
    require(data.file.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    return data;
}

/// Done on export rather than on allocation, which would cost a descriptor for every block.
void move_to_file(Region& region) {
    const auto file = std::make_shared<SharedFile>(region.size);
    const std::vector<std::byte> zeros(page_size());
    for (std::size_t at = 0; at < region.size; at += zeros.size()) {
        const std::size_t bytes = std::min(zeros.size(), region.size - at);
        if (std::memcmp(region.data + at, zeros.data(), bytes) != 0) { // keeps the file sparse
            std::memcpy(file->data() + at, region.data + at, bytes);
        }
    }
    region.file = file;
    region.data = file->data();
    region.storage = nullptr;
}

/// Memory on another GPU can only be opened over a peer link.
void check_peer_link(const IpcHandleData& data, CUdevice ordinal, unsigned flags) {
    const Settings& settings = state().settings;
    const auto home = std::ranges::find(settings.gpus, data.gpu, &Gpu::uuid);
    require(home != settings.gpus.end(), CUDA_ERROR_INVALID_DEVICE);
    const std::pair link{device_at(ordinal).index,
                         static_cast<std::size_t>(home - settings.gpus.begin())};
    require(link.first == link.second || (flags != 0 && settings.links.contains(link)),
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
}

} // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
    return call(__func__, [&] {
        current_context();
        Region& region = required(region_at(address));
        require(region.kind == Kind::device);
        if (!region.file) {
            move_to_file(region);
        }
        write_ipc_handle(required(handle), memory_magic, *region.file, region.device);
    });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
    return call(__func__, [&] {
        const ContextPtr context = owner(current_context());
        require(address != nullptr && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        const IpcHandleData data = read_ipc_handle(handle, memory_magic);
        check_peer_link(data, context->device, flags);
        for (const auto& [base, region] : state().regions) {
            if (region->kind == Kind::imported && region->file->name() == data.file &&
                region->device == context->device) {
                require(region->context == context, CUDA_ERROR_ALREADY_MAPPED);
                ++region->opened;
                *address = base;
                return;
            }
        }
        const auto region = add_device_region(Kind::imported, context->device, data.file.size,
                                              std::make_shared<SharedFile>(data.file));
        region->context = context;
        region->opened = 1;
        *address = region->base;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    return call(__func__, [&] {
        const auto region = region_from(address);
        require(region->kind == Kind::imported && region->opened > 0);
        if (--region->opened == 0) {
            synchronize(work_of(region->context));
            if (region->opened == 0) { // another thread may have opened it meanwhile
                state().regions.erase(address);
            }
        }
    });
}

CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event_handle) {
    return call(__func__, [&] {
        const auto event = state().events.get(event_handle, CUDA_ERROR_INVALID_HANDLE);
        require(event->file && !event->imported, CUDA_ERROR_INVALID_HANDLE);
        write_ipc_handle(required(handle), event_magic, *event->file, event->context->device);
    });
}

CUresult cuIpcOpenEventHandle(CUevent* event_handle, CUipcEventHandle handle) {
    return call(__func__, [&] {
        const auto event = std::make_shared<Event>();
        event->context = owner(current_context());
        const IpcHandleData data = read_ipc_handle(handle, event_magic);
        require(event_handle != nullptr && data.file.size == sizeof(SharedProgress));
        event->flags = CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING;
        event->file = std::make_shared<SharedFile>(data.file);
        event->imported = true;
        *event_handle = state().events.add(event);
    });
}

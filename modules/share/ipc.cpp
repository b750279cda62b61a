#include <ferrocu/try.hpp>

#include <cuda.h>
#include <unistd.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.stream.detail;
import ferrocu.memory;
import ferrocu.share;

namespace ferrocu {

using namespace detail;

namespace {

constexpr std::array<char, 8> our_magic{'f', 'e', 'r', 'r', 'o', 'c', 'u', '\0'};
constexpr std::uint32_t our_version = 1;

enum class Holds : std::uint32_t { memory = 1, event = 2 };

/// What a handle says. Every version begins with the magic and the version.
struct HandleFields {
    std::array<char, 8> magic = our_magic;
    std::uint32_t version = our_version;
    Holds holds = Holds::memory;
    std::int64_t process = getpid();
    Uuid gpu{};
    /// The driver's handle names a whole allocation.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::array<char, CU_IPC_HANDLE_SIZE> native{};
    std::uint64_t checksum = 0;

    /// FNV-1a, of all that comes before the checksum.
    [[nodiscard]] std::uint64_t sum() const {
        std::uint64_t hash = 0xcbf29ce484222325;
        for (const std::byte byte :
             std::as_bytes(std::span(this, 1)).first(sizeof(HandleFields) - sizeof checksum)) {
            hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
        }
        return hash;
    }

    [[nodiscard]] IpcHandle encode() {
        checksum = sum();
        return std::bit_cast<IpcHandle>(*this);
    }
};

constexpr const char* opening = "open an IPC handle";

Result<HandleFields> decode(std::span<const std::byte> handle, Holds wanted) {
    const auto refuse = [](std::string_view cause) {
        return fail(ErrorKind::invalid_argument, opening, cause);
    };
    // What a short handle lacks keeps its right value, so that the length gets the blame.
    HandleFields fields;
    std::copy_n(handle.begin(), std::min(handle.size(), sizeof fields),
                std::as_writable_bytes(std::span(&fields, 1)).begin());
    if (fields.magic != our_magic) {
        return refuse("ferrocu did not make it");
    }
    if (fields.version != our_version) {
        return fail(ErrorKind::unsupported, opening,
                    concat("it has version ", fields.version, ", and this ferrocu reads version ",
                           our_version));
    }
    if (handle.size() != sizeof fields) {
        return refuse(concat("it has ", handle.size(), " bytes, not ", sizeof fields));
    }
    if (fields.checksum != fields.sum()) {
        return refuse("it is damaged");
    }
    if (fields.holds != wanted) {
        return refuse(wanted == Holds::memory ? "it is of an event, not of memory"
                                              : "it is of memory, not of an event");
    }
    return fields;
}

CudaError open_error(CUresult code, const HandleFields& fields) {
    // Only as an explanation: processes in two containers can have one number.
    if (fields.process == getpid() && CudaError(code, "").kind() != ErrorKind::device_fault) {
        return {ErrorKind::invalid_argument, opening, "this process exported it; use the original",
                code};
    }
    return {code, opening,
            concat("process ", fields.process, " exported it from ", fields.gpu.to_string(),
                   ", and must still hold it")};
}

/// The allocation that an address is in.
struct WholeAllocation {
    CUdeviceptr start = 0;
    std::size_t size = 0;
    unsigned is_exportable = 0;
};

Result<WholeAllocation> allocation_at(std::uint64_t address) {
    WholeAllocation found;
    std::array attributes{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                          CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
    std::array<void*, attributes.size()> values{&found.start, &found.size, &found.is_exportable};
    FERROCU_TRY(
        api().pointer_get_attributes(attributes.size(), attributes.data(), values.data(), address));
    return found;
}

} // namespace

Result<IpcHandle> detail::export_region(const Region& region) {
    FERROCU_TRY(check_alive({&region, 1}));
    HandleFields fields{.bytes = region.bytes};
    if (region.bytes == 0) {
        return fields.encode();
    }
    const std::string operation = concat("export ", format_size(region.bytes), " by IPC");
    const auto context = FERROCU_TRY(context_of(region));
    const auto scope = FERROCU_TRY(context->enter());
    const auto allocation = FERROCU_TRY(allocation_at(region.address));
    if (allocation.is_exportable == 0 ||
        (region.block != nullptr && region.block->owner->is_imported)) {
        return fail(ErrorKind::unsupported, operation,
                    "pool, growable and imported memory cannot be; allocate the buffer with a "
                    "Context in place of a Stream, or from Allocator::plain");
    }
    fields.offset = region.address - allocation.start;
    if (region.bytes > allocation.size - fields.offset) {
        return fail(ErrorKind::invalid_argument, operation, "it runs past its allocation");
    }
    CUipcMemHandle native{};
    if (const CUresult code = api().ipc_get_mem_handle.raw(&native, allocation.start);
        code != CUDA_SUCCESS) {
        return fail(code, operation);
    }
    fields.gpu = context->device.properties().uuid;
    fields.native = std::bit_cast<decltype(fields.native)>(native);
    return fields.encode();
}

Result<Region> detail::open_region(const Context& context, std::span<const std::byte> handle,
                                   std::size_t element_size, std::size_t alignment) {
    const HandleFields fields = FERROCU_TRY(decode(handle, Holds::memory));
    // An allocation is aligned for any element, so the offset decides.
    FERROCU_TRY(check_cast({fields.offset, fields.bytes}, element_size, alignment));
    if (fields.bytes == 0) {
        return Region{};
    }
    const ContextRecord& root = *record_of(context).root;
    const auto scope = FERROCU_TRY(root.enter());
    drain(Drain::now);
    CUdeviceptr base = 0;
    if (const CUresult code = retry_raw_when_full([&] {
            return api().ipc_open_mem_handle.raw(&base,
                                                 std::bit_cast<CUipcMemHandle>(fields.native),
                                                 CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        });
        code != CUDA_SUCCESS) {
        return fail(open_error(code, fields));
    }
    // The exporter may free the memory as soon as it hears of the drop, and the close must be
    // first.
    const auto close = [base] { return api().ipc_close_mem_handle(base); };
    auto& owner =
        *new AwaitedOwner({.context = root.ref(), .stalls = Stalls::on_context, .run = close},
                          base + fields.offset, fields.bytes);
    owner.is_imported = true;
    return Region{owner.block.address, owner.block.size, &owner.block};
}

Result<Event> create_ipc_event(const Context& context) {
    const auto scope = FERROCU_TRY(record_of(context).enter());
    CUevent handle = nullptr;
    FERROCU_TRY(retry_when_full([&] {
        return api().event_create(&handle, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
    }));
    return EventAccess::adopt(context, handle);
}

Result<IpcHandle> export_ipc(const Event& event) {
    const auto scope = FERROCU_TRY(record_of(event.context()).enter());
    CUipcEventHandle native{};
    if (const CUresult code = api().ipc_get_event_handle.raw(&native, event.native());
        code != CUDA_SUCCESS) {
        return fail(code, "export an event by IPC",
                    CudaError(code, "").kind() == ErrorKind::invalid_argument
                        ? "make it with create_ipc_event"
                        : "");
    }
    HandleFields fields{.holds = Holds::event, .gpu = event.context().device().properties().uuid};
    fields.native = std::bit_cast<decltype(fields.native)>(native);
    return fields.encode();
}

Result<Event> open_ipc_event(const Context& context, std::span<const std::byte> handle) {
    const HandleFields fields = FERROCU_TRY(decode(handle, Holds::event));
    const auto scope = FERROCU_TRY(record_of(context).enter());
    CUevent event = nullptr;
    if (const CUresult code =
            api().ipc_open_event_handle.raw(&event, std::bit_cast<CUipcEventHandle>(fields.native));
        code != CUDA_SUCCESS) {
        return fail(open_error(code, fields));
    }
    return EventAccess::adopt(context, event);
}

} // namespace ferrocu

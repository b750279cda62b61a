#include <ferrocu/try.hpp>

#include <cuda.h>
#include <unistd.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.stream.detail;
import ferrocu.memory.mapping;
import ferrocu.memory.impl;
import ferrocu.share;
import ferrocu.share.pieces;

namespace ferrocu {

using namespace detail;

namespace {

constexpr std::array<char, 8> our_magic{'f', 'e', 'r', 'r', 'o', 'c', 'u', '\0'};
/// A handle has the lowest version that can say what it holds, so that older releases open it too.
enum Version : std::uint32_t { with_driver_handle = 1, with_piece_ticket = 2 };

enum class Holds : std::uint32_t { memory = 1, event = 2 };

/// What a handle says. Every version begins with the magic and the version.
struct HandleFields {
    std::array<char, 8> magic = our_magic;
    std::uint32_t version = with_driver_handle;
    Holds holds = Holds::memory;
    std::int64_t process = getpid();
    Uuid gpu{};
    /// The driver's handle names a whole allocation.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    /// That handle, or a `PieceTicket`.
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
    if (fields.version != with_driver_handle && fields.version != with_piece_ticket) {
        return fail(
            ErrorKind::unsupported, opening,
            concat("it has version ", fields.version, ", and this ferrocu reads versions 1 and 2"));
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

Result<> describe_mapped(const Region& region, const Device& device, HandleFields& fields) {
    if (region.block == nullptr || region.block->owner->is_imported ||
        pieces_over(region.address, region.bytes).empty() ||
        !FERROCU_TRY(can_export_pieces(device))) {
        return fail(ErrorKind::unsupported, "",
                    "imported memory, that of the driver's pools and what other code mapped cannot "
                    "be, nor any mapped memory on some systems; allocate the buffer with a Context "
                    "in place of a Stream, or from Allocator::plain");
    }
    fields.version = with_piece_ticket;
    fields.native = std::bit_cast<decltype(fields.native)>(FERROCU_TRY(offer_pieces(region)));
    return {};
}

Result<IpcHandle> describe_memory(const Region& given) {
    const Region own = given.block == nullptr ? own_region_at(given) : given;
    const Region& region = own.block != nullptr ? own : given;
    const auto context = FERROCU_TRY(context_of(region));
    // The importer cannot order its work after that of the buffer that had a pool's memory before.
    if (region.block != nullptr) {
        FERROCU_TRY(wait_for_inherited(*region.block));
    }
    const auto scope = FERROCU_TRY(context->enter());
    const auto allocation = FERROCU_TRY(allocation_at(region.address));
    HandleFields fields{.gpu = context->device.properties().uuid,
                        .offset = region.address - allocation.start,
                        .bytes = region.bytes};
    if (allocation.is_exportable == 0 ||
        (region.block != nullptr && region.block->owner->is_imported)) {
        FERROCU_TRY(describe_mapped(region, context->device, fields));
        return fields.encode();
    }
    if (region.bytes > allocation.size - fields.offset) {
        return fail(ErrorKind::invalid_argument, "", "it runs past its allocation");
    }
    CUipcMemHandle native{};
    FERROCU_TRY(api().ipc_get_mem_handle(&native, allocation.start));
    fields.native = std::bit_cast<decltype(fields.native)>(native);
    return fields.encode();
}

Result<Block*> open_mapped(const ContextRecord& root, const HandleFields& fields) {
    const auto ticket = std::bit_cast<PieceTicket>(fields.native);
    if (is_own_ticket(ticket)) {
        return fail(ErrorKind::invalid_argument, opening,
                    "this process exported it; use the original");
    }
    return import_pieces(root, ticket, fields.bytes).map_error([&](const CudaError& error) {
        return CudaError(error.kind(), opening,
                         concat("process ", fields.process, " exported it from ",
                                fields.gpu.to_string(), ", and ", error.cause()),
                         error.code());
    });
}

Result<Block*> open_plain(const ContextRecord& root, const HandleFields& fields) {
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
    return &(new AwaitedOwner({.context = root.ref(), .stalls = Stalls::on_context, .run = close},
                              base + fields.offset, fields.bytes))
                ->block;
}

} // namespace

Result<IpcHandle> detail::export_region(const Region& region) {
    FERROCU_TRY(check_alive({&region, 1}));
    if (region.bytes == 0) {
        return HandleFields().encode();
    }
    return describe_memory(region).map_error([&](const CudaError& error) {
        return error.during(concat("export ", format_size(region.bytes), " by IPC"));
    });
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
    Block* block = FERROCU_TRY(fields.version == with_piece_ticket ? open_mapped(root, fields)
                                                                   : open_plain(root, fields));
    block->owner->is_imported = true;
    return Region{block->address, block->size, block};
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

module;

#include <ferrocu/try.hpp>

#include <cuda.h>
#include <unistd.h>

module ferrocu.share;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" namespace ferrocu {

using detail::api;
using detail::concat;
using detail::core_of;

namespace {

constexpr std::array<char, 8> our_magic{'f', 'e', 'r', 'r', 'o', 'c', 'u', '\0'};
constexpr std::uint32_t our_version = 1;

enum class Holds : std::uint32_t { memory = 1, event = 2 };

/// What a handle says. Every version begins with the magic and the version.
struct Ticket {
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
             std::as_bytes(std::span(this, 1)).first(sizeof(Ticket) - sizeof checksum)) {
            hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
        }
        return hash;
    }

    [[nodiscard]] IpcHandle seal() {
        checksum = sum();
        return std::bit_cast<IpcHandle>(*this);
    }
};

constexpr const char* opening = "open an IPC handle";

Result<Ticket> unseal(std::span<const std::byte> handle, Holds wanted) {
    const auto refuse = [](std::string_view cause) {
        return fail(ErrorKind::invalid_argument, opening, cause);
    };
    // What a short handle lacks keeps its right value, so that the length gets the blame.
    Ticket ticket;
    std::copy_n(handle.begin(), std::min(handle.size(), sizeof ticket),
                std::as_writable_bytes(std::span(&ticket, 1)).begin());
    if (ticket.magic != our_magic) {
        return refuse("ferrocu did not make it");
    }
    if (ticket.version != our_version) {
        return fail(ErrorKind::unsupported, opening,
                    concat("it has version ", ticket.version, ", and this ferrocu reads version ",
                           our_version));
    }
    if (handle.size() != sizeof ticket) {
        return refuse(concat("it has ", handle.size(), " bytes, not ", sizeof ticket));
    }
    if (ticket.checksum != ticket.sum()) {
        return refuse("it is damaged");
    }
    if (ticket.holds != wanted) {
        return refuse(wanted == Holds::memory ? "it is of an event, not of memory"
                                              : "it is of memory, not of an event");
    }
    return ticket;
}

CudaError open_error(CUresult code, const Ticket& ticket) {
    // Only as an explanation: processes in two containers can have one number.
    if (ticket.process == getpid() && detail::kind_of(code) != ErrorKind::device_fault) {
        return {ErrorKind::invalid_argument, opening, "this process exported it; use the original",
                code};
    }
    return {code, opening,
            concat("process ", ticket.process, " exported it from ", ticket.gpu.to_string(),
                   ", and must still hold it")};
}

/// The allocation that an address is in.
struct Whole {
    CUdeviceptr start = 0;
    std::size_t size = 0;
    unsigned is_exportable = 0;
};

Result<Whole> allocation_at(std::uint64_t address) {
    Whole found;
    std::array attributes{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                          CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
    std::array<void*, attributes.size()> values{&found.start, &found.size, &found.is_exportable};
    FERROCU_TRY(
        api().pointer_get_attributes(attributes.size(), attributes.data(), values.data(), address));
    return found;
}

/// Closes another process's memory once the streams that used it have passed.
class Import final : public detail::Owner {
public:
    Import(const std::shared_ptr<detail::Core>& hold, CUdeviceptr base) : base_(base) {
        core = hold;
    }

    void release(detail::Block& block) noexcept override {
        const std::unique_ptr<Import> self(this);
        auto fences = detail::take_fences(block);
        detail::recycle(block);
        detail::release({.core = core,
                         .after = std::move(fences),
                         .stalls = detail::Stalls::on_context,
                         .run = [base = base_] { return api().ipc_close_mem_handle(base); }});
    }

private:
    CUdeviceptr base_;
};

} // namespace

Result<IpcHandle> detail::export_region(const Region& region) {
    FERROCU_TRY(check_alive({&region, 1}));
    Ticket ticket{.bytes = region.bytes};
    if (region.bytes == 0) {
        return ticket.seal();
    }
    const std::string operation = concat("export ", format_size(region.bytes), " by IPC");
    const auto core = FERROCU_TRY(core_of(region));
    const auto entered = FERROCU_TRY(core->enter());
    const Relaxed relaxed;
    const auto allocation = FERROCU_TRY(allocation_at(region.address));
    if (allocation.is_exportable == 0 ||
        (region.block != nullptr && dynamic_cast<Import*>(region.block->owner) != nullptr)) {
        return fail(ErrorKind::unsupported, operation,
                    "pool, growable and imported memory cannot be; allocate the buffer with a "
                    "Context in place of a Stream, or from Allocator::plain");
    }
    ticket.offset = region.address - allocation.start;
    if (region.bytes > allocation.size - ticket.offset) {
        return fail(ErrorKind::invalid_argument, operation, "it runs past its allocation");
    }
    CUipcMemHandle native{};
    if (const CUresult code = api().ipc_get_mem_handle.raw(&native, allocation.start);
        code != CUDA_SUCCESS) {
        return fail(code, operation);
    }
    ticket.gpu = core->identity().device.properties().uuid;
    ticket.native = std::bit_cast<decltype(ticket.native)>(native);
    return ticket.seal();
}

Result<detail::Region> detail::open_region(const Context& context,
                                           std::span<const std::byte> handle,
                                           std::size_t element_size, std::size_t alignment) {
    const Ticket ticket = FERROCU_TRY(unseal(handle, Holds::memory));
    // An allocation is aligned for any element, so the offset decides.
    FERROCU_TRY(check_cast({ticket.offset, ticket.bytes}, element_size, alignment));
    if (ticket.bytes == 0) {
        return Region{};
    }
    const auto& core = ContextAccess::state(context).root().core;
    const auto entered = FERROCU_TRY(core->enter());
    drain(Drain::now);
    const Relaxed relaxed;
    CUdeviceptr base = 0;
    if (const CUresult code =
            api().ipc_open_mem_handle.raw(&base, std::bit_cast<CUipcMemHandle>(ticket.native),
                                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        code != CUDA_SUCCESS) {
        return fail(open_error(code, ticket));
    }
    Block& block = take_block();
    block.owner = new Import(core, base);
    block.address = base + ticket.offset;
    block.size = ticket.bytes;
    return Region{block.address, block.size, &block};
}

Result<Event> create_ipc_event(const Context& context) {
    const auto entered = FERROCU_TRY(core_of(context)->enter());
    CUevent handle = nullptr;
    FERROCU_TRY(api().event_create(&handle, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    return detail::EventAccess::adopt(context, handle);
}

Result<IpcHandle> export_ipc(const Event& event) {
    const auto entered = FERROCU_TRY(core_of(event.context())->enter());
    const detail::Relaxed relaxed;
    CUipcEventHandle native{};
    if (const CUresult code = api().ipc_get_event_handle.raw(&native, event.native());
        code != CUDA_SUCCESS) {
        return fail(code, "export an event by IPC",
                    detail::kind_of(code) == ErrorKind::invalid_argument
                        ? "make it with create_ipc_event"
                        : "");
    }
    Ticket ticket{.holds = Holds::event, .gpu = event.context().device().properties().uuid};
    ticket.native = std::bit_cast<decltype(ticket.native)>(native);
    return ticket.seal();
}

Result<Event> open_ipc_event(const Context& context, std::span<const std::byte> handle) {
    const Ticket ticket = FERROCU_TRY(unseal(handle, Holds::event));
    const auto entered = FERROCU_TRY(core_of(context)->enter());
    const detail::Relaxed relaxed;
    CUevent event = nullptr;
    if (const CUresult code =
            api().ipc_open_event_handle.raw(&event, std::bit_cast<CUipcEventHandle>(ticket.native));
        code != CUDA_SUCCESS) {
        return fail(open_error(code, ticket));
    }
    return detail::EventAccess::adopt(context, event);
}

} // namespace ferrocu

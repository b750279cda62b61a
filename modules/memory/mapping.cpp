#include <ferrocu/try.hpp>

#include <cuda.h>
#include <sys/resource.h>

import ferrocu.driver.detail;
import ferrocu.memory.mapping;
import ferrocu.memory;

namespace ferrocu::detail {
namespace {

/// Mapping more than this only to undo it costs more than asking first.
constexpr std::size_t most_unchecked_pieces = 8;

CUmemAllocationProp properties_for(const ContextRecord& context) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = context.device.ordinal();
    return properties;
}

/// The mapping keeps the memory, so unmapping is all that it takes to free it.
Result<> map_and_release(std::uint64_t address, std::size_t size,
                         CUmemGenericAllocationHandle memory) {
    const auto release_handle = gsl::finally([&] { call_with_retry(api().mem_release, memory); });
    return api().mem_map(address, size, 0, memory, 0);
}

Result<> map_piece(const CUmemAllocationProp& properties, std::uint64_t address, std::size_t size) {
    CUmemGenericAllocationHandle memory = 0;
    FERROCU_TRY(api().mem_create(&memory, size, &properties, 0));
    return map_and_release(address, size, memory);
}

/// Fails early if the GPU has no room. The driver may find more than cuMemGetInfo says, as where it
/// shares the host's memory, so only a real request counts.
Result<> check_room(const CUmemAllocationProp& properties, std::size_t size) {
    std::size_t free = 0;
    std::size_t total = 0;
    FERROCU_TRY(api().mem_get_info(&free, &total));
    if (size > free) {
        CUmemGenericAllocationHandle memory = 0;
        FERROCU_TRY(api().mem_create(&memory, size, &properties, 0));
        call_with_retry(api().mem_release, memory);
    }
    return {};
}

/// All memory that peers need a grant for, with the id of the root context that it belongs to.
struct Grantable {
    /// Also held while a reservation's pieces change.
    std::mutex mutex;
    std::map<const Reservation::Pieces*, unsigned long long> reservations;
    std::map<CUmemoryPool, unsigned long long> pools;
    /// How many grants each context has made to each GPU.
    std::map<std::pair<unsigned long long, int>, unsigned> grants;

    [[nodiscard]] std::vector<int> peers_of(const ContextRecord& context) const {
        std::vector<int> ordinals;
        for (const auto& [grant, count] : grants) {
            if (grant.first == context.root->id) {
                ordinals.push_back(grant.second);
            }
        }
        return ordinals;
    }
};

Grantable& grantable() {
    return process_wide<Grantable>();
}

CUmemAccessDesc access_for(int ordinal, bool is_allowed) {
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = ordinal;
    access.flags = is_allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return access;
}

/// Changes as much as it can, and gives the first failure.
Result<> set_access(const ContextRecord& owner, int ordinal, bool is_allowed) {
    const CUmemAccessDesc access = access_for(ordinal, is_allowed);
    Result<> first;
    const auto keep = [&](const Result<>& result) { first = first ? result : first; };
    for (const auto& [pieces, context] : grantable().reservations) {
        if (context == owner.id) {
            for (const auto& [address, size] : *pieces) {
                keep(api().mem_set_access(address, size, &access, 1));
            }
        }
    }
    for (const auto& [pool, context] : grantable().pools) {
        if (context == owner.id) {
            keep(api().mem_pool_set_access(pool, &access, 1));
        }
    }
    return first;
}

} // namespace

Result<std::size_t> mapping_granule(const ContextRecord& context) {
    std::size_t granule = 0;
    if (FERROCU_TRY(context.device.attribute(
            CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) != 0) {
        const auto properties = properties_for(context);
        FERROCU_TRY(api().mem_get_allocation_granularity(&granule, &properties,
                                                         CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    }
    return granule;
}

std::size_t address_share() noexcept {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    return limit.rlim_cur / 32;
}

Result<std::shared_ptr<Reservation>> Reservation::create(const ContextRef& context,
                                                         std::size_t size, std::size_t granule) {
    const auto scope = FERROCU_TRY(context->enter());
    auto properties = properties_for(*context);
    // Without these, neither a network card nor another process can be given the memory.
    properties.allocFlags.gpuDirectRDMACapable =
        FERROCU_TRY(context->device.attribute(
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) != 0
            ? 1
            : 0;
    if (FERROCU_TRY(can_export_pieces(context->device))) {
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    std::shared_ptr<Reservation> made(new Reservation(context, properties));
    size = round_up(size, granule);
    CUdeviceptr address = 0;
    FERROCU_TRY(api().mem_address_reserve(&address, size, granule, 0, 0));
    made->state_->address = address;
    made->state_->size = size;
    return made;
}

Reservation::Reservation(ContextRef context, const CUmemAllocationProp& properties)
    : context_(std::move(context)), properties_(properties),
      ending_({.context = context_, .outlives_context = true}) {
    ending_.job().run = [state = state_]() -> Result<> {
        // Not in the destructor: a host callback must not wait for this lock.
        const std::scoped_lock lock(grantable().mutex);
        Pieces& left = state->pieces;
        grantable().reservations.erase(&left);
        for (; !left.empty(); left.erase(left.begin())) {
            FERROCU_TRY(api().mem_unmap(left.begin()->first, left.begin()->second));
        }
        return state->size != 0 ? api().mem_address_free(state->address, state->size) : Result<>();
    };
    const std::scoped_lock lock(grantable().mutex);
    grantable().reservations[&state_->pieces] = context_->root->id;
}

Result<> Reservation::map(std::uint64_t address, std::size_t size,
                          FunctionRef<std::size_t(std::size_t offset)> piece_at) {
    const auto scope = FERROCU_TRY(context_->enter());
    Pieces added;
    for (std::uint64_t start = address, end = address + size; start < end;) {
        const std::size_t length = std::min(piece_at(start - state_->address), end - start);
        added[start] = length;
        start += length;
    }
    if (added.size() > most_unchecked_pieces) {
        FERROCU_TRY(check_room(properties_, size));
    }
    auto unmapped = added.begin();
    const auto undo = gsl::finally([&] {
        for (auto piece = added.begin(); !added.empty() && piece != unmapped; ++piece) {
            call_with_retry(api().mem_unmap, piece->first, piece->second);
        }
    });
    for (; unmapped != added.end(); ++unmapped) {
        FERROCU_TRY(map_piece(properties_, unmapped->first, unmapped->second));
    }
    return added.empty() ? Result<>() : add(added);
}

Result<> Reservation::map_imported(std::uint64_t address, std::size_t size, int descriptor) {
    const auto scope = FERROCU_TRY(context_->enter());
    Pieces added{{address, size}};
    CUmemGenericAllocationHandle memory = 0;
    FERROCU_TRY(api().mem_import_from_shareable_handle(
        &memory, reinterpret_cast<void*>(static_cast<std::uintptr_t>(descriptor)),
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    FERROCU_TRY(map_and_release(address, size, memory));
    Result<> result = add(added);
    if (!result) {
        call_with_retry(api().mem_unmap, address, size);
    }
    return result;
}

Result<> Reservation::add(Pieces& mapped) {
    const std::scoped_lock lock(grantable().mutex);
    std::vector access{access_for(properties_.location.id, true)};
    for (const int ordinal : grantable().peers_of(*context_)) {
        access.push_back(access_for(ordinal, true));
    }
    const std::uint64_t start = mapped.begin()->first;
    const auto& [last, last_size] = *mapped.rbegin();
    FERROCU_TRY(
        api().mem_set_access(start, last + last_size - start, access.data(), access.size()));
    state_->pieces.merge(mapped);
    return {};
}

Result<> Reservation::unmap(std::uint64_t address) {
    const auto scope = FERROCU_TRY(context_->enter());
    const std::scoped_lock lock(grantable().mutex);
    FERROCU_TRY(api().mem_unmap(address, pieces().at(address)));
    state_->pieces.erase(address);
    return {};
}

Reservation::Pieces pieces_over(std::uint64_t address, std::size_t bytes) {
    const std::scoped_lock lock(grantable().mutex);
    for (const auto& [pieces, context] : grantable().reservations) {
        auto piece = pieces->upper_bound(address);
        if (piece == pieces->begin()) {
            continue;
        }
        Reservation::Pieces found;
        std::uint64_t end = (--piece)->first;
        for (; piece != pieces->end() && piece->first == end && end < address + bytes; ++piece) {
            end += found.insert(*piece).first->second;
        }
        if (end >= address + bytes) {
            return found;
        }
    }
    return {};
}

Result<bool> can_export_pieces(const Device& device) {
    return FERROCU_TRY(device.attribute(
               CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) != 0;
}

Result<int> export_piece(const ContextRecord& context, std::uint64_t address) {
    const auto scope = FERROCU_TRY(context.enter());
    CUmemGenericAllocationHandle memory = 0;
    FERROCU_TRY(api().mem_retain_allocation_handle(&memory, reinterpret_cast<void*>(address)));
    const auto release_handle = gsl::finally([&] { call_with_retry(api().mem_release, memory); });
    int descriptor = -1;
    FERROCU_TRY(api().mem_export_to_shareable_handle(&descriptor, memory,
                                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    return descriptor;
}

Result<> grant_peer(const ContextRecord& owner, int ordinal) {
    const std::scoped_lock lock(grantable().mutex);
    auto& counts = grantable().grants;
    const std::pair grant{owner.id, ordinal};
    if (!counts.contains(grant)) {
        if (auto granted = set_access(owner, ordinal, true); !granted) {
            [[maybe_unused]] const auto undone = set_access(owner, ordinal, false);
            return granted;
        }
    }
    ++counts[grant];
    return {};
}

Result<> revoke_peer(const ContextRecord& owner, int ordinal) {
    const std::scoped_lock lock(grantable().mutex);
    auto& counts = grantable().grants;
    const std::pair grant{owner.id, ordinal};
    if (counts[grant] > 1) {
        --counts[grant];
        return {};
    }
    counts.erase(grant);
    return set_access(owner, ordinal, false);
}

Result<> register_pool(const ContextRecord& context, CUmemoryPool pool) {
    const std::scoped_lock lock(grantable().mutex);
    for (const int ordinal : grantable().peers_of(context)) {
        const CUmemAccessDesc access = access_for(ordinal, true);
        FERROCU_TRY(api().mem_pool_set_access(pool, &access, 1));
    }
    grantable().pools[pool] = context.root->id;
    return {};
}

void unregister_pool(CUmemoryPool pool) noexcept {
    const std::scoped_lock lock(grantable().mutex);
    grantable().pools.erase(pool);
}

} // namespace ferrocu::detail

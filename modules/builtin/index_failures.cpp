// The table in which gather and scatter leave the indices that were out of range.
#include <ferrocu/try.hpp>

#include "gpu/generators.hpp"

import ferrocu.memory.raw;
import ferrocu.builtin;

namespace ferrocu::detail {
namespace {

CudaError describe_bad_index(const gpu::BadIndex& bad) {
    return {ErrorKind::invalid_argument, bad.is_scatter ? "scatter" : "gather",
            concat("the index at position ", bad.position, " is ", bad.is_negative ? "-" : "",
                   bad.magnitude, ", and there are ", bad.limit, " elements")};
}

/// The table is in pinned memory, so that the host can read it with no driver call.
class IndexFailures final : public FailureSource {
public:
    IndexFailures(const ContextRecord& root, std::uint64_t address, std::function<Result<>()> frees)
        : free(std::move(frees)), root_(root),
          table_(std::construct_at(reinterpret_cast<gpu::BadIndices*>(address))) {}

    void move_to(FailureList& list) override {
        // The driver's own pinned memory ends with the context.
        if (root_.is_known_to_have_ended() || gpu::load_shared(table_->has_any) == 0) [[likely]] {
            return;
        }
        gpu::store_shared(table_->has_any, 0);
        for (gpu::BadIndex& bad : table_->entries) {
            if (gpu::load_shared(bad.is_complete) != 0) {
                list.add(describe_bad_index(bad), {bad.origin, Region{bad.to, bad.to_bytes}});
                gpu::store_shared(bad.is_complete, 0);
                gpu::store_shared(bad.key, 0);
            }
        }
        if (gpu::load_shared(table_->was_full) != 0) {
            gpu::store_shared(table_->was_full, 0);
            list.add({ErrorKind::invalid_argument, "gather or scatter",
                      "more of them had an index out of range than could be described"},
                     {any_serial, Region{0, largest_size}});
        }
    }

    /// Kept here, since it may own the table's pages.
    const std::function<Result<>()> free;

private:
    const ContextRecord& root_;
    gpu::BadIndices* table_;
};

/// The release owns the source, so that the kernels' reports are read after the last `Context` too.
Result<UniqueBlock> make_table(ContextRecord& root) {
    RawMemory memory =
        FERROCU_TRY(allocate_raw(root.ref(), MemoryKind::pinned, sizeof(gpu::BadIndices)));
    const auto source =
        std::make_shared<IndexFailures>(root, memory.address, std::move(memory.release.run));
    memory.release.run = [source, &root] {
        root.failures.remove_source(*source);
        return source->free();
    };
    root.failures.add_source(source);
    return UniqueBlock(
        &(new SingleOwner(std::move(memory.release), memory.address, sizeof(gpu::BadIndices)))
             ->block);
}

} // namespace

Result<Region> index_failure_table(ContextRecord& root) {
    const auto* table = root.find<UniqueBlock>(Slot::index_failures);
    if (table == nullptr) {
        auto made = std::make_shared<UniqueBlock>(FERROCU_TRY(make_table(root)));
        table = static_cast<UniqueBlock*>(root.get(Slot::index_failures, [&] { return made; }));
    }
    Block& block = **table;
    return Region{block.address,    block.size,         &block,
                  block.generation, MemoryKind::pinned, Access::none};
}

} // namespace ferrocu::detail

// Stand-ins for the kernels that ferrocu embeds. Each runs the kernel's own code, a thread at a
// time.
#include "module.hpp"

#include "../../modules/kernel/generators.hpp"
#include "../../modules/transfer/shapes.hpp"

#include <cstring>

namespace ferrocu::sim {
namespace {

using gpu::U64;
using gpu::U8;

/// Runs `body(thread)` for the whole grid, unless a range that it needs was out of reach.
class Run {
public:
    explicit Run(const ferrocu_sim_launch& launch)
        : threads_(U64{launch.grid[0]} * launch.block[0]) {}

    U8* reach(U64 address, U64 bytes) {
        auto* data = bytes == 0 ? nullptr : static_cast<U8*>(host_pointer(address, bytes));
        has_faulted_ |= bytes != 0 && data == nullptr;
        return data;
    }

    template <class Body>
    void each_thread(const Body& body) const {
        for (U64 first = 0; first < threads_ && !has_faulted_; ++first) {
            body(gpu::Thread{first, threads_});
        }
    }

private:
    U64 threads_;
    bool has_faulted_ = false;
};

void run_fill(const gpu::Fill& job, Run run) {
    const U8* table =
        run.reach(job.table_address, job.table_address == 0 ? 0 : job.period * gpu::chunk_size);
    U8* to = run.reach(job.to.address, job.to.bytes);
    run.each_thread([&](gpu::Thread thread) { gpu::fill(job, table, to, thread); });
}

template <class Job, void (*Generate)(const Job&, U8*, gpu::Thread)>
void run_generator(const Job& job, Run run) {
    U8* to = run.reach(job.to.address, job.to.bytes);
    run.each_thread([&](gpu::Thread thread) { Generate(job, to, thread); });
}

void run_reorder(const gpu::Reorder& job, Run run) {
    const U64 element_size = job.words * job.word_size;
    const U8* from = run.reach(job.from, (job.is_scatter ? job.count : job.limit) * element_size);
    const U8* indices = run.reach(job.indices, job.count * job.index_size);
    U8* to = run.reach(job.to, (job.is_scatter ? job.limit : job.count) * element_size);
    run.each_thread([&](gpu::Thread thread) { gpu::reorder(job, from, indices, to, thread); });
}

void run_box(const gpu::BoxWindow& job, Run run) {
    const auto reach = [&](U64 address, U64 bytes) { return run.reach(address, bytes); };
    run.each_thread([&](gpu::Thread thread) { gpu::move_box(job, thread, reach); });
}

void run_pieces(const gpu::Moves& job, Run run) {
    const auto reach = [&](U64 address, U64 bytes) { return run.reach(address, bytes); };
    run.each_thread([&](gpu::Thread thread) { gpu::move_pieces(job, thread, reach); });
}

/// For a kernel whose one parameter is a `Job`.
template <class Job, void (*Body)(const Job&, Run)>
StandIn stand_in() {
    const auto body = [](const ferrocu_sim_launch* launch, void** arguments) {
        Job job;
        std::memcpy(&job, arguments[0], sizeof job);
        Body(job, Run(*launch));
    };
    return {body, {sizeof(Job)}};
}

} // namespace

StandIns built_in_stand_ins() {
    return {
        {"ferrocu_fill", stand_in<gpu::Fill, run_fill>()},
        {"ferrocu_series", stand_in<gpu::Series, run_generator<gpu::Series, gpu::series>>()},
        {"ferrocu_random", stand_in<gpu::Random, run_generator<gpu::Random, gpu::random>>()},
        {"ferrocu_reorder", stand_in<gpu::Reorder, run_reorder>()},
        {"ferrocu_move_box", stand_in<gpu::BoxWindow, run_box>()},
        {"ferrocu_move_pieces", stand_in<gpu::Moves, run_pieces>()},
    };
}

} // namespace ferrocu::sim

// NVRTC asks the driver for a private table to reach its cache, and crashes if it cannot even ask.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

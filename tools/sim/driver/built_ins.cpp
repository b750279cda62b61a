// Stand-ins for the kernels that ferrocu embeds. Each runs the kernel's own code, a thread at a
// time.
#include "stand_in.hpp"

#include "../../../modules/builtin/gpu/generators.hpp"
#include "../../../modules/builtin/gpu/shapes.hpp"

#include <cstring>

namespace ferrocu::sim {
namespace {

using gpu::U64;
using gpu::U8;

/// Runs `body(thread)` for the whole grid, unless a range that it needs was not accessible.
class GridRunner {
public:
    explicit GridRunner(const ferrocu_sim_launch& launch)
        : threads_(U64{launch.grid[0]} * launch.block[0]) {}

    U8* translate(U64 address, U64 bytes) {
        auto* data = bytes == 0 ? nullptr : static_cast<U8*>(host_pointer(address, bytes));
        has_faulted_ |= bytes != 0 && data == nullptr;
        return data;
    }

    /// For a kernel that finds its ranges as it runs.
    auto reach() {
        return [this](U64 address, U64 bytes) { return translate(address, bytes); };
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

void run_fill(const gpu::Fill& job, GridRunner grid) {
    const U8* table = grid.translate(job.table_address,
                                     job.table_address == 0 ? 0 : job.period * gpu::chunk_size);
    U8* to = grid.translate(job.to.address, job.to.bytes);
    grid.each_thread([&](gpu::Thread thread) { gpu::fill(job, table, to, thread); });
}

template <class Job, void (*Generate)(const Job&, U8*, gpu::Thread)>
void run_generator(const Job& job, GridRunner grid) {
    U8* to = grid.translate(job.to.address, job.to.bytes);
    grid.each_thread([&](gpu::Thread thread) { Generate(job, to, thread); });
}

void run_reorder(const gpu::Reorder& job, GridRunner grid) {
    const U64 element_size = job.words * job.word_size;
    const U8* from =
        grid.translate(job.from, (job.is_scatter ? job.count : job.limit) * element_size);
    const U8* indices = grid.translate(job.indices, job.count * job.index_size);
    U8* to = grid.translate(job.to, (job.is_scatter ? job.limit : job.count) * element_size);
    U8* failures = grid.translate(job.failures, job.failures == 0 ? 0 : sizeof(gpu::BadIndices));
    grid.each_thread(
        [&](gpu::Thread thread) { gpu::reorder(job, from, indices, to, failures, thread); });
}

void run_box(const gpu::BoxWindow& job, GridRunner grid) {
    grid.each_thread([&](gpu::Thread thread) { gpu::move_box(job, thread, grid.reach()); });
}

void run_pieces(const gpu::Moves& job, GridRunner grid) {
    grid.each_thread([&](gpu::Thread thread) { gpu::move_pieces(job, thread, grid.reach()); });
}

void run_transposition(const gpu::Transposition& job, GridRunner grid) {
    grid.each_thread([&](gpu::Thread thread) { gpu::transpose(job, thread, grid.reach()); });
}

/// For a kernel whose one parameter is a `Job`.
template <class Job, void (*Body)(const Job&, GridRunner)>
StandIn stand_in() {
    const auto body = [](const ferrocu_sim_launch* launch, void** arguments) {
        Job job;
        std::memcpy(&job, arguments[0], sizeof job);
        Body(job, GridRunner(*launch));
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
        {"ferrocu_transpose", stand_in<gpu::Transposition, run_transposition>()},
    };
}

} // namespace ferrocu::sim

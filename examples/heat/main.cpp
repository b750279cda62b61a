// Heat diffusion over MPI: each rank picks a GPU, steps its block with a kernel, and exchanges
// halos with box copies.
#include "step.fatbin.h"

#include <cstdio>

#include "exchange.hpp"

using namespace heat;

namespace {

cu::Result<cu::Device> choose_gpu(const Options& options) {
    const auto devices = FERROCU_TRY(options.devices ? cu::Device::find_all(*options.devices)
                                                     : cu::Device::best_first());
    return cu::Device::for_rank(FERROCU_TRY(cu::local_rank()).value_or(0), devices);
}

/// Steps the block's temperatures, and gives the median seconds of a step.
cu::Result<double> solve(std::vector<double>& values, const Block& block, const Options& options,
                         const cu::Device& device) {
    const auto context = FERROCU_TRY(cu::Context::primary(device));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    const auto step =
        FERROCU_TRY(FERROCU_TRY(cu::Module::load(context, step_fatbin)).kernel("heat_step"));
    const auto grid = cu::Grid::covering({block.size[0], block.size[1], block.size[2]}, {64, 2, 2});
    auto now = FERROCU_TRY(cu::upload(stream, values));
    auto next = FERROCU_TRY(cu::upload(stream, values));
    Exchange exchange(stream, block, options);

    std::vector<double> seconds;
    for (std::size_t i = 0; i < options.steps; ++i) {
        const double start = MPI_Wtime();
        FERROCU_TRY(exchange.run(now));
        FERROCU_TRY(step.launch(stream, grid, now, next, block.cells()));
        FERROCU_TRY(stream.synchronize());
        std::swap(now, next);
        seconds.push_back(MPI_Wtime() - start);
    }
    FERROCU_TRY(cu::copy(stream, now, values));
    std::sort(seconds.begin(), seconds.end());
    return seconds[seconds.size() / 2];
}

/// Says whether the result is right.
cu::Result<bool> run(const Options& options, int rank, int ranks) {
    const auto device = FERROCU_TRY(choose_gpu(options));
    const Block block = block_of(rank, ranks, options.size);
    std::printf("rank %d: %zu x %zu x %zu cells on GPU %d\n", rank, block.size[0], block.size[1],
                block.size[2], device.ordinal());
    std::vector<double> values = initial(block);
    const double step_time = FERROCU_TRY(solve(values, block, options, device));
    std::array<double, 2> worst{step_time, 0};
    if (options.check) {
        worst[1] = error_of(values, block, options.size, options.steps);
    }
    MPI_Allreduce(MPI_IN_PLACE, worst.data(), 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    const auto [seconds, error] = worst;
    // Not 0, because the GPU fuses multiplications and additions.
    const bool matches = error < 1e-12;
    if (rank == 0) {
        std::printf("%.3f ms a step (median), with %s and %s halos\n", seconds * 1e3,
                    options.driver_copies ? "cuMemcpy3D" : "copy_box",
                    options.pinned ? "pinned" : "pageable");
        if (options.check) {
            std::printf("%s the serial computation: the largest difference is %.1e\n",
                        matches ? "matches" : "DIFFERS FROM", error);
        }
    }
    return matches;
}

} // namespace

int main(int count, char** arguments) {
    MPI_Init(&count, &arguments);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    Options options = parse_options({arguments, static_cast<std::size_t>(count)});
    if (options.size < static_cast<std::size_t>(ranks_along(ranks)[0])) {
        options.mistake = "a size that leaves a rank no cells";
    }
    int status = options.mistake ? 2 : 0;
    if (options.mistake || options.help) {
        if (rank == 0 && options.mistake) {
            std::fprintf(stderr, "heat: cannot use %s\n%s", options.mistake->c_str(), usage);
        } else if (rank == 0) {
            std::fputs(usage, stdout);
        }
    } else if (const auto matches = run(options, rank, ranks)) {
        status = *matches ? 0 : 1;
    } else {
        std::fprintf(stderr, "heat: rank %d: %s\n", rank, matches.error().message().c_str());
        // The other ranks may be waiting for this one.
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    return status;
}

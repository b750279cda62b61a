// Batches and boxes.
#include "../generate.hpp"

#include <numeric>
#include <random>

#include "race.hpp"

namespace cli {
namespace {

constexpr std::size_t side = 512;
constexpr std::size_t grid_bytes = side * side * side * sizeof(double);

/// A grid of doubles in each kind of memory.
struct Grids {
    cu::Stream stream;
    cu::DeviceBuffer<std::byte> device;
    cu::DeviceBuffer<std::byte> second;
    cu::PinnedBuffer<std::byte> pinned;
    std::vector<std::byte> pageable;

    /// Fails unless the two sides hold the same `size` bytes at each of these offsets.
    [[nodiscard]] cu::Result<> compare(Bytes host, std::span<const std::size_t> offsets,
                                       std::size_t size) const {
        std::vector<std::byte> got(size);
        for (const std::size_t at : offsets) {
            FERROCU_TRY(cu::copy(stream, FERROCU_TRY(device.slice(at, size)), got));
            FERROCU_TRY(expect_same(host.subspan(at, size), got));
        }
        return {};
    }
};

/// The same pieces as a `Batch` and as the driver's arrays.
struct Scatter {
    std::vector<std::size_t> offsets;
    cu::Batch batch{};
    std::vector<CUdeviceptr> from{};
    std::vector<CUdeviceptr> to{};
    std::vector<std::size_t> sizes{};
};

/// Absent from older headers and drivers.
std::function<cu::Result<>(Scatter&)> driver_batch([[maybe_unused]] CUstream stream) {
#if CUDA_VERSION >= 13000
    const cu::driver::Entry<PFN_cuMemcpyBatchAsync_v13000> entry("cuMemcpyBatchAsync", 13000);
    if (entry.is_available()) {
        return [=](Scatter& pieces) {
            CUmemcpyAttributes attributes{};
            attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
            std::size_t first = 0;
            return entry(pieces.to.data(), pieces.from.data(), pieces.sizes.data(),
                         pieces.sizes.size(), &attributes, &first, 1, stream);
        };
    }
#endif
    return nullptr;
}

template <class Host>
cu::Result<> race_batch(Bench& bench, Grids& grids, Host& host, std::size_t size, bool is_upload) {
    constexpr std::size_t count = 10'000;
    constexpr int repeats = 5;
    const cu::Stream& stream = grids.stream;
    const Bytes bytes(host.data(), host.size());
    std::vector<std::size_t> slots(grid_bytes / (16 * kib));
    std::iota(slots.begin(), slots.end(), 0);
    std::mt19937 random(size + static_cast<unsigned>(is_upload));
    const auto add = [&](cu::Batch& batch, std::size_t at) -> cu::Result<> {
        const auto there = FERROCU_TRY(grids.device.slice(at, size));
        const auto here = [&] {
            if constexpr (cu::GpuMemory<Host>) {
                return *host.slice(at, size);
            } else {
                return bytes.subspan(at, size);
            }
        }();
        return is_upload ? batch.add(here, there) : batch.add(there, here);
    };
    // Each run has pieces of its own, so that none finds them in the cache.
    std::vector<Scatter> runs(std::size_t{4} * (repeats + 1));
    for (Scatter& run : runs) {
        std::ranges::shuffle(slots, random);
        for (const std::size_t slot : std::span(slots).first(count)) {
            const std::size_t at =
                run.offsets.emplace_back(slot * 16 * kib + random() % (16 * kib / size) * size);
            FERROCU_TRY(add(run.batch, at));
            (is_upload ? run.to : run.from).push_back(grids.device.native() + at);
            (is_upload ? run.from : run.to).push_back(reinterpret_cast<CUdeviceptr>(&bytes[at]));
            run.sizes.push_back(size);
        }
    }
    std::size_t turn = 0;
    const auto contender = [&](const char* name,
                               const std::function<cu::Result<>(Scatter&)>& work) {
        return until_landed(name, stream, [&, work] { return work(runs[turn++ % runs.size()]); });
    };
    const auto loop = [&](Scatter& run) -> cu::Result<> {
        for (std::size_t i = 0; i < count; ++i) {
            FERROCU_TRY(api().memcpy_async(run.to[i], run.from[i], size, stream.native()));
        }
        return {};
    };
    const auto verify = [&]() -> cu::Result<> {
        FERROCU_TRY(cu::fill(stream, grids.device, static_cast<std::byte>(random())));
        FERROCU_TRY(cu::copy(stream, runs.front().batch));
        return grids.compare(bytes, std::span(runs.front().offsets).last(500), size);
    };
    Race race{.work = concat(is_upload ? "upload" : "download", " 10,000 pieces of ",
                             format_size(size), cu::GpuMemory<Host> ? " pinned" : " pageable"),
              .ours =
                  contender("ferrocu", [&](Scatter& run) { return cu::copy(stream, run.batch); }),
              .baselines = {contender("loop", loop)},
              .repeats = repeats,
              .verify = verify};
    race.variants.push_back(contender(", built too", [&](Scatter& run) -> cu::Result<> {
        cu::Batch batch;
        for (const std::size_t at : run.offsets) {
            FERROCU_TRY(add(batch, at));
        }
        return cu::copy(stream, batch);
    }));
    if (const auto batch = driver_batch(stream.native())) {
        race.baselines.push_back(contender("driver's batch", batch));
    }
    return bench.run(race);
}

struct Shape {
    const char* name;
    /// In doubles.
    cu::Dim3 extent;
};

/// The box keeps its place in the grid, and is somewhere else on each run.
template <class From, class To>
cu::Result<> race_box(Bench& bench, Grids& grids, const std::string& work, From& from, To& to,
                      const cu::Dim3& doubles) {
    const cu::Stream& stream = grids.stream;
    const cu::Dim3 extent{doubles.x * sizeof(double), doubles.y, doubles.z};
    std::minstd_rand random;
    cu::Placement place{{side * sizeof(double), side, side}};
    const auto offset = [&] {
        return (place.origin.z * side + place.origin.y) * place.shape.x + place.origin.x;
    };
    // Always at the same alignment, on which the driver's speed depends.
    const auto move = [&] {
        place.origin = {random() % ((side - doubles.x) / 32 + 1) * 32 * sizeof(double),
                        random() % (side - doubles.y + 1), random() % (side - doubles.z + 1)};
    };
    const auto ours = [&] {
        move();
        return cu::copy_box(stream, from, place, to, place, extent);
    };
    const auto driver = [&] {
        move();
        CUDA_MEMCPY3D copy{};
        copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
        copy.srcDevice = cu::detail::region_of(from).address + offset();
        copy.dstDevice = cu::detail::region_of(to).address + offset();
        copy.srcPitch = copy.dstPitch = place.shape.x;
        copy.srcHeight = copy.dstHeight = side;
        copy.WidthInBytes = extent.x;
        copy.Height = extent.y;
        copy.Depth = extent.z;
        return api().memcpy_3d_async(&copy, stream.native());
    };
    const auto verify = [&]() -> cu::Result<> {
        FERROCU_TRY(ours());
        if constexpr (std::same_as<From, To>) {
            return {};
        } else {
            const std::size_t last =
                offset() + ((extent.z - 1) * side + extent.y - 1) * place.shape.x;
            const bool is_pinned = cu::GpuMemory<From> && cu::GpuMemory<To>;
            return grids.compare(
                {is_pinned ? grids.pinned.data() : grids.pageable.data(), grid_bytes},
                std::array{offset(), last}, extent.x);
        }
    };
    // So that a copy which does nothing cannot pass for right.
    FERROCU_TRY(cu::fill_random(stream, FERROCU_TRY(grids.device.span().cast<std::uint64_t>()), 0,
                                UINT64_MAX, bench.rows.size()));
    const std::size_t bytes = extent.x * extent.y * extent.z;
    const bool wakes_workers = bytes >= 256 * kib && !(cu::GpuMemory<From> && cu::GpuMemory<To>);
    return bench.run({.work = work,
                      .ours = until_landed("ferrocu", stream, ours),
                      .baselines = {until_landed("cuMemcpy3D", stream, driver)},
                      .repeats = wakes_workers       ? 11
                                 : bytes < 256 * kib ? 401
                                                     : 51,
                      .pauses = wakes_workers,
                      .verify = verify});
}

cu::Result<> race_boxes(Bench& bench, Grids& grids, const Shape& shape) {
    const auto race = [&](const char* verb, const char* memory, auto& from, auto& to) {
        return race_box(bench, grids, concat(verb, shape.name, memory), from, to, shape.extent);
    };
    FERROCU_TRY(race("upload ", " pageable", grids.pageable, grids.device));
    FERROCU_TRY(race("download ", " pageable", grids.device, grids.pageable));
    FERROCU_TRY(race("upload ", " pinned", grids.pinned, grids.device));
    FERROCU_TRY(race("download ", " pinned", grids.device, grids.pinned));
    return race("copy ", " on the device", grids.device, grids.second);
}

} // namespace

cu::Result<> bench_shapes(Bench& bench) {
    FERROCU_TRY(bench_compute(bench));
    const auto stream = FERROCU_TRY(bench.stream());
    auto device = FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(stream, grid_bytes));
    auto second = FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(stream, grid_bytes));
    auto pinned = FERROCU_TRY(cu::PinnedBuffer<std::byte>::allocate(stream.context(), grid_bytes));
    Grids grids{stream, std::move(device), std::move(second), std::move(pinned),
                std::vector<std::byte>(grid_bytes)};
    generate(grids.pageable);
    generate({grids.pinned.data(), grid_bytes});
    for (const bool is_upload : {true, false}) {
        FERROCU_TRY(race_batch(bench, grids, grids.pageable, 256, is_upload));
        FERROCU_TRY(race_batch(bench, grids, grids.pinned, 256, is_upload));
        FERROCU_TRY(race_batch(bench, grids, grids.pageable, 16 * kib, is_upload));
    }
    for (const Shape& shape :
         {Shape{"an x-face", {1, side, side}}, Shape{"a y-face", {side, 1, side}},
          Shape{"a z-face", {side, side, 1}}, Shape{"an 8^3 box", {8, 8, 8}},
          Shape{"a 20^3 box", {20, 20, 20}}, Shape{"a 200^3 box", {200, 200, 200}}}) {
        FERROCU_TRY(race_boxes(bench, grids, shape));
    }
    return {};
}

} // namespace cli

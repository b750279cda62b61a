// The exchange of halos. It imports ferrocu, so include it after every other header.
#pragma once

#include "options.hpp"
#include "problem.hpp"

#include <cuda.h>

#include <algorithm>
#include <memory_resource>

#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>

namespace cu = ferrocu;

namespace heat {

/// A face of a block, one cell thick.
struct Face {
    cu::Placement in_block;
    cu::Dim3 extent;

    Face(const Block& block, std::size_t axis, std::size_t layer) {
        Point origin{1, 1, 1};
        Point size = block.size;
        origin[axis] = layer;
        size[axis] = 1;
        in_block = {{block.size[0] + 2, block.size[1] + 2, block.size[2] + 2},
                    {origin[0], origin[1], origin[2]}};
        extent = {size[0], size[1], size[2]};
    }

    [[nodiscard]] int cells() const { return static_cast<int>(extent.x * extent.y * extent.z); }
};

/// The usual way to do what `copy_box` does, for comparison.
template <class From, class To>
cu::Result<> copy_by_driver(const cu::Stream& stream, From& from, const cu::Placement& in_from,
                            To& to, const cu::Placement& in_to, const cu::Dim3& extent) {
    CUDA_MEMCPY3D copy{};
    if constexpr (cu::GpuMemory<From>) {
        copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
        copy.srcDevice = from.native();
        copy.dstMemoryType = CU_MEMORYTYPE_HOST;
        copy.dstHost = to.data();
    } else {
        copy.srcMemoryType = CU_MEMORYTYPE_HOST;
        copy.srcHost = from.data();
        copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
        copy.dstDevice = to.native();
    }
    copy.srcXInBytes = in_from.origin.x * sizeof(double);
    copy.srcY = in_from.origin.y;
    copy.srcZ = in_from.origin.z;
    copy.srcPitch = in_from.shape.x * sizeof(double);
    copy.srcHeight = in_from.shape.y;
    copy.dstXInBytes = in_to.origin.x * sizeof(double);
    copy.dstY = in_to.origin.y;
    copy.dstZ = in_to.origin.z;
    copy.dstPitch = in_to.shape.x * sizeof(double);
    copy.dstHeight = in_to.shape.y;
    copy.WidthInBytes = extent.x * sizeof(double);
    copy.Height = extent.y;
    copy.Depth = extent.z;
    const auto current = FERROCU_TRY(stream.context().enter());
    FERROCU_TRY(FERROCU_TRY(cu::driver::load())->memcpy_3d_async(&copy, stream.native()));
    // As `copy_box` is, it must be finished with the host's memory when it returns.
    return stream.synchronize();
}

class Exchange {
public:
    Exchange(const cu::Stream& stream, const Block& block, const Options& options)
        : stream_(stream), block_(block), by_driver_(options.driver_copies),
          pinned_(stream.context()),
          sent_(options.pinned ? &pinned_ : std::pmr::get_default_resource()),
          received_(sent_.get_allocator()) {}

    /// Fills the halo from the neighbours: along each axis, one shift down and one up.
    cu::Result<> run(cu::DeviceBuffer<double>& volume) {
        for (std::size_t axis = 0; axis < 3; ++axis) {
            const auto [below, above] = block_.neighbours[axis];
            const std::size_t last = block_.size[axis];
            FERROCU_TRY(shift(volume, {block_, axis, 1}, below, {block_, axis, last + 1}, above));
            FERROCU_TRY(shift(volume, {block_, axis, last}, above, {block_, axis, 0}, below));
        }
        return {};
    }

private:
    cu::Result<> shift(cu::DeviceBuffer<double>& volume, const Face& out, int to, const Face& in,
                       int from) {
        sent_.resize(std::max(sent_.size(), static_cast<std::size_t>(out.cells())));
        received_.resize(sent_.size());
        if (to != MPI_PROC_NULL) {
            FERROCU_TRY(move(volume, out.in_block, sent_, {out.extent}, out.extent));
        }
        MPI_Sendrecv(sent_.data(), out.cells(), MPI_DOUBLE, to, 0, received_.data(), in.cells(),
                     MPI_DOUBLE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (from != MPI_PROC_NULL) {
            FERROCU_TRY(move(received_, {in.extent}, volume, in.in_block, in.extent));
        }
        return {};
    }

    cu::Result<> move(auto& from, const cu::Placement& in_from, auto& to,
                      const cu::Placement& in_to, const cu::Dim3& extent) const {
        return by_driver_ ? copy_by_driver(stream_, from, in_from, to, in_to, extent)
                          : cu::copy_box(stream_, from, in_from, to, in_to, extent);
    }

    cu::Stream stream_;
    Block block_;
    bool by_driver_;
    cu::PinnedResource pinned_;
    std::pmr::vector<double> sent_;
    std::pmr::vector<double> received_;
};

} // namespace heat

#include <ferrocu/try.hpp>

import ferrocu.file.extents;
import ferrocu.file.header;

namespace ferrocu::detail {
namespace {

Result<> check_view(const TensorView& view) {
    const std::size_t needed = FERROCU_TRY(checked_size(view.info));
    if (const std::size_t bytes = TensorAccess::region(view).bytes; bytes != needed) {
        return fail(ErrorKind::invalid_argument, "save",
                    concat("the tensor ", quote(view.info.name), " has ", bytes, " bytes, but ",
                           format_shape(view.info.shape), " of ", ferrocu::name_of(view.info.type),
                           " needs ", needed));
    }
    return {};
}

} // namespace

Result<> save_tensors(const Stream& stream, TensorFormat format,
                      std::span<const TensorView> tensors, const std::string& path,
                      const Metadata& metadata, const std::function<Result<>()>& before_commit) {
    return on_path("save", path, [&]() -> Result<> {
        for (const TensorView& view : tensors) {
            FERROCU_TRY(check_view(view));
        }
        // The widest elements first, so that all are aligned for a reader that maps the file.
        std::vector<std::size_t> order(tensors.size());
        std::iota(order.begin(), order.end(), 0);
        std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
            return std::pair(bits_of(tensors[b].info.type), a) <
                   std::pair(bits_of(tensors[a].info.type), b);
        });
        const std::string header =
            FERROCU_TRY(format == TensorFormat::npy ? format_npy(tensors.front().info)
                                                    : format_safetensors(tensors, order, metadata));
        std::vector<Region> regions;
        regions.reserve(order.size());
        for (const std::size_t i : order) {
            regions.push_back(TensorAccess::region(tensors[i]));
        }
        return write_regions(stream, header, regions, path, before_commit);
    });
}

} // namespace ferrocu::detail

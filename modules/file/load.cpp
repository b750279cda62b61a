#include "gpu/shapes.hpp"

#include <ferrocu/try.hpp>

import ferrocu.trace;
import ferrocu.stream.detail;
import ferrocu.memory.raw;
import ferrocu.builtin;
import ferrocu.file.extents;
import ferrocu.file.model;

namespace ferrocu::detail {
namespace {

/// What the driver gives an allocation, and so what other libraries count on.
constexpr std::size_t tensor_alignment = 256;

/// Long enough to run at the link's speed, and a few seconds of a slow disk.
constexpr std::size_t progress_step = 256 * mib;

/// As much of a column-major array as is on the GPU beside its row-major copy.
constexpr std::size_t transposed_step = 16 * mib;

static_assert(most_tensor_axes <= gpu::most_axes);

/// A tensor to load, or some of its rows.
struct TensorPart {
    /// Among the model's tensors.
    std::size_t index;
    /// With the rows that are loaded.
    TensorInfo info;
    std::size_t first_row;
    /// From the start of its file's data, to its position in the buffer.
    Extent extent;
};

Result<TensorPart> part_of_tensor(const Model& model, std::size_t index, std::optional<Rows> rows) {
    const TensorInfo& whole = model.tensors[index];
    TensorPart part{index, whole, 0, {model.places[index].storage.offset, whole.size_bytes()}};
    if (!rows) {
        return part;
    }
    const auto refuse = [&](const auto&... cause) {
        return fail(ErrorKind::invalid_argument, "load",
                    concat(rows->count, " rows from row ", rows->first, " were asked of ",
                           quote(whole.name), ", ", cause...));
    };
    if (whole.shape.empty() || rows->first > whole.shape[0] ||
        rows->count > whole.shape[0] - rows->first) {
        return refuse("whose shape is ", format_shape(whole.shape));
    }
    part.info.shape[0] = 1;
    const std::size_t row_bits = part.info.size() * bits_of(whole.type);
    if (rows->first * row_bits % 8 != 0 || rows->count * row_bits % 8 != 0) {
        return refuse("where they are not whole bytes");
    }
    part.info.shape[0] = rows->count;
    part.first_row = rows->first;
    part.extent.offset += rows->first * row_bits / 8;
    part.extent.bytes = rows->count * row_bits / 8;
    return part;
}

/// One load. The buffer has the tensors in the order of their files, so each is read from start to
/// end, and straight to its place.
class Loader {
public:
    Loader(const Model& model, const Stream& stream, const LoadOptions& options) noexcept
        : model_(model), stream_(stream), options_(options) {}

    Result<> add(std::size_t index, std::optional<Rows> rows) {
        parts_.push_back(FERROCU_TRY(part_of_tensor(model_, index, rows)));
        return {};
    }

    Result<> allocate(std::source_location site) {
        FERROCU_TRY(refuse_file_capture(stream_));
        for (TensorPart& part : parts_) {
            if (part.extent.bytes != 0) {
                in_order_.push_back(&part);
            }
        }
        std::sort(in_order_.begin(), in_order_.end(), [&](const auto* a, const auto* b) {
            return std::pair(file_of(*a), a->extent.offset) <
                   std::pair(file_of(*b), b->extent.offset);
        });
        for (TensorPart* part : in_order_) {
            part->extent.position = round_up(total_, tensor_alignment);
            total_ = FERROCU_TRY(size_in_bytes(part->extent.position + part->extent.bytes, 1));
            payload_ += part->extent.bytes;
        }
        buffer_ = FERROCU_TRY(new_buffer(total_, site)).into_shared();
        return {};
    }

    Result<> read() {
        for (auto first = in_order_.begin(), end = first; first != in_order_.end(); first = end) {
            const std::size_t number = file_of(**first);
            end = std::find_if(first, in_order_.end(),
                               [&](const TensorPart* part) { return file_of(*part) != number; });
            const ModelFile& file = model_.files[number];
            FERROCU_TRY(on_path("load", file.path, [&] { return read_file(file, {first, end}); }));
        }
        return {};
    }

    Result<Tensors> finish() {
        std::vector<Tensor> tensors;
        tensors.reserve(parts_.size());
        for (TensorPart& part : parts_) {
            const auto bytes = FERROCU_TRY(buffer_->slice(part.extent.position, part.extent.bytes));
            tensors.push_back(TensorAccess::make(std::move(part.info), bytes, buffer_));
        }
        return TensorAccess::make(std::move(tensors));
    }

private:
    using Bytes = DeviceBuffer<std::byte>;

    [[nodiscard]] std::size_t file_of(const TensorPart& part) const noexcept {
        return model_.places[part.index].file;
    }

    [[nodiscard]] Result<Bytes> new_buffer(std::size_t bytes, std::source_location site) const {
        return options_.allocator ? Bytes::allocate(stream_, *options_.allocator, bytes, site)
                                  : Bytes::allocate(stream_, bytes, site);
    }

    void report(std::size_t done) const {
        if (options_.on_progress) {
            // In the tensors' own bytes, without the gaps.
            const double share = static_cast<double>(done) / static_cast<double>(total_);
            options_.on_progress(
                done == total_ ? payload_
                               : static_cast<std::size_t>(share * static_cast<double>(payload_)),
                payload_);
        }
    }

    Result<> read_file(const ModelFile& file, std::span<TensorPart* const> parts) {
        const auto input =
            file.input ? file.input : FERROCU_TRY(Input::open(file.path, Input::Kinds::files_only));
        FERROCU_TRY(input->check_is(file.version));
        // Only a .npy file is stored in any other way, and that has one tensor.
        const Storage& storage = model_.places[parts.front()->index].storage;
        FERROCU_TRY(storage.is_column_major ? read_columns(*input, file.data_start, storage, parts)
                                            : read_rows(*input, file.data_start, storage, parts));
        return input->check_is(file.version);
    }

    Result<> read_rows(const Input& input, std::uint64_t start, const Storage& storage,
                       std::span<TensorPart* const> parts) {
        std::vector<Extent> extents;
        extents.reserve(parts.size());
        for (const TensorPart* part : parts) {
            extents.emplace_back(part->extent).offset += start;
        }
        const std::size_t end = extents.back().position + extents.back().bytes;
        const auto reader =
            FERROCU_TRY(ExtentReader::create(input, std::move(extents), storage.swapped_word));
        const std::size_t step = options_.on_progress ? progress_step : largest_size;
        for (std::size_t at = parts.front()->extent.position; at < end; at += step) {
            const std::size_t bytes = std::min(step, end - at);
            FERROCU_TRY(reader.read(stream_, at, region_of(*buffer_).part(at, bytes)));
            report(at + bytes);
        }
        return {};
    }

    /// Every row has elements all over the file, so all of it is read, and a kernel picks them out.
    Result<> read_columns(const Input& input, std::uint64_t start, const Storage& storage,
                          std::span<TensorPart* const> parts) {
        const TensorInfo& whole = model_.tensors[parts.front()->index];
        const std::size_t size = whole.size_bytes();
        const auto reader =
            FERROCU_TRY(ExtentReader::create(input, {{start, size, 0}}, storage.swapped_word));
        Bytes scratch = FERROCU_TRY(
            new_buffer(std::min(size, transposed_step), std::source_location::current()));
        for (std::size_t at = 0; at < size; at += transposed_step) {
            const Region read = region_of(scratch).part(0, std::min(transposed_step, size - at));
            FERROCU_TRY(reader.read(stream_, at, read));
            for (const TensorPart* part : parts) {
                FERROCU_TRY(transpose(whole, at, read, *part));
            }
            if (const std::size_t done = at + read.bytes; done == size) {
                report(total_);
            } else if (done % progress_step == 0) {
                report(total_ / (size / transposed_step + 1) * (done / transposed_step));
            }
        }
        return {};
    }

    /// `from` has the array's bytes from `offset` on.
    Result<> transpose(const TensorInfo& whole, std::size_t offset, const Region& from,
                       const TensorPart& part) {
        const unsigned element_size = bits_of(whole.type) / 8;
        const Region to = region_of(*buffer_).part(part.extent.position, part.extent.bytes);
        gpu::Transposition job{from.address,
                               offset / element_size,
                               from.bytes / element_size,
                               to.address,
                               part.first_row,
                               part.info.shape[0],
                               element_size,
                               static_cast<unsigned>(whole.shape.size()),
                               {}};
        std::copy_n(whole.shape.begin(), whole.shape.size(), job.shape);
        const std::array regions{from.as_source(), to};
        return submit(target_of(stream_), regions, [&](Operation& operation) -> Result<> {
            FERROCU_TRY(check_kernel_access(operation.root, regions));
            return launch_copy(operation, job);
        });
    }

    const Model& model_;
    const Stream& stream_;
    const LoadOptions& options_;
    std::vector<TensorPart> parts_;
    /// Those that have bytes, by their positions.
    std::vector<TensorPart*> in_order_;
    /// The buffer's bytes, and those of them that are in tensors.
    std::size_t total_ = 0;
    std::size_t payload_ = 0;
    std::shared_ptr<Bytes> buffer_;
};

Result<Tensors> load_parts(const Model& model, const Stream& stream, const LoadOptions& options,
                           std::source_location site, FunctionRef<Result<>(Loader&)> add_all) {
    const LibraryRange range("load tensors");
    Loader loader(model, stream, options);
    Tensors tensors;
    FERROCU_TRY(on_path("load", model.path, [&]() -> Result<> {
        FERROCU_TRY(add_all(loader));
        return loader.allocate(site);
    }));
    FERROCU_TRY(loader.read());
    FERROCU_TRY(on_path("load", model.path, [&]() -> Result<> {
        tensors = FERROCU_TRY(loader.finish());
        return {};
    }));
    return tensors;
}

} // namespace

Result<std::size_t> index_in(const TensorFile& file, std::string_view name) {
    return file.model_->find(name);
}

} // namespace ferrocu::detail

namespace ferrocu {

Result<TensorFile> TensorFile::open(const std::string& path) {
    const auto model = std::make_shared<detail::Model>();
    FERROCU_TRY(detail::catch_as_error("open " + detail::quote_path(path),
                                       [&] { return detail::open_model(path, *model); }));
    return TensorFile(model);
}

const std::vector<TensorInfo>& TensorFile::tensors() const noexcept {
    return model_->tensors;
}

const Metadata& TensorFile::metadata() const noexcept {
    return model_->metadata;
}

Result<TensorInfo> TensorFile::find(std::string_view name) const {
    return model_->tensors[FERROCU_TRY(model_->find(name))];
}

Result<Tensors> TensorFile::load(const Stream& stream, const std::vector<TensorRequest>& requests,
                                 const LoadOptions& options, Site site) const {
    return detail::load_parts(
        *model_, stream, options, site, [&](detail::Loader& loader) -> Result<> {
            for (const TensorRequest& request : requests) {
                FERROCU_TRY(loader.add(FERROCU_TRY(model_->find(request.name)), request.rows));
            }
            return {};
        });
}

Result<Tensors> TensorFile::load_all(const Stream& stream, const LoadOptions& options,
                                     Site site) const {
    return detail::load_parts(*model_, stream, options, site,
                              [&](detail::Loader& loader) -> Result<> {
                                  for (std::size_t i = 0; i < model_->tensors.size(); ++i) {
                                      FERROCU_TRY(loader.add(i, std::nullopt));
                                  }
                                  return {};
                              });
}

Result<Tensors> load_tensors(const Stream& stream, const std::string& path,
                             const LoadOptions& options, std::source_location site) {
    return FERROCU_TRY(TensorFile::open(path)).load_all(stream, options, site);
}

} // namespace ferrocu

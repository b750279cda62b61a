/// Writing tensors.
export module ferrocu.file:save;

import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;
import :tensor;

extern "C++" {
export namespace ferrocu::detail {

enum class TensorFormat { safetensors, npy };

/// A .npy file is given one tensor. `before_commit`, if any, is called when all is written and the
/// old file is still there.
[[nodiscard]] Result<> save_tensors(const Stream& stream, TensorFormat format,
                                    std::span<const TensorView> tensors, const std::string& path,
                                    const Metadata& metadata = {},
                                    const std::function<Result<>()>& before_commit = {});

} // namespace ferrocu::detail

export namespace ferrocu {

/// Writes tensors as they are after the stream's work, by the rules of `write_file`.
///
/// Errors: also `invalid_argument` if a shape does not fit its memory, a name or a key is repeated
/// or is not UTF-8, or the format lacks a type.
///
///     FERROCU_TRY(ferrocu::save_safetensors(stream, {{"w", weights, {rows, 64}}, {"b", bias}},
///     path));
[[nodiscard]] inline Result<> save_safetensors(const Stream& stream,
                                               const std::vector<TensorView>& tensors,
                                               const std::string& path,
                                               const Metadata& metadata = {}) {
    return detail::save_tensors(stream, detail::TensorFormat::safetensors, tensors, path, metadata);
}

/// The same for all that a load gave. It is a template so that a braced list never matches it.
template <std::same_as<Tensors> Loaded>
[[nodiscard]] Result<> save_safetensors(const Stream& stream, const Loaded& tensors,
                                        const std::string& path, const Metadata& metadata = {}) {
    return ferrocu::save_safetensors(stream, tensors.views(), path, metadata);
}

/// The same for one tensor, whose name is not kept.
[[nodiscard]] inline Result<> save_npy(const Stream& stream, const TensorView& tensor,
                                       const std::string& path) {
    return detail::save_tensors(stream, detail::TensorFormat::npy, {&tensor, 1}, path);
}

} // namespace ferrocu
} // extern "C++"

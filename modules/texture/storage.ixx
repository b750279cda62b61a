module;

#include <ferrocu/try.hpp>

#include <cuda.h>

/// CUDA's arrays, whose layout is the texture units' own.
export module ferrocu.texture:storage;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;
import ferrocu.kernel;
import :texel;

extern "C++" {
export namespace ferrocu::detail {

struct TextureAccess;
struct TrackedObject;

/// A `TextureArray` without its type.
struct TexelStorage {
    Context context;
    CUarray handle;
    TexelFormat format;
    Dim3 extent;
    std::shared_ptr<const TrackedObject> tracked;
};

[[nodiscard]] Result<TexelStorage> create_texel_storage(const Context& context, TexelFormat format,
                                                        const Dim3& extent, unsigned axes);

[[nodiscard]] Result<> copy_texels(const Stream& stream, const TexelStorage& array,
                                   const Region& memory, bool is_to_array);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Texels along one, two or three axes, laid out for textures, and uninitialised when made. Copies
/// share them. It can be dropped at any time, and its textures keep it.
template <Texel T>
class TextureArray {
public:
    /// Errors: `invalid_argument` for a side of 0 or beyond the GPU's limit; `out_of_memory`.
    [[nodiscard]] static Result<TextureArray> allocate(const Context& context, std::size_t width) {
        return with_axes(context, width, 1);
    }

    [[nodiscard]] static Result<TextureArray> allocate(const Context& context, std::size_t width,
                                                       std::size_t height) {
        return with_axes(context, {width, height}, 2);
    }

    [[nodiscard]] static Result<TextureArray> allocate(const Context& context, std::size_t width,
                                                       std::size_t height, std::size_t depth) {
        return with_axes(context, {width, height, depth}, 3);
    }

    TextureArray(const TextureArray&) = default;
    TextureArray& operator=(const TextureArray&) = default;
    ~TextureArray() = default;

    [[nodiscard]] CUarray native() const noexcept { return storage_.handle; }
    [[nodiscard]] const Context& context() const noexcept { return storage_.context; }
    [[nodiscard]] const Dim3& extent() const noexcept { return storage_.extent; }
    [[nodiscard]] std::size_t size() const noexcept { return extent().x * extent().y * extent().z; }

private:
    friend struct detail::TextureAccess;

    explicit TextureArray(detail::TexelStorage storage) noexcept : storage_(std::move(storage)) {}

    static Result<TextureArray> with_axes(const Context& context, const Dim3& extent,
                                          unsigned axes) {
        return TextureArray(FERROCU_TRY(
            detail::create_texel_storage(context, detail::texel_format<T>(), extent, axes)));
    }

    detail::TexelStorage storage_;
};

} // namespace ferrocu

export namespace ferrocu::detail {

struct TextureAccess {
    template <class T>
    [[nodiscard]] static const TexelStorage& storage(const TextureArray<T>& array) noexcept {
        return array.storage_;
    }
};

} // namespace ferrocu::detail

export namespace ferrocu {

/// Copies all of an array's texels, x fastest, as `copy` does any other memory.
template <Memory From, class T>
    requires std::same_as<detail::ValueOf<From>, T>
[[nodiscard]] Result<> copy(const Stream& stream, From&& from, const TextureArray<T>& to) {
    return detail::copy_texels(stream, detail::TextureAccess::storage(to), detail::region_of(from),
                               true);
}

template <class T, detail::Writable To>
    requires std::same_as<detail::ValueOf<To>, T>
[[nodiscard]] Result<> copy(const Stream& stream, const TextureArray<T>& from, To&& to) {
    return detail::copy_texels(stream, detail::TextureAccess::storage(from), detail::region_of(to),
                               false);
}

} // namespace ferrocu
} // extern "C++"

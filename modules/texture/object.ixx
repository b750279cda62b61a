module;

#include <cuda.h>

export module ferrocu.texture:object;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.memory;
import ferrocu.kernel;
import :texel;
import :storage;

extern "C++" {
export namespace ferrocu {

enum class TextureFilter : std::uint8_t { nearest, linear };

/// What lies beyond the edges. `wrap` and `mirror` need normalized coordinates.
enum class TextureEdge : std::uint8_t { clamp, wrap, mirror, zero };

struct TextureOptions {
    /// `linear` needs values that are read as floats.
    TextureFilter filter = TextureFilter::nearest;
    TextureEdge edge = TextureEdge::clamp;
    /// Each axis runs from 0 to 1.
    bool normalized_coordinates = false;
    /// Integers of 8 or 16 bits are read as floats from 0, or -1, to 1.
    bool normalized_values = false;
};

/// Rows in linear memory. All three count texels.
struct Pitched {
    std::size_t width = 0;
    std::size_t height = 0;
    /// From one row to the next: a multiple of 32 bytes. 0 means the width.
    std::size_t pitch = 0;
};

/// A kernel's argument for a `cudaTextureObject_t`, by which the launch reads the memory. Copies
/// share it, and it can be dropped at any time. One over a buffer expires as a span does.
///
/// Each factory fails with `invalid_argument` for options that the memory cannot have, a size
/// beyond the GPU's limit, or a slice that does not start at a multiple of 512 bytes.
class Texture : public Tracked<CUtexObject, 2> {
public:
    /// For `tex1Dfetch`. Of the options it takes only `normalized_values`.
    template <GpuMemory M>
        requires Texel<detail::ValueOf<M>>
    [[nodiscard]] static Result<Texture> over(M&& memory, TextureOptions options = {}) {
        return over_memory(detail::region_of(memory), detail::texel_format<detail::ValueOf<M>>(),
                           nullptr, options);
    }

    /// For `tex2D`.
    template <GpuMemory M>
        requires Texel<detail::ValueOf<M>>
    [[nodiscard]] static Result<Texture> over_rows(M&& memory, Pitched rows,
                                                   TextureOptions options = {}) {
        return over_memory(detail::region_of(memory), detail::texel_format<detail::ValueOf<M>>(),
                           &rows, options);
    }

    /// For `tex1D`, `tex2D` or `tex3D`, by the array's axes.
    template <class T>
    [[nodiscard]] static Result<Texture> over(const TextureArray<T>& array,
                                              TextureOptions options = {}) {
        return over_array(detail::TextureAccess::storage(array), options);
    }

    Texture(const Texture&) = default;
    Texture& operator=(const Texture&) = default;
    ~Texture() = default;

    [[nodiscard]] CUtexObject native() const noexcept { return value(); }

private:
    Texture(CUtexObject handle, const detail::Region& memory,
            const std::shared_ptr<const detail::TrackedObject>& object);

    [[nodiscard]] static Result<Texture> over_memory(const detail::Region& memory,
                                                     detail::TexelFormat format,
                                                     const Pitched* rows,
                                                     const TextureOptions& options);
    [[nodiscard]] static Result<Texture> over_array(const detail::TexelStorage& array,
                                                    const TextureOptions& options);

    std::shared_ptr<const detail::TrackedObject> object_;
};

} // namespace ferrocu
} // extern "C++"

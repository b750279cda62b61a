/// Device code as bytes. The driver takes no length, so an image is measured before it goes there.
export module ferrocu.kernel.image;

export import ferrocu.memory.impl;

extern "C++" {
export namespace ferrocu::detail {

/// Bytes that are aligned for the driver, with a NUL after them.
class Image {
public:
    [[nodiscard]] static Result<Image> allocate(std::size_t size);
    [[nodiscard]] static Result<Image> read(const std::string& path);

    [[nodiscard]] char* data() const noexcept { return data_.get(); }
    [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
        return std::as_bytes(std::span(data(), size_));
    }
    [[nodiscard]] std::string_view text() const noexcept { return {data(), size_}; }

private:
    std::unique_ptr<char[]> data_;
    std::size_t size_ = 0;
};

enum class ImageFormat { ptx, cubin, fatbin, tile_ir };

/// What the bytes are. Errors: `compilation` unless all the parts that they list are within them.
[[nodiscard]] Result<ImageFormat> inspect_image(std::span<const std::byte> bytes);

/// Whether it starts as a cubin, a fatbin or Tile IR does.
[[nodiscard]] bool is_binary_image(std::string_view bytes) noexcept;

/// Its PTX or its cubin for the newest architecture. No value if it has none, or none that can be
/// unpacked.
[[nodiscard]] std::optional<std::string> newest_in_fatbin(std::span<const std::byte> bytes,
                                                          ImageFormat format);

} // namespace ferrocu::detail
} // extern "C++"

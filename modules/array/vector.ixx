module;

#include <ferrocu/try.hpp>

/// Arrays that grow.
export module ferrocu.array:vector;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" {
export namespace ferrocu {

struct VectorOptions {
    /// When a vector must grow, its capacity is multiplied by this if there is room. At least 1.
    double growth = 1.5;
    /// Where all its memory comes from. With an allocator, growing always moves the elements.
    std::optional<Allocator> allocator{};
};

/// What becomes of the elements when a vector is resized.
enum class Contents {
    keep,
    /// They are left undefined, which saves a copy.
    drop,
};

} // namespace ferrocu

export namespace ferrocu::detail {

/// How one vector gets its memory. Sizes are bytes, and a call that fails leaves the block's
/// address and contents as they were.
struct Growth {
    enum class Fit { exact, with_headroom };

    [[nodiscard]] static Result<Growth> create(const Stream& stream, MemoryKind kind,
                                               const VectorOptions& options,
                                               const std::source_location& site);

    /// Makes room for `bytes`, keeping the first `kept`.
    [[nodiscard]] Result<> reserve(Block*& block, std::size_t kept, std::size_t bytes,
                                   Fit fit) const;

    /// Puts `added`, which may lie in the block, after the first `kept` bytes.
    [[nodiscard]] Result<> append(Block*& block, std::size_t kept, const Region& added) const;

    [[nodiscard]] Result<> shrink(Block*& block, std::size_t kept) const;

    Stream stream;
    Allocator allocator;
    double factor;
    bool may_map;
    std::source_location site;
    bool is_unordered = false;
};

} // namespace ferrocu::detail

export namespace ferrocu {

/// A buffer that can change its size. It is used, and can be dropped, like a `Buffer`.
///
/// From 16 MiB up, a device vector grows in place by mapping more memory: nothing is copied,
/// nothing waits, and its spans stay valid. Any other growth past the capacity moves the elements,
/// after the library's queued operations on them, and its spans and graphs expire.
///
/// A device vector changes in the order of the stream that it was made with. A pinned or managed
/// one has finished changing when the call returns.
///
/// A call that fails leaves the size and the elements as they were. Errors: as for `Buffer`;
/// `capture` if elements would have to move while the stream is being captured.
///
///     auto hits = FERROCU_TRY(ferrocu::DeviceVector<int>::allocate(stream));
///     FERROCU_TRY(hits.append(batch));
template <Element T, MemoryKind Kind>
class Vector : public detail::Holder<T, Kind> {
    static_assert(!std::is_const_v<T>, "a vector's elements are not const; its span's can be");
    static_assert(alignof(T) <= 256, "vectors are aligned to 256 bytes");
    using Site = std::source_location;
    using Fit = detail::Growth::Fit;

public:
    /// A vector of `count` uninitialised elements.
    [[nodiscard]] static Result<Vector> allocate(const Stream& stream, std::size_t count = 0,
                                                 const VectorOptions& options = {},
                                                 Site site = Site::current()) {
        Vector vector = FERROCU_TRY(with_capacity(stream, count, options, site));
        vector.size_ = count;
        return vector;
    }

    /// An empty vector with room for `count` elements.
    [[nodiscard]] static Result<Vector> with_capacity(const Stream& stream, std::size_t count,
                                                      const VectorOptions& options = {},
                                                      Site site = Site::current()) {
        Vector vector(FERROCU_TRY(detail::Growth::create(stream, Kind, options, site)));
        FERROCU_TRY(vector.reserve(count));
        return vector;
    }

    [[nodiscard]] const Stream& stream() const noexcept { return growth_.stream; }

    /// How many elements it can hold without more memory.
    [[nodiscard]] std::size_t capacity() const noexcept {
        return this->block_ != nullptr ? detail::header_of(this->block_).size / sizeof(T) : 0;
    }

    /// Makes room for `count` elements in all. The growth factor does not apply.
    [[nodiscard]] Result<> reserve(std::size_t count) {
        return growth_.reserve(this->block_, this->size_bytes(),
                               FERROCU_TRY(detail::size_in_bytes(count, sizeof(T))), Fit::exact);
    }

    /// Sets the size. New elements are uninitialised, and the capacity never falls.
    [[nodiscard]] Result<> resize(std::size_t count, Contents contents = Contents::keep) {
        FERROCU_TRY(growth_.reserve(
            this->block_, contents == Contents::keep ? this->size_bytes() : 0,
            FERROCU_TRY(detail::size_in_bytes(count, sizeof(T))), Fit::with_headroom));
        this->size_ = count;
        return {};
    }

    /// Copies elements to the end, from any memory, this vector's included.
    template <Memory From>
        requires std::same_as<detail::ValueOf<From>, T>
    [[nodiscard]] Result<> append(From&& from) {
        const detail::Region added = detail::region_of(from);
        FERROCU_TRY(growth_.append(this->block_, this->size_bytes(), added));
        this->size_ += added.bytes / sizeof(T);
        return {};
    }

    /// Appends one element. For a device vector that is a whole copy, so append many at once.
    [[nodiscard]] Result<> push_back(const T& value) {
        return append(std::span<const T>(&value, 1));
    }

    /// As for a buffer. It also holds for the memory that the elements move to.
    void set_ordered(bool is_ordered) noexcept {
        growth_.is_unordered = !is_ordered;
        detail::Holder<T, Kind>::set_ordered(is_ordered);
    }

    /// Sets the size to 0, and keeps the memory.
    void clear() noexcept { this->size_ = 0; }

    /// Gives back spare memory. If it gives any, spans expire; it may wait for the stream.
    [[nodiscard]] Result<> shrink_to_fit() {
        return growth_.shrink(this->block_, this->size_bytes());
    }

private:
    explicit Vector(detail::Growth growth) noexcept : growth_(std::move(growth)) {}

    detail::Growth growth_;
};

template <Element T>
using DeviceVector = Vector<T, MemoryKind::device>;
template <Element T>
using PinnedVector = Vector<T, MemoryKind::pinned>;
template <Element T>
using ManagedVector = Vector<T, MemoryKind::managed>;

} // namespace ferrocu
} // extern "C++"

module;

#include <ferrocu/try.hpp>

/// Moving a whole array to the GPU, and back.
export module ferrocu.array:host;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;
import ferrocu.transfer;

extern "C++" {
export namespace ferrocu::detail {

struct ArrayAccess;

/// From this size, an array is in huge pages of its own. Below it, `malloc` often has memory that
/// is already there, which beats any fresh page.
inline constexpr std::size_t least_paged = std::size_t{4} << 20U;

/// Uninitialised pageable memory. Several threads fault in the pages, if that is asked for.
[[nodiscard]] Result<std::shared_ptr<void>>
allocate_on_host(std::size_t bytes, std::size_t alignment, bool populates = true);

/// Fails if the region cannot pass through the host now, before any memory is taken for that.
[[nodiscard]] Result<> check_host_access(const Stream& stream, const Region& region,
                                         const char* action);

/// Downloads into a container of `size` elements, which `resize` resizes and gives the data of.
[[nodiscard]] Result<> download_resizing(const Stream& stream, const Region& from,
                                         std::size_t element_size, std::size_t size,
                                         const std::function<void*(std::size_t)>& resize);

} // namespace ferrocu::detail

export namespace ferrocu {

/// An owned array in ordinary host memory, and a host range. Unlike a `std::vector` it is not
/// zeroed when it is made, which would take longer than downloading into it.
template <Element T>
class HostArray {
    static_assert(!std::is_const_v<T>, "an array's elements are not const");
    static_assert(alignof(T) <= 4096, "arrays are aligned to a page at most");

public:
    using value_type = T;

    /// An empty array.
    HostArray() = default;
    HostArray(HostArray&& other) noexcept
        : bytes_(std::move(other.bytes_)), size_(std::exchange(other.size_, 0)) {}

    HostArray& operator=(HostArray&& other) noexcept {
        HostArray taken(std::move(other));
        std::swap(bytes_, taken.bytes_);
        std::swap(size_, taken.size_);
        return *this;
    }

    ~HostArray() = default;

    /// Uninitialised elements. Errors: `out_of_memory`; `invalid_argument` if the size overflows.
    [[nodiscard]] static Result<HostArray> allocate(std::size_t count) { return make(count, true); }

    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

    [[nodiscard]] T* data() noexcept { return static_cast<T*>(bytes_.get()); }
    [[nodiscard]] T* begin() noexcept { return data(); }
    [[nodiscard]] T* end() noexcept { return data() + size_; }
    [[nodiscard]] T& operator[](std::size_t i) noexcept { return data()[i]; }

    [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(bytes_.get()); }
    [[nodiscard]] const T* begin() const noexcept { return data(); }
    [[nodiscard]] const T* end() const noexcept { return data() + size_; }
    [[nodiscard]] const T& operator[](std::size_t i) const noexcept { return data()[i]; }

private:
    friend struct detail::ArrayAccess;

    static Result<HostArray> make(std::size_t count, bool populates) {
        const std::size_t bytes = FERROCU_TRY(detail::size_in_bytes(count, sizeof(T)));
        HostArray array;
        array.bytes_ = FERROCU_TRY(detail::allocate_on_host(bytes, alignof(T), populates));
        array.size_ = count;
        return array;
    }

    std::shared_ptr<void> bytes_;
    std::size_t size_ = 0;
};

} // namespace ferrocu

export namespace ferrocu::detail {

struct ArrayAccess {
    template <class T>
    [[nodiscard]] static Result<HostArray<T>> untouched(std::size_t count) {
        return HostArray<T>::make(count, false);
    }
};

} // namespace ferrocu::detail

export namespace ferrocu {

/// A new device buffer with a copy of any memory, in stream order. Errors: those of
/// `DeviceBuffer::allocate` and of `copy`.
///
///     auto data = FERROCU_TRY(ferrocu::upload(stream, values));
template <Memory From>
[[nodiscard]] Result<DeviceBuffer<detail::ValueOf<From>>>
upload(const Stream& stream, From&& from,
       std::source_location site = std::source_location::current()) {
    auto buffer = FERROCU_TRY(
        DeviceBuffer<detail::ValueOf<From>>::allocate(stream, detail::span_of(from).size(), site));
    FERROCU_TRY(ferrocu::copy(stream, from, buffer));
    return buffer;
}

/// A new host array with what the memory holds after the stream's work, for which it waits.
/// Errors: `out_of_memory` on the host, and those of `copy`.
template <GpuMemory From>
[[nodiscard]] Result<HostArray<detail::ValueOf<From>>> download(const Stream& stream, From&& from) {
    FERROCU_TRY(detail::check_host_access(stream, detail::region_of(from), "download"));
    auto array = FERROCU_TRY(HostArray<detail::ValueOf<From>>::allocate(from.span().size()));
    FERROCU_TRY(ferrocu::copy(stream, from, array));
    return array;
}

/// The same, into a `std::vector`, a string or another container, which is resized to fit. After
/// a failure it has its old size.
template <GpuMemory From, HostRange Container>
    requires detail::Copyable<From, Container> && requires(Container& to) { to.resize(to.size()); }
[[nodiscard]] Result<> download(const Stream& stream, From&& from, Container& to) {
    return detail::download_resizing(stream, detail::region_of(from), sizeof(detail::ValueOf<From>),
                                     to.size(), [&](std::size_t count) -> void* {
                                         to.resize(count);
                                         return detail::span_of(to).data();
                                     });
}

/// Takes a container, and gives a new device buffer into which its upload is queued. It returns at
/// once. Errors: those of `upload`, after which the container is still yours.
///
///     auto data = FERROCU_TRY(ferrocu::upload_async(stream, std::move(values)));
template <OwningRange From>
[[nodiscard]] Result<DeviceBuffer<detail::ValueOf<From>>>
upload_async(const Stream& stream, From&& from,
             std::source_location site = std::source_location::current()) {
    auto buffer = FERROCU_TRY(
        DeviceBuffer<detail::ValueOf<From>>::allocate(stream, detail::span_of(from).size(), site));
    FERROCU_TRY(ferrocu::copy_async(stream, std::forward<From>(from), buffer));
    return buffer;
}

/// The same from shared memory, which must not change until the stream has passed the upload.
template <class T>
[[nodiscard]] Result<DeviceBuffer<T>>
upload_async(const Stream& stream, const SharedSpan<T>& from,
             std::source_location site = std::source_location::current()) {
    auto buffer = FERROCU_TRY(DeviceBuffer<T>::allocate(stream, from.size(), site));
    FERROCU_TRY(ferrocu::copy_async(stream, from, buffer));
    return buffer;
}

template <class C>
    requires detail::HasOwnElements<std::remove_const_t<C>>
[[nodiscard]] Result<DeviceBuffer<detail::ValueOf<C>>>
upload_async(const Stream& stream, std::shared_ptr<C> from,
             std::source_location site = std::source_location::current()) {
    return ferrocu::upload_async(stream, SharedSpan<detail::ValueOf<C>>(std::move(from)), site);
}

/// Queues a download of device or managed memory into a new array, which `get` gives. It returns at
/// once. Errors: those of `download`.
template <detail::OnGpu From>
[[nodiscard]] Result<PendingCopy<HostArray<detail::ValueOf<From>>>>
download_async(const Stream& stream, From&& from) {
    auto array =
        FERROCU_TRY(detail::ArrayAccess::untouched<detail::ValueOf<From>>(from.span().size()));
    const detail::QueueOptions options{true, array.size_bytes() >= detail::least_paged};
    return detail::PendingAccess::queue(stream, array, detail::region_of(from), false, options);
}

} // namespace ferrocu
} // extern "C++"

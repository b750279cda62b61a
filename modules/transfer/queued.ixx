module;

#include <ferrocu/try.hpp>

/// Copies of ordinary host memory that do not make the caller wait.
export module ferrocu.transfer:queued;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;
import :copy;

extern "C++" {
export namespace ferrocu::detail {

struct QueuedCopy;
struct PendingAccess;

/// What keeps a queued copy's host memory alive.
struct HostOwner {
    virtual ~HostOwner() = default;
};

struct QueueOptions {
    /// Nothing else touches the host memory until the copy is done, so the stream need not wait for
    /// a download's last bytes, nor an upload for the stream.
    bool is_exclusive = true;
    /// The destination's pages are not in memory yet.
    bool is_untouched = false;
};

[[nodiscard]] Result<std::shared_ptr<QueuedCopy>> queue_bytes(const Stream& stream,
                                                              const Region& from, const Region& to,
                                                              std::size_t element_size,
                                                              QueueOptions options);

/// Whether the copy was done within the limit, if any. Errors: `expired` if it is null.
[[nodiscard]] Result<bool> wait_for_copy(QueuedCopy* copy, std::optional<Seconds> limit);

/// Whether it has finished with the host memory, successfully or not.
[[nodiscard]] bool is_over(const QueuedCopy* copy) noexcept;

/// Destroys the owner now if the copy is over, and otherwise when it is.
void abandon(QueuedCopy* copy, std::unique_ptr<HostOwner> owner) noexcept;

/// Its allocator refers to something else, which could end before a dropped copy does.
template <class C>
concept HasStatefulAllocator = !std::is_empty_v<typename C::allocator_type>;

/// A view's elements stay writable when it is const; a container's do not.
template <class C>
concept HasOwnElements = HostRange<C> && !std::is_const_v<RangeElement<C>> &&
                         std::is_const_v<RangeElement<const C>> && !HasStatefulAllocator<C>;

/// Device or managed memory.
template <class M>
concept OnGpu = GpuMemory<M> && decltype(std::declval<M&>().span())::kind != MemoryKind::pinned;

} // namespace ferrocu::detail

export namespace ferrocu {

/// A host range that owns its elements, and can be moved: a `std::vector`, a `HostArray`, a string.
/// A view is none, and nor is a reference, so a named container is passed with `std::move`.
template <class C>
concept OwningRange =
    !std::is_reference_v<C> && detail::HasOwnElements<C> && !std::is_trivially_destructible_v<C>;

/// Elements of host memory that do not change, with a share in whatever owns them. Copies share it.
template <Element T>
class SharedSpan {
    static_assert(!std::is_const_v<T>, "a shared span's elements are const already");

public:
    SharedSpan() = default;

    /// All of a container. A null pointer gives an empty span.
    template <class C>
        requires detail::HasOwnElements<std::remove_const_t<C>> &&
                     std::same_as<detail::ValueOf<C>, T>
    SharedSpan(std::shared_ptr<C> container) noexcept
        : elements_(container ? std::span<const T>(*container) : std::span<const T>()),
          owner_(std::move(container)) {}

    /// Safety: the elements must last as long as `owner` does, as a mapped file's do.
    SharedSpan(std::shared_ptr<const void> owner, std::span<const T> elements) noexcept
        : elements_(elements), owner_(std::move(owner)) {}

    // A move copies, so that no span is left with elements and no owner.
    SharedSpan(const SharedSpan&) = default;
    SharedSpan& operator=(const SharedSpan&) = default;
    ~SharedSpan() = default;

    [[nodiscard]] std::size_t size() const noexcept { return elements_.size(); }
    [[nodiscard]] bool empty() const noexcept { return elements_.empty(); }
    [[nodiscard]] const T* data() const noexcept { return elements_.data(); }
    [[nodiscard]] const T* begin() const noexcept { return data(); }
    [[nodiscard]] const T* end() const noexcept { return data() + size(); }

    /// `count` elements from `offset`. Errors: `invalid_argument` if they are not all there.
    [[nodiscard]] Result<SharedSpan> slice(std::size_t offset, std::size_t count) const {
        if (offset > size() || count > size() - offset) {
            return fail(detail::slice_error(offset, count, size()));
        }
        return SharedSpan(owner_, elements_.subspan(offset, count));
    }

private:
    std::span<const T> elements_;
    std::shared_ptr<const void> owner_;
};

/// A copy that is under way, and the host memory that it uses. It can be dropped at any time: the
/// copy goes on, and the memory is then destroyed on a thread of the library's.
template <class Host>
class PendingCopy {
public:
    /// An empty one, like one that was moved from or has given its memory back. Using it fails with
    /// `expired`.
    PendingCopy() = default;
    PendingCopy(PendingCopy&& other) noexcept = default;

    PendingCopy& operator=(PendingCopy&& other) noexcept {
        PendingCopy taken(std::move(other));
        std::swap(copy_, taken.copy_);
        std::swap(held_, taken.held_);
        return *this;
    }

    ~PendingCopy() { detail::abandon(copy_.get(), std::move(held_)); }

    /// Whether the data has landed. Errors: those of `wait`.
    [[nodiscard]] Result<bool> is_done() const { return wait_for(Seconds(0)); }

    /// Waits until it has. Errors: the copy's, such as `device_fault`; a bad index in the `gather`
    /// or `scatter` that made a download's source; `not_permitted` in a host callback.
    [[nodiscard]] Result<> wait() const {
        FERROCU_TRY(detail::wait_for_copy(copy_.get(), std::nullopt));
        return {};
    }

    /// The same, but gives false once that time has passed.
    [[nodiscard]] Result<bool> wait_for(Seconds limit) const {
        return detail::wait_for_copy(copy_.get(), limit);
    }

    /// Waits, and gives the memory back. After a failure it keeps that, for `reclaim`.
    [[nodiscard]] Result<Host> get() {
        FERROCU_TRY(wait());
        return take();
    }

    /// Waits, and gives the memory back even if the copy failed. Errors: those of the wait itself.
    [[nodiscard]] Result<Host> reclaim() {
        if (Result<> waited = wait(); !waited && !detail::is_over(copy_.get())) {
            return fail(std::move(waited.error()));
        }
        return take();
    }

private:
    friend struct detail::PendingAccess;

    /// On the heap, since a short string's elements move with it.
    struct Held final : detail::HostOwner {
        explicit Held(Host&& given) : host(std::move(given)) {}
        Host host;
    };

    Host take() {
        copy_.reset();
        return std::move(std::exchange(held_, nullptr)->host);
    }

    std::shared_ptr<detail::QueuedCopy> copy_;
    std::unique_ptr<Held> held_;
};

} // namespace ferrocu

export namespace ferrocu::detail {

struct PendingAccess {
    /// Takes `host`, unless it fails.
    template <class Host>
    [[nodiscard]] static Result<PendingCopy<Host>> queue(const Stream& stream, Host& host,
                                                         const Region& gpu, bool is_upload,
                                                         QueueOptions options = {}) {
        PendingCopy<Host> pending;
        pending.held_ = std::make_unique<typename PendingCopy<Host>::Held>(std::move(host));
        const Region range = region_of(pending.held_->host);
        auto queued = queue_bytes(stream, is_upload ? range : gpu, is_upload ? gpu : range,
                                  sizeof(ValueOf<Host>), options);
        if (!queued) {
            host = pending.take();
            return fail(std::move(queued.error()));
        }
        pending.copy_ = std::move(*queued);
        return pending;
    }
};

} // namespace ferrocu::detail

export namespace ferrocu {

/// Takes a container, and queues its upload to device or managed memory. It returns at once, and
/// the stream's later work sees the data.
///
/// Errors: those of `copy`, after which the container is still yours.
///
///     FERROCU_TRY(ferrocu::copy_async(stream, std::move(values), buffer));
template <OwningRange From, detail::OnGpu To>
    requires detail::Copyable<From, To>
[[nodiscard]] Result<PendingCopy<From>> copy_async(const Stream& stream, From&& from, To&& to) {
    return detail::PendingAccess::queue(stream, from, detail::region_of(to), true);
}

/// The same from shared memory, which must not change until the copy is done.
template <detail::OnGpu To>
    requires detail::Writable<To>
[[nodiscard]] Result<PendingCopy<SharedSpan<detail::ValueOf<To>>>>
copy_async(const Stream& stream, SharedSpan<detail::ValueOf<To>> from, To&& to) {
    return detail::PendingAccess::queue(stream, from, detail::region_of(to), true);
}

/// Takes a container of the source's length, and queues a download into it. It returns at once,
/// and `get` gives the container back. Errors: as for an upload.
template <detail::OnGpu From, OwningRange To>
    requires detail::Copyable<From, To>
[[nodiscard]] Result<PendingCopy<To>> copy_async(const Stream& stream, From&& from, To&& to) {
    return detail::PendingAccess::queue(stream, to, detail::region_of(from), false);
}

} // namespace ferrocu
} // extern "C++"

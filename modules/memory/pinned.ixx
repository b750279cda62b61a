module;

#include <ferrocu/try.hpp>

/// Pinning memory that is not a buffer: the user's own, and standard containers'.
export module ferrocu.memory:pinned;

import :buffer;

extern "C++" {
export namespace ferrocu::detail {

[[nodiscard]] Result<Block*> register_block(const Context& context, const void* data,
                                            std::size_t bytes, bool is_read_only);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Your own memory, pinned until this is dropped. It is used like a `PinnedBuffer`.
///
/// Dropping it waits, as cuMemHostUnregister does, for the work that is queued on every stream, so
/// that you can free the memory afterwards. In a host callback it cannot wait: keep the memory
/// until the context has been synchronised.
template <Element T>
class Registration : public detail::Holder<T, MemoryKind::pinned> {
public:
    Registration() = default;

    /// Pins exactly these bytes, for every context. They must outlive the registration.
    ///
    /// Errors: `already_registered` if any of them is pinned, which stays as it was;
    /// `invalid_argument` for a private read-only mapping of a file; `out_of_memory`.
    [[nodiscard]] static Result<Registration> create(const Context& context, std::span<T> range) {
        return Registration(FERROCU_TRY(detail::register_block(
                                context, range.data(), range.size_bytes(), std::is_const_v<T>)),
                            range.size());
    }

private:
    Registration(detail::Block* block, std::size_t size) noexcept
        : detail::Holder<T, MemoryKind::pinned>(block, size) {}
};

/// Lets standard containers live in pinned memory, from the context's cache.
///
///     ferrocu::PinnedResource pinned(context);
///     std::pmr::vector<float> values(1'000'000, &pinned);
///
/// Copies from such a container run at the link's speed, but it is still a host range: they wait
/// until they are done with it. As the standard requires, running out throws `std::bad_alloc`.
class PinnedResource final : public std::pmr::memory_resource {
public:
    explicit PinnedResource(const Context& context);
    PinnedResource(const PinnedResource&) = delete;

private:
    struct Buffers;

    void* do_allocate(std::size_t bytes, std::size_t alignment) override;
    void do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) override;
    [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    Context context_;
    std::shared_ptr<Buffers> buffers_;
};

} // namespace ferrocu
} // extern "C++"

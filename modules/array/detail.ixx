/// What the implementation units share.
export module ferrocu.array.detail;

export import ferrocu.support;
export import ferrocu.error;
export import ferrocu.tracking.region;

extern "C++" {
export namespace ferrocu::detail {

/// Runs `work`, and turns what it throws into the failure of `operation`.
[[nodiscard]] Result<> catch_as_error(std::string_view operation, FunctionRef<Result<>()> work);

[[nodiscard]] inline Region host_region(const void* data, std::size_t bytes) noexcept {
    return {reinterpret_cast<std::uintptr_t>(data), bytes};
}

} // namespace ferrocu::detail
} // extern "C++"

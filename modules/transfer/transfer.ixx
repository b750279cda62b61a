/// Copies in every direction, and the staging engine that makes pageable ones fast.
export module ferrocu.transfer;

export import :copy;
export import :fill;
export import :value;
export import :box;
export import :batch;
export import :queued;

extern "C++" {
export namespace ferrocu {

/// Sets the most threads that work on pageable copies, the caller included, in place of the
/// `FERROCU_STAGING` setting. 0 leaves every copy to the driver; no value goes back to the setting.
void set_staging_limit(std::optional<unsigned> threads) noexcept;

/// What the staging engine holds. It starts with nothing, and keeps what it has taken.
struct StagingUsage {
    unsigned workers = 0;
    /// At most 512 MiB, and a page for each ring that has served a queued copy.
    std::size_t pinned_bytes = 0;
};

[[nodiscard]] StagingUsage staging_usage();

} // namespace ferrocu
} // extern "C++"

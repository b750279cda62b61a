/// The staging engine's limits.
export module ferrocu.transfer:settings;

import ferrocu.std;
import ferrocu.error;

export extern "C++" namespace ferrocu {

/// Caps the threads that work on pageable copies, the calling thread included, in place of the
/// `FERROCU_STAGING` setting. 0 leaves every copy to the driver; no value goes back to the setting.
void set_staging_limit(std::optional<unsigned> threads) noexcept;

/// What the staging engine holds. It starts with nothing, and keeps what it has taken.
struct StagingUsage {
    unsigned workers = 0;
    /// At most 512 MiB.
    std::size_t pinned_bytes = 0;
};

[[nodiscard]] StagingUsage staging_usage();

} // namespace ferrocu

export extern "C++" namespace ferrocu::detail {

/// How many workers are not asleep.
[[nodiscard]] unsigned busy_workers() noexcept;

/// The threads that normalised `FERROCU_STAGING` text allows, given the usable cores.
[[nodiscard]] Result<unsigned> parse_staging(std::string_view text, unsigned cores);

/// How many threads may copy, the caller included. 0 if staging is off.
[[nodiscard]] Result<unsigned> staging_threads();

} // namespace ferrocu::detail

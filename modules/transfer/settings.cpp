import ferrocu.transfer.detail;
import ferrocu.transfer.ring;

namespace ferrocu {

using namespace detail;

namespace {

constexpr std::int64_t no_limit = -1;
std::atomic<std::int64_t> chosen_limit = no_limit;

} // namespace

void set_staging_limit(std::optional<unsigned> threads) noexcept {
    chosen_limit = threads ? std::int64_t{*threads} : no_limit;
}

StagingUsage staging_usage() {
    return {worker_count(), ring_bytes()};
}

Result<unsigned> detail::parse_staging(std::string_view text, unsigned cores) {
    if (const auto threads = parse_number(text)) {
        return static_cast<unsigned>(std::min<std::uint64_t>(*threads, cores));
    }
    if (const auto on = text.empty() || text == "auto" ? true : parse_switch(text)) {
        return *on ? cores : 0;
    }
    return fail(ErrorKind::invalid_setting, "read FERROCU_STAGING",
                concat(quote(text), R"( is not "auto", "off" or a number of threads)"));
}

Result<unsigned> detail::staging_threads() {
    if (const std::int64_t limit = chosen_limit.load(std::memory_order_relaxed);
        limit != no_limit) {
        return std::min(static_cast<unsigned>(limit), usable_cores());
    }
    struct Setting {
        Result<unsigned> threads = parse_staging(setting("FERROCU_STAGING"), usable_cores());
    };
    return process_wide<Setting>().threads;
}

} // namespace ferrocu

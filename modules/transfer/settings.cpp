import ferrocu.transfer.detail;
import ferrocu.transfer.ring;

namespace ferrocu {

using namespace detail;

namespace {

constexpr std::int64_t no_limit = -1;
std::atomic<std::int64_t> chosen_limit = no_limit;

std::optional<std::uint64_t> threads_in(std::string_view text) {
    return text.size() > longest_input ? std::nullopt
                                       : parse_number(text.substr(text.starts_with('+') ? 1 : 0));
}

} // namespace

void set_staging_limit(std::optional<unsigned> threads) noexcept {
    chosen_limit = threads ? std::int64_t{*threads} : no_limit;
}

StagingUsage staging_usage() {
    return {worker_count(), ring_bytes()};
}

Result<unsigned> detail::parse_staging(std::string_view text, unsigned cores) {
    if (const auto threads = threads_in(text)) {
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
        return std::min(static_cast<unsigned>(limit), reachable_cores());
    }
    struct Setting {
        std::string text = setting("FERROCU_STAGING");
        bool is_number = threads_in(text).has_value();
        Result<unsigned> threads = parse_staging(text, std::numeric_limits<unsigned>::max());
    };
    const Setting& chosen = process_wide<Setting>();
    if (chosen.threads.value_or(0) == 0) {
        return chosen.threads;
    }
    // A number overrides the share that was worked out from quotas and ranks.
    return std::min(*chosen.threads, chosen.is_number ? reachable_cores() : usable_cores());
}

} // namespace ferrocu

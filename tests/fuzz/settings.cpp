// Environment variables. A bad one is an error that names it.
#include "fuzz.hpp"

#include <ferrocu/tracking.hpp>
#include <ferrocu/transfer.detail.hpp>

namespace {

template <class Read>
void try_setting(const char* name, const std::string& text, const Read& read) {
    setenv(name, text.c_str(), 1);
    const auto value = read();
    require(value ? cu::detail::setting(name).size() <= cu::detail::longest_input
                  : is_tidy(value.error(), cu::ErrorKind::invalid_setting) &&
                        value.error().message().find(name) != std::string::npos);
    unsetenv(name);
}

} // namespace

void try_input(std::string_view input) {
    const std::string text(input);
    try_setting("FERROCU_STAGING", text, [] {
        const auto threads = cu::detail::parse_staging(cu::detail::setting("FERROCU_STAGING"), 8);
        require(threads.value_or(0) <= 8);
        return threads;
    });
    try_setting("FERROCU_SYNC", text, [] {
        cu::set_synchronous(std::nullopt);
        return cu::detail::is_synchronous();
    });
    try_setting("LOCAL_RANK", text, [] {
        const auto rank = cu::local_rank();
        require(!rank || rank->value_or(0) >= 0);
        return rank;
    });
    // This one is only a hint, so any text will do.
    setenv("SLURM_STEP_TASKS_PER_NODE", text.c_str(), 1);
    const unsigned cores = cu::detail::count_usable_cores(8, 8, "/nonexistent");
    require(cores >= 1 && cores <= 8);
}

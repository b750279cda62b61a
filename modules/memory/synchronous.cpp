module;

#include <ferrocu/try.hpp>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;

extern "C++" namespace ferrocu {
namespace {

enum class Choice : std::uint8_t { unread, off, on };
std::atomic<Choice> choice = Choice::unread;

[[gnu::noinline]] Result<bool> read_setting() {
    const std::string text = detail::setting("FERROCU_SYNC");
    const std::optional<bool> on = text.empty() ? false : detail::parse_switch(text);
    if (!on) {
        return fail(ErrorKind::invalid_setting, "read FERROCU_SYNC",
                    detail::quote(text) + R"( is not "on" or "off")");
    }
    // A choice that the program made meanwhile stands.
    Choice unread = Choice::unread;
    choice.compare_exchange_strong(unread, *on ? Choice::on : Choice::off);
    return *on;
}

} // namespace

void set_synchronous(std::optional<bool> on) noexcept {
    choice = !on ? Choice::unread : *on ? Choice::on : Choice::off;
}

Result<bool> detail::is_synchronous() {
    const Choice now = choice.load(std::memory_order_relaxed);
    return now != Choice::unread ? Result<bool>(now == Choice::on) : read_setting();
}

Result<> detail::wait_unless_captured(Timeline& timeline) {
    return FERROCU_TRY(is_capturing(timeline.stream())) ? Result<>() : timeline.synchronize();
}

} // namespace ferrocu

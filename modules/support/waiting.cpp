#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

/// Ending a bias costs some microseconds, which this many uses of it win back several times.
constexpr unsigned uses_before_bias = 16384;

std::atomic<bool> can_bias = false;

} // namespace

void BiasedLock::enable() noexcept {
    can_bias = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void BiasedLock::lock_unbiased(const void* self) noexcept {
    shared_.lock();
    if (owner_.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
        owner_ = nullptr;
        if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
            // A filter was installed since. No store stays in a core's buffer for this long.
            can_bias = false;
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
        }
        for (Backoff backoff; is_owner_inside_.load(std::memory_order_acquire); backoff.pause()) {
        }
    }
    is_held_unbiased_ = true;
    if (self != candidate_) {
        uses_in_a_row_ = 0;
        candidate_ = has_had_owner_ ? candidate_ : self;
    } else if (++uses_in_a_row_ == uses_before_bias && can_bias) {
        has_had_owner_ = true;
        owner_.store(self, std::memory_order_relaxed);
    }
}

void Signal::notify(unsigned most) noexcept {
    ++count_;
    if (sleepers_ != 0) {
        syscall(SYS_futex, &count_, FUTEX_WAKE_PRIVATE, most, nullptr, nullptr, 0);
    }
}

void Signal::wait(std::uint32_t seen, std::optional<Clock::duration> limit) noexcept {
    constexpr long second = 1'000'000'000;
    const auto length = std::chrono::nanoseconds(limit.value_or(Clock::duration())).count();
    const timespec time{length / second, length % second};
    ++sleepers_;
    syscall(SYS_futex, &count_, FUTEX_WAIT_PRIVATE, seen, limit ? &time : nullptr, nullptr, 0);
    --sleepers_;
}

} // namespace ferrocu::detail

/// Ways for a thread to wait for something that is about to happen.
export module ferrocu.support:waiting;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

using Clock = std::chrono::steady_clock;

inline void relax_processor() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/// Paces a polling loop: it spins, then yields, then sleeps.
class Backoff {
public:
    /// Longer than the gap between two runs of a transfer on a slow link, so that a healthy
    /// transfer never sleeps, and short enough to cost nothing when a stream stalls.
    static constexpr std::chrono::microseconds patience{500};

    void pause() noexcept {
        if (++rounds_ <= spins) {
            relax_processor();
            return;
        }
        if (rounds_ == spins + 1) {
            start_ = Clock::now();
        }
        waited_ = Clock::now() - start_;
        if (waited_ < patience) {
            // The thread that we wait for may need this core.
            std::this_thread::yield();
        } else {
            std::this_thread::sleep_for(
                std::min<Clock::duration>(waited_ / 16, std::chrono::milliseconds(1)));
        }
    }

    void reset() noexcept { *this = {}; }
    [[nodiscard]] Clock::duration waited() const noexcept { return waited_; }

private:
    static constexpr unsigned long spins = 64;

    unsigned long rounds_ = 0;
    Clock::time_point start_;
    Clock::duration waited_{};
};

/// A one-byte lock for data that is nearly always used by one thread.
class SpinLock {
public:
    void lock() noexcept {
        if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
            contend();
        }
    }

    void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    [[gnu::noinline]] void contend() noexcept {
        Backoff backoff;
        while (held_.load(std::memory_order_relaxed) ||
               held_.exchange(true, std::memory_order_acquire)) {
            backoff.pause();
        }
    }

    std::atomic<bool> held_ = false;
};

} // namespace ferrocu::detail
} // extern "C++"

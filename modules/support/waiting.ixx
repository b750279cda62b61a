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
        if (const auto time = pause_awake(); time != Clock::duration()) {
            std::this_thread::sleep_for(time);
        }
    }

    /// The same, but leaves any sleep to the caller, and gives its length.
    [[nodiscard]] Clock::duration pause_awake() noexcept {
        if (++rounds_ <= spins) {
            relax_processor();
            return {};
        }
        if (rounds_ == spins + 1) {
            start_ = Clock::now();
        }
        waited_ = Clock::now() - start_;
        if (waited_ >= patience) {
            return std::min<Clock::duration>(waited_ / 16, std::chrono::milliseconds(1));
        }
        // The thread that we wait for may need this core.
        std::this_thread::yield();
        return {};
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

/// A spin lock that takes no locked instruction on the one thread that keeps using it. Any other
/// thread first ends that bias, with a system call.
class BiasedLock {
public:
    /// Until this is called, no lock is biased. It takes milliseconds if the process has threads.
    static void enable() noexcept;

    void lock() noexcept {
        const void* self = __builtin_thread_pointer();
        if (owner_.load(std::memory_order_relaxed) == self) [[likely]] {
            is_owner_inside_.store(true, std::memory_order_relaxed);
            // The thread that ends the bias makes this a full fence, with `membarrier`.
            std::atomic_signal_fence(std::memory_order_seq_cst);
            if (owner_.load(std::memory_order_acquire) == self) [[likely]] {
                return;
            }
            is_owner_inside_.store(false, std::memory_order_release);
        }
        lock_unbiased(self);
    }

    void unlock() noexcept {
        if (is_held_unbiased_) [[unlikely]] {
            is_held_unbiased_ = false;
            return shared_.unlock();
        }
        is_owner_inside_.store(false, std::memory_order_release);
    }

    [[nodiscard]] bool is_biased() const noexcept { return owner_.load() != nullptr; }

private:
    void lock_unbiased(const void* self) noexcept;

    std::atomic<const void*> owner_ = nullptr;
    std::atomic<bool> is_owner_inside_ = false;
    bool is_held_unbiased_ = false;
    SpinLock shared_;
    /// The first owner stays the only one, since it may write its flag long after its bias ended.
    bool has_had_owner_ = false;
    unsigned uses_in_a_row_ = 0;
    const void* candidate_ = nullptr;
};

/// A count that threads can sleep on. It wakes any number of them in one call, where a condition
/// variable would also make them queue for its mutex.
class Signal {
public:
    /// Read this before looking for work, and sleep on it if there was none.
    [[nodiscard]] std::uint32_t count() const noexcept { return count_.load(); }

    /// Raises the count, and wakes sleepers.
    void notify(unsigned most = std::numeric_limits<int>::max()) noexcept;

    /// Sleeps unless the count has changed. It may return early.
    void wait(std::uint32_t seen, std::optional<Clock::duration> limit = {}) noexcept;

private:
    std::atomic<std::uint32_t> count_ = 0;
    std::atomic<unsigned> sleepers_ = 0;
};

} // namespace ferrocu::detail
} // extern "C++"

/// Telling copies that come back to back from those that come alone.
export module ferrocu.transfer.burst;

export import ferrocu.support;

extern "C++" {
export namespace ferrocu::detail {

/// The copies that one thread has made close together. Sizes are in `StagedCopy::effort`.
class Burst {
public:
    /// The size of the copies that one which began now would follow.
    [[nodiscard]] std::size_t before(Clock::time_point now) const noexcept {
        return now < ends_ ? size_ : 0;
    }

    /// How long after its latest copy it ends. That is as long as the copy took, within limits, so
    /// that workers which stay awake for it at most double their cost.
    [[nodiscard]] Clock::duration longest_gap() const noexcept { return gap_; }

    void add(std::size_t size, Clock::time_point start, Clock::time_point end) noexcept {
        constexpr std::chrono::microseconds shortest{40};
        constexpr std::chrono::microseconds longest{250};
        size_ = before(start) + size;
        gap_ = std::clamp<Clock::duration>(end - start, shortest, longest);
        // Under 2 GB/s it mostly waited for its stream, and would have the workers wait too.
        const bool has_waited = end - start > shortest + std::chrono::nanoseconds(size / 2);
        ends_ = has_waited ? end : end + gap_;
    }

private:
    Clock::time_point ends_;
    Clock::duration gap_{};
    std::size_t size_ = 0;
};

/// Adds a copy to this thread's burst as it is dropped.
class BurstMember {
public:
    /// A smaller copy is no part of one, and does not pay for reading the clock.
    static constexpr std::size_t least_size = 32 * kib;

    explicit BurstMember(std::size_t size) noexcept : size_(size) {
        if (size >= least_size) {
            start_ = Clock::now();
            earlier = of_this_thread().before(start_);
            longest_gap = of_this_thread().longest_gap();
        }
    }
    BurstMember(const BurstMember&) = delete;
    BurstMember& operator=(const BurstMember&) = delete;
    ~BurstMember() {
        if (size_ >= least_size) {
            of_this_thread().add(size_, start_, Clock::now());
        }
    }

    [[nodiscard]] static Burst& of_this_thread() noexcept;

    /// As `Burst::before` and `Burst::longest_gap`, when it began.
    std::size_t earlier = 0;
    Clock::duration longest_gap{};

private:
    std::size_t size_;
    Clock::time_point start_;
};

} // namespace ferrocu::detail
} // extern "C++"

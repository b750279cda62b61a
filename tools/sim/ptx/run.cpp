// Running a grid: its blocks in order, and more of them at once if one waits for another.
#include "warp.hpp"

#include <algorithm>
#include <cfenv>
#include <cstdio>

namespace ferrocu::sim::ptx {
namespace {

/// A block that polls is joined by the next after this many rounds, even if it changes memory.
constexpr U64 rounds_before_another = 16;

/// A kernel that polls memory lets other work run after this many reads.
constexpr U64 polls_in_a_turn = 1 << 16;

/// Hashing the threads' state starts after this many rounds with no change to memory. It is then
/// done for a few rounds after each doubling.
constexpr U64 rounds_before_hashing = 32;
constexpr U64 longest_cycle = 16;

/// The program may have set another rounding mode, or flushing of subnormal numbers.
class DefaultArithmetic {
public:
    DefaultArithmetic() {
        std::fegetenv(&before_);
        std::fesetenv(FE_DFL_ENV);
    }
    DefaultArithmetic(const DefaultArithmetic&) = delete;
    DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
    ~DefaultArithmetic() { std::fesetenv(&before_); }

private:
    std::fenv_t before_{};
};

class GridRun final : public Run {
public:
    GridRun(const DecodedKernel& kernel, Launch launch, Machine& machine)
        : grid_{kernel, std::move(launch), machine},
          count_(U64{grid_.launch.grid[0]} * grid_.launch.grid[1] * grid_.launch.grid[2]) {}

    Outcome resume() override {
        const DefaultArithmetic arithmetic;
        grid_.global.look_again();
        Outcome outcome;
        try {
            outcome = run_rounds();
        } catch (Outcome& fault) {
            outcome = std::move(fault);
        }
        if (outcome.kind == Outcome::Kind::finished) {
            grid_.global.record();
        }
        std::fwrite(grid_.output.data(), 1, grid_.output.size(), stdout);
        grid_.output.clear();
        return outcome;
    }

private:
    bool start_block() {
        if (started_ == count_ || running_.size() >= grid_.launch.capacity) {
            return false;
        }
        if (!spare_) {
            spare_ = std::make_unique<Block>(grid_);
        }
        running_.emplace_back(std::move(spare_))->start(started_++);
        return true;
    }

    /// Says whether a block has ended.
    bool run_round() {
        const std::size_t before = running_.size();
        for (std::unique_ptr<Block>& block : running_) {
            if (!block->take_turn()) {
                throw Outcome{Outcome::Kind::stuck, describe(*block, "a barrier can never be met")};
            }
            if (block->live_warps == 0) {
                spare_ = std::move(block);
            }
        }
        std::erase(running_, nullptr);
        return running_.size() != before;
    }

    Outcome run_rounds() {
        while (grid_.launch.workspace != 0 && start_block()) {
        }
        const U64 first_poll = grid_.polls;
        U64 polls_at_change = first_poll;
        for (U64 round = 1; !running_.empty() || start_block(); ++round) {
            const U64 changes = grid_.changes;
            const U64 polls = grid_.global_polls;
            const bool has_progressed = run_round() || grid_.changes != changes;
            const bool has_polled = grid_.global_polls != polls;
            const bool needs_another =
                has_polled && (has_progressed ? round % rounds_before_another == 0 : idle_ > 0);
            if ((needs_another && start_block()) || has_progressed) {
                idle_ = 0;
                polls_at_change = grid_.polls;
            } else if (++idle_ >= rounds_before_hashing && is_in_a_cycle()) {
                const bool can_be_freed = grid_.global_polls != polls_when_hashed_;
                return {can_be_freed ? Outcome::Kind::waiting : Outcome::Kind::stuck,
                        describe_waiting()};
            }
            if (grid_.polls - first_poll > polls_in_a_turn) {
                return polls_at_change == first_poll
                           ? Outcome{Outcome::Kind::waiting, describe_waiting()}
                           : Outcome{Outcome::Kind::busy};
            }
        }
        return {};
    }

    /// Whether every thread is as it was some rounds ago, with memory unchanged.
    bool is_in_a_cycle() {
        const U64 since = idle_ - std::bit_floor(idle_);
        if (since > longest_cycle) {
            return false;
        }
        std::size_t state = 0;
        for (const auto& block : running_) {
            for (const Warp& warp : block->warps) {
                state = warp.hash_state(state);
            }
        }
        if (since == 0) {
            hashed_ = state;
            polls_when_hashed_ = grid_.global_polls;
            return false;
        }
        // After a pause it starts again, since memory may have changed meanwhile.
        idle_ = state == hashed_ ? 0 : idle_;
        return state == hashed_;
    }

    [[nodiscard]] std::string describe_waiting() const {
        return describe(*running_.front(), "no thread can get any further");
    }

    /// Names one thread at each of the first few places where the block's threads are.
    static std::string describe(const Block& block, const std::string& cause) {
        constexpr const char* doings[] = {"loops", "waits for other lanes of its warp",
                                          "waits at a barrier"};
        std::string text = cause;
        std::set<const Statement*> shown;
        for (const Path::Wait wait : {Path::Wait::none, Path::Wait::lanes, Path::Wait::barrier}) {
            for (const Warp& warp : block.warps) {
                for (const Path& path : warp.paths()) {
                    if (path.wait == wait && shown.size() < 4 &&
                        shown.insert(path.next().source).second) {
                        text +=
                            "\n    " +
                            warp.where(static_cast<unsigned>(std::countr_zero(path.lanes)), path) +
                            ": it " + doings[static_cast<std::size_t>(wait)];
                    }
                }
            }
        }
        return text;
    }

    Grid grid_;
    const U64 count_;
    U64 started_ = 0;
    std::vector<std::unique_ptr<Block>> running_;
    std::unique_ptr<Block> spare_;
    /// The rounds since memory changed or a block began or ended.
    U64 idle_ = 0;
    std::size_t hashed_ = 0;
    U64 polls_when_hashed_ = 0;
};

} // namespace

std::unique_ptr<Run> DecodedKernel::start(Launch launch, Machine& machine) const {
    return std::make_unique<GridRun>(*this, std::move(launch), machine);
}

} // namespace ferrocu::sim::ptx

// The threads of a running kernel. The lanes of a warp run together while they agree, and otherwise
// as paths that get on independently.
#pragma once

#include "global.hpp"
#include "shared.hpp"
#include "spin.hpp"

#include <set>

namespace ferrocu::sim::ptx {

/// One call of a function, by the lanes that made it together.
struct Frame {
    Frame(const Code& called, std::shared_ptr<Frame> from, U32 at);
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame();

    const Code& code;
    const std::shared_ptr<Frame> caller;
    /// Where the call is in the caller.
    const U32 call;
    const U32 depth;
    /// Its place in each thread's local memory.
    const U64 base;
    std::vector<Lanes> registers;
};

struct Path {
    enum class Wait : std::uint8_t { none, lanes, barrier };

    [[nodiscard]] const Instruction& next() const { return frame->code.instructions[pc]; }

    Mask lanes;
    U32 pc;
    std::shared_ptr<Frame> frame;
    Wait wait = Wait::none;
    /// It has had its turn, since it may be waiting for another.
    bool has_yielded = false;
    /// The barrier that it waits at, and the number of warps that meet there, or 0 for all.
    U32 barrier = 0;
    U32 expected = 0;
};

/// What the blocks of a launch share.
struct Grid {
    const DecodedKernel& kernel;
    Launch launch;
    Machine& machine;
    GlobalMemory global{machine};
    /// These count the stores that changed memory, and the strong reads of any and of global
    /// memory.
    U64 changes = 0;
    U64 polls = 0;
    U64 global_polls = 0;
    /// The pairs of statements whose race has been reported.
    std::set<std::pair<const Statement*, const Statement*>> races{};
    /// What `printf` has written.
    std::string output{};
};

/// "(1,0,0)".
[[nodiscard]] std::string coordinates(U64 index, const std::array<U32, 3>& sides);

class Block;
using Pointers = std::array<std::byte*, warp_size>;

class Warp {
public:
    Warp(Block& whole, unsigned place);

    void start(Mask lanes);

    /// Runs each path until it waits, yields or ends. False if none could run.
    bool take_turn();

    // For the instructions. They act in the `active` lanes of the current path.

    [[nodiscard]] Lanes& row(Slot slot) const { return banks_[slot.bank][slot.row]; }
    [[nodiscard]] Mask predicate(Slot slot) const {
        return static_cast<Mask>(row(slot)[0]) ^ (0 - Mask{slot.is_negated});
    }
    void set(Slot slot, const Lanes& values) const;
    void set_all(Slot slot, U64 value) const;
    void set_predicate(Slot slot, Mask values) const {
        row(slot)[0] = (row(slot)[0] & ~active) | (values & active);
    }

    [[nodiscard]] unsigned first_lane() const {
        return static_cast<unsigned>(std::countr_zero(active));
    }

    /// Each lane's `base` plus `offset`.
    [[nodiscard]] Lanes addresses_of(const Instruction& instruction) const {
        Lanes addresses = row(instruction.base);
        for (U64& address : addresses) {
            address = (address & instruction.base_mask) + instruction.offset;
        }
        return addresses;
    }

    [[nodiscard]] Path& path() { return paths_[current_]; }

    /// Makes these lanes of the current path the current path. The others stay as they are.
    void narrow_to(Mask lanes);
    void jump(U32 pc);
    void enter(const Code& code);
    void leave();
    void exit();

    /// The path's lanes wait for those that each names in `members`, and then run `finish`.
    void meet();
    void arrive_at_barrier(U32 barrier, U32 expected);
    void pass_barrier();

    /// Where each lane's bytes are. Throws an `Outcome` for an access that would fault.
    struct Located {
        Pointers pointers;
        Mask in_shared = 0;
        Mask in_local = 0;
    };
    [[nodiscard]] Located locate(const Lanes& addresses, Space space, unsigned size, Touch touch);
    [[nodiscard]] Located locate(const Instruction& instruction, unsigned size, Touch touch);
    /// For when only one lane is active.
    [[nodiscard]] Located locate_one(U64 address, Space space, unsigned size, Touch touch);

    /// Follows an access. The lanes in `changed` have given their bytes a new value.
    void note(const Located& located, unsigned size, Touch touch, Mask changed = 0);

    /// A lane's view of a frame.
    [[nodiscard]] std::byte* local(unsigned lane, U64 offset) {
        return &stack_[lane * stride_ + offset];
    }

    /// A lane's argument or result in that frame. One in a register has 8 bytes.
    [[nodiscard]] std::span<std::byte> bytes_of(const Passed& value, Frame& frame, unsigned lane);

    /// "kernel K, block (0,0,0), thread (1,0,0), at file:line".
    [[nodiscard]] std::string where(unsigned lane) const { return where(lane, paths_[current_]); }
    [[nodiscard]] std::string where(unsigned lane, const Path& path) const;
    [[noreturn]] void fault(Outcome::Kind kind, unsigned lane, const std::string& cause) const;

    [[nodiscard]] const std::vector<Path>& paths() const { return paths_; }
    [[nodiscard]] std::size_t hash_state(std::size_t seed) const;

    Block& block;
    Grid& grid;
    const unsigned index;
    Mask active = 0;
    /// The lanes that have not exited.
    Mask live = 0;
    Mask carry = 0;
    /// What each lane brings to a meeting: whom it waits for, a value and a vote.
    std::array<Mask, warp_size> members{};
    Lanes offered{};
    Mask votes = 0;
    /// After a fence, even an atomic that only counts tells other warps of this one's writes.
    bool has_fenced = false;

private:
    bool pick_path();
    void select(std::size_t path);
    void reserve_stack(const Frame& frame);
    void release_met_lanes();
    void check_barrier();
    std::byte* locate_local(unsigned lane, U64 offset, unsigned size, Touch touch);
    [[noreturn]] void refuse(unsigned lane, U64 address, unsigned size, Touch touch,
                             const std::string& cause) const;

    std::array<Lanes*, 3> banks_{};
    std::vector<Lanes> specials_;
    std::vector<Path> paths_;
    std::size_t current_ = 0;
    /// Where another path waits to be joined.
    U32 stop_ = 0;
    unsigned loops_left_ = 0;
    SpinDetector spin_;
    /// The turns that one path has had to itself since the warp was last whole.
    U32 long_turns_ = 0;
    bool is_at_barrier_ = false;
    std::vector<std::byte> stack_;
    std::size_t stride_ = 0;
};

class Block {
public:
    explicit Block(Grid& whole);

    /// Readies it as the block of that number.
    void start(U64 place);

    /// False if no thread could run.
    bool take_turn();

    /// A warp has come to a barrier with these of its votes set.
    void arrive(Warp& warp, U32 barrier, U32 expected, bool waits);
    void warp_has_exited(const Warp& warp);

    Grid& grid;
    U64 number = 0;
    SharedMemory shared;
    std::deque<Warp> warps;
    unsigned live_warps = 0;
    /// Of the barrier that is being passed: the threads that voted for it, and all that came.
    U32 votes = 0;
    U32 voters = 0;

private:
    struct Barrier {
        U32 arrived = 0;
        U32 expected = 0;
        Mask waiting = 0;
        U32 votes = 0;
        U32 voters = 0;
        Clocks clocks{};
    };

    void release_if_met(Barrier& barrier);

    std::array<Barrier, 16> barriers_;
    Clocks of_exited_{};
};

} // namespace ferrocu::sim::ptx

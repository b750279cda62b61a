// What the driver and the interpreter know of each other. The interpreter is a library of its own,
// which is loaded for the first kernel that has no stand-in.
#pragma once

#include "syntax/syntax.hpp"

#include <array>
#include <memory>
#include <optional>
#include <span>

namespace ferrocu::sim::ptx {

/// What shared, local and heap memory start as, so that relying on zeros shows.
inline constexpr std::byte fresh_byte{0xa5};

/// "Strong" is PTX's word for a volatile, relaxed or atomic access, by which threads signal.
enum class Touch : std::uint8_t { read, write, strong_write, update, strong_read };

/// A stretch of global memory that a kernel may use.
struct Memory {
    U64 begin = 0;
    U64 end = 0;
    std::byte* data = nullptr;
    bool is_writable = true;
    bool can_race = false;
    std::shared_ptr<void> owner;
};

struct Range {
    U64 begin;
    U64 end;
};

/// The GPU that a kernel runs on.
class Machine {
public:
    virtual ~Machine() = default;

    virtual std::optional<Memory> memory_at(U64 address) = 0;

    /// Says where an address lies that the kernel may not use.
    virtual std::string describe(U64 address) = 0;

    /// The other side of a race, if this access has one. Sets `clear` to the bytes round it that
    /// need not be asked about again for this `touch`.
    virtual std::optional<std::string> find_race(const Memory& memory, Range range, Touch touch,
                                                 Range& clear) = 0;

    /// Time passes with each look at it, so that a loop which waits for it ends soon.
    virtual U64 read_clock() = 0;

    /// At the kernel's end: all that it has touched in one way, and who began that.
    virtual void record(const Memory& memory, Touch touch, std::vector<Range> ranges,
                        std::string first) = 0;

    /// For a mistake that does not stop the kernel.
    virtual void report(const std::string& finding) = 0;

    /// The device's `malloc` and `free`. They give 0 and false if they fail.
    virtual U64 allocate(std::size_t bytes) = 0;
    virtual bool release(U64 address) = 0;
};

struct Launch {
    std::array<U32, 3> grid;
    std::array<U32, 3> block;
    U32 shared_bytes = 0;
    std::vector<std::byte> arguments;
    std::vector<unsigned> sms;
    /// The most blocks that can be running at once.
    std::size_t capacity = 1;
    /// For a cooperative launch, the address of the grid's barrier. Otherwise 0.
    U64 workspace = 0;
    U64 seed = 0;
    U64 number = 0;
    bool finds_races = true;
};

struct Outcome {
    enum class Kind {
        finished,
        /// It polls memory, so others should have a turn.
        busy,
        /// Only another stream or the host could let it go on. The text says where it waits.
        waiting,
        // The faults.
        illegal_address,
        misaligned_address,
        stack_overflow,
        illegal_instruction,
        assertion,
        trap,
        stuck,
    };

    Kind kind = Kind::finished;
    std::string text{};
};

/// One launch, from its first block to its last.
class Run {
public:
    virtual ~Run() = default;
    virtual Outcome resume() = 0;
};

/// A kernel with all that it calls, decoded for one context.
class Kernel {
public:
    virtual ~Kernel() = default;

    /// The kernel and the machine must outlive the run.
    virtual std::unique_ptr<Run> start(Launch launch, Machine& machine) const = 0;

    /// Why it cannot be run; empty if it can.
    std::string refusal;
};

/// Where the global and constant variables are.
using Addresses = std::map<const Variable*, U64>;

using Decode = void(const Program& program, const Function& kernel, const Addresses& addresses,
                    std::unique_ptr<Kernel>& decoded);

} // namespace ferrocu::sim::ptx

extern "C" [[gnu::visibility("default")]] ferrocu::sim::ptx::Decode ferrocu_ptx_decode;

// Fails each driver call of each operation in turn. It imports the modules, so include it last.
#pragma once

#include <set>

#include "authored.hpp"

namespace sweep {

using namespace test;
using Ints = std::vector<int>;
using Buffer = cu::DeviceBuffer<int>;

enum class Trouble {
    none,
    /// One call fails, and the next works.
    passing,
    /// One call fails, and ruins the context.
    sticky,
    no_pinned_memory,
    no_threads,
};

/// One run of a row, on objects of its own, in which at most one call is made to fail.
class Trial {
public:
    /// Ends a row once a sticky fault has struck.
    struct Ruined {};

    static constexpr std::size_t count = 1024;

    /// `call` counts from 1, through all the operations that the row tries.
    Trial(Trouble trouble, std::uint64_t call);

    /// Tries an operation, which must leave the thread as it was, and gives its value. If it fails,
    /// `unchanged` must hold, and a second try must succeed.
    template <class Operation>
    auto operator()(const Operation& operation, const std::function<bool()>& unchanged = {}) {
        arm();
        auto result = operation();
        if (judge(result ? nullptr : &result.error(), unchanged)) {
            return cu::detail::take_value(result);
        }
        return must(operation());
    }

    /// Tries its destructor.
    template <class T>
    void drop(T& object) {
        auto last = std::make_unique<T>(std::move(object));
        (*this)([&] { return last.reset(), cu::Result<>(); });
    }

    /// Tries an operation that gives a shared handle, and then dropping that after `use`.
    template <class Operation, class Use>
    void with(const Operation& operation, const Use& use) {
        std::optional made((*this)(operation));
        use(*made);
        (*this)([&] { return made.reset(), cu::Result<>(); });
    }

    /// Checks that the memory holds `known` after the stream's work, and zeroes it again.
    template <class Memory>
    void expect_known(Memory&& memory) {
        must(stream.synchronize());
        CHECK(contents(memory) == known);
        must(cu::fill(memory, 0));
    }

    [[nodiscard]] bool has_struck() const { return has_struck_; }

    /// Set for operations whose purpose is to change the thread's context when they succeed.
    bool may_switch = false;

    const cu::Context context = must(cu::Context::primary(gpu()));
    const cu::Stream stream = must(cu::Stream::create(context));
    const cu::Stream other = must(cu::Stream::create(context));
    const Ints known;
    /// It holds `known` from first to last.
    const Buffer source = on_gpu(stream, known);
    /// Zero at first.
    Buffer target = on_gpu(stream, Ints(count));

private:
    void arm();
    /// Whether the result stands.
    bool judge(const cu::CudaError* error, const std::function<bool()>& unchanged);

    Trouble trouble_;
    std::uint64_t calls_to_go_;
    std::uint64_t calls_before_ = 0;
    std::uint64_t fired_before_ = 0;
    bool has_struck_ = false;
    std::vector<CUcontext> stack_before_;
};

struct Row {
    const char* name;
    std::function<void(Trial&)> run;
};

using Rows = std::vector<Row>;

/// How many faults of each kind were tried.
struct Tally {
    std::uint64_t passing = 0;
    std::uint64_t sticky = 0;
    std::uint64_t no_pinned_memory = 0;
};

/// Runs the row once for each fault that it can meet. It needs a process to itself.
Tally sweep_row(const Row& row);

/// `count` values that differ from their neighbours and from zero.
Ints pattern(std::size_t count);

/// Long enough for the staging engine and its workers.
inline constexpr std::size_t staged_count = 300 * kib;

Rows context_rows();
Rows kernel_rows();
Rows memory_rows();
Rows transfer_rows();
Rows c_rows();

/// The C functions that rows have tried so far.
std::set<std::string>& tried_c_functions();

} // namespace sweep

/// Tries one expression that gives a Result, in a row whose trial is `t`.
#define TRIED(...) t([&] { return __VA_ARGS__; })

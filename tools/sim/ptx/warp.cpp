#include "warp.hpp"
#include "decoder.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ferrocu::sim::ptx {
namespace {

/// How often a warp may jump back in one turn.
constexpr unsigned loops_in_a_turn = 512;

/// Lanes that have left a loop wait this long for the rest, since old code counts on their joining.
/// Then they go on, in case the loop is waiting for them.
constexpr U32 most_long_turns = 1024;

/// A frame with no local variables takes no stack here, as it would on a GPU.
constexpr U32 deepest_call = 4096;

template <class T>
std::size_t hash_with(std::size_t seed, std::span<const T> values) {
    return seed * 0x9e3779b97f4a7c15U +
           std::hash<std::string_view>()(
               {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

} // namespace

std::string coordinates(U64 index, const std::array<U32, 3>& sides) {
    return "(" + std::to_string(index % sides[0]) + "," +
           std::to_string(index / sides[0] % sides[1]) + "," +
           std::to_string(index / sides[0] / sides[1]) + ")";
}

Frame::Frame(const Code& called, std::shared_ptr<Frame> from, U32 at)
    : code(called), caller(std::move(from)), call(at), depth(caller ? caller->depth + 1 : 0),
      base(aligned_up(caller ? caller->base + caller->code.function->frame_size : 0,
                      code.function->frame_alignment)) {
    if (code.spare_registers.empty()) {
        registers.resize(first_register + code.function->registers);
        // So that giving them back cannot fail.
        code.spare_registers.reserve(std::bit_ceil(++code.made_registers));
    } else {
        registers = std::move(code.spare_registers.back());
        code.spare_registers.pop_back();
    }
    registers[frame_pointer.row].fill(base);
}

Frame::~Frame() {
    code.spare_registers.push_back(std::move(registers));
}

Warp::Warp(Block& whole, unsigned place)
    : block(whole), grid(whole.grid), index(place), specials_(grid.kernel.specials.size()) {
    banks_[Slot::constants] = const_cast<Lanes*>(grid.kernel.constants.data());
    banks_[Slot::specials] = specials_.data();
}

void Warp::start(Mask lanes) {
    for (std::size_t i = 0; i < specials_.size(); ++i) {
        for_lanes(lanes, [&](unsigned lane) {
            specials_[i][lane] = grid.kernel.specials[i](
                {grid.kernel, grid.launch, block.number, index * warp_size + lane});
        });
    }
    live = lanes;
    has_fenced = false;
    spin_ = {};
    paths_.assign(
        1,
        {lanes, 0, std::make_shared<Frame>(grid.kernel.codes.at(&grid.kernel.entry), nullptr, 0)});
    reserve_stack(*paths_[0].frame);
}

void Warp::reserve_stack(const Frame& frame) {
    const std::size_t needed = frame.base + frame.code.function->frame_size;
    if (needed < stride_) {
        return;
    }
    const std::size_t stride = aligned_up(2 * needed + 1, 64);
    std::vector<std::byte> stack(warp_size * stride, fresh_byte);
    for (unsigned lane = 0; lane < warp_size && stride_ != 0; ++lane) {
        std::memcpy(&stack[lane * stride], local(lane, 0), stride_);
    }
    stack_ = std::move(stack);
    stride_ = stride;
}

void Warp::select(std::size_t path) {
    current_ = path;
    active = paths_[path].lanes;
    banks_[Slot::frame] = paths_[path].frame->registers.data();
}

/// The path that is furthest behind runs, so that lanes which have parted come together again.
bool Warp::pick_path() {
    const auto can_run = [](const Path& each) {
        return each.wait == Path::Wait::none && !each.has_yielded;
    };
    std::size_t best = paths_.size();
    for (std::size_t i = 0; i < paths_.size(); ++i) {
        if (can_run(paths_[i]) &&
            (best == paths_.size() || std::pair(paths_[best].frame->depth, paths_[i].pc) <
                                          std::pair(paths_[i].frame->depth, paths_[best].pc))) {
            best = i;
        }
    }
    if (best == paths_.size()) {
        return false;
    }
    stop_ = 0;
    for (std::size_t i = paths_.size(); i-- > 0;) {
        const Path& other = paths_[i];
        if (i == best || other.wait != Path::Wait::none || other.frame != paths_[best].frame) {
            continue;
        }
        if (other.pc == paths_[best].pc) {
            paths_[best].lanes |= other.lanes;
            paths_.erase(paths_.begin() + static_cast<std::ptrdiff_t>(i));
            best -= i < best ? 1 : 0;
        } else if (other.pc > paths_[best].pc && (stop_ == 0 || other.pc < stop_)) {
            stop_ = other.pc;
        }
    }
    select(best);
    return true;
}

bool Warp::take_turn() {
    for (Path& each : paths_) {
        each.has_yielded = false;
    }
    loops_left_ = loops_in_a_turn;
    long_turns_ = paths_.size() > 1 ? long_turns_ : 0;
    bool has_run = false;
    for (; pick_path(); has_run = true) {
        Path& running = path();
        const Instruction* const code = running.frame->code.instructions.data();
        do {
            const Instruction& next = code[running.pc];
            active = running.lanes & predicate(next.guard);
            if (active != 0 && next.is_control) {
                if (active != running.lanes) {
                    narrow_to(active);
                    ++paths_.back().pc;
                }
                next.run(*this, next);
                break;
            }
            if (active != 0) {
                next.run(*this, next);
            }
        } while (++running.pc != stop_);
    }
    return has_run;
}

void Warp::set(Slot slot, const Lanes& values) const {
    Lanes& target = row(slot);
    if (active == ~Mask{0}) {
        target = values;
    } else {
        for_lanes(active, [&](unsigned lane) { target[lane] = values[lane]; });
    }
}

void Warp::set_all(Slot slot, U64 value) const {
    Lanes values;
    values.fill(value);
    set(slot, values);
}

std::span<std::byte> Warp::bytes_of(const Passed& value, Frame& frame, unsigned lane) {
    if (value.variable != nullptr) {
        return {local(lane, frame.base + value.variable->offset), value.variable->size};
    }
    Lanes& values =
        value.slot.bank == Slot::frame ? frame.registers[value.slot.row] : row(value.slot);
    return std::as_writable_bytes(std::span(&values[lane], 1));
}

void Warp::narrow_to(Mask lanes) {
    if (lanes != path().lanes) {
        Path others = path();
        others.lanes &= ~lanes;
        paths_.push_back(std::move(others));
    }
    active = path().lanes = lanes;
}

void Warp::jump(U32 pc) {
    if (pc <= path().pc) {
        loops_left_ -= loops_left_ != 0 ? 1 : 0;
        path().has_yielded = spin_.spins(pc, path().pc, path().frame->depth) || loops_left_ == 0;
        if (loops_left_ == 0 && paths_.size() > 1 && long_turns_ < most_long_turns) {
            ++long_turns_;
            for (Path& each : paths_) {
                each.has_yielded = true;
            }
        }
    }
    path().pc = pc;
}

void Warp::enter(const Code& code) {
    auto frame = std::make_shared<Frame>(code, path().frame, path().pc);
    if (frame->depth > deepest_call || frame->base + code.function->frame_size > largest_stack) {
        fault(Outcome::Kind::stack_overflow, first_lane(),
              "the stack overflows, " + std::to_string(frame->depth) + " calls deep");
    }
    reserve_stack(*frame);
    path().frame = std::move(frame);
    path().pc = 0;
    select(current_);
}

void Warp::leave() {
    const std::shared_ptr<Frame> frame = path().frame;
    path().frame = frame->caller;
    path().pc = frame->call + 1;
    spin_.note_return(frame->call, frame->depth);
    select(current_);
}

void Warp::exit() {
    live &= ~path().lanes;
    paths_.erase(paths_.begin() + static_cast<std::ptrdiff_t>(current_));
    // Nobody waits for a thread that has exited.
    if (live == 0) {
        block.warp_has_exited(*this);
    } else {
        release_met_lanes();
        check_barrier();
    }
}

void Warp::meet() {
    path().wait = Path::Wait::lanes;
    release_met_lanes();
}

/// Lanes meet if they run the same kind of instruction, anywhere, and name the same members.
void Warp::release_met_lanes() {
    Mask met = 0;
    for (const Path& each : paths_) {
        Mask alike = 0;
        for (const Path& other : paths_) {
            alike |= each.wait == Path::Wait::lanes && other.wait == each.wait &&
                             other.next().finish == each.next().finish
                         ? other.lanes
                         : 0;
        }
        for (Mask left = each.lanes & alike & ~met; left != 0;) {
            const Mask wanted = members[static_cast<std::size_t>(std::countr_zero(left))] & live;
            Mask present = 0;
            for_lanes(wanted & alike, [&](unsigned lane) {
                present |= Mask{(members[lane] & live) == wanted} << lane;
            });
            met |= present == wanted ? wanted : 0;
            left &= ~present;
        }
    }
    for (std::size_t i = 0, count = paths_.size(); i < count; ++i) {
        if ((paths_[i].lanes & met) != 0) {
            select(i);
            narrow_to(path().lanes & met);
            path().next().finish(*this, path().next());
            path().wait = Path::Wait::none;
            ++path().pc;
        }
    }
}

void Warp::arrive_at_barrier(U32 barrier, U32 expected) {
    path().wait = Path::Wait::barrier;
    path().barrier = barrier;
    path().expected = expected;
    check_barrier();
}

void Warp::check_barrier() {
    const Path& first = paths_[0];
    if (is_at_barrier_ || !std::ranges::all_of(paths_, [&](const Path& each) {
            return each.wait == Path::Wait::barrier && each.barrier == first.barrier;
        })) {
        return;
    }
    is_at_barrier_ = true;
    const bool waits = first.next().finish != nullptr;
    block.arrive(*this, first.barrier, first.expected, waits);
    if (!waits) {
        pass_barrier();
    }
}

void Warp::pass_barrier() {
    is_at_barrier_ = false;
    for (std::size_t i = 0; i < paths_.size(); ++i) {
        select(i);
        if (const Instruction& barrier = path().next(); barrier.finish != nullptr) {
            barrier.finish(*this, barrier);
        }
        path().wait = Path::Wait::none;
        ++path().pc;
    }
}

std::string Warp::where(unsigned lane, const Path& path) const {
    std::string text = "kernel " + demangle(grid.kernel.entry.name) + ", block " +
                       coordinates(block.number, grid.launch.grid) + ", thread " +
                       coordinates(index * warp_size + lane, grid.launch.block) + ", at " +
                       line_of(*path.frame->code.function, *path.next().source);
    const Frame* frame = path.frame.get();
    // The first few callers, and the kernel.
    for (int shown = 0; frame->caller; frame = frame->caller.get(), ++shown) {
        if (const Code& code = frame->caller->code; shown < 3 || frame->depth == 1) {
            text +=
                ", called at " + line_of(*code.function, *code.instructions[frame->call].source);
        }
    }
    return text;
}

void Warp::fault(Outcome::Kind kind, unsigned lane, const std::string& cause) const {
    throw Outcome{kind, where(lane) + ": " + cause};
}

std::size_t Warp::hash_state(std::size_t seed) const {
    for (const Path& each : paths_) {
        seed = hash_with<U32>(
            seed, std::array{each.lanes, each.pc, static_cast<U32>(each.wait), carry, long_turns_});
        for (const Frame* frame = each.frame.get(); frame != nullptr; frame = frame->caller.get()) {
            seed = hash_with<Lanes>(seed + frame->call, frame->registers);
        }
    }
    return hash_with<std::byte>(seed, stack_);
}

} // namespace ferrocu::sim::ptx

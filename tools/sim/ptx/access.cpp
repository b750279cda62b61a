// Finding the bytes behind a warp's addresses, and the mistakes in them.
#include "warp.hpp"

#include <algorithm>
#include <cstdio>
#include <utility>

namespace ferrocu::sim::ptx {
namespace {

bool is_writing(Touch touch) {
    return touch != Touch::read && touch != Touch::strong_read;
}

std::string describe_access(U64 address, unsigned size, Touch touch) {
    constexpr const char* places[] = {"", "shared ", "local ", "parameter "};
    const U64 window = address >> window_shift;
    const bool is_in_window = window < std::size(places);
    std::array<char, 96> text{};
    std::snprintf(
        text.data(), text.size(), "a %s of %u byte%s at %saddress 0x%llx",
        is_writing(touch) ? "write" : "read", size, size == 1 ? "" : "s",
        is_in_window ? places[window] : "",
        static_cast<unsigned long long>(is_in_window ? address & low_bits(window_shift) : address));
    return text.data();
}

U64 to_generic(U64 address, Space space) {
    switch (space) {
    case Space::shared: return shared_window + static_cast<U32>(address);
    case Space::local: return local_window + static_cast<U32>(address);
    // A function's parameters are in its frame, and a kernel's have their window already.
    case Space::parameter: return address >> window_shift == 0 ? local_window + address : address;
    default: return address;
    }
}

/// Adds neighbouring lanes' bytes to a footprint together.
class Marker {
public:
    void add(Footprint& footprint, const UsedMemory& memory, U64 address, unsigned size) {
        const U64 offset = address - memory.begin;
        if (&footprint != footprint_ || offset < begin_ || offset > end_) {
            flush();
            footprint_ = &footprint;
            begin_ = end_ = offset;
        }
        end_ = std::max(end_, offset + size);
    }

    void flush() const {
        if (footprint_ != nullptr) {
            footprint_->add(begin_, end_);
        }
    }

private:
    Footprint* footprint_ = nullptr;
    U64 begin_ = 0, end_ = 0;
};

} // namespace

void Warp::refuse(unsigned lane, U64 address, unsigned size, Touch touch,
                  const std::string& cause) const {
    fault(Outcome::Kind::illegal_address, lane,
          describe_access(address, size, touch) + " is not allowed: " + cause);
}

std::byte* Warp::locate_local(unsigned lane, U64 offset, unsigned size, Touch touch) {
    const Frame* frame = path().frame.get();
    while (frame->base > offset && frame->caller) {
        frame = frame->caller.get();
    }
    const U64 at = offset - frame->base;
    const Variable* nearest = nullptr;
    for (const Variable* each : frame->code.addressed) {
        if (at >= each->offset && at + size <= each->offset + each->size) {
            return local(lane, offset);
        }
        nearest = nearest == nullptr || each->offset <= at ? each : nearest;
    }
    refuse(lane, local_window + offset, size, touch,
           nearest == nullptr
               ? "no function that is running has a variable there"
               : "that is byte " + std::to_string(static_cast<I64>(at - nearest->offset)) +
                     " of the local variables of " + demangle(frame->code.function->name) +
                     ", which have " + std::to_string(nearest->size) + " bytes");
}

Warp::Located Warp::locate(const Instruction& instruction, unsigned size, Touch touch) {
    return locate(addresses_of(instruction), instruction.m.space, size, touch);
}

Warp::Located Warp::locate_one(U64 address, Space space, unsigned size, Touch touch) {
    Lanes addresses;
    addresses[first_lane()] = address;
    return locate(addresses, space, size, touch);
}

Warp::Located Warp::locate(const Lanes& addresses, Space space, unsigned size, Touch touch) {
    Located found;
    UsedMemory* memory = nullptr;
    Marker marker;
    const bool is_global_only = space == Space::global || space == Space::constant;
    const auto locate_global = [&](unsigned lane, U64 address) {
        if (memory == nullptr || !memory->holds(address, size)) {
            memory = grid.global.find(address);
            if (memory == nullptr || !memory->holds(address, size)) {
                refuse(lane, address, size, touch, grid.machine.describe(address));
            }
            if (is_writing(touch) && !memory->is_writable) {
                refuse(lane, address, size, touch, "that memory is read-only");
            }
        }
        if (Range& clear = memory->clear[static_cast<std::size_t>(touch)];
            memory->can_race && (address < clear.begin || address + size > clear.end))
            [[unlikely]] {
            if (const auto other =
                    grid.machine.find_race(*memory, {address, address + size}, touch, clear)) {
                grid.machine.report(where(lane) + ": " + describe_access(address, size, touch) +
                                    " races with " + *other);
            }
        }
        if (touch != Touch::strong_read && grid.launch.finds_races) {
            Footprint& footprint = memory->footprints[static_cast<std::size_t>(touch)];
            if (footprint.first.empty()) [[unlikely]] {
                footprint.first = where(lane);
            }
            marker.add(footprint, *memory, address, size);
        }
        return memory->data + (address - memory->begin);
    };
    for_lanes(active, [&](unsigned lane) {
        const U64 address = to_generic(addresses[lane], space);
        if ((address & (size - 1)) != 0) [[unlikely]] {
            fault(Outcome::Kind::misaligned_address, lane,
                  describe_access(address, size, touch) + " is misaligned: " +
                      (address >> window_shift == 0 ? grid.machine.describe(address)
                                                    : "it must be a multiple of its size"));
        }
        const U64 offset = address & low_bits(window_shift);
        const U64 window = is_global_only ? 0 : address - offset;
        std::byte*& pointer = found.pointers[lane];
        if (window == shared_window) {
            found.in_shared |= Mask{1} << lane;
            if (pointer = block.shared.find(offset, size); pointer == nullptr) [[unlikely]] {
                refuse(lane, address, size, touch, block.shared.describe(offset));
            }
        } else if (window == local_window) {
            found.in_local |= Mask{1} << lane;
            pointer = locate_local(lane, offset, size, touch);
        } else if (window == parameter_window) {
            if (is_writing(touch) || offset + size > grid.launch.arguments.size()) {
                refuse(lane, address, size, touch,
                       "the kernel may only read its parameters' bytes");
            }
            pointer = &grid.launch.arguments[offset];
        } else {
            pointer = locate_global(lane, address);
        }
    });
    marker.flush();
    return found;
}

void Warp::note(const Located& located, unsigned size, Touch touch, Mask changed) {
    const bool is_strong = touch >= Touch::strong_write;
    const bool is_seen = (active & ~located.in_local) != 0;
    if ((changed & ~located.in_local) != 0) {
        ++grid.changes;
        spin_.note_change();
    }
    if (is_seen && touch >= Touch::update) {
        ++grid.polls;
        grid.global_polls += (active & ~located.in_local & ~located.in_shared) != 0 ? 1 : 0;
        spin_.note_poll(located.pointers[first_lane()], path().pc, path().frame->depth);
    }
    if (!grid.launch.finds_races) {
        return;
    }
    const Path& running = path();
    bool has_reported = false;
    const std::byte* last = nullptr;
    for_lanes(located.in_shared, [&](unsigned lane) {
        if (std::exchange(last, located.pointers[lane]) == located.pointers[lane] && changed == 0) {
            return;
        }
        const U64 offset = block.shared.offset_of(last);
        const auto race =
            block.shared.check(offset, size,
                               {running.next().source, running.frame->code.function, 0,
                                static_cast<std::uint16_t>(index * warp_size + lane), 0, is_strong,
                                running.next().m.is_swap},
                               is_writing(touch), (changed >> lane & 1U) != 0);
        if (race && !std::exchange(has_reported, true) &&
            grid.races.emplace(std::minmax(running.next().source, race->other.statement)).second)
            [[unlikely]] {
            grid.machine.report(where(lane) + ": " +
                                describe_access(shared_window + offset, size, touch) +
                                " races with a " + (race->is_write ? "write" : "read") +
                                " by thread " + coordinates(race->other.thread, grid.launch.block) +
                                " at " + line_of(*race->other.function, *race->other.statement) +
                                ", with no barrier between them: " + block.shared.describe(offset));
        }
    });
    if (is_strong && is_seen) {
        const bool releases = has_fenced || !running.next().m.is_counting;
        block.shared.signal(index, releases ? touch : Touch::strong_read);
    }
}

} // namespace ferrocu::sim::ptx

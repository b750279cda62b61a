// Memory of any kind, beside a host model of what it should hold.
#pragma once

#include <algorithm>
#include <array>
#include <random>

#include "../trips.hpp"

namespace test {

enum class Kind { pageable, partly_pinned, hidden_pinned, pinned, device, untracked, managed };

inline constexpr std::array all_kinds{Kind::pageable, Kind::partly_pinned, Kind::hidden_pinned,
                                      Kind::pinned,   Kind::device,        Kind::untracked,
                                      Kind::managed};

inline bool is_plain(Kind kind) {
    return kind < Kind::pinned;
}

/// Everything outside what a copy should write serves as guard bytes.
class Arena {
public:
    Arena(const cu::Stream& stream, Kind kind, std::size_t size, std::size_t seed)
        : kind_(kind), host_(kind < Kind::hidden_pinned ? size : 0) {
        model.assign(sample(size, seed % 1000).begin(), sample(size, seed % 1000).end());
        if (kind == Kind::partly_pinned) {
            registration_ = must(
                cu::Registration<Byte>::create(stream.context(), std::span(host_).first(size / 2)));
        } else if (kind == Kind::pinned || kind == Kind::hidden_pinned) {
            pinned_ = must(cu::PinnedBuffer<Byte>::allocate(stream.context(), size));
        } else if (kind == Kind::managed) {
            managed_ = must(cu::ManagedBuffer<Byte>::allocate(stream.context(), size));
        } else if (kind != Kind::pageable) {
            device_ = must(cu::DeviceBuffer<Byte>::allocate(stream, size));
        }
        visit(0, size, [&](auto all) {
            if constexpr (cu::GpuMemory<decltype(all)>) {
                must(cu::copy(model, all));
            } else {
                std::ranges::copy(model, all.begin());
            }
        });
    }

    /// Calls `use` with a part of it, as the span type of its kind.
    template <class Use>
    void visit(std::size_t offset, std::size_t size, const Use& use) {
        switch (kind_) {
        case Kind::pinned: return use(must(pinned_.slice(offset, size)));
        case Kind::managed: return use(must(managed_.slice(offset, size)));
        case Kind::device: return use(must(device_.slice(offset, size)));
        case Kind::untracked:
            return use(must(cu::DeviceSpan<Byte>::untracked(device_.as_ptr() + offset, size)));
        default:
            return use(std::span((host_.empty() ? pinned_.data() : host_.data()) + offset, size));
        }
    }

    [[nodiscard]] bool matches_model() {
        bool matches = false;
        visit(0, model.size(), [&](auto all) {
            if constexpr (cu::GpuMemory<decltype(all)>) {
                matches = same(contents(all), model);
            } else {
                matches = same(all, model);
            }
        });
        return matches;
    }

    Bytes model;

private:
    Kind kind_;
    Bytes host_;
    cu::Registration<Byte> registration_;
    cu::PinnedBuffer<Byte> pinned_;
    cu::ManagedBuffer<Byte> managed_;
    cu::DeviceBuffer<Byte> device_;
};

/// Calls `use` with a part of each, if they can be copied.
template <class Use>
void visit_pair(Arena& from, std::size_t from_offset, std::size_t from_size, Arena& to,
                std::size_t to_offset, std::size_t to_size, const Use& use) {
    from.visit(from_offset, from_size, [&](auto source) {
        to.visit(to_offset, to_size, [&](auto target) {
            if constexpr (cu::detail::Copyable<decltype(source), decltype(target)>) {
                use(source, target);
            }
        });
    });
}

/// Calls `check(from, to)` for each pair of kinds that can be copied.
template <class Check>
void for_each_direction(const Check& check) {
    for (const Kind from : all_kinds) {
        for (const Kind to : all_kinds) {
            if (!is_plain(from) || !is_plain(to)) {
                INFO("from kind ", static_cast<int>(from), " to kind ", static_cast<int>(to));
                check(from, to);
            }
        }
    }
}

struct Dice {
    std::mt19937_64 engine;

    /// From `low` to `high`, both included.
    std::size_t roll(std::size_t low, std::size_t high) {
        return low + engine() % (high - low + 1);
    }
};

/// How many times the simulator sees a call while `work` runs.
template <class Work>
std::uint64_t count_calls(const char* name, const Work& work) {
    const std::uint64_t before = ferrocu_sim()->calls(name);
    work();
    return ferrocu_sim()->calls(name) - before;
}

} // namespace test

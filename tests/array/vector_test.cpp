// What vectors do in every kind of memory.
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

using Ints = std::vector<int>;

Ints counting(std::size_t count, int start = 0) {
    Ints values(count);
    std::iota(values.begin(), values.end(), start);
    return values;
}

static_assert(!std::is_copy_constructible_v<cu::DeviceVector<int>>);
static_assert(std::is_nothrow_move_constructible_v<cu::DeviceVector<int>>);
static_assert(cu::GpuMemory<cu::DeviceVector<int>> && !std::ranges::range<cu::DeviceVector<int>>);
static_assert(std::ranges::contiguous_range<cu::PinnedVector<int>>);

} // namespace

#define EVERY_VECTOR cu::DeviceVector<int>, cu::PinnedVector<int>, cu::ManagedVector<int>

TEST_CASE_TEMPLATE("a vector follows a std::vector through random changes", V, EVERY_VECTOR) {
    const auto stream = new_stream();
    V vector = must(V::allocate(stream));
    Ints model;
    std::mt19937 random(1);
    for (int step = 0; step < 150; ++step) {
        const std::size_t count = random() % (std::size_t{1} << random() % 13);
        const Ints fresh = counting(count, step * 10'000);
        const auto change = random() % 8;
        INFO("step ", step, ", change ", change, ", count ", count);
        if (change == 0) {
            must(vector.reserve(count));
            CHECK(vector.capacity() >= count);
        } else if (change == 1) {
            must(vector.resize(count, cu::Contents::drop));
            must(cu::copy(stream, fresh, vector));
            model = fresh;
        } else if (change == 2) {
            const std::size_t kept = std::min(count, model.size());
            must(vector.resize(count));
            must(cu::fill(stream, must(vector.slice(kept)), -1));
            model.resize(count, -1);
        } else if (change == 3) {
            must(vector.shrink_to_fit());
            CHECK(vector.capacity() <= 2 * model.size() + 128);
        } else if (change == 4) {
            must(vector.push_back(step));
            model.push_back(step);
        } else {
            must(change == 5 ? vector.append(must(cu::upload(stream, fresh)))
                             : vector.append(fresh));
            model.insert(model.end(), fresh.begin(), fresh.end());
        }
        REQUIRE(vector.capacity() >= vector.size());
        REQUIRE(contents(vector) == model);
    }
}

TEST_CASE_TEMPLATE("spans expire when the elements move, and not before", V, EVERY_VECTOR) {
    V vector = must(V::with_capacity(new_stream(), 100));
    CHECK(vector.empty());
    must(vector.append(counting(10)));
    const auto span = vector.span();
    must(vector.resize(vector.capacity()));
    vector.clear();
    must(vector.reserve(5));
    CHECK(contents(span) == counting(10));
    must(vector.resize(vector.capacity() + 1));
    CHECK(fails(cu::fill(span, 0), ErrorKind::expired));
    CHECK(fails(vector.append(span), ErrorKind::expired));
}

TEST_CASE_TEMPLATE("a vector can be appended to itself", V, EVERY_VECTOR) {
    V vector = must(V::allocate(new_stream(), 0, {.growth = 1}));
    Ints model = counting(100);
    must(vector.append(model));
    for (int i = 0; i < 4; ++i) {
        must(vector.append(vector));
        const Ints half = model;
        model.insert(model.end(), half.begin(), half.end());
    }
    CHECK(contents(vector) == model);
    if constexpr (std::ranges::range<V>) {
        must(vector.resize(vector.capacity()));
        must(vector.push_back(vector[7]));
        CHECK(vector[vector.size() - 1] == 7);
    }
}

TEST_CASE_TEMPLATE("a vector that was moved from is empty and usable", V, EVERY_VECTOR) {
    V first = must(V::allocate(new_stream()));
    must(first.append(counting(5)));
    const auto span = first.span();
    V second = must(V::allocate(new_stream(), 9));
    second = std::move(first);
    CHECK(contents(span) == counting(5));
    CHECK(second.native() == span.native());
    CHECK(first.capacity() == 0); // NOLINT(bugprone-use-after-move)
    must(first.push_back(3));
    CHECK(contents(first) == Ints{3});
}

TEST_CASE_TEMPLATE("a failed growth keeps the contents", V, EVERY_VECTOR) {
    const auto stream = new_stream();
    V vector = must(V::allocate(stream));
    must(vector.append(counting(1000)));
    const auto span = vector.span();
    const auto allocator = must(cu::Allocator::standard(context(), span.kind));
    allocator.set_limit(allocator.usage().reserved);
    CHECK(fails(vector.resize(gib), ErrorKind::out_of_memory, "to 4 GiB: out of memory"));
    CHECK(fails(vector.resize(gib, cu::Contents::drop), ErrorKind::out_of_memory));
    allocator.set_limit(std::nullopt);
    CHECK(fails(vector.reserve(SIZE_MAX / sizeof(int) + 1), ErrorKind::invalid_argument));
    CHECK(fails(vector.resize(SIZE_MAX - 3), ErrorKind::invalid_argument));
    CHECK(vector.size() == 1000);
    CHECK(contents(span) == counting(1000));
}

TEST_CASE_TEMPLATE("an empty vector calls no driver function", V, EVERY_VECTOR) {
    SIMULATOR_ONLY()
    const auto stream = new_stream();
    const auto calls = ferrocu_sim()->calls(nullptr);
    V vector = must(V::allocate(stream));
    CHECK(vector.resize(0));
    CHECK(vector.append(Ints()));
    CHECK(vector.shrink_to_fit());
    CHECK(ferrocu_sim()->calls(nullptr) == calls);
}

TEST_CASE("the growth factor sets how often a vector moves") {
    const auto stream = new_stream();
    const auto moves_with = [&](double growth) {
        auto vector = must(cu::DeviceVector<int>::allocate(stream, 1000, {.growth = growth}));
        int moves = 0;
        for (; vector.capacity() < 500'000; ++moves) {
            const auto before = static_cast<double>(vector.capacity());
            must(vector.resize(vector.capacity() + 1));
            CHECK(static_cast<double>(vector.capacity()) >= before * growth);
        }
        return moves;
    };
    CHECK(moves_with(10) == 3);
    CHECK(moves_with(1.5) > 10);
    for (const double wrong : {0.5, -2.0, std::nan(""), HUGE_VAL}) {
        CHECK(fails(cu::DeviceVector<int>::allocate(stream, 0, {.growth = wrong}),
                    ErrorKind::invalid_argument, "growth factor"));
    }
}

TEST_CASE("a vector takes its memory from the allocator that it is given") {
    const auto stream = new_stream();
    const auto plain = must(cu::Allocator::plain(context()));
    auto vector = must(cu::DeviceVector<char>::allocate(stream, 20 * mib, {4, plain}));
    CHECK(plain.usage().live == 20 * mib);
    // There is room for the old elements and the new size, but not for headroom.
    plain.set_limit(plain.usage().reserved + 30 * mib);
    CHECK(vector.resize(21 * mib));
    plain.set_limit(std::nullopt);
    CHECK(plain.usage().live == 21 * mib);
    CHECK(fails(cu::PinnedVector<char>::allocate(stream, 0, {.allocator = plain}),
                ErrorKind::invalid_argument, "gives device memory"));
}

TEST_CASE("small vectors share pages") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::standard(context()));
    const std::size_t before = pool.usage().reserved;
    std::vector<cu::DeviceVector<int>> vectors;
    vectors.reserve(1000);
    for (int i = 0; i < 1000; ++i) {
        vectors.push_back(must(cu::DeviceVector<int>::allocate(stream, 100)));
    }
    CHECK(pool.usage().reserved <= before + 4 * mib);
}

TEST_CASE("a move comes after other streams' work, and before their later work") {
    const auto own = new_stream();
    const auto writer = new_stream();
    const auto reader = new_stream();
    auto vector = must(cu::DeviceVector<int>::allocate(own, 1000));
    auto seen = must(cu::DeviceBuffer<int>::allocate(reader, 1000));
    must(cu::fill(vector, 1));
    const Gate gate(writer);
    must(cu::fill(writer, vector, 2));
    must(vector.reserve(5000));
    must(cu::copy(reader, vector, seen));
    for (int i = 0; i < 20; ++i) {
        CHECK_FALSE(must(reader.is_done()));
    }
    gate.open();
    CHECK(contents(seen) == Ints(1000, 2));
}

TEST_CASE("the host sees a pinned vector's elements as soon as it has changed") {
    const auto stream = new_stream();
    auto vector = must(cu::PinnedVector<int>::allocate(stream, 4));
    auto device = must(cu::upload(stream, counting(4)));
    must(cu::copy(stream, device, vector));
    must(vector.reserve(1000));
    must(vector.append(device));
    CHECK(Ints(vector.begin(), vector.end()) == Ints{0, 1, 2, 3, 0, 1, 2, 3});

    must(cu::copy(stream, must(vector.slice(2, 4)), device));
    vector.clear();
    must(vector.append(Ints(8, 9)));
    CHECK(contents(device) == Ints{2, 3, 0, 1});
}

// NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
TEST_CASE_TEMPLATE("a moved-from vector is empty, and can be filled again", V,
                   cu::DeviceVector<int>, cu::PinnedVector<int>, cu::ManagedVector<int>) {
    const auto stream = new_stream();
    V vector = must(V::allocate(stream, 10));
    V taken = std::move(vector);
    for (int round = 0; round < 2; ++round) {
        CHECK((vector.empty() && vector.capacity() == 0 && vector.stream() == stream));
        vector.set_ordered(true);
        vector.clear();
        must(vector.shrink_to_fit());
        must(vector.push_back(7));
        CHECK(contents(vector) == std::vector{7});
        taken = std::move(vector);
    }
}
// NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)

// Large device vectors, which grow in place.
#include <optional>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

using Vector = cu::DeviceVector<std::uint8_t>;

/// Writes known bytes at the start and before `end`, which is all that the simulator must back.
void mark(Vector& vector, std::size_t end) {
    must(cu::copy(vector.stream(), noise(100, 1), must(vector.slice(0, 100))));
    must(cu::copy(vector.stream(), noise(100, 2), must(vector.slice(end - 100, 100))));
}

bool is_marked(const Vector& vector, std::size_t end) {
    return contents(must(vector.slice(0, 100))) == noise(100, 1) &&
           contents(must(vector.slice(end - 100, 100))) == noise(100, 2);
}

Vector marked(std::size_t size, const cu::Stream& stream = new_stream()) {
    Vector vector = must(Vector::allocate(stream, size));
    mark(vector, size);
    must(stream.synchronize());
    return vector;
}

cu::Allocator pool() {
    return must(cu::Allocator::standard(context()));
}

std::size_t free_memory() {
    must(context().synchronize());
    must(pool().trim());
    const auto guard = must(context().enter());
    return must(context().device().free_memory());
}

} // namespace

TEST_CASE("a large vector grows in place, past 2^32 elements, with no doubled peak") {
    if (free_memory() < 10 * gib) {
        SKIP("needs 10 GiB");
    }
    const std::size_t live = pool().usage().live;
    pool().reset_peak();
    Vector vector = marked(8 * gib);
    const auto span = must(vector.slice(0, 100));
    must(vector.resize(9 * gib));
    CHECK(vector.size() == 9 * gib);
    CHECK(vector.capacity() == 9 * gib);
    CHECK(vector.native() == span.native());
    CHECK(contents(span) == noise(100, 1));
    CHECK(is_marked(vector, 8 * gib));
    CHECK(pool().usage().peak <= live + 9 * gib + mib);

    must(vector.append(noise(100, 2)));
    CHECK(is_marked(vector, 9 * gib + 100));
    CHECK(vector.capacity() == 9 * gib + 256 * mib);
}

TEST_CASE("growing in place maps a few pieces, and neither copies nor waits") {
    SIMULATOR_ONLY()
    Vector vector = marked(8 * gib);
    const auto count = [](std::initializer_list<const char*> names) {
        std::uint64_t sum = 0;
        for (const char* name : names) {
            sum += ferrocu_sim()->calls(name);
        }
        return sum;
    };
    const auto maps = [&] { return count({"cuMemCreate", "cuMemMap", "cuMemSetAccess"}); };
    const auto before = maps();
    const Gate gate(vector.stream());
    const auto all = count({nullptr});
    must(vector.resize(9 * gib));
    CHECK(maps() == before + 5);
    CHECK(count({nullptr}) <= all + 15);
}

TEST_CASE("a vector keeps its elements as it leaves the pool and comes back") {
    const auto bytes = noise(mib + 1);
    Vector vector = must(Vector::allocate(new_stream()));
    for (int i = 0; i < 40; ++i) {
        must(vector.append(bytes));
    }
    const auto address = vector.native();
    must(vector.resize(500 * mib));
    CHECK(vector.native() == address);
    for (const std::size_t i : {0, 15, 16, 39}) {
        CHECK(contents(must(vector.slice(i * bytes.size(), bytes.size()))) == bytes);
    }
    must(vector.resize(bytes.size()));
    must(vector.shrink_to_fit());
    CHECK(vector.capacity() < 2 * mib);
    CHECK(contents(vector) == bytes);
}

TEST_CASE("shrinking frees the end in place, once the work there is done") {
    const auto other = new_stream();
    Vector vector = marked(100 * mib);
    const auto address = vector.native();
    must(vector.resize(gib));
    const auto end = must(vector.slice(gib - 100));
    auto seen = must(cu::DeviceBuffer<std::uint8_t>::allocate(other, 100));
    must(cu::fill(other, end, 5));
    must(cu::copy(other, end, seen));

    must(vector.resize(100 * mib));
    must(vector.shrink_to_fit());
    CHECK(vector.capacity() == 100 * mib);
    CHECK(vector.native() == address);
    CHECK(fails(cu::fill(end, 0), ErrorKind::expired));
    CHECK(contents(seen) == std::vector<std::uint8_t>(100, 5));
    CHECK(is_marked(vector, 100 * mib));

    const auto kept = vector.span();
    must(vector.shrink_to_fit());
    must(vector.resize(300 * mib));
    mark(vector, 300 * mib);
    CHECK(is_marked(vector, 300 * mib));
    CHECK(cu::fill(must(kept.slice(0, 1)), 0));
}

TEST_CASE("shrinking on a full GPU frees the spare memory, and needs none") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100/2GiB")
    cu::VectorOptions options;
    SUBCASE("a mapped vector") {}
    SUBCASE("a vector in a pool") {
        options.allocator = pool();
    }
    Vector vector = must(Vector::allocate(new_stream(), gib, options));
    std::vector<cu::DeviceBuffer<char>> rivals;
    for (const std::size_t size : {700 * mib + 1, 100 * mib, 3 * mib}) {
        CAPTURE(size);
        rivals.push_back(must(cu::DeviceBuffer<char>::allocate(context(), free_memory())));
        must(vector.resize(size));
        mark(vector, size);
        const auto span = vector.span();
        const std::size_t before = vector.capacity();
        must(vector.shrink_to_fit());
        CHECK(vector.capacity() >= size);
        CHECK(vector.capacity() <= size + std::max(size / 16, 16 * mib));
        CHECK(free_memory() + 2 * mib >= before - vector.capacity());
        CHECK(is_marked(vector, size));
        CHECK(fails(cu::fill(span, 0), ErrorKind::expired));
    }
    vector = must(Vector::allocate(vector.stream()));
    free_memory();
    CHECK(pool().usage().reserved == 0);
}

TEST_CASE("free memory returns after vectors of awkward sizes") {
    const auto stream = new_stream();
    const auto round = [&](std::size_t extra) {
        Vector vector = marked(17 * mib + extra, stream);
        must(vector.resize(101 * mib + extra));
        must(vector.resize(333 * mib + 3 * extra));
    };
    round(1);
    const std::size_t before = free_memory();
    const auto usage = pool().usage();
    for (std::size_t i = 1; i <= 10; ++i) {
        round(i * 12'345);
    }
    // A real driver may take a little for page tables.
    CHECK(free_memory() + (ferrocu_sim() != nullptr ? 0 : 4 * mib) >= before);
    CHECK(pool().usage().live == usage.live);
    CHECK(pool().usage().reserved == usage.reserved);
}

TEST_CASE("slow work on a vector finishes although it is dropped at once") {
    for (const bool is_own_stream : {true, false}) {
        std::optional<Vector> vector = marked(64 * mib);
        const auto stream = is_own_stream ? vector->stream() : new_stream();
        auto seen = must(cu::DeviceBuffer<std::uint8_t>::allocate(stream, 100));
        const Gate gate(stream);
        must(cu::copy(stream, must(vector->slice(64 * mib - 100)), seen));
        vector.reset();
        must(pool().trim());
        gate.open();
        CHECK(contents(seen) == noise(100, 2));
    }
}

TEST_CASE("a large vector is in its allocator's leak report") {
    pool().track_sites(true);
    {
        Vector vector = must(Vector::allocate(new_stream(), 32 * mib));
        must(vector.reserve(64 * mib));
        const auto live = pool().live_allocations();
        REQUIRE(live.size() == 1);
        CHECK(live[0].bytes == 64 * mib);
        CHECK(std::string(live[0].site.file_name()).ends_with("mapped_test.cpp"));
    }
    CHECK(pool().live_allocations().empty());
    pool().track_sites(false);
}

TEST_CASE("a vector can fill nearly the whole GPU, and fails cleanly past it") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100/256MiB")
    Vector vector = marked(150 * mib);
    // Dropped, but still in the pool's cache.
    must(cu::DeviceBuffer<char>::allocate(vector.stream(), 80 * mib));
    must(vector.resize(200 * mib));
    CHECK(vector.capacity() == 200 * mib);
    const auto rival = must(cu::DeviceBuffer<char>::allocate(context(), 30 * mib));
    for (const std::size_t too_much : {250 * mib, gib}) {
        CHECK(
            fails(vector.resize(too_much), ErrorKind::out_of_memory, "grow a vector from 200 MiB"));
    }
    CHECK(vector.size() == 200 * mib);
    CHECK(is_marked(vector, 150 * mib));
}

TEST_CASE("with no addresses to reserve, a large vector grows by moving") {
    ON_MACHINE()
    Vector vector = marked(mib);
    ferrocu_sim()->fail("cuMemAddressReserve:1+");
    must(vector.resize(20 * mib));
    must(vector.resize(40 * mib));
    CHECK(ferrocu_sim()->faults_fired() > 0);
    CHECK(is_marked(vector, mib));
}

TEST_CASE("a vector that outgrows its addresses moves") {
    ON_MACHINE("FERROCU_SIM_FAIL=cuMemAddressReserve:1")
    Vector vector = marked(16 * mib);
    const auto address = vector.native();
    must(vector.resize(256 * mib));
    CHECK(vector.native() == address);
    must(vector.resize(16 * mib));
    must(vector.resize(300 * mib));
    CHECK(vector.native() != address);
    CHECK(is_marked(vector, 16 * mib));
}

TEST_CASE("a failed call anywhere in a growth keeps the contents and leaks nothing") {
    ON_MACHINE()
    const auto stream = new_stream();
    const auto* sim = ferrocu_sim();
    for (const std::size_t start : {kib, 16 * mib}) {
        for (int call = 1;; ++call) {
            INFO("from ", start, ", failing call ", call);
            Vector vector = marked(start, stream);
            const auto fired = sim->faults_fired();
            sim->fail(("*:" + std::to_string(call)).c_str());
            const bool has_grown = vector.resize(gib + 40 * mib).has_value();
            sim->fail(nullptr);
            CHECK(vector.size() == (has_grown ? gib + 40 * mib : start));
            CHECK(is_marked(vector, start));
            if (sim->faults_fired() == fired) {
                break;
            }
        }
    }
    // It may report a failure in a destructor.
    [[maybe_unused]] const auto drained = context().synchronize();
    free_memory();
    CHECK(sim->usage().device_bytes == 0);
    CHECK(pool().usage().reserved == 0);
}

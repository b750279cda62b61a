#include "arena.hpp"

using namespace test;

namespace {

/// Adds pieces from random places to places that are apart, with gaps between.
void add_pieces(cu::Batch& batch, Dice& dice, Arena& from, Arena& to, std::size_t largest) {
    std::vector<std::array<std::size_t, 3>> pieces;
    for (std::size_t at = dice.roll(1, 40); at + largest < to.model.size();) {
        const std::size_t size =
            dice.roll(0, dice.roll(0, 3) == 0 ? largest : std::min<std::size_t>(largest, 300));
        pieces.push_back({dice.roll(0, from.model.size() - size), at, size});
        at += size + dice.roll(0, 40);
    }
    std::ranges::shuffle(pieces, dice.engine);
    for (const auto [source, target, size] : pieces) {
        std::memcpy(to.model.data() + target, from.model.data() + source, size);
        visit_pair(from, source, size, to, target, size,
                   [&](auto here, auto there) { must(batch.add(here, there)); });
    }
}

void check_batch(const cu::Stream& stream, Dice& dice, Kind from_kind, Kind to_kind,
                 std::size_t size, std::size_t largest) {
    Arena from(stream, from_kind, size, 1);
    Arena to(stream, to_kind, size, 2);
    cu::Batch batch;
    add_pieces(batch, dice, from, to, largest);
    const bool blocks = dice.roll(0, 1) == 0;
    must(blocks ? cu::copy(batch) : cu::copy(stream, batch));
    if (!blocks && !is_plain(to_kind)) {
        must(stream.synchronize());
    }
    CHECK(to.matches_model());
    must(stream.synchronize());
}

void check_random_batches(std::uint64_t seed) {
    const auto stream = new_stream();
    Dice dice{std::mt19937_64(seed)};
    for_each_direction([&](Kind from, Kind to) {
        check_batch(stream, dice, from, to, 8000, 200);
        check_batch(stream, dice, from, to, 100'000, 20'000);
    });
}

} // namespace

TEST_CASE("random batches match a host loop in every direction") {
    check_random_batches(1);
}

TEST_CASE("random batches match with staging off") {
    const StagingLimit off(0);
    check_random_batches(2);
}

TEST_CASE("random batches match on a driver that is too old for the built-in kernels") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.8");
    check_random_batches(3);
    CHECK(ferrocu_sim()->calls("cuLaunchKernel") == 0);
}

TEST_CASE("batches with a long table, and with pieces that straddle the engine's runs") {
    const auto stream = new_stream();
    Dice dice{std::mt19937_64(4)};
    for (const auto& [size, largest] : {std::pair(500 * kib, 8UL), std::pair(3 * mib, 100 * kib)}) {
        check_batch(stream, dice, Kind::pageable, Kind::device, size, largest);
        check_batch(stream, dice, Kind::device, Kind::pageable, size, largest);
    }
}

TEST_CASE("a batch of many pieces makes few driver calls") {
    NEEDS_DRIVER(CUDA_VERSION);
    SIMULATOR_ONLY();
    const auto stream = new_stream();
    Dice dice{std::mt19937_64(5)};
    for (const Kind kind : {Kind::pageable, Kind::pinned, Kind::untracked}) {
        Arena from(stream, kind, 200'000, 1);
        Arena to(stream, Kind::device, 200'000, 2);
        cu::Batch batch;
        add_pieces(batch, dice, from, to, 100);
        REQUIRE(batch.size() > 2000);
        CHECK(count_calls(nullptr, [&] { must(cu::copy(stream, batch)); }) < 200);
        CHECK(to.matches_model());
    }
}

TEST_CASE("one batch holds several directions and types, and can run again") {
    const auto stream = new_stream();
    auto numbers = must(cu::DeviceBuffer<int>::allocate(stream, 2));
    auto reals = must(cu::DeviceBuffer<double>::allocate(stream, 1));
    must(cu::fill(reals, 2.5));
    std::array sent{1, 2};
    std::array back{0.0};
    cu::Batch batch;
    CHECK(cu::copy(stream, batch));
    must(batch.add(sent, numbers));
    must(batch.add(reals, back));
    must(cu::copy(stream, batch));
    CHECK(back[0] == 2.5);
    sent[1] = 7;
    must(cu::copy(batch));
    CHECK(contents(numbers) == std::vector{1, 7});

    CHECK(
        fails(batch.add(sent, must(numbers.slice(1))), cu::ErrorKind::invalid_argument, "piece 2"));
    CHECK(fails(batch.add(numbers, numbers), cu::ErrorKind::invalid_argument, "overlap"));
    CHECK(batch.size() == 2);
    reals = {};
    CHECK(fails(cu::copy(stream, batch), cu::ErrorKind::expired));
}

TEST_CASE("a queued batch needs neither the Batch nor its source buffer to stay") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 64));
    const auto queue = [&](Byte value) {
        auto pinned = must(cu::PinnedBuffer<Byte>::allocate(stream.context(), 64));
        std::ranges::fill(pinned, value);
        cu::Batch batch;
        for (std::size_t at = 0; at < 64; at += 8) {
            must(batch.add(must(pinned.slice(at, 8)), must(device.slice(at, 8))));
        }
        must(cu::copy(stream, batch));
    };
    // The first launch in a context would wait for the gate.
    queue(1);
    const Gate gate(stream);
    queue(2);
    auto next = must(cu::PinnedBuffer<Byte>::allocate(stream.context(), 64));
    std::ranges::fill(next, 3);
    gate.open();
    CHECK(all_are(contents(device), 2));
}

TEST_CASE("a batch is captured, unless it has a host range") {
    const auto stream = new_stream();
    Dice dice{std::mt19937_64(6)};
    Arena pinned(stream, Kind::pinned, 2000, 1);
    Arena device(stream, Kind::device, 2000, 2);
    Arena plain(stream, Kind::pageable, 2000, 3);
    cu::Batch allowed;
    cu::Batch refused;
    add_pieces(refused, dice, device, plain, 100);
    add_pieces(allowed, dice, pinned, device, 100);
    const auto graph = must(cu::Graph::capture(stream, [&] {
        CHECK(fails(cu::copy(stream, refused), cu::ErrorKind::capture));
        return cu::copy(stream, allowed);
    }));
    must(graph.launch(stream));
    CHECK(device.matches_model());
}

TEST_CASE("a piece that leaves foreign memory is an error, and no fault") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream.context(), 2 * mib));
    cu::Batch batch;
    for (const std::size_t at : {0UL, 8UL, 16UL, 2 * mib - 4}) {
        must(batch.add(sample(8), must(cu::DeviceSpan<Byte>::untracked(device.as_ptr() + at, 8))));
    }
    CHECK(fails(cu::copy(stream, batch), cu::ErrorKind::invalid_argument));
    CHECK(stream.context().synchronize());
}

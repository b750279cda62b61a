// Random programs with no waits in them must give what running them one step at a time gives.
#include <random>

#include "words.hpp"

using namespace test;

namespace {

constexpr std::size_t side = 16;
constexpr std::size_t elements = side * side;

/// What an operation does to the host's model of the memory.
using Effect = std::function<void()>;

struct Array {
    cu::DeviceVector<unsigned> device;
    /// Shared with the graphs that use it, which go on doing so after a drop.
    std::shared_ptr<Words> model;
};

struct Slice {
    cu::DeviceSpan<unsigned> device;
    std::shared_ptr<Words> whole;
    std::size_t offset;

    [[nodiscard]] std::span<unsigned> model() const {
        return std::span(*whole).subspan(offset, device.size());
    }
};

Effect copying(const Slice& from, const Slice& to) {
    return [=] { std::ranges::copy(from.model(), to.model().begin()); };
}

Effect all_of(std::vector<Effect> effects) {
    return [effects = std::move(effects)] {
        std::ranges::for_each(effects, [](const Effect& effect) { effect(); });
    };
}

class Program {
public:
    Program(std::uint64_t seed, bool is_ordered) : random_(seed), is_ordered_(is_ordered) {
        std::ranges::fill(pinned_, 0);
        pinned_.set_ordered(is_ordered);
        while (arrays_.size() < 4) {
            arrays_.push_back(make_array());
        }
    }

    /// Whether every download on the way, and all the memory at the end, were as in the model.
    bool run(int steps) {
        for (int i = 0; i < steps; ++i) {
            step();
        }
        must(context().synchronize());
        return is_right_ && std::ranges::equal(pinned_, pinned_model_) &&
               std::ranges::all_of(arrays_, [](const Array& array) {
                   return contents(array.device) == *array.model;
               });
    }

private:
    std::size_t below(std::size_t limit) { return random_() % limit; }
    unsigned any_value() { return static_cast<unsigned>(random_()); }
    const cu::Stream& any_stream() { return streams_[below(streams_.size())]; }

    Array make_array() {
        const unsigned value = any_value();
        Array array{must(cu::DeviceVector<unsigned>::allocate(any_stream(), elements)),
                    std::make_shared<Words>(elements, value)};
        array.device.set_ordered(is_ordered_);
        must(cu::fill(any_stream(), array.device, value));
        return array;
    }

    static Slice slice_at(Array& array, std::size_t offset, std::size_t size) {
        return {must(array.device.slice(offset, size)), array.model, offset};
    }

    Slice slice_of(Array& array, std::size_t size) {
        return slice_at(array, below(array.device.size() - size + 1), size);
    }

    Effect mix(const cu::Stream& stream, const Slice& from, const Slice& to) {
        const std::size_t size = to.device.size();
        must(below(2) == 0 ? kernel_.mix.launch(stream, one_block, from.device, to.device, size)
                           : kernel_.mix_from.launch(
                                 stream, one_block, Source{from.device.as_ptr()}, to.device, size));
        return [=] {
            std::ranges::transform(from.model(), to.model(), to.model().begin(),
                                   [](unsigned added, unsigned old) { return 3 * old + added; });
        };
    }

    Effect box(const cu::Stream& stream, Array& from, Array& to) {
        const cu::Dim3 extent{1 + below(side / 2), 1 + below(side / 2)};
        const cu::Origin a{below(side / 2), below(side / 2)};
        const cu::Origin b{below(side / 2), below(side / 2)};
        must(cu::copy_box(stream, from.device, {{side, side}, a}, to.device, {{side, side}, b},
                          extent));
        std::vector<Effect> rows(extent.y);
        for (std::size_t y = 0; y < extent.y; ++y) {
            rows[y] = copying(slice_at(from, (a.y + y) * side + a.x, extent.x),
                              slice_at(to, (b.y + y) * side + b.x, extent.x));
        }
        return all_of(rows);
    }

    Effect batch(const cu::Stream& stream, Array& from, Array& to) {
        cu::Batch pieces;
        std::vector<Effect> effects;
        for (std::size_t row = below(side); row < side; row += 1 + below(3)) {
            const Slice source = slice_of(from, 1 + below(side));
            const Slice target = slice_at(to, row * side, source.device.size());
            must(pieces.add(source.device, target.device));
            effects.push_back(copying(source, target));
        }
        must(cu::copy(stream, pieces));
        return all_of(effects);
    }

    /// Queues something that can be captured.
    Effect operation(const cu::Stream& stream) {
        const std::size_t first = below(arrays_.size());
        Array& source = arrays_[first];
        Array& target = arrays_[(first + 1 + below(arrays_.size() - 1)) % arrays_.size()];
        const Slice from = slice_of(source, 1 + below(elements / 2));
        const Slice to = slice_of(target, from.device.size());
        const std::size_t at = below(elements / 2);
        const auto pinned = must(pinned_.slice(at, to.device.size()));
        const auto host = std::span(pinned_model_).subspan(at, pinned.size());
        const unsigned value = any_value();
        switch (below(7)) {
        case 0:
            must(cu::fill(stream, to.device, value));
            return [=] { std::ranges::fill(to.model(), value); };
        case 1: must(cu::copy(stream, from.device, to.device)); return copying(from, to);
        case 2:
            must(cu::copy(stream, from.device, pinned));
            return [=] { std::ranges::copy(from.model(), host.begin()); };
        case 3:
            must(cu::copy(stream, pinned, to.device));
            return [=] { std::ranges::copy(host, to.model().begin()); };
        case 4: return box(stream, source, target);
        case 5: return batch(stream, source, target);
        default: return mix(stream, from, to);
        }
    }

    /// On two streams, with nothing between them but the fork and the join.
    void capture() {
        std::vector<Effect> effects(2 + below(5));
        const auto graph = must(cu::Graph::capture(streams_[0], [&] {
            must(streams_[1].wait_for(streams_[0]));
            std::ranges::generate(effects, [&] { return operation(streams_[below(2)]); });
            return streams_[0].wait_for(streams_[1]);
        }));
        graphs_.emplace_back(graph, all_of(effects));
    }

    void launch_graph() {
        const auto& [graph, effect] = graphs_[below(graphs_.size())];
        if (const auto launched = graph.launch(any_stream())) {
            effect();
        } else {
            is_right_ &= has_grown_ && launched.error().kind() == Kind::expired;
        }
    }

    void step() {
        Array& array = arrays_[below(arrays_.size())];
        const Slice slice = slice_of(array, 1 + below(elements / 2));
        switch (below(24)) {
        case 0: return capture();
        case 1:
        case 2: return graphs_.empty() ? capture() : launch_graph();
        case 3: array = make_array(); return;
        case 4: {
            const Words added(slice.model().begin(), slice.model().end());
            must(array.device.append(slice.device));
            array.model->insert(array.model->end(), added.begin(), added.end());
            has_grown_ = true;
            return;
        }
        case 5:
            std::ranges::fill(slice.model(), any_value());
            return must(cu::copy(any_stream(), slice.model(), slice.device));
        case 6:
            is_right_ &= std::ranges::equal(downloaded(any_stream(), slice.device), slice.model());
            return;
        case 7:
        case 8:
        case 9: return must(kernel_.linger.launch(any_stream(), {}));
        default: operation(any_stream())();
        }
    }

    const WordKernels& kernel_ = kernels();
    std::mt19937_64 random_;
    bool is_ordered_;
    bool is_right_ = true;
    bool has_grown_ = false;
    Foreign foreign_;
    std::array<cu::Stream, 5> streams_{new_stream(), new_stream(), new_stream(), foreign_.stream,
                                       must(cu::Stream::default_of(context()))};
    cu::PinnedBuffer<unsigned> pinned_ =
        must(cu::PinnedBuffer<unsigned>::allocate(context(), elements));
    Words pinned_model_ = Words(elements);
    std::vector<Array> arrays_;
    std::vector<std::pair<cu::Graph, Effect>> graphs_;
};

constexpr int steps = 150;

} // namespace

TEST_CASE("random programs with no waits give what they give one step at a time") {
    for (std::uint64_t seed = 0; seed < 40; ++seed) {
        CAPTURE(seed);
        CHECK(Program(seed, true).run(steps));
    }
}

TEST_CASE("they do under other schedules of the simulator") {
    if (!is_child()) {
        SIMULATOR_ONLY()
        for (int schedule = 1; schedule <= 8; ++schedule) {
            expect_success(run_this_case({"FERROCU_SIM_SEED=" + std::to_string(schedule)}));
        }
        return;
    }
    for (std::uint64_t seed = 100; seed < 105; ++seed) {
        CAPTURE(seed);
        CHECK(Program(seed, true).run(steps));
    }
}

TEST_CASE("the same programs go wrong when the ordering is taken out") {
    IN_NEW_PROCESS("FERROCU_SIM_RACES=ignore");
    int wrong = 0;
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
        wrong += Program(seed, false).run(steps) ? 0 : 1;
    }
    MESSAGE(wrong, " of 10 went wrong");
    CHECK(wrong > 0);
}

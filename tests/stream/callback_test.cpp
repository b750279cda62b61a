#include <stdexcept>

#include "probes.hpp"

using namespace test;

TEST_CASE("callbacks run in stream order, and their closures are freed") {
    const auto stream = new_stream();
    auto word = must(cu::PinnedBuffer<int>::allocate(context(), 1));
    const auto token = std::make_shared<int>();
    std::vector<int> seen;
    const Gate gate(stream);
    for (int value = 1; value <= 3; ++value) {
        must(cu::fill(stream, word, value));
        must(stream.call(
            [&, token, move_only = std::make_unique<int>()] { seen.push_back(word[0]); }));
    }
    CHECK(token.use_count() == 4);
    gate.open();
    must(stream.synchronize());
    CHECK(seen == std::vector{1, 2, 3});
    CHECK(token.use_count() == 1);
}

TEST_CASE("operations inside a callback are refused") {
    const auto stream = new_stream();
    auto buffer = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    must(stream.call([&] {
        CHECK(fails(stream.synchronize(), Kind::not_permitted, "host callback"));
        CHECK(fails(cu::Stream::create(context()), Kind::not_permitted));
        CHECK(fails(cu::fill(stream, buffer, 1), Kind::not_permitted));
        CHECK(fails(cu::fill(buffer, 1), Kind::not_permitted));
        CHECK(fails(cu::DeviceBuffer<int>::allocate(context(), 1), Kind::not_permitted));
    }));
    must(context().synchronize());
}

TEST_CASE("what a callback throws is reported by the context, once") {
    must(new_stream().call([] { throw std::runtime_error("no luck"); }));
    CHECK(fails(context().synchronize(), Kind::other, "it threw \"no luck\""));
    must(context().synchronize());
}

TEST_CASE("a callback can drop anything, its own stream too") {
    const auto drop_in =
        [](const std::function<void(const cu::Stream&, std::shared_ptr<void>)>& queue) {
            std::vector<int> memory(100);
            {
                const auto stream = new_stream();
                const auto pool = must(cu::Allocator::pool(context()));
                const auto drivers = must(cu::Allocator::driver_pool(context()));
                auto held =
                    std::tuple(stream, must(stream.record()),
                               must(cu::DeviceBuffer<int>::allocate(stream, pool, 1)),
                               must(cu::DeviceBuffer<int>::allocate(stream, drivers, 1)),
                               must(cu::DeviceBuffer<int>::allocate(context(), 1)),
                               must(cu::ManagedBuffer<int>::allocate(context(), 1)),
                               must(cu::PinnedBuffer<char>::allocate(context(), 17 * mib)),
                               must(cu::Registration<int>::create(context(), memory)), pool);
                const Gate gate(stream);
                queue(stream, std::make_shared<decltype(held)>(std::move(held)));
            }
            must(context().synchronize());
            CHECK(must(cu::inspect(memory.data())).kind == cu::MemoryKind::pageable);
        };
    {
        const Gate first_use_pins_its_words(new_stream());
    }
    must(context().synchronize());
    const auto before = ferrocu_sim() != nullptr ? ferrocu_sim()->usage() : ferrocu_sim_usage{};
    drop_in([](const cu::Stream& stream, std::shared_ptr<void> held) {
        must(stream.call([held = std::move(held)]() mutable { held.reset(); }));
    });
    // The library cannot see the start of a callback that it did not queue.
    drop_in([](const cu::Stream& stream, std::shared_ptr<void> held) {
        must(api().launch_host_func(
            stream.native(), [](void* data) { delete static_cast<std::shared_ptr<void>*>(data); },
            new std::shared_ptr<void>(std::move(held))));
    });
    CHECK((ferrocu_sim() == nullptr || driver_holds(before)));
}

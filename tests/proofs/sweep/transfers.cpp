// The rows for copies, fills, generators, text and files.
#include "tensor_files.hpp"

#include "sweep.hpp"

namespace sweep {
namespace {

/// The operation on a stream, or else in its blocking form.
#define EITHER_WAY(function, ...)                                                                  \
    TRIED(blocks ? cu::function(__VA_ARGS__) : cu::function(t.other, __VA_ARGS__))

void copies(Trial& t, bool blocks) {
    auto pinned = must(cu::PinnedBuffer<int>::allocate(t.context, Trial::count));
    auto managed = must(cu::ManagedBuffer<int>::allocate(t.context, Trial::count));
    Ints host(Trial::count);
    EITHER_WAY(copy, t.source, pinned);
    EITHER_WAY(copy, pinned, managed);
    EITHER_WAY(copy, managed, host);
    EITHER_WAY(copy, host, t.target);
    t.expect_known(t.target);
}

void copies_between_gpus(Trial& t, bool blocks) {
    auto far = must(Buffer::allocate(must(cu::Context::primary(gpu(1))), Trial::count));
    EITHER_WAY(copy, t.source, far);
    EITHER_WAY(copy, far, t.target);
    t.expect_known(t.target);
}

void staged_copies(Trial& t, bool blocks) {
    static const Ints sent = pattern(staged_count);
    auto device = must(Buffer::allocate(t.context, staged_count));
    Ints back(staged_count);
    EITHER_WAY(copy, sent, device);
    EITHER_WAY(copy, device, back);
    CHECK(back == sent);
}

void queued_copies(Trial& t) {
    static const Ints sent = pattern(staged_count);
    auto device = must(Buffer::allocate(t.context, staged_count));
    Ints host = sent;
    const auto is_still_ours = [&] { return host.size() == sent.size(); };
    auto up = t([&] { return cu::copy_async(t.other, std::move(host), device); }, is_still_ours);
    host.assign(staged_count, 0);
    auto down = t([&] { return cu::copy_async(t.stream, device, std::move(host)); }, is_still_ours);
    CHECK(TRIED(down.get()) == sent);
    CHECK(TRIED(up.wait_for(cu::Seconds(60))));
    const auto small = TRIED(cu::upload_async(t.stream, std::make_shared<Ints>(t.known)));
    auto array = TRIED(cu::download_async(t.stream, small));
    const auto event = must(t.stream.record());
    CHECK(TRIED(event.synchronize_for(cu::Seconds(60))));
    CHECK(TRIED(t.stream.synchronize_for(cu::Seconds(60))));
    CHECK(std::ranges::equal(TRIED(array.reclaim()), t.known));
}

void fills(Trial& t, bool blocks) {
    EITHER_WAY(fill, t.target, 7);
    CHECK(contents(t.target) == Ints(Trial::count, 7));
    // No driver call repeats a value this wide.
    const auto wide = must(t.target.span().cast<std::array<int, 4>>());
    EITHER_WAY(fill, wide, {1, 2, 3, 4});
    CHECK(contents(must(t.target.slice(Trial::count - 5))) == Ints{4, 1, 2, 3, 4});
}

/// Moves `count` elements up, across and down as two boxes: a narrow one and the rest.
void boxes(Trial& t, bool blocks, std::size_t count) {
    const cu::Dim3 shape(32, count / 64, 2);
    const Ints sent = pattern(count);
    auto first = must(Buffer::allocate(t.context, count));
    auto second = must(Buffer::allocate(t.context, count));
    Ints back(count);
    for (const std::size_t x : {0, 1}) {
        const cu::Placement place{shape, {x}};
        const cu::Dim3 extent(x == 0 ? 1 : shape.x - 1, shape.y, shape.z);
        EITHER_WAY(copy_box, sent, place, first, place, extent);
        EITHER_WAY(copy_box, first, place, second, place, extent);
        EITHER_WAY(copy_box, second, place, back, place, extent);
    }
    CHECK(back == sent);
}

/// Moves them up, across and down in this many pieces.
void batches(Trial& t, bool blocks, std::size_t pieces) {
    auto middle = must(Buffer::allocate(t.context, Trial::count));
    Ints back(Trial::count);
    std::array<cu::Batch, 3> legs;
    for (std::size_t at = 0, size = Trial::count / pieces; at < Trial::count; at += size) {
        const auto on_middle = must(middle.slice(at, size));
        const auto on_target = must(t.target.slice(at, size));
        must(legs[0].add(std::span(t.known).subspan(at, size), on_middle));
        must(legs[1].add(on_middle, on_target));
        must(legs[2].add(on_target, std::span(back).subspan(at, size)));
    }
    for (const cu::Batch& leg : legs) {
        EITHER_WAY(copy, leg);
    }
    CHECK(back == t.known);
}

void text(Trial& t, bool blocks) {
    const auto three = must(t.source.slice(0, 3));
    CHECK(EITHER_WAY(format_columns, three) == must(cu::format_columns(pattern(3))));
    const Scratch folder;
    const std::string path = folder.write("saved", "old");
    t([&] { return blocks ? cu::save_text(three, path) : cu::save_text(t.other, three, path); },
      [&] { return folder.read("saved") == "old"; });
    CHECK(folder.read("saved") == "1\n2\n3\n");
}

void staged_files(Trial& t) {
    static const Ints sent = pattern(staged_count);
    const Scratch folder;
    const std::string path = folder.write("saved", bytes_of(sent));
    const auto loaded = TRIED(cu::load_file<int>(t.other, path));
    // Three regions in one run.
    const std::vector<cu::TensorView> views{{"a", t.source}, {"b", t.source}, {"c", loaded}};
    t([&] { return cu::save_safetensors(t.stream, views, path); },
      [&] { return folder.read("saved") == bytes_of(sent); });
    CHECK(folder.read("saved").ends_with(bytes_of(t.known) + bytes_of(sent)));
}

void column_major_file(Trial& t) {
    const Scratch folder;
    const std::string path =
        folder.write("saved", npy_file(npy_dict("<i4", "2, 2", true), bytes_of<int>({1, 2, 3, 4})));
    const auto tensors = TRIED(cu::load_tensors(t.other, path));
    CHECK(contents(must(tensors[0].as<int>())) == Ints{1, 3, 2, 4});
}

void whole_arrays(Trial& t) {
    const auto uploaded = TRIED(cu::upload(t.stream, t.known));
    CHECK(std::ranges::equal(TRIED(cu::download(t.stream, uploaded)), t.known));
    Ints container(3);
    t([&] { return cu::download(t.stream, uploaded, container); },
      [&] { return container.size() == 3; });
    CHECK(container == t.known);
}

/// Each `make_` function is an allocation and the `fill_` function of its name.
void generators(Trial& t) {
    constexpr std::size_t count = Trial::count;
    CHECK(contents(TRIED(cu::make_filled(t.stream, count, 3))) == Ints(count, 3));
    t.expect_known(TRIED(cu::make_series(t.stream, count, 1)));
    t.expect_known(
        TRIED(cu::make_tabulated(t.stream, count, [&](std::size_t i) { return t.known[i]; })));
    Ints random = contents(TRIED(cu::make_random(t.stream, count, 0, 99)));
    std::ranges::sort(random);
    CHECK(contents(TRIED(cu::make_sorted_random(t.stream, count, 0, 99))) == random);
}

void reorderings(Trial& t) {
    const auto backwards = must(cu::make_series<int>(t.stream, Trial::count, Trial::count - 1, -1));
    auto reversed = must(Buffer::allocate(t.stream, Trial::count));
    TRIED(cu::gather(t.stream, t.source, backwards, reversed));
    TRIED(cu::scatter(t.stream, reversed, backwards, t.target));
    t.expect_known(t.target);
}

} // namespace

Rows transfer_rows() {
    Rows rows{
        {"whole arrays", whole_arrays}, {"queued copies", queued_copies},
        {"staged files", staged_files}, {"a column-major file", column_major_file},
        {"generators", generators},     {"gather and scatter", reorderings},
    };
    for (const bool blocks : {false, true}) {
        const auto add = [&](const char* name, auto run, auto... arguments) {
            rows.push_back({name, [=](Trial& t) {
                                CAPTURE(blocks);
                                run(t, blocks, arguments...);
                            }});
        };
        add("copies", copies);
        add("copies between GPUs", copies_between_gpus);
        add("staged copies", staged_copies);
        add("fills", fills);
        add("small boxes", boxes, Trial::count);
        add("staged boxes", boxes, 32 * kib);
        add("short batches", batches, 2);
        add("long batches", batches, 64);
        add("text", text);
    }
    return rows;
}

} // namespace sweep

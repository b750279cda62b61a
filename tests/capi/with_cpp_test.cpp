// ferrocu.h beside the C++ API, and on many threads and streams.
#include <ferrocu.h>

#include <unistd.h>

#include <future>

#include "probes.hpp"

using namespace test;
using Bytes = cu::DeviceBuffer<std::uint8_t>;

namespace {

bool is_refused(ferrocu_status status, const std::string& words) {
    return status == FERROCU_INVALID_ARGUMENT &&
           std::string(ferrocu_last_error()).find(words) != std::string::npos;
}

/// Allocates, fills and frees on the stream.
void use_once(CUstream stream) {
    void* memory = nullptr;
    REQUIRE(ferrocu_allocate(stream, kib, &memory) == FERROCU_OK);
    REQUIRE(ferrocu_fill(stream, memory, kib, "x", 1) == FERROCU_OK);
    REQUIRE(ferrocu_free(stream, memory) == FERROCU_OK);
}

} // namespace

TEST_CASE("a use of a C++ buffer can be noted from C, and later copies come after it") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    auto buffer = must(Bytes::allocate(context(), kib));
    auto result = must(cu::PinnedBuffer<std::uint8_t>::allocate(context(), kib));
    must(cu::fill(buffer, 1));
    CUstream theirs = foreign_stream();
    const auto entered = must(context().enter());
    const Gate gate(context(), theirs);
    must(api().memset_d8_async(buffer.native(), 2, kib, theirs));
    REQUIRE(ferrocu_note_use(theirs, buffer.as_ptr() + kib - 1) == FERROCU_OK);
    must(cu::copy(stream, buffer, result));
    CHECK_FALSE(must(stream.is_done()));
    gate.open();
    must(stream.synchronize());
    CHECK(std::ranges::count(result, 2) == kib);
    must(api().stream_destroy(theirs));
}

TEST_CASE("C cannot free or unpin what C++ owns, and cannot note it once it is dropped") {
    IN_NEW_PROCESS();
    auto buffer = must(Bytes::allocate(new_stream(), kib));
    auto pinned = must(cu::PinnedBuffer<int>::allocate(context(), 32 * mib / sizeof(int)));
    std::uint8_t* pointer = buffer.as_ptr();
    CHECK(ferrocu_note_use(nullptr, pinned.data()) == FERROCU_OK);
    CHECK(ferrocu_set_ordered(pointer + 1, 0) == FERROCU_OK);
    CHECK(is_refused(ferrocu_free(nullptr, pointer), "C++ buffer"));
    CHECK(is_refused(ferrocu_free(nullptr, pinned.data()), "C++ buffer"));
    CHECK(is_refused(ferrocu_unregister(pinned.data()), "C++ owner"));
    CHECK(must(cu::inspect(pinned.data())).kind == cu::MemoryKind::pinned);
    buffer = {};
    CHECK(is_refused(ferrocu_note_use(nullptr, pointer), "has been freed"));
}

TEST_CASE("freeing pinned memory does not wait for an unrelated stream of the caller's") {
    IN_NEW_PROCESS();
    CUstream busy = foreign_stream();
    CUstream ours = nullptr;
    REQUIRE(ferrocu_stream_create(context().native(), 0, &ours) == FERROCU_OK);
    for (CUstream stream : {ours, CUstream{}}) {
        void* memory = nullptr;
        REQUIRE(ferrocu_allocate_pinned(context().native(), 17 * mib, &memory) == FERROCU_OK);
        const Gate gate(context(), busy);
        std::promise<void> has_returned;
        // A free that waits then fails the case, and does not hang it.
        const std::jthread opener([&gate, returned = has_returned.get_future()] {
            returned.wait_for(std::chrono::seconds(5));
            gate.open();
        });
        CHECK(ferrocu_free(stream, memory) == FERROCU_OK);
        CHECK(ferrocu_stream_synchronize(stream) == FERROCU_OK);
        CHECK(api().stream_query.raw(busy) == CUDA_ERROR_NOT_READY);
        has_returned.set_value();
        must(api().stream_synchronize(busy));
        CHECK(ferrocu_pool_trim(context().native()) == FERROCU_OK);
        CHECK(must(cu::inspect(memory)).kind == cu::MemoryKind::pageable);
    }
    CHECK(ferrocu_stream_destroy(ours) == FERROCU_OK);
    CHECK(ferrocu_stream_destroy(busy) == FERROCU_OK);
}

TEST_CASE("threads use and free each other's allocations, and each is freed once") {
    IN_NEW_PROCESS();
    constexpr std::size_t threads = 8;
    constexpr std::size_t each = 40;
    std::vector<std::uint8_t*> pointers(threads * each);
    const auto on_threads = [](const std::function<void(CUstream, std::size_t)>& work) {
        std::vector<std::jthread> all;
        all.reserve(threads);
        for (std::size_t t = 0; t < threads; ++t) {
            all.emplace_back([&work, t] {
                CUstream ours = nullptr;
                CHECK(ferrocu_stream_create(context().native(), 0, &ours) == FERROCU_OK);
                CUstream theirs = foreign_stream();
                for (std::size_t i = 0; i < each; ++i) {
                    work(std::array{ours, theirs, CUstream{}}[(t + i / 10) % 3], t * each + i);
                }
                CHECK(ferrocu_stream_destroy(ours) == FERROCU_OK);
                CHECK(ferrocu_stream_destroy(theirs) == FERROCU_OK);
            });
        }
    };
    on_threads([&](CUstream stream, std::size_t i) {
        const auto value = static_cast<std::uint8_t>(i);
        CHECK(ferrocu_allocate(stream, 20 * kib, reinterpret_cast<void**>(&pointers[i])) == 0);
        CHECK(ferrocu_fill(stream, pointers[i] + kib, kib, &value, 1) == FERROCU_OK);
    });
    on_threads([&](CUstream stream, std::size_t turn) {
        const std::size_t i = turn % each * threads + turn / each;
        std::uint8_t value = 0;
        CHECK(ferrocu_copy(stream, pointers[i] + kib + 1, &value, 1) == FERROCU_OK);
        CHECK(value == static_cast<std::uint8_t>(i));
        CHECK(ferrocu_free(stream, pointers[i]) == FERROCU_OK);
        CHECK(is_refused(ferrocu_free(stream, pointers[i]), "has been freed"));
    });
    CHECK(must(cu::Allocator::standard(context())).usage().live == 0);
}

TEST_CASE("allocating and freeing on our stream only asks whether its context is still there") {
    ON_MACHINE("FERROCU_SIM_LEAKS=fail");
    CUstream stream = nullptr;
    REQUIRE(ferrocu_stream_create(context().native(), 0, &stream) == FERROCU_OK);
    use_once(stream);
    const auto pair = [&] {
        void* memory = nullptr;
        CHECK(ferrocu_allocate(stream, kib, &memory) == FERROCU_OK);
        CHECK(ferrocu_free(stream, memory) == FERROCU_OK);
    };
    CHECK(calls_in(nullptr, pair) == calls_in("cuCtxGetId", pair));
    CHECK(ferrocu_stream_destroy(stream) == FERROCU_OK);
}

TEST_CASE("a handle that comes back as another stream, or in another context, is that one") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100", "FERROCU_SIM_LEAKS=fail");
    const std::array gpus{context(), must(cu::Context::primary(gpu(1)))};
    const auto owner_on = [](CUstream stream) {
        void* memory = nullptr;
        REQUIRE(ferrocu_allocate(stream, kib, &memory) == FERROCU_OK);
        const auto device = must(cu::inspect(memory)).device;
        REQUIRE(ferrocu_free(stream, memory) == FERROCU_OK);
        return device;
    };
    for (std::size_t round = 0; round < 40; ++round) {
        CUstream theirs = foreign_stream(gpus[round % 2]);
        CHECK(owner_on(theirs) == gpus[round % 2].device());
        must(api().stream_destroy(theirs));
    }
    for (CUstream special : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
        CHECK(owner_on(special) == gpu(0));
        {
            const auto entered = must(gpus[1].enter());
            CHECK(owner_on(special) == gpu(1));
        }
        CHECK(owner_on(special) == gpu(0));
    }
}

TEST_CASE("streams that callers make and destroy leave nothing that adds up") {
    ON_MACHINE("FERROCU_SIM_LEAKS=fail");
    const auto events_after = [](int streams) {
        for (int i = 0; i < streams; ++i) {
            CUstream theirs = foreign_stream();
            REQUIRE(ferrocu_stream_wait_for(theirs, nullptr) == FERROCU_OK);
            void* memory = nullptr;
            REQUIRE(ferrocu_allocate_pinned(context().native(), kib, &memory) == FERROCU_OK);
            REQUIRE(ferrocu_free(theirs, memory) == FERROCU_OK);
            REQUIRE(ferrocu_stream_synchronize(theirs) == FERROCU_OK);
            must(api().stream_destroy(theirs));
        }
        must(context().synchronize());
        REQUIRE(ferrocu_pool_trim(context().native()) == FERROCU_OK);
        return ferrocu_sim()->usage().events;
    };
    const std::uint64_t few = events_after(10);
    CHECK(events_after(200) <= few + 2);
}

TEST_CASE("C exports pinned memory that was made for it, where the GPU can") {
    IN_NEW_PROCESS("FERROCU_SIM_GPUS=gh200", "FERROCU_SIM_LEAKS=fail");
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    void* memory = nullptr;
    int descriptor = -1;
    std::uint64_t offset = 0;
    REQUIRE(ferrocu_allocate_rdma_pinned(context().native(), page + 1, &memory) == FERROCU_OK);
    CHECK(must(cu::inspect(memory)).kind == cu::MemoryKind::pinned);
    const ferrocu_status status =
        ferrocu_export_dma_buf(static_cast<char*>(memory) + page + 5, 10, &descriptor, &offset);
    if (must(cu::rdma_capabilities(gpu())).pinned_dma_buf) {
        REQUIRE(status == FERROCU_OK);
        CHECK(offset == 5);
        CHECK(lseek(descriptor, 0, SEEK_END) == page);
        CHECK(close(descriptor) == 0);
    } else {
        CHECK(status == FERROCU_UNSUPPORTED);
    }
    CHECK(ferrocu_free(nullptr, memory) == FERROCU_OK);
}

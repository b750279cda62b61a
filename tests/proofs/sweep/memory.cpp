// The rows for buffers, allocators, vectors and sharing.
#include "sweep.hpp"

namespace sweep {
namespace {

/// Drops the memory while another stream has yet to read it, and tries to take its place.
template <class Memory>
void use_and_drop(Trial& t, Memory memory) {
    must(cu::copy(t.stream, t.source, memory));
    must(t.other.wait_for(t.stream));
    must(cu::copy(t.other, memory, t.target));
    TRIED(cu::note_use(t.other, memory));
    t.drop(memory);
    auto successor = TRIED(Buffer::allocate(t.stream, Trial::count));
    must(cu::fill(t.stream, successor, -1));
    t.expect_known(t.target);
}

template <class Memory>
Row buffer_row(const char* name) {
    return {name,
            [](Trial& t) { use_and_drop(t, TRIED(Memory::allocate(t.context, Trial::count))); }};
}

/// Memory from the driver, by the simplest resource that a user could write.
struct FromDriver final : cu::MemoryResource {
    cu::Result<void*> allocate(std::size_t bytes) override {
        CUdeviceptr address = 0;
        return api().mem_alloc(&address, bytes).map([&] {
            return reinterpret_cast<void*>(address);
        });
    }

    void deallocate(void* pointer, std::size_t /*bytes*/) noexcept override {
        cu::detail::call_with_retry(api().mem_free, reinterpret_cast<CUdeviceptr>(pointer));
    }
};

Row allocator_row(const char* name, cu::Result<cu::Allocator> (*make)(const cu::Context&)) {
    return {name, [make](Trial& t) {
                t.with([&] { return make(t.context); },
                       [&](const cu::Allocator& allocator) {
                           const auto has_none = [&] { return allocator.usage().live == 0; };
                           const auto allocate = [&] {
                               return Buffer::allocate(t.stream, allocator, Trial::count);
                           };
                           use_and_drop(t, t(allocate, has_none));
                           TRIED(allocator.set_cache_limit(mib));
                           TRIED(allocator.trim());
                       });
            }};
}

void pool_growth(Trial& t) {
    auto large = TRIED(Buffer::allocate(t.other, 2 * mib));
    must(cu::fill(t.other, must(large.slice(0, 1)), 1));
    t.drop(large);
    // The GPU has room for this only once the pool has given up the other.
    const std::size_t count = (must(gpu().free_memory()) + 4 * mib) / sizeof(int);
    auto largest = TRIED(Buffer::allocate(t.context, count));
    t.drop(largest);
}

void registrations(Trial& t) {
    Ints memory(Trial::count);
    auto registered = TRIED(cu::Registration<int>::create(t.context, memory));
    must(cu::copy(t.other, t.source, registered));
    // The user may free the memory as soon as this returns.
    t.drop(registered);
    CHECK(memory == t.known);
    CHECK(must(cu::inspect(memory.data())).kind == cu::MemoryKind::pageable);
}

void large_pinned(Trial& t) {
    auto pinned = TRIED(cu::PinnedBuffer<int>::allocate(t.context, staged_count));
    CHECK(TRIED(cu::inspect(pinned.data())).kind == cu::MemoryKind::pinned);
    t.drop(pinned);
}

void hints(Trial& t) {
    auto managed = must(cu::ManagedBuffer<int>::allocate(t.context, Trial::count));
    must(cu::copy(t.source, managed));
    TRIED(cu::advise(managed, cu::Advice::preferred_location, gpu()));
    TRIED(cu::prefetch(t.stream, managed, gpu()));
    TRIED(cu::withdraw_advice(managed, cu::Advice::preferred_location, gpu()));
    t.expect_known(managed);
}

/// Grows to `large` elements, past that, and back.
template <class Vector>
Row vector_row(const char* name, std::size_t large) {
    return {name, [large](Trial& t) {
                auto vector = TRIED(Vector::with_capacity(t.stream, 1));
                t([&] { return vector.append(t.source); }, [&] { return vector.empty(); });
                const auto change = [&](const auto& operation) {
                    const std::size_t size = vector.size();
                    t(operation, [&] {
                        return vector.size() == size &&
                               contents(must(vector.slice(0, Trial::count))) == t.known;
                    });
                };
                change([&] { return vector.push_back(7); });
                change([&] { return vector.reserve(large); });
                change([&] { return vector.resize(large + large / 4); });
                change([&] { return vector.resize(large); });
                change([&] { return vector.shrink_to_fit(); });
                CHECK(contents(must(vector.slice(Trial::count, 1))) == Ints{7});
                t.expect_known(must(vector.slice(0, Trial::count)));
                t.drop(vector);
            }};
}

void rdma(Trial& t) {
    CHECK(TRIED(cu::rdma_capabilities(gpu())).dma_buf);
    auto buffer = TRIED(cu::RdmaBuffer::on_device(t.context, 100));
    auto exported = TRIED(cu::DmaBuf::of(buffer.device_span()));
    CHECK(exported.size() == buffer.size());
    TRIED(cu::flush_rdma_writes(t.context, cu::RdmaScope::all_devices));
    t.drop(buffer);
    t.drop(exported);
}

void ipc_exports(Trial& t) {
    auto plain = must(Buffer::allocate(t.context, Trial::count));
    CHECK(TRIED(cu::export_ipc(plain)) == must(cu::export_ipc(plain)));
    const auto event = TRIED(cu::create_ipc_event(t.context));
    CHECK(TRIED(cu::export_ipc(event)) != cu::IpcHandle{});
}

void pool_exports(Trial& t) {
    // The first export starts a thread, and cannot do without.
    const cu::IpcHandle first = must(cu::export_ipc(t.target));
    CHECK(TRIED(cu::export_ipc(t.target)) == first);
}

void foreign_memory(Trial& t) {
    auto plain = must(Buffer::allocate(t.context, Trial::count));
    must(cu::copy(t.stream, t.source, plain));
    CHECK(TRIED(plain.context()) == t.context);
    // From its release to its adoption, the memory is the row's to free.
    std::unique_ptr<int, void (*)(int*)> memory(TRIED(plain.release()), [](int* own) {
        api().mem_free.raw(reinterpret_cast<CUdeviceptr>(own));
    });
    const cu::TensorInfo info{"", cu::ElementType::i32, {Trial::count}};
    t.with([&] { return cu::Tensor::adopt(t.other, info, memory.get(), [] {}); },
           [&](const cu::Tensor& tensor) {
               const auto alias = TRIED(cu::Tensor::adopt(t.stream, info, memory.get(), [] {}));
               CHECK(contents(must(alias.as<int>())) == contents(must(tensor.as<int>())));
           });
    auto adopted = TRIED(Buffer::adopt(memory.get(), Trial::count));
    [[maybe_unused]] const int* given = memory.release();
    TRIED(cu::lend(t.other, adopted));
    t.drop(adopted);

    std::unique_ptr<void, std::function<void(void*)>> raw(
        TRIED(cu::detail::allocate_pointer(t.stream, nullptr, 100, true)), [&](void* own) {
            [[maybe_unused]] const auto freed = cu::detail::free_pointer(t.stream, own);
        });
    TRIED(cu::detail::free_pointer(t.other, raw.get()));
    [[maybe_unused]] const void* freed = raw.release();
}

} // namespace

Rows memory_rows() {
    return {
        buffer_row<Buffer>("plain buffers"),
        buffer_row<cu::PinnedBuffer<int>>("pinned buffers"),
        buffer_row<cu::ManagedBuffer<int>>("managed buffers"),
        {"pool buffers",
         [](Trial& t) { use_and_drop(t, TRIED(Buffer::allocate(t.stream, Trial::count))); }},
        allocator_row("a pool", cu::Allocator::pool),
        allocator_row("the driver's pool", cu::Allocator::driver_pool),
        allocator_row("plain memory", cu::Allocator::plain),
        allocator_row("a user's resource",
                      [](const cu::Context& context) {
                          return cu::Allocator::custom(context, std::make_shared<FromDriver>());
                      }),
        {"a pool that grows and must shrink", pool_growth},
        {"registrations", registrations},
        {"a large pinned buffer", large_pinned},
        {"hints", hints},
        vector_row<cu::DeviceVector<int>>("a device vector", 4 * Trial::count),
        vector_row<cu::DeviceVector<int>>("a vector that grows in place", 4 * mib),
        vector_row<cu::PinnedVector<int>>("a pinned vector", 4 * Trial::count),
        vector_row<cu::ManagedVector<int>>("a managed vector", 4 * Trial::count),
        {"RDMA", rdma},
        {"exporting by IPC", ipc_exports},
        {"exporting pool memory", pool_exports},
        {"other code's memory", foreign_memory},
    };
}

} // namespace sweep

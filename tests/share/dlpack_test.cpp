#include <dlpack/dlpack.h>

#include "authored.hpp"

#include <ferrocu/dlpack.hpp>

using namespace test;

namespace {

/// As DLPack 1.0 lays it out. Debian's header is older.
struct VersionedTensor {
    struct {
        std::uint32_t major, minor;
    } version;
    void* manager_ctx;
    void (*deleter)(VersionedTensor*);
    std::uint64_t flags;
    DLTensor dl_tensor;
};

/// Another library's matrix of 2 by 3 floats, which starts one float into its allocation.
struct Produced {
    Produced() {
        const auto entered = must(context().enter());
        CUdeviceptr address = 0;
        must(api().mem_alloc(&address, 28));
        must(api().memcpy_htod(address, Floats{0, 1, 2, 3, 4, 5, 6}.data(), 28));
        must(context().synchronize());
        managed.dl_tensor = {reinterpret_cast<void*>(address),
                             {kDLCUDA, 0},
                             2,
                             {kDLFloat, 32, 1},
                             shape,
                             strides,
                             4};
    }
    ~Produced() {
        CHECK(context().synchronize());
        api().mem_free.raw(reinterpret_cast<CUdeviceptr>(managed.dl_tensor.data));
    }

    std::int64_t shape[2] = {2, 3};
    std::int64_t strides[2] = {3, 1};
    int deletions = 0;
    VersionedTensor managed{
        {1, 3},
        this,
        [](VersionedTensor* self) { ++static_cast<Produced*>(self->manager_ctx)->deletions; },
        0,
        {}};
};

} // namespace

TEST_CASE("an exported buffer is described, is ready on the consumer's stream, and lasts until it "
          "is deleted") {
    const auto stream = new_stream();
    auto buffer = on_gpu(stream, std::vector<short>(6)).into_shared();
    const std::weak_ptr<void> alive = buffer;
    DLManagedTensor* managed = nullptr;
    CHECK(waits_for(
        [&](const cu::Stream& on) { return cu::fill(on, *buffer, 1); },
        [&](const cu::Stream& on) {
            const auto consumer = must(cu::stream_from_dlpack(context(), cu::stream_to_dlpack(on)));
            return cu::to_dlpack<DLManagedTensor>(consumer, buffer, {3, 2}).map([&](auto* made) {
                managed = made;
            });
        }));
    const DLTensor& tensor = managed->dl_tensor;
    CHECK((tensor.data == buffer->as_ptr() && tensor.device.device_type == kDLCUDA &&
           tensor.ndim == 2));
    CHECK((tensor.dtype.code == kDLInt && tensor.dtype.bits == 16 && tensor.dtype.lanes == 1));
    CHECK(std::vector{tensor.shape[0], tensor.shape[1], tensor.strides[0], tensor.strides[1]} ==
          std::vector<std::int64_t>{3, 2, 2, 1});
    CHECK(fails(cu::to_dlpack<DLManagedTensor>(stream, buffer, {4, 2}), Kind::invalid_argument,
                "[4, 2]"));
    buffer.reset();
    CHECK_FALSE(alive.expired());
    managed->deleter(managed);
    CHECK(alive.expired());
}

TEST_CASE("DLPack's numbers for streams mean the context's own") {
    const auto legacy = must(cu::Stream::default_of(context()));
    CHECK(cu::stream_to_dlpack(legacy) == 1);
    CHECK(must(cu::stream_from_dlpack(context(), 1)) == legacy);
    CHECK(must(cu::stream_from_dlpack(context(), -1)) == legacy);
    CHECK(cu::stream_to_dlpack(must(cu::stream_from_dlpack(context(), 2))) == 2);
    CHECK(fails(cu::stream_from_dlpack(context(), -2), Kind::invalid_argument, "-2"));
}

TEST_CASE("a loaded tensor is exported, and comes back ordered with itself") {
    const auto stream = new_stream();
    const Scratch folder;
    const Floats values{1, 2, 3, 4};
    must(cu::save_npy(stream, cu::TensorView("", values, {2, 2}), folder.path("a.npy")));
    std::optional loaded =
        must(must(cu::TensorFile::open(folder.path("a.npy"))).load_all(stream))[0];
    auto* managed = must(cu::to_dlpack<VersionedTensor>(stream, *loaded));
    CHECK((managed->version.major == 1 && managed->flags == 0 &&
           managed->dl_tensor.dtype.code == kDLFloat));
    const auto back = must(cu::from_dlpack(stream, managed));
    CHECK(back.info().shape == std::vector<std::size_t>{2, 2});
    CHECK(waits_for(
        [&](const cu::Stream& on) { return cu::write_value(on, 9, must(loaded->as<float>()), 3); },
        [&](const cu::Stream& on) { return cu::write_value(on, 8, must(back.as<float>()), 3); }));
    loaded.reset();
    CHECK(contents(must(back.as<float>())) == Floats{1, 2, 3, 8});
}

TEST_CASE("an imported tensor follows its producer's work, and is deleted after the library's") {
    Produced produced;
    const auto stream = new_stream();
    const auto other = new_stream();
    auto copy = must(cu::PinnedBuffer<float>::allocate(context(), 6));
    {
        const Gate producing(stream);
        {
            const auto tensor = must(cu::from_dlpack(stream, &produced.managed));
            CHECK(tensor.info() == cu::TensorInfo{"", cu::ElementType::f32, {2, 3}});
            must(cu::copy(other, must(tensor.as<float>()), copy));
        }
        CHECK_FALSE(must(other.synchronize_for(std::chrono::milliseconds(50))));
        CHECK(produced.deletions == 0);
    }
    must(context().synchronize());
    CHECK(Floats(copy.begin(), copy.end()) == Floats{1, 2, 3, 4, 5, 6});
    CHECK(produced.deletions == 1);

    produced.shape[0] = 0;
    CHECK(must(cu::from_dlpack(stream, &produced.managed)).bytes().empty());
    must(context().synchronize());
    CHECK(produced.deletions == 2);
}

TEST_CASE("a tensor that cannot be imported stays its caller's") {
    const auto stream = new_stream();
    const auto refuses = [&](Kind kind, const char* words,
                             const std::function<void(Produced&)>& spoil) {
        Produced produced;
        spoil(produced);
        CHECK(fails(cu::from_dlpack(stream, &produced.managed), kind, words));
        must(context().synchronize());
        CHECK(produced.deletions == 0);
    };
    refuses(Kind::unsupported, "contiguous",
            [](Produced& p) { std::swap(p.strides[0], p.strides[1]); });
    refuses(Kind::unsupported, "read-only", [](Produced& p) { p.managed.flags = 1; });
    refuses(Kind::unsupported, "major version 2", [](Produced& p) { p.managed.version.major = 2; });
    refuses(Kind::unsupported, "code 2 and 24 bits",
            [](Produced& p) { p.managed.dl_tensor.dtype.bits = 24; });
    refuses(Kind::invalid_argument, "in host memory",
            [](Produced& p) { p.managed.dl_tensor.device.device_type = kDLCPU; });
    refuses(Kind::invalid_argument, "on GPU 3",
            [](Produced& p) { p.managed.dl_tensor.device.device_id = 3; });
    refuses(Kind::invalid_argument, "negative", [](Produced& p) { p.shape[0] = -1; });
    refuses(Kind::invalid_argument, "ends after", [](Produced& p) { p.shape[0] = 1 << 30; });
    refuses(Kind::invalid_argument, "", [](Produced& p) { p.shape[0] = std::int64_t{1} << 62; });
}

TEST_CASE("two imports of the same memory are ordered, and each keeps it") {
    Produced produced;
    const auto stream = new_stream();
    std::optional whole = must(cu::from_dlpack(stream, &produced.managed));
    produced.shape[0] = 1;
    produced.managed.dl_tensor.byte_offset = 16;
    std::optional row = must(cu::from_dlpack(stream, &produced.managed));
    CHECK(waits_for([&](const cu::Stream& on) { return cu::fill(on, must(whole->as<float>()), 1); },
                    [&](const cu::Stream& on) { return cu::fill(on, must(row->as<float>()), 2); }));
    produced.managed.dl_tensor.byte_offset = 0;
    CHECK(fails(cu::from_dlpack(stream, &produced.managed), Kind::invalid_argument, "already"));
    whole.reset();
    CHECK(contents(must(row->as<float>())) == Floats{2, 2, 2});
    row.reset();
    must(context().synchronize());
    CHECK(produced.deletions == 2);
}

TEST_CASE("a tensor within a buffer is freed only after the work on it") {
    const auto stream = new_stream();
    const auto other = new_stream();
    auto arena = on_gpu(stream, Floats(8));
    int frees = 0;
    {
        const Gate gate(other);
        must(cu::fill(other,
                      must(must(cu::Tensor::adopt(stream, {"", cu::ElementType::f32, {4}},
                                                  arena.as_ptr() + 4, [&] { ++frees; }))
                               .as<float>()),
                      1));
        must(stream.synchronize());
        CHECK(frees == 0);
    }
    must(context().synchronize());
    CHECK(frees == 1);
}

// What exchange.py calls: each function is one side of a DLPack exchange. They give null, or an
// error's text.
#include <dlpack/dlpack.h>

#include <ferrocu/dlpack.hpp>
#include <ferrocu/ferrocu.hpp>

#include <chrono>
#include <thread>

namespace cu = ferrocu;

namespace {

#if DLPACK_MAJOR_VERSION >= 1
using Managed = DLManagedTensorVersioned;
#else
using Managed = DLManagedTensor;
#endif

const cu::Stream& own_stream() {
    static const cu::Stream stream =
        cu::Device::at(0)
            .and_then(cu::Context::primary)
            .and_then([](const cu::Context& context) { return cu::Stream::create(context); })
            .value();
    return stream;
}

/// So that a consumer which is not ordered after the stream reads too soon.
cu::Result<> delay() {
    return own_stream().call([] { std::this_thread::sleep_for(std::chrono::milliseconds(100)); });
}

const char* text_of(const std::function<cu::Result<>()>& work) {
    static std::string text;
    const cu::Result<> result = work();
    text = result ? "" : result.error().message();
    return result ? nullptr : text.c_str();
}

} // namespace

extern "C" {

int is_versioned() {
    return cu::detail::dlpack::Versioned<Managed> ? 1 : 0;
}

std::intptr_t stream_number() {
    return cu::stream_to_dlpack(own_stream());
}

std::size_t live_bytes() {
    return cu::Allocator::standard(own_stream().context()).value().usage().live;
}

/// A matrix of 0, 1, 2 and so on, which is not written yet when this returns.
const char* export_series(std::size_t rows, std::size_t columns, std::intptr_t consumer,
                          Managed** managed) {
    return text_of([&]() -> cu::Result<> {
        const auto buffer =
            FERROCU_TRY(cu::DeviceBuffer<float>::allocate(own_stream(), rows * columns))
                .into_shared();
        FERROCU_TRY(cu::fill(*buffer, -1.0F));
        FERROCU_TRY(delay());
        FERROCU_TRY(cu::fill_series(own_stream(), *buffer));
        const auto stream = FERROCU_TRY(cu::stream_from_dlpack(own_stream().context(), consumer));
        *managed = FERROCU_TRY(cu::to_dlpack<Managed>(stream, buffer, {rows, columns}));
        return {};
    });
}

const char* export_loaded(const char* path, const char* name, std::intptr_t consumer,
                          Managed** managed) {
    return text_of([&]() -> cu::Result<> {
        const auto all =
            FERROCU_TRY(FERROCU_TRY(cu::TensorFile::open(path)).load_all(own_stream()));
        const auto stream = FERROCU_TRY(cu::stream_from_dlpack(own_stream().context(), consumer));
        *managed = FERROCU_TRY(cu::to_dlpack<Managed>(stream, FERROCU_TRY(all.find(name))));
        return {};
    });
}

/// Saves it as "x", and lets go of it.
const char* import_and_save(Managed* managed, const char* path) {
    const auto save = [&]() -> cu::Result<> {
        const cu::Tensor tensor = FERROCU_TRY(cu::from_dlpack(own_stream(), managed));
        std::vector<cu::TensorView> views{tensor};
        views[0].info.name = "x";
        return cu::save_safetensors(own_stream(), views, path);
    };
    return text_of(
        [&] { return save().and_then([] { return own_stream().context().synchronize(); }); });
}
}

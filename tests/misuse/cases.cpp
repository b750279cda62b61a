// Mistakes that must not compile. With no macro defined, each is its twin, which must.
// `run` defines one macro at a time, and looks for the diagnostic that the comment beside it gives.
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <ferrocu/ferrocu.hpp>

namespace cu = ferrocu;
using Floats = cu::DeviceBuffer<float>;

bool ignores_results(const cu::Stream& stream, Floats& buffer) {
#if defined(IGNORED_RESULT) // nodiscard
    stream.synchronize();
#elif defined(IGNORED_RESULT_OF_TEMPLATE) // nodiscard
    cu::fill(stream, buffer, 1.0F);
#elif defined(IGNORED_BUFFER)             // nodiscard
    Floats::allocate(stream, 1);
#endif
    return stream.synchronize() && cu::fill(stream, buffer, 1.0F) && Floats::allocate(stream, 1);
}

cu::Result<int> unmarked();

bool ignores_other_results() {
    const auto lambda = [] { return cu::Result<>(); };
#if defined(IGNORED_RESULT_OF_OWN_FUNCTION) // nodiscard
    unmarked();
#elif defined(IGNORED_RESULT_OF_LAMBDA) // nodiscard
    lambda();
#elif defined(IGNORED_RESULT_OF_MAP)    // nodiscard
    unmarked().map([](int) {});
#endif
    return unmarked() && lambda() && unmarked().map([](int) {});
}

Floats takes(Floats& buffer) {
#if defined(COPIED_BUFFER) // deleted
    return buffer;
#else
    return std::move(buffer);
#endif
}

cu::DeviceVector<int> takes(cu::DeviceVector<int>& vector) {
#if defined(COPIED_VECTOR) // deleted
    return vector;
#else
    return std::move(vector);
#endif
}

#if defined(INDEXED_DEVICE_BUFFER) // on_host|MemoryKind::device
using Indexed = Floats;
#elif defined(INDEXED_DEVICE_SPAN) // on_host|MemoryKind::device
using Indexed = cu::DeviceSpan<float>;
#else
using Indexed = cu::PinnedSpan<float>;
#endif

float first_of(Indexed& memory) {
    return memory[0];
}

#if defined(PAGEABLE_BUFFER) // host range
cu::Buffer<float, cu::MemoryKind::pageable> no_floats() {
#else
cu::Buffer<float, cu::MemoryKind::pinned> no_floats() {
#endif
    return {};
}

#if defined(DEVICE_SPAN_AS_STD_SPAN) // no viable conversion|could not convert
std::span<float> on_host(cu::DeviceSpan<float>& memory) {
#else
std::span<float> on_host(cu::ManagedSpan<float>& memory) {
#endif
    return memory;
}

#if defined(MISMATCHED_ELEMENTS) // SameElements
cu::Result<> uploads(const std::vector<int>& values, Floats& buffer) {
#else
cu::Result<> uploads(const std::vector<float>& values, Floats& buffer) {
#endif
    return cu::copy(values, buffer);
}

#if defined(CONST_DESTINATION) // Writable
cu::Result<> copies(const Floats& from, const Floats& to) {
#elif defined(CONST_HOST_DESTINATION) // Writable
cu::Result<> copies(const Floats& from, std::span<const float> to) {
#else
cu::Result<> copies(const Floats& from, Floats& to) {
#endif
    return cu::copy(from, to);
}

#if defined(FILE_INTO_CONST) // Writable
cu::Result<> reads(const cu::Stream& stream, const Floats& to) {
#else
cu::Result<> reads(const cu::Stream& stream, Floats& to) {
#endif
    return cu::read_file(stream, "file", to);
}

cu::TensorView views(std::vector<float>& values) {
#if defined(VIEW_OF_TEMPORARY) // Lasting|could not convert
    return {"t", std::vector(values)};
#else
    return {"t", values};
#endif
}

#if defined(CONST_FILL) // Writable
cu::Result<> fills(cu::DeviceSpan<const float> span) {
#else
cu::Result<> fills(cu::DeviceSpan<float> span) {
#endif
    return cu::fill(span, 1.0F);
}

struct Record {
#if defined(NOT_TRIVIALLY_COPYABLE) // copies_as_bytes
    std::string name;
#else
    char name[16];
#endif
};

cu::DeviceBuffer<Record> no_records() {
    return {};
}

cu::Result<cu::Device> first_gpu() {
#if defined(ORDINAL_AS_NAME) // deleted
    return cu::Device::find(0);
#else
    return cu::Device::find("0");
#endif
}

#if defined(HOST_RANGE_AS_KERNEL_ARGUMENT) // KernelArgument
cu::Result<> launches(const cu::Kernel& kernel, const cu::Stream& stream, std::span<float> data) {
#else
cu::Result<> launches(const cu::Kernel& kernel, const cu::Stream& stream, Floats& data) {
#endif
    return kernel.launch(stream, {}, data);
}

using Vector = std::vector<float>;

cu::Result<Floats> queues(const cu::Stream& stream, Vector values) {
#if defined(QUEUED_WITHOUT_MOVE) // OwningRange
    return cu::upload_async(stream, values);
#elif defined(QUEUED_VIEW) // OwningRange
    return cu::upload_async(stream, std::span<float>(values));
#else
    return cu::upload_async(stream, std::move(values));
#endif
}

using Scale = cu::TypedKernel<void(float*, cu::View<const int>, double)>;

cu::Result<> launches_typed(const Scale& scale, const cu::Stream& stream, Floats& data,
                            cu::DeviceBuffer<int>& indices) {
#if defined(CONST_BUFFER_FOR_WRITER) // not const unless
    return scale.launch(stream, {}, std::as_const(data), indices, 2);
#elif defined(BUFFER_OF_OTHER_TYPE)   // elements must be of
    return scale.launch(stream, {}, indices, indices, 2);
#elif defined(VIEW_OF_OTHER_TYPE)     // elements must be of
    return scale.launch(stream, {}, data, data, 2);
#elif defined(HOST_ARRAY_FOR_POINTER) // cannot read a host range
    float host[4]{};
    return scale.launch(stream, {}, host, indices, 2);
#elif defined(BUFFER_FOR_NUMBER)      // only for a pointer or a view
    return scale.launch(stream, {}, data, indices, data);
#elif defined(TOO_FEW_ARGUMENTS)      // one argument for each
    return scale.launch(stream, {}, data, indices);
#else
    return scale.launch(stream, {}, data, std::as_const(indices), 2);
#endif
}

int indexes_view(cu::View<int> view) {
#if defined(VIEW_INDEXED_ON_HOST) // subscript
    return view[0];
#else
    return static_cast<int>(view.size());
#endif
}

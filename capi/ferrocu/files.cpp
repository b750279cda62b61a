// ferrocu.h: files and tensors.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::require;
using capi::with_output;

struct ferrocu_tensor_file { // NOLINT(readability-identifier-naming): the C header's name
    TensorFile opened;
    /// These point into it.
    std::vector<ferrocu_tensor> tensors{};
    std::vector<ferrocu_metadata> metadata{};
};

namespace {

static_assert(FERROCU_F8_E8M0 == static_cast<int>(ElementType::f8_e8m0));

/// A number that is no type stays none, although C's enumeration is the wider.
ElementType element_type_from(int type) noexcept {
    return static_cast<ElementType>(std::min(static_cast<unsigned>(type), 255U));
}

Result<> require_array(const void* items, std::size_t count, const char* name) {
    return count != 0 ? require(items, name) : Result<>();
}

Result<detail::Region> region_or_none(capi::RegionFinder& finder, const void* pointer,
                                      std::size_t bytes, const char* name) {
    return bytes != 0 ? finder.find(pointer, bytes, name) : detail::Region();
}

Result<const char*> c_string(const std::string& text, const char* path) {
    if (text.find('\0') != std::string::npos) {
        return fail(ErrorKind::io, "open " + detail::quote_path(path),
                    detail::quote(text) + " has a zero byte, at which C would cut it");
    }
    return text.c_str();
}

Result<TensorView> view_of(capi::RegionFinder& finder, const ferrocu_tensor& tensor,
                           const char* name) {
    FERROCU_TRY(require(name, "a tensor's name"));
    const std::string of_it = " of " + detail::quote(name);
    FERROCU_TRY(require_array(tensor.shape, tensor.rank, ("the shape" + of_it).c_str()));
    const auto region = FERROCU_TRY(
        region_or_none(finder, tensor.data, tensor.bytes, ("the data" + of_it).c_str()));
    // C lets it hold any number, which C++ could not read as the enumeration.
    int type = 0;
    std::memcpy(&type, &tensor.type, sizeof type);
    return detail::TensorAccess::make(
        {name, element_type_from(type), {tensor.shape, tensor.shape + tensor.rank}}, region);
}

Result<Tensors> load_requested(const Stream& stream, const TensorFile& file,
                               const ferrocu_tensor_request* requests, std::size_t count) {
    if (requests == nullptr && count != file.tensors().size()) {
        return fail(ErrorKind::invalid_argument, detail::concat("load all ", count, " tensors"),
                    detail::concat("the file has ", file.tensors().size()));
    }
    if (requests == nullptr) {
        return file.load_all(stream);
    }
    std::vector<TensorRequest> wanted;
    for (const auto& [name, rows] : std::span(requests, count)) {
        FERROCU_TRY(require(name, "a request's name"));
        wanted.emplace_back(name, rows != nullptr ? std::optional(Rows{rows->first, rows->count})
                                                  : std::nullopt);
    }
    return file.load(stream, wanted);
}

template <class Item>
Result<> give_list(const std::vector<Item>& list, const Item** items, const char* name,
                   std::size_t* count) {
    FERROCU_TRY(require(items, name));
    FERROCU_TRY(require(count, "count"));
    *items = list.data();
    *count = list.size();
    return {};
}

} // namespace

ferrocu_status ferrocu_read_file(CUstream stream, const char* path, uint64_t offset, void* to,
                                 size_t bytes) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(path, "path"));
        capi::RegionFinder finder;
        const auto region = FERROCU_TRY(region_or_none(finder, to, bytes, "the destination"));
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        return detail::read_bytes(home, path, region, offset);
    });
}

ferrocu_status ferrocu_load_file(CUstream stream, const char* path, void** pointer, size_t* bytes) {
    return with_output(__func__, pointer, "pointer", [&]() -> Result<void*> {
        FERROCU_TRY(require(path, "path"));
        FERROCU_TRY(require(bytes, "bytes"));
        const auto home = FERROCU_TRY(capi::home_stream_for(stream));
        const auto loaded =
            std::make_shared<DeviceVector<std::byte>>(FERROCU_TRY(load_file(home, path)));
        void* address = loaded->empty() ? nullptr : capi::keep(detail::region_of(*loaded), loaded);
        *bytes = loaded->size();
        return address;
    });
}

ferrocu_status ferrocu_write_file(CUstream stream, const void* from, size_t bytes,
                                  const char* path) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(path, "path"));
        capi::RegionFinder finder;
        const auto region = FERROCU_TRY(region_or_none(finder, from, bytes, "the source"));
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        return detail::write_bytes(home, region, path);
    });
}

const char* ferrocu_element_type_name(int type) {
    return name_of(element_type_from(type));
}

ferrocu_status ferrocu_tensor_file_open(const char* path, ferrocu_tensor_file** file) {
    return with_output(__func__, file, "file", [&]() -> Result<ferrocu_tensor_file*> {
        FERROCU_TRY(require(path, "path"));
        const auto opened = FERROCU_TRY(TensorFile::open(path));
        auto handle = std::make_unique<ferrocu_tensor_file>(ferrocu_tensor_file{opened});
        handle->tensors.reserve(opened.tensors().size());
        for (const TensorInfo& tensor : opened.tensors()) {
            const char* name = FERROCU_TRY(c_string(tensor.name, path));
            handle->tensors.push_back({name, static_cast<ferrocu_element_type>(tensor.type),
                                       tensor.shape.size(), tensor.shape.data(),
                                       tensor.size_bytes(), nullptr});
        }
        for (const auto& item : opened.metadata()) {
            const char* key = FERROCU_TRY(c_string(item.first, path));
            const char* value = FERROCU_TRY(c_string(item.second, path));
            handle->metadata.push_back({key, value});
        }
        return handle.release();
    });
}

void ferrocu_tensor_file_close(ferrocu_tensor_file* file) {
    delete file;
}

ferrocu_status ferrocu_tensor_file_list(const ferrocu_tensor_file* file,
                                        const ferrocu_tensor** tensors, size_t* count) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(file, "file"));
        return give_list(file->tensors, tensors, "tensors", count);
    });
}

ferrocu_status ferrocu_tensor_file_find(const ferrocu_tensor_file* file, const char* name,
                                        const ferrocu_tensor** tensor) {
    return with_output(__func__, tensor, "tensor", [&]() -> Result<const ferrocu_tensor*> {
        FERROCU_TRY(require(file, "file"));
        FERROCU_TRY(require(name, "name"));
        return &file->tensors[FERROCU_TRY(detail::index_in(file->opened, name))];
    });
}

ferrocu_status ferrocu_tensor_file_get_metadata(const ferrocu_tensor_file* file,
                                                const ferrocu_metadata** metadata, size_t* count) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(file, "file"));
        return give_list(file->metadata, metadata, "metadata", count);
    });
}

ferrocu_status ferrocu_tensor_file_load(CUstream stream, const ferrocu_tensor_file* file,
                                        const ferrocu_tensor_request* requests, size_t count,
                                        void** pointers, void** allocation) {
    return with_output(__func__, allocation, "allocation", [&]() -> Result<void*> {
        FERROCU_TRY(require(file, "file"));
        FERROCU_TRY(require_array(pointers, count, "pointers"));
        const auto home = FERROCU_TRY(capi::home_stream_for(stream));
        const Tensors loaded = FERROCU_TRY(load_requested(home, file->opened, requests, count));
        const auto buffer = loaded.empty() ? nullptr : detail::TensorAccess::buffer(loaded[0]);
        void* address =
            buffer && !buffer->empty() ? capi::keep(detail::region_of(*buffer), buffer) : nullptr;
        for (std::size_t i = 0; i < count; ++i) {
            pointers[i] = loaded[i].bytes().empty() ? nullptr : loaded[i].bytes().as_ptr();
        }
        return address;
    });
}

ferrocu_status ferrocu_save_safetensors(CUstream stream, const ferrocu_tensor* tensors,
                                        size_t count, const ferrocu_metadata* metadata,
                                        size_t metadata_count, const char* path) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require_array(tensors, count, "tensors"));
        FERROCU_TRY(require_array(metadata, metadata_count, "metadata"));
        FERROCU_TRY(require(path, "path"));
        capi::RegionFinder finder;
        std::vector<TensorView> views;
        for (const ferrocu_tensor& tensor : std::span(tensors, count)) {
            views.push_back(FERROCU_TRY(view_of(finder, tensor, tensor.name)));
        }
        Metadata items;
        for (const auto& [key, value] : std::span(metadata, metadata_count)) {
            FERROCU_TRY(require(key, "a key"));
            FERROCU_TRY(require(value, "a value"));
            items.emplace_back(key, value);
        }
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        return save_safetensors(home, views, path, items);
    });
}

ferrocu_status ferrocu_save_npy(CUstream stream, const ferrocu_tensor* tensor, const char* path) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(tensor, "tensor"));
        FERROCU_TRY(require(path, "path"));
        capi::RegionFinder finder;
        const auto view =
            FERROCU_TRY(view_of(finder, *tensor, tensor->name != nullptr ? tensor->name : "array"));
        const auto home = FERROCU_TRY(capi::stream_for(stream));
        return save_npy(home, view, path);
    });
}

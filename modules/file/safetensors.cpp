// The header of a safetensors file.
#include <ferrocu/try.hpp>

import ferrocu.file.json;
import ferrocu.file.header;

namespace ferrocu::detail {
namespace {

constexpr std::string_view metadata_key = "__metadata__";

/// The header's length comes before it, and the data is aligned to this too.
constexpr std::size_t length_bytes = 8;

/// Takes the header's values as they come, so that the first wrong one ends the parse.
class SafetensorsParser {
    using Kind = JsonValue::Kind;

public:
    Result<> take(const JsonValue& value) {
        if (value.path.empty()) {
            return value.kind == Kind::object ? Result<>()
                                              : malformed("its header is not a JSON object");
        }
        if (value.path.size() == 1) {
            FERROCU_TRY(end_tensor());
        }
        return value.path[0] == metadata_key ? take_metadata(value) : take_tensor(value);
    }

    Result<Header> finish() {
        FERROCU_TRY(end_tensor());
        const auto& tensors = header_.tensors;
        if (const auto name = repeated_name(tensors.size(), [&](std::size_t i) -> std::string_view {
                return tensors[i].name;
            })) {
            return malformed("it has two tensors named ", quote(*name));
        }
        if (const auto key = repeated_key(header_.metadata)) {
            return malformed("its metadata has the key ", quote(*key), " twice");
        }
        FERROCU_TRY(check_ranges());
        return std::move(header_);
    }

private:
    enum Field : unsigned { dtype = 1U, shape = 2U, data_offsets = 4U };

    template <class... Pieces>
    [[nodiscard]] tl::unexpected<CudaError> refuse(const Pieces&... cause) const {
        return malformed("the tensor ", quote(header_.tensors.back().name), cause...);
    }

    Result<> take_metadata(const JsonValue& value) {
        if (value.path.size() == 1) {
            const bool is_usual = value.kind == Kind::object || value.kind == Kind::null;
            return is_usual && !std::exchange(has_metadata_, true)
                       ? Result<>()
                       : malformed("its metadata is not one JSON object");
        }
        if (value.kind != Kind::string) {
            return malformed("the value of ", quote(value.path[1]),
                             " in its metadata is not a string");
        }
        header_.metadata.emplace_back(value.path[1], value.text);
        return {};
    }

    Result<> take_tensor(const JsonValue& value) {
        if (value.path.size() == 1) {
            header_.tensors.push_back({value.path[0], {}, {}});
            is_in_tensor_ = true;
            fields_ = 0;
            range_.clear();
            return value.kind == Kind::object ? Result<>() : refuse(" is not a JSON object");
        }
        const std::string& key = value.path[1];
        const unsigned field = key == "dtype"          ? dtype
                               : key == "shape"        ? shape
                               : key == "data_offsets" ? data_offsets
                                                       : 0U;
        // The reference reader passes over other fields too.
        if (field == 0) {
            return {};
        }
        if (value.path.size() > 2) {
            return take_number(value, field == shape ? header_.tensors.back().shape : range_);
        }
        if ((std::exchange(fields_, fields_ | field) & field) != 0) {
            return refuse(" has its ", key, " twice");
        }
        if (value.kind != (field == dtype ? Kind::string : Kind::array)) {
            return refuse(" has a ", key, " that is not ", field == dtype ? "a string" : "a list");
        }
        return field == dtype ? take_type(value.text) : Result<>();
    }

    Result<> take_number(const JsonValue& value, std::vector<std::size_t>& numbers) const {
        if (value.kind != Kind::count) {
            return refuse(" has a value in its ", value.path[1],
                          " that is negative, overflows or is no whole number");
        }
        if (numbers.size() == most_tensor_axes) {
            return refuse(" has more numbers in its ", value.path[1], " than the limit of ",
                          most_tensor_axes);
        }
        numbers.push_back(value.count);
        return {};
    }

    Result<> take_type(std::string_view name) {
        const auto all = element_traits();
        const auto found = std::find_if(
            all.begin(), all.end(), [&](const ElementTraits& each) { return each.name == name; });
        if (found == all.end()) {
            return refuse(" has the unknown dtype ", quote(name));
        }
        header_.tensors.back().type = static_cast<ElementType>(found - all.begin());
        return {};
    }

    Result<> end_tensor() {
        if (!std::exchange(is_in_tensor_, false)) {
            return {};
        }
        if (fields_ != (dtype | shape | data_offsets)) {
            return refuse(" has no ", (fields_ & dtype) == 0   ? "dtype"
                                      : (fields_ & shape) == 0 ? "shape"
                                                               : "data_offsets");
        }
        if (range_.size() != 2 || range_[0] > range_[1] || range_[1] > largest_size) {
            return refuse(" has data_offsets that overflow, or are not a start and an end");
        }
        const TensorInfo& tensor = header_.tensors.back();
        const auto bytes = checked_size(tensor);
        if (!bytes) {
            return malformed(bytes.error().cause());
        }
        if (*bytes != range_[1] - range_[0]) {
            return refuse(" has ", range_[1] - range_[0], " bytes, but its shape and dtype need ",
                          *bytes);
        }
        header_.storage.push_back({range_[0]});
        return {};
    }

    Result<> check_ranges() {
        std::vector<std::tuple<std::uint64_t, std::uint64_t, std::size_t>> ranges;
        ranges.reserve(header_.tensors.size());
        for (std::size_t i = 0; i < header_.tensors.size(); ++i) {
            ranges.emplace_back(header_.storage[i].offset, header_.tensors[i].size_bytes(), i);
        }
        std::sort(ranges.begin(), ranges.end());
        std::size_t previous = 0;
        for (const auto& [offset, bytes, i] : ranges) {
            const std::string& name = header_.tensors[i].name;
            if (offset < header_.data_bytes) {
                return malformed("the tensors ", quote(header_.tensors[previous].name), " and ",
                                 quote(name), " overlap");
            }
            if (offset > header_.data_bytes) {
                return malformed("no tensor has the ", offset - header_.data_bytes,
                                 " bytes before ", quote(name));
            }
            header_.data_bytes += bytes;
            previous = bytes != 0 ? i : previous;
        }
        return {};
    }

    Header header_;
    bool has_metadata_ = false;
    bool is_in_tensor_ = false;
    /// What the latest tensor has had so far.
    unsigned fields_ = 0;
    std::vector<std::size_t> range_;
};

template <class... Pieces>
tl::unexpected<CudaError> unwritable(const Pieces&... cause) {
    return fail(ErrorKind::invalid_argument, "save", concat(cause...));
}

Result<std::string> to_json(const std::string& text) {
    auto written = json_string(text);
    return written ? Result<std::string>(std::move(*written))
                   : unwritable(quote(text), " is not UTF-8");
}

Result<std::string> format_metadata(const Metadata& metadata) {
    if (const auto key = repeated_key(metadata)) {
        return unwritable("the metadata has the key ", quote(*key), " twice");
    }
    std::string text;
    for (const auto& [key, value] : metadata) {
        text += text.empty() ? concat("\"", metadata_key, "\":{") : ",";
        text += FERROCU_TRY(to_json(key)) + ":";
        text += FERROCU_TRY(to_json(value));
    }
    return text.empty() ? text : text + "}";
}

} // namespace

Result<Header> parse_safetensors(std::string_view text) {
    SafetensorsParser parser;
    FERROCU_TRY(walk_json(text, length_bytes, "its header",
                          [&](const JsonValue& value) { return parser.take(value); }));
    return parser.finish();
}

Result<std::string> format_safetensors(std::span<const TensorView> tensors,
                                       std::span<const std::size_t> order,
                                       const Metadata& metadata) {
    if (const auto name = repeated_name(tensors.size(), [&](std::size_t i) -> std::string_view {
            return tensors[i].info.name;
        })) {
        return unwritable("two tensors are named ", quote(*name));
    }
    std::vector<std::size_t> offsets(tensors.size());
    std::size_t end = 0;
    for (const std::size_t i : order) {
        offsets[i] = std::exchange(end, end + tensors[i].info.size_bytes());
    }
    std::string text = FERROCU_TRY(format_metadata(metadata));
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        const TensorInfo& tensor = tensors[i].info;
        if (tensor.name == metadata_key) {
            return unwritable("safetensors keeps the name ", quote(metadata_key), " for itself");
        }
        if (tensor.type == ElementType::c128) {
            return unwritable("safetensors has no C128, which is the type of ", quote(tensor.name));
        }
        text += text.empty() ? "" : ",";
        text += FERROCU_TRY(to_json(tensor.name));
        text += concat(R"(:{"dtype":")", ferrocu::name_of(tensor.type), R"(","shape":)",
                       format_shape(tensor.shape), R"(,"data_offsets":[)", offsets[i], ",",
                       offsets[i] + tensor.size_bytes(), "]}");
    }
    const std::uint64_t length = round_up(text.size() + 2, length_bytes);
    if (length > longest_header) {
        return unwritable("the header would have ", length, " bytes, and the limit is ",
                          longest_header);
    }
    text = concat(std::string_view(reinterpret_cast<const char*>(&length), length_bytes), "{", text,
                  "}");
    text.resize(length_bytes + length, ' ');
    return text;
}

} // namespace ferrocu::detail

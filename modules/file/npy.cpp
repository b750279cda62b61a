// The header of a .npy file, which is a Python dict.
#include <ferrocu/try.hpp>

import ferrocu.file.header;

namespace ferrocu::detail {
namespace {

class NpyParser {
public:
    explicit NpyParser(std::string_view text) noexcept : rest_(text) {}

    Result<Header> parse() {
        FERROCU_TRY(expect("{"));
        while (!accept("}")) {
            FERROCU_TRY(take_item());
            if (!accept(",")) {
                FERROCU_TRY(expect("}"));
                break;
            }
        }
        if (skip_spaces(); !rest_.empty()) {
            return unexpected("its end");
        }
        for (const char* key : {"descr", "fortran_order", "shape"}) {
            if (!seen_.contains(key)) {
                return malformed("its header has no ", key);
            }
        }
        const auto bytes = checked_size(tensor_);
        if (!bytes) {
            return malformed(bytes.error().cause());
        }
        // With at most one axis that is longer than 1, the two orders are the same.
        storage_.is_column_major &=
            std::count_if(tensor_.shape.begin(), tensor_.shape.end(),
                          [](std::size_t length) { return length > 1; }) > 1;
        return Header{{tensor_}, {storage_}, {}, *bytes};
    }

private:
    void skip_spaces() noexcept {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    }

    bool accept(std::string_view token) noexcept {
        skip_spaces();
        const bool is_there = rest_.starts_with(token);
        rest_.remove_prefix(is_there ? token.size() : 0);
        return is_there;
    }

    [[nodiscard]] tl::unexpected<CudaError> unexpected(std::string_view wanted) const {
        return malformed("its header has ", rest_.empty() ? "its end" : quote(rest_, 20),
                         " in place of ", wanted);
    }

    Result<> expect(std::string_view token) {
        return accept(token) ? Result<>() : unexpected(quote(token));
    }

    Result<std::string_view> take_string() {
        // Python 2 marks Unicode.
        accept("u");
        const bool is_quoted = rest_.starts_with('\'') || rest_.starts_with('"');
        const std::size_t end = is_quoted ? rest_.find(rest_.front(), 1) : std::string_view::npos;
        if (end == std::string_view::npos) {
            return unexpected("a string");
        }
        return std::exchange(rest_, rest_.substr(end + 1)).substr(1, end - 1);
    }

    Result<> take_item() {
        const std::string_view key = FERROCU_TRY(take_string());
        FERROCU_TRY(expect(":"));
        if (!seen_.insert(key).second) {
            return malformed("its header has ", quote(key), " twice");
        }
        if (key == "descr") {
            return take_type();
        }
        if (key == "shape") {
            return take_shape();
        }
        if (key != "fortran_order") {
            return malformed("its header has the unknown key ", quote(key));
        }
        storage_.is_column_major = accept("True");
        return storage_.is_column_major || accept("False") ? Result<>()
                                                           : unexpected("True or False");
    }

    Result<> take_type() {
        if (accept("[") || accept("(")) {
            return malformed("its elements are structures; save each field as an array of its own");
        }
        const std::string_view descr = FERROCU_TRY(take_string());
        const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
        if (code.starts_with('O')) {
            return malformed("its elements are Python objects in a pickle, which is never loaded");
        }
        const auto all = element_traits();
        const auto found = std::find_if(all.begin(), all.end(), [&](const ElementTraits& each) {
            return !code.empty() && each.npy_code == code;
        });
        if (code == "V1" || code == "V2" || code == "f1") {
            return malformed(
                "its dtype ", quote(descr),
                " does not say which type it is; save bfloat16 and float8 as safetensors");
        }
        if (found == all.end()) {
            return malformed("its dtype ", quote(descr), " is not a number that a GPU has");
        }
        tensor_.type = static_cast<ElementType>(found - all.begin());
        if (descr.starts_with('>')) {
            storage_.swapped_word = found->bits / (code.starts_with('c') ? 16 : 8);
        }
        return {};
    }

    Result<> take_shape() {
        FERROCU_TRY(expect("("));
        while (!accept(")")) {
            const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
            const auto length = parse_number(digits);
            if (!length) {
                return digits.empty() ? unexpected("a length")
                                      : malformed("a length in its shape overflows");
            }
            tensor_.shape.push_back(*length);
            rest_.remove_prefix(digits.size());
            // Python 2 marks long integers.
            accept("L");
            if (!accept(",")) {
                return expect(")");
            }
        }
        return {};
    }

    std::string_view rest_;
    std::set<std::string_view> seen_;
    TensorInfo tensor_{"array", {}, {}};
    Storage storage_;
};

} // namespace

Result<Header> parse_npy(std::string_view text) {
    return NpyParser(text).parse();
}

Result<std::string> format_npy(const TensorInfo& tensor) {
    const ElementTraits& traits = element_traits()[static_cast<std::size_t>(tensor.type)];
    if (traits.npy_code.empty()) {
        return fail(ErrorKind::invalid_argument, "save",
                    concat(".npy has no ", traits.name, "; save it as safetensors"));
    }
    std::string text = concat("{'descr': '", traits.bits == 8 ? "|" : "<", traits.npy_code,
                              "', 'fortran_order': False, 'shape': (");
    for (const std::size_t length : tensor.shape) {
        text += concat(length, ", ");
    }
    text += ")}";
    // Version 1.0, whose two bytes of length suffice. NumPy aligns the data to 64.
    const std::size_t length = round_up(recognised_bytes + text.size() + 1, 64) - recognised_bytes;
    text.resize(length - 1, ' ');
    const std::array<char, 4> fields{1, 0, static_cast<char>(length),
                                     static_cast<char>(length >> 8U)};
    return concat(npy_magic, std::string_view(fields.data(), fields.size()), text, "\n");
}

} // namespace ferrocu::detail

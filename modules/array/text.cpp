#include <ferrocu/try.hpp>

import ferrocu.trace;
import ferrocu.stream;
import ferrocu.memory.raw;
import ferrocu.transfer;
import ferrocu.array;
import ferrocu.array.output;

namespace ferrocu::detail {
namespace {

/// Arrays are fetched, and text is written, this much at a time, so that any size fits the host.
constexpr std::size_t chunk_size = mib;

template <class T, class... Style>
void write_chars(std::string& text, T number, Style... style) {
    std::array<char, 64> digits{};
    text.append(digits.data(),
                std::to_chars(digits.data(), digits.data() + digits.size(), number, style...).ptr);
}

/// Calls `take(index, text)` for each element in turn.
template <class Take>
Result<> for_each_text(const Stream* stream, const Printable& array, const Take& take) {
    const Region& region = array.region;
    const std::size_t size = array.element_size;
    const bool is_host_range = region.kind == MemoryKind::pageable;
    const std::size_t step = std::min(region.bytes, round_up(chunk_size, size));
    // An element's alignment divides its size.
    const auto chunk = FERROCU_TRY(
        allocate_on_host(is_host_range ? 0 : step, std::size_t{1} << std::countr_zero(size)));
    FERROCU_TRY(check_alive({&region, 1}));
    for (std::size_t done = 0; done < region.bytes; done += step) {
        const Region part = region.part(done, std::min(step, region.bytes - done));
        const Region seen = is_host_range ? part : host_region(chunk.get(), part.bytes);
        if (!is_host_range) {
            FERROCU_TRY(copy_bytes(stream, part, seen, size));
        }
        for (std::size_t at = 0; at < part.bytes; at += size) {
            const std::size_t index = (done + at) / size;
            FERROCU_TRY(take(
                index, array.print(index, reinterpret_cast<const std::byte*>(seen.address + at))));
        }
    }
    return {};
}

/// What follows an element.
char separator(const Printable& array, std::size_t index, std::size_t columns) {
    const std::size_t next = index + 1;
    return next % columns == 0 || next * array.element_size == array.region.bytes ? '\n' : ' ';
}

/// Characters and not bytes, so that UTF-8 text lines up.
std::size_t width_of(std::string_view text) {
    return static_cast<std::size_t>(std::count_if(text.begin(), text.end(), [](char byte) {
        return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U;
    }));
}

std::string lay_out(const Printable& array, const std::vector<std::string>& cells,
                    const FormatOptions& options) {
    std::size_t width = 0;
    for (const std::string& cell : cells) {
        width = std::max(width, width_of(cell));
    }
    const std::size_t index_width =
        concat((cells.size() - 1) / options.columns * options.columns).size();
    std::string text;
    for (std::size_t i = 0; i < cells.size(); ++i) {
        if (options.indices && i % options.columns == 0) {
            const std::string index = concat(i);
            text.append(index_width - index.size(), ' ').append(index).append(": ");
        }
        text.append(width - width_of(cells[i]), ' ').append(cells[i]);
        text += separator(array, i, options.columns);
    }
    return text;
}

Result<> run_as(const std::string& operation, std::size_t columns,
                const std::function<Result<>()>& work) {
    if (columns == 0) {
        return fail(ErrorKind::invalid_argument, operation, "there must be at least one column");
    }
    return catch_as_error(operation, work).map_error([&](const CudaError& error) {
        return error.during(operation);
    });
}

} // namespace

void write_number(std::string& text, float number) {
    // A reader that goes through double would round this one's shortest text to its neighbour.
    if (number == 7.038531e-26F || number == -7.038531e-26F) {
        write_chars(text, number, std::chars_format::scientific, 8);
    } else {
        write_chars(text, number);
    }
}

void write_number(std::string& text, double number) {
    write_chars(text, number);
}

void write_number(std::string& text, long double number) {
    write_chars(text, number);
}

void write_number(std::string& text, long long number) {
    write_chars(text, number);
}

void write_number(std::string& text, unsigned long long number) {
    write_chars(text, number);
}

Result<std::string> format_array(const Stream* stream, const Printable& array,
                                 const FormatOptions& options) {
    std::string text;
    FERROCU_TRY(run_as("format an array", options.columns, [&] {
        std::vector<std::string> cells;
        const auto keep = [&](std::size_t /*index*/, std::string cell) {
            cells.push_back(std::move(cell));
            return Result<>();
        };
        return for_each_text(stream, array, keep).map([&] {
            text = lay_out(array, cells, options);
        });
    }));
    return text;
}

Result<> save_array(const Stream* stream, const Printable& array, const std::string& path,
                    std::size_t columns) {
    return run_as("save " + quote_path(path), columns, [&]() -> Result<> {
        const LibraryRange range("save text");
        Output file = FERROCU_TRY(Output::open(path));
        std::string text;
        FERROCU_TRY(for_each_text(stream, array, [&](std::size_t index, const std::string& cell) {
            text += cell;
            text += separator(array, index, columns);
            return text.size() < chunk_size ? Result<>() : file.write(std::exchange(text, {}));
        }));
        FERROCU_TRY(file.write(text));
        return file.commit();
    });
}

} // namespace ferrocu::detail

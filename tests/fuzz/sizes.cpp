// Sizes, as the command's options take them.
#include "fuzz.hpp"

void try_input(std::string_view input) {
    const auto size = cu::detail::parse_size(input);
    if (!size) {
        const cu::CudaError error(cu::ErrorKind::invalid_argument, "read a size", size.error());
        return require(!size.error().empty() && is_tidy(error, error.kind()));
    }
    require(input.size() <= cu::detail::longest_input && *size <= std::size_t{1} << 53U);
    require(cu::detail::parse_size(std::to_string(*size)).value() == *size);
    // Below the units that are written but not read, what is written reads back to within its
    // digit.
    if (*size < std::size_t{1000} << 40U) {
        const auto again = cu::detail::parse_size(cu::detail::format_size(*size));
        require(again && std::max(*again, *size) - std::min(*again, *size) <= *size / 19);
    }
}

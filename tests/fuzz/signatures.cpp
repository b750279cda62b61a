// What tells of kernels' parameters: demangled names, PTX, cubins, fatbins and CUDA source.
#include "fuzz.hpp"

#include <ferrocu/kernel.image.hpp>
#include <ferrocu/kernel.probe.hpp>
#include <ferrocu/kernel.source.hpp>

using namespace cu::detail;

void try_input(std::string_view input) {
    const auto from_type = parse_parameters(input);
    for (const KernelParameter& each : from_type.value_or(KernelParameters())) {
        require(input.find(each.name) != std::string_view::npos);
        require(each.is_pointer == (each.access != PointeeAccess::unknown));
        // A struct of the right size serves for anything.
        require(each.values.contains(ScalarType::other));
    }

    for (const auto& [symbol, declared] : parse_entries(input).by_symbol) {
        const auto signature = KernelSignature::of({from_type, declared.from_ptx}, {});
        require(declared.from_ptx && signature.is_counted &&
                signature.parameters.size() == declared.from_ptx->size());
    }

    SignatureProbes probes;
    probes.scan(input);
    for (const std::string& kernel : probes.kernels()) {
        // Nothing but a name is written into the source.
        require(!kernel.empty() && kernel.find_first_of(" \n\"'(){};#\\") == std::string::npos);
    }

    if (std::string ptx(input); clean_ptx(ptx)) {
        require(std::ranges::all_of(ptx.substr(0, ptx.find('\0')),
                                    [](unsigned char c) { return c < 0x80; }));
    }
    require(!clean_source(input).value_or("").starts_with(byte_order_mark));

    const auto bytes = std::as_bytes(std::span(input));
    const auto format = inspect_image(bytes);
    require(!format || is_binary_image(input) == (*format != ImageFormat::ptx));
    for (const auto& [symbol, declared] : count_parameters(bytes).by_symbol) {
        require(declared.count.value_or(0) <= input.size());
    }
    require(newest_in_fatbin(bytes, ImageFormat::ptx).value_or("").size() <= 256 * mib);
}

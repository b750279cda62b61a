// What tells of kernels' parameters: demangled names, PTX, fatbins and CUDA source.
#include "fuzz.hpp"

#include <ferrocu/kernel.image.hpp>
#include <ferrocu/kernel.probe.hpp>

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

    if (const auto ptx = ptx_in_fatbin(std::as_bytes(std::span(input)))) {
        require(ptx->data()[ptx->text().size()] == '\0');
    }
}

#include "syntax.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace ferrocu::sim::ptx {

std::string demangle(std::string_view symbol) {
    constexpr std::size_t longest = 300;
    // With -rdc, nvcc puts this and the file's name before a name that is not visible outside.
    if (const std::size_t own = symbol.find("__Z");
        symbol.starts_with("__nv_static_") && own != symbol.npos) {
        symbol.remove_prefix(own + 1);
    }
    std::string name(symbol);
    const std::unique_ptr<char, void (*)(void*)> plain(
        name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                               : nullptr,
        std::free);
    name = plain ? plain.get() : name;
    constexpr std::string_view unnamed = "(anonymous namespace)::";
    for (std::size_t at = 0; (at = name.find(unnamed, at)) != name.npos;) {
        name.erase(at, unnamed.size());
    }
    return name.size() > longest ? name.substr(0, longest) + "..." : name;
}

} // namespace ferrocu::sim::ptx

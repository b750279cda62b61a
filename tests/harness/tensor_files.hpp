// Tensor files, put together by hand and not by the library.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace test {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string safetensors_file(const std::string& header, const std::string& data = "") {
    return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

/// One item of a safetensors header.
inline std::string entry(const std::string& name, const std::string& type, const std::string& shape,
                         std::size_t begin, std::size_t end) {
    return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape +
           R"(],"data_offsets":[)" + std::to_string(begin) + "," + std::to_string(end) + "]}";
}

inline std::string npy_file(const std::string& header, const std::string& data = "",
                            char major = 1) {
    const std::string length =
        bytes_of<std::uint64_t>({header.size()}).substr(0, major == 1 ? 2 : 4);
    return std::string("\x93NUMPY") + major + '\0' + length + header + data;
}

inline std::string npy_dict(const std::string& descr, const std::string& shape,
                            bool is_fortran = false) {
    return "{'descr': '" + descr + "', 'fortran_order': " + (is_fortran ? "True" : "False") +
           ", 'shape': (" + shape + "), }\n";
}

} // namespace test

#include "error.hpp"

#include <cstdio>
#include <sstream>

#include <ferrocu/support.hpp>

namespace ferrocu::sim {

void print_diagnostic(const std::string& message) {
    std::string text = "ferrocu sim: ";
    std::istringstream lines(message);
    for (std::string line; std::getline(lines, line);) {
        text += detail::escape(line) + "\n";
    }
    std::fputs(text.c_str(), stderr);
}

void explain_and_fail(CUresult code, const std::string& message) {
    print_diagnostic(message);
    throw Failure{code};
}

} // namespace ferrocu::sim

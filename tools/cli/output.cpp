#include "output.hpp"

#include <nlohmann/json.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

Json to_object(const Record& record) {
    Json object = Json::object();
    for (const auto& [name, value] : record) {
        // Adding keys one by one would search all the earlier ones.
        const auto* texts = std::get_if<TextObject>(&value);
        object[name] = texts != nullptr
                           ? Json(Json::object_t(texts->begin(), texts->end()))
                           : std::visit([](const auto& held) { return Json(held); }, value);
    }
    return object;
}

} // namespace

void reserve_standard_descriptors() {
    for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (fcntl(descriptor, F_GETFD) < 0) {
            // It gets the lowest free number. /dev/null would work if reopened as /dev/stdin.
            open("/", O_PATH | O_CLOEXEC);
        }
    }
}

bool finish_output() {
    // A network file system may report a failed write only at a close.
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 && close(dup(STDOUT_FILENO)) == 0;
}

void print_json(const Record& record, const std::string& list_name,
                const std::vector<Record>& items) {
    Json object = to_object(record);
    if (!list_name.empty()) {
        Json& list = object[list_name] = Json::array();
        for (const Record& item : items) {
            list.push_back(to_object(item));
        }
    }
    // In ASCII, so that a terminal finds no control in it. A file's name need not be UTF-8.
    std::puts(object.dump(2, ' ', true, Json::error_handler_t::replace).c_str());
}

void print_line(const Line& line, const std::vector<std::size_t>& widths) {
    std::string text;
    for (std::size_t i = 0; i < line.size(); ++i) {
        // The last column needs no padding, however long it is in another line.
        const std::size_t width = i + 1 < line.size() ? widths[i] : 0;
        text.append(line[i]).append(std::max(width, line[i].size()) - line[i].size() + 2, ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    std::puts(text.c_str());
}

void print_table(const std::vector<Line>& lines) {
    std::vector<std::size_t> widths(lines.front().size());
    for (const Line& line : lines) {
        for (std::size_t i = 0; i < line.size(); ++i) {
            widths[i] = std::max(widths[i], line[i].size());
        }
    }
    for (const Line& line : lines) {
        print_line(line, widths);
    }
}

std::string format_number(double value) {
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.*f", value < 10 ? 2 : value < 100 ? 1 : 0, value);
    return text.data();
}

int complain(const std::string& message) {
    std::fflush(stdout);
    std::fprintf(stderr, "ferrocu: %s\n", message.c_str());
    return 1;
}

void Progress::show(const std::string& text) {
    if (isatty(STDERR_FILENO) != 0) {
        std::fprintf(stderr, "\r\033[K%s", text.c_str());
    }
}

} // namespace cli

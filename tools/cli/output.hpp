// Tables for people and JSON for programs.
#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace cli {

/// An object whose values are all text, and whose keys differ.
using TextObject = std::vector<std::pair<std::string, std::string>>;
using Value = std::variant<std::nullptr_t, bool, long long, double, std::string, std::vector<int>,
                           std::vector<std::size_t>, TextObject>;
using Record = std::vector<std::pair<std::string, Value>>;
using Line = std::vector<std::string>;

/// Keeps a closed standard descriptor's number from going to the next file that is opened, which
/// would then get the output. Using it still fails, and a program that is run finds it closed.
void reserve_standard_descriptors();

/// Whether all that was printed has been written.
[[nodiscard]] bool finish_output();
inline constexpr const char* lost_output = "the output could not be written";

/// Prints one object, with `items` as a list under `list_name` if that is not empty.
void print_json(const Record& record, const std::string& list_name = "",
                const std::vector<Record>& items = {});

void print_line(const Line& line, const std::vector<std::size_t>& widths);

/// Prints aligned columns. The first line is their heads.
void print_table(const std::vector<Line>& lines);

/// Three significant digits, or all those before the point.
[[nodiscard]] std::string format_number(double value);

/// Writes the message to standard error, and gives the exit status of a failure.
int complain(const std::string& message);

/// One line on a terminal that is rewritten in place, and erased at the end.
class Progress {
public:
    Progress() = default;
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress() { show(""); }

    static void show(const std::string& text);
};

} // namespace cli

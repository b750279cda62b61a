#include "check.h"

#include "harness.hpp"

#include <ferrocu.h>

#include <list>
#include <map>
#include <optional>
#include <sstream>

namespace {

struct Case {
    void (*body)();
    const char* settings;
    bool is_simulated;
};

std::map<std::string, Case>& cases() {
    static std::map<std::string, Case> all;
    return all;
}

std::optional<test::Scratch> scratch;
/// What was given to the running case as C strings.
std::list<std::string> texts;

void run_case() {
    const Case& current = cases().at(test::case_name());
    if (!test::is_child()) {
        if (current.is_simulated) {
            SIMULATOR_ONLY()
        }
        if (current.settings != nullptr) {
            std::istringstream words(current.settings);
            std::vector<std::string> settings;
            for (std::string word; words >> word;) {
                settings.push_back(word);
            }
            return test::expect_success(test::run_this_case(settings));
        }
        ferrocu_set_error_handler(nullptr, nullptr);
    }
    current.body();
    for (CUcontext left = nullptr; cuCtxPopCurrent(&left) == CUDA_SUCCESS && left != nullptr;) {
    }
    scratch.reset();
    texts.clear();
}

} // namespace

void add_case(const char* name, void (*body)(), const char* settings, bool is_simulated,
              const char* file, int line) {
    cases()[name] = {body, settings, is_simulated};
    // What TEST_CASE does, with a name and a place that are known only at run time.
    doctest::detail::regTest(doctest::detail::TestCase(run_case, file, static_cast<unsigned>(line),
                                                       doctest::detail::TestSuite() * "") *
                             name);
}

void expect_equal(long long value, long long wanted, const char* text, const char* file, int line) {
    CHECK_MESSAGE(value == wanted, std::string(file), ":", line, ": ", std::string(text),
                  "; the last error is: ", std::string(ferrocu_last_error()));
}

void mark_no_failure() {
    // Nothing clears the last error, so it is replaced by one that no case looks for.
    ferrocu_stream_destroy(CU_STREAM_PER_THREAD);
}

void expect_failure(int status, const char* words, const char* file, int line) {
    const std::string message = ferrocu_last_error();
    expect_equal(ferrocu_last_status(), status, "the status", file, line);
    expect_equal(message.find(words) != std::string::npos ? 1 : 0, 1, words, file, line);
}

void skip_case(const char* reason) {
    test::skip(reason);
}

int run_case_again(const char** output) {
    const test::Outcome outcome = test::run_this_case();
    *output = texts.emplace_back(outcome.output).c_str();
    return outcome.status;
}

bool is_child() {
    return test::is_child();
}

const char* built_path(const char* path) {
    return texts.emplace_back(test::built(path)).c_str();
}

const char* scratch_path(const char* name) {
    if (!scratch) {
        scratch.emplace();
    }
    return texts.emplace_back(scratch->path(name)).c_str();
}

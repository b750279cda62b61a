// cuda_utils.h: what becomes of a failure in C++. unchecked.cpp has the uses.
#include "harness.hpp"

#include <sstream>

namespace {

test::Outcome use(const std::string& name) {
    return test::run({test::built("tests/capi/unchecked"), name});
}

void check_ends(const std::string& name, const std::string& function) {
    const test::Outcome outcome = use(name);
    INFO(name, ": ", outcome.output);
    CHECK(outcome.status == 1);
    CHECK(outcome.says(function + ": the failure was not checked"));
    CHECK_FALSE(outcome.says("went on"));
}

void check_goes_on(const std::string& name, const std::string& words, int status = 0) {
    const test::Outcome outcome = use(name);
    INFO(name, ": ", outcome.output);
    CHECK(outcome.status == status);
    CHECK(outcome.says(words));
    CHECK_FALSE(outcome.says("not checked"));
}

} // namespace

TEST_CASE("a failure that C++ code drops ends the program, whichever function it is from") {
    std::istringstream names(test::run({test::built("tests/capi/unchecked")}).output);
    int count = 0;
    for (std::string name; names >> name; ++count) {
        check_ends(name, name);
    }
    CHECK(count == 27);
    check_ends("template", "allocate_T");
    check_ends("vector", "start_gpu");
    CHECK(use("template").says("a length cannot be negative"));
}

TEST_CASE("so does a failure that is stored and never read") {
    for (const char* name : {"kept", "moved", "overwritten"}) {
        check_ends(name, "allocate_T");
    }
}

TEST_CASE("the program ends once, and its statics are destroyed") {
    for (const char* name : {"with statics", "threads"}) {
        check_ends(name, "allocate_T");
        const std::string output = use(name).output;
        CHECK(output.find("cleaned up") != std::string::npos);
        CHECK(output.find("not checked") == output.rfind("not checked"));
    }
}

TEST_CASE("a status serves as an int, and then ends nothing") {
    check_goes_on("looked at", "went on");
    CHECK(use("success").output == "went on\n");
}

TEST_CASE("a handler takes the decision over, even a null one") {
    check_goes_on("handler", "went on");
    CHECK(use("no handler").output == "went on\n");
}

TEST_CASE("a dropped failure does not cut unwinding or an exit short") {
    check_goes_on("unwinding", "the first failure");
    for (const char* name : {"static", "thread-local", "thread at exit"}) {
        check_goes_on(name, "cleaned up");
    }
    check_goes_on("exit on a thread", "cleaned up", 7);
}

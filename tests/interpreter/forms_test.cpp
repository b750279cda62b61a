// Every form of instruction that computes a value, over the edges of its types.
#include "harness.hpp"

#include <algorithm>

namespace {

std::string in_forms(const std::string& name) {
    return test::built("tests/interpreter/forms/" + name);
}

const test::Outcome& form_results() {
    static const test::Outcome outcome = test::run({in_forms("run_forms"), in_forms("forms.ptx")});
    return outcome;
}

test::Outcome run_script(const std::string& verb, const std::string& results,
                         const std::string& answers) {
    const test::Scratch folder;
    return test::run(
        {"python3", "-B", in_forms("forms.py"), verb, folder.write("results", results), answers});
}

} // namespace

TEST_CASE("every form runs, and one changed bit of a result is noticed") {
    const test::Outcome& ran = form_results();
    REQUIRE_MESSAGE(ran.status == 0, ran.output.substr(0, 1000));
    CHECK(std::ranges::count(ran.output, '\n') > 1300);
    // The first form is add.u16, and its first sums are 0 + 0 and 0 + 1.
    REQUIRE(ran.output.starts_with("0 1 "));

    const test::Scratch folder;
    REQUIRE(run_script("record", "0 3 " + ran.output.substr(4), folder.path("answers")).status ==
            0);
    const test::Outcome compared = run_script("check", ran.output, folder.path("answers"));
    CHECK(compared.status == 1);
    CHECK_MESSAGE(
        compared.says("add.u16 r, a, b (u16 u16): 1 differ\n    0x0 0x1 gives 0x1, and 0x3"),
        compared.output);
}

TEST_CASE("every form gives the answers that a GPU gave") {
    const test::Outcome compared =
        run_script("check", form_results().output, in_forms("answers.xz"));
    CHECK_MESSAGE(compared.status == 0, compared.output);
}

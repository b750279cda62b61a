#define DOCTEST_CONFIG_IMPLEMENT
#include "harness.hpp"

#include <cstdio>

namespace {

const char* current_name = "";
bool current_is_skipped = false;
int passed = 0;
int failed = 0;
int skipped = 0;

/// Counts a case that skips itself, or asserts nothing, apart from those that pass.
struct Tally : doctest::IReporter {
    explicit Tally(const doctest::ContextOptions& /*options*/) {}

    void test_case_start(const doctest::TestCaseData& data) override {
        current_name = data.m_name;
        current_is_skipped = false;
    }

    void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
        const bool is_empty = stats.numAssertsCurrentTest == 0 && !current_is_skipped;
        if (is_empty) {
            std::printf("asserts nothing: %s\n", current_name);
        }
        ++(!stats.testCaseSuccess || is_empty ? failed : current_is_skipped ? skipped : passed);
    }

    void report_query(const doctest::QueryData& /*data*/) override {}
    void test_run_start() override {}
    void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
    void test_case_reenter(const doctest::TestCaseData& /*data*/) override {}
    void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
    void subcase_start(const doctest::SubcaseSignature& /*signature*/) override {}
    void subcase_end() override {}
    void log_assert(const doctest::AssertData& /*data*/) override {}
    void log_message(const doctest::MessageData& /*data*/) override {}
    void test_case_skipped(const doctest::TestCaseData& /*data*/) override {}
};

} // namespace

REGISTER_LISTENER("tally", 1, Tally);

void test::skip(const std::string& reason) {
    current_is_skipped = true;
    std::printf("skipped (%s): %s\n", reason.c_str(), current_name);
}

int installed_driver() {
    const char* path = std::getenv("FERROCU_DRIVER");
    void* driver = dlopen(path != nullptr && *path != '\0' ? path : "libcuda.so.1", RTLD_NOW);
    void* function = driver != nullptr ? dlsym(driver, "cuDriverGetVersion") : nullptr;
    int version = 0;
    if (function == nullptr ||
        reinterpret_cast<CUresult (*)(int*)>(function)(&version) != CUDA_SUCCESS) {
        FAIL("no driver tells its version");
    }
    return version;
}

bool skips_before_driver(int version) {
    const bool is_too_old = installed_driver() < version;
    if (is_too_old) {
        test::skip("needs a driver for CUDA " + std::to_string(version / 1000) + "." +
                   std::to_string(version % 1000 / 10));
    }
    return is_too_old;
}

std::string test::case_name() {
    return current_name;
}

int main(int count, char** arguments) {
    // Streams that share a hardware queue would wait for each other's gates.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    // So that the compiler runs, and the user's cache is left alone.
    setenv("FERROCU_COMPILE_CACHE", "off", 0);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    doctest::Context context;
    context.setOption("minimal", true);
    context.setOption("no-breaks", true);
    context.applyCommandLine(count, arguments);
    const int status = context.run();
    if (!context.shouldExit()) {
        std::printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    }
    return status != 0 || failed != 0 || (test::is_child() && passed + skipped != 1) ? 1 : 0;
}

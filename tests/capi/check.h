/* Test cases in C. Each is a doctest case of the program that it is linked into. */
#ifndef FERROCU_TESTS_CHECK_H
#define FERROCU_TESTS_CHECK_H

#include "../harness/needs_driver.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A case. It starts with no current context, and with failures silenced. */
#define TEST(name) TEST_AT(__LINE__, name, 0, false)

/* A case in a process of its own, with the default error handler and with these "NAME=value"
 * settings, which spaces separate. */
#define TEST_IN_NEW_PROCESS(name, settings) TEST_AT(__LINE__, name, settings, false)

/* The same, for settings that describe a simulated machine. */
#define TEST_ON_MACHINE(name, settings) TEST_AT(__LINE__, name, settings, true)

#define TEST_AT(line, name, settings, simulated) TEST_NUMBERED(line, name, settings, simulated)
#define TEST_NUMBERED(line, name, settings, simulated)                                             \
    static void case_##line(void);                                                                 \
    __attribute__((constructor)) static void add_case_##line(void) {                               \
        add_case(name, case_##line, settings, simulated, __FILE__, line);                          \
    }                                                                                              \
    static void case_##line(void)

#define EXPECT(condition) expect_equal((condition) ? 1 : 0, 1, #condition, __FILE__, __LINE__)
#define EXPECT_EQ(value, wanted)                                                                   \
    expect_equal((long long)(value), (long long)(wanted), #value, __FILE__, __LINE__)

/* Success, which is 0 for the driver, the legacy names and ferrocu.h alike. */
#define OK(call) EXPECT_EQ(call, 0)

/* The call gave `wanted`, and left a new failure of this status, with these words. */
#define FAILS(call, wanted, status, words)                                                         \
    (mark_no_failure(), EXPECT_EQ(call, wanted), expect_failure(status, words, __FILE__, __LINE__))
#define LEGACY_FAILS(call, status, words) FAILS(call, -1, status, words)
#define REFUSED(call, status, words) FAILS(call, status, status, words)

void add_case(const char* name, void (*body)(void), const char* settings, bool is_simulated,
              const char* file, int line);
void expect_equal(long long value, long long wanted, const char* text, const char* file, int line);
void mark_no_failure(void);
void expect_failure(int status, const char* words, const char* file, int line);

/* Reports this case as skipped. The caller returns. */
void skip_case(const char* reason);

/* Runs this case again in a new process, where `is_child` is true, and gives its exit status. */
int run_case_again(const char** output);
bool is_child(void);

/* The full path of something in the build folder. */
const char* built_path(const char* path);

/* A path in a folder that lasts as long as the case. */
const char* scratch_path(const char* name);

#ifdef __cplusplus
}
#endif

#endif

/* How failures reach a C caller. */
#include "support.h"

#include <cuda_drv.h>

#include <pthread.h>

static void fail_by_a_legacy_name(void) {
    EXPECT_EQ(initialize_stream(primary(), NULL, 0), -1);
}

static void fail_by_a_prefixed_name(void) {
    EXPECT_EQ(ferrocu_unregister(NULL), FERROCU_INVALID_ARGUMENT);
}

static void succeed(void) {
    OK(initialize_drv());
    OK(free_dev_mem(primary(), alloc_dev_mem(primary(), 100)));
}

TEST_IN_NEW_PROCESS("by default only a legacy name's failure prints, and just one line", "") {
    OK(strcmp(ferrocu_last_error(), ""));
    OK(ferrocu_last_status());
    OK(strcmp(output_of(succeed), ""));
    OK(strcmp(output_of(fail_by_a_prefixed_name), ""));
    OK(strcmp(output_of(fail_by_a_legacy_name), "initialize_stream: use stream: it is NULL\n"));

    ferrocu_set_error_handler(NULL, NULL);
    OK(strcmp(output_of(fail_by_a_legacy_name), ""));
    ferrocu_set_error_handler(ferrocu_print_error, NULL);
    OK(strcmp(output_of(fail_by_a_prefixed_name),
              "ferrocu_unregister: use host_pointer: it is NULL\n"));
}

typedef struct {
    int calls;
    const char* function;
    ferrocu_status status;
    bool saw_last_error;
} Heard;

static void listen(const char* function, ferrocu_status status, const char* message, void* data) {
    Heard* heard = data;
    *heard = (Heard){heard->calls + 1, function, status, !strcmp(message, ferrocu_last_error())};
}

TEST("a handler hears each failure once, and no success") {
    Heard heard = {0, "", FERROCU_OK, false};
    ferrocu_set_error_handler(listen, &heard);
    succeed();
    EXPECT_EQ(heard.calls, 0);
    OK(strcmp(output_of(fail_by_a_legacy_name), ""));
    EXPECT_EQ(heard.calls, 1);
    OK(strcmp(heard.function, "initialize_stream"));
    EXPECT_EQ(heard.status, FERROCU_INVALID_ARGUMENT);
    EXPECT(heard.saw_last_error);
    fail_by_a_prefixed_name();
    EXPECT_EQ(heard.calls, 2);
    ferrocu_set_error_handler(NULL, NULL);
}

TEST("the ready-made handler prints and exits") {
    if (is_child()) {
        ferrocu_set_error_handler(ferrocu_print_error_and_exit, NULL);
        get_dev_attribute(NULL, 0, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
        abort();
    }
    const char* output = NULL;
    EXPECT_EQ(run_case_again(&output), 1);
    OK(strcmp(output, "get_dev_attribute: use ret_val: it is NULL\n"));
}

static void* fail_on_a_thread(void* began_clean) {
    *(bool*)began_clean = ferrocu_last_error()[0] == '\0' && ferrocu_last_status() == FERROCU_OK;
    ferrocu_unregister(NULL);
    return NULL;
}

TEST("the last error belongs to its thread, and a success does not clear it") {
    fail_by_a_legacy_name();
    pthread_t thread;
    bool began_clean = false;
    OK(pthread_create(&thread, NULL, fail_on_a_thread, &began_clean));
    OK(pthread_join(thread, NULL));
    succeed();
    EXPECT(began_clean);
    OK(strcmp(ferrocu_last_error(), "use stream: it is NULL"));
}

TEST_IN_NEW_PROCESS("with no driver, the legacy driver functions fail and say so",
                    "FERROCU_DRIVER=/no/such/libcuda.so.1") {
    CUcontext context = (CUcontext)&context;
    CUstream stream = NULL;
    int value = 0;
    const char* path = "/no/such/libcuda.so.1";
    LEGACY_FAILS(initialize_drv(), FERROCU_NO_DRIVER, path);
    LEGACY_FAILS(get_dev_attribute(&value, 0, CU_DEVICE_ATTRIBUTE_WARP_SIZE), FERROCU_NO_DRIVER,
                 path);
    LEGACY_FAILS(initialize_ctx(0, &context, 0, NULL, NULL, true), FERROCU_NO_DRIVER, path);
    LEGACY_FAILS(initialize_stream(context, &stream, 0), FERROCU_NO_DRIVER, path);
    LEGACY_FAILS(stream_sync(context, stream), FERROCU_NO_DRIVER, path);
    FAILS(alloc_dev_mem(context, 1), NULL, FERROCU_NO_DRIVER, path);
    LEGACY_FAILS(free_dev_mem(context, &value), FERROCU_NO_DRIVER, path);
    LEGACY_FAILS(transfer_host_to_device(context, &value, &value, 1, NULL), FERROCU_NO_DRIVER,
                 path);
    LEGACY_FAILS(pin_host_mem_with_cuda(&value, 1), FERROCU_NO_DRIVER, path);
    REFUSED(ferrocu_unregister(&value), FERROCU_NO_DRIVER, path);
    REFUSED(ferrocu_context_destroy(context), FERROCU_NO_DRIVER, path);
}

TEST_ON_MACHINE("with no GPU, the driver's initialisation says so", "FERROCU_SIM_GPUS=none") {
    LEGACY_FAILS(initialize_drv(), FERROCU_NO_DEVICE, "GPU");
}

TEST_ON_MACHINE("a fault reaches a C caller as sticky", "") {
    CUstream stream = foreign_stream(primary());
    OK(ferrocu_sim()->fail("cuStreamSynchronize:1:ILLEGAL_ADDRESS"));
    LEGACY_FAILS(stream_sync(primary(), stream), FERROCU_DEVICE_FAULT, "ILLEGAL_ADDRESS");
    FAILS(alloc_dev_mem(primary(), 1), NULL, FERROCU_DEVICE_FAULT, "ILLEGAL_ADDRESS");
    EXPECT(current() == NULL);
}

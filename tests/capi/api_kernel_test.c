/* ferrocu.h: modules, launches, events and graphs. */
#include "support.h"

#include <stdio.h>

static const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;

static const char* const set_ptx =
    ".version 7.0\n.target sm_50\n.address_size 64\n"
    ".visible .global .u32 value = 5;\n"
    ".visible .entry set(.param .u64 to, .param .u32 extra) {\n"
    "  .reg .b64 p; .reg .b32 a, b;\n"
    "  ld.param.u64 p, [to]; ld.param.u32 a, [extra];\n"
    "  ld.global.u32 b, [value]; add.u32 a, a, b; st.u32 [p], a; ret;\n}\n";

typedef struct Job {
    CUstream stream;
    ferrocu_module* module;
    const ferrocu_kernel* set;
    int* data;
    int extra;
} Job;

static Job start_job(void) {
    Job made = {0};
    void* data = NULL;
    OK(ferrocu_stream_create(primary(), 0, &made.stream));
    OK(ferrocu_module_load(primary(), set_ptx, strlen(set_ptx), &made.module));
    OK(ferrocu_module_get_kernel(made.module, "set", &made.set));
    OK(ferrocu_allocate(made.stream, 2 * sizeof(int), &data));
    made.data = data;
    return made;
}

static void end_job(Job* done) {
    ferrocu_module_destroy(done->module);
    OK(ferrocu_free(done->stream, done->data));
    OK(ferrocu_stream_destroy(done->stream));
    OK(ferrocu_context_synchronize(primary()));
}

/* Sets the second element. */
static ferrocu_status launch_set(CUstream stream, void* user_data) {
    Job* work = user_data;
    int* to = work->data + 1;
    const ferrocu_argument arguments[] = {FERROCU_ARGUMENT(to), FERROCU_ARGUMENT(work->extra)};
    return ferrocu_launch(stream, work->set, ferrocu_grid_covering(1, 1), arguments, 2);
}

static int second_of(const Job* work, CUstream stream) {
    int value = -1;
    OK(ferrocu_copy(stream, work->data + 1, &value, sizeof value));
    return value;
}

static bool stays_busy(CUstream stream) {
    int is_done = 1;
    OK(ferrocu_stream_synchronize_for(stream, 0.05, &is_done));
    return is_done == 0;
}

TEST("a launch is ordered by the allocations and the variables that it may use") {
    Job work = start_job();
    CUstream other = NULL;
    void* value = NULL;
    size_t bytes = 0;
    const int fresh = 30;
    OK(ferrocu_stream_create(primary(), 0, &other));
    OK(ferrocu_module_get_global(work.module, "value", &value, &bytes));
    EXPECT_EQ(bytes, sizeof(int));

    unsigned* gate = close_gate(primary(), other);
    OK(ferrocu_fill(other, value, 1, &fresh, sizeof fresh));
    work.extra = 12;
    OK(launch_set(work.stream, &work));
    EXPECT(stays_busy(work.stream));
    open_gate(gate);
    EXPECT_EQ(second_of(&work, other), 42);
    OK(ferrocu_stream_synchronize(other));

    gate = close_gate(primary(), other);
    OK(ferrocu_note_use_of_range(other, work.data, sizeof(int), 0));
    OK(ferrocu_fill(work.stream, work.data + 1, 1, &fresh, sizeof fresh));
    OK(ferrocu_stream_synchronize(work.stream));
    OK(launch_set(work.stream, &work));
    EXPECT(stays_busy(work.stream));
    open_gate(gate);
    REFUSED(ferrocu_note_use_of_range(other, work.data + 1, 5, 1), invalid, "ends after 4");
    REFUSED(ferrocu_copy(other, work.data, value, 8), invalid, "ends after 4");
    REFUSED(ferrocu_free(other, value), invalid, "did not allocate");
    OK(ferrocu_stream_destroy(other));
    end_job(&work);
}

TEST("a launch's shape and arguments are checked") {
    Job work = start_job();
    const double wide = 1;
    const ferrocu_argument wrong[] = {FERROCU_ARGUMENT(work.data), FERROCU_ARGUMENT(wide)};
    const ferrocu_argument right[] = {FERROCU_ARGUMENT(work.data), FERROCU_ARGUMENT(work.extra)};
    ferrocu_grid grid = {.blocks = {.x = 1}, .threads = {.x = 1}};
    const ferrocu_kernel* none = NULL;
    const char* const* names = NULL;
    size_t count = 0;
    REFUSED(ferrocu_launch(work.stream, work.set, grid, wrong, 2), invalid,
            "argument 2 has 8 B, and the kernel takes 4 B");
    REFUSED(ferrocu_launch(work.stream, work.set, grid, right, 1), invalid, "it takes 2 arguments");
    REFUSED(ferrocu_launch(work.stream, work.set, grid, NULL, 2), invalid, "arguments");
    REFUSED(ferrocu_module_get_kernel(work.module, "sett", &none), invalid, "did you mean \"set\"");
    OK(ferrocu_module_list_kernels(work.module, &names, &count));
    EXPECT(count == 1 && strcmp(names[0], "set") == 0);

    grid.flags = 64;
    REFUSED(ferrocu_launch(work.stream, work.set, grid, right, 2), invalid, "unknown bits: 64");
    grid.flags = FERROCU_LAUNCH_COOPERATIVE | FERROCU_LAUNCH_PRIORITY | FERROCU_LAUNCH_CARVEOUT;
    grid.threads.x = 1024;
    OK(ferrocu_kernel_occupy(work.set, primary(), &grid));
    EXPECT(grid.blocks.x >= (size_t)attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    OK(ferrocu_launch(work.stream, work.set, grid, right, 2));
    ++grid.blocks.x;
    REFUSED(ferrocu_launch(work.stream, work.set, grid, right, 2), invalid,
            "cannot all run at once");
    end_job(&work);
}

TEST("source is compiled and linked, and a file is loaded") {
    const char* flags[] = {"-DFACTOR=6"};
    const char* kernels[] = {"set<7>"};
    const ferrocu_source header = {"times.h", "__device__ int times(int);"};
    const ferrocu_source other = {"times.cu",
                                  "__device__ int times(int x) { int idle; return FACTOR * x; }"};
    const ferrocu_compile_options options = {"main.cu", flags, 1,      &header, 1,
                                             kernels,   1,     &other, 1};
    Job work = start_job();
    const char* log = NULL;
    ferrocu_module* module = NULL;
    FILE* file = fopen(scratch_path("set.ptx"), "w");
    fputs(set_ptx, file);
    fclose(file);
    OK(ferrocu_module_load_file(primary(), scratch_path("set.ptx"), &module));
    ferrocu_module_destroy(module);
    if (ferrocu_module_compile(primary(), "nonsense", NULL, &module) == FERROCU_UNSUPPORTED) {
        end_job(&work);
        skip_case("needs NVRTC");
        return;
    }
    EXPECT(strstr(ferrocu_last_error(), "source.cu(1)") != NULL);
    OK(ferrocu_module_compile(primary(),
                              "#include <times.h>\ntemplate <int N> __global__ void set(int* to, "
                              "int) { *to = times(N); }",
                              &options, &module));
    OK(ferrocu_module_get_log(module, &log));
    EXPECT(strstr(log, "idle") != NULL);
    OK(ferrocu_module_get_kernel(module, "set<7>", &work.set));
    OK(launch_set(work.stream, &work));
    ferrocu_module_destroy(module);
    EXPECT_EQ(second_of(&work, work.stream), 42);
    end_job(&work);
}

static ferrocu_status give_up(CUstream stream, void* user_data) {
    return user_data != NULL ? ferrocu_copy(stream, NULL, user_data, 1) : FERROCU_IO;
}

TEST("a graph is captured, updated and launched, and outlasts its module") {
    Job work = start_job();
    ferrocu_graph* graph = NULL;
    work.extra = 1;
    REFUSED(ferrocu_graph_capture(work.stream, give_up, NULL, &graph), FERROCU_IO,
            "queues the work failed");
    REFUSED(ferrocu_graph_capture(work.stream, give_up, &work, &graph), invalid, "the source");
    REFUSED(ferrocu_graph_capture(NULL, launch_set, &work, &graph), FERROCU_CAPTURE,
            "default stream");
    EXPECT(graph == NULL);
    OK(ferrocu_graph_capture(work.stream, launch_set, &work, &graph));
    OK(ferrocu_graph_launch(work.stream, graph));
    EXPECT_EQ(second_of(&work, work.stream), 6);
    work.extra = 2;
    OK(ferrocu_graph_update(work.stream, launch_set, &work, graph));
    ferrocu_module_destroy(work.module);
    work.module = NULL;
    OK(ferrocu_context_synchronize(primary()));
    OK(ferrocu_graph_launch(work.stream, graph));
    ferrocu_graph_destroy(graph);
    EXPECT_EQ(second_of(&work, work.stream), 7);
    end_job(&work);
}

TEST("events order streams and time them") {
    CUstream first = NULL;
    CUstream second = NULL;
    CUevent start = NULL;
    CUevent stop = NULL;
    CUevent untimed = NULL;
    double seconds = -1;
    unsigned flags = CU_STREAM_NON_BLOCKING;
    OK(ferrocu_stream_create(primary(), 0, &first));
    OK(ferrocu_stream_create_blocking(primary(), 0, &second));
    OK(cuStreamGetFlags(second, &flags));
    EXPECT_EQ(flags, CU_STREAM_DEFAULT);
    OK(ferrocu_event_create(primary(), FERROCU_EVENT_TIMED, &start));
    OK(ferrocu_event_create(primary(), FERROCU_EVENT_TIMED | FERROCU_EVENT_SLEEPS, &stop));
    OK(ferrocu_event_create(primary(), 0, &untimed));
    OK(ferrocu_stream_record(first, start));
    OK(ferrocu_event_synchronize(start));
    unsigned* gate = close_gate(primary(), first);
    OK(ferrocu_stream_record(first, stop));
    OK(ferrocu_stream_wait_for_event(second, stop));
    OK(ferrocu_stream_record(second, untimed));
    EXPECT(stays_busy(second));
    open_gate(gate);
    OK(ferrocu_event_elapsed(start, stop, &seconds));
    EXPECT(seconds > 0);
    REFUSED(ferrocu_event_elapsed(start, untimed, &seconds), invalid, "timed");
    REFUSED(ferrocu_event_create(primary(), 4, &start), invalid, "unknown bits");
    OK(ferrocu_event_destroy(start));
    OK(ferrocu_event_destroy(stop));
    OK(ferrocu_event_destroy(untimed));
    OK(ferrocu_event_destroy(NULL));
    OK(ferrocu_stream_destroy(first));
    OK(ferrocu_stream_destroy(second));
}

// The heat solver of examples/, under Open MPI.
#include "harness.hpp"

#include <unistd.h>

using namespace test;

#define NEEDS_MPI()                                                                                \
    if (access(built("examples/heat/heat").c_str(), X_OK) != 0 ||                                  \
        !run({"mpirun", "--version"}).says("Open MPI")) {                                          \
        SKIP("needs Open MPI");                                                                    \
    }

namespace {

/// On this machine alone, over shared memory. A real GPU is shared by the ranks.
Outcome heat(int ranks, const std::vector<std::string>& options) {
    std::vector<std::string> command{"mpirun",    "-n",        std::to_string(ranks),
                                     "--host",    "localhost", "--oversubscribe",
                                     "--bind-to", "none"};
    if (geteuid() == 0) {
        command.emplace_back("--allow-run-as-root");
    }
    command.push_back(built("examples/heat/heat"));
    command.insert(command.end(), options.begin(), options.end());
    return run(command, {"FERROCU_SIM_GPUS=a100,h100,l4,h100", "FERROCU_SIM_LEAKS=fail",
                         "LOCAL_RANK", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader",
                         "OMPI_MCA_osc=sm", "OMPI_MCA_btl_vader_single_copy_mechanism=none",
                         "OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_mpi_yield_when_idle=1",
                         // Nothing is started remotely, but it insists on a program to do that.
                         "OMPI_MCA_plm_rsh_agent=false",
                         // Open MPI does not free all that it allocates.
                         "LSAN_OPTIONS=detect_leaks=0"});
}

void expect_match(const Outcome& outcome, const std::string& how) {
    CHECK_MESSAGE(outcome.status == 0, outcome.output);
    CHECK_MESSAGE(outcome.says("matches the serial computation"), outcome.output);
    CHECK_MESSAGE(outcome.says("ms a step (median), with " + how), outcome.output);
}

} // namespace

TEST_CASE("four ranks, each with its GPU, match the serial computation") {
    NEEDS_MPI();
    const Outcome outcome = heat(4, {"--size", "45", "--steps=6"});
    expect_match(outcome, "copy_box and pageable");
    if (ferrocu_sim() != nullptr) {
        CHECK(outcome.says("rank 0: 22 x 22 x 45 cells on GPU 1"));
        CHECK(outcome.says("rank 1: 23 x 22 x 45 cells on GPU 3"));
        CHECK(outcome.says("rank 2: 22 x 23 x 45 cells on GPU 2"));
        CHECK(outcome.says("rank 3: 23 x 23 x 45 cells on GPU 0"));
    }
}

TEST_CASE("the solver matches with cuMemcpy3D and pinned halos too") {
    NEEDS_MPI();
    const Outcome outcome =
        heat(2, {"--size", "17", "--driver-copies", "--pinned", "--devices", "0"});
    expect_match(outcome, "cuMemcpy3D and pinned");
    CHECK(outcome.says("rank 1: 9 x 17 x 17 cells on GPU 0"));
}

TEST_CASE("eight ranks exchange halos along every axis") {
    // On a GPU, eight contexts would take long to open.
    SIMULATOR_ONLY();
    NEEDS_MPI();
    expect_match(heat(8, {"--size", "9", "--steps", "5", "--pinned"}), "copy_box and pinned");
}

TEST_CASE("the solver refuses a bad option and an absent GPU") {
    NEEDS_MPI();
    const Outcome mistyped = heat(1, {"--size", "12x"});
    CHECK(mistyped.status == 2);
    CHECK(mistyped.says("cannot use --size 12x\nusage:"));
    const Outcome absent = heat(1, {"--devices", "99"});
    CHECK(absent.status == 1);
    CHECK(absent.says("find GPU 99"));
}

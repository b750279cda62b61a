#include "command.hpp"

using namespace test;

TEST_CASE("info lists the GPUs") {
    expect(ferrocu({"info"}), 0, "GPU-");
    const Outcome table =
        simulated({"--gpus", "t4,h100@0001:3e:00.0", "--driver", "12.4"}, {"info"});
    expect(table, 0, "Simulated driver for CUDA 12.4");
    expect(table, 0, "0001:3e:00.0");
    expect(simulated({"--gpus", "t4"}, {"info", "--json"}), 0, R"("sms": 40)");
}

TEST_CASE("info shows peers and RDMA") {
    const Outcome outcome =
        simulated({"--gpus", "h100,h100,h100,rtx5090", "--peers", "0-1,0>2"}, {"info"});
    expect(outcome, 0, " 1,2    direct,dma-buf");
    expect(outcome, 0, " 0      direct,dma-buf");
    expect(outcome, 0, " -      -  ");
}

TEST_CASE("info says why there is no GPU, and what to do") {
    expect(simulated({"--gpus", "none"}, {"info"}), 1, "nvidia-smi");
    expect(ferrocu({"info"}, {"FERROCU_DRIVER=/absent.so"}), 1, "unset FERROCU_DRIVER");
    expect(simulated({"--gpus", "none"}, {"info", "--json"}), 1, R"("gpus": [])");
}

TEST_CASE("bench refuses the simulator and unknown topics") {
    expect(simulated({}, {"bench", "Transfer"}), 1, "simulator");
    expect(simulated({}, {"bench", "teleport"}), 2, "transfer");
}

TEST_CASE("bench reports ours, the baseline, the limit and the ratio") {
    GPU_ONLY();
    const Outcome outcome = ferrocu({"bench", "transfer", "--only", "upload 4 MiB", "--json"});
    for (const char* key : {"\"ours\"", "\"baseline\"", "\"limit\"", "\"ratio\""}) {
        expect(outcome, 0, key);
    }
}

TEST_CASE("sim passes on a program's arguments and its status") {
    expect(ferrocu({"sim", "--", "sh", "-c", R"(echo "$1"; exit 7)", "sh", "--gpus $HOME"}), 7,
           "--gpus $HOME");
    expect(ferrocu({"sim", "--seed", "5", "sh", "-c", "echo seed $FERROCU_SIM_SEED"}), 0, "seed 5");
}

TEST_CASE("sim refuses a bad setting before it runs anything") {
    const Outcome outcome = ferrocu({"sim", "--gpus", "h1000", "--", "echo", "started"});
    expect(outcome, 1, "h1000");
    CHECK_FALSE(outcome.says("started"));
    expect(ferrocu({"sim", "--", "/absent"}), 127, "No such file");
    expect(ferrocu({"sim"}), 2, "PROGRAM");
}

TEST_CASE("the command explains itself, and notices lost output") {
    expect(ferrocu({}), 2, "check");
    expect(ferrocu({"--version"}), 0, "ferrocu ");
    expect(run({"sh", "-c", R"("$0" sim -- "$0" info >/dev/full)", command()}), 1, "written");
}

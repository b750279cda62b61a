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

TEST_CASE("info lists the GPUs that answer, and names one that does not") {
    const std::vector<std::string> machine{"--gpus", "t4,h100", "--fail", "cuDeviceGetName:2+"};
    for (const Outcome& outcome :
         {simulated(machine, {"info"}), simulated(machine, {"info", "--json"})}) {
        expect(outcome, 1, "Tesla T4");
        expect(outcome, 1, "query GPU 1: ");
    }
    expect(simulated(machine, {"check", "--size", "1k"}), 0, "verified 1024 bytes");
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

TEST_CASE("sim leaves every argument of the program as it is") {
    const std::vector<std::string> words{"[1,2]", "[]",     "[[aa]]", "",   "{}",  "%%",   "++",
                                         "--",    "--help", "--seed", "-h", "sim", "info", "'a b'"};
    std::string wanted;
    for (const std::string& word : words) {
        wanted += "<" + word + ">";
    }
    using Words = std::vector<std::string>;
    for (Words line : {Words{"sim", "--"}, Words{"sim"}, Words{"sim", "--seed", "1"},
                       Words{"sim", "--seed=1", "--gpus", "t4", "--"}}) {
        line.insert(line.end(), {"printf", "<%s>"});
        line.insert(line.end(), words.begin(), words.end());
        CHECK(ferrocu(line).output == wanted);
    }
}

TEST_CASE("sim takes any name as the program's, and still checks its own options") {
    for (const std::string name : {"[absent,too]", "--absent", "++"}) {
        expect(ferrocu({"sim", "--", name}), 127, "run \"" + name + "\"");
    }
    expect(ferrocu({"sim", "--absent", "true"}), 2, "--absent");
    expect(ferrocu({"sim", "--seed"}), 2, "--seed");
    expect(ferrocu({"sim", "--"}), 2, "PROGRAM");
    expect(ferrocu({"sim", "--help"}), 0, "PROGRAM");
}

TEST_CASE("every command fails if its output is closed or full") {
    for (const std::string line : {"info", "info --json", "check --size 1k",
                                   "check --size 1k --json", "--version", "--help"}) {
        for (const char* output : {" >&-", " <&- >&-", " >/dev/full"}) {
            CAPTURE(line + output);
            expect(run({"sh", "-c", "\"$0\" " + line + output, command()}), 1, "be written");
        }
    }
}

TEST_CASE("a file that the command opens never takes the place of a closed descriptor") {
    for (const std::string input : {"-", "/dev/stdin"}) {
        expect(run({"sh", "-c", "\"$0\" check " + input + " <&-", command()}), 1,
               "read \"" + input);
    }
}

TEST_CASE("sim hands closed descriptors on as closed") {
    expect(
        run({"sh", "-c", R"("$0" sim -- sh -c '[ -e /dev/fd/0 ] || echo closed' <&-)", command()}),
        0, "closed");
}

TEST_CASE("an empty argument is not taken for a missing one") {
    expect(ferrocu({"check", ""}), 1, "No such file");
    expect(ferrocu({"check", "--size", ""}), 1, "read the size");
    expect(ferrocu({"check", "--size", "1k", "--sms", ""}), 1, "read --sms");
}

// How `ferrocu boost` gets into a program, and what it reports.
#include "boosted.hpp"

#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

using namespace test;

namespace {

namespace fs = std::filesystem;

constexpr const char* took_both = "took downloads: 1 copy, 4 MiB, at ";
constexpr const char* never_loaded = "the program never loaded it";

/// The folder that a user's `--path` begins with.
std::string folder_of(const User& user, const std::vector<std::string>& settings = {}) {
    const Outcome outcome = user.boost({"--path"}, settings);
    REQUIRE_MESSAGE(outcome.status == 0, outcome.output);
    return outcome.output.substr(0, outcome.output.find_first_of(":\n"));
}

std::size_t count_of(const Outcome& outcome, const std::string& words) {
    std::size_t count = 0;
    for (auto at = outcome.output.find(words); at != std::string::npos;
         at = outcome.output.find(words, at + 1)) {
        ++count;
    }
    return count;
}

} // namespace

TEST_CASE("the command becomes the program, with its arguments, status and signals") {
    const User user;
    for (const std::string flag : {"--", "--report"}) {
        const Outcome words = user.boost({flag, "printf", "<%s>", "", "[1,2]", "--report", "a b"});
        CHECK(words.output.starts_with("<><[1,2]><--report><a b>"));
        CHECK(user.boost({flag, "sh", "-c", "exit 42"}).status == 42);
        CHECK(user.boost({flag, "sh", "-c", "kill -TERM $$"}).status == 128 + SIGTERM);
        const std::string signals = user.run({"grep", "^Sig[BI]", "/proc/self/status"}).output;
        CHECK(user.boost({flag, "grep", "^Sig[BI]", "/proc/self/status"})
                  .output.starts_with(signals));
        // The same process, with the same descriptors.
        const std::string state = "echo $$; ls /proc/self/fd; echo end";
        const Outcome twice = user.run({"sh", "-c", state + "; exec \"$@\"", "sh", command(),
                                        "boost", flag, "sh", "-c", state});
        const std::string first = twice.output.substr(0, twice.output.find("end"));
        CHECK_MESSAGE(count_of(twice, first) == 2, twice.output);
    }
    const Outcome missing = user.boost({"--report", "/no/such/program"});
    expect(missing, 127, "No such file");
    CHECK_FALSE(missing.says(never_loaded));
    expect(user.boost({}), 2, "PROGRAM is required");
    CHECK(user.boost({"--path", "true"}).status == 2);
}

TEST_CASE("nothing is printed without --report") {
    const User user;
    CHECK(user.boost({copier(), "round-trip"}).output == user.run({copier(), "round-trip"}).output);
    CHECK(user.boost({"true"}).output.empty());
}

TEST_CASE("one report covers a program's children, however it ends") {
    NEEDS_TWO_CORES();
    const User user;
    const Outcome alone = user.boost({"--report", copier(), "round-trip"});
    expect(alone, 0, took_both);
    CHECK(alone.says("passed through: 1 copy, 100 B (small)"));
    CHECK(count_of(alone, "took uploads") == 1);
    expect(user.boost({"--report", copier(), "round-trip", "3"}), 3, took_both);
    const Outcome family = user.boost(
        {"--report", "sh", "-c", R"("$0" round-trip && "$0" round-trip; kill -KILL $$)", copier()});
    expect(family, 128 + SIGKILL, "took uploads: 2 copies, 8 MiB, at ");
    CHECK(count_of(family, "took uploads") == 1);
}

TEST_CASE("the report spoils neither a file of the program's nor its status") {
    const User user;
    const std::string data = user.scratch.write("data", "mine");
    expect(user.boost({"--report", copier(), "reuse-standard-error"}, {"DATA_FILE=" + data}), 0,
           "took uploads: 0");
    CHECK(user.scratch.read("data") == "mine");
    // A pipe whose only reader has gone.
    expect(user.run(
               {"sh", "-c", R"(mkfifo "$0"; exec 3<>"$0" 4>"$0" 3<&-; "$@" 2>&4; echo "status $?")",
                user.scratch.path("pipe"), command(), "boost", "--report", copier(), "round-trip"}),
           0, "status 0");
}

TEST_CASE("the report says so if the program never loaded the library") {
    const User user;
    expect(user.boost({"--report", "true"}), 0, never_loaded);
    const std::string driver = fs::read_symlink(folder_of(user) + "/libferrocu-real-driver.so");
    const Outcome by_path = user.boost({"--report", command(), "check", "--size", "4MiB"},
                                       {"FERROCU_DRIVER=" + driver});
    expect(by_path, 0, never_loaded);
}

TEST_CASE("the environment alone turns it on, and a process then reports by itself") {
    NEEDS_TWO_CORES();
    const User user;
    std::string path = user.boost({"--path"}).output;
    path.pop_back();
    const auto run_with = [&](const std::string& report) {
        return user.run({copier(), "round-trip"},
                        {"LD_LIBRARY_PATH=" + path, "FERROCU_BOOST_REPORT=" + report});
    };
    expect(run_with(" On\r"), 0, took_both);
    CHECK_FALSE(run_with("off").says("ferrocu"));
    // As on another node, where the path of the command's counts leads to something else.
    const std::string other = user.scratch.write("other", std::string(4096, 'x'));
    expect(run_with(other), 0, took_both);
    CHECK(user.scratch.read("other") == std::string(4096, 'x'));

    fs::remove_all(user.scratch.path("ferrocu-boost"));
    const Outcome absent = run_with("on");
    expect(absent, 0, "the bytes came back");
    CHECK_FALSE(absent.says("ferrocu"));
}

TEST_CASE("a driver that has moved is still found from an old environment") {
    SIMULATOR_ONLY();
    NEEDS_TWO_CORES();
    const User user;
    fs::copy_file(built("tools/sim/libcuda.so.1"), user.scratch.path("old/libcuda.so.1"));
    const std::string old = user.scratch.path("old");
    const std::string moved = user.scratch.path("new");
    const std::string folder = folder_of(user, {"LD_LIBRARY_PATH=" + old + ":" + moved});
    fs::rename(old, moved);
    const std::vector<std::string> stale{"LD_LIBRARY_PATH=" + folder + ":" + moved,
                                         "FERROCU_DRIVER"};
    expect(user.run({copier(), "round-trip"}, stale), 0, "the bytes came back");
    expect(user.boost({"--report", copier(), "round-trip"}, stale), 0, took_both);
    // Its folder is there again, without it.
    fs::create_directory(old);
    expect(user.run({copier(), "round-trip"}, stale), 0, "the bytes came back");
    expect(user.boost({"--report", copier(), "round-trip"}, stale), 0, took_both);
}

TEST_CASE("boost within boost, and within the simulator, stages once") {
    NEEDS_TWO_CORES();
    const User user;
    expect(user.boost({"--report", command(), "boost", copier(), "round-trip"}), 0, took_both);
    const std::string path = user.boost({"--path"}).output;
    CHECK(user.boost({command(), "boost", "--path"}).output == path);
    const std::string rest =
        path.substr(folder_of(user).size(), path.size() - folder_of(user).size() - 1);
    CHECK(user.boost({"--path"}, {"LD_LIBRARY_PATH=" + folder_of(user) + "/" + rest}).output ==
          path);
    CHECK(user.boost({"--path"}, {"LD_LIBRARY_PATH=/opt/ferrocu-boost/lib" + rest})
              .says("/opt/ferrocu-boost/lib"));
    expect(
        user.run({command(), "sim", "--", command(), "boost", "--report", copier(), "round-trip"},
                 {"LD_LIBRARY_PATH", "FERROCU_DRIVER"}),
        0, took_both);
}

TEST_CASE("ranks that start at once share one folder, under MPI too") {
    NEEDS_TWO_CORES();
    const User user;
    const Outcome many = user.run(
        {"sh", "-c", R"(for i in 1 2 3 4 5 6 7 8; do "$0" boost true || echo failed & done; wait)",
         command()});
    CHECK(many.output.empty());
    CHECK(std::distance(fs::directory_iterator(user.scratch.path("ferrocu-boost")), {}) == 1);
    if (user.run({"sh", "-c", "command -v mpirun"}).status != 0) {
        SKIP("needs mpirun");
    }
    const std::vector<std::string> settings{
        "HOME=" + user.scratch.path(), "OMPI_ALLOW_RUN_AS_ROOT=1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1",
        "OMPI_MCA_plm_rsh_agent=false"};
    const Outcome ranks = user.run({"mpirun", "-n", "2", "--bind-to", "none", command(), "boost",
                                    "--report", copier(), "round-trip"},
                                   settings);
    CHECK_MESSAGE(count_of(ranks, took_both) == 2, ranks.output);
}

TEST_CASE("--preload gets in where the loader's path does not") {
    NEEDS_TWO_CORES();
    if (dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") != nullptr) {
        SKIP("a sanitized library cannot be loaded into `env`");
    }
    const User user;
    const std::string driver = fs::read_symlink(folder_of(user) + "/libferrocu-real-driver.so");
    const std::string own_path = "LD_LIBRARY_PATH=" + fs::path(driver).parent_path().string();
    expect(user.boost({"--report", "env", own_path, copier(), "round-trip"}), 0, never_loaded);
    expect(user.boost({"--report", "--preload", "env", own_path, copier(), "round-trip"}), 0,
           took_both);
}

TEST_CASE("a folder that others can write is refused, and links that are wrong are mended") {
    const User user;
    const std::string folder = folder_of(user);
    const std::string link = folder + "/libferrocu-real-driver.so";
    const fs::path driver = fs::read_symlink(link);
    fs::remove(link);
    fs::create_symlink("/nowhere", link);
    CHECK(folder_of(user) == folder);
    CHECK(fs::read_symlink(link) == driver);

    for (const fs::path& open : {fs::path(folder), fs::path(folder).parent_path().parent_path()}) {
        chmod(open.c_str(), 01777);
        expect(user.boost({"true"}), 1, open.string() + "\" can be written by others");
        chmod(open.c_str(), 0700);
    }
    fs::remove_all(folder);
    fs::create_directory_symlink(user.scratch.path(), folder);
    expect(user.boost({"true"}), 1, "is not a folder");
    // The caller's own path is not lost.
    const char* own = std::getenv("LD_LIBRARY_PATH");
    expect(user.boost({"--path"}), 1, "\n" + std::string(own != nullptr ? own : "") + "\n");
}

TEST_CASE("the cache folder serves where there is no runtime folder") {
    const User user;
    const std::string home = fs::canonical(user.scratch.path("home/"));
    CHECK(folder_of(user, {"XDG_RUNTIME_DIR=/no/such/folder", "HOME=" + home})
              .starts_with(home + "/.cache/ferrocu-boost/"));
    expect(user.boost({"true"}, {"XDG_RUNTIME_DIR"}), 1, "set XDG_RUNTIME_DIR");
    expect(user.boost({"true"}, {"XDG_RUNTIME_DIR=" + user.scratch.path("a:b/")}), 1,
           "a character that the loader's variables cannot hold");
}

TEST_CASE("with no driver the program runs all the same") {
    const User user;
    const std::vector<std::string> none{"LD_LIBRARY_PATH=" + user.scratch.path("broken/")};
    user.scratch.write("broken/libcuda.so.1", std::string(4096, 'x'));
    CHECK(user.boost({"echo", "ran"}, none).output == "ran\n");
    expect(user.boost({"--report", "true"}, none), 0, "there is no driver");
}

// What saving does to a file, and to the folder that it is in.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <thread>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;
namespace fs = std::filesystem;

namespace {

constexpr std::array three{1, 2, 3};
constexpr const char* three_lines = "1\n2\n3\n";
constexpr const char* access_acl = "system.posix_acl_access";
constexpr unsigned nobody = 65534;

std::ptrdiff_t files_in(const Scratch& folder) {
    return std::distance(fs::directory_iterator(folder.path()), {});
}

struct stat status_of(const std::string& path) {
    struct stat found{};
    REQUIRE(stat(path.c_str(), &found) == 0);
    return found;
}

bool set_attribute(const std::string& path, const char* name, const std::string& value) {
    return setxattr(path.c_str(), name, value.data(), value.size(), 0) == 0;
}

std::string attribute(const std::string& path, const char* name) {
    std::array<char, 256> value{};
    const ssize_t size = getxattr(path.c_str(), name, value.data(), value.size());
    return size < 0 ? "none" : std::string(value.data(), static_cast<std::size_t>(size));
}

/// The owner and one other user may read and write. The group may not, though the mask would allow.
std::string acl_for_nobody() {
    constexpr auto no_id = static_cast<unsigned>(ACL_UNDEFINED_ID);
    const struct {
        posix_acl_xattr_header header;
        std::array<posix_acl_xattr_entry, 5> entries;
    } acl{{POSIX_ACL_XATTR_VERSION},
          {{{ACL_USER_OBJ, 6, no_id},
            {ACL_USER, 6, nobody},
            {ACL_GROUP_OBJ, 0, no_id},
            {ACL_MASK, 6, no_id},
            {ACL_OTHER, 0, no_id}}}};
    return {reinterpret_cast<const char*>(&acl), sizeof acl};
}

/// Makes a system call of this process fail as unsupported, if an argument has any of these bits.
bool withdraw(unsigned call, unsigned argument, unsigned bits) {
    const auto offset = static_cast<unsigned>(offsetof(seccomp_data, args)) + 8 * argument;
    std::array<sock_filter, 6> code{{
        {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
        {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, call},
        {BPF_LD | BPF_W | BPF_ABS, 0, 0, offset},
        {BPF_JMP | BPF_JSET | BPF_K, 0, 1, bits},
        {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EOPNOTSUPP},
        {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
    }};
    const sock_fprog program{code.size(), code.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

/// Runs `check`, and then again without O_TMPFILE and fallocate, as on NFS. Only in a new process.
void on_both_kinds_of_file_system(const std::function<void()>& check) {
    check();
    if (!withdraw(SYS_openat, 2, O_TMPFILE & ~O_DIRECTORY) || !withdraw(SYS_fallocate, 0, ~0U)) {
        SKIP("needs seccomp");
    }
    INFO("without O_TMPFILE and fallocate");
    check();
}

bool has_own_mounts() {
    return unshare(CLONE_NEWNS) == 0 &&
           mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

bool can_be_nobody() {
    const Scratch folder;
    return geteuid() == 0 && chown(folder.path().c_str(), nobody, nobody) == 0;
}

cu::Result<> save_as_nobody(const std::string& path) {
    REQUIRE((setegid(nobody) == 0 && seteuid(nobody) == 0));
    auto result = cu::save_text(three, path);
    REQUIRE((seteuid(0) == 0 && setegid(0) == 0));
    return result;
}

/// The signal that ended a child with two threads, as any program that uses a GPU has; 0 for none.
int signal_that_ends(const std::function<void()>& work) {
    const pid_t child = fork();
    if (child == 0) {
        // doctest has a handler of its own.
        signal(SIGTERM, SIG_DFL);
        std::thread([] { std::this_thread::sleep_for(std::chrono::minutes(1)); }).detach();
        work();
        // The signal may have gone to the other thread, which has yet to run.
        std::this_thread::sleep_for(std::chrono::seconds(10));
        _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

/// Has the kernel send SIGTERM at the very moment of one of these inotify events.
bool terminate_at(const std::string& path, unsigned events) {
    const int watcher = inotify_init1(IN_CLOEXEC);
    return inotify_add_watch(watcher, path.c_str(), events) >= 0 &&
           fcntl(watcher, F_SETOWN, getpid()) == 0 && fcntl(watcher, F_SETSIG, SIGTERM) == 0 &&
           fcntl(watcher, F_SETFL, O_ASYNC) == 0;
}

} // namespace

TEST_CASE("a failed save keeps the old file and leaves no other") {
    const Scratch folder;
    const std::string path = folder.write("a", "old");
    const auto stale = must(cu::DeviceBuffer<int>::allocate(context(), 1)).span();
    CHECK(fails(cu::save_text(stale, path), ErrorKind::expired, path));
    const auto refuse = [](int) -> std::string { throw std::runtime_error("no text"); };
    CHECK(fails(cu::save_text(three, path, 1, refuse), ErrorKind::other, "no text"));
    CHECK(fails(cu::save_text(three, path, 0), ErrorKind::invalid_argument));
    CHECK(folder.read("a") == "old");
    CHECK(files_in(folder) == 1);
}

TEST_CASE("a write that fails half way is reported") {
    IN_NEW_PROCESS()
    const Scratch folder;
    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit limit{1000, before.rlim_max};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    const std::vector many(5000, 1.5);
    CHECK(fails(cu::save_text(many, folder.write("a", "old")), ErrorKind::io, "File too large"));
    CHECK(fails(cu::save_text(many, folder.path("b")), ErrorKind::io));
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK(folder.read("a") == "old");
    CHECK(files_in(folder) == 1);
}

TEST_CASE("a path that cannot be written is reported with the reason") {
    const Scratch folder;
    CHECK(fails(cu::save_text(three, folder.path() + "/no/a"), ErrorKind::io, "No such file"));
    CHECK(fails(cu::save_text(three, folder.path()), ErrorKind::io, "Is a directory"));
    CHECK(
        fails(cu::save_text(three, folder.write("a", "") + "/"), ErrorKind::io, "Not a directory"));
    CHECK(fails(cu::save_text(three, ""), ErrorKind::invalid_argument));
    CHECK(fails(cu::save_text(three, folder.path("b") + '\0' + "c"), ErrorKind::invalid_argument));
    fs::create_symlink("loop", folder.path("loop"));
    CHECK(fails(cu::save_text(three, folder.path("loop")), ErrorKind::io, "Too many levels"));
    CHECK(files_in(folder) == 2);
    CHECK(cu::save_text(three, folder.path(std::string(255, 'x'))));
}

TEST_CASE("links are followed, and permissions are kept") {
    const Scratch folder;
    const auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
    fs::permissions(folder.write("data/old", "old"), mode);
    for (const std::string name : {"old", "new"}) {
        fs::create_symlink("data/" + name, folder.path(name));
        must(cu::save_text(three, folder.path(name)));
        CHECK(fs::is_symlink(folder.path(name)));
        CHECK(folder.read("data/" + name) == "1\n2\n3\n");
    }
    CHECK(fs::status(folder.path("old")).permissions() == mode);
    CHECK(fs::status(folder.path("new")).permissions() ==
          fs::status(folder.write("usual", "")).permissions());
}

TEST_CASE("a file is replaced in one step, so a reader keeps the old text") {
    IN_NEW_PROCESS()
    on_both_kinds_of_file_system([] {
        const Scratch folder;
        const std::string path = folder.write("a", "old");
        const int reader = open(path.c_str(), O_RDONLY);
        must(cu::save_text(three, path));
        must(cu::save_text(three, folder.path("new")));
        CHECK(folder.read("a") == three_lines);
        CHECK(folder.read("new") == three_lines);
        CHECK(status_of(folder.path("new")).st_mode == status_of(path).st_mode);
        CHECK(read_file("/dev/fd/" + std::to_string(reader)) == "old");
        CHECK(files_in(folder) == 2);
        close(reader);
    });
}

TEST_CASE("an ACL and extended attributes are kept") {
    IN_NEW_PROCESS()
    if (const Scratch probe; !set_attribute(probe.path(), "user.origin", "") ||
                             !set_attribute(probe.write("a", ""), access_acl, acl_for_nobody())) {
        SKIP("needs a temporary folder with ACLs and extended attributes");
    }
    on_both_kinds_of_file_system([] {
        const Scratch folder;
        const std::string path = folder.write("a", "old");
        REQUIRE(set_attribute(path, access_acl, acl_for_nobody()));
        REQUIRE(set_attribute(path, "user.origin", "run 7"));
        const struct stat before = status_of(path);
        must(cu::save_text(three, path));
        CHECK(folder.read("a") == three_lines);
        CHECK(attribute(path, access_acl) == acl_for_nobody());
        CHECK(attribute(path, "user.origin") == "run 7");
        CHECK(status_of(path).st_mode == before.st_mode);
        CHECK(status_of(path).st_ino != before.st_ino);
    });
}

TEST_CASE("a folder's default ACL goes to a new file, and not to an old one") {
    IN_NEW_PROCESS()
    if (const Scratch probe; !set_attribute(probe.write("a", ""), access_acl, acl_for_nobody())) {
        SKIP("needs a temporary folder with ACLs");
    }
    on_both_kinds_of_file_system([] {
        const Scratch folder;
        REQUIRE(chmod(folder.write("old", "").c_str(), 0640) == 0);
        REQUIRE(set_attribute(folder.path(), "system.posix_acl_default", acl_for_nobody()));
        must(cu::save_text(three, folder.path("old")));
        must(cu::save_text(three, folder.path("new")));
        CHECK(attribute(folder.path("old"), access_acl) == "none");
        CHECK((status_of(folder.path("old")).st_mode & ALLPERMS) == 0640);
        CHECK(attribute(folder.path("new"), access_acl) == acl_for_nobody());
    });
}

TEST_CASE("every hard link gets the new text, or keeps the old after a failure") {
    IN_NEW_PROCESS()
    on_both_kinds_of_file_system([] {
        for (const std::string old : {"", "old", "longer than the new text"}) {
            const Scratch folder;
            const std::string path = folder.write("a", old);
            fs::create_hard_link(path, folder.path("b"));
            const auto refuse = [](int) -> std::string { throw std::runtime_error("no text"); };
            CHECK(fails(cu::save_text(three, path, 1, refuse), ErrorKind::other));
            CHECK(folder.read("b") == old);
            must(cu::save_text(three, path));
            CHECK(folder.read("b") == three_lines);
            must(cu::save_text(std::vector<int>(), path));
            CHECK(folder.read("b").empty());
            CHECK(files_in(folder) == 2);
        }
    });
}

TEST_CASE("another user's file is written in any folder, and stays theirs") {
    IN_NEW_PROCESS("TMPDIR")
    if (!can_be_nobody()) {
        SKIP("needs root, to be another user");
    }
    on_both_kinds_of_file_system([] {
        for (const mode_t mode : {0777U, 01777U, 0555U}) {
            CAPTURE(mode);
            const Scratch folder;
            const std::string path = folder.write("a", "old");
            REQUIRE(chmod(folder.write("closed", "old").c_str(), 0644) == 0);
            REQUIRE((chmod(path.c_str(), 0666) == 0 && chmod(folder.path().c_str(), mode) == 0));
            CHECK(save_as_nobody(path));
            CHECK(folder.read("a") == three_lines);
            CHECK(status_of(path).st_uid == 0);
            CHECK(fails(save_as_nobody(folder.path("closed")), ErrorKind::io, "Permission denied"));
            CHECK(files_in(folder) == 2);
        }
    });
}

TEST_CASE("a file keeps a group that its owner is not in, and root keeps its owner") {
    IN_NEW_PROCESS("TMPDIR")
    if (!can_be_nobody()) {
        SKIP("needs root, to be another user");
    }
    const Scratch folder;
    const std::string path = folder.write("a", "old");
    REQUIRE((chown(path.c_str(), nobody, 4321) == 0 && chmod(folder.path().c_str(), 0777) == 0));
    must(save_as_nobody(path));
    CHECK(status_of(path).st_gid == 4321);
    must(cu::save_text(three, path));
    CHECK((status_of(path).st_uid == nobody && status_of(path).st_gid == 4321));
}

TEST_CASE("with no folder to write in, the text is built in memory") {
    IN_NEW_PROCESS("TMPDIR")
    if (!can_be_nobody()) {
        SKIP("needs root, to be another user");
    }
    const Scratch folder;
    const std::string path = folder.write("a", "old");
    REQUIRE((chmod(path.c_str(), 0666) == 0 && chmod(folder.path().c_str(), 0555) == 0));
    setenv("TMPDIR", folder.path().c_str(), 1);
    CHECK(save_as_nobody(path));
    CHECK(folder.read("a") == three_lines);
    CHECK(fails(save_as_nobody(folder.path("new")), ErrorKind::io, "Permission denied"));
}

TEST_CASE("a bind-mounted file is written, unless its disk has no room") {
    IN_NEW_PROCESS()
    const Scratch disk;
    if (!has_own_mounts() || mount("none", disk.path().c_str(), "tmpfs", 0, "size=64k") != 0) {
        SKIP("needs the right to mount");
    }
    on_both_kinds_of_file_system([&] {
        const Scratch folder;
        const std::string path = folder.write("a", "hidden");
        REQUIRE(mount(disk.write("a", "old").c_str(), path.c_str(), nullptr, MS_BIND, nullptr) ==
                0);
        CHECK(fails(cu::save_text(std::vector(100'000, 1), path), ErrorKind::io, "No space"));
        CHECK((disk.read("a") == "old"));
        CHECK(cu::save_text(three, path));
        CHECK((disk.read("a") == three_lines));
        CHECK(files_in(folder) == 1);
        umount(path.c_str());
    });
    umount(disk.path().c_str());
}

TEST_CASE("a process that is killed while it saves leaves the old file and no other") {
    IN_NEW_PROCESS()
    on_both_kinds_of_file_system([] {
        for (const int number : {SIGTERM, SIGKILL}) {
            const Scratch folder;
            const std::string path = folder.write("a", "old");
            const auto die = [&](int) { return std::to_string(raise(number)); };
            CHECK(signal_that_ends([&] { must(cu::save_text(three, path, 1, die)); }) == number);
            CHECK(folder.read("a") == "old");
            CHECK(files_in(folder) == 1);
        }
    });
}

TEST_CASE("SIGTERM waits while there is a temporary name or a half-written file") {
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
    SKIP("the thread sanitizer holds a signal back until its handler is gone");
#endif
#endif
    IN_NEW_PROCESS()
    const Scratch probe;
    if (signal_that_ends([&] {
            if (terminate_at(probe.path(), IN_CREATE)) {
                probe.write("a", "");
            }
        }) != SIGTERM) {
        SKIP("needs signals from inotify");
    }
    on_both_kinds_of_file_system([] {
        const std::vector many(600'000, 1);
        for (const bool is_linked : {false, true}) {
            CAPTURE(is_linked);
            const Scratch folder;
            const std::string path = folder.write("a", "old");
            if (is_linked) {
                fs::create_hard_link(path, folder.path("b"));
            }
            // Armed at the last element, so that it is the final steps that are hit.
            const auto arm = [&](std::size_t index, int) {
                if (index + 1 == many.size()) {
                    terminate_at(is_linked ? path : folder.path(),
                                 is_linked ? IN_MODIFY : IN_CREATE);
                }
                return "1";
            };
            CHECK(signal_that_ends([&] { must(cu::save_text(many, path, 1, arm)); }) == SIGTERM);
            const std::string text = folder.read("a");
            CHECK(text.size() == 2 * many.size());
            CHECK(text.find_first_not_of("1\n") == std::string::npos);
            CHECK(files_in(folder) == (is_linked ? 2 : 1));
        }
    });
}

TEST_CASE("saving leaves the signals' actions and the thread's mask as they were") {
    IN_NEW_PROCESS()
    const sighandler_t own = [](int) {};
    signal(SIGINT, own);
    signal(SIGHUP, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    const Scratch folder;
    must(cu::save_text(three, folder.write("a", "old")));
    CHECK((signal(SIGINT, SIG_DFL) == own));
    CHECK((signal(SIGHUP, SIG_DFL) == SIG_IGN));
    CHECK((signal(SIGTERM, SIG_DFL) == SIG_DFL));
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    CHECK((sigismember(&mask, SIGUSR1) == 1 && sigismember(&mask, SIGTERM) == 0));
}

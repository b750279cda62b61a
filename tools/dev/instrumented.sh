# shellcheck shell=bash disable=SC2154 # common.sh sets root
# The builds under sanitizers. That of `address` also counts lines, which spares coverage a third.

# build_instrumented address|thread: makes build-address or build-thread.
build_instrumented() {
    local sanitizers=$1 flags='-gline-tables-only -fno-omit-frame-pointer' link=''
    if [[ $1 == address ]]; then
        sanitizers=address,undefined
        link=-fprofile-instr-generate
        # The vptr check needs the C++ runtime, which the programs in C do not link.
        flags+=" -fno-sanitize-recover=all -fno-sanitize=vptr $link -fcoverage-mapping"
    fi
    need "${for_tests[@]}" clang-19 libclang-rt-19-dev llvm-19
    # Meson runs a program to try the compiler, which would leave its counts in the checkout.
    local -x LLVM_PROFILE_FILE=/dev/null
    CC=$(llvm clang) CXX=$(llvm clang++) configure "build-$1" -Db_sanitize="$sanitizers" \
        -Db_lundef=false -Doptimization=1 -D{c,cpp}_args="$flags" -D{c,cpp}_link_args="$link"
    build "build-$1" all tests/planted/planted
}

# instrumented KIND COMMAND...: runs it with its reports and counts in build-KIND/found.
# Reports go to files, because a test may hide a child's output or expect the child to fail.
instrumented() {
    local found=$root/build-$1/found
    rm -rf "$found"
    mkdir "$found"
    # The tests ask for impossible sizes, fork with threads running, and touch device addresses.
    local options="log_path=$found/report:allocator_may_return_null=1:handle_segv=0"
    options+=":external_symbolizer_path=$(llvm llvm-symbolizer)"
    ASAN_OPTIONS=$options UBSAN_OPTIONS=$options:print_stacktrace=1 \
        LSAN_OPTIONS=suppressions=$root/tools/dev/leaks.supp:print_suppressions=0 \
        TSAN_OPTIONS=$options:die_after_fork=0:atexit_sleep_ms=0 \
        LLVM_PROFILE_FILE=$found/%4m.profraw "${@:2}"
}

run_instrumented_suite() {
    instrumented "$1" "$root/tests/run" "$root/build-$1" simulator -- "${2:-.}"
}

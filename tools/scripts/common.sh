# shellcheck shell=bash
# What the verbs of ./x share.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=tools/scripts/packages.sh
source "$root/tools/scripts/packages.sh"

say() {
    printf 'x: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        printf '%s\n' "$output" >&2
        return 1
    }
}

# configure FOLDER OPTION...: sets up a build folder, or changes the options of one.
configure() {
    local folder=$root/$1
    shift
    if [[ -f $folder/build.ninja ]]; then
        quietly meson configure "$folder" "$@"
    else
        CXX=${CXX:-$(llvm clang++)} quietly meson setup "$folder" "$root" "$@"
    fi
}

# build FOLDER [TARGET...]
build() {
    ninja -C "$root/$1" -j "$(nproc)" "${@:2}" >&2
}

build_everything() {
    configure build -Dwerror=true -Dtools=true -Dtests=true
    build build
}

has_gpu() {
    "$root/build/tools/cli/ferrocu" info >/dev/null 2>&1
}

passed=0
failed=0

# check NAME COMMAND...: counts one check, and shows its output if it fails.
check() {
    local name=$1 start=$SECONDS log status
    shift
    log=$(mktemp)
    # Under `if` or `||`, bash would ignore the failure of all but a function's last command.
    set +e
    (
        set -e
        "$@"
    ) >"$log" 2>&1 </dev/null
    status=$?
    set -e
    if ((status == 0)); then
        passed=$((passed + 1))
        echo "ok      $name, $((SECONDS - start)) s"
    else
        failed=$((failed + 1))
        echo "FAILED  $name"
        sed 's/^/        /' "$log"
    fi
    rm "$log"
}

finish() {
    echo "$passed passed, $failed failed"
    ((failed == 0))
}

# shellcheck shell=bash
# What the verbs of ./x share.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=tools/dev/packages.sh
source "$root/tools/dev/packages.sh"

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

# configure FOLDER OPTION...: sets up a build folder for CXX, or changes the options of one.
configure() {
    local folder=$root/$1
    shift
    # Meson cannot change a folder's compiler. One that ./x did not set up is left as it is.
    if [[ -f $folder/x-compiler && $(<"$folder/x-compiler") != "$CXX" ]]; then
        say "setting ${folder##*/} up again, for $CXX"
        rm -rf "$folder"
    fi
    if [[ -f $folder/build.ninja ]]; then
        quietly meson configure "$folder" "$@"
    else
        quietly meson setup "$folder" "$root" "$@"
        echo "$CXX" >"$folder/x-compiler"
    fi
}

# build FOLDER [TARGET...]
build() {
    ninja -C "$root/$1" -j "$(nproc)" "${@:2}" >&2
}

build_everything() {
    CXX=${CXX:-$(llvm clang++)} configure build -Dwerror=true -Dtools=true -Dtests=true -Dlibdir=lib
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

# step COMMAND...: runs one that ends with its own count, and adds that to the sum.
step() {
    local start=$SECONDS status=0 good=0 bad=0 log
    log=$(mktemp)
    echo "==== $*"
    "$@" 2>&1 | tee "$log" || status=$?
    if [[ $(tail -n 1 "$log") =~ ^([0-9]+)\ passed,\ ([0-9]+)\ failed ]]; then
        good=${BASH_REMATCH[1]} bad=${BASH_REMATCH[2]}
    fi
    rm "$log"
    if ((bad == 0 && (status != 0 || good == 0))); then
        bad=1
    fi
    passed=$((passed + good)) failed=$((failed + bad))
    echo "==== $* took $((SECONDS - start)) s, with $bad failures"
}

finish() {
    echo "$passed passed, $failed failed"
    ((failed == 0))
}

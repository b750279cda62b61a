# shellcheck shell=bash
# Finds what a verb needs, and installs it where apt can. Everything goes by its Debian name.

# Prints the command for an LLVM tool of version 19 or later: other systems give it no suffix.
llvm() {
    command -v "$1-19" && return
    [[ $("$1" --version 2>/dev/null) =~ version\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 19)) &&
        command -v "$1"
}

has_header() {
    [[ -f /usr/include/$1 || -f /usr/local/include/$1 ]]
}

is_present() {
    case $1 in
    compiler) [[ -n ${CXX:-} ]] || llvm clang++ ;;
    clang-19) llvm clang++ ;;
    clang-format-19 | clang-tidy-19) llvm "${1%-19}" ;;
    clang-tools-19) llvm clang-scan-deps ;;
    llvm-19) llvm llvm-cov ;;
    libclang-rt-19-dev)
        local clang
        clang=$(llvm clang++) &&
            find "$("$clang" -print-resource-dir)/lib/" -name 'libclang_rt.asan*' | grep .
        ;;
    clang-15) command -v clang++-15 ;;
    ninja-build) command -v ninja ;;
    xz-utils) command -v xz ;;
    openmpi-bin) command -v mpirun ;;
    libopenmpi-dev) command -v mpicc ;;
    libmsgsl-dev) has_header gsl/gsl ;;
    libexpected-dev) has_header tl/expected.hpp ;;
    doctest-dev) has_header doctest/doctest.h ;;
    libdlpack-dev) has_header dlpack/dlpack.h ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

install_packages() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    say "installing $*"
    # One broken source fails the update, though the others may have all that is needed.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null ||
        die "apt could not install all of: $* (Debian 12 and Ubuntu 24.04 are the oldest that have clang 19)"
}

need() {
    local package missing=() essential=0
    for package in "$@"; do
        if ! is_present "$package"; then
            missing+=("${package/#compiler/clang-19}")
            case $package in
            libmsgsl-dev | libexpected-dev | doctest-dev | libcli11-dev | nlohmann-json3-dev) ;;
            *) essential=1 ;;
            esac
        fi
    done
    if ((${#missing[@]} == 0)); then
        return
    elif [[ -f /etc/debian_version ]] && command -v apt-get >/dev/null; then
        install_packages "${missing[@]}"
    elif ((essential)); then
        die "install this system's equivalents of these Debian packages: ${missing[*]}"
    else
        say "Meson will download what it cannot find of: ${missing[*]}"
    fi
}

# nvcc compiles the built-in kernels, and runs g++ to do so.
# shellcheck disable=SC2034 # the verbs use them
{
    for_command=(g++ meson ninja-build pkg-config libmsgsl-dev libexpected-dev
        libcli11-dev nlohmann-json3-dev)
    for_tests=("${for_command[@]}" compiler gcc doctest-dev libdlpack-dev openmpi-bin libopenmpi-dev)
}

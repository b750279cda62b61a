# shellcheck shell=bash disable=SC2154 # tools/dev/consumers sets root, scratch and nvcc
# The checks of `./x consumers`. Each runs in a shell of its own, and stops at its first failure.

# The working tree as a git repository, so that edits are tested before they are committed.
make_origin() {
    mkdir origin
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -C "$root" --null --ignore-failed-read -T - -cf - | tar -C origin -xf -
    git -C origin init -q -b main
    git -C origin add -A
    git -C origin -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
        commit -qm "Take a snapshot"
}

# Enters a fresh copy of one of the projects.
enter() {
    cd "$(mktemp -d -p "$scratch")" || return
    cp "$root"/tests/consumers/round_trip.* ${1:+"$root/tests/consumers/$1"/*} .
    mkdir subprojects
}

# fails_with TEXT COMMAND...
fails_with() {
    local status=0
    "${@:2}" >refusal.log 2>&1 || status=$?
    cat refusal.log
    ((status != 0)) && tr -s '\n ' ' ' <refusal.log | grep -F -- "$1" >/dev/null
}

verifies() {
    FERROCU_DRIVER=$(pkg-config --variable=simulator ferrocu) FERROCU_SIM_LEAKS=fail "$@" >run.log
    grep -x 'verified 8388608 bytes' run.log
}

# Gives each wrap an archive of the system's headers, laid out as upstream's, to need no network.
stand_in_for_downloads() {
    local wraps=$1/subprojects name headers place wrap folder archive
    mkdir "$wraps/packagecache"
    while read -r name headers place; do
        wrap=$wraps/$name.wrap
        folder=$(sed -n 's/^directory = //p' "$wrap")
        archive=$wraps/packagecache/$(sed -n 's/^source_filename = //p' "$wrap")
        if grep -q '^lead_directory_missing' "$wrap"; then folder=.; fi
        (
            cd "$(mktemp -d -p "$scratch")" || exit
            mkdir -p "$folder/$place"
            cp -r "/usr/include/$headers" "$folder/$place"
            if [[ $archive == *.zip ]]; then python3 -m zipfile -c "$archive" ./*; else tar -czf "$archive" ./*; fi
        )
        sed -i "s/^source_hash = .*/source_hash = $(sha256sum <"$archive" | cut -d' ' -f1)/" "$wrap"
    done <<'END'
microsoft-gsl gsl include
tl-expected tl include
doctest doctest .
cli11 CLI include
nlohmann_json nlohmann include
END
}

add_wrap() {
    cat >subprojects/ferrocu.wrap <<END
[wrap-git]
url = file://$scratch/origin
revision = main

[provide]
dependency_names = ferrocu, ferrocu-cpp, ferrocu-c, ferrocu-sim
END
}

# Builds and tests a parent, which must get no warning and no program of ours.
build_parent() {
    "$1" setup build --fatal-meson-warnings --wrap-mode=forcefallback
    ninja -C build -j "$(nproc)" | tee build.log
    if grep -i warning build.log; then return 1; fi
    FERROCU_SIM_LEAKS=fail "$1" test -C build --print-errorlogs
    grep -x 'verified 8388608 bytes' build/meson-logs/testlog.txt
    [[ $("$1" test -C build --list --no-rebuild | wc -l) == "${2:-1}" ]]
    [[ -z $(find build/subprojects -type f -executable ! -name '*.so*') ]]
}

unsupported_compiler() {
    enter c-subproject
    add_wrap
    # Whatever the system's g++ is, Meson takes this one for version 10.
    CXX='g++ -U__GNUC__ -D__GNUC__=10' fails_with 'needs g++ 11 or clang 15 or later, not gcc 10' meson setup build
}

c_subproject() {
    enter c-subproject
    add_wrap
    build_parent "$1"
}

header_subproject() {
    enter header-subproject
    add_wrap
    cp round_trip.cpp round_trip.cu
    CUDACXX=$nvcc build_parent "$1" 3
}

modules_subproject() {
    enter modules-subproject
    # Meson 1.0 does not know C++23.
    if [[ $("$1" --version) == 1.0.* ]]; then sed -i 's/c++23/c++20/' meson.build; fi
    git -C "$scratch/origin" archive --prefix=ferrocu/ HEAD | tar -C subprojects -xf -
    stand_in_for_downloads "$PWD/subprojects/ferrocu"
    # Where older Mesons look.
    cp -r subprojects/ferrocu/subprojects/packagecache subprojects
    local interface=subprojects/ferrocu/modules/workspace/workspace.ixx
    echo $'extern "C++" {\nexport namespace ferrocu { inline constexpr int edition = 1; }\n} // extern "C++"' >>"$interface"
    echo 'static_assert(ferrocu::edition == 1, "the edit arrived");' >>round_trip.cpp
    build_parent "$1"
    ninja -C build -n | grep 'no work to do'
    sed -i 's/edition = 1/edition = 2/' "$interface"
    fails_with 'the edit arrived' ninja -C build -j "$(nproc)" round_trip
}

# install_from_archive MESON NAME OPTION...: leaves $scratch/NAME, and nothing that it came from.
install_from_archive() {
    local work=$scratch/work-$2
    git clone -q "$scratch/origin" "$work/clone"
    cd "$work" || return
    stand_in_for_downloads "$work/clone"
    "$1" setup clone/build clone "${@:3}"
    # The archive holds what is committed, and so the true hashes.
    "$1" dist -C clone/build --no-tests --allow-dirty
    tar -xf clone/build/meson-dist/ferrocu-*.tar.xz
    mv ferrocu-* source
    stand_in_for_downloads "$work/source"
    # Optimising takes longer, and changes nothing about what is installed.
    "$1" setup build source --prefix "$work/prefix" --libdir lib -Dtests=false -Dwerror=true \
        -Doptimization=0 "${@:3}"
    ninja -C build -j "$(nproc)" -k 0
    "$1" install -C build --quiet
    mv prefix "$scratch/$2"
    rm -rf "$work"
}

install_test_build() {
    build_everything
    meson install -C "$root/build" --quiet --destdir "$scratch/staged"
    mv "$(dirname "$(find "$scratch/staged" -type d -name include)")" "$scratch/$1"
}

# Neither has a strong symbol that the other lacks. Which of them are weak differs for a few, such
# as a class's virtual table.
same_exports() {
    enter
    local libraries=("$1" "$2") one
    for one in 0 1; do
        nm --dynamic --defined-only --portability "${libraries[one]}" | sort >"all-$one"
        awk '$2 ~ /^[TDBR]$/ { print $1 }' "all-$one" >"strong-$one"
        (($(wc -l <"strong-$one") > 300))
    done
    for one in 0 1; do
        cut -d' ' -f1 "all-$((1 - one))" | grep -vxFf - "strong-$one" | c++filt >>missing || true
    done
    cat missing
    [[ ! -s missing ]]
}

has_no_build_paths() {
    ! grep -rIlF -e "$root" -e "$scratch" "$1"
}

installed_command() {
    enter
    "$1/bin/ferrocu" sim --leaks fail -- "$1/bin/ferrocu" check --size 8MiB >run.log
    grep -x 'verified 8388608 bytes' run.log
    XDG_RUNTIME_DIR=$PWD "$1/bin/ferrocu" sim -- "$1/bin/ferrocu" boost --report -- \
        env -u FERROCU_DRIVER "$1/bin/ferrocu" check --size 8MiB 2>boost.log
    grep 'passed through: .*not between pageable and device memory' boost.log
}

# shellcheck disable=SC2046 # pkg-config prints several words
pkg_config_shared() {
    enter
    gcc -std=c99 -Wall -Wextra -Werror round_trip.c -o round_trip $(pkg-config --cflags --libs ferrocu)
    LD_LIBRARY_PATH=$(pkg-config --variable=libdir ferrocu) verifies ./round_trip
    readelf -d round_trip "$(pkg-config --variable=libdir ferrocu)/libferrocu.so" >needed.log
    grep 'NEEDED.*\[libferrocu\.so\.0\]' needed.log
    ! grep libcuda needed.log
}

# shellcheck disable=SC2046
pkg_config_static() {
    enter
    gcc round_trip.c -o round_trip -l:libferrocu.a -Wl,--as-needed $(pkg-config --static --cflags --libs ferrocu)
    verifies ./round_trip
    ! readelf -d round_trip | grep libferrocu
}

# header_user COMPILER FLAG...
# shellcheck disable=SC2046
header_user() {
    enter
    "$@" -std=c++20 round_trip.cpp -o round_trip $(pkg-config --cflags --libs ferrocu)
    LD_LIBRARY_PATH=$(pkg-config --variable=libdir ferrocu) verifies ./round_trip
}

# Standard headers must be includable after ours, too.
# shellcheck disable=SC2046
headers_stand_alone() {
    enter
    local module
    for module in error driver trace device context stream memory kernel transfer texture array file share \
        workspace view dlpack allocation_error; do
        printf '#include <ferrocu/%s.hpp>\n#include <map>\n' "$module" >"$module.cpp"
    done
    rm round_trip.*
    g++ -std=c++20 -Wall -Wextra -Wpedantic -Werror -fsyntax-only ./*.cpp $(pkg-config --cflags ferrocu)
}

# shellcheck disable=SC2046
missing_standard() {
    enter
    fails_with 'compile with -std=c++20' g++ -std=c++17 -c round_trip.cpp $(pkg-config --cflags ferrocu)
    fails_with 'compile with -std=c++20' "$nvcc" -x cu -c round_trip.cpp $(pkg-config --cflags ferrocu)
}

cmake_header() {
    enter cmake-header
    cp round_trip.cpp round_trip.cu
    CUDACXX=$nvcc "$1" -B build -G Ninja
    ninja -C build -j "$(nproc)" | tee build.log
    if grep -i warning build.log; then return 1; fi
    verifies build/round_trip
    verifies build/round_trip_cuda
}

# A project that knows nothing of ferrocu. cuda_project PREFIX meson|cmake
cuda_project() {
    enter cuda-project
    cp "$root"/tests/interpreter/programs/{common.cuh,main.cu,runtime.cu} .
    export CUDACXX=$nvcc
    if [[ $2 == meson ]]; then
        meson setup build --buildtype release -Dcuda_args=-lineinfo -Dcuda_link_args=-cudart=shared
        ninja -C build
        "$1/bin/ferrocu" sim --leaks fail -- meson test -C build --verbose | tee run.log
    else
        cmake -B build -G Ninja -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared -DCMAKE_CUDA_FLAGS=-lineinfo
        cmake --build build
        "$1/bin/ferrocu" sim --leaks fail -- ctest --test-dir build --verbose | tee run.log
    fi
    grep 'all holds' run.log
}

cmake_c() {
    enter cmake-c
    cmake -B build -G Ninja
    cmake --build build
    verifies build/round_trip
    verifies build/round_trip_static
}

cmake_modules() {
    enter cmake-modules
    "$FERROCU_NEW_TOOLS/cmake" -B build -G Ninja
    ninja -C build -j "$(nproc)"
    verifies build/round_trip
}

enter_mixed() {
    enter mixed
    ln -s "$(pkg-config --variable=moduledir ferrocu)" subprojects/ferrocu-modules
}

# Each part has a compiler of its own. Meson builds the importer, with CXX, and links them all.
# shellcheck disable=SC2046
mixed_program() {
    enter_mixed
    gcc -std=c99 -fPIC -c in_c.c $(pkg-config --cflags ferrocu)
    g++ -std=c++20 -fPIC -c with_header.cpp $(pkg-config --cflags ferrocu)
    "$nvcc" -std=c++20 -Xcompiler=-fPIC -c with_nvcc.cu $(pkg-config --cflags ferrocu)
    "$1" setup build --fatal-meson-warnings -Dcpp_link_args="-L$(dirname "$nvcc")/../lib -L$(dirname "$nvcc")/../lib64"
    ninja -C build -j "$(nproc)"
    verifies build/mixed
}

cannot_import() {
    enter_mixed
    CXX=g++-11 fails_with 'needs clang 19 or g++ 14 or later' meson setup build
    if [[ -n ${FERROCU_NEW_TOOLS:-} ]]; then
        enter cmake-modules
        CXX=g++-11 fails_with 'or later: set CXX' "$FERROCU_NEW_TOOLS/cmake" -B build -G Ninja
    fi
}

# CMake leaves this variable false if it finds no clang-scan-deps.
missing_for_cmake_modules() {
    enter cmake-modules
    fails_with 'clang-scan-deps: install it' "$FERROCU_NEW_TOOLS/cmake" -B build -G Ninja \
        -DCMAKE_CXX_COMPILER_CLANG_SCAN_DEPS=OFF
    fails_with 'the modules need Ninja' "$FERROCU_NEW_TOOLS/cmake" -B with-make -G 'Unix Makefiles'
}

# Another clang's sanitizer runtime must not pass for that of the clang about to be installed.
runtime_is_missing_without_clang() {
    # shellcheck disable=SC2317 # is_present calls it
    llvm() { return 1; }
    ! is_present libclang-rt-19-dev
}

#!/usr/bin/env bash
# The developer script. Plain Meson works without it.
set -euo pipefail

usage() {
    cat <<'END'
Usage: ./x VERB

  run [FILE] [OPTION...]  Build, then send FILE or generated data to the GPU and back
  test [PATTERN]          Build and run the tests, on the simulator and on the GPU if there is one
  headers [PATTERN]       The same with g++, through the headers, on the simulator
  lint [FILE...]          Check the format and run the linters
  bundle                  Put the binaries in ./bundle, to take to a machine with a GPU
  consumers [GROUP]       Build outside projects against a subproject and an installed copy
  sanitize [KIND]         Run the tests under the address or the thread sanitizer, or both
  coverage                Measure the library's line coverage, which must reach 90%
  prove                   Check that misuse does not compile, and fuzz the parsers

On Debian and Ubuntu each verb installs the packages that it lacks. CXX chooses the compiler.
END
}

case ${1:-} in
run | test | headers | lint | bundle | consumers | sanitize | coverage | prove)
    exec "$(dirname "$(realpath "$0")")/tools/dev/$1" "${@:2}"
    ;;
help | -h | --help) usage ;;
*)
    usage >&2
    exit 2
    ;;
esac

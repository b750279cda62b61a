# Comes before fold.awk and unfold.awk, whose output lies elsewhere than their input: a header
# beside the input gets its full path.

/^#include "/ {
    split($0, quoted, "\"")
    path = FILENAME
    sub(/[^\/]*$/, quoted[2], path)
    if ((getline ignored < path) > 0) {
        $0 = "#include \"" (path ~ /^\// ? "" : build_root "/") path "\""
    }
    close(path)
}

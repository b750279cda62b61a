# Turns a module unit into plain C++, line for line: an interface becomes a header, and an import
# includes it.

function include(name) {
    sub(/:/, "-", name)
    $0 = "#include \"" name ".hpp\""
}

function named() {
    match($0, /[a-z_.:0-9]+;/)
    return substr($0, RSTART, RLENGTH - 1)
}

FNR == 1 { print "#line 1 \"" FILENAME "\"" }

/^module;/ { $0 = "" }

/^export module / || /^module .*:/ {
    module = named()
    sub(/:.*/, "", module)
    $0 = "#pragma once"
}

/^module / { include(module = named()) }

/^(export )?import :/ { include(module named()) }

/^(export )?import / { include(named()) }

{
    sub(/^export /, "")
    # The headers of ferrocu.std declare all that it would export.
    if (module != "ferrocu.std") print
}

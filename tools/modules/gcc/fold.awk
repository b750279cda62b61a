# Joins interface units, given in the order of their imports, into the one module `ferrocu`.

FNR == 1 { part = "comments" }

/^module;/ {
    part = "fragment"
    next
}

/^export module / {
    # The headers of ferrocu.std are all that is needed of it.
    part = /ferrocu\.std;/ ? "skipped" : "body"
    name = FILENAME
    sub(/.*\/modules\//, "modules/", name)
    body = body "#line " FNR + 1 " \"" name "\"\n"
    next
}

# Nothing needs <chrono> beyond what <thread> declares, and g++ 14 cannot read it back.
part == "fragment" && !/<chrono>/ { fragment = fragment $0 "\n" }

# An importer crashes g++ 14 if it has to define one of these.
/virtual ~.* = default;/ { sub(/= default;/, "{}") }

{ gsub(/std::span\(/, "::ferrocu::detail::make_span(") }

part == "body" { body = body (/^(export )?import / ? "" : $0) "\n" }

END {
    print "module;\n" fragment "export module ferrocu;"
    # This gives the names the symbols that the plain implementation units define.
    print "extern \"C++\" {\n" body "}"
}

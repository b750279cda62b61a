# Joins a Markdown page's code blocks of one `language`, so that errors point into the page.
# ISO C forbids an empty file.
BEGIN { print "typedef int page_has_code;" }
/^```/ && inside { inside = 0 }
inside { print }
$0 == "```" language { inside = 1; printf "#line %d \"%s\"\n", FNR + 1, FILENAME }

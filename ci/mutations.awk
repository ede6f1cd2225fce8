# Lists mechanical changes to the C files that it is given, in an order drawn from `seed`:
#
#   awk -v seed=7 -f ci/mutations.awk core/*/*.[ch] | sort -n
#
# Each line has, between tabs: a number to sort by, file, first line, last line, what the change is,
# and the text that replaces those lines. Every place in a function's body is as likely as any other:
# a comparison, an && or ||, a + or -, a constant, or a statement. Assertions are checks and not the
# code under test, so they are left alone. It relies on clang-format's layout.

# Park and Miller's generator, since awks differ in theirs.
function draw(count) {
    state = state * 48271 % 2147483647
    return state % count
}

function emit(first, last, change, text) {
    printf "%d\t%s\t%d\t%d\t%s\t%s\n", draw(2147483647), FILENAME, first, last, change, text
}

function replace(at, old, new) {
    emit(FNR, FNR, old " becomes " new, substr($0, 1, at - 1) new substr($0, at + length(old)))
}

# The line with its comments, strings and characters blanked.
function code_of(line,    code, i, pair, letter) {
    for (i = 1; i <= length(line); i++) {
        pair = substr(line, i, 2)
        letter = substr(line, i, 1)
        if (closer == "" && pair != "/*" && letter != "\"" && letter != "'") {
            code = code letter
            continue
        }
        if (closer == "") {
            closer = pair == "/*" ? "*/" : letter
        } else if (pair == closer || (closer != "*/" && letter == "\\")) {
            closer = pair == closer ? "" : closer
            code = code " "
            i++
        } else if (letter == closer) {
            closer = ""
        }
        code = code " "
    }
    sub(/ +$/, "", code)
    return code
}

function change_operators(code,    rest, at, old, count, choices) {
    for (rest = code " "; match(rest, / (<|<=|>|>=|==|!=|&&|\|\||\+|-|\+=|-=) /); ) {
        old = substr(rest, RSTART + 1, RLENGTH - 2)
        at += RSTART + RLENGTH - 2
        rest = substr(rest, RSTART + RLENGTH - 1)
        count = split(others[old], choices, " ")
        replace(at - length(old) + 1, old, choices[1 + draw(count)])
    }
}

function change_constants(code,    rest, at, word) {
    for (rest = code; match(rest, /[A-Za-z0-9_]+/); ) {
        word = substr(rest, RSTART, RLENGTH)
        at += RSTART + RLENGTH - 1
        rest = substr(rest, RSTART + RLENGTH)
        if (word in others)
            replace(at - length(word) + 1, word, others[word])
        else if (word ~ /^[0-9]/)
            replace(at - length(word) + 1, word, "(" word (draw(2) || word == "0" ? " + 1)" : " - 1)"))
    }
}

# A call, an assignment, or a jump that returns nothing.
function drop_statement(code) {
    if (!start && code ~ /^ +((continue|break|return);|[-+*(]*[A-Za-z_][A-Za-z0-9_]*([-.[(+)]| [-+|&^]?=))/)
        start = previous ~ /(^|[;{}:]|else)$/ || previous_is_condition ? FNR : 0
    if (start && code ~ /\{$/ && code !~ /[=)] ?\{$/)
        start = 0
    if (start && code ~ /;$/) {
        emit(start, FNR, "the statement is dropped", "    ;")
        start = 0
    }
    if (code ~ /^ +(\} )?(else )?(if|for|while) \(/ || code ~ /^ +FERRY_LIST_EACH\(/) {
        in_condition = 1
        start = 0
    }
    depth = in_condition ? depth + gsub(/\(/, "(", code) - gsub(/\)/, ")", code) : 0
    previous_is_condition = in_condition && !depth
    in_condition = depth > 0
    previous = code
}

BEGIN {
    # Small states would give orders that are alike.
    state = 1234567891
    for (i = 1; i <= length(seed); i++)
        state = draw(2147483600) + 1 + substr(seed, i, 1)
    count = split("<:<= >=,<=:< >,>:>= <=,>=:> <,==:!=,!=:==,&&:||,||:&&,+:-,-:+,+=:-=,-=:+=," \
                  "true:false,false:true", pairs, ",")
    for (i = 1; i <= count; i++)
        others[substr(pairs[i], 1, index(pairs[i], ":") - 1)] = substr(pairs[i], index(pairs[i], ":") + 1)
}

{
    code = code_of($0)
    if (code == "{" || code == "}") {
        in_body = code == "{"
        previous = ""
        start = 0
    } else if (in_assertion || code ~ /^ +FERRY_ASSERT\(/) {
        in_assertion = code !~ /;$/
        previous = ";"
        previous_is_condition = 0
    } else if (in_body && code != "") {
        change_operators(code)
        change_constants(code)
        drop_statement(code)
    }
}

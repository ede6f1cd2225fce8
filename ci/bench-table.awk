# Prints the table of ci/bench from its samples (first file) and its figures (second), for the rows
# named in `rows`. Exits with 1 if one falls short, or has no sample.

function sort(values, count,    i, j, held) {
    for (i = 2; i <= count; i++) {
        held = values[i]
        for (j = i; j > 1 && values[j - 1] > held; j--)
            values[j] = values[j - 1]
        values[j] = held
    }
}

# Also leaves the samples in `sorted`.
function median(figure, series,    i, count) {
    count = counts[figure]
    for (i = 1; i <= count; i++)
        sorted[i] = samples[figure, series, i]
    sort(sorted, count)
    return (sorted[int((count + 1) / 2)] + sorted[int(count / 2) + 1]) / 2
}

function show(number) {
    return sprintf(number >= 1000 ? "%.0f" : number >= 10 ? "%.1f" : "%.3f", number)
}

function holds(number, limit,    parts) {
    split(limit, parts, " ")
    if (parts[1] == ">=")
        return number >= parts[2] + 0
    return parts[1] == "<" ? number < parts[2] + 0 : number <= parts[2] + 0
}

BEGIN {
    layout = "%-17s %8s %8s %-8s %7s %-16s %-8s %-6s %s\n"
    printf layout, "figure", "ferry", "peer", "unit", "median", "spread", "limit", "", "what"
}

NR == FNR {
    if ($2 !~ /^[0-9.e+]+$/ || (NF > 2 && !($3 > 0)))
        next
    count = ++counts[$1]
    samples[$1, "value", count] = $2 + 0
    if (NF > 2) {
        paired[$1]++
        samples[$1, "peer", count] = $3 + 0
        samples[$1, "ratio", count] = $2 / $3
    }
    next
}

split($0, field, "|") && index(" " rows " ", " " field[1] " ") {
    figure = field[3]
    ratio = field[5] == "ratio"
    if (!counts[figure] || (ratio && paired[figure] != counts[figure])) {
        printf layout, figure, "", "", field[4], "", "", field[6], "NONE", field[7]
        short++
        next
    }
    own = show(median(figure, "value"))
    peer = ratio ? show(median(figure, "peer")) : ""
    judged = median(figure, field[5])
    spread = counts[figure] > 1 ? show(sorted[1]) ".." show(sorted[counts[figure]]) : ""
    verdict = field[6] == "" ? "" : holds(judged, field[6]) ? "ok" : "SHORT"
    short += verdict == "SHORT"
    printf layout, figure, own, peer, field[4], show(judged) (ratio ? "x" : ""), spread, field[6],
           verdict, field[7]
}

END {
    exit short > 0
}

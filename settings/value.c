#include "settings/value.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "os/clock.h"
#include "os/random.h"

#define KIB UINT64_C(1024)
#define KILO UINT64_C(1000)
#define DIGITS "0123456789"
#define BLANKS " \t\r\n\f\v"

enum {
    NAME_LENGTH_MAX = 63,
    EXPONENT_MAX = 99
};

/* Lists run from large to small. The first spelling of each is the one that is written. */
struct unit {
    uint64_t scale;
    const char *spellings[6];
};

static const struct unit no_units[] = {{0}};

static const struct unit size_units[] = {
    {KIB << 30, {"TiB", "TB", "T", "Ti"}}, {KIB << 20, {"GiB", "GB", "G", "Gi"}},
    {KIB << 10, {"MiB", "MB", "M", "Mi"}}, {KIB, {"KiB", "KB", "K", "Ki"}},
    {1, {"", "B", "byte", "bytes"}},       {0},
};

static const struct unit duration_units[] = {
    {86400 * FERRY_SECOND, {"d", "day", "days"}},
    {3600 * FERRY_SECOND, {"h", "hr", "hour", "hours"}},
    {60 * FERRY_SECOND, {"m", "min", "minute", "minutes"}},
    {FERRY_SECOND, {"s", "sec", "secs", "second", "seconds"}},
    {FERRY_MILLISECOND, {"ms", "msec"}},
    {FERRY_MICROSECOND, {"us", "usec", "\xc2\xb5s", "\xce\xbcs"}},
    {1, {"ns", "nsec"}},
    {0},
};

static const struct unit chance_units[] = {{FERRY_CERTAIN / 100, {"%"}}, {0}};

/* Case tells bits from bytes here, so these alone are matched exactly. */
static const struct unit rate_units[] = {
    {KILO * KILO * KILO, {"GB/s"}},
    {KILO * KILO, {"MB/s"}},
    {KILO, {"kB/s", "KB/s"}},
    {1, {"B/s"}},
    {KIB << 20, {"GiB/s", "gib/s", "GIB/S"}},
    {KIB << 10, {"MiB/s", "mib/s", "MIB/S"}},
    {KILO * KILO * KILO / 8, {"Gbit/s", "Gb/s", "Gbps", "gbit/s", "GBIT/S", "gbps"}},
    {KILO * KILO / 8, {"Mbit/s", "Mb/s", "Mbps", "mbit/s", "MBIT/S", "mbps"}},
    {0},
};

static const struct {
    const struct unit *units;
    uint64_t bare_unit; /* 0: only 0 may go without a unit. */
    const char *expected;
    const char *grain;
} quantities[] = {
    [FERRY_QUANTITY_COUNT] = {no_units, 1, "a whole number", "a whole number"},
    [FERRY_QUANTITY_SIZE] = {size_units, 1, "a size such as 4096, 64K or 2MiB",
                             "a whole number of bytes"},
    [FERRY_QUANTITY_DURATION] = {duration_units, 0, "a time such as 20us, 250ms, 30s, 10m or 1h",
                                 "a whole number of nanoseconds"},
    [FERRY_QUANTITY_CHANCE] = {chance_units, FERRY_CERTAIN, "a probability such as 0.05 or 5%",
                               "0, yet below the least probability, 0.000001"},
    [FERRY_QUANTITY_RATE] = {rate_units, 0, "a rate such as 6GB/s or 56Gbit/s",
                             "a whole number of bytes a second"},
};

/* digits * 10^exponent */
struct decimal {
    uint64_t digits;
    int exponent;
    size_t decimals; /* As written. */
};

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static bool multiply(uint64_t *value, uint64_t factor)
{
    if (factor && *value > UINT64_MAX / factor)
        return false;
    *value *= factor;
    return true;
}

static bool append_digits(uint64_t *value, const char *digits, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const uint64_t digit = (uint64_t)(digits[i] - '0');
        if (!multiply(value, 10) || *value > UINT64_MAX - digit)
            return false;
        *value += digit;
    }
    return true;
}

/* Returns what follows the number, or NULL if it has too many digits. */
static const char *scan_number(const char *text, struct decimal *number)
{
    char *end = NULL;

    if (strncasecmp(text, "0x", 2) == 0) {
        errno = 0;
        number->digits = strtoull(text, &end, 16);
        return errno == ERANGE ? NULL : end;
    }
    const size_t whole = strspn(text, DIGITS);
    if (!append_digits(&number->digits, text, whole))
        return NULL;
    text += whole;
    if (text[0] == '.' && is_digit(text[1])) {
        size_t kept = number->decimals = strspn(text + 1, DIGITS);
        while (kept && text[kept] == '0')
            kept--;
        if (kept > EXPONENT_MAX || !append_digits(&number->digits, text + 1, kept))
            return NULL;
        number->exponent = -(int)kept;
        text += 1 + number->decimals;
    }
    if ((text[0] == 'e' || text[0] == 'E') &&
        is_digit(text[1 + (text[1] == '-' || text[1] == '+')])) {
        const long exponent = strtol(text + 1, &end, 10);
        if (exponent < -EXPONENT_MAX || exponent > EXPONENT_MAX)
            return NULL;
        number->exponent += (int)exponent;
        number->decimals = 0;
        return end;
    }
    return text;
}

static uint64_t find_unit(enum ferry_quantity quantity, const char *spelling)
{
    int (*compare)(const char *, const char *) =
        quantity == FERRY_QUANTITY_RATE ? strcmp : strcasecmp;

    for (const struct unit *unit = quantities[quantity].units; unit->scale; unit++) {
        for (size_t i = 0; i < sizeof(unit->spellings) / sizeof(char *) && unit->spellings[i];
             i++) {
            if (compare(unit->spellings[i], spelling) == 0)
                return unit->scale;
        }
    }
    return 0;
}

/* Divides the product of the two by `prime`. False if that dropped a remainder. */
static bool divide_product(uint64_t *digits, uint64_t *scale, uint64_t prime)
{
    uint64_t *factor = *scale % prime == 0 ? scale : digits;
    const bool exact = *factor % prime == 0;

    *factor /= prime;
    return exact;
}

/* False on overflow. */
static bool scale_number(struct decimal number, uint64_t scale, uint64_t *value, bool *exact)
{
    *exact = true;
    for (; number.exponent < 0; number.exponent++) {
        *exact &= divide_product(&number.digits, &scale, 2);
        *exact &= divide_product(&number.digits, &scale, 5);
    }
    for (; number.exponent > 0; number.exponent--) {
        if (!multiply(&number.digits, 10))
            return false;
    }
    *value = number.digits;
    return multiply(value, scale);
}

static int refuse_form(enum ferry_quantity quantity, const char *rest, struct ferry_error *error)
{
    if (rest[0] == ',' && is_digit(rest[1]))
        return ferry_fail(error, -EINVAL,
                          "a comma in a number is ambiguous; write a decimal point (0.5), and "
                          "nothing between thousands (1000)");
    return ferry_fail(error, -EINVAL, "expected %s", quantities[quantity].expected);
}

int ferry_quantity_parse_in(enum ferry_quantity quantity, uint64_t bare_unit, const char *text,
                            uint64_t *value, struct ferry_error *error)
{
    struct decimal number = {0};
    uint64_t scaled = 0;
    bool exact = false;

    if (text[0] == '-' && (is_digit(text[1]) || text[1] == '.'))
        return ferry_fail(error, -EINVAL, "must not be negative");
    text += text[0] == '+';
    if (!is_digit(text[text[0] == '.']))
        return refuse_form(quantity, "", error);
    const char *rest = scan_number(text, &number);
    if (!rest)
        return ferry_fail(error, -EINVAL, "the number overflows: it has too many digits");
    rest += strspn(rest, BLANKS);

    const uint64_t scale = rest[0] ? find_unit(quantity, rest) : bare_unit;
    if (!scale && rest[0])
        return refuse_form(quantity, rest, error);
    if (!scale && number.digits)
        return ferry_fail(error, -EINVAL, "needs a unit; expected %s",
                          quantities[quantity].expected);
    if (number.decimals == 3 && !rest[0] && quantity != FERRY_QUANTITY_CHANCE)
        return ferry_fail(error, -EINVAL,
                          "the point is ambiguous; write nothing between thousands (1000)");
    if (!scale_number(number, scale, &scaled, &exact))
        return ferry_fail(error, -EINVAL, "the number overflows 64 bits");
    if (!exact && (quantity != FERRY_QUANTITY_CHANCE || !scaled))
        return ferry_fail(error, -EINVAL, "not %s", quantities[quantity].grain);
    *value = scaled;
    return 0;
}

int ferry_quantity_parse(enum ferry_quantity quantity, const char *text, uint64_t *value,
                         struct ferry_error *error)
{
    return ferry_quantity_parse_in(quantity, quantities[quantity].bare_unit, text, value, error);
}

struct ferry_quantity_text ferry_quantity_format(enum ferry_quantity quantity, uint64_t value)
{
    struct ferry_quantity_text out;
    const struct unit *unit = quantities[quantity].units;

    if (!value || !unit->scale) {
        snprintf(out.text, sizeof(out.text), "%" PRIu64, value);
    } else if (quantity == FERRY_QUANTITY_CHANCE) {
        size_t end = (size_t)snprintf(out.text, sizeof(out.text), "%" PRIu64 ".%04" PRIu64,
                                      value / unit->scale, value % unit->scale);
        while (out.text[end - 1] == '0')
            end--;
        end -= out.text[end - 1] == '.';
        snprintf(out.text + end, sizeof(out.text) - end, "%%");
    } else {
        while (value % unit->scale)
            unit++;
        snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", value / unit->scale,
                 unit->spellings[0]);
    }
    return out;
}

static int fold(char letter)
{
    if (letter >= 'A' && letter <= 'Z')
        return letter - 'A' + 'a';
    return letter == '-' || letter == ' ' ? '_' : letter;
}

bool ferry_name_equal(const char *left, const char *right)
{
    while (*left && fold(*left) == fold(*right)) {
        left++;
        right++;
    }
    return !*left && !*right;
}

static size_t smaller(size_t left, size_t right)
{
    return left < right ? left : right;
}

/* Insertions, deletions, changes and swaps of neighbours. */
static size_t edit_distance(const char *left, size_t rows, const char *right, size_t columns)
{
    uint8_t cost[NAME_LENGTH_MAX + 1][NAME_LENGTH_MAX + 1] = {{0}};

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t least = i + j;
            if (i && j) {
                least = cost[i - 1][j - 1] + (size_t)(fold(left[i - 1]) != fold(right[j - 1]));
                least = smaller(least, 1 + smaller(cost[i - 1][j], cost[i][j - 1]));
            }
            if (i > 1 && j > 1 && fold(left[i - 1]) == fold(right[j - 2]) &&
                fold(left[i - 2]) == fold(right[j - 1]))
                least = smaller(least, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[rows][columns];
}

bool ferry_nearest_offer(struct ferry_nearest *nearest, const char *candidate)
{
    const size_t typed_length = strnlen(nearest->typed, NAME_LENGTH_MAX);
    const size_t length = strnlen(candidate, NAME_LENGTH_MAX);
    const size_t shorter = smaller(typed_length, length);
    const bool part = shorter >= 3 && (strcasestr(candidate, nearest->typed) ||
                                       strcasestr(nearest->typed, candidate));
    const size_t farthest = part ? SIZE_MAX : 1 + typed_length / 3;

    if (typed_length + length - 2 * shorter > farthest)
        return false;
    const size_t distance = edit_distance(nearest->typed, typed_length, candidate, length);
    if (distance > farthest)
        return false;
    if (nearest->best && distance >= nearest->distance)
        return false;
    nearest->best = candidate;
    nearest->distance = distance;
    return true;
}

int ferry_nearest_fail(const struct ferry_nearest *nearest, const char *what, const char *hint,
                       struct ferry_error *error)
{
    if (nearest->best)
        return ferry_fail(error, -EINVAL, "unknown %s '%.80s'; did you mean '%s'?", what,
                          nearest->typed, nearest->best);
    return ferry_fail(error, -EINVAL, "unknown %s '%.80s'; %s", what, nearest->typed, hint);
}

char *ferry_trim(char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length && strchr(BLANKS, text[length - 1]))
        length--;
    text[length] = '\0';
    return text;
}

char *ferry_unquote(char *text)
{
    const size_t length = strlen(text);
    const char quote = text[0];
    char *out = text;

    if (length < 2 || (quote != '"' && quote != '\'') || text[length - 1] != quote)
        return text;
    for (size_t i = 1; i < length - 1; i++) {
        if (quote == '"' && text[i] == '\\' && i + 2 < length && strchr("n\"\\", text[i + 1])) {
            i++;
            if (text[i] == 'n')
                text[i] = '\n';
        }
        *out++ = text[i];
    }
    *out = '\0';
    return text;
}

/* Parses the usual encoding of Example and SequenceExample, one level of nesting at a time.
 *
 * The functions here return false for any other input, whether it is malformed or only unusual
 * (unknown fields, unpacked numbers, a value before its key). Such a record is called irregular,
 * and is left to protobuf. */
#ifndef EXAMPLE_GRAMMAR_H
#define EXAMPLE_GRAMMAR_H

#include "cursor.h"

#define MAX_EXAMPLE_BYTES INT32_MAX

/* Every field of these messages is length-delimited, and has the number 1, 2 or 3. */
#define TAG(number) ((uint8_t)((number) << 3 | 2))

/* Each kind's value is its field number in the Feature message. */
typedef enum { KIND_NONE, KIND_BYTES, KIND_FLOAT, KIND_INT64 } Kind;

typedef struct {
    size_t values;
    size_t bytes; /* the total length of the values, if they are bytes */
} Tally;

/* Splits a record into the map entries of its features and those of its feature lists. */
INLINE bool open_record(Cursor record, Cursor *context, Cursor *lists) {
    *context = *lists = cursor_over(record.at, 0);
    if (cursor_left(record) > MAX_EXAMPLE_BYTES) return false;
    if (cursor_peek(record) == TAG(1) && !cursor_field(&record, TAG(1), context)) return false;
    return cursor_done(record) || cursor_last_field(record, TAG(2), lists);
}

/* Consumes a map entry. Sets `name` to its key, and `rest` to the field that holds its value. */
INLINE bool next_name(Cursor *entries, Cursor *name, Cursor *rest) {
    return cursor_field(entries, TAG(1), rest) && cursor_field(rest, TAG(1), name);
}

INLINE bool open_value(Cursor rest, Cursor *value) {
    return cursor_last_field(rest, TAG(2), value);
}

INLINE bool next_entry(Cursor *entries, Cursor *name, Cursor *value) {
    return next_name(entries, name, value) && open_value(*value, value);
}

/* Reads a Feature's kind, and finds its values: packed numbers, or a field for each byte string. */
INLINE bool open_feature(Cursor feature, Kind *kind, Cursor *values) {
    uint8_t tag = cursor_peek(feature);
    *kind = (Kind)(tag >> 3 & 3);
    *values = feature;
    if (*kind == KIND_NONE) return cursor_done(feature);
    if (!cursor_last_field(feature, TAG(*kind), values)) return false;
    if (*kind == KIND_BYTES || cursor_done(*values)) return true;
    return cursor_last_field(*values, TAG(1), values);
}

INLINE bool next_step(Cursor *steps, Kind *kind, Cursor *values) {
    Cursor feature;
    return cursor_field(steps, TAG(1), &feature) && open_feature(feature, kind, values);
}

INLINE bool next_bytes(Cursor *values, Cursor *value) {
    return cursor_field(values, TAG(1), value);
}

INLINE bool count_varints_singly(Cursor packed, size_t *count) {
    uint64_t value;
    for (*count = 0; !cursor_done(packed); ++*count) {
        if (!cursor_varint(&packed, &value)) return false;
    }
    return true;
}

/* Counts varints 8 bytes at a time, as the bytes that lack the continuation bit. An overlong varint
 * sets that bit in all 4 bytes of some half word, so only that pattern needs the slow check of each
 * varint. */
INLINE bool count_varints(Cursor packed, const uint8_t *limit, size_t *count) {
    uint64_t long_runs = 0;
    Cursor rest = packed;
    size_t continued = cursor_continued(&rest, &long_runs);
    uint64_t padded = cursor_word(&rest, limit);
    rest = cursor_over(&padded, sizeof padded);
    continued += cursor_continued(&rest, &long_runs);
    if (long_runs & UINT64_C(0x0000008000000080)) return count_varints_singly(packed, count);
    *count = cursor_left(packed) - continued;
    return cursor_done(packed) || cursor_peek(cursor_over(packed.end - 1, 1)) < 0x80;
}

/* If the values that `open_feature` found are exactly one number, sets `number` to it, or to the
 * bits of a float. */
INLINE bool only_number(Cursor values, Kind kind, uint64_t *number) {
    *number = 0;
    if (kind == KIND_INT64) return cursor_varint(&values, number) && cursor_done(values);
    return kind == KIND_FLOAT && cursor_copy(&values, number, sizeof(float)) && cursor_done(values);
}

/* Validates and counts the values that `open_feature` found. `limit` is as in `cursor_word`. */
INLINE bool count_values(Kind kind, Cursor values, const uint8_t *limit, Tally *tally) {
    *tally = (Tally){0, 0};
    if (kind == KIND_INT64) return count_varints(values, limit, &tally->values);
    if (kind == KIND_FLOAT) {
        tally->values = cursor_left(values) / sizeof(float);
        return cursor_left(values) % sizeof(float) == 0;
    }
    for (Cursor value; !cursor_done(values); tally->values++) {
        if (!next_bytes(&values, &value)) return false;
        tally->bytes += cursor_left(value);
    }
    return true;
}

#endif

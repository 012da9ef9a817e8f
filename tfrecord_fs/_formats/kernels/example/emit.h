/* Writes an Example backwards, so that a field's length is known when its header is written.
 *
 * Each function takes the start of the bytes written so far, and returns the new start. The caller
 * must reserve enough space, using the bounds defined here. */
#ifndef EXAMPLE_EMIT_H
#define EXAMPLE_EMIT_H

#include "grammar.h"

#define MAX_HEADER_BYTES (1 + MAX_VARINT_BYTES)
#define MAX_STEP_BYTES (3 * MAX_HEADER_BYTES)  /* a step's overhead */
#define MAX_ENTRY_BYTES (5 * MAX_HEADER_BYTES) /* a map entry's overhead, without its name */

INLINE uint8_t *prepend(uint8_t *at, const void *bytes, size_t size) {
    if (size) memcpy(at - size, bytes, size);
    return at - size;
}

INLINE uint8_t *prepend_varint(uint8_t *at, uint64_t value) {
    for (uint64_t rest = value; rest >= 0x80; rest >>= 7) at--;
    uint8_t *start = --at;
    for (; value >= 0x80; value >>= 7) *at++ = (uint8_t)(value | 0x80);
    *at = (uint8_t)value;
    return start;
}

/* Prepends the tag and the length that turn the `size` bytes at `at` into a field. */
INLINE uint8_t *prepend_header(uint8_t *at, uint8_t tag, size_t size) {
    if (size < 0x80) *--at = (uint8_t)size;
    else at = prepend_varint(at, size);
    *--at = tag;
    return at;
}

INLINE uint8_t *prepend_field(uint8_t *at, uint8_t tag, const void *bytes, size_t size) {
    return prepend_header(prepend(at, bytes, size), tag, size);
}

/* Wraps the `size` bytes of values at `at` in a Feature of this kind. */
INLINE uint8_t *prepend_kind(uint8_t *at, Kind kind, size_t size) {
    uint8_t *end = at + size;
    if (kind == KIND_NONE) return at;
    if (kind != KIND_BYTES && size) at = prepend_header(at, TAG(1), size);
    return prepend_header(at, TAG(kind), (size_t)(end - at));
}

/* Wraps the Feature or FeatureList of `size` bytes at `at` in a map entry with this name. */
INLINE uint8_t *prepend_name(uint8_t *at, Cursor name, size_t size) {
    uint8_t *end = at + size;
    at = prepend_field(prepend_header(at, TAG(2), size), TAG(1), name.at, cursor_left(name));
    return prepend_header(at, TAG(1), (size_t)(end - at));
}

#endif

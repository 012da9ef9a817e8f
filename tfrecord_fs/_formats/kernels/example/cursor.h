/* A bounds-checked cursor over protobuf bytes. Only this file, `stencil.h` and `varints.c` read the
 * input. */
#ifndef EXAMPLE_CURSOR_H
#define EXAMPLE_CURSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Floats and words are copied as they lie, which needs a little-endian machine."
#endif

#if defined(_MSC_VER)
#define INLINE static __forceinline
#else
#define INLINE static inline __attribute__((always_inline))
#endif

/* Prefetches the memory `ahead` bytes past `at`. The address need not be valid. */
#if defined(__GNUC__)
#define PREFETCH(at, ahead) __builtin_prefetch((const void *)((uintptr_t)(at) + (ahead)))
#else
#define PREFETCH(at, ahead) ((void)0)
#endif

#define BYTES_AHEAD 2048 /* how far a sequential pass prefetches */
#define MAX_VARINT_BYTES 10
#define MAX_LENGTH_BYTES 5
#define CONTINUATION_BITS UINT64_C(0x8080808080808080)

typedef struct {
    const uint8_t *at, *end;
} Cursor;

INLINE Cursor cursor_over(const void *start, size_t size) {
    return (Cursor){start, (const uint8_t *)start + size};
}

INLINE size_t cursor_left(Cursor cursor) { return (size_t)(cursor.end - cursor.at); }

INLINE bool cursor_done(Cursor cursor) { return cursor.at == cursor.end; }

/* Returns the next byte without consuming it. At the end it returns 0, which is no valid tag. */
INLINE uint8_t cursor_peek(Cursor cursor) { return cursor_done(cursor) ? 0 : *cursor.at; }

INLINE bool cursor_equal(Cursor a, Cursor b) {
    return cursor_left(a) == cursor_left(b) && memcmp(a.at, b.at, cursor_left(a)) == 0;
}

INLINE bool cursor_copy(Cursor *cursor, void *target, size_t size) {
    if (size > cursor_left(*cursor)) return false;
    memcpy(target, cursor->at, size);
    cursor->at += size;
    return true;
}

/* Consumes up to 8 bytes and returns them as a word, padded with zeros. `limit` is the end of the
 * buffer that contains the cursor. If 8 bytes can be read before it, this takes one load and a
 * mask. */
INLINE uint64_t cursor_word(Cursor *cursor, const uint8_t *limit) {
    size_t size = cursor_left(*cursor) < 8 ? cursor_left(*cursor) : 8;
    uint64_t word = 0;
    if (limit - cursor->at >= 8) {
        memcpy(&word, cursor->at, 8);
        word &= ~(UINT64_MAX << 4 * size << 4 * size);
    } else {
        for (size_t i = 0; i < size; i++) word |= (uint64_t)cursor->at[i] << 8 * i;
    }
    cursor->at += size;
    return word;
}

/* Consumes whole words, and returns how many of their bytes have the continuation bit. A half word
 * in which all 4 have it sets the top bit of its first byte in `long_runs`. */
INLINE size_t cursor_continued(Cursor *cursor, uint64_t *long_runs) {
    size_t continued = 0;
    for (size_t words; (words = cursor_left(*cursor) / 8);) {
        if (words > 31) words = 31; /* so that the sum of the eight counters fits in a byte */
        for (size_t i = 0; i < words; i += 8) PREFETCH(cursor->at + 8 * i, BYTES_AHEAD);
        uint64_t counters = 0, runs = 0, bits;
        for (size_t i = 0; i < words; i++) {
            memcpy(&bits, cursor->at + 8 * i, 8);
            bits &= CONTINUATION_BITS;
            counters += bits >> 7;
            bits &= bits >> 16;
            runs |= bits & bits >> 8;
        }
        continued += (size_t)(counters * UINT64_C(0x0101010101010101) >> 56);
        *long_runs |= runs;
        cursor->at += 8 * words;
    }
    return continued;
}

INLINE bool cursor_varint_within(Cursor *cursor, unsigned max_bytes, uint64_t *value) {
    uint64_t sum = 0;
    for (unsigned shift = 0; shift < 7 * max_bytes && !cursor_done(*cursor); shift += 7) {
        uint8_t byte = *cursor->at++;
        sum |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *value = sum;
            return shift < 63 || byte < 2;
        }
    }
    return false;
}

INLINE bool cursor_varint(Cursor *cursor, uint64_t *value) {
    return cursor_varint_within(cursor, MAX_VARINT_BYTES, value);
}

/* Decodes at most `room` varints, and returns how many it decoded. It stops before one of more than
 * 4 bytes, and some way before the end. */
size_t example_short_varints(Cursor *cursor, uint64_t *values, size_t room);

#define MANY_VARINTS_BYTES 24 /* For fewer bytes, the set-up of a bulk loop does not pay. */

/* Decodes at most `room` varints that are already validated, and returns how many it decoded. To
 * avoid branching on a varint's length, every byte stores the partial value, and a final byte also
 * advances the output position. */
INLINE size_t cursor_varints(Cursor *cursor, uint64_t *values, size_t room) {
    size_t count = 0;
    if (cursor_left(*cursor) >= MANY_VARINTS_BYTES) {
        count = example_short_varints(cursor, values, room);
    }
    uint64_t sum = 0, shift = 0;
    while (!cursor_done(*cursor) && count < room) {
        /* A value takes at least one byte, so reading this many bytes cannot overflow `values`. */
        size_t span = cursor_left(*cursor) < room - count ? cursor_left(*cursor) : room - count;
        const uint8_t *at = cursor->at, *end = at + span;
        for (; at < end; at++) {
            uint64_t byte = *at, is_last = byte < 0x80, keep = is_last - 1;
            sum |= (byte & 0x7f) << (shift & 63);
            values[count] = sum;
            count += (size_t)is_last;
            sum &= keep;
            shift = (shift + 7) & keep;
        }
        cursor->at = end;
    }
    return count;
}

/* Consumes a length-delimited field that has this one-byte tag, and sets `body` to its content. */
INLINE bool cursor_field(Cursor *cursor, uint8_t tag, Cursor *body) {
    if (cursor_left(*cursor) < 2 || cursor->at[0] != tag) return false;
    uint64_t size = cursor->at[1];
    if (size < 0x80) {
        cursor->at += 2;
    } else {
        cursor->at += 1;
        if (!cursor_varint_within(cursor, MAX_LENGTH_BYTES, &size)) return false;
    }
    if (size > cursor_left(*cursor)) return false;
    *body = cursor_over(cursor->at, (size_t)size);
    cursor->at = body->end;
    return true;
}

/* Like `cursor_field`, but fails if any bytes follow the field. */
INLINE bool cursor_last_field(Cursor cursor, uint8_t tag, Cursor *body) {
    return cursor_field(&cursor, tag, body) && cursor_done(cursor);
}

#endif

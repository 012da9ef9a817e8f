/* A fast path that recognizes or writes the most common kind of map entry as a few whole words.
 *
 * An entry under 128 bytes whose Feature has one field (packed numbers, or one bytes value) is
 *
 *     0a (n+s+8) 0a (n) <name of n bytes> 12 (s+4) <kind> (s+2) 0a (s) <s bytes>
 *
 * Given the name and the kind, the entry's second byte determines everything but the last `s`
 * bytes. A stencil is that expected pattern, computed once for each column. */
#ifndef EXAMPLE_STENCIL_H
#define EXAMPLE_STENCIL_H

#include "grammar.h"

/* Matching loads whole words, so this many readable bytes must follow the entries. */
#define STENCIL_SLACK 16

enum { NAME_AT = 4, FRONT_BYTES = 16, BACK_BYTES = 6, SHORT_ENTRY_BYTES = 130 };

typedef struct {
    uint64_t front[2], front_mask[2]; /* the entry's first 16 bytes, with its length masked out */
    uint64_t back;                    /* the 6 bytes after the name, for `s` = 0 */
    size_t overhead;                  /* the entry's size, for `s` = 0 */
    size_t sizes;                     /* `s` must be less, so a zeroed stencil matches nothing */
} Stencil;

INLINE Stencil stencil_for(Cursor name, Kind kind) {
    size_t size = cursor_left(name);
    Stencil stencil = {.overhead = NAME_AT + size + BACK_BYTES};
    if (stencil.overhead >= SHORT_ENTRY_BYTES) return stencil;
    stencil.sizes = SHORT_ENTRY_BYTES - stencil.overhead;
    uint8_t front[FRONT_BYTES] = {TAG(1), 0, TAG(1), (uint8_t)size};
    uint8_t mask[FRONT_BYTES] = {0xff, 0, 0xff, 0xff};
    uint8_t back[BACK_BYTES] = {TAG(2), 4, TAG(kind), 2, TAG(1), 0};
    size_t shown = size < FRONT_BYTES - NAME_AT ? size : FRONT_BYTES - NAME_AT;
    cursor_copy(&name, front + NAME_AT, shown);
    memset(mask + NAME_AT, 0xff, shown);
    memcpy(stencil.front, front, sizeof front);
    memcpy(stencil.front_mask, mask, sizeof mask);
    memcpy(&stencil.back, back, sizeof back);
    return stencil;
}

/* The 6 bytes after the name, for this `s`. */
INLINE uint64_t back_of(const Stencil *stencil, size_t s) {
    return stencil->back + s * UINT64_C(0x010001000100);
}

/* If the next entry matches this name's stencil with this `s`, consumes it and sets `content` to
 * its last `s` bytes. */
INLINE bool take_sized(Cursor *entries, const Stencil *stencil, const Cursor *name, size_t s,
                       Cursor *content) {
    const uint8_t *at = entries->at;
    size_t overhead = stencil->overhead, size = overhead + s;
    if (s >= stencil->sizes || size > cursor_left(*entries) || at[1] != size - 2) return false;
    uint64_t front[2], back;
    memcpy(front, at, sizeof front);
    memcpy(&back, at + overhead - BACK_BYTES, sizeof back);
    back -= back_of(stencil, s);
    if (((front[0] & stencil->front_mask[0]) ^ stencil->front[0]) |
        ((front[1] & stencil->front_mask[1]) ^ stencil->front[1]) | back << 16) {
        return false;
    }
    if (overhead > FRONT_BYTES + BACK_BYTES &&
        !cursor_equal(*name, (Cursor){at + NAME_AT, at + overhead - BACK_BYTES})) {
        return false;
    }
    *content = cursor_over(at + overhead, s);
    entries->at = at + size;
    return true;
}

/* The `s` that the next entry's second byte implies. */
INLINE size_t content_size(Cursor entries, const Stencil *stencil) {
    return (size_t)entries.at[1] + 2 - stencil->overhead;
}

INLINE bool take_by_stencil(Cursor *entries, const Stencil *stencil, const Cursor *name,
                            Cursor *content) {
    return take_sized(entries, stencil, name, content_size(*entries, stencil), content);
}

/* If a matched entry holds a single number of at most 8 encoded bytes, decodes it into `number` and
 * returns true. The decoding does not branch on a varint's length. */
INLINE bool lone_number(Cursor content, Kind kind, uint64_t *number) {
    static const uint64_t keep[] = {0xff,         0xffff,         0xffffff,         0xffffffff,
                                    0xffffffffff, 0xffffffffffff, 0xffffffffffffff, UINT64_MAX};
    size_t last = cursor_left(content) - 1;
    memcpy(number, content.at, sizeof *number);
    if (kind == KIND_FLOAT) return last == sizeof(float) - 1;
    if (last >= sizeof *number) return false;
    uint64_t word = *number & keep[last];
    if ((word ^ keep[last] >> 8) & CONTINUATION_BITS) return false;
    word = (word & UINT64_C(0x007f007f007f007f)) | (word & UINT64_C(0x7f007f007f007f00)) >> 1;
    word = (word & UINT64_C(0x00003fff00003fff)) | (word & UINT64_C(0x3fff00003fff0000)) >> 2;
    *number = (word & UINT64_C(0x000000000fffffff)) | word >> 32 << 28;
    return true;
}

#endif

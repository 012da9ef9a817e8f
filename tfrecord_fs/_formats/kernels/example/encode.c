/* Encodes the rows of Arrow columns as Examples. */
#include "encode.h"

#include "emit.h"

typedef struct {
    size_t start, end;
} Range;

INLINE bool is_valid(const Source *source, int validity, size_t i) {
    const uint8_t *valid = source->buffers[validity];
    return !valid || valid[i];
}

/* Maps a range of lists to the range of their items. Without offsets, the range is unchanged. */
INLINE Range children(const Source *source, int level, Range items) {
    const int64_t *offsets = source->buffers[level];
    return offsets ? (Range){(size_t)offsets[items.start], (size_t)offsets[items.end]} : items;
}

INLINE Range children_of_one(const Source *source, int level, size_t i) {
    return children(source, level, (Range){i, i + 1});
}

static bool holds(const Source *source, int buffer, size_t count, size_t width) {
    return !source->buffers[buffer] || count <= source->sizes[buffer] / width;
}

/* Validates the offsets for the range `items`, and replaces it with the range of its children. */
static bool descend(const Source *source, int level, Range *items) {
    const int64_t *offsets = source->buffers[level];
    if (!offsets) return true;
    if ((uintptr_t)source->buffers[level] % sizeof *offsets) return false;
    if (!holds(source, level, items->end + 1, sizeof *offsets)) return false;
    bool ordered = offsets[items->start] >= 0 && (uint64_t)offsets[items->end] < SIZE_MAX / 2;
    for (size_t i = items->start; i < items->end; i++) ordered &= offsets[i] <= offsets[i + 1];
    *items = children(source, level, *items);
    return ordered;
}

bool example_bound(const Source *source, size_t rows, uint64_t *bound) {
    Range items = {0, rows};
    if (!holds(source, ROW_VALIDITY, rows, 1) || !descend(source, ROW_OFFSETS, &items)) {
        return false;
    }
    uint64_t present = 0;
    for (size_t row = 0; row < rows; row++) present += is_valid(source, ROW_VALIDITY, row);
    *bound += present * (MAX_ENTRY_BYTES + cursor_left(source->name));
    if (source->buffers[STEP_OFFSETS]) {
        *bound += (uint64_t)(items.end - items.start) * MAX_STEP_BYTES;
        if (!holds(source, STEP_VALIDITY, items.end, 1)) return false;
        if (!descend(source, STEP_OFFSETS, &items)) return false;
    }
    uint64_t values = items.end - items.start;
    switch (source->kind) {
    case KIND_NONE:
        return true;
    case KIND_INT64:
        *bound += values * MAX_VARINT_BYTES;
        return items.end <= source->sizes[DATA] / sizeof(int64_t);
    case KIND_FLOAT:
        *bound += values * sizeof(float);
        return items.end <= source->sizes[DATA] / sizeof(float);
    case KIND_BYTES:
        if (!source->buffers[BYTE_OFFSETS] || !descend(source, BYTE_OFFSETS, &items)) return false;
        *bound += values * MAX_HEADER_BYTES + (items.end - items.start);
        return items.end <= source->sizes[DATA];
    }
    return false;
}

uint64_t example_base_bound(size_t rows) { return (uint64_t)rows * 2 * MAX_HEADER_BYTES; }

/* Like `prepend_varint`, but it does not branch on the length, and may overwrite the whole of the
 * MAX_VARINT_BYTES that are reserved. */
INLINE uint8_t *prepend_int64(uint8_t *at, uint64_t value) {
#if defined(__GNUC__)
    if (!(value >> 56)) {
        unsigned size = (unsigned)(70 - __builtin_clzll(value | 1)) / 7;
        uint64_t word = (value & UINT64_C(0xfffffff)) | value >> 28 << 32;
        word = (word & UINT64_C(0x00003fff00003fff)) | (word & UINT64_C(0x0fffc0000fffc000)) << 2;
        word = (word & UINT64_C(0x007f007f007f007f)) | (word & UINT64_C(0x3f803f803f803f80)) << 1;
        word = word << (64 - 8 * size) | CONTINUATION_BITS >> 8;
        memcpy(at - sizeof word, &word, sizeof word);
        return at - size;
    }
#endif
    return prepend_varint(at, value);
}

INLINE uint8_t *prepend_values(uint8_t *at, const Source *source, Range values) {
    const uint8_t *data = source->buffers[DATA];
    if (source->kind == KIND_INT64) {
        for (size_t i = values.end; i-- > values.start;) {
            uint64_t value;
            memcpy(&value, data + i * sizeof value, sizeof value);
            at = prepend_int64(at, value);
        }
    } else if (source->kind == KIND_FLOAT) {
        size_t size = (values.end - values.start) * sizeof(float);
        if (size == sizeof(float)) at = prepend(at, data + values.start * size, sizeof(float));
        else if (size) at = prepend(at, data + values.start * sizeof(float), size);
    } else if (source->kind == KIND_BYTES) {
        for (size_t i = values.end; i-- > values.start;) {
            Range bytes = children_of_one(source, BYTE_OFFSETS, i);
            at = prepend_field(at, TAG(1), data + bytes.start, bytes.end - bytes.start);
        }
    }
    return at;
}

static uint8_t *prepend_steps(uint8_t *at, const Source *source, Range steps) {
    for (size_t step = steps.end; step-- > steps.start;) {
        const uint8_t *end = at;
        if (is_valid(source, STEP_VALIDITY, step)) {
            at = prepend_values(at, source, children_of_one(source, STEP_OFFSETS, step));
            at = prepend_kind(at, source->kind, (size_t)(end - at));
        }
        at = prepend_header(at, TAG(1), (size_t)(end - at));
    }
    return at;
}

static void set_stencil(Source *source) {
    size_t size = cursor_left(source->name);
    source->stencil = (Stencil){0};
    if (source->kind == KIND_NONE || NAME_AT + size > HEAD_BYTES) return;
    source->stencil = stencil_for(source->name, source->kind);
    uint8_t *end = source->head + HEAD_BYTES;
    prepend_header(prepend_field(end, TAG(1), source->name.at, size), TAG(1), 0);
}

_Static_assert(HEAD_BYTES + BACK_BYTES <= MAX_ENTRY_BYTES, "a head must fit in its entry's room");

/* Wraps the `s` bytes of content at `at` in the map entry that the column's stencil describes. */
INLINE uint8_t *prepend_stencil(uint8_t *at, const Source *source, size_t s) {
    size_t overhead = source->stencil.overhead;
    uint64_t back = back_of(&source->stencil, s) << 16;
    memcpy(at - sizeof back, &back, sizeof back);
    memcpy(at - BACK_BYTES - HEAD_BYTES, source->head, HEAD_BYTES);
    at -= overhead;
    at[1] = (uint8_t)(overhead + s - 2);
    return at;
}

INLINE uint8_t *prepend_feature(uint8_t *at, const Source *source, Range values) {
    const uint8_t *end = at;
    at = prepend_values(at, source, values);
    size_t size = (size_t)(end - at), count = values.end - values.start;
    /* A stencil covers the tag and the length of a bytes value too, so only one value matches. */
    size_t header = source->kind == KIND_BYTES ? 2 : 0;
    if ((header ? count == 1 : count > 0) && size - header < source->stencil.sizes) {
        return prepend_stencil(at + header, source, size - header);
    }
    at = prepend_kind(at, source->kind, size);
    return prepend_name(at, source->name, (size_t)(end - at));
}

INLINE uint8_t *prepend_entries(uint8_t *at, const Source *sources, size_t count, size_t row,
                                bool of_lists) {
    for (size_t i = count; i-- > 0;) {
        const Source *source = &sources[i];
        if ((source->buffers[STEP_OFFSETS] != NULL) != of_lists) continue;
        if (!is_valid(source, ROW_VALIDITY, row)) continue;
        Range items = children_of_one(source, ROW_OFFSETS, row);
        if (of_lists) {
            const uint8_t *end = at;
            at = prepend_steps(at, source, items);
            at = prepend_name(at, source->name, (size_t)(end - at));
        } else {
            at = prepend_feature(at, source, items);
        }
    }
    return at;
}

void example_encode(Source *sources, size_t source_count, size_t rows, uint8_t *out, size_t bound,
                    int64_t *offsets) {
    bool has_lists = false;
    for (size_t i = 0; i < source_count; i++) {
        has_lists |= sources[i].buffers[STEP_OFFSETS] != NULL;
        set_stencil(&sources[i]);
    }
    uint8_t *at = out + bound;
    offsets[rows] = (int64_t)bound;
    for (size_t row = rows; row-- > 0;) {
        const uint8_t *end = at;
        if (has_lists) at = prepend_entries(at, sources, source_count, row, true);
        if (at != end) at = prepend_header(at, TAG(2), (size_t)(end - at));
        end = at;
        at = prepend_entries(at, sources, source_count, row, false);
        at = prepend_header(at, TAG(1), (size_t)(end - at));
        offsets[row] = at - out;
    }
}

/* Encodes Arrow columns as serialized Examples, one for each row. */
#ifndef EXAMPLE_ENCODE_H
#define EXAMPLE_ENCODE_H

#include "grammar.h"
#include "layout.h"
#include "stencil.h"

#define HEAD_BYTES 32

/* One column to encode. Its validity buffers have a byte (not a bit) for each item, and its offsets
 * are aligned int64s. */
typedef struct {
    Cursor name;
    Kind kind;
    const void *buffers[BUFFER_COUNT]; /* NULL where there is none */
    size_t sizes[BUFFER_COUNT];
    /* `example_encode` sets these two, with which it writes a short entry as a few whole words. */
    Stencil stencil;
    uint8_t head[HEAD_BYTES]; /* ends with the entry's bytes up to the end of its name */
} Source;

/* Adds an upper bound on the column's encoded size to `bound`. Returns false if the column's
 * buffers are inconsistent, in which case it must not be encoded. */
bool example_bound(const Source *source, size_t rows, uint64_t *bound);

/* An upper bound on the bytes that the rows need apart from their features. */
uint64_t example_base_bound(size_t rows);

/* Writes the rows back to back, ending at `out + bound`. Row `i` starts at `out + offsets[i]`. */
void example_encode(Source *sources, size_t source_count, size_t rows, uint8_t *out, size_t bound,
                    int64_t *offsets);

#endif

/* Arrow columns into serialized Examples, one for each row. */
#ifndef EXAMPLE_ENCODE_H
#define EXAMPLE_ENCODE_H

#include "grammar.h"
#include "layout.h"

/* One column. Its validity has a byte for each item, and its offsets are aligned int64s. */
typedef struct {
    Cursor name;
    Kind kind;
    const void *buffers[BUFFER_COUNT]; /* NULL where there is none */
    size_t sizes[BUFFER_COUNT];
} Source;

/* Adds to `bound` the most bytes that the column can take. False if its buffers do not fit each
 * other, and then it must not be encoded. */
bool example_bound(const Source *source, size_t rows, uint64_t *bound);

/* What the rows take besides their columns. */
uint64_t example_base_bound(size_t rows);

/* Writes the rows back to back, so that they end at `out + bound`. Row `i` lies from `offsets[i]`
 * to `offsets[i + 1]`. */
void example_encode(const Source *sources, size_t source_count, size_t rows, uint8_t *out,
                    size_t bound, int64_t *offsets);

#endif

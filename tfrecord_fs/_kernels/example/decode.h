/* Records into Arrow columns, in two passes so that every buffer is allocated once, at its size.
 *
 * `example_scan` checks each record and notes where its features lie. `example_fill` then writes
 * one column from those notes. The records must stay in memory, and total under 2 GiB. */
#ifndef EXAMPLE_DECODE_H
#define EXAMPLE_DECODE_H

#include "grammar.h"
#include "layout.h"
#include "stencil.h"

/* Where one row's values lie or, for a feature list, its steps. A lone number is decoded while it
 * is still in the cache, and kept here: then `size` is HOLDS_NUMBER. */
typedef struct {
    union {
        const uint8_t *at;
        uint64_t number; /* an int64, or the bits of a float */
    };
    uint32_t size, row;
} Cell;

#define HOLDS_NUMBER UINT32_MAX

typedef struct Column {
    Cursor name;
    uint64_t name_head;       /* the name's first word */
    struct Column *successor; /* what followed it last time, and most likely does again */
    Stencil stencil;          /* set once it is known to be a feature of some kind */
    Cell *cells;              /* for the rows that are not null, in order */
    size_t cell_count, cell_capacity;
    size_t rows_seen; /* one more than the last row that has this name */
    Tally total;
    size_t steps;
    size_t defining_row; /* the first row that told as much of the type as is known */
    Kind kind;
    bool wanted, is_sequence, has_empty, has_several, owns_cells;
} Column;

typedef struct {
    Column **slots; /* a hash table of the columns, with gaps */
    size_t slot_count, column_count, max_columns;
    size_t rows, expected_rows;
    Cell *arena; /* from which the first columns get all the cells that they can need */
    size_t arena_left;
    bool wants_all;
    Column start; /* the predecessor of each record's first feature */
} Scan;

typedef enum {
    SCAN_OK,
    /* Not the ordinary encoding, or at odds with an earlier row. Scanning may go on to find more
     * such rows, but the columns are no longer fit to be filled. */
    SCAN_IRREGULAR,
    SCAN_TOO_MANY_COLUMNS,
    SCAN_NO_MEMORY,
} ScanStatus;

/* The size of a good arena for records of `bytes` in all. The caller provides it, from an allocator
 * that keeps its pages: fresh ones would cost a fault for every 256 cells. */
size_t example_arena_bytes(size_t bytes);

/* Prepares for at most `rows` records. */
Scan example_scan_start(size_t rows, void *arena, size_t arena_bytes, bool wants_all,
                        size_t max_columns);
ScanStatus example_scan_want(Scan *scan, Cursor name);
/* `limit` is the end of the memory that the record lies in. */
ScanStatus example_scan(Scan *scan, Cursor record, const uint8_t *limit);
void example_scan_free(Scan *scan);

#define NO_BUFFER SIZE_MAX

void example_buffer_sizes(const Column *column, size_t rows, size_t sizes[BUFFER_COUNT]);

/* False only if the records changed after they were scanned. */
bool example_fill(const Column *column, size_t rows, void *const buffers[BUFFER_COUNT]);

#endif

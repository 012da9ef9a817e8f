/* Decodes records into Arrow columns in two passes, so that each buffer is allocated only once.
 *
 * `example_scan` validates each record and notes where its features are. `example_fill` then writes
 * one column from those notes. The records must stay in memory, and total under 2 GiB. */
#ifndef EXAMPLE_DECODE_H
#define EXAMPLE_DECODE_H

#include "grammar.h"
#include "layout.h"
#include "stencil.h"

/* The location of one row's values or, for a feature list, of its steps. A single number is instead
 * decoded during the scan, while it is in the CPU cache, and stored in `number`. `size` is then
 * HOLDS_NUMBER. */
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
    uint64_t name_head;       /* the name's first 8 bytes, for quick comparison */
    struct Column *successor; /* the column that came next last time, which is tried first */
    Stencil stencil;          /* set once the column is known to be a feature with a kind */
    size_t rows_seen;         /* the number of the last row that has this name, plus one */
    /* The run is the first rows, for as long as each holds one number or one short bytes value.
     * Most columns are nothing else, so `numbers` has them as Arrow lays them out, and they need no
     * cells. Bytes values are in `text`, and their numbers are the int32 offsets of their ends. */
    uint8_t *numbers, *text;
    size_t run, text_used, text_room;
    Cell *cells; /* one for each row after the run that is not null, in order */
    size_t cell_count, cell_capacity;
    Tally total; /* of the cells */
    size_t steps;
    size_t defining_row; /* the row that determined the type, for error messages */
    Kind kind;
    bool wanted, is_sequence, has_empty, has_several, owns_cells;
} Column;

INLINE size_t present_rows(const Column *column) { return column->run + column->cell_count; }

INLINE size_t value_count(const Column *column) { return column->run + column->total.values; }

INLINE size_t byte_count(const Column *column) { return column->text_used + column->total.bytes; }

INLINE size_t width_of(Kind kind) { return kind == KIND_INT64 ? sizeof(int64_t) : sizeof(float); }

typedef struct {
    Column **slots; /* an open-addressing hash table of the columns */
    size_t slot_count, column_count, max_columns;
    size_t rows, expected_rows;
    Cell *arena; /* preallocated memory for cells and runs, which columns use until it runs out */
    size_t arena_left;
    bool wants_all;
    Column start; /* a dummy column whose successor is a record's first feature */
} Scan;

typedef enum {
    SCAN_OK,
    /* The record is not in the usual encoding, or a feature's type differs from an earlier row's.
     * Scanning may continue to find more such rows, but the columns must not be filled. */
    SCAN_IRREGULAR,
    SCAN_TOO_MANY_COLUMNS,
    SCAN_NO_MEMORY,
} ScanStatus;

/* The arena size to use for `rows` records that total `bytes`. The caller should allocate it from
 * a pool that reuses memory, because fresh pages cost a page fault for every 256 cells. */
size_t example_arena_bytes(size_t bytes, size_t rows);

/* Starts a scan of at most `rows` records. */
Scan example_scan_start(size_t rows, void *arena, size_t arena_bytes, bool wants_all,
                        size_t max_columns);
ScanStatus example_scan_want(Scan *scan, Cursor name);

#define GROUP_ROWS 32

/* Scans the next records, at most GROUP_ROWS, and sets `irregular[i]` to whether each one is.
 * `limit` is the end of the buffer that contains them. */
ScanStatus example_scan(Scan *scan, const Cursor *records, size_t count, const uint8_t *limit,
                        char *irregular);
void example_scan_free(Scan *scan);

#define NO_BUFFER SIZE_MAX

void example_buffer_sizes(const Column *column, size_t rows, size_t sizes[BUFFER_COUNT]);

/* Writes a scanned column into `buffers`. Returns false only if the records have since changed. */
bool example_fill(const Column *column, size_t rows, void *const buffers[BUFFER_COUNT]);

#endif

/* libFuzzer entry for the Example kernels: scan, fill, encode, and scan again.
 *
 * The input is records, each after a length of two bytes. Link with the C files of
 * tfrecord_fs/_formats/kernels/example that are not bindings. `example.seed` is three records with features
 * in common, which chance alone does not find. */
#include <stdlib.h>

#include "../tfrecord_fs/_formats/kernels/example/decode.h"
#include "../tfrecord_fs/_formats/kernels/example/encode.h"

#define MAX_RECORDS 64
#define MAX_COLUMNS 300

static void require(bool condition) {
    if (!condition) abort();
}

/* The encoder takes a byte for each bit of validity, and 64-bit offsets. */
static void set_buffer(Source *source, int i, const void *decoded, size_t size) {
    if (size == NO_BUFFER) return;
    bool is_validity = i == ROW_VALIDITY || i == STEP_VALIDITY;
    source->sizes[i] = i == DATA ? size : is_validity ? 8 * size : 2 * size;
    void *buffer = malloc(source->sizes[i]);
    source->buffers[i] = buffer;
    if (i == DATA) {
        memcpy(buffer, decoded, size);
    } else if (is_validity) {
        for (size_t bit = 0; bit < 8 * size; bit++) {
            ((uint8_t *)buffer)[bit] = ((const uint8_t *)decoded)[bit / 8] >> bit % 8 & 1;
        }
    } else {
        for (size_t j = 0; j < size / 4; j++) {
            ((int64_t *)buffer)[j] = ((const int32_t *)decoded)[j];
        }
    }
}

/* Every buffer is a block of its exact size, so that the sanitizer sees any step outside it. */
static Source fill(const Column *column, size_t rows) {
    size_t sizes[BUFFER_COUNT];
    void *buffers[BUFFER_COUNT];
    example_buffer_sizes(column, rows, sizes);
    for (int i = 0; i < BUFFER_COUNT; i++) {
        buffers[i] = sizes[i] == NO_BUFFER ? NULL : malloc(sizes[i]);
    }
    require(example_fill(column, rows, buffers));
    Source source = {.name = column->name, .kind = column->kind};
    for (int i = 0; i < BUFFER_COUNT; i++) {
        set_buffer(&source, i, buffers[i], sizes[i]);
        free(buffers[i]);
    }
    return source;
}

static void free_source(Source *source) {
    for (int i = 0; i < BUFFER_COUNT; i++) free((void *)source->buffers[i]);
}

static Tally total_of(const Scan *scan) {
    Tally total = {0, 0};
    for (size_t i = 0; i < scan->slot_count; i++) {
        if (!scan->slots[i]) continue;
        total.values += value_count(scan->slots[i]) + scan->slots[i]->steps;
        total.bytes += byte_count(scan->slots[i]);
    }
    return total;
}

/* What was decoded encodes to ordinary records that hold as much. */
static void round_trip(const Scan *scan) {
    Source sources[MAX_COLUMNS];
    size_t count = 0, rows = scan->rows;
    uint64_t bound = example_base_bound(rows);
    for (size_t i = 0; i < scan->slot_count; i++) {
        if (!scan->slots[i] || !present_rows(scan->slots[i])) continue;
        sources[count] = fill(scan->slots[i], rows);
        require(example_bound(&sources[count++], rows, &bound));
    }
    uint8_t *out = malloc(bound);
    int64_t offsets[MAX_RECORDS + 1];
    example_encode(sources, count, rows, out, bound, offsets);

    Scan again = example_scan_start(rows, NULL, 0, true, MAX_COLUMNS);
    for (size_t row = 0; row < rows; row++) {
        Cursor record = {out + offsets[row], out + offsets[row + 1]};
        char irregular;
        require(example_scan(&again, &record, 1, out + bound, &irregular) == SCAN_OK);
    }
    Tally before = total_of(scan), after = total_of(&again);
    require(before.values == after.values && before.bytes == after.bytes);
    example_scan_free(&again);
    free(out);
    while (count) free_source(&sources[--count]);
}

static const Column *column_named(const Scan *scan, Cursor name) {
    for (size_t i = 0; i < scan->slot_count; i++) {
        if (scan->slots[i] && cursor_equal(scan->slots[i]->name, name)) return scan->slots[i];
    }
    abort();
}

static void require_same_columns(const Scan *scan, const Scan *other) {
    require(scan->column_count == other->column_count);
    for (size_t i = 0; i < scan->slot_count; i++) {
        if (!scan->slots[i]) continue;
        Source a = fill(scan->slots[i], scan->rows);
        Source b = fill(column_named(other, a.name), other->rows);
        require(a.kind == b.kind && !memcmp(a.sizes, b.sizes, sizeof a.sizes));
        for (int j = 0; j < BUFFER_COUNT; j++) {
            require(!a.sizes[j] || !memcmp(a.buffers[j], b.buffers[j], a.sizes[j]));
        }
        free_source(&a), free_source(&b);
    }
}

/* The records are scanned twice. One scan has every fast path. The other takes them one at a time
 * from blocks of their exact size, with no arena, and so uses no stencil, group or run. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t rows = 0, slack = size % 3 ? STENCIL_SLACK : 0; /* the least that a stencil needs */
    uint8_t *padded = memcpy(calloc(1, size + slack), data, size);
    Cursor input = cursor_over(padded, size), records[MAX_RECORDS], copies[MAX_RECORDS];
    for (uint16_t length; rows < MAX_RECORDS && cursor_copy(&input, &length, sizeof length);) {
        if (length > cursor_left(input)) length = (uint16_t)cursor_left(input);
        void *copy = malloc(length);
        records[rows] = cursor_over(input.at, length);
        cursor_copy(&input, copy, length);
        copies[rows++] = cursor_over(copy, length);
    }
    bool wants_all = size % 4 != 0, is_regular = true;
    size_t arena_bytes = example_arena_bytes(size, rows);
    void *arena = malloc(arena_bytes);
    Scan scan = example_scan_start(rows, arena, arena_bytes, wants_all, MAX_COLUMNS);
    if (!wants_all) require(example_scan_want(&scan, cursor_over("a", 1)) == SCAN_OK);
    Scan plain = example_scan_start(rows, NULL, 0, wants_all, MAX_COLUMNS);
    if (!wants_all) require(example_scan_want(&plain, cursor_over("a", 1)) == SCAN_OK);
    char irregular[MAX_RECORDS], expected;
    for (size_t row = 0, count = 1; row < rows; row += count++) {
        if (count > rows - row) count = rows - row;
        const uint8_t *limit = padded + size + slack;
        is_regular &= example_scan(&scan, records + row, count, limit, irregular + row) == SCAN_OK;
    }
    for (size_t row = 0; row < rows && scan.column_count < MAX_COLUMNS; row++) {
        example_scan(&plain, copies + row, 1, copies[row].end, &expected);
        require(irregular[row] == expected);
    }
    if (is_regular && plain.rows == rows) {
        require_same_columns(&scan, &plain);
        round_trip(&scan);
    }
    example_scan_free(&plain);
    example_scan_free(&scan);
    free(arena);
    free(padded);
    while (rows) free((void *)copies[--rows].at);
    return 0;
}

/* The first pass of decoding: checks records and sorts their features into columns. */
#include <stdlib.h>

#include "decode.h"

#define FIRST_SLOT_COUNT 256
#define FIRST_CELL_CAPACITY 4
#define MAX_ARENA_CELLS ((size_t)1 << 19)
#define LEAST_FEATURE_BYTES 12
#define RECORD_BYTES_AHEAD 2048
#define CELL_BYTES_AHEAD 256

size_t example_arena_bytes(size_t bytes) {
    size_t cells = bytes / LEAST_FEATURE_BYTES;
    return (cells < MAX_ARENA_CELLS ? cells : MAX_ARENA_CELLS) * sizeof(Cell);
}

Scan example_scan_start(size_t rows, void *arena, size_t arena_bytes, bool wants_all,
                        size_t max_columns) {
    return (Scan){.max_columns = max_columns,
                  .expected_rows = rows,
                  .arena = arena,
                  .arena_left = arena_bytes / sizeof(Cell),
                  .wants_all = wants_all};
}

void example_scan_free(Scan *scan) {
    for (size_t i = 0; i < scan->slot_count; i++) {
        if (scan->slots[i] && scan->slots[i]->owns_cells) free(scan->slots[i]->cells);
        free(scan->slots[i]);
    }
    free(scan->slots);
}

INLINE uint64_t head_of(Cursor name, const uint8_t *limit) { return cursor_word(&name, limit); }

INLINE bool is_named(const Column *column, Cursor name, uint64_t head) {
    return column->name_head == head && cursor_left(column->name) == cursor_left(name) &&
           (cursor_left(name) <= sizeof head || cursor_equal(column->name, name));
}

/* Returns the slot that holds this name's column, or the empty slot in which to insert it. */
INLINE Column **slot_for(const Scan *scan, Cursor name, const uint8_t *limit) {
    /* The table's address is the seed, so that no fixed set of names always collides. */
    uint64_t hash = (uintptr_t)scan->slots + cursor_left(name);
    Cursor rest = name;
    do {
        hash = (hash ^ cursor_word(&rest, limit)) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    } while (!cursor_done(rest));
    uint64_t head = head_of(name, limit);
    for (size_t i = (size_t)(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32);; i++) {
        Column **slot = &scan->slots[i & (scan->slot_count - 1)];
        if (!*slot || is_named(*slot, name, head)) return slot;
    }
}

static bool grow_slots(Scan *scan) {
    Column **old = scan->slots;
    size_t old_count = scan->slot_count, count = old ? 2 * old_count : FIRST_SLOT_COUNT;
    Column **slots = calloc(count, sizeof *slots);
    if (!slots) return false;
    scan->slots = slots;
    scan->slot_count = count;
    for (size_t i = 0; i < old_count; i++) {
        if (old[i]) *slot_for(scan, old[i]->name, old[i]->name.end) = old[i];
    }
    free(old);
    return true;
}

static ScanStatus find_column(Scan *scan, Cursor name, const uint8_t *limit, Column **column) {
    if (4 * scan->column_count >= scan->slot_count && !grow_slots(scan)) return SCAN_NO_MEMORY;
    Column **slot = slot_for(scan, name, limit);
    if (!*slot) {
        if (scan->column_count >= scan->max_columns) return SCAN_TOO_MANY_COLUMNS;
        if (!(*slot = malloc(sizeof **slot))) return SCAN_NO_MEMORY;
        **slot = (Column){.name = name,
                          .name_head = head_of(name, limit),
                          .defining_row = scan->rows ? scan->rows - 1 : 0,
                          .wanted = scan->wants_all};
        scan->column_count++;
    }
    *column = *slot;
    return SCAN_OK;
}

ScanStatus example_scan_want(Scan *scan, Cursor name) {
    Column *column;
    ScanStatus status = find_column(scan, name, name.end, &column);
    if (status == SCAN_OK) column->wanted = true;
    return status;
}

static bool grow_cells(Scan *scan, Column *column) {
    if (scan->rows > scan->expected_rows) return false;
    size_t most = scan->expected_rows - scan->rows + 1;
    if (!column->cells && most <= scan->arena_left) {
        scan->arena_left -= most;
        column->cells = scan->arena + scan->arena_left;
        column->cell_capacity = most;
        return true;
    }
    size_t capacity = column->cells ? 2 * column->cell_capacity : FIRST_CELL_CAPACITY;
    Cell *cells = realloc(column->cells, capacity * sizeof *cells);
    if (!cells) return false;
    column->cells = cells;
    column->cell_capacity = capacity;
    column->owns_cells = true;
    return true;
}

INLINE ScanStatus add_cell(Scan *scan, Column *column, Cell cell) {
    if (column->cell_count == column->cell_capacity && !grow_cells(scan, column)) {
        return SCAN_NO_MEMORY;
    }
    PREFETCH(column->cells + column->cell_count, CELL_BYTES_AHEAD);
    column->cells[column->cell_count++] = cell;
    return SCAN_OK;
}

INLINE Cell cell_over(Cursor body, uint32_t row) {
    return (Cell){.at = body.at, .size = (uint32_t)cursor_left(body), .row = row};
}

INLINE bool take_kind(Column *column, Kind kind, uint32_t row) {
    if (column->kind == kind) return true;
    if (column->kind != KIND_NONE) return false;
    column->kind = kind;
    column->defining_row = row;
    if (!column->is_sequence) column->stencil = stencil_for(column->name, kind);
    return true;
}

INLINE bool add_values(Column *column, Cursor values, const uint8_t *limit) {
    Tally tally;
    if (!count_values(column->kind, values, limit, &tally)) return false;
    column->total.values += tally.values;
    column->total.bytes += tally.bytes;
    column->has_empty |= tally.values == 0;
    column->has_several |= tally.values > 1;
    return true;
}

static ScanStatus add_feature(Scan *scan, Column *column, Cursor feature, const uint8_t *limit,
                              uint32_t row) {
    Kind kind;
    Cursor values;
    if (!open_feature(feature, &kind, &values)) return SCAN_IRREGULAR;
    if (kind == KIND_NONE) return SCAN_OK;
    if (column->is_sequence || !take_kind(column, kind, row)) return SCAN_IRREGULAR;
    if (!add_values(column, values, limit)) return SCAN_IRREGULAR;
    return add_cell(scan, column, cell_over(values, row));
}

static ScanStatus add_feature_list(Scan *scan, Column *column, Cursor steps, const uint8_t *limit,
                                   uint32_t row) {
    if (!column->is_sequence) {
        if (column->kind != KIND_NONE) return SCAN_IRREGULAR;
        column->is_sequence = true;
        column->defining_row = row;
    }
    for (Cursor rest = steps, values; !cursor_done(rest); column->steps++) {
        Kind kind;
        if (!next_step(&rest, &kind, &values)) return SCAN_IRREGULAR;
        if (kind == KIND_NONE) continue;
        if (!take_kind(column, kind, row) || !add_values(column, values, limit)) {
            return SCAN_IRREGULAR;
        }
    }
    return add_cell(scan, column, cell_over(steps, row));
}

/* Marks the column as seen in this row. Returns false if the row already had this name. */
INLINE bool enter_row(Column *column, uint32_t row) {
    if (column->rows_seen > row) return false;
    column->rows_seen = (size_t)row + 1;
    return true;
}

/* Adds the values of a map entry that matched the column's stencil. */
INLINE ScanStatus add_content(Scan *scan, Column *column, Cursor content, const uint8_t *limit,
                              uint32_t row) {
    uint64_t number;
    if (!enter_row(column, row)) return SCAN_IRREGULAR;
    if (column->kind == KIND_BYTES) {
        column->total.values++;
        column->total.bytes += cursor_left(content);
        return add_cell(scan, column, cell_over((Cursor){content.at - 2, content.end}, row));
    }
    if (lone_number(content, column->kind, &number)) {
        column->total.values++;
        return add_cell(scan, column, (Cell){.number = number, .size = HOLDS_NUMBER, .row = row});
    }
    if (!add_values(column, content, limit)) return SCAN_IRREGULAR;
    return add_cell(scan, column, cell_over(content, row));
}

/* Scans one map entry of any form. `*successor` is the column that is expected next, and is set to
 * the column that was found. */
INLINE ScanStatus scan_entry(Scan *scan, Cursor *entries, bool is_list, bool has_slack,
                             const uint8_t *limit, Column **successor, uint32_t row) {
    Cursor start = *entries, name, value;
    if (!next_name(entries, &name, &value)) return SCAN_IRREGULAR;
    Column *column = *successor;
    if (!column || !is_named(column, name, head_of(name, limit))) {
        ScanStatus status = find_column(scan, name, limit, successor);
        if (status != SCAN_OK) return status;
        column = *successor;
        if (has_slack && take_by_stencil(&start, &column->stencil, &column->name, &value)) {
            return add_content(scan, column, value, limit, row);
        }
    }
    if (!open_value(value, &value)) return SCAN_IRREGULAR;
    if (!column->wanted) return SCAN_OK;
    if (!enter_row(column, row)) return SCAN_IRREGULAR;
    return is_list ? add_feature_list(scan, column, value, limit, row)
                   : add_feature(scan, column, value, limit, row);
}

INLINE ScanStatus scan_entries(Scan *scan, Cursor entries, bool are_lists, bool has_slack,
                               const uint8_t *limit, Column **last) {
    uint32_t row = (uint32_t)scan->rows - 1;
    Column *previous = *last;
    while (!cursor_done(entries)) {
        PREFETCH(entries.at, RECORD_BYTES_AHEAD);
        Column *column = previous->successor;
        Cursor content;
        ScanStatus status;
        if (has_slack && column &&
            take_by_stencil(&entries, &column->stencil, &column->name, &content)) {
            status = add_content(scan, column, content, limit, row);
        } else {
            Column **successor = &previous->successor;
            status = scan_entry(scan, &entries, are_lists, has_slack, limit, successor, row);
            column = *successor;
        }
        if (status != SCAN_OK) return status;
        previous = column;
    }
    *last = previous;
    return SCAN_OK;
}

ScanStatus example_scan(Scan *scan, Cursor record, const uint8_t *limit) {
    Cursor context, lists;
    Column *last = &scan->start;
    scan->rows++;
    if (!open_record(record, &context, &lists)) return SCAN_IRREGULAR;
    ScanStatus status = limit - context.end >= STENCIL_SLACK
                            ? scan_entries(scan, context, false, true, limit, &last)
                            : scan_entries(scan, context, false, false, limit, &last);
    return status == SCAN_OK ? scan_entries(scan, lists, true, false, limit, &last) : status;
}

/* The first pass of decoding: checks records and sorts their features into columns. */
#include <stdlib.h>

#include "decode.h"

#define FIRST_SLOT_COUNT 256
#define FIRST_CELL_CAPACITY 4
#define USUAL_ARENA_CELLS ((size_t)1 << 19)
#define LEAST_FEATURE_BYTES 12
#define CELL_BYTES_AHEAD 256
#define SHORT_TEXT STENCIL_SLACK /* A run has room for values of this size, on average. */

size_t example_arena_bytes(size_t bytes, size_t rows) {
    size_t cells = bytes / LEAST_FEATURE_BYTES;
    /* A wide table comes in large inputs, whose runs must fit too. A number takes half a cell. */
    size_t most = rows > 1 && cells / 2 > USUAL_ARENA_CELLS ? cells / 2 : USUAL_ARENA_CELLS;
    return (cells < most ? cells : most) * sizeof(Cell);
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

/* Returns room for `count` cells, or NULL if the arena has too little left. */
static void *from_arena(Scan *scan, size_t count) {
    if (count > scan->arena_left) return NULL;
    scan->arena_left -= count;
    return scan->arena + scan->arena_left;
}

static bool grow_cells(Scan *scan, Column *column, uint32_t row) {
    size_t most = scan->expected_rows - row;
    if (!column->cells && (column->cells = from_arena(scan, most))) {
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
    if (column->cell_count == column->cell_capacity && !grow_cells(scan, column, cell.row)) {
        return SCAN_NO_MEMORY;
    }
    PREFETCH(column->cells + column->cell_count, CELL_BYTES_AHEAD);
    column->cells[column->cell_count++] = cell;
    return SCAN_OK;
}

/* Whether the column's run would go on if this row held one value that fits. */
INLINE bool is_running(const Column *column, uint32_t row) {
    return column->run == row && column->numbers;
}

INLINE void store_number(uint8_t *numbers, Kind kind, size_t i, uint64_t number) {
    if (kind == KIND_INT64) memcpy(numbers + i * sizeof(int64_t), &number, sizeof(int64_t));
    else memcpy(numbers + i * sizeof(float), &number, sizeof(float));
}

static void start_run(Scan *scan, Column *column) {
    size_t bytes = scan->expected_rows * width_of(column->kind);
    size_t room = column->kind == KIND_BYTES ? scan->expected_rows * SHORT_TEXT : 0;
    column->numbers = from_arena(scan, (bytes + room) / sizeof(Cell) + 1);
    if (column->numbers) column->text = column->numbers + bytes, column->text_room = room;
}

/* Adds a bytes value to the column's run, if it fits there. */
INLINE bool add_text(Scan *scan, Column *column, Cursor value, uint32_t row) {
    size_t size = cursor_left(value);
    if (row == 0 && size <= SHORT_TEXT) start_run(scan, column);
    if (!is_running(column, row) || size > column->text_room - column->text_used) return false;
    cursor_copy(&value, column->text + column->text_used, size);
    store_number(column->numbers, KIND_BYTES, column->run++, column->text_used += size);
    return true;
}

INLINE ScanStatus add_number(Scan *scan, Column *column, uint64_t number, uint32_t row) {
    if (row == 0) start_run(scan, column);
    if (is_running(column, row)) {
        store_number(column->numbers, column->kind, column->run++, number);
        return SCAN_OK;
    }
    column->total.values++;
    return add_cell(scan, column, (Cell){.number = number, .size = HOLDS_NUMBER, .row = row});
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

/* Adds a feature's values, which are of the column's kind. */
INLINE ScanStatus add_row(Scan *scan, Column *column, Cursor values, const uint8_t *limit,
                          uint32_t row) {
    uint64_t number;
    if (!column->has_several && only_number(values, column->kind, &number)) {
        return add_number(scan, column, number, row);
    }
    Cursor value;
    if (column->kind == KIND_BYTES && cursor_last_field(values, TAG(1), &value) &&
        add_text(scan, column, value, row)) {
        return SCAN_OK;
    }
    if (!add_values(column, values, limit)) return SCAN_IRREGULAR;
    return add_cell(scan, column, cell_over(values, row));
}

static ScanStatus add_feature(Scan *scan, Column *column, Cursor feature, const uint8_t *limit,
                              uint32_t row) {
    Kind kind;
    Cursor values;
    if (!open_feature(feature, &kind, &values)) return SCAN_IRREGULAR;
    if (kind == KIND_NONE) return SCAN_OK;
    if (column->is_sequence || !take_kind(column, kind, row)) return SCAN_IRREGULAR;
    return add_row(scan, column, values, limit, row);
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
        if (add_text(scan, column, content, row)) return SCAN_OK;
        column->total.values++;
        column->total.bytes += cursor_left(content);
        return add_cell(scan, column, cell_over((Cursor){content.at - 2, content.end}, row));
    }
    if (!column->has_several && lone_number(content, column->kind, &number)) {
        return add_number(scan, column, number, row);
    }
    return add_row(scan, column, content, limit, row);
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
        PREFETCH(entries.at, BYTES_AHEAD);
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

/* Records that are scanned together. */
typedef struct {
    Cursor entries[GROUP_ROWS]; /* what is left of each record's features */
    size_t count;
    uint32_t first_row;
    size_t bytes; /* how far ahead the next group probably lies */
    const uint8_t *limit;
} Group;

/* Consumes an entry of each record, for as long as it is one short number of this column, which
 * joins the column's run. Returns how many it consumed. */
INLINE size_t take_run(Group *group, Column *column, Kind kind) {
    /* Copies can stay in registers, since the stores below cannot change them. */
    const Stencil stencil = column->stencil;
    const size_t count = group->count, ahead = group->bytes;
    uint8_t *numbers = column->numbers + column->run * width_of(kind);
    size_t i = 0;
    for (; i < count; i++) {
        Cursor rest = group->entries[i], content;
        uint64_t number;
        PREFETCH(rest.at, ahead);
        size_t size = kind == KIND_FLOAT ? sizeof(float) : content_size(rest, &stencil);
        if (!take_sized(&rest, &stencil, &column->name, size, &content)) break;
        if (!lone_number(content, kind, &number)) break;
        store_number(numbers, kind, i, number);
        group->entries[i].at = rest.at;
    }
    if (i) column->rows_seen = column->run += i;
    return i;
}

/* Like `take_run`, for short bytes values. Each is copied as SHORT_TEXT bytes, which the slack
 * after the records allows. */
static size_t take_text_run(Group *group, Column *column) {
    const Stencil stencil = column->stencil;
    const size_t count = group->count, ahead = group->bytes;
    uint8_t *ends = column->numbers + column->run * width_of(KIND_BYTES), *text = column->text;
    size_t i = 0, used = column->text_used;
    if (count * SHORT_TEXT > column->text_room - used) return 0;
    for (; i < count; i++) {
        Cursor rest = group->entries[i], content;
        PREFETCH(rest.at, ahead);
        size_t size = content_size(rest, &stencil);
        if (size > SHORT_TEXT || !take_sized(&rest, &stencil, &column->name, size, &content)) break;
        memcpy(text + used, content.at, SHORT_TEXT);
        store_number(ends, KIND_BYTES, i, used += size);
        group->entries[i].at = rest.at;
    }
    if (i) column->rows_seen = column->run += i;
    column->text_used = used;
    return i;
}

/* Consumes an entry of each record, for as long as it matches this column's stencil. Sets `taken`
 * to how many it consumed. */
static ScanStatus take_column(Scan *scan, Group *group, Column *column, size_t *taken) {
    size_t i = 0;
    if (is_running(column, group->first_row)) {
        /* Passing the kind as a constant lets the compiler specialize the loop for each. */
        i = column->kind == KIND_FLOAT   ? take_run(group, column, KIND_FLOAT)
            : column->kind == KIND_INT64 ? take_run(group, column, KIND_INT64)
                                         : take_text_run(group, column);
    }
    ScanStatus status = SCAN_OK;
    for (; i < group->count; i++) {
        Cursor rest = group->entries[i], content;
        PREFETCH(rest.at, group->bytes);
        if (!take_by_stencil(&rest, &column->stencil, &column->name, &content)) break;
        status = add_content(scan, column, content, group->limit, group->first_row + (uint32_t)i);
        if (status != SCAN_OK) break;
        group->entries[i].at = rest.at;
    }
    *taken = i;
    return status;
}

/* Scans what is left of a record, whose last feature so far was of the column `last`. */
static ScanStatus finish_record(Scan *scan, Cursor entries, Cursor lists, const uint8_t *limit,
                                Column *last) {
    ScanStatus status = limit - entries.end >= STENCIL_SLACK
                            ? scan_entries(scan, entries, false, true, limit, &last)
                            : scan_entries(scan, entries, false, false, limit, &last);
    return status == SCAN_OK ? scan_entries(scan, lists, true, false, limit, &last) : status;
}

/* Records mostly have the same features in the same order. While they do, they are scanned a column
 * at a time, which takes half the instructions. Each record is then finished on its own. */
ScanStatus example_scan(Scan *scan, const Cursor *records, size_t count, const uint8_t *limit,
                        char *irregular) {
    if (count > GROUP_ROWS || count > scan->expected_rows - scan->rows) return SCAN_NO_MEMORY;
    Group group;
    group.count = count, group.first_row = (uint32_t)scan->rows, group.limit = limit;
    group.bytes = count ? (uintptr_t)records[count - 1].end - (uintptr_t)records[0].at : 0;
    Cursor lists[GROUP_ROWS];
    bool is_alike = count > 0;
    for (size_t i = 0; i < count; i++) {
        irregular[i] = !open_record(records[i], &group.entries[i], &lists[i]);
        is_alike &= !irregular[i] && limit - records[i].end >= STENCIL_SLACK;
    }

    /* All records have consumed the columns up to `common`, and the first `taken` also `next`. */
    Column *common = &scan->start, *next = NULL;
    size_t taken = 0;
    while (is_alike && (next = common->successor) && next->rows_seen <= group.first_row) {
        ScanStatus status = take_column(scan, &group, next, &taken);
        if (status > SCAN_IRREGULAR) return status;
        if (taken < count) break;
        common = next, taken = 0;
    }

    ScanStatus worst = SCAN_OK;
    for (size_t i = 0; i < count; i++) {
        scan->rows++;
        ScanStatus status = irregular[i] ? SCAN_IRREGULAR : SCAN_OK;
        if (status == SCAN_OK && !(cursor_done(group.entries[i]) && cursor_done(lists[i]))) {
            Column *last = i < taken ? next : common;
            status = finish_record(scan, group.entries[i], lists[i], limit, last);
        }
        if (status > SCAN_IRREGULAR) return status;
        if (status > worst) worst = status;
        irregular[i] = status == SCAN_IRREGULAR;
    }
    return worst;
}

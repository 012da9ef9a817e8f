/* The second pass of decoding: writes one scanned column into Arrow's buffers. */
#include "decode.h"

#define PREFETCHED_CELLS 16

/* The column's flat values, with how much has been written and how much fits. */
typedef struct {
    uint8_t *data;
    int32_t *byte_offsets;
    Tally used, room;
} Values;

static bool is_scalar(const Column *column) {
    return !column->is_sequence && !column->has_empty && !column->has_several;
}

static Tally room_for(const Column *column, size_t rows) {
    return (Tally){is_scalar(column) ? rows : value_count(column), byte_count(column)};
}

static size_t bitmap_bytes(size_t bits) { return (bits + 7) / 8; }

static size_t offsets_bytes(size_t count) { return (count + 1) * sizeof(int32_t); }

void example_buffer_sizes(const Column *column, size_t rows, size_t sizes[BUFFER_COUNT]) {
    for (int i = 0; i < BUFFER_COUNT; i++) sizes[i] = NO_BUFFER;
    if (present_rows(column) == 0) return;
    if (present_rows(column) < rows) sizes[ROW_VALIDITY] = bitmap_bytes(rows);
    if (!is_scalar(column)) sizes[ROW_OFFSETS] = offsets_bytes(rows);
    if (column->is_sequence) {
        sizes[STEP_VALIDITY] = bitmap_bytes(column->steps);
        sizes[STEP_OFFSETS] = offsets_bytes(column->steps);
    }
    Tally room = room_for(column, rows);
    if (column->kind == KIND_INT64) sizes[DATA] = room.values * sizeof(int64_t);
    if (column->kind == KIND_FLOAT) sizes[DATA] = room.values * sizeof(float);
    if (column->kind == KIND_BYTES) {
        sizes[BYTE_OFFSETS] = offsets_bytes(room.values);
        sizes[DATA] = room.bytes;
    }
}

INLINE void set_bit(uint8_t *bitmap, size_t i) { bitmap[i / 8] |= (uint8_t)(1u << i % 8); }

INLINE Cursor body_of(Cell cell) { return cursor_over(cell.at, cell.size); }

/* A column's values are a whole record apart, which defeats the hardware prefetcher. */
INLINE void prefetch_after(const Column *column, size_t i) {
    size_t later = i + PREFETCHED_CELLS;
    if (later < column->cell_count) PREFETCH(column->cells[later].at, 0);
}

INLINE bool append_int64s(Values *out, Cursor packed) {
    uint64_t *target = (uint64_t *)out->data + out->used.values;
    out->used.values += cursor_varints(&packed, target, out->room.values - out->used.values);
    return cursor_done(packed);
}

INLINE bool append_floats(Values *out, Cursor packed) {
    size_t count = cursor_left(packed) / sizeof(float);
    if (count > out->room.values - out->used.values) return false;
    uint8_t *target = out->data + out->used.values * sizeof(float);
    out->used.values += count;
    return cursor_copy(&packed, target, count * sizeof(float));
}

INLINE bool append_bytes(Values *out, Cursor values) {
    for (Cursor value; !cursor_done(values);) {
        if (!next_bytes(&values, &value) || out->used.values == out->room.values) return false;
        size_t size = cursor_left(value);
        if (size > out->room.bytes - out->used.bytes) return false;
        cursor_copy(&value, out->data + out->used.bytes, size);
        out->used.bytes += size;
        out->byte_offsets[++out->used.values] = (int32_t)out->used.bytes;
    }
    return true;
}

INLINE bool append(Values *out, Kind kind, Cursor values) {
    if (kind == KIND_INT64) return append_int64s(out, values);
    return kind == KIND_FLOAT ? append_floats(out, values) : append_bytes(out, values);
}

INLINE bool append_cell(Values *out, Kind kind, const Cell *cell) {
    if (cell->size != HOLDS_NUMBER) return append(out, kind, body_of(*cell));
    if (out->used.values == out->room.values) return false;
    memcpy(out->data + out->used.values++ * width_of(kind), &cell->number, width_of(kind));
    return true;
}

INLINE bool fill_numbers(const Column *column, Kind kind, size_t rows, Values *out) {
    uint8_t *data = out->data;
    if (present_rows(column) < rows) {
        memset(data + column->run * width_of(kind), 0, (rows - column->run) * width_of(kind));
    }
    for (size_t i = 0; i < column->cell_count; i++) {
        const Cell *cell = &column->cells[i];
        if (cell->size == HOLDS_NUMBER) {
            memcpy(data + cell->row * width_of(kind), &cell->number, width_of(kind));
        } else {
            out->used.values = cell->row;
            if (!append(out, kind, body_of(*cell))) return false;
        }
    }
    out->used.values = rows;
    return true;
}

/* Appends an empty value for each null row, until there are `count` values. */
INLINE void pad_bytes(Values *out, size_t count) {
    while (out->used.values < count) {
        out->byte_offsets[++out->used.values] = (int32_t)out->used.bytes;
    }
}

static bool fill_bytes(const Column *column, size_t rows, Values *out) {
    for (size_t i = 0; i < column->cell_count; i++) {
        prefetch_after(column, i);
        pad_bytes(out, column->cells[i].row);
        if (!append_bytes(out, body_of(column->cells[i]))) return false;
    }
    pad_bytes(out, rows);
    return true;
}

static bool fill_lists(const Column *column, size_t rows, int32_t *offsets, Values *out) {
    size_t row = 0;
    for (; row < column->run; row++) offsets[row] = (int32_t)row;
    for (size_t i = 0; i < column->cell_count; i++) {
        prefetch_after(column, i);
        while (row <= column->cells[i].row) offsets[row++] = (int32_t)out->used.values;
        if (!append_cell(out, column->kind, &column->cells[i])) return false;
    }
    while (row <= rows) offsets[row++] = (int32_t)out->used.values;
    return true;
}

static bool fill_sequences(const Column *column, size_t rows, void *const buffers[], Values *out) {
    int32_t *row_offsets = buffers[ROW_OFFSETS], *step_offsets = buffers[STEP_OFFSETS];
    size_t row = 0, step = 0;
    memset(buffers[STEP_VALIDITY], 0, bitmap_bytes(column->steps));
    step_offsets[0] = 0;
    for (size_t i = 0; i < column->cell_count; i++) {
        while (row <= column->cells[i].row) row_offsets[row++] = (int32_t)step;
        for (Cursor steps = body_of(column->cells[i]), values; !cursor_done(steps);) {
            Kind kind;
            if (step == column->steps || !next_step(&steps, &kind, &values)) return false;
            if (kind != KIND_NONE) {
                if (kind != column->kind || !append(out, kind, values)) return false;
                set_bit(buffers[STEP_VALIDITY], step);
            }
            step_offsets[++step] = (int32_t)out->used.values;
        }
    }
    while (row <= rows) row_offsets[row++] = (int32_t)step;
    return step == column->steps;
}

static bool fill_values(const Column *column, size_t rows, void *const buffers[], Values *out) {
    if (column->is_sequence) return fill_sequences(column, rows, buffers, out);
    if (!is_scalar(column)) return fill_lists(column, rows, buffers[ROW_OFFSETS], out);
    /* Passing the kind as a constant lets the compiler specialize the loop for each width. */
    if (column->kind == KIND_INT64) return fill_numbers(column, KIND_INT64, rows, out);
    if (column->kind == KIND_FLOAT) return fill_numbers(column, KIND_FLOAT, rows, out);
    return fill_bytes(column, rows, out);
}

static void fill_run(const Column *column, Values *out) {
    bool is_text = column->kind == KIND_BYTES;
    void *numbers = is_text ? (void *)(out->byte_offsets + 1) : out->data;
    if (is_text) out->byte_offsets[0] = 0;
    if (column->run) memcpy(numbers, column->numbers, column->run * width_of(column->kind));
    if (column->text_used) memcpy(out->data, column->text, column->text_used);
    out->used = (Tally){column->run, column->text_used};
}

bool example_fill(const Column *column, size_t rows, void *const buffers[BUFFER_COUNT]) {
    if (present_rows(column) == 0) return true;
    if (present_rows(column) < rows) {
        memset(buffers[ROW_VALIDITY], 0, bitmap_bytes(rows));
        for (size_t row = 0; row < column->run; row++) set_bit(buffers[ROW_VALIDITY], row);
        for (size_t i = 0; i < column->cell_count; i++) {
            set_bit(buffers[ROW_VALIDITY], column->cells[i].row);
        }
    }
    Values out = {buffers[DATA], buffers[BYTE_OFFSETS], {0, 0}, room_for(column, rows)};
    fill_run(column, &out);
    return fill_values(column, rows, buffers, &out) && out.used.values == out.room.values;
}

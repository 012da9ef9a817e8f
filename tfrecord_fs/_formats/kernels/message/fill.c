/* Copies a field's slots into Arrow's layout. Slots past an array's capacity count as zeros. */
#include "decode.h"

INLINE size_t written(const Cells *cells, size_t count) {
    return count < cells->capacity ? count : cells->capacity;
}

static bool has_nulls(const Field *field, size_t count) {
    if (!(field->spec.flags & FIELD_NULLABLE) || !count) return false;
    return count > field->present.capacity || memchr(field->present.data, 0, count);
}

void message_buffer_sizes(const Field *field, size_t sizes[BUFFER_COUNT]) {
    size_t count = value_count(field), slots = field->scope->items;
    sizes[VALIDITY] = has_nulls(field, count) ? (count + 7) / 8 : NO_BUFFER;
    sizes[LIST_OFFSETS] = field->spec.flags & FIELD_REPEATED ? 4 * (slots + 1) : NO_BUFFER;
    sizes[BYTE_OFFSETS] = holds_bytes(field) ? 4 * (count + 1) : NO_BUFFER;
    if (holds_bytes(field)) {
        sizes[VALUES] = 0;
        for (size_t i = 0; i < written(&field->values, count); i++) {
            sizes[VALUES] += cursor_left(((const Cursor *)field->values.data)[i]);
        }
    } else if (field->width == 1) {
        sizes[VALUES] = (count + 7) / 8;
    } else {
        sizes[VALUES] = field->width ? count * field->width : NO_BUFFER;
    }
}

/* Packs bytes that are 0 or 1. The product gathers the low bits of 8 bytes in its top byte. */
static void fill_bits(const Cells *flags, size_t count, uint8_t *bits) {
    size_t i = 0, known = written(flags, count);
    for (uint64_t word; i + 8 <= known; i += 8) {
        memcpy(&word, flags->data + i, 8);
        bits[i / 8] = (uint8_t)(word * UINT64_C(0x0102040810204080) >> 56);
    }
    memset(bits + i / 8, 0, (count + 7) / 8 - i / 8);
    for (; i < known; i++) bits[i / 8] |= (uint8_t)(flags->data[i] << i % 8);
}

static void fill_list_offsets(const Cells *lengths, size_t slots, uint32_t *offsets) {
    size_t i = 0, known = written(lengths, slots);
    uint32_t total = offsets[0] = 0;
    for (; i < known; i++) offsets[i + 1] = total += ((const uint32_t *)lengths->data)[i];
    for (; i < slots; i++) offsets[i + 1] = total;
}

static void fill_bytes(const Cells *values, size_t count, uint32_t *offsets, uint8_t *data) {
    size_t i = 0, known = written(values, count);
    uint32_t total = offsets[0] = 0;
    for (; i < known; i++) {
        Cursor value = ((const Cursor *)values->data)[i];
        if (!cursor_done(value)) memcpy(data + total, value.at, cursor_left(value));
        offsets[i + 1] = total += (uint32_t)cursor_left(value);
    }
    for (; i < count; i++) offsets[i + 1] = total;
}

void message_fill(const Field *field, void *const buffers[BUFFER_COUNT]) {
    size_t count = value_count(field), known = written(&field->values, count);
    uint8_t *values = buffers[VALUES];
    if (buffers[VALIDITY]) fill_bits(&field->present, count, buffers[VALIDITY]);
    if (buffers[LIST_OFFSETS]) {
        fill_list_offsets(&field->lengths, field->scope->items, buffers[LIST_OFFSETS]);
    }
    if (holds_bytes(field)) {
        fill_bytes(&field->values, count, buffers[BYTE_OFFSETS], values);
    } else if (count && field->width == 1) {
        fill_bits(&field->values, count, values);
    } else if (count && field->width) {
        if (known) memcpy(values, field->values.data, known * field->width);
        memset(values + known * field->width, 0, (count - known) * field->width);
    }
}

/* libFuzzer entry for the message kernel: decode and fill, by a table with every kind of field.
 *
 * The input is records, each after a length of one byte. */
#include <stdlib.h>

#include "../tfrecord_fs/_formats/kernels/message/decode.h"

#define MAX_RECORDS 256

enum {
    ONE = FIELD_STORED | FIELD_NULLABLE,
    LIST = FIELD_STORED | FIELD_REPEATED,
    STRUCT = ONE | FIELD_EXPANDED,
    STRUCTS = LIST | FIELD_EXPANDED,
};

static const int32_t ENUM_VALUES[] = {-1, 0, 2};
static const FieldSpec TABLE[] = {
    {0, TYPE_MESSAGE, STRUCTS, 0, 1, 13},
    /* 1: the record */
    {1, TYPE_MESSAGE, STRUCTS, 0, 14, 4},
    {2, TYPE_GROUP, STRUCT, 0, 18, 2},
    {3, TYPE_MESSAGE, STRUCTS | FIELD_MAP, 0, 20, 2},
    {4, TYPE_MESSAGE, ONE, 0, 24, 3},
    {5, TYPE_STRING, ONE, 5},
    {6, TYPE_SINT32, ONE, 5},
    {7, TYPE_GROUP, FIELD_SKIPPED, 5},
    {8, TYPE_ENUM, LIST, 0, 0, 3},
    {9, TYPE_FLOAT, LIST},
    {10, TYPE_BOOL, FIELD_STORED},
    {11, TYPE_BYTES, LIST},
    {12, TYPE_GROUP, LIST, 0, 24, 3},
    {16, TYPE_SINT64, ONE},
    /* 14: field 1 */
    {1, TYPE_DOUBLE, ONE},
    {2, TYPE_FIXED32, FIELD_STORED},
    {3, TYPE_BOOL, LIST},
    {4, TYPE_MESSAGE, STRUCTS | FIELD_MAP, 0, 22, 2},
    /* 18: field 2 */
    {1, TYPE_INT64, LIST},
    {2, TYPE_BYTES, FIELD_STORED},
    /* 20 and 22: the entries of the maps */
    {1, TYPE_STRING, FIELD_STORED},
    {2, TYPE_ENUM, FIELD_STORED, 0, 0, 3},
    {1, TYPE_INT32, FIELD_STORED},
    {2, TYPE_MESSAGE, FIELD_STORED, 0, 24, 3},
    /* 24: a recursive message, which is only checked */
    {1, TYPE_MESSAGE, FIELD_REPEATED, 0, 24, 3},
    {2, TYPE_STRING, 0},
    {3, TYPE_DOUBLE, FIELD_REPEATED},
};

static void require(bool condition) {
    if (!condition) abort();
}

/* Every buffer is a block of its exact size, so that the sanitizer sees any step outside it. */
static void fill(const Field *field) {
    size_t sizes[BUFFER_COUNT];
    void *buffers[BUFFER_COUNT];
    message_buffer_sizes(field, sizes);
    for (int i = 0; i < BUFFER_COUNT; i++) {
        buffers[i] = sizes[i] == NO_BUFFER ? NULL : malloc(sizes[i]);
    }
    message_fill(field, buffers);
    const uint32_t *lists = buffers[LIST_OFFSETS], *strings = buffers[BYTE_OFFSETS];
    require(!lists || lists[field->scope->items] == value_count(field));
    require(!strings || strings[value_count(field)] == sizes[VALUES]);
    for (int i = 0; i < BUFFER_COUNT; i++) free(buffers[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Decoder decoder;
    require(message_start(&decoder, TABLE, sizeof TABLE / sizeof *TABLE, ENUM_VALUES, 3));
    void *arena = malloc(size % 2 * 4096); /* Without one, the sanitizer sees each array's end. */
    decoder.arena = arena, decoder.arena_left = size % 2 * 4096, decoder.expected_bytes = size;
    Cursor input = cursor_over(data, size);
    void *records[MAX_RECORDS];
    size_t rows = 0;
    for (uint8_t length; rows < MAX_RECORDS && cursor_copy(&input, &length, 1); rows++) {
        if (length > cursor_left(input)) length = (uint8_t)cursor_left(input);
        cursor_copy(&input, records[rows] = malloc(length), length);
        message_decode(&decoder, cursor_over(records[rows], length));
    }
    /* The buffers are consistent even after an irregular record, so every input reaches them. */
    for (size_t row = 1; row < decoder.field_count; row++) {
        if (decoder.fields[row].spec.flags & FIELD_STORED) fill(&decoder.fields[row]);
    }
    message_free(&decoder);
    free(arena);
    while (rows) free(records[--rows]);
    return 0;
}

/* Decodes protobuf messages of any type into columns, driven by a table of their fields.
 *
 * Each field has a *slot* for every value of the message that holds it. A singular message shares
 * its slots with its fields, and a repeated field has an *item* for each element. Slots start as
 * zeros, so an absent field costs nothing, the last of two values wins, and two messages merge.
 *
 * A record is *irregular*, and left to protobuf, if it is malformed or very deep, has a string that
 * is not UTF-8, two members of a oneof, a map key twice, an unknown field in a map's entry, or two
 * values of a message that stays bytes. */
#ifndef MESSAGE_DECODE_H
#define MESSAGE_DECODE_H

#include "../example/cursor.h"

/* The types, numbered as in descriptor.proto. */
enum {
    TYPE_DOUBLE = 1, TYPE_FLOAT, TYPE_INT64, TYPE_UINT64, TYPE_INT32, TYPE_FIXED64, TYPE_FIXED32,
    TYPE_BOOL, TYPE_STRING, TYPE_GROUP, TYPE_MESSAGE, TYPE_BYTES, TYPE_UINT32, TYPE_ENUM,
    TYPE_SFIXED32, TYPE_SFIXED64, TYPE_SINT32, TYPE_SINT64, TYPE_COUNT
};

/* A field that is neither stored nor skipped is only checked. `table.py` has the same flags. */
enum {
    FIELD_REPEATED = 1,
    FIELD_NULLABLE = 2,
    FIELD_STORED = 4,
    FIELD_EXPANDED = 8, /* a message whose fields are columns; any other stored message is bytes */
    FIELD_MAP = 16,
    FIELD_SKIPPED = 32,
};

enum { RECORD_IRREGULAR = 1, RECORD_HAS_KNOWN = 2, RECORD_HAS_UNKNOWN = 4 };
enum { VALIDITY, LIST_OFFSETS, BYTE_OFFSETS, VALUES, BUFFER_COUNT };
#define NO_BUFFER SIZE_MAX

/* One row of the table. Row 0 is the record itself. */
typedef struct {
    uint32_t number, type, flags;
    uint32_t oneof; /* the row of the first member of the field's oneof, or 0 */
    /* A message's rows, or a closed enum's range of `enum_values`. Both are sorted by number. */
    uint32_t first, count;
} FieldSpec;

/* An array that grows, and is zero wherever nothing was written. */
typedef struct {
    uint8_t *data;
    size_t capacity;
    bool on_heap; /* and not in the arena */
} Cells;

typedef struct Field {
    uint8_t shortcut, wire_type, width;
    FieldSpec spec;
    Cells values;  /* numbers, or a `Cursor` for each string */
    Cells present; /* a byte for each value, with the capacity of `values` */
    Cells lengths; /* of a repeated field: a uint32 for each slot */
    Cells cases;   /* of the first member of a oneof: the number that is set, for each slot */
    size_t items;
    size_t checked_slots, checked_items; /* of a map: how far its keys are known to differ */
    struct Field *scope;                 /* the repeated field whose items are this field's slots */
    struct Field *next_map;
    struct Field **by_tag; /* of a message: for each byte, the field with that tag, or NULL */
} Field;

typedef struct {
    Field *fields, *maps;
    size_t field_count;
    const int32_t *enum_values;
    Cells keys;
    /* The caller may set the next three after `message_start`. They only save time. */
    uint8_t *arena; /* aligned memory from a pool, which unlike malloc's is already paged in */
    size_t arena_left;
    uint64_t expected_bytes; /* of all records, from which arrays estimate their final size */
    uint64_t seen_bytes;
    uint8_t record_flags;
    bool out_of_memory;
} Decoder;

/* Returns false for an unsound table, or without memory. Call `message_free` in either case. */
bool message_start(Decoder *decoder, const FieldSpec *specs, size_t count,
                   const int32_t *enum_values, size_t enum_count);
void message_free(Decoder *decoder);

/* Adds a row, and returns its RECORD_ flags. All records must total under 2 GiB, and stay in memory
 * until the last `message_fill`. After an irregular record, the columns are of no use. */
uint8_t message_decode(Decoder *decoder, Cursor record);

/* The size of each Arrow buffer of a stored field, or NO_BUFFER. */
void message_buffer_sizes(const Field *field, size_t sizes[BUFFER_COUNT]);
void message_fill(const Field *field, void *const buffers[BUFFER_COUNT]);

INLINE size_t value_count(const Field *field) {
    return field->spec.flags & FIELD_REPEATED ? field->items : field->scope->items;
}

INLINE bool is_message(const Field *field) {
    return field->spec.type == TYPE_MESSAGE || field->spec.type == TYPE_GROUP;
}

INLINE bool holds_bytes(const Field *field) { return field->width == sizeof(Cursor); }

#endif

/* Walks records, and writes each value into its field's slot. */
#include "decode.h"

#include <stdlib.h>

#define MAX_DEPTH 64 /* below protobuf's own limit, so that protobuf judges what is deeper */
#define FEW_KEYS 8
#define TAG_COUNT 256

enum { VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 };
/* The commonest fields have a shortcut: singular numbers outside any oneof. */
enum { GENERAL, SKIP_4, SKIP_8, SKIP_VARINT, COPY_4, COPY_8, COPY_VARINT };

_Static_assert(sizeof(Cursor) > 8, "`holds_bytes` tells a cursor from a number by its width");

static const struct {
    uint8_t wire_type, width;
} TYPES[TYPE_COUNT] = {
    [TYPE_DOUBLE] = {FIXED64, 8},   [TYPE_FLOAT] = {FIXED32, 4},
    [TYPE_FIXED64] = {FIXED64, 8},  [TYPE_FIXED32] = {FIXED32, 4},
    [TYPE_SFIXED64] = {FIXED64, 8}, [TYPE_SFIXED32] = {FIXED32, 4},
    [TYPE_INT64] = {VARINT, 8},     [TYPE_INT32] = {VARINT, 4},
    [TYPE_UINT64] = {VARINT, 8},    [TYPE_UINT32] = {VARINT, 4},
    [TYPE_SINT64] = {VARINT, 8},    [TYPE_SINT32] = {VARINT, 4},
    [TYPE_BOOL] = {VARINT, 1},      [TYPE_ENUM] = {VARINT, 4},
    [TYPE_STRING] = {DELIMITED, sizeof(Cursor)},  [TYPE_BYTES] = {DELIMITED, sizeof(Cursor)},
    [TYPE_MESSAGE] = {DELIMITED, sizeof(Cursor)}, [TYPE_GROUP] = {GROUP_START, sizeof(Cursor)},
};

INLINE bool is_closed_enum(const Field *field) {
    return field->spec.type == TYPE_ENUM && field->spec.count;
}

/* A repeated number may be packed, whatever its declaration says. */
INLINE bool accepts(const Field *field, unsigned wire_type) {
    return wire_type == field->wire_type ||
           (wire_type == DELIMITED && field->spec.flags & FIELD_REPEATED && !is_message(field));
}

static bool start_field(Field *field, FieldSpec spec, size_t rows, size_t enum_count) {
    if (!spec.type || spec.type >= TYPE_COUNT || spec.oneof >= rows) return false;
    field->spec = spec;
    field->wire_type = TYPES[spec.type].wire_type;
    field->width = spec.flags & FIELD_EXPANDED ? 0 : TYPES[spec.type].width;
    if (!(spec.flags & FIELD_REPEATED) && !spec.oneof && !is_message(field) &&
        !holds_bytes(field) && !is_closed_enum(field)) {
        int step = field->wire_type == VARINT ? 2 : field->width == 8;
        field->shortcut = (uint8_t)((spec.flags & FIELD_STORED ? COPY_4 : SKIP_4) + step);
    }
    if (spec.flags & FIELD_EXPANDED && !(is_message(field) && spec.flags & FIELD_STORED)) {
        return false;
    }
    return (uint64_t)spec.first + spec.count <= (is_message(field) ? rows : enum_count);
}

/* Links a message to its fields. The stored fields must form a tree, with parents first. */
static bool link_message(Decoder *decoder, Field *message) {
    uint32_t flags = message->spec.flags;
    Field *fields = decoder->fields + message->spec.first;
    message->by_tag = calloc(TAG_COUNT, sizeof *message->by_tag);
    if (!message->by_tag) return !(decoder->out_of_memory = true);
    for (uint32_t i = 0; i < message->spec.count; i++) {
        Field *field = &fields[i];
        if (field->spec.flags & FIELD_STORED) {
            if (!(flags & FIELD_EXPANDED) || field <= message || field->scope) return false;
            field->scope = flags & FIELD_REPEATED ? message : message->scope;
        }
        for (unsigned type = 0; field->spec.number < 16 && type < 8; type++) {
            if (accepts(field, type)) message->by_tag[field->spec.number << 3 | type] = field;
        }
    }
    if (!(flags & FIELD_MAP)) return true;
    message->next_map = decoder->maps;
    decoder->maps = message;
    return flags & FIELD_REPEATED && message->spec.count && fields->spec.flags == FIELD_STORED;
}

bool message_start(Decoder *decoder, const FieldSpec *specs, size_t count,
                   const int32_t *enum_values, size_t enum_count) {
    *decoder = (Decoder){.enum_values = enum_values};
    if (!count || specs->flags != (FIELD_REPEATED | FIELD_STORED | FIELD_EXPANDED)) return false;
    Field *fields = decoder->fields = calloc(count, sizeof *fields);
    if (!fields) return !(decoder->out_of_memory = true);
    decoder->field_count = count;
    for (size_t i = 0; i < count; i++) {
        if (!start_field(&fields[i], specs[i], count, enum_count)) return false;
    }
    for (Field *field = fields; field < fields + count; field++) {
        if (field > fields && field->spec.flags & FIELD_STORED && !field->scope) return false;
        if (is_message(field) && !link_message(decoder, field)) return false;
    }
    return true;
}

static void release(Cells *cells) {
    if (cells->on_heap) free(cells->data);
}

void message_free(Decoder *decoder) {
    for (size_t i = 0; i < decoder->field_count; i++) {
        Field *field = &decoder->fields[i];
        release(&field->values), release(&field->present);
        release(&field->lengths), release(&field->cases);
        free(field->by_tag);
    }
    release(&decoder->keys);
    free(decoder->fields);
}

/* Grows an array towards the size that the records so far predict, by a factor of 1.25 to 8. */
static bool grow(Decoder *decoder, Cells *cells, size_t count, size_t width) {
    double ratio = (double)decoder->expected_bytes / (double)(decoder->seen_bytes + 1);
    /* Within the last record, nothing tells how much is still to come. */
    double factor = ratio > 7 ? 8 : ratio > 1.125 ? ratio + 0.125 : count > 4096 ? 1.5 : 4;
    size_t capacity = (size_t)((double)count * factor) / 8 * 8 + 64;
    size_t size = capacity * width, used = cells->capacity * width;
    Cells grown = {decoder->arena, capacity, size > decoder->arena_left};
    if (grown.on_heap) {
        if (!(grown.data = malloc(size))) return !(decoder->out_of_memory = true);
    } else if (size) {
        decoder->arena += size, decoder->arena_left -= size;
    }
    if (used) memcpy(grown.data, cells->data, used);
    if (size) memset(grown.data + used, 0, size - used);
    release(cells);
    *cells = grown;
    return true;
}

INLINE bool reserve(Decoder *decoder, Cells *cells, size_t count, size_t width) {
    return count <= cells->capacity || grow(decoder, cells, count, width);
}

INLINE bool reserve_values(Decoder *decoder, Field *field, size_t count) {
    return count <= field->values.capacity ||
           (grow(decoder, &field->present, count, 1) &&
            grow(decoder, &field->values, count, field->width));
}

INLINE bool add_items(Decoder *decoder, Field *field, size_t slot, size_t count) {
    if (!reserve(decoder, &field->lengths, slot + 1, sizeof(uint32_t))) return false;
    ((uint32_t *)field->lengths.data)[slot] += (uint32_t)count;
    field->items += count;
    return true;
}

/* Makes room for a field's next value, and changes `slot` to that value's position. */
INLINE bool add_value(Decoder *decoder, Field *field, size_t *slot) {
    if (field->spec.flags & FIELD_REPEATED) {
        if (!add_items(decoder, field, *slot, 1)) return false;
        *slot = field->items - 1;
        return reserve_values(decoder, field, field->items);
    }
    if (!reserve_values(decoder, field, *slot + 1)) return false;
    if (field->present.data[*slot] && is_message(field) && holds_bytes(field)) return false;
    field->present.data[*slot] = 1;
    return true;
}

INLINE bool read_varint(Cursor *cursor, unsigned max_bytes, uint64_t *value) {
    if (!cursor_done(*cursor) && cursor_peek(*cursor) < 0x80) {
        *value = *cursor->at++;
        return true;
    }
    return cursor_varint_within(cursor, max_bytes, value);
}

INLINE bool read_bytes(Cursor *cursor, uint64_t size, Cursor *body) {
    if (size > cursor_left(*cursor)) return false;
    *body = cursor_over(cursor->at, (size_t)size);
    cursor->at = body->end;
    return true;
}

INLINE bool read_delimited(Cursor *cursor, Cursor *body) {
    uint64_t size;
    return read_varint(cursor, MAX_LENGTH_BYTES, &size) && read_bytes(cursor, size, body);
}

INLINE bool read_number(Cursor *cursor, unsigned wire_type, uint64_t *value) {
    if (wire_type == VARINT) return read_varint(cursor, MAX_VARINT_BYTES, value);
    *value = 0;
    return wire_type == FIXED64 ? cursor_copy(cursor, value, 8)
                                : wire_type == FIXED32 && cursor_copy(cursor, value, 4);
}

INLINE void write_number(Field *field, size_t slot, uint64_t value) {
    uint8_t *values = field->values.data;
    if (field->width == 8) {
        if (field->spec.type == TYPE_SINT64) value = value >> 1 ^ (0 - (value & 1));
        ((uint64_t *)values)[slot] = value;
    } else if (field->width == 4) {
        if (field->spec.type == TYPE_SINT32) value = (uint32_t)value >> 1 ^ (0 - (value & 1));
        ((uint32_t *)values)[slot] = (uint32_t)value;
    } else {
        values[slot] = value != 0;
    }
}

static bool is_utf8(Cursor text) {
    for (uint64_t word; !cursor_done(text);) {
        Cursor ahead = text;
        if (cursor_copy(&ahead, &word, 8) && !(word & CONTINUATION_BITS)) {
            text = ahead;
            continue;
        }
        uint8_t lead = *text.at++;
        if (lead < 0x80) continue;
        if (lead < 0xc2 || lead > 0xf4) return false;
        /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
        uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
        uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
        for (int more = 1 + (lead >= 0xe0) + (lead >= 0xf0); more--; low = 0x80, high = 0xbf) {
            if (cursor_peek(text) < low || cursor_peek(text) > high) return false;
            text.at++;
        }
    }
    return true;
}

static bool is_declared(const Decoder *decoder, const Field *field, int32_t value) {
    const int32_t *values = decoder->enum_values + field->spec.first;
    size_t count = field->spec.count;
    for (size_t half; (half = count / 2); count -= half) {
        if (values[half] <= value) values += half;
    }
    return *values == value;
}

static Field *find_field(const Decoder *decoder, const Field *message, uint64_t tag) {
    Field *field = decoder->fields + message->spec.first;
    size_t count = message->spec.count;
    for (size_t half; (half = count / 2); count -= half) {
        if (field[half].spec.number <= tag >> 3) field += half;
    }
    return count && field->spec.number == tag >> 3 && accepts(field, tag & 7) ? field : NULL;
}

/* Protobuf's implementations differ on an unknown field in a map's entry, so that is irregular. */
static bool note_unknown(Decoder *decoder, const Field *message) {
    if (message->spec.flags & FIELD_EXPANDED) decoder->record_flags |= RECORD_HAS_UNKNOWN;
    return !(message->spec.flags & FIELD_MAP);
}

INLINE bool add_number(Decoder *decoder, const Field *message, Field *field, size_t slot,
                       uint64_t value) {
    if (!(field->spec.flags & FIELD_STORED)) return true;
    if (is_closed_enum(field)) {
        if ((int64_t)value != (int32_t)value) return false;
        if (!is_declared(decoder, field, (int32_t)value)) return note_unknown(decoder, message);
    }
    if (!add_value(decoder, field, &slot)) return false;
    write_number(field, slot, value);
    return true;
}

static bool add_packed(Decoder *decoder, const Field *message, Field *field, size_t slot,
                       Cursor body) {
    if (field->wire_type != VARINT && field->spec.flags & FIELD_STORED && !cursor_done(body)) {
        size_t size = cursor_left(body), count = size / field->width, start = field->items;
        return size % field->width == 0 && reserve_values(decoder, field, start + count) &&
               add_items(decoder, field, slot, count) &&
               cursor_copy(&body, field->values.data + start * field->width, size);
    }
    for (uint64_t value; !cursor_done(body);) {
        if (!read_number(&body, field->wire_type, &value)) return false;
        if (!add_number(decoder, message, field, slot, value)) return false;
    }
    return true;
}

static bool choose_member(Decoder *decoder, const Field *field, size_t slot) {
    Cells *cases = &decoder->fields[field->spec.oneof].cases;
    if (!reserve(decoder, cases, slot + 1, sizeof(uint32_t))) return false;
    uint32_t *chosen = (uint32_t *)cases->data + slot, before = *chosen;
    *chosen = field->spec.number;
    return !before || before == *chosen;
}

/* Consumes the fields that have a shortcut. It stops before any other, and wherever the general
 * path must grow an array or judge a fault. With no calls, the loop stays in registers. */
INLINE void take_shortcuts(const Field *message, size_t slot, Cursor *cursor) {
    Field *const *by_tag = message->by_tag;
    for (Cursor next = *cursor; !cursor_done(next); *cursor = next) {
        Field *field = by_tag[*next.at++];
        if (!field) return;
        unsigned shortcut = field->shortcut;
        uint64_t value;
        if (shortcut >= COPY_4) {
            if (slot >= field->values.capacity) return;
            if (shortcut == COPY_4) {
                if (!cursor_copy(&next, field->values.data + 4 * slot, 4)) return;
            } else if (shortcut == COPY_8) {
                if (!cursor_copy(&next, field->values.data + 8 * slot, 8)) return;
            } else {
                if (!read_varint(&next, MAX_VARINT_BYTES, &value)) return;
                write_number(field, slot, value);
            }
            field->present.data[slot] = 1;
        } else if (shortcut == GENERAL) {
            return;
        } else if (shortcut == SKIP_4) {
            if (!cursor_copy(&next, &value, 4)) return;
        } else if (shortcut == SKIP_8) {
            if (!cursor_copy(&next, &value, 8)) return;
        } else if (!read_varint(&next, MAX_VARINT_BYTES, &value)) {
            return;
        }
    }
}

static Field *NO_TAGS[TAG_COUNT];
static const Field NO_FIELDS = {.by_tag = NO_TAGS}; /* the type of a group that is skipped */

/* Reads the fields of a message from `body`. For a group, `end_tag` is the tag that closes it, and
 * `body` is cut to the group's content. Returns the position after the message, or NULL. */
static const uint8_t *walk(Decoder *decoder, const Field *message, size_t slot, Cursor *body,
                           uint64_t end_tag, int depth) {
    if (depth > MAX_DEPTH) return NULL;
    Cursor cursor = *body;
    while (!cursor_done(cursor)) {
        const uint8_t *start = cursor.at;
        take_shortcuts(message, slot, &cursor);
        if (cursor.at != start) {
            if (!depth) decoder->record_flags |= RECORD_HAS_KNOWN;
            if (cursor_done(cursor)) break;
            start = cursor.at;
        }
        uint64_t tag, value;
        if (!read_varint(&cursor, MAX_LENGTH_BYTES, &tag)) return NULL;
        Field *field = tag < 0x80 ? message->by_tag[tag] : NULL;
        if (!field) {
            if (tag < 8 || tag > UINT32_MAX) return NULL;
            if (tag == end_tag) return body->end = start, cursor.at;
            field = find_field(decoder, message, tag);
            if (!field && !note_unknown(decoder, message)) return NULL;
        }
        if (!depth && field) decoder->record_flags |= RECORD_HAS_KNOWN;

        /* Most elements of a list of messages hold only shortcuts, and then need no call. */
        if (field && field->spec.flags == (FIELD_REPEATED | FIELD_STORED | FIELD_EXPANDED) &&
            field->spec.type == TYPE_MESSAGE) {
            Cursor content;
            size_t item = field->items;
            if (!read_delimited(&cursor, &content)) return NULL;
            if (!add_items(decoder, field, slot, 1)) return NULL;
            take_shortcuts(field, item, &content);
            if (cursor_done(content)) continue;
            Cursor rest = content;
            if (!walk(decoder, field, item, &rest, 0, depth + 1)) return NULL;
            continue;
        }

        if (field && field->spec.oneof && !choose_member(decoder, field, slot)) return NULL;
        if (field && field->spec.flags & FIELD_SKIPPED) field = NULL;
        unsigned wire_type = tag & 7;
        if (wire_type != DELIMITED && wire_type != GROUP_START) {
            if (!read_number(&cursor, wire_type, &value)) return NULL;
            if (field && !add_number(decoder, message, field, slot, value)) return NULL;
            continue;
        }
        Cursor content = cursor;
        if (wire_type == DELIMITED && !read_delimited(&cursor, &content)) return NULL;
        if (field && wire_type != field->wire_type) {
            if (!add_packed(decoder, message, field, slot, content)) return NULL;
            continue;
        }
        size_t item = slot;
        bool is_stored = field && field->spec.flags & FIELD_STORED;
        if (is_stored && !add_value(decoder, field, &item)) return NULL;
        if (wire_type == GROUP_START) {
            const Field *group = field ? field : &NO_FIELDS;
            cursor.at = walk(decoder, group, item, &content, tag + 1, depth + 1);
            if (!cursor.at) return NULL;
        } else if (field && field->spec.type == TYPE_MESSAGE) {
            if (!walk(decoder, field, item, &content, 0, depth + 1)) return NULL;
        } else if (field && field->spec.type == TYPE_STRING && !is_utf8(content)) {
            return NULL;
        }
        if (is_stored && holds_bytes(field)) ((Cursor *)field->values.data)[item] = content;
    }
    return end_tag ? NULL : cursor.at;
}

static int compare_keys(const void *left, const void *right) {
    Cursor a = *(const Cursor *)left, b = *(const Cursor *)right;
    if (cursor_left(a) != cursor_left(b)) return cursor_left(a) < cursor_left(b) ? -1 : 1;
    return cursor_done(a) ? 0 : memcmp(a.at, b.at, cursor_left(a));
}

static bool keys_differ(Decoder *decoder, Field *key, size_t start, size_t count) {
    if (!reserve_values(decoder, key, start + count)) return false;
    if (!reserve(decoder, &decoder->keys, count, sizeof(Cursor))) return false;
    Cursor *keys = (Cursor *)decoder->keys.data;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *cell = key->values.data + (start + i) * key->width;
        keys[i] = holds_bytes(key) ? *(const Cursor *)cell : cursor_over(cell, key->width);
    }
    if (count > FEW_KEYS) qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 1; i < count; i++) {
        for (size_t j = count > FEW_KEYS ? i - 1 : 0; j < i; j++) {
            if (!compare_keys(&keys[i], &keys[j])) return false;
        }
    }
    return true;
}

/* Checks the maps that the last record added. */
static bool maps_are_regular(Decoder *decoder) {
    bool regular = true;
    for (Field *map = decoder->maps; map; map = map->next_map) {
        Field *key = &decoder->fields[map->spec.first];
        while (map->checked_items < map->items) {
            size_t count = ((const uint32_t *)map->lengths.data)[map->checked_slots++];
            if (count > 1) regular &= keys_differ(decoder, key, map->checked_items, count);
            map->checked_items += count;
        }
    }
    return regular;
}

uint8_t message_decode(Decoder *decoder, Cursor record) {
    Field *root = decoder->fields;
    size_t row = root->items++;
    decoder->record_flags = 0;
    decoder->seen_bytes += cursor_left(record);
    bool regular = cursor_done(record) || walk(decoder, root, row, &record, 0, 0);
    regular &= maps_are_regular(decoder);
    return regular ? decoder->record_flags : RECORD_IRREGULAR;
}

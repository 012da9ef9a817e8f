/* Scanning, finding and writing frames. */
#include "frames.h"

#include <string.h>

#include "crc32c.h"

static uint32_t checksum(const uint8_t *data, size_t size) {
    uint32_t crc = tfr_crc32c(0, data, size);
    return (crc >> 15 | crc << 17) + 0xA282EAD8u;
}

static void store(uint8_t *out, uint64_t value, int bytes) {
    for (int i = 0; i < bytes; i++) out[i] = (uint8_t)(value >> 8 * i);
}

/* Returns the next `count` bytes, or NULL if fewer are left. Every read of the input uses this. */
static const uint8_t *peek(const tfr_cursor *cursor, size_t count) {
    return cursor->size - cursor->at >= count ? cursor->data + cursor->at : NULL;
}

static int header_holds(const uint8_t *header) {
    return checksum(header, 8) == tfr_load32(header + 8);
}

/* Given a small frame that is about to be read, asks the processor for as many bytes a page further
 * on, because its own prefetcher stops at the end of each page. The addresses need not be valid. */
static void prefetch_after(const uint8_t *frame, size_t size) {
#if defined(__GNUC__)
    enum { LINE = 64, PAGE = 4096 };
    for (size_t i = 0; i < size && i < PAGE; i += 4 * LINE) {
        for (size_t line = 0; line < 4; line++) {
            __builtin_prefetch((const void *)((uintptr_t)frame + PAGE + i + line * LINE));
        }
    }
#endif
}

int tfr_next_frame(tfr_cursor *cursor, uint64_t max_length, int checks) {
    const uint8_t *frame = peek(cursor, TFR_HEADER);
    if (!frame || (checks & TFR_CHECK_HEADER && !header_holds(frame))) return 0;
    uint64_t length = tfr_load64(frame);
    if (length > max_length || length > cursor->size) return 0;
    if (!peek(cursor, (size_t)length + TFR_OVERHEAD)) return 0;
    const uint8_t *payload = frame + TFR_HEADER;
    if (checks & TFR_CHECK_PAYLOAD) {
        prefetch_after(frame, (size_t)length + TFR_OVERHEAD);
        if (checksum(payload, (size_t)length) != tfr_load32(payload + length)) return 0;
    }
    cursor->at += (size_t)length + TFR_OVERHEAD;
    return 1;
}

int tfr_find_header(tfr_cursor *cursor) {
    /* Most offsets are rejected without computing a CRC: no record is as long as 2^40 bytes, and
     * twelve zero bytes are not a valid header. */
    for (const uint8_t *header, *zeros; (header = peek(cursor, TFR_HEADER)); cursor->at++) {
        while ((zeros = peek(cursor, 24)) &&
               !(tfr_load64(zeros) | tfr_load64(zeros + 8) | tfr_load64(zeros + 16))) {
            cursor->at += 12;
            header += 12;
        }
        if (header[7])
            cursor->at += 2; /* That byte makes the length at the next two offsets too large too. */
        else if (tfr_load64(header) >> 40 == 0 && header_holds(header))
            return 1;
    }
    return 0;
}

uint8_t *tfr_write_frame(uint8_t *out, const uint8_t *payload, size_t length) {
    store(out, length, 8);
    store(out + 8, checksum(out, 8), 4);
    if (length) memcpy(out + TFR_HEADER, payload, length);
    store(out + TFR_HEADER + length, checksum(payload, length), 4);
    return out + length + TFR_OVERHEAD;
}

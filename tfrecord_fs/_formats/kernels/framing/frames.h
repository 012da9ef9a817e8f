/* A frame is a u64 length, its masked CRC, the payload, and the payload's masked CRC. */
#ifndef TFR_FRAMES_H
#define TFR_FRAMES_H

#include <stddef.h>
#include <stdint.h>

#define TFR_HEADER 12
#define TFR_FOOTER 4
#define TFR_OVERHEAD (TFR_HEADER + TFR_FOOTER)

/* A position in a buffer, with `at <= size` always. */
typedef struct {
    const uint8_t *data;
    size_t size, at;
} tfr_cursor;

/* Flags for the checksums that a frame must pass to be valid. */
enum { TFR_CHECK_HEADER = 1, TFR_CHECK_PAYLOAD = 2 };

/* If a whole, valid frame with at most `max_length` payload bytes is at the cursor, steps over it
 * and returns 1. Otherwise leaves the cursor and returns 0. */
int tfr_next_frame(tfr_cursor *cursor, uint64_t max_length, int checks);

/* Moves to the first header with a valid CRC at or after the cursor. Returns 0 if there is none. */
int tfr_find_header(tfr_cursor *cursor);

/* Writes one frame of `length + TFR_OVERHEAD` bytes, and returns its end. */
uint8_t *tfr_write_frame(uint8_t *out, const uint8_t *payload, size_t length);

#endif

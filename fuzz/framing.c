/* libFuzzer entry for the framing kernels. Link with frames.c and crc32c.c.
 *
 * Random bytes seldom hold a valid checksum, so the input is also framed, damaged and scanned. */
#include <stdlib.h>
#include <string.h>

#include "../tfrecord_fs/_formats/kernels/framing/crc32c.h"
#include "../tfrecord_fs/_formats/kernels/framing/frames.h"

static void require(int condition) {
    if (!condition) abort();
}

/* Scans and searches from end to end, and gives the number of frames. */
static size_t walk(const uint8_t *data, size_t size, int checks) {
    tfr_cursor cursor = {data, size, 0};
    size_t frames = 0;
    do {
        while (tfr_next_frame(&cursor, UINT64_MAX, checks)) frames++;
        require(cursor.at <= size);
    } while (cursor.at++ < size && tfr_find_header(&cursor));
    return frames;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    tfr_crc32c_init(1);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (int checks = 0; checks < 4; checks++) walk(data, size, checks);
    if (size < 4) return 0;
    size_t cut = tfr_load32(data) % size;
    require(tfr_crc32c(tfr_crc32c(0, data, cut), data + cut, size - cut) ==
            tfr_crc32c(0, data, size));

    size_t total = size + 2 * TFR_OVERHEAD;
    uint8_t *file = malloc(total);
    uint8_t *second = tfr_write_frame(file, data, cut);
    require(tfr_write_frame(second, data + cut, size - cut) == file + total);
    require(walk(file, total, TFR_CHECK_HEADER | TFR_CHECK_PAYLOAD) == 2);

    file[tfr_load32(data) % (size_t)(second - file)] ^= (uint8_t)(1 << data[3] % 8);
    tfr_cursor cursor = {file, total, 0};
    require(!tfr_next_frame(&cursor, UINT64_MAX, TFR_CHECK_HEADER | TFR_CHECK_PAYLOAD));
    require(tfr_find_header(&cursor) && file + cursor.at <= second);
    walk(file, total, TFR_CHECK_HEADER);
    free(file);
    return 0;
}

/* CRC-32C, using the processor's CRC instruction where there is one. */
#ifndef TFR_CRC32C_H
#define TFR_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* Chooses an implementation and returns its name. Call it once, before `tfr_crc32c`. */
const char *tfr_crc32c_init(int allow_hardware);

/* The CRC of `data`, continuing from the CRC of what came before it (0 at the start). */
uint32_t tfr_crc32c(uint32_t crc, const uint8_t *data, size_t size);

/* Compilers turn these into single loads on little-endian machines. */
static inline uint32_t tfr_load32(const uint8_t *p) {
    return (uint32_t)p[0] | (uint32_t)p[1] << 8 | (uint32_t)p[2] << 16 | (uint32_t)p[3] << 24;
}

static inline uint64_t tfr_load64(const uint8_t *p) {
    return (uint64_t)tfr_load32(p) | (uint64_t)tfr_load32(p + 4) << 32;
}

#endif

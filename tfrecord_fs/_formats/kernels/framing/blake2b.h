/* BLAKE2b (RFC 7693) with a digest of 8 bytes, by which a key index sorts its keys. */
#ifndef TFR_BLAKE2B_H
#define TFR_BLAKE2B_H

#include <stddef.h>
#include <stdint.h>

/* The digest of `data`, read as a little-endian integer. */
uint64_t tfr_blake2b64(const uint8_t *data, size_t size);

#endif

/* BLAKE2b for many short inputs, where a call to `hashlib` costs several times the hash. */
#include "blake2b.h"

#include <string.h>

#include "crc32c.h"

#define BLOCK 128
#define PARAMETERS 0x01010008 /* depth 1, fanout 1, no secret key, a digest of 8 bytes */

static const uint64_t INITIAL[8] = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
};

static inline uint64_t rotate(uint64_t x, int bits) { return x >> bits | x << (64 - bits); }

#define HALF_MIX(a, b, c, d, word, d_bits, b_bits) \
    v[a] += words[word] + v[b];                    \
    v[d] = rotate(v[d] ^ v[a], d_bits);            \
    v[c] += v[d];                                  \
    v[b] = rotate(v[b] ^ v[c], b_bits);

/* The hexadecimal digits of `order` name the words that a round's eight mixes take, two each. */
#define MIX(order, i, a, b, c, d)                                        \
    HALF_MIX(a, b, c, d, (uint64_t)(order) >> (60 - 8 * i) & 15, 32, 24) \
    HALF_MIX(a, b, c, d, (uint64_t)(order) >> (56 - 8 * i) & 15, 16, 63)

#define ROUND(order)            \
    MIX(order, 0, 0, 4, 8, 12)  \
    MIX(order, 1, 1, 5, 9, 13)  \
    MIX(order, 2, 2, 6, 10, 14) \
    MIX(order, 3, 3, 7, 11, 15) \
    MIX(order, 4, 0, 5, 10, 15) \
    MIX(order, 5, 1, 6, 11, 12) \
    MIX(order, 6, 2, 7, 8, 13)  \
    MIX(order, 7, 3, 4, 9, 14)

/* Mixes one block into the state. `total` counts the input's bytes up to the block's end. */
static void compress(uint64_t state[8], const uint8_t *block, uint64_t total, int is_last) {
    uint64_t words[16], v[16];
    for (int i = 0; i < 16; i++) words[i] = tfr_load64(block + 8 * i);
    for (int i = 0; i < 8; i++) v[i] = state[i], v[i + 8] = INITIAL[i];
    v[12] ^= total;
    if (is_last) v[14] = ~v[14];
    ROUND(0x0123456789abcdef)
    ROUND(0xea489fd61c02b753)
    ROUND(0xb8c052fdae367194)
    ROUND(0x7931dcbe265a40f8)
    ROUND(0x905724afe1bc683d)
    ROUND(0x2c6a0b834d75fe19)
    ROUND(0xc51fed4a0763928b)
    ROUND(0xdb7ec13950f4862a)
    ROUND(0x6fe9b308c2d714a5)
    ROUND(0xa2847615fb9e3cd0)
    ROUND(0x0123456789abcdef)
    ROUND(0xea489fd61c02b753)
    for (int i = 0; i < 8; i++) state[i] ^= v[i] ^ v[i + 8];
}

uint64_t tfr_blake2b64(const uint8_t *data, size_t size) {
    uint64_t state[8];
    memcpy(state, INITIAL, sizeof state);
    state[0] ^= PARAMETERS;
    size_t done = 0;
    for (; size - done > BLOCK; done += BLOCK) compress(state, data + done, done + BLOCK, 0);
    uint8_t last[BLOCK] = {0};
    if (size > done) memcpy(last, data + done, size - done);
    compress(state, last, size, 1);
    return state[0];
}

/* Decodes many short varints at once, with AVX2 where the processor has it. */
#include "cursor.h"

#if defined(__GNUC__)
#define BLOCK_BYTES 64

/* Given a bit for each byte that another follows, marks the varints of more than 4 bytes. */
INLINE uint64_t long_ones(uint64_t more) { return more & more >> 1 & more >> 2 & more >> 3; }

/* A bit mask of a block's final bytes gives every varint's start, so the processor can decode them
 * independently of each other. */
static size_t decode_by_blocks(Cursor *cursor, uint64_t *values, size_t room) {
    static const uint32_t keep[] = {0x7f, 0x7f7f, 0x7f7f7f, 0x7f7f7f7f};
    size_t count = 0;
    while (cursor_left(*cursor) >= BLOCK_BYTES + sizeof(uint32_t) && room - count >= BLOCK_BYTES) {
        const uint8_t *block = cursor->at;
        uint64_t more = 0, word;
        for (unsigned i = 0; i < BLOCK_BYTES; i += 8) {
            memcpy(&word, block + i, 8);
            more |= (word & CONTINUATION_BITS) * UINT64_C(0x0002040810204081) >> 56 << i;
        }
        if (long_ones(more)) break;
        size_t start = 0;
        for (uint64_t lasts = ~more; lasts; lasts &= lasts - 1) {
            size_t last = (size_t)__builtin_ctzll(lasts);
            uint32_t value;
            memcpy(&value, block + start, sizeof value);
            value &= keep[last - start];
            value -= value >> 1 & 0x3f803f80;
            values[count++] = (value & 0x3fff) | value >> 16 << 14;
            start = last + 1;
        }
        cursor->at += start;
    }
    return count;
}
#endif

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

#define HAS_VECTORS
#define LANES 8

/* `set_bits[mask]` lists the positions of the mask's set bits, one in each byte. */
#define RANK(m, i) __builtin_popcount((m) & ((1 << i) - 1))
#define BIT(m, i) ((uint64_t)((m) >> i & 1) * i << 8 * RANK(m, i))
#define BITS(m) (BIT(m, 1) | BIT(m, 2) | BIT(m, 3) | BIT(m, 4) | BIT(m, 5) | BIT(m, 6) | BIT(m, 7))
#define BITS_4(m) BITS(m), BITS(m + 1), BITS(m + 2), BITS(m + 3)
#define BITS_16(m) BITS_4(m), BITS_4(m + 4), BITS_4(m + 8), BITS_4(m + 12)
#define BITS_64(m) BITS_16(m), BITS_16(m + 16), BITS_16(m + 32), BITS_16(m + 48)
static const uint64_t set_bits[256] = {BITS_64(0), BITS_64(64), BITS_64(128), BITS_64(192)};

/* Each step decodes a varint at every one of 8 bytes, and keeps those where one really starts. */
__attribute__((target("avx2,popcnt"))) static size_t decode_by_vectors(Cursor *cursor,
                                                                       uint64_t *values,
                                                                       size_t room) {
    const __m256i four_from_each = _mm256_setr_epi32(
        0x03020100, 0x04030201, 0x05040302, 0x06050403, 0x07060504, 0x08070605, 0x09080706,
        0x0a090807);
    const __m256i low_bits = _mm256_set1_epi8(0x7f), high_bits = _mm256_set1_epi8(-0x80);
    Cursor rest = *cursor;
    size_t count = 0;
    unsigned at_start = 1;
    for (; cursor_left(rest) >= sizeof(__m128i) && room - count >= LANES; rest.at += LANES) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)rest.at);
        unsigned more = (unsigned)_mm_movemask_epi8(bytes);
        if (long_ones(more) & 0xff) break;
        unsigned starts = (~more << 1 | at_start) & 0xff;
        at_start = ~more >> (LANES - 1) & 1;

        __m256i lanes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), four_from_each);
        __m256i lasts = _mm256_andnot_si256(lanes, high_bits);
        /* Subtracting 1 sets the low bits of each byte up to the first final one. */
        __m256i keep = _mm256_and_si256(_mm256_sub_epi32(lasts, _mm256_set1_epi32(1)), low_bits);
        lanes = _mm256_and_si256(lanes, keep);
        lanes = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), lanes); /* 1 and 2^7 */
        lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(0x40000001));       /* 1 and 2^14 */
        __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)set_bits[starts]));
        lanes = _mm256_permutevar8x32_epi32(lanes, order);

        __m256i *target = (__m256i *)(values + count);
        PREFETCH(rest.at, BYTES_AHEAD);
        PREFETCH(target, BYTES_AHEAD);
        _mm256_storeu_si256(target, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(lanes)));
        _mm256_storeu_si256(target + 1, _mm256_cvtepu32_epi64(_mm256_extracti128_si256(lanes, 1)));
        count += (size_t)__builtin_popcount(starts);
    }
    uint64_t decoded;
    if (!at_start) cursor_varint(&rest, &decoded); /* The last varint ends after its step. */
    *cursor = rest;
    return count;
}
#endif

size_t example_short_varints(Cursor *cursor, uint64_t *values, size_t room) {
#if defined(HAS_VECTORS)
    if (__builtin_cpu_supports("avx2")) return decode_by_vectors(cursor, values, room);
#endif
#if defined(__GNUC__)
    return decode_by_blocks(cursor, values, room);
#else
    return 0;
#endif
}

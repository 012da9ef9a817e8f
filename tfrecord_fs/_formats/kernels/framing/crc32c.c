/* CRC-32C, using the processor's CRC instruction where there is one. */
#include "crc32c.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <nmmintrin.h>
#define HARDWARE "SSE 4.2"
#define TARGET __attribute__((target("sse4.2")))
#define STEP8 _mm_crc32_u64
#define STEP1 _mm_crc32_u8
static int has_hardware(void) { return __builtin_cpu_supports("sse4.2"); }

#elif defined(_M_X64)
#include <intrin.h>
#define HARDWARE "SSE 4.2"
#define TARGET
#define STEP8 _mm_crc32_u64
#define STEP1 _mm_crc32_u8
static int has_hardware(void) {
    int registers[4];
    __cpuid(registers, 1);
    return registers[2] >> 20 & 1;
}

#elif defined(__aarch64__) && defined(__GNUC__) && (defined(__linux__) || defined(__APPLE__))
#define HARDWARE "ARMv8"
#ifdef __clang__
#define TARGET __attribute__((target("crc")))
#define STEP8(state, word) __builtin_arm_crc32cd((uint32_t)(state), word)
#define STEP1 __builtin_arm_crc32cb
#else
#define TARGET __attribute__((target("+crc")))
#define STEP8(state, word) __builtin_aarch64_crc32cx((uint32_t)(state), word)
#define STEP1 __builtin_aarch64_crc32cb
#endif
#ifdef __APPLE__
static int has_hardware(void) { return 1; }
#else
#include <sys/auxv.h>
static int has_hardware(void) { return getauxval(AT_HWCAP) >> 7 & 1; /* HWCAP_CRC32 */ }
#endif
#endif

#define POLYNOMIAL 0x82F63B78u

/* `by_byte[k][b]` is the CRC state after the byte `b` followed by `k` zero bytes. */
static uint32_t by_byte[8][256];

static uint32_t update_in_software(uint32_t state, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = tfr_load64(data) ^ state;
        state = 0;
        for (int k = 0; k < 8; k++) state ^= by_byte[7 - k][word >> 8 * k & 0xFF];
    }
    for (; size; data++, size--) state = by_byte[0][(state ^ *data) & 0xFF] ^ state >> 8;
    return state;
}

static uint32_t (*update)(uint32_t, const uint8_t *, size_t) = update_in_software;

#ifdef HARDWARE
/* The CRC instruction has a latency of three cycles, but one can start in every cycle. So three
 * adjacent ranges of the input (lanes) are processed at once. Because a CRC is linear, their states
 * can be combined by table look-ups that advance a state by the length of a lane. */
#define LONG_LANE 512
#define SHORT_LANE 64
typedef uint32_t carry_table[4][256];
static carry_table over_long_lane, over_short_lane;

static uint32_t carry(carry_table over, uint64_t state) {
    return over[0][state & 0xFF] ^ over[1][state >> 8 & 0xFF] ^ over[2][state >> 16 & 0xFF] ^
           over[3][state >> 24 & 0xFF];
}

TARGET static inline uint64_t three_lanes(uint64_t a, const uint8_t *data, size_t lane,
                                          carry_table over) {
    uint64_t b = 0, c = 0;
    for (size_t i = 0; i < lane; i += 8) {
        a = STEP8(a, tfr_load64(data + i));
        b = STEP8(b, tfr_load64(data + lane + i));
        c = STEP8(c, tfr_load64(data + 2 * lane + i));
    }
    return carry(over, carry(over, a) ^ b) ^ c;
}

TARGET static uint32_t update_in_hardware(uint32_t state, const uint8_t *data, size_t size) {
    if (size < 8) {
        for (; size; data++, size--) state = STEP1(state, *data);
        return state;
    }
    /* A loop over the odd bytes would be mispredicted once for each record. They go first instead,
     * as one word that starts with zeros, which leave a state of zero unchanged. */
    unsigned odd_bits = 8 * (size % 8);
    uint64_t word = (tfr_load64(data) ^ state) << (63 - odd_bits) << 1;
    uint64_t a = STEP8(0, word) ^ (uint64_t)state >> odd_bits;
    data += size % 8, size -= size % 8;
    for (; size >= 3 * LONG_LANE; data += 3 * LONG_LANE, size -= 3 * LONG_LANE)
        a = three_lanes(a, data, LONG_LANE, over_long_lane);
    for (; size >= 3 * SHORT_LANE; data += 3 * SHORT_LANE, size -= 3 * SHORT_LANE)
        a = three_lanes(a, data, SHORT_LANE, over_short_lane);
    for (; size; data += 8, size -= 8) a = STEP8(a, tfr_load64(data));
    return (uint32_t)a;
}

TARGET static void fill(carry_table over, size_t lane) {
    for (int k = 0; k < 4; k++) {
        for (uint32_t b = 0; b < 256; b++) {
            uint64_t state = b << 8 * k;
            for (size_t i = 0; i < lane; i += 8) state = STEP8(state, 0);
            over[k][b] = (uint32_t)state;
        }
    }
}
#endif

const char *tfr_crc32c_init(int allow_hardware) {
#ifdef HARDWARE
    if (allow_hardware && has_hardware()) {
        fill(over_long_lane, LONG_LANE);
        fill(over_short_lane, SHORT_LANE);
        update = update_in_hardware;
        return HARDWARE;
    }
#endif
    (void)allow_hardware;
    for (uint32_t b = 0; b < 256; b++) {
        uint32_t state = b;
        for (int k = 0; k < 8; k++) {
            for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (state & 1 ? POLYNOMIAL : 0);
            by_byte[k][b] = state;
        }
    }
    update = update_in_software;
    return "software";
}

uint32_t tfr_crc32c(uint32_t crc, const uint8_t *data, size_t size) {
    return ~update(~crc, data, size);
}

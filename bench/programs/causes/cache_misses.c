// Looks up flags at random. Mended, each takes a bit and not a word.
#include "common.h"

enum { FLAGS = 1 << 24 };
#ifdef MENDED
static uint64_t flags[FLAGS / 64];
#define SET(at) (flags[(at) / 64] |= 1ul << (at) % 64)
#define GET(at) (flags[(at) / 64] >> (at) % 64 & 1)
#else
static uint64_t flags[FLAGS];
#define SET(at) (flags[at] = 1)
#define GET(at) flags[at]
#endif

APART long count_set(uint64_t state, int lookups) {
    long set = 0;
    while (lookups--) {
        uint32_t at = draw(&state) % FLAGS;
        set += GET(at); // planted
    }
    return set;
}

int main(void) {
    for (uint32_t at = 0; at < FLAGS; at += 7) SET(at);
    printf("%ld\n", count_set(1, 20000000));
}

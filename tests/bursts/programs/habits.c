// Functions whose ways with memory and branches are known.
// usage: habits dear|healthy|denormal|threads MILLISECONDS, which are very rough
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))
#define DRAW(state) ((state = state * 6364136223846793005u + 1442695040888963407u) >> 40)

enum { WORDS = 1 << 22, SMALL = 1 << 11 };
static uint32_t big[WORDS], small[SMALL];
static volatile float tiny = 1e-40f, half = 0.5f;
static volatile uint64_t sink;
static _Alignas(64) long pair[2];
static _Alignas(64) long total;
static _Alignas(64) long apart[2][16];
static uint64_t seed = 1;

APART void by_columns(uint32_t column) {
    uint64_t sum = 0;
    for (uint32_t at = 0; at < 16 * WORDS; at += 2048) sum += big[(at + column) % WORDS];
    sink = sum;
}

APART void chase(void) {
    static uint32_t last;
    uint32_t at = last;
    for (int i = 0; i < 2000; i++) at = big[at];
    last = at;
}

APART void look_up(const uint32_t *table, uint32_t mask, int count) {
    uint64_t sum = 0, state = seed;
    while (count--) sum += table[DRAW(state) & mask];
    seed = state, sink = sum;
}

APART void toss(void) {
    uint64_t state = seed;
    for (int i = 0; i < 60000; i++)
        if (DRAW(state) & 64) sink = i;
    seed = state;
}

APART void scale(uint32_t *to, int count) {
    for (int round = 0; round < 200; round++)
        for (uint32_t *at = to; at < to + count; at++) *at *= 3;
}

// Half of its branches are taken too, but by a pattern.
APART void take_turns(void) {
    for (int i = 0; i < 200000; i++)
        if (0x2d >> (i & 7) & 1) sink = i;
}

APART void look_up_near(void) {
    uint64_t sum = 0, state = seed;
    for (int i = 0; i < 100000; i++) sum += small[DRAW(state) % SMALL];
    seed = state, sink = sum;
}

// Contiguous, but each iteration needs the one before.
APART void add_up(uint32_t *to, int count) {
    for (uint32_t round = 0, sum = 0; round < 100; round++)
        for (int i = 0; i < count; i++) to[i] = sum += to[i];
}

APART void fade(void) {
    for (int i = 0; i < 10000; i++) half * tiny > 1 ? sink++ : 0;
}

APART void beside(long *counter) {
    for (int i = 0; i < 20000; i++) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

APART void together(void) {
    for (int i = 0; i < 20000; i++) __atomic_fetch_add(&total, 1, __ATOMIC_RELAXED);
}

APART void alone(long *counter) {
    for (int i = 0; i < 40000; i++) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

static int rounds;

static void *count(void *thread) {
    for (int round = 0; round < rounds; round++)
        beside(&pair[thread != NULL]), together(), alone(apart[thread != NULL]);
    return NULL;
}

int main(int, char **arguments) {
    rounds = atoi(arguments[2]);
    if (!strcmp(arguments[1], "threads")) {
        pthread_t other;
        pthread_create(&other, NULL, count, &other);
        count(NULL);
        return pthread_join(other, NULL);
    }
    int is_dear = !strcmp(arguments[1], "dear");
    // One cycle through all words.
    for (uint32_t at = 0; is_dear && at < WORDS; at++) big[at] = (at * 1664525 + 1013904223) % WORDS;
    for (int round = 0; round < rounds; round++)
        if (is_dear)
            by_columns(round), chase(), look_up(big, WORDS - 1, 20000), toss(), scale(small, SMALL);
        else if (!strcmp(arguments[1], "denormal"))
            fade();
        else
            take_turns(), look_up_near(), add_up(small, SMALL);
}

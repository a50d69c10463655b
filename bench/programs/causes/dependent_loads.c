// Adds up a list whose nodes lie in random order.
#include "common.h"

enum { NODES = 1 << 20 };
static struct node { struct node *next; long value[7]; } nodes[NODES];
static uint32_t order[NODES];

APART long total(const struct node *node) {
    long sum = 0;
    for (; node; node = node->next) sum += node->value[0]; // planted
    return sum;
}

int main(void) {
    uint64_t state = 1, sum = 0;
    for (uint32_t i = 0; i < NODES; i++) {
        uint32_t other = draw(&state) % (i + 1);
#ifdef MENDED
        other = i;
#endif
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < NODES; i++)
        nodes[order[i]] = (struct node){i + 1 < NODES ? &nodes[order[i + 1]] : NULL, {i}};
    for (int round = 0; round < 4; round++) sum += total(&nodes[order[0]]);
    printf("%lu\n", sum);
}

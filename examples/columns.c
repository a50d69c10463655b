// Finds the column of a table that has the largest sum. It is slow: see docs/native.md.
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 4096, COLUMNS = 2048, ROUNDS = 12 };

__attribute__((noinline)) void fill(unsigned *table, unsigned seed) {
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        seed = seed * 1664525 + 1013904223;
        table[i] = seed >> 24;
    }
}

__attribute__((noinline)) void add_columns(const unsigned *table, unsigned *sums) {
    for (int column = 0; column < COLUMNS; column++)
        for (int row = 0; row < ROWS; row++)
            sums[column] += table[row * COLUMNS + column];
}

int main(void) {
    static unsigned sums[COLUMNS];
    unsigned *table = malloc(sizeof *table * ROWS * COLUMNS);
    if (!table) return 1;
    for (int round = 0; round < ROUNDS; round++) {
        fill(table, round);
        add_columns(table, sums);
    }
    int best = 0;
    for (int column = 1; column < COLUMNS; column++)
        if (sums[column] > sums[best]) best = column;
    printf("column %d has the largest sum, %u\n", best, sums[best]);
    free(table);
}

// Counts the dark pixels of an image.
#include "common.h"

enum { WIDTH = 3000, HEIGHT = 3000 };
static uint32_t image[HEIGHT][WIDTH];

APART long count_dark(uint32_t limit) {
    long dark = 0;
    for (int a = 0; a < WIDTH; a++)
        for (int b = 0; b < HEIGHT; b++)
#ifdef MENDED
            dark += image[a][b] < limit;
#else
            dark += image[b][a] < limit; // planted
#endif
    return dark;
}

int main(void) {
    uint64_t state = 1, sum = 0;
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) image[y][x] = draw(&state) % 256;
    for (int limit = 0; limit < 6; limit++) sum += count_dark(limit);
    printf("%lu\n", sum);
}

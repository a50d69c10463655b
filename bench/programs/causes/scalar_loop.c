// Mixes one signal into another.
#include "common.h"

enum { SAMPLES = 2048 };
static float mix[SAMPLES], voice[SAMPLES];

#ifdef MENDED
__attribute__((optimize("O3")))
#endif
APART void add(float *to, const float *from, float gain, int samples) {
    for (int i = 0; i < samples; i++) to[i] += gain * from[i]; // planted
}

int main(void) {
    for (int i = 0; i < SAMPLES; i++) voice[i] = i % 3;
    for (int round = 0; round < 400000; round++) add(mix, voice, 0.5f, SAMPLES);
    printf("%.1f\n", mix[1]);
}

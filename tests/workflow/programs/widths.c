// Each marked line runs 4,096 times in the source, whatever the compiler makes of it.
#include <emmintrin.h>

#define KEPT __attribute__((noipa))
enum { N = 4096 };
double a[N + 8], b[N + 8];
int k[N];
struct { double x, y; } points[N];
struct { long words[8]; } records[N];

KEPT unsigned long shifts(unsigned long x, int n) {
    for (int i = 0; i < n; i++) {
        x ^= x << 13, x ^= x << 7; // marked
    }
    return x;
}

KEPT void stencil(int n) {
    for (int i = 1; i <= n; i++)
        a[i] = a[i - 1] + b[i] + b[i + 1] + b[i + 2] + b[i + 3]; // marked
}

KEPT void copies(int n) {
    for (int i = 0; i < n; i++)
        records[k[i]] = records[i]; // marked
}

KEPT void pairs(int n) {
    for (int i = 0; i < n; i++)
        points[k[i]].x += 1, points[k[i]].y += 2; // marked
}

KEPT long chain(long x, int n) {
    for (int i = 0; i < n; i++)
        asm volatile("imul %0,%0\nimul %0,%0\nimul %0,%0\nimul %0,%0" : "+r"(x)); // marked
    return x;
}

KEPT __m128d intrinsics(__m128d x, int n) {
    for (int i = 0; i < n; i++)
        x = _mm_mul_pd(x, _mm_loadu_pd(&points[i].x)); // marked
    return x;
}

KEPT void vectors(int n) {
    for (int i = 0; i < n; i++)
        a[i] += b[i]; // marked
}

KEPT long unrolled(long x, int n) {
#pragma GCC unroll 4
    for (int i = 0; i < n; i++)
        x = x * k[i] + 1; // marked
    return x;
}

KEPT long unrolled_whole(long x, int n) {
    for (int i = 0; i < n / 4; i++)
#pragma GCC unroll 4
        for (int j = 0; j < 4; j++)
            x = x * records[i].words[j] + 1; // marked
    return x;
}

int main(void) {
    shifts(1, N), stencil(N), copies(N), pairs(N), chain(1, N), intrinsics(_mm_set1_pd(1), N);
    vectors(N), unrolled(1, N), unrolled_whole(1, N);
}

// Divisions that invite the wrong advice.
#define KEPT __attribute__((noipa))
enum { N = 2048, STRIDE = 8 };
unsigned long divisors[N * STRIDE];

// The stride costs nothing beside the division.
KEPT unsigned long strided(unsigned long x) {
    for (int i = 0; i < N; i++)
        x = (x + 0x7fffffffffff) / divisors[i * STRIDE];
    return x;
}

KEPT double next(long i) { return i + 1; }

// No instruction of the loop writes the divisor, and yet it changes.
KEPT double called(double x) {
    for (long i = 0; i < 30000000; i++)
        x = (x + 3) / next(i);
    return x;
}

int main(void) {
    for (int i = 0; i < N * STRIDE; i++)
        divisors[i] = 3 + i % 5;
    for (int i = 0; i < 12000; i++)
        strided(1);
    called(1);
}

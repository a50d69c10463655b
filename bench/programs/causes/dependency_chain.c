// Evaluates a polynomial by Horner's rule. Mended, four chains take every fourth coefficient.
#include "common.h"

enum { TERMS = 2048 };
static double terms[TERMS];

APART double evaluate(double x) {
#ifdef MENDED
    double a = 0, b = 0, c = 0, d = 0, step = x * x * x * x;
    for (int i = 0; i < TERMS; i += 4) {
        a = a * step + terms[i];
        b = b * step + terms[i + 1];
        c = c * step + terms[i + 2];
        d = d * step + terms[i + 3];
    }
    return ((a * x + b) * x + c) * x + d;
#else
    double sum = 0;
    for (int i = 0; i < TERMS; i++) sum = sum * x + terms[i]; // planted
    return sum;
#endif
}

int main(void) {
    double sum = 0;
    for (int i = 0; i < TERMS; i++) terms[i] = i % 5;
    for (int round = 0; round < 100000; round++) sum += evaluate(0.5 + round * 1e-6);
    printf("%.6g\n", sum);
}

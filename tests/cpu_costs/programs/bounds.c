// Loops that wait for their own arithmetic, beside ones that do not.
#define KEPT __attribute__((noipa))
#define LINK(text) asm volatile(text " %1, %0" : "+r"(x) : "r"(3L))
enum { N = 1024 };
double values[N];
float floats[N];
unsigned long numbers[N];

KEPT long mixed(long x, long n) {
    for (long i = 0; i < n; i++) {
        LINK("add");    // 1
        LINK("imul");   // 3
        LINK("xor");    // 1
        LINK("add");    // 1
        LINK("crc32q"); // 3
        LINK("imul");   // 3
        LINK("xor");    // 1
    }
    return x;
}

KEPT double product(double x) {
    for (int i = 0; i < N; i++) x *= values[i];
    return x;
}

KEPT double products(double x, double y, long n) {
    for (long i = 0; i < n; i += 2) {
        asm volatile("mulsd %1, %0" : "+x"(x) : "m"(values[i]));
        asm volatile("mulsd %1, %0" : "+x"(y) : "m"(values[i + 1]));
    }
    return x * y;
}

KEPT unsigned long remainders(unsigned long divisor) {
    unsigned long sum = 0;
    for (int i = 0; i < N; i++)
        sum += numbers[i] % divisor;
    return sum;
}

KEPT void scale(float factor) {
    for (int i = 0; i < N; i++)
        floats[i] *= factor;
}

KEPT long rare(long x, int n) {
    asm volatile("lfence; .rept 40; imul %0, %0; .endr; lfence; 1: dec %1; jnz 1b" : "+r"(x), "+r"(n));
    return x;
}

int main(void) {
    for (int i = 0; i < N; i++)
        values[i] = floats[i] = 1, numbers[i] = i * 0x9e3779b97f4a7c15;
    mixed(1, 35000000);
    for (int i = 0; i < 120000; i++)
        product(1);
    for (int i = 0; i < 100000; i++)
        products(1, 1, N);
    for (int i = 0; i < 32000; i++)
        remainders(1000003);
    for (int i = 0; i < 200000; i++)
        scale(1);
    for (int i = 0; i < 500000; i++)
        rare(1, 10);
}

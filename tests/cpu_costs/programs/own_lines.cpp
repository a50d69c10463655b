// Lines whose time is in libraries. Each is found by the word in its comment.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <vector>

template <class T> __attribute__((noipa)) int print(char *text, T value) {
    return snprintf(text, 64, "%.17g", (double)value / 7); // formats
}

int main(int argc, char **) {
    std::vector<long> numbers, copy;
    char text[64];
    long sum = 0;
    for (long i = 0; i < 5000 * argc; i++)
        numbers.push_back(i * 7919 % 10007); // pushes
    for (int round = 0; round < 40 * argc; round++) {
        copy = numbers;
        std::sort(copy.begin(), copy.end(), [](long a, long b) { return a > b; }); // sorts
        sum += std::accumulate(copy.begin(), copy.end(), 0L); // adds
        for (int i = 0; i < 2500 * argc; i++)
            sum += print(text, i) + print(text, (float)i);
    }
    return sum == 0;
}

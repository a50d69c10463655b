// Containers under Google Benchmark, whose runner has large frames that it never fills.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <vector>

static void sort_numbers(benchmark::State &state) {
    std::mt19937 random(1);
    std::vector<unsigned> numbers(state.range(0));
    for (auto _ : state) {
        std::generate(numbers.begin(), numbers.end(), random);
        std::sort(numbers.begin(), numbers.end());
    }
}
BENCHMARK(sort_numbers)->Arg(100)->Arg(100000);

static void fill_map(benchmark::State &state) {
    for (auto _ : state) {
        std::map<std::string, int> map;
        for (int key = 0; key < 1000; key++) map[std::to_string(key)] = key;
        benchmark::DoNotOptimize(map);
    }
}
BENCHMARK(fill_map)->Threads(1)->Threads(2);

BENCHMARK_MAIN();

// A hash under Google Benchmark, which chooses the number of calls by the clock.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <vector>

// Each byte is a dependent xor and imul, so 64 bytes take 256 cycles.
extern "C" __attribute__((noipa)) uint64_t fnv1a(uint64_t hash, const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ bytes[i]) * 0x100000001b3;
    return hash;
}

static void hashing(benchmark::State &state) {
    std::vector<uint8_t> bytes(64, 7);
    uint64_t hash = 1;
    // Each call starts from the last one's result, so that calls do not overlap.
    for (auto _ : state) hash = fnv1a(hash, bytes.data(), bytes.size());
    benchmark::DoNotOptimize(hash);
}
BENCHMARK(hashing);

BENCHMARK_MAIN();

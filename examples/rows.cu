// Adds up each row of a matrix. The kernel is slow: see docs/kernel.md.
#include <cstdio>

constexpr int ROWS = 65536, COLUMNS = 2048, THREADS = 256, ROUNDS = 5;

__global__ void fill(float *matrix) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    matrix[i] = i % 7;
}

__global__ void add_rows(const float *matrix, float *sums) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int column = 0; column < COLUMNS; column++)
        sum += matrix[row * COLUMNS + column];
    sums[row] = sum;
}

int main() {
    float *matrix, *sums, last = 0;
    cudaMalloc(&matrix, sizeof(float) * ROWS * COLUMNS);
    cudaMalloc(&sums, sizeof(float) * ROWS);
    fill<<<ROWS / THREADS * COLUMNS, THREADS>>>(matrix);
    for (int round = 0; round < ROUNDS; round++)
        add_rows<<<ROWS / THREADS, THREADS>>>(matrix, sums);
    cudaError_t error = cudaMemcpy(&last, sums + ROWS - 1, sizeof last, cudaMemcpyDeviceToHost);
    if (error != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        return 1;
    }
    printf("the last row adds up to %g\n", last);
}

// A kernel that launches another. With an argument, the host launches that one too. Needs -rdc.
__managed__ int runs;
__global__ void child() { atomicAdd(&runs, 1); }
__global__ void parent() { child<<<1, 1>>>(); }

int main(int argc, char**) {
  for (int i = 0; i < 5; i++) {
    if (argc > 1) child<<<1, 1>>>();
    parent<<<1, 1>>>();
  }
  return cudaDeviceSynchronize() || runs != 5 * argc;
}

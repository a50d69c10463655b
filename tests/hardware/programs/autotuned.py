"""A Triton kernel whose autotuner tries its best configuration second, and then uses it briefly.

It prints the winner's threads per block.
"""

import torch
import triton
import triton.language as tl

SIZE = 1 << 24
CHOICES = [(32, 1), (2048, 8), (128, 4)]


@triton.autotune(
    [triton.Config({"TILE": tile}, num_warps=warps) for tile, warps in CHOICES], key=[]
)
@triton.jit
def double(source, target, TILE: tl.constexpr):
    places = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(target + places, 2 * tl.load(source + places))


source = torch.ones(SIZE, device="cuda")
target = torch.empty_like(source)
for _ in range(20):
    double[lambda chosen: (SIZE // chosen["TILE"],)](source, target)
assert target.cpu()[-1] == 2
print(32 * double.best_config.num_warps)

"""Trains a small transformer, and prints the median time of a step.

Usage: train.py LENGTH [profiler]

LENGTH is a number of steps, or seconds as in `600s`. Then the memory in use is printed five times.
"""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import torch

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randn(16, 512, 768, device="cuda", dtype=torch.bfloat16)


def step() -> float:
    start = time.perf_counter()
    optimizer.zero_grad()
    with torch.cuda.nvtx.range("forward"):
        loss = model(tokens).square().mean()
    loss.backward()
    optimizer.step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def steps_for(seconds: float) -> list[float]:
    times, start = [], time.monotonic()
    for part in range(1, 6):
        while time.monotonic() - start < seconds * part / 5:
            times.append(step())
        print(f"resident_kb={int(Path('/proc/self/statm').read_text().split()[1]) * 4}")
    return times


length = sys.argv[1]
with torch.profiler.profile() if "profiler" in sys.argv else contextlib.nullcontext():
    if length.endswith("s"):
        times = steps_for(float(length[:-1]))
    else:
        times = [step() for _ in range(int(length))]
print(f"step_ms={statistics.median(times) * 1e3:.3f} total_s={sum(times):.3f}")
print(f"ended={time.time():.3f}")

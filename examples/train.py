"""Trains on scikit-learn's digits twice: once unbroken, and once killed twice. The weights end bit-identical.

Needs torch and scikit-learn.
"""

import os
import signal
import subprocess
import sys
import tempfile
from hashlib import sha256


def train(folder, fatal_step):
    import numpy as np
    import torch
    from sklearn.datasets import load_digits

    import snapshot

    @snapshot.cached(f"{folder}/cache")
    def digits():
        for pixels, label in zip(*load_digits(return_X_y=True)):
            yield {"x": (pixels / 16).astype(np.float32), "y": int(label)}

    def add_noise(element, rng):
        return {**element, "x": element["x"] + rng.normal(0, 0.05, 64).astype(np.float32)}

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(
        torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 50, 0.5)
    batches = digits().iterate(shuffle=True, epochs=3, batch_size=32, transform=add_noise)
    saver = snapshot.Saver(f"{folder}/checkpoints", max_to_keep=2)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "data": batches, "step": 0}
    state["dropout"] = torch.default_generator
    if saver.latest:
        state = saver.restore(state)
    first = state["step"]
    for batch in batches:
        loss = torch.nn.functional.cross_entropy(model(torch.from_numpy(batch["x"])), torch.from_numpy(batch["y"]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        state["step"] += 1
        if state["step"] % 10 == 0:
            saver.save(state, step=state["step"])
        if state["step"] == fatal_step:
            print(f"steps {first} to {fatal_step}: killed", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
    weights = sha256(b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())).hexdigest()
    print(f"steps {first} to {state['step']}: loss {loss.item():.3f}, weights {weights[:16]}")


def main():
    def run(folder, fatal_step=-1):
        output = subprocess.run([sys.executable, __file__, folder, str(fatal_step)], stdout=subprocess.PIPE, text=True)
        print(output.stdout, end="")
        return output.stdout.partition("weights ")[2]

    with tempfile.TemporaryDirectory() as unbroken, tempfile.TemporaryDirectory() as broken:
        expected, _, _, found = run(unbroken), run(broken, 47), run(broken, 125), run(broken)
    if not expected or found != expected:
        sys.exit("The weights differ.")
    print("The weights are bit-identical.")


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2])) if len(sys.argv) > 1 else main()

"""A tensor that was made on a GPU. `meta` stands in for one: it is a kind of device with numbers, in every torch."""

import numpy as np
import torch

from snapshot.formats.values.arrays import to_tensor


def device_of(stored):
    return str(to_tensor(np.zeros(2, np.float32), "float32", stored).device)


def test_it_goes_to_the_device_that_the_reading_process_uses(monkeypatch):
    asked, move = [], torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: asked.append(device) or move(tensor, device))
    assert (device_of("meta:3"), asked) == ("meta", ["meta"])


def test_it_stays_on_the_cpu_without_such_a_device_and_in_a_worker():
    assert device_of("xla:0") == "cpu" and device_of("meta:0") == "meta"
    loader = torch.utils.data.DataLoader(["meta:0"], None, collate_fn=device_of, num_workers=1)
    assert list(loader) == ["cpu"]

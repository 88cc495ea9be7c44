"""Moves an image `Dataset` class over. Mending a label in the CSV file then decodes no image.

Needs torch, Pillow and scikit-learn, whose handwritten digits are the data.
"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

import snapshot

decoded = []


def decode(path):
    decoded.append(path)
    return np.asarray(Image.open(path).resize((16, 16)))


def augment(image):
    return torch.tensor(image).roll(int(torch.randint(-1, 2, ())), 1) / 255


class Digits(torch.utils.data.Dataset):
    def __init__(self, folder):
        with open(folder / "labels.csv", newline="") as file:
            self.rows = list(csv.DictReader(file))
        paths = [folder / row["file"] for row in self.rows]
        # This line is new. Labels and augmentation stay outside it, so they can change freely.
        self.images = snapshot.SnapshotDataset(
            paths, folder / "cache", preprocess=decode, ignore=["decoded"], lazy=True
        )

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return augment(self.images[index]), int(self.rows[index]["label"])  # It used to call `decode` here.


def train(dataset):
    model = torch.nn.Linear(256, 10)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(5):
        for images, labels in torch.utils.data.DataLoader(dataset, 32, shuffle=True):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(images.flatten(1)), labels)).backward()
            optimizer.step()
    return loss.item()


with tempfile.TemporaryDirectory() as name:
    folder, digits = Path(name), load_digits()
    for number, image in enumerate(digits.images[:500]):
        Image.fromarray(np.uint8(image * 15)).save(folder / f"{number}.png")
    labels = "file,label\n" + "".join(f"{number}.png,{digits.target[number]}\n" for number in range(500))

    (folder / "labels.csv").write_text(labels.replace("\n0.png,0", "\n0.png,8"))
    loss = train(Digits(folder))
    print(f"Decoded {len(decoded)} images; loss {loss:.2f}.")

    decoded.clear()
    (folder / "labels.csv").write_text(labels)
    loss = train(mended := Digits(folder))
    print(f"After mending a label: decoded {len(decoded)} images; loss {loss:.2f}.")
    if decoded or mended[0][1] != 0:
        sys.exit("Images were decoded again, or the label is the old one.")

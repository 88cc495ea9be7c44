"""Images, sound and arrays on disk, and the folders that hold them."""

from tests.pipelines.harness import Case

CASES = {
    "clips with different numbers of frames": Case(
        """
        import cv2
        source = ["walk", "run", "jump", "sit"]
        def preprocess(clip):
            tick()
            return [int(cv2.imread(path).max()) for path in sorted(glob.glob(f"frames/{clip}/*.png"))]
        """,
        "image('frames/jump/0.png', 9)",
        """
        for clip, count in dict(walk=3, run=2, jump=4, sit=2).items():
            for n in range(count): image(f'frames/{clip}/{n}.png', n)
        """,
        computes=1,
    ),
    "masks for the positive rows only": Case(
        """
        import csv, cv2
        source = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
        def preprocess(row):
            tick()
            pixels = cv2.imread(row["image"], 0)
            mask = cv2.imread(row["image"].replace("images", "masks"), 0) if row["label"] == "1" else 0 * pixels
            return int(pixels.max()), int(mask.max())
        """,
        "image('masks/2.png', 9)",
        r"""
        images('images/{}.png')
        image('masks/0.png', 1); image('masks/2.png', 1)
        text('rows.csv', 'image,label\n' + ''.join(f'images/{n}.png,{1 - n % 2}\n' for n in range(4)))
        """,
        computes=4,  # A row that opens no mask might have had an earlier one from memory.
    ),
    "an HDF5 file that a Dataset opens on first use": Case(
        """
        import h5py, torch
        class Rows(torch.utils.data.Dataset):
            def __init__(self, path):
                self.path, self.file = path, None
            def __len__(self):
                return 3
            def __getitem__(self, index):
                if index >= 3:
                    raise IndexError(index)
                tick()
                if self.file is None:
                    self.file = h5py.File(self.path, "r")
                return int(self.file["n"][index])
        source = Rows("data.h5")
        """,
        "hdf('data.h5', [4, 5, 6])",
        "hdf('data.h5', [1, 2, 3])",
        computes=3,
    ),
    "MONAI transforms over rows of paths": Case(
        """
        from monai import transforms as T
        chain = T.Compose([T.LoadImaged(["image", "label"]), T.ScaleIntensityRanged("image", 0, 10, 0, 1)])
        source = [{"image": f"images/{n}.npy", "label": f"labels/{n}.npy"} for n in range(4)]
        def preprocess(row):
            tick()
            return {name: value.tolist() for name, value in chain(row).items()}
        """,
        "array('labels/1.npy', 9)",
        "for n in range(4): array(f'images/{n}.npy', n); array(f'labels/{n}.npy', n)",
        computes=1,
    ),
    "archives unpacked into a temporary folder": Case(
        """
        import cv2, tempfile, zipfile
        source = sorted(glob.glob("data/*.zip"))
        def preprocess(path):
            tick()
            with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
                return [int(cv2.imread(str(p)).max()) for p in sorted(Path(folder).rglob("*.png"))]
        """,
        "import shutil; image('raw/1/scan/a.png', 9); shutil.make_archive('data/1', 'zip', 'raw/1')",
        """
        import shutil
        images('raw/{}/scan/a.png')
        for n in range(4): shutil.make_archive(f'data/{n}', 'zip', f'raw/{n}')
        """,
        computes=1,
    ),
    "a link to the latest release is moved": Case(
        """
        import polars as pl
        def source():
            tick()
            yield from pl.scan_parquet("data/latest/*.parquet").collect()["n"]
        """,
        "os.remove('data/latest'); os.symlink('v2', 'data/latest')",
        "parquet('data/v1/a.parquet', 1); parquet('data/v2/a.parquet', 2); os.symlink('v1', 'data/latest')",
        computes=1,
    ),
    "an OpenCV equalizer that is made once": Case(
        """
        import cv2
        clahe = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(2, 2))
        source = sorted(glob.glob("data/*.png"))
        def preprocess(path):
            tick()
            return int(clahe.apply(cv2.imread(path, 0)).sum())
        """,
        ("clipLimit=2.0", "clipLimit=40.0"),
        """
        import cv2
        os.mkdir('data')
        for n in range(4): cv2.imwrite(f'data/{n}.png', np.uint8(np.arange(4096).reshape(64, 64) % 7 + n))
        """,
        computes=4,
    ),
    "images padded in a reused buffer": Case(
        """
        import cv2
        class Pad:
            def __init__(self):
                self.canvas = np.zeros((8, 8), np.uint8)
            def __call__(self, path):
                tick()
                self.canvas[:2, :2] = cv2.imread(path, 0)
                total = int(self.canvas.sum())
                self.canvas[:] = 0
                return total
        source, preprocess = sorted(glob.glob("data/*.png")), Pad()
        """,
        "image('data/1.png', 9)",
        "images('data/{}.png')",
        computes=1,
    ),
    "labels in a defaultdict, and an image without any": Case(
        """
        import collections, cv2
        boxes = collections.defaultdict(list)
        for row in json.loads(Path("annotations.json").read_text()):
            boxes[row["image"]].append(row["box"])
        source = sorted(glob.glob("data/*.png"))
        def preprocess(path):
            tick()
            return int(cv2.imread(path).max()), boxes[Path(path).stem]
        """,
        "image('data/1.png', 9)",
        """
        images('data/{}.png')
        text('annotations.json', json.dumps([{'image': n, 'box': [0, 1]} for n in '013']))
        """,
        computes=2,  # The item that changes `boxes`, and the edited one.
    ),
    "a lookup table that was loaded before the pass": Case(
        """
        import pandas as pd
        @functools.lru_cache
        def table(name):
            return pd.read_csv(f"tables/{name}.csv").set_index("id")
        print(len(table("prices")), "prices")
        source = range(3)
        def preprocess(n):
            tick()
            return int(table("prices").loc[n, "price"])
        """,
        r"text('tables/prices.csv', 'id,price\n0,1\n1,9\n2,3\n')",
        r"text('tables/prices.csv', 'id,price\n0,1\n1,2\n2,3\n')",
        computes=3,
    ),
    "package data is read with pkgutil": Case(
        """
        import pkgutil
        source = ["stop"]
        def preprocess(name): tick(); return pkgutil.get_data("assets", name + ".txt")
        """,
        "text('assets/stop.txt', 'the')",
        "text('assets/__init__.py', ''); text('assets/stop.txt', 'a')",
    ),
    "a label is the folder that a link points to": Case(
        """
        def source():
            for path in sorted(Path("train").iterdir()):
                tick(); yield path.name, path.resolve().parent.name
        """,
        "os.renames('cat/0.txt', 'dog/0.txt'); os.remove('train/0.txt'); os.symlink('../dog/0.txt', 'train/0.txt')",
        "text('cat/0.txt', 0); os.mkdir('train'); os.symlink('../cat/0.txt', 'train/0.txt')",
    ),
    "a link to the latest release is resolved and then read": Case(
        """
        def source():
            root = Path("latest").resolve()
            for path in sorted(root.glob("*.txt")): tick(); yield path.read_text()
        """,
        "os.remove('latest'); os.symlink('v2', 'latest')",
        "text('v1/a.txt', 1); text('v2/a.txt', 2); os.symlink('v1', 'latest')",
    ),
    "the orientation of an image that was opened before the pass": Case(
        """
        from PIL import Image, ImageOps
        source = [Image.open("a.jpg").convert("L")]
        def preprocess(picture): tick(); return ImageOps.exif_transpose(picture).size
        """,
        "from PIL import Image; e = Image.Exif(); e[274] = 6; Image.new('L', (4, 2)).save('a.jpg', exif=e)",
        "from PIL import Image; e = Image.Exif(); e[274] = 1; Image.new('L', (4, 2)).save('a.jpg', exif=e)",
    ),
    "an HDF5 link leads to another file that is already open": Case(
        """
        import h5py
        index = h5py.File("index.h5")
        shape = index["part"].shape
        def source(): tick(); yield int(index["part"][()])
        """,
        "hdf('part.h5', 2)",
        """
        import h5py
        hdf('part.h5', 1)
        with h5py.File('index.h5', 'w') as file: file['part'] = h5py.ExternalLink('part.h5', 'n')
        """,
    ),
    "a window of a MONAI chain is widened": Case(
        """
        from monai import transforms as T
        chain = T.Compose([T.LoadImaged("image"), T.ScaleIntensityRanged("image", 0, 10, 0.0, 1.0), T.ToNumpyd("image")])
        source = [{"image": "a.npy"}, {"image": "b.npy"}]
        def preprocess(row): tick(); return chain(row)["image"].tolist()
        """,
        ("0, 10,", "0, 20,"),
        "array('a.npy', 1); array('b.npy', 2)",
        computes=2,
    ),
    "one frame of an image collection is redrawn": Case(
        """
        from skimage import io
        frames = io.ImageCollection("frames/*.png")
        source = range(4)
        def preprocess(n): tick(); return frames[n].tolist()
        """,
        "image('frames/3.png', 9)",
        "images('frames/{}.png')",
    ),
    "a member of a virtual HDF5 dataset is written again": Case(
        """
        import h5py
        volume = h5py.File("all.h5")["n"]
        source = [0]
        def preprocess(n): tick(); return int(volume[n])
        """,
        "hdf('part.h5', [7])",
        """
        import h5py
        hdf('part.h5', [1])
        layout = h5py.VirtualLayout((1,), "i8")
        layout[:] = h5py.VirtualSource("part.h5", "n", (1,))
        with h5py.File("all.h5", "w") as file: file.create_virtual_dataset("n", layout)
        """,
        computes=1,
    ),
    "a dataset opens its LMDB at the first item": Case(
        """
        import lmdb, torch
        class Records(torch.utils.data.Dataset):
            def __init__(self, path): self.path = path
            def __len__(self): return 2
            def __getitem__(self, n):
                if not hasattr(self, "env"): self.env = lmdb.open(self.path, readonly=True, lock=False)
                with self.env.begin() as transaction: tick(); return int(transaction.get(b"n")) + n
        records = Records("store")
        def source():
            for n in range(len(records)): yield records[n]
        """,
        "lightning('store', 7)",
        "lightning('store', 1)",
        computes=2,
    ),
    "the clip limit of an equalizer is raised": Case(
        """
        import cv2
        clahe = cv2.createCLAHE(clipLimit=1.0, tileGridSize=(1, 1))
        source = [0]
        def preprocess(n): tick(); return int(clahe.apply(np.arange(4096, dtype=np.uint8).reshape(64, 64) // 16).sum())
        """,
        ("clipLimit=1.0", "clipLimit=40.0"),
        computes=1,
    ),
    "one clip of a manifest is recorded again": Case(
        """
        import pandas as pd, soundfile
        source = pd.read_csv("clips.csv").to_dict("records")
        def preprocess(row):
            with soundfile.SoundFile(f"audio/{row['id']}.wav") as clip: tick(); return clip.read(dtype="int16").tolist()
        """,
        "sound('audio/b.wav', 7)",
        "text('clips.csv', 'id\\na\\nb\\n'); sound('audio/a.wav', 1); sound('audio/b.wav', 2)",
        computes=1,
    ),
}

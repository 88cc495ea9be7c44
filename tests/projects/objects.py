"""Pipelines that hold an object of a library which this package has to know."""

from tests.projects.fields import TEXT_FILES
from tests.projects.project import Project

SENTENCES = TEXT_FILES % ("txt", "f'This is not sentence {value}. Nor is this one.'")
TEXTS = "source = [path.read_text() for path in sorted(Path('data').glob('*.txt'))]"
RASTERS = """
import rasterio
def make(number, value):
    shape = {"width": 4, "height": 4, "count": 1, "dtype": "uint8", "transform": rasterio.Affine(2, 0, 0, 0, -2, 0)}
    with rasterio.open(f"data/{number}.tif", "w", driver="GTiff", **shape) as out:
        out.write(np.full((1, 4, 4), value, np.uint8))
"""
TILES = """
import rasterio
source = sorted(Path("data").glob("*.tif"))
def preprocess(path):
    with rasterio.open(path) as tile:
        return tile.read(), tile.nodata
"""
NO_DATA = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand></PAMDataset>'
GRIDS = """
import xarray as xr
def make(number, value):
    xr.Dataset({"t": ("time", np.arange(8.0) * value)}, {"time": np.arange(8)}).to_netcdf("data/new.nc")
    os.replace("data/new.nc", f"data/{number}.nc")
"""
SPACY = f"""
import spacy
nlp = spacy.blank("en")
nlp.add_pipe("sentencizer")
nlp.add_pipe("entity_ruler").add_patterns([{{"label": "THING", "pattern": "sentence"}}])
nlp.vocab["not"].is_stop = True
{TEXTS}
def preprocess(text):
    doc = nlp(text)
    return [word.text for word in doc if not word.is_stop], len(list(doc.sents)), [each.label_ for each in doc.ents]
"""
FLAGS = f"""
from absl import flags
FLAGS = flags.FLAGS
for name in ("width", "start", "lr"):
    FLAGS.__delattr__(name) if name in FLAGS else None
flags.DEFINE_integer("width", 9, ""), flags.DEFINE_float("lr", 0.1, "")
START = flags.DEFINE_integer("start", 0, "")
FLAGS(["train"])
{TEXTS}
def preprocess(text):
    return text[START.value : FLAGS.width]
"""
ANSWERS = f"""
import importlib, openai
http = importlib.import_module(type(openai.OpenAI(api_key="none").base_url).__module__.partition(".")[0])
def answer(request):
    message = {{"role": "assistant", "content": json.loads(request.content)["messages"][0]["content"].upper()}}
    choice = {{"index": 0, "finish_reason": "stop", "message": message}}
    return http.Response(200, json={{"id": "a", "choices": [choice]}})
server = http.Client(transport=http.MockTransport(answer))
client = openai.OpenAI(api_key=os.urandom(4).hex(), base_url="http://127.0.0.1/v1", http_client=server)
{TEXTS}
def preprocess(text):
    messages = [{{"role": "user", "content": text}}]
    return client.chat.completions.create(model="small", messages=messages).choices[0].message
"""

PROJECTS = {
    "xarray: an opened file": Project(
        """
        import xarray as xr
        field, source = xr.open_dataset("data/2.nc"), range(4)
        def preprocess(step):
            return field["t"][2 * step : 2 * step + 2].drop_encoding().load()
        """,
        GRIDS,
        computes=4,
    ),
    "xarray: files that are opened as one": Project(
        """
        import xarray as xr
        field, source = xr.open_mfdataset("data/*.nc", combine="nested", concat_dim="run"), range(4)
        def preprocess(step):
            return field["t"].isel(time=step + 1).values
        """,
        GRIDS,
        computes=4,
    ),
    "netCDF4: an open file": Project(
        """
        import netCDF4
        field, source = netCDF4.Dataset("data/2.nc"), range(4)
        def preprocess(step):
            return float(field["t"][step])
        """,
        GRIDS,
        computes=4,
    ),
    "spaCy: a new text": Project(SPACY, SENTENCES),
    "spaCy: a word's flag": Project(SPACY, SENTENCES, ("is_stop = True", "is_stop = False"), 4),
    "spaCy: a component with weights": Project(
        f"""
        import spacy
        spacy.util.fix_random_seed(0)
        nlp = spacy.blank("en")
        labels = nlp.add_pipe("textcat")
        labels.add_label("good"), labels.add_label("bad")
        nlp.initialize()
        {TEXTS}
        def preprocess(text):
            doc = nlp(text)
            return doc.cats, doc.text
        """,
        SENTENCES,
    ),
    "albumentations: nothing random": Project(
        """
        import albumentations as A
        class Pictures:
            def __init__(self, paths):
                self.paths, self.shrink = paths, A.Compose([A.LongestMaxSize(6), A.Resize(4, 4), A.Normalize()])
            def __len__(self):
                return len(self.paths)
            def __getitem__(self, index):
                return self.shrink(image=np.load(self.paths[index]))["image"]
        source = Pictures(sorted(glob.glob("data/*.npy")))
        """,
        "def make(number, value): np.save(f'data/{number}.npy', np.full((8, 8 + number, 3), value, np.uint8))",
    ),
    "Lightning: a hyperparameter that is not read": Project(
        f"""
        import lightning
        class Data(lightning.LightningDataModule):
            def __init__(self, width, batch_size):
                super().__init__()
                self.save_hyperparameters()
            def cut(self, text):
                return text[: self.hparams.width], self.hparams["width"], self.hparams.get("absent")
        data = Data(9, batch_size=4)
        data.trainer = lightning.Trainer(logger=False, enable_progress_bar=False)
        {TEXTS}
        preprocess = data.cut
        """,
        SENTENCES,
        ("batch_size=4", "batch_size=8"),
        0,
    ),
    "absl: a flag that is not read": Project(FLAGS, SENTENCES, ("0.1", "0.2"), 0),
    "absl: a flag that is read": Project(FLAGS, SENTENCES, ('["train"]', '["train", "--width=4"]'), 4),
    "absl: a flag's holder": Project(FLAGS, SENTENCES, ('"start", 0', '"start", 1'), 4),
    "OpenAI: a new prompt": Project(ANSWERS, SENTENCES),
    "MONAI: a dataset of volumes": Project(
        """
        from monai.data import Dataset
        from monai.transforms import Compose, EnsureChannelFirstd, LoadImaged, ToNumpyd
        steps = Compose([LoadImaged("image"), EnsureChannelFirstd("image"), ToNumpyd("image")])
        source = Dataset([{"image": path} for path in sorted(glob.glob("data/*.nii"))], steps)
        """,
        """
        import nibabel
        def make(number, value):
            nibabel.save(nibabel.Nifti1Image(np.full((2, 2, 2), value, "f4"), np.eye(4)), f"data/{number}.nii")
        """,
    ),
    "NLTK: a pattern that is compiled on first use": Project(
        f"from nltk.tokenize import RegexpTokenizer\npreprocess = RegexpTokenizer(r'\\w+').tokenize\n{TEXTS}",
        SENTENCES,
        "make(4, 9)",
        2,
    ),
    "sentence-transformers: a model that puts itself into eval mode": Project(
        f"""
        from sentence_transformers import SentenceTransformer
        preprocess = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode
        {TEXTS}
        """,
        SENTENCES,
        "make(4, 9)",
        2,
    ),
    "rasterio: a new tile, and a README": Project(TILES, RASTERS, "make(10, 9); Path('data/README').write_text('')"),
    "rasterio: a new sidecar": Project(TILES, RASTERS, f"Path('data/2.tif.aux.xml').write_text({NO_DATA!r})"),
    "rasterio: an open raster": Project(
        """
        import rasterio
        scene, source = rasterio.open("data/2.tif"), range(4)
        def preprocess(row):
            return scene.read(1, window=((row, row + 1), (0, 1)))
        """,
        RASTERS,
        computes=4,
    ),
}

"""Pipelines from many fields, on libraries of which this package knows nothing."""

from tests.projects.project import Project

TEXT_FILES = "def make(number, value): Path(f'data/{number}.%s').write_text(%s)"
CSV = """
import pandas as pd
def make(number, value):
    frame = pd.read_csv("data/table.csv") if os.path.exists("data/table.csv") else pd.DataFrame(columns=["text", "y"])
    top, rest = frame.iloc[:number], frame.iloc[number:]
    pd.concat([top, pd.DataFrame({"text": [%s], "y": [value]}), rest]).to_csv("data/table.csv", index=False)
"""

PROJECTS = {
    "chemistry: RDKit fingerprints from a table": Project(
        """
        import pandas as pd
        from rdkit import Chem
        from rdkit.Chem import Descriptors, rdFingerprintGenerator
        class Molecules:
            def __init__(self, path):
                self.table = pd.read_csv(path)
            def __len__(self):
                return len(self.table)
            def __getitem__(self, index):
                row = self.table.iloc[index]
                molecule = Chem.MolFromSmiles(row["text"])
                bits = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=64).GetFingerprintAsNumPy(molecule)
                return bits, Descriptors.MolWt(molecule), int(row["y"])
        source = Molecules("data/table.csv")
        """,
        CSV % "'C' * value + 'O'",
    ),
    "biology: Biopython aligns reads": Project(
        """
        from Bio import Align, SeqIO
        aligner = Align.PairwiseAligner(mode="local", mismatch_score=-1)
        source = sorted(glob.glob("data/*.fasta"))
        def preprocess(path):
            record = SeqIO.read(path, "fasta")
            return str(record.seq.translate()), aligner.score(record.seq, "ATGGCCGCC")
        """,
        TEXT_FILES % ("fasta", "f'>read\\nATG{\"GCC\" * value}\\n'"),
    ),
    "medicine: pydicom slices": Project(
        """
        import pydicom
        class Slices:
            def __init__(self, folder, window=(0, 8)):
                self.paths, self.window = sorted(Path(folder).glob("*.dcm")), window
            def __len__(self):
                return len(self.paths)
            def __getitem__(self, index):
                return np.clip(pydicom.dcmread(self.paths[index]).pixel_array, *self.window)
        source = Slices("data")
        """,
        """
        import pydicom
        def make(number, value):
            image = pydicom.Dataset()
            image.SOPClassUID, image.SOPInstanceUID = pydicom.uid.CTImageStorage, f"1.2.{number}"
            image.set_pixel_data(np.full((4, 4), value, np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
            image.save_as(f"data/{number}.dcm", enforce_file_format=True)
        """,
        "make(4, 7)",
    ),
    "astronomy: Astropy cuts FITS images": Project(
        """
        from astropy import units
        from astropy.io import fits
        from astropy.stats import sigma_clipped_stats
        source, exposure = sorted(Path("data").glob("*.fits")), 2 * units.minute
        def preprocess(path):
            with fits.open(path) as parts:
                image = parts[0].data.astype("f4")
            return image / exposure.to_value(units.s), float(sigma_clipped_stats(image)[1])
        """,
        """
        from astropy.io import fits
        def make(number, value):
            fits.writeto(f"data/{number}.fits", np.arange(16.0).reshape(4, 4) * value, overwrite=True)
        """,
    ),
    "maps: Shapely and pyproj project parcels": Project(
        """
        import pyproj, shapely
        from shapely.geometry import shape
        project = pyproj.Transformer.from_crs("EPSG:4326", "EPSG:3857", always_xy=True)
        region = shapely.box(0, 0, 5, 5)
        source = [json.loads(path.read_text()) for path in sorted(Path("data").glob("*.json"))]
        def preprocess(geometry):
            parcel = shape(geometry)
            return project.transform(parcel.centroid.x, parcel.centroid.y), parcel.intersection(region).area
        """,
        TEXT_FILES % ("json", "json.dumps({'type': 'Polygon', 'coordinates': [[[0, 0], [value, 0], [0, 1], [0, 0]]]})"),
    ),
    "graphs: NetworkX features of nodes": Project(
        """
        import networkx as nx
        graph = nx.karate_club_graph()
        source = [int(path.read_text()) for path in sorted(Path("data").glob("*.txt"))]
        def preprocess(node):
            return graph.degree[node], nx.clustering(graph, node), sorted(nx.ego_graph(graph, node))
        """,
        TEXT_FILES % ("txt", "str(value)"),
    ),
    "shapes: trimesh samples meshes": Project(
        """
        import trimesh
        class Meshes:
            def __init__(self, folder):
                self.folder, self.names = folder, sorted(os.listdir(folder))
            def __len__(self):
                return len(self.names)
            def __getitem__(self, index):
                mesh = trimesh.load_mesh(os.path.join(self.folder, self.names[index]))
                return np.asarray(trimesh.sample.sample_surface(mesh, 4, seed=0)[0]), float(mesh.volume)
        source = Meshes("data")
        """,
        "import trimesh\ndef make(number, value): trimesh.creation.box((1, 1, value)).export(f'data/{number}.stl')",
    ),
    "the web: Beautiful Soup cleans pages": Project(
        """
        import re
        from bs4 import BeautifulSoup
        SPACES = re.compile(r"\\s+")
        source = sorted(Path("data").glob("*.html"))
        def preprocess(path):
            page = BeautifulSoup(path.read_text(), "html.parser")
            links = [link["href"] for link in page.select("a[href]")]
            return {"text": SPACES.sub(" ", page.get_text()), "links": links}
        """,
        TEXT_FILES % ("html", "f'<p>Page  {value} <a href=\"/{value}\">next</a></p>'"),
    ),
    "documents: pypdf reads reports": Project(
        """
        from pypdf import PdfReader
        source = sorted(glob.glob("data/*.pdf"))
        def preprocess(path):
            reader = PdfReader(path)
            return str(reader.metadata.title), [page.extract_text() for page in reader.pages]
        """,
        """
        from pypdf import PdfWriter
        def make(number, value):
            writer = PdfWriter()
            writer.add_blank_page(72, 72)
            writer.add_metadata({"/Title": f"Report {value}"})
            writer.write(f"data/{number}.pdf")
        """,
    ),
    "finance: openpyxl reads ledgers": Project(
        """
        import openpyxl
        source = sorted(glob.glob("data/*.xlsx"))
        def preprocess(path):
            return list(openpyxl.load_workbook(path, read_only=True).active.iter_rows(values_only=True))
        """,
        """
        import openpyxl
        def make(number, value):
            book = openpyxl.Workbook()
            book.active.append(["sales", value])
            book.save(f"data/{number}.xlsx")
        """,
    ),
    "music: Mido turns files into notes": Project(
        """
        import mido
        class Songs:
            def __init__(self, paths, shift=-21):
                self.paths, self.shift = paths, shift
            def __len__(self):
                return len(self.paths)
            def notes(self, path):
                return [each.note + self.shift for each in mido.MidiFile(path) if each.type == "note_on"]
            def __getitem__(self, index):
                return np.array(self.notes(self.paths[index]))
        source = Songs(sorted(glob.glob("data/*.mid")))
        """,
        """
        import mido
        def make(number, value):
            track = mido.MidiTrack([mido.Message("note_on", note=60 + value)])
            mido.MidiFile(tracks=[track]).save(f"data/{number}.mid")
        """,
    ),
    "speech: SciPy makes spectrograms": Project(
        """
        from scipy import signal
        from scipy.io import wavfile
        transform = signal.ShortTimeFFT(signal.get_window("hann", 32), hop=16, fs=8000)
        source = sorted(glob.glob("data/*.wav"))
        def preprocess(path):
            return np.log1p(transform.spectrogram(wavfile.read(path)[1])).astype("f4")
        """,
        """
        from scipy.io import wavfile
        def make(number, value): wavfile.write(f"data/{number}.wav", 8000, np.sin(np.arange(99.0) * value).astype("f4"))
        """,
        computes=2,  # The first item makes the transform's tables.
    ),
    "prompts: Jinja fills a template": Project(
        """
        import jinja2, pandas as pd
        templates = {"ask": "Rate {{ text | upper }} from 1 to {{ y }}."}
        environment = jinja2.Environment(loader=jinja2.DictLoader(templates))
        source = pd.read_csv("data/table.csv").to_dict("records")
        def preprocess(row):
            return environment.get_template("ask").render(**row)
        """,
        CSV % "f'film {value}'",
        computes=2,  # The first item compiles the template.
    ),
    "code: Pygments makes tokens": Project(
        """
        from pygments.lexers import PythonLexer
        lexer, source = PythonLexer(), sorted(Path("data").glob("*.src"))
        def preprocess(path):
            return [(str(kind), text) for kind, text in lexer.get_tokens(path.read_text())]
        """,
        TEXT_FILES % ("src", "f'def f(): return {value}'"),
    ),
    "microscopy: scikit-image measures cells": Project(
        """
        import pandas as pd
        from skimage import filters, io as images, measure
        class Plates:
            def __init__(self, table):
                self.table = table
            def __len__(self):
                return self.table.shape[0]
            def __getitem__(self, index):
                image = filters.gaussian(images.imread(self.table.loc[index, "path"]), 1)
                cells = measure.label(image > filters.threshold_otsu(image))
                areas = [cell.area for cell in measure.regionprops(cells)]
                return areas, self.table.loc[index, "plate"]
        paths = sorted(glob.glob("data/*.png"))
        source = Plates(pd.DataFrame({"path": paths, "plate": [Path(path).stem for path in paths]}))
        """,
        """
        from PIL import Image
        def make(number, value):
            Image.fromarray(np.pad(np.full((value, value), 255, np.uint8), 4)).save(f"data/{number}.png")
        """,
        "make(15, 6)",
    ),
}

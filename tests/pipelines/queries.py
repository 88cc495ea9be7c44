"""Tables and queries: DuckDB, Polars, pandas and pyarrow."""

from tests.pipelines.harness import Case

CASES = {
    "a DuckDB view that is defined at the top": Case(
        """
        import duckdb
        duckdb.sql("create view clean as select n from 'data/*.parquet' where n > 0")
        def source():
            tick()
            yield from duckdb.sql("select n from clean order by n").fetchall()
        """,
        ("n > 0", "n > 1"),
        "for n in range(4): parquet(f'data/{n}.parquet', n)",
        warns="native",
    ),
    "a DuckDB query over a global frame": Case(
        """
        import duckdb, pandas as pd
        ratings = pd.read_csv("ratings.csv")
        def source():
            tick()
            yield from duckdb.sql("select who, avg(stars) from ratings group by who order by who").fetchall()
        """,
        r"text('ratings.csv', 'who,stars\n1,5\n2,1\n')",
        r"text('ratings.csv', 'who,stars\n1,3\n2,4\n')",
        computes=1,
    ),
    "a pandas query with a global threshold": Case(
        """
        import pandas as pd
        LEAST = 1
        source = sorted(glob.glob("data/*.parquet"))
        def preprocess(path):
            tick()
            return pd.read_parquet(path).query("n >= @LEAST").n.tolist()
        """,
        ("LEAST = 1", "LEAST = 2"),
        "for n in range(4): parquet(f'data/{n}.parquet', n)",
        computes=4,
    ),
    "a sample from Polars' global generator": Case(
        """
        import polars as pl
        pl.set_random_seed(1)
        def source():
            tick()
            yield from pl.read_csv("rows.csv").sample(5)["n"]
        """,
        ("seed(1)", "seed(2)"),
        r"text('rows.csv', 'n\n' + '\n'.join(map(str, range(100))))",
        warns="random",
    ),
    "a partitioned table gains a day": Case(
        """
        import pandas as pd
        def source():
            yield from pd.read_parquet("events").astype({"day": int}).to_dict("records")
        def preprocess(row):
            tick()
            return row["day"] + row["n"]
        """,
        "parquet('events/day=4/part.parquet', 4)",
        "for n in range(4): parquet(f'events/day={n}/part.parquet', n)",
        computes=1,
    ),
    "sizes come from fsspec": Case(
        """
        import fsspec
        def source():
            for entry in fsspec.filesystem("file").ls("data", detail=True):
                tick(); yield entry["size"]
        """,
        "text('data/0.txt', 'longer')",
        "texts('data/{}.txt', 1)",
    ),
    "empty files are left out by their size in pyarrow": Case(
        """
        from pyarrow import fs
        def source():
            found = fs.LocalFileSystem().get_file_info(fs.FileSelector("data"))
            tick(); yield sorted(info.base_name for info in found if info.size)
        """,
        "text('data/0.txt', '')",
        "texts('data/{}.txt')",
    ),
    "a query in a file names a global frame": Case(
        """
        import duckdb, pandas as pd
        prices = pd.DataFrame({"n": [1, 2]})
        def source():
            tick(); yield duckdb.sql(Path("query.sql").read_text()).fetchall()
        """,
        ("[1, 2]", "[1, 5]"),
        "text('query.sql', 'select sum(n) from prices')",
    ),
    "a filter in a config names a global": Case(
        """
        import pandas as pd
        LIMIT = 1
        config = {"filters": ["n > @LIMIT"]}
        def source():
            frame = pd.DataFrame({"n": [1, 2, 3]})
            for condition in config["filters"]: frame = frame.query(condition)
            tick(); yield frame.n.tolist()
        """,
        ("LIMIT = 1", "LIMIT = 2"),
    ),
    "a Python function is registered with DuckDB": Case(
        """
        import duckdb
        def scale(n: int) -> int: return n * 2
        duckdb.create_function("scale", scale)
        def source(): tick(); yield duckdb.sql("select scale(3)").fetchall()
        """,
        ("n * 2", "n * 5"),
        warns="native",
    ),
    "a variable is set in DuckDB's default connection": Case(
        """
        import duckdb
        duckdb.sql("set variable cutoff = 2")
        def source(): tick(); yield duckdb.sql("from range(5) where range < getvariable('cutoff')").fetchall()
        """,
        ("cutoff = 2", "cutoff = 3"),
        warns="native",
    ),
    "a temporary table in DuckDB's default connection": Case(
        """
        import duckdb
        duckdb.sql("create temp table rows as from 'a.parquet'")
        def source(): tick(); yield duckdb.sql("select n from rows").fetchall()
        """,
        "parquet('a.parquet', 2)",
        "parquet('a.parquet', 1)",
        warns="native",
    ),
    "a frame is registered with DuckDB under another name": Case(
        """
        import duckdb, pandas as pd
        duckdb.register("train", pd.read_csv("a.csv"))
        def source(): tick(); yield duckdb.sql("select n from train").fetchall()
        """,
        "text('a.csv', 'n\\n2')",
        "text('a.csv', 'n\\n1')",
        warns="native",
    ),
    "a Polars expression maps a function of a module": Case(
        """
        import polars as pl
        from cleaners import clean
        column = pl.col("t").map_elements(clean, return_dtype=pl.String)
        source = ["Ab"]
        def preprocess(text): tick(); return pl.DataFrame({"t": [text]}).select(column).item()
        """,
        ("text.lower()", "text.upper()"),
        computes=1,
        modules={"cleaners.py": "def clean(text): return text.lower()\n"},
    ),
    "a lazy frame holds a function of another module": Case(
        """
        import polars as pl, helpers
        plan = pl.scan_parquet("a.parquet").map_batches(helpers.scale)
        def source():
            tick(); yield plan.collect()["n"].to_list()
        """,
        ("frame * 2", "frame * 3"),
        "parquet('a.parquet', 1)",
        computes=1,
        modules={"helpers.py": "def scale(frame): return frame * 2"},
    ),
    "a partition joins an Arrow dataset that was opened earlier": Case(
        """
        import pyarrow.dataset as ds
        table = ds.dataset("events", partitioning="hive")
        def source():
            for batch in table.to_batches(filter=ds.field("day") > 0): tick(); yield batch.to_pydict()
        """,
        "parquet('events/day=2/0.parquet', 2)",
        "parquet('events/day=1/0.parquet', 1)",
        computes=2,
    ),
    "a query reads a frame by its variable's name": Case(
        """
        import duckdb, pandas as pd
        labels = pd.read_csv("labels.csv")
        QUERY = Path("query.sql")
        def source():
            tick(); yield duckdb.sql(QUERY.read_text()).fetchall()
        """,
        "text('labels.csv', 'n\\n2\\n')",
        "text('labels.csv', 'n\\n1\\n'); text('query.sql', 'select n from labels')",
        computes=1,
    ),
    "a pandas accessor of another module is edited": Case(
        """
        import pandas as pd
        import accessors
        def source():
            tick(); yield pd.Series([" A "]).tidy.text().tolist()
        """,
        ("str.strip()", "str.strip().str.lower()"),
        computes=1,
        modules={
            "accessors.py": """
            import pandas as pd
            @pd.api.extensions.register_series_accessor("tidy")
            class Tidy:
                def __init__(self, series): self.series = series
                def text(self): return self.series.str.strip()
            """
        },
    ),
    "groups are made by another column": Case(
        """
        import pandas as pd
        frame = pd.DataFrame({"user": [1, 1, 2], "day": [1, 2, 2], "n": [3, 4, 5]})
        source = frame.groupby("user")
        def preprocess(pair): tick(); return pair[1]["n"].tolist()
        """,
        ('groupby("user")', 'groupby("day")'),
        computes=2,
    ),
}

"""Models, fitted objects and compiled functions."""

from tests.pipelines.harness import Case

CASES = {
    "JAX switched to double precision": Case(
        """
        import jax, jax.numpy as jnp
        jax.config.update("jax_enable_x64", False)
        source = range(4)
        def preprocess(n):
            tick()
            return float(jnp.sqrt(n + 0.1))
        """,
        ('x64", False', 'x64", True'),
        computes=4,
    ),
    "noise from TensorFlow's global generator": Case(
        """
        import tensorflow as tf
        tf.random.set_seed(1)
        source = range(4)
        def preprocess(n):
            tick()
            return n + float(tf.random.normal([]))
        """,
        ("set_seed(1)", "set_seed(2)"),
        warns="random",
    ),
    "a model that the source builds and loads": Case(
        """
        import torch
        def source():
            tick()
            model = torch.nn.Linear(1, 1, bias=False)
            model.load_state_dict(torch.load("model.pt"))
            for n in range(4):
                yield model(torch.tensor([float(n)])).item()
        """,
        "import torch; torch.save({'weight': torch.full((1, 1), 3.0)}, 'model.pt')",
        "import torch; torch.save({'weight': torch.full((1, 1), 2.0)}, 'model.pt')",
        computes=1,
        warns="random",
    ),
    "features from an unshuffled DataLoader": Case(
        """
        import torch
        def source():
            tick()
            for batch in torch.utils.data.DataLoader(torch.from_numpy(np.load("x.npy")), batch_size=2):
                yield from (batch * 2).tolist()
        """,
        "array('x.npy', 7)",
        "array('x.npy', 1)",
        computes=1,
    ),
    "a refitted scaler from joblib": Case(
        """
        import joblib
        scaler = joblib.load("scaler.joblib")
        source = sorted(glob.glob("data/*.npy"))
        def preprocess(path):
            tick()
            return scaler.transform(np.load(path)[:, None]).tolist()
        """,
        """
        import joblib, sklearn.preprocessing as p
        joblib.dump(p.StandardScaler().fit([[0], [8]]), 'scaler.joblib')
        """,
        """
        import joblib, sklearn.preprocessing as p
        joblib.dump(p.StandardScaler().fit([[0], [2]]), 'scaler.joblib')
        for n in range(4): array(f'data/{n}.npy', n)
        """,
        computes=4,
    ),
    "a scripted torch function": Case(
        """
        import torch
        @torch.jit.script
        def compress(x: torch.Tensor) -> torch.Tensor:
            return torch.log(x + 1.0)
        source = range(4)
        def preprocess(n):
            tick()
            return compress(torch.tensor(float(n))).item()
        """,
        ("x + 1.0", "x + 2.0"),
        computes=4,
    ),
    "a class of a model that joblib loads in the pass": Case(
        """
        import joblib
        def source():
            model = joblib.load("model.pkl")
            tick(); yield model.transform(3)
        """,
        ("x * 2", "x * 5"),
        "sys.path.insert(0, '.'); import joblib, scalers; joblib.dump(scalers.Scale(), 'model.pkl')",
        modules={"scalers.py": "class Scale:\n    def transform(self, x): return x * 2\n"},
    ),
    "a class of the script in a model that torch loads in the pass": Case(
        """
        import torch
        class Net(torch.nn.Module):
            def forward(self, x): return x * 2
        if not os.path.exists("net.pt"): torch.save(Net(), "net.pt")
        def source():
            net = torch.load("net.pt", weights_only=False)
            tick(); yield net(torch.ones(1)).item()
        """,
        ("x * 2", "x * 5"),
    ),
    "a scaler is fitted on a table that changes": Case(
        """
        import pandas as pd
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer, StandardScaler
        model = make_pipeline(FunctionTransformer(np.log1p), StandardScaler()).fit(pd.read_csv("train.csv").to_numpy())
        source = [1.0, 2.0]
        def preprocess(x): tick(); return model.transform([[x]]).tolist()
        """,
        "text('train.csv', 'n\\n1\\n9\\n')",
        "text('train.csv', 'n\\n1\\n5\\n')",
        computes=2,
    ),
    "the analyzer of a pickled vectorizer is edited": Case(
        """
        import joblib
        def source():
            vectorizer = joblib.load("vectorizer.joblib")
            tick(); yield vectorizer.transform(["A a b"]).toarray().tolist()
        """,
        ("text.split()", "text.lower().split()"),
        """
        import joblib
        from sklearn.feature_extraction.text import CountVectorizer
        sys.path.insert(0, os.getcwd())
        import words
        joblib.dump(CountVectorizer(analyzer=words.split).fit(["a b"]), "vectorizer.joblib")
        """,
        computes=1,
        modules={"words.py": "def split(text): return text.split()"},
    ),
    "a hook takes features from another layer": Case(
        """
        import torch
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Tanh(), torch.nn.Linear(2, 2)).eval()
        LAYER = 0
        def source():
            found = []
            handle = net[LAYER].register_forward_hook(lambda module, args, out: found.append(out))
            with torch.inference_mode(): net(torch.ones(1))
            handle.remove()
            tick(); yield found[0].tolist()
        """,
        ("LAYER = 0", "LAYER = 1"),
        computes=1,
    ),
    "a traced model is exported again": Case(
        """
        import torch, warnings
        warnings.simplefilter("ignore", FutureWarning)
        net = torch.jit.load("net.pt")
        source = [-1.0, 2.0]
        def preprocess(x): tick(); return net(torch.tensor([x])).tolist()
        """,
        "import torch; torch.jit.trace(torch.nn.Tanh(), torch.ones(1)).save('net.pt')",
        "import torch; torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save('net.pt')",
        computes=2,
    ),
    "the collate function of a loader is edited": Case(
        """
        import torch, helpers
        loader = torch.utils.data.DataLoader([[1], [2, 3]], batch_size=2, collate_fn=functools.partial(helpers.pad, width=3))
        def source():
            for batch in loader: tick(); yield batch
        """,
        ("[0] *", "[-100] *"),
        computes=1,
        modules={"helpers.py": "def pad(rows, width): return [row + [0] * (width - len(row)) for row in rows]"},
    ),
    "the encoder of a teacher gets new weights": Case(
        """
        import torch, transformers
        teacher = transformers.AutoModel.from_pretrained("teacher").eval()
        source = [[1, 2]]
        @torch.no_grad()
        def preprocess(ids): tick(); return teacher(torch.tensor([ids])).last_hidden_state.tolist()
        """,
        "import torch, transformers as t; torch.manual_seed(1); t.BertModel(t.BertConfig.from_pretrained('teacher')).save_pretrained('teacher')",
        "import torch, transformers as t; torch.manual_seed(0); t.BertModel(t.BertConfig(vocab_size=4, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)).save_pretrained('teacher')",
        computes=1,
    ),
    "a registered overload is edited": Case(
        """
        import base, plugin
        source = [1, "a"]
        def preprocess(value): tick(); return base.encode(value)
        """,
        ("value.upper()", "value * 2"),
        computes=2,
        modules={
            "base.py": "import functools\n@functools.singledispatch\ndef encode(value): return value",
            "plugin.py": "import base\n@base.encode.register\ndef _(value: str): return value.upper()",
        },
    ),
    "a vectorized function of another module is edited": Case(
        """
        import helpers
        bucket = np.frompyfunc(helpers.bucket, 1, 1)
        source = [[1, 25]]
        def preprocess(ages): tick(); return bucket(np.array(ages)).tolist()
        """,
        ("// 10", "// 5"),
        computes=1,
        modules={"helpers.py": "def bucket(age): return age // 10"},
    ),
    "an optimizer beside the function that cuts windows is edited": Case(
        """
        import torch, project
        tokens = np.memmap("tokens.bin", np.uint16, "r")
        source = range(2)
        def preprocess(n): tick(); return project.window(tokens, n).tolist()
        """,
        ("lr=0.1", "lr=0.2"),
        "np.arange(8, dtype=np.uint16).tofile('tokens.bin')",
        computes=0,
        modules={
            "project.py": """
            import torch
            def window(tokens, n): return torch.from_numpy(tokens[n * 4 : n * 4 + 4].astype("int64"))
            def optimizer(model): return torch.optim.SGD(model.parameters(), lr=0.1)
            """
        },
    ),
}

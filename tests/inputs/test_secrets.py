"""No string of the pipeline's is stored unless it is yielded, or names something that was read."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapshot import SnapshotDataset
from snapshot.cli.main import main
from snapshot.inputs.checking import masks
from tests.support import REPOSITORY, write

SECRETS = [
    "madeUp/Hidden/0123456789",
    "Hidden.key",
    "data/Hidden.pem",
    "data/Hidden_",
    "no/Hid*den.txt",
    "Hidden/**/a.b",
]


def leaks(root, text=b"Hid"):
    return [path for path in root.rglob("*") if path.is_file() and text in path.read_bytes()]


@pytest.mark.parametrize("is_guessing", [False, True])
@pytest.mark.parametrize("place", ["value", "item", "upstream", "command", "worker"])
def test_a_string_that_may_be_a_path(root, request, is_guessing, place):
    if is_guessing:
        request.getfixturevalue("without_extension")
    write({"data/a.txt": ""})

    def work(item):
        command = f"KEY={item} true {item}" if place == "command" else "true"
        return subprocess.call(command, shell=True) + len(SECRETS)

    options = {"preprocess": work, "trust": ["subprocess"], "workers": int(place == "worker")}
    dataset = SnapshotDataset([1] if place == "value" else SECRETS, root, **options)
    dataset = SnapshotDataset(dataset, root, preprocess=abs) if place == "upstream" else dataset
    assert set(dataset) == {len(SECRETS)} and dataset.complete
    assert not leaks(root)


@pytest.mark.parametrize(
    ("name", "made"),
    [("labels.csv", "labels.csv"), ("masks/a.png", "masks/a.png"), ("parts/*.h5", "parts/1.h5"), ("x/a_", "x/a_1")],
)
def test_a_guessed_path_is_still_checked(root, without_extension, name, made):
    scope = {}
    exec(f"def source(): yield len({name!r})", scope)
    dataset = SnapshotDataset(scope["source"], root).materialize()
    write({made[:-1] + "-": ""} if name != "x/a_" else {"x/b_1": ""})
    assert dataset.complete
    write({made: ""})
    assert dataset.explain().reasons == (f"{made} is new",)


NAMES = st.lists(st.text("abé.", min_size=1, max_size=3).filter(lambda name: name.strip(".")), min_size=1, max_size=3)


@given(NAMES, NAMES, st.data())
def test_a_mask_finds_what_its_pattern_would(tmp_path_factory, names, others, data):
    folder = tmp_path_factory.mktemp("masks")
    spellings = [
        st.sampled_from([name, f"{name[0]}*", f"*{name[-1]}", "?" * len(name), f"**/{name}"]) for name in names
    ]
    masked = [
        masks.masked(f"{folder}/{text}", True) for text in ("/".join(map(data.draw, spellings)), "/".join(others))
    ]
    folder.joinpath(*names).mkdir(parents=True)
    found, missing = (masks.Matcher().matches(*each) for each in masked)
    assert "/".join(names) in found
    assert bool(missing) == folder.joinpath(*others).exists()


def test_the_keys_of_a_dict_are_named_in_a_reason_and_not_stored(root):
    users = {"Hidden_token": 1, "other": 2}
    dataset = SnapshotDataset(lambda: [sum(users.values())], root).materialize()
    users["Hidden_token"] = 3
    assert dataset.explain().reasons[0].startswith("users['Hidden_token'] changed from 1 to 3")
    assert not leaks(root)


def test_what_an_older_release_guessed_is_not_shown_and_can_be_removed(tmp_path, capsys):
    root = shutil.copytree(REPOSITORY / "tests/inputs/with_a_guess", tmp_path / "old")
    assert leaks(root)
    main(["show", str(root), "--json"])
    shown = capsys.readouterr().out
    assert "Hidden" not in shown and "notes.txt" in [item["path"] for item in json.loads(shown)["inputs"]]
    (old,) = root.glob("guess/*/2*")
    new = SnapshotDataset([1, 2], root, name="guess", preprocess=abs).materialize()
    main(["diff", str(old), new.path])
    assert "Hidden" not in capsys.readouterr().out
    main(["rm", str(old)])
    assert not leaks(Path(root)) and new.complete

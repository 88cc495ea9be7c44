"""`adopt` and `pending`."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import snapshot
from snapshot import SnapshotDataset
from snapshot._process import learned
from snapshot.cli.main import main
from snapshot.errors import StateError, UsageError
from tests.support import REPOSITORY, install, run, shards, write

WORDS = [f"word {number}" for number in range(40)]
logger = logging.getLogger("quiet")


def first(log):
    def ask(word):
        log.add(word)
        return word.upper()

    return ask


def with_a_log_line(log):
    def ask(word):
        log.add(word)
        logger.debug("asking %s", word)
        return word.upper()

    return ask


def with_another_result(log):
    def ask(word):
        log.add(word)
        return word.upper() if word < "word 3" else word

    return ask


def adopted(dataset, **options):
    return dataset.adopt(dataset.explain().token, **options)


def test_it_checks_a_few_items_and_copies_no_shard(root, log, caplog):
    old = SnapshotDataset(WORDS, root, preprocess=first(log))
    assert (old.pending(), old.explain().token, log.take()) == (40, None, [])
    state = (batches := old.materialize().iterate(shuffle=True)).state_dict()
    files, new = shards(root), SnapshotDataset(WORDS, root, preprocess=with_a_log_line(log))
    assert (old.pending(), old.explain().token, new.pending(), len(log.take())) == (0, None, 40, 40)
    token = new.explain().token
    assert token in str(new.explain())
    assert new.adopt(token) is new and new.complete and shards(root) == files
    checked = log.take()
    assert len(checked) == 8 and {WORDS[0], WORDS[-1]} <= set(checked)
    resumed = new.adopt(token).iterate(shuffle=True)
    resumed.load_state_dict(state)
    assert list(resumed) == list(batches) and log.take() == []


def test_changed_items_and_files_are_still_computed(root, log):
    def reading(ask):
        return lambda path: ask(Path(path).read_text())

    write({f"{number}.txt": str(number) for number in range(5)})
    paths = [f"{number}.txt" for number in range(5)]
    SnapshotDataset(paths[:4], root, preprocess=reading(first(log))).materialize()
    write({"0.txt": "edited"})
    new = adopted(SnapshotDataset(paths, root, preprocess=reading(with_a_log_line(log))), check=2)
    assert (log.take()[4:], new.pending()) == (["1", "3"], 2)
    assert (list(new), log.take()) == (["EDITED", "1", "2", "3", "4"], ["edited", "4"])


def test_a_difference_shows_the_item_and_records_nothing(root, log):
    SnapshotDataset(WORDS, root, preprocess=first(log)).materialize()
    files, new = (
        [path for path in root.rglob("*") if path.is_file()],
        SnapshotDataset(WORDS, root, preprocess=with_another_result(log)),
    )
    with pytest.raises(UsageError, match=r"item \d+ \('word \d+'\), element 0: stored 'WORD \d+', computed 'word"):
        adopted(new)
    assert [path for path in root.rglob("*") if path.is_file()] == files and new.pending() == 40


def test_a_token_covers_no_later_edit(root, log):
    SnapshotDataset(WORDS, root, preprocess=first(log)).materialize()
    token = SnapshotDataset(WORDS, root, preprocess=with_a_log_line(log)).explain().token
    longer = SnapshotDataset([*WORDS, "more"], root, preprocess=with_a_log_line(log))
    assert longer.adopt(token).pending() == longer.adopt(token).pending() == 1
    later = SnapshotDataset(WORDS, root, preprocess=with_another_result(log))
    with pytest.raises(UsageError, match="no later one"):
        later.adopt(token)
    assert later.pending() == 40 and later.explain().token not in (None, token)


def test_unfinished_work_and_its_state_are_kept(root, log):
    batches = SnapshotDataset(WORDS, root, preprocess=first(log)).iterate()
    taken, state = [next(batches) for _ in range(10)], batches.state_dict()
    batches.close()
    new = SnapshotDataset(WORDS, root, preprocess=with_a_log_line(log))
    with pytest.raises(StateError, match="another pipeline"):
        new.iterate().load_state_dict(state)
    assert adopted(new).pending() == 30
    log.take()
    resumed = new.iterate()
    resumed.load_state_dict(state)
    assert taken + list(resumed) == [word.upper() for word in WORDS] and log.take() == WORDS[10:]


def test_the_message_of_a_recompute_gives_the_count_and_the_call(root, log, caplog):
    SnapshotDataset(WORDS, root, preprocess=first(log)).materialize()
    new = SnapshotDataset(WORDS[:30], root, preprocess=with_a_log_line(log))
    token = new.explain().token
    with caplog.at_level(logging.INFO, "snapshot"):
        new.materialize()
        SnapshotDataset(WORDS, root, preprocess=with_a_log_line(log)).materialize()
    assert "stored 30 of" in caplog.messages[0] and f'.adopt("{token}")' in caplog.messages[0]
    assert "adopt" not in caplog.messages[2]


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_items_are_computed_in_their_own_batches(root, noise):
    def embedding(extra):
        return lambda numbers: [np.float64([number + 1e-9 * sum(numbers) + extra, 1]) for number in numbers]

    def dataset(numbers, *names):
        embed = embedding(noise if names else 0)
        return SnapshotDataset(
            numbers, root, preprocess=(lambda some: embed(some)) if names else embed, preprocess_batch=4, name="e"
        )

    dataset(list(range(1, 11))).materialize()
    scattered = [50, 1, 2, 3, 60, 4, 5, 6, 7, 70, 8, 9, 10]
    assert dataset(scattered).materialize().spot_check(99) == []
    if noise:
        with pytest.raises(UsageError, match="1 of 2 numbers differ, by up to 1e-06"):
            adopted(dataset(scattered, "new"))
    else:
        assert adopted(dataset(scattered, "new"), check=99).complete


def test_a_bare_generator(root, log):
    def texts(ask):
        return SnapshotDataset(lambda: (ask(word) for word in Path("words.txt").read_text().split(",")), root)

    write({"words.txt": ",".join(WORDS)})
    assert texts(first(log)).pending() is None
    texts(first(log)).materialize()
    with pytest.raises(UsageError, match="element 3: stored 'WORD 3', computed 'word 3'"):
        adopted(texts(with_another_result(log)))
    log.take()
    assert adopted(texts(with_a_log_line(log)), check=3).pending() == 0 and log.take() == WORDS[:3]
    write({"words.txt": "other"})
    assert texts(with_a_log_line(log)).explain().token is None and list(texts(with_a_log_line(log))) == ["OTHER"]


def test_a_generator_over_other_items_has_nothing_to_adopt(root, log):
    def texts(words):
        return SnapshotDataset(lambda: map(first(log), words), root)

    texts(WORDS).materialize()
    assert texts([*WORDS, "more"]).explain().token is None


def test_a_source_with_a_state_goes_on(root, log):
    class Counter:
        def __init__(self, ask):
            self.ask, self.position = ask, 0

        def __iter__(self):
            while self.position < len(WORDS):
                self.position += 1
                yield self.ask(WORDS[self.position - 1])

        def state_dict(self):
            return {"position": self.position}

        def load_state_dict(self, state):
            self.position = state["position"]

    elements = iter(SnapshotDataset(Counter(first(log)), root, trust="state"))
    assert [next(elements) for _ in range(20)]
    elements.close()
    new = adopted(SnapshotDataset(Counter(with_a_log_line(log)), root, trust="state"))
    log.take()
    assert list(new) == [word.upper() for word in WORDS] and log.take() == WORDS[20:]


@pytest.mark.parametrize("line", ["self.words[index]", "index"])
def test_a_dataset_class(root, log, line):
    def dataset(words, line):
        scope = {"logger": logger, "log": log, "__name__": __name__}
        body = f"logger.debug({line}); log.add(''); return self.words[index].upper()"
        exec(f"class Words:\n def __len__(self): return len(self.words)\n def __getitem__(self, index): {body}", scope)
        (source := scope["Words"]()).words = words
        return SnapshotDataset(source, root)

    dataset(WORDS, "''").materialize()
    assert adopted(dataset(WORDS, line)).complete and len(log.take()) == 48
    assert dataset(["new", *WORDS], line).pending() == (41 if line == "index" else 1)


def test_the_check_leaves_state_that_items_carry_alone(root, log):
    def dataset(words, ask):
        learned.earlier_keys.clear()
        seen = set()

        def once(word):
            if word not in seen:
                seen.add(word)
                yield ask(word)

        return SnapshotDataset(words, root, preprocess=once, trust="state")

    dataset(["a", "b", "a", "c"], first(log)).materialize()
    assert list(adopted(dataset(["a", "b", "a", "c", "d"], with_a_log_line(log)))) == ["A", "B", "C", "D"]


PROGRAM = """
    import json, sys
    sys.path.insert(0, "site")
    import host, snapshot
    host.STEPS["step"] = lambda word: word + %r
    def ask(word):
        print(word, file=open("calls.log", "a"))
        return host.run(word)
    open("calls.log", "w").close()
    dataset = snapshot.SnapshotDataset([str(n) for n in range(20)], "cache", preprocess=ask)
    token = dataset.explain().token
    try:
        elements = list(dataset.adopt(sys.argv[1], check=2) if sys.argv[1:] else dataset) if %r else None
    except snapshot.errors.UsageError:
        elements = "refused"
    print(json.dumps([token, len(open("calls.log").readlines()), elements and elements[-1]]))
"""


def test_an_upgrade_is_adopted_for_later_processes_until_the_next_edit(tmp_path):
    install("helper", "def same(x): return x")
    install("host", "import helper\nSTEPS = {}\ndef run(x): return helper.same(STEPS['step'](x))")
    assert run(tmp_path, PROGRAM % ("!", True)) == [None, 20, "19!"]
    install("helper", "def same(x): return (x)  # Mended.", version="1.1")
    token = run(tmp_path, PROGRAM % ("!", False))[0]
    assert run(tmp_path, PROGRAM % ("!", True), token) == [token, 2, "19!"]
    assert main(["gc", "--keep-last=1", "cache"]) == 0
    assert run(tmp_path, PROGRAM % ("!", True), token) == [None, 0, "19!"]
    assert run(tmp_path, PROGRAM % ("?", True), token)[1:] == [0, "d"]
    install("helper", "def same(x): return x * 2", version="2.0")
    assert run(tmp_path, PROGRAM % ("!", True))[1:] == [20, "19!19!"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_snapshot_of_an_earlier_release(tmp_path, log, version):
    from tests.frozen import contents

    root = shutil.copytree(REPOSITORY / "tests/frozen" / version / "cache", tmp_path / "cache")
    new = SnapshotDataset(range(30), root, name="mixed", preprocess=lambda number: contents.element(number))
    files = shards(root)
    assert adopted(new).complete and shards(root) == files
    assert repr(list(new)) == repr(list(snapshot.load(REPOSITORY / "tests/frozen" / version / "cache", name="mixed")))


def test_what_cannot_be_asked_is_refused(root, log):
    done = SnapshotDataset(WORDS, root, preprocess=first(log)).materialize()
    for dataset, token in ((done, None), (done, "12345678"), (snapshot.load(done.path), "12345678")):
        with pytest.raises(UsageError):
            dataset.adopt(token)
    with pytest.raises(UsageError, match="use up the source"):
        SnapshotDataset(iter(WORDS), root, preprocess=first(log)).pending()
    assert snapshot.load(done.path).pending() == 0
    assert SnapshotDataset(WORDS, root, preprocess=first(log), mode="write").select([0]).pending() == 40


def test_a_mended_table_is_not_adopted_but_a_few_settings_are(root):
    def dataset(table, settings):
        return SnapshotDataset(range(30), root, preprocess=lambda number: table[number] + 0 * len(str(settings)))

    dataset(list(range(30)), ["quiet"]).materialize()
    assert dataset([*range(29), 0], ["quiet"]).explain().token is None
    assert adopted(dataset(list(range(30)), ["loud"])).pending() == 0


def test_a_token_for_an_empty_cache_computes_nothing_and_names_the_cache(root, log):
    with pytest.raises(UsageError, match=rf"fits nothing in {root}.*another cache"):
        SnapshotDataset([1], root, preprocess=log.add).adopt("9f3c1a70")
    assert not log.entries()


def test_an_adopted_edit_is_no_longer_a_reason(root, log):
    def words():
        return Path("words.txt").read_text().split()

    write({"words.txt": "a b"})
    SnapshotDataset(words, root, preprocess=first(log)).materialize()
    write({"words.txt": "a b c"})
    new = SnapshotDataset(words, root, preprocess=with_a_log_line(log))
    assert len(new.explain().reasons) > 1
    assert adopted(new).explain().reasons == ("words.txt changed",) and new.pending() == 1

"""A stateful object is restored as strictly as its own `load_state_dict` would, and no more so."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from snapshot import Saver, read_checkpoint, write_checkpoint
from snapshot.errors import CheckpointError, CorruptError, UnsupportedValueError
from tests.support import assert_same, flip


@pytest.fixture(autouse=True, params=["held", "read twice"])
def way_of_filling(request, monkeypatch):
    if request.param == "read twice":
        monkeypatch.setattr("snapshot.checkpoint.restoring.reads.HELD_BYTES", 0)


def blocks(count):
    return nn.Sequential(*[nn.Linear(2, 2) for _ in range(count)])


def saved(**state):
    (saver := Saver("run")).save(state)
    return saver


def weights(model):
    return dict(copy.deepcopy(model.state_dict()))


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(3, 2)).square().sum().backward()
    optimizer.step()


def test_saved_weights_that_the_target_has_no_place_for_are_refused():
    saver, before = saved(model=(larger := blocks(4)), other=np.ones(2)), weights(smaller := blocks(2))
    with pytest.raises(CheckpointError, match=r"model/2.weight: not in the target"):
        saver.restore({"model": smaller})
    assert_same(weights(smaller), before)
    saver.restore({"model": smaller}, optional=["model/2", "model/3"])
    assert_same(weights(smaller), weights(larger[:2]))


@pytest.mark.parametrize(
    "make",
    [
        lambda count: list(blocks(count)),
        lambda count: {f"layer{n}": {"w": np.ones(2)} for n in range(count)},
        lambda count: [torch.ones(2, requires_grad=True) for _ in range(count)],
    ],
)
def test_so_are_layers_in_plain_containers(make):
    with pytest.raises(CheckpointError, match="not in the target"):
        saved(model=make(4)).restore({"model": make(2)})


def test_optional_cannot_make_it_load_nothing():
    with pytest.raises(CheckpointError, match="nothing would be loaded"):
        saved(model=blocks(1)).restore({"model": nn.Linear(2, 2)}, optional=["model"])


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: nn.ModuleDict({"_orig_mod": model}),
        lambda model: nn.Sequential(*[nn.ModuleDict({"_orig_mod": block}) for block in model]),
        nn.DataParallel,
    ],
    ids=["compiled", "compiled by block", "parallel"],
)
def test_the_names_that_wrappers_add_do_not_matter(side, wrap):
    models = [blocks(2), blocks(2)]
    wrapped = [wrap(model) if number == side else model for number, model in enumerate(models)]
    saved(model=wrapped[0]).restore({"model": wrapped[1]})
    assert_same(weights(models[1]), weights(models[0]))


def test_buffers_that_change_their_shape():
    from torch.ao import quantization

    def build():
        model = blocks(1)
        model.qconfig = quantization.get_default_qat_qconfig("x86")
        return quantization.prepare_qat(model.train())

    with warnings.catch_warnings(action="ignore"):
        trained, fresh = build(), build()
        trained(torch.randn(3, 2))
    saved(model=trained).restore({"model": fresh})
    assert_same(weights(fresh), weights(trained))


def test_a_module_that_refuses_by_its_own_code_stays_as_it_was():
    target = nn.ModuleList([nn.Linear(2, 2), nn.BatchNorm1d(3)])
    before = weights(target)
    with pytest.raises(CheckpointError, match=r"(?s)nothing was loaded.*1.weight: the target has shape.*size mismatch"):
        saved(model=nn.ModuleList([nn.Linear(2, 2), nn.BatchNorm1d(4)])).restore({"model": target})
    assert_same(weights(target), before)


def test_a_module_that_takes_a_part_of_its_weights():
    class Lenient(nn.Sequential):
        def load_state_dict(self, state):
            return super().load_state_dict(state, strict=False)

    source, target = blocks(1), Lenient(*blocks(2))
    saved(model=source).restore({"model": target})
    assert_same(weights(target[0]), weights(source[0]))


def test_lazy_and_meta_modules():
    saver = saved(model=(source := nn.Linear(2, 3)))
    assert_same(weights(saver.restore({"model": nn.LazyLinear(3)})["model"]), weights(source))
    with pytest.raises(CheckpointError, match="to_empty"):
        saver.restore({"model": nn.Linear(2, 3, device="meta")})


@pytest.mark.parametrize("optional", [[], ["optimizer"], ["optimizer/state"]])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_live_optimizer_is_rolled_back(steps_before, optional):
    model = blocks(2)
    state = {"model": model, "optimizer": (optimizer := torch.optim.Adam(model.parameters()))}
    for _ in range(steps_before):
        step(model, optimizer)
    saver, expected = saved(**state), copy.deepcopy(optimizer.state_dict())
    for _ in range(2):
        step(model, optimizer)
    saver.restore(state, optional=optional)
    assert_same(optimizer.state_dict(), expected)


def test_any_other_object_gets_what_it_gave():
    class Replay:
        def __init__(self, **state):
            self.state = state

        def state_dict(self):
            return self.state

        def load_state_dict(self, state):
            self.state = state

    shared = np.zeros(2)
    source, target = (
        Replay(rows=np.ones(5), a=np.ones(2), b=np.full(2, 2.0)),
        Replay(rows=shared, a=shared, b=shared, c=1),
    )
    saved(replay=source).restore({"replay": target})
    assert_same((target.state, shared), (source.state, np.zeros(2)))


def test_damage_anywhere_leaves_the_target_untouched(tmp_path):
    saver, target = saved(first=blocks(1), last=nn.Linear(300, 300)), {"first": blocks(1), "last": nn.Linear(300, 300)}
    before = [weights(model) for model in target.values()]
    flip(tmp_path / "run/ckpt-1.data-00000-of-00001")
    with pytest.raises(CorruptError):
        saver.restore(target)
    assert_same([weights(model) for model in target.values()], before)


def test_another_type_or_layout_in_the_target():
    source, target = nn.Conv2d(3, 4, 2), nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    saver = saved(model=source)
    assert torch.equal(saver.restore({"model": target})["model"].weight, source.weight)
    assert torch.equal(saver.restore({"model": target.bfloat16()})["model"].weight, source.weight.bfloat16())


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("wait", [False, True])
def test_tied_weights_are_stored_once_under_both_names(tmp_path, sharded, wait):
    def tied():
        model = nn.Sequential(nn.Embedding(100, 100), nn.Linear(100, 100, bias=False))
        model[1].weight = model[0].weight
        return model

    source, target = tied(), tied()
    (saver := Saver("run", sharded=sharded)).save({"model": source}, wait=wait)
    saver.restore({"model": target})
    assert torch.equal(target[1].weight, source[0].weight) and target[1].weight is target[0].weight
    assert sum(file.stat().st_size for file in tmp_path.glob("run/*.data-*")) < 45_000
    assert sum("weight" in key for key in read_checkpoint("run")) == 2


class Measured(torch.Tensor):
    pass


def test_tensors_keep_their_class_and_attributes():
    plain, special, trained = torch.ones(2), torch.ones(2).as_subclass(Measured), nn.Parameter(torch.ones(2))
    plain.hook = len
    plain.rate, special._unit, trained.decays = 16_000, "m", False
    saver = saved(plain=plain, special=special, trained=trained)
    target = {"plain": torch.zeros(2), "special": torch.zeros(2), "trained": nn.Parameter(torch.zeros(2))}
    for found in (saver.restore(), saver.restore(target)):
        assert (found["plain"].rate, found["special"]._unit, found["trained"].decays) == (16_000, "m", False)
        assert type(found["special"]) is Measured and found["trained"].tolist() == [1, 1]
    plain.owner = object()
    with pytest.raises(UnsupportedValueError, match="plain"):
        saver.save({"plain": plain})


def test_loading_code_that_resets_the_module_first():
    class Resetting(nn.Linear):
        def _load_from_state_dict(self, *arguments):
            self.reset_parameters()
            super()._load_from_state_dict(*arguments)

    source, target = nn.Sequential(Resetting(2, 2)), nn.Sequential(Resetting(2, 2))
    saved(model=source).restore({"model": target})
    assert_same(weights(target), weights(source))


def test_extra_state_may_change_its_shape():
    class Seen(nn.Module):
        rows = torch.zeros(0)

        def get_extra_state(self):
            return self.rows

        def set_extra_state(self, rows):
            self.rows = rows

    (source := Seen()).rows = torch.ones(3)
    assert saved(model=source).restore({"model": Seen()})["model"].rows.tolist() == [1, 1, 1]


@pytest.mark.parametrize("wait", [False, True])
def test_tensors_can_still_be_resized(wait):
    (model := nn.Module()).register_buffer("counts", torch.ones(1))
    (saver := Saver("run")).save({"model": model}, wait=wait)
    saver.restore({"model": model})
    assert model.counts.resize_(500).shape == (500,)


def test_a_checkpoint_of_names_gets_the_same_checks():
    source, tied = blocks(2), blocks(2)
    prefix = write_checkpoint("names", source.state_dict())
    with pytest.raises(CheckpointError, match=r"1.weight: not in the target"):
        Saver("run").restore(blocks(1), prefix)
    compiled = Saver("run").restore(nn.ModuleDict({"_orig_mod": blocks(2)}), prefix)
    assert_same(weights(compiled["_orig_mod"]), weights(source))
    tied[1].weight = tied[0].weight
    once = {name: tensor for name, tensor in source.state_dict().items() if name != "1.weight"}
    assert torch.equal(Saver("run").restore(tied, write_checkpoint("once", once))[1].weight, source[0].weight)

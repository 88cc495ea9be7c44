from tests.support import run

RESTORE = """
    import resource, torch, snapshot
    model = torch.nn.ParameterList(torch.zeros(2 << 20) for _ in range(12))
    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model:
        moments = {"exp_avg": parameter.data + 1, "exp_avg_sq": parameter.data + 2}
        optimizer.state[parameter] = {"step": torch.ones(()), **moments}
    state, saver = {"model": model, "optimizer": optimizer}, snapshot.Saver("run")
    optimizer.load_state_dict(optimizer.state_dict())  # Torch imports much at the first call.
    saver.save(state)
    model[-1].data += 5
    optimizer.state[model[-1]]["exp_avg"] += 5
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    saver.restore(state)
    assert not model[-1].any() and (optimizer.state[model[-1]]["exp_avg"] == 1).all()
    print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


def test_a_state_of_288_mib_is_not_held_twice(tmp_path):
    assert run(tmp_path, RESTORE) < 40

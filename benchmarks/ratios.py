"""Our rates, and the limits to them, as multiples of the best peer's."""

from benchmarks.contenders import AFTER_A_PAUSE, CONTENDERS, CORES, DECOMPRESSION, OBJECTS, OURS, PICKLE, RAW, READING
from benchmarks.measure import table


def print_ratios(results, contenders, workloads):
    def rates(metric, *names):
        """The best of theirs, for each workload."""
        found = [results[name] for name in names if name in results]
        return [max((each[w][metric] for each in found if metric in each[w]), default=None) for w in workloads]

    def row(title, metric, ours, peers):
        return [title, *(a and b and a / b for a, b in zip(ours, rates(metric, *peers)))]

    def replay_limit(reading):
        """Objects are made on one core, and all the cores share that work and the reading with nothing lost."""
        pairs = zip(rates("replay", reading), rates("replay", OBJECTS))
        return [read and made and min(made, 1 / (1 / read + 1 / (CORES * made))) for read, made in pairs]

    peers = [name for name in contenders if name not in (OURS, RAW)]
    groups = {
        "the best peer": (OURS, DECOMPRESSION, peers),
        "the best peer that compresses": (OURS, DECOMPRESSION, [n for n in peers if CONTENDERS[n].compresses]),
        "the best uncompressed peer, uncompressed": (RAW, READING, [n for n in peers if not CONTENDERS[n].compresses]),
    }
    rows = []
    for metric in ("replay", "batches"):
        for label, (ours, reading, group) in groups.items():
            limit = replay_limit(reading) if metric == "replay" else rates(metric, reading)
            rows.append(row(f"{metric.capitalize()} to {label}", metric, rates(metric, ours), group))
            if ours == OURS and metric == "batches":
                rows.append(row("- after a pause", metric, rates(metric, AFTER_A_PAUSE), group))
            rows.append(row("- the limit", metric, limit, group))
    rows += [
        row(f"{m.capitalize()} to {PICKLE}", m, rates(m, OURS), [PICKLE]) for m in ("replay", "first pass", "size")
    ]
    table("Ratios", workloads, rows)

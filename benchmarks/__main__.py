import argparse
import importlib
import os
import tempfile

from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import COUNTS

SECTIONS = ["main_job", "feeding", "random_access", "large", "views", "overheads", "observing", "reuse", "scaling"]
SECTIONS += ["on_demand", "checkpoints", "remote"]
QUIET = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}
QUIET |= {"AWS_EC2_METADATA_DISABLED": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--workloads", nargs="+", choices=COUNTS, default=list(COUNTS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", help="where to draw the chart, such as docs/performance.png")
    options = parser.parse_args()
    os.environ.update(QUIET)
    for section in options.sections:
        with tempfile.TemporaryDirectory() as scratch:
            importlib.import_module(f"benchmarks.{section}").run(scratch, options)

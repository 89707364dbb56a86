"""Measures the property tests: the share of random small mistakes in the passes that they alone catch.

Each mutant runs in a forked child, against the property tests of its own pass, until one of them fails.
"""

import argparse
import json
import os
import re
import resource
import signal
import sys
import tomllib
import traceback
from collections import Counter
from pathlib import Path

import pytest
from lowerdeck.testing import checks
from mutants import PASSES, Mutant, sample

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SECONDS = 30  # of processor time for one test, of which none takes a fifth of that
MEMORY = 6 << 30
TEST_FILES = [
    "legalize/test_properties.py",
    "optimize/test_properties.py",
    *(f"levels/test_{name}.py" for name in ("each_pass", "schedules", "bands", "batches", "normalize", "pipelines")),
    *("levels/test_functions.py", "levels/test_large_kernels.py", "exits/test_onnx_properties.py"),
]
CHOSEN, LARGE = "small_caches", r"large_kernels_keep_results\["
DRAWN_CPU, DRAWN_GPU = r"in_the_interpreter\[(avx2|vnni)", r"in_the_interpreter\[gpu"
# A file's tests are those that name a pass which it defines, and then those of the first row that matches it.
MORE_TESTS = {
    r"export/": [r"exported_graphs.*\[{stem}"],
    r"legalize/common": ["legalize/test_properties"],
    r"legalize/core": ["not_optimised"],
    r"legalize/scaled_integers": ["legalize-quantization"],
    r"legalize/sequence_forms": ["legalize-sequences"],
    r"optimize/(arithmetic|movement)": ["simplify"],
    r"optimize/checks": ["still_refused"],
    r"optimize/conv_strategies": ["each_op", CHOSEN, LARGE + "pairs", "forced"],
    r"optimize/narrow_weights": [LARGE + "(narrow|blocks|halves)"],
    r"optimize/orders": ["assign-layouts"],
    r"optimize/rules": ["optimize/test_properties"],
    r"value_ranges": ["within_their_ranges", "legalize-quantization", "lower-to-loops-c"],
    r"loops/(fusion|epilogues)": ["never_refused", CHOSEN],
    r"loops/checks": ["faults_are_kept", "still_refused", "lower-to-loops-x"],
    r"loops/normalize": ["test_normalize"],
    r"loops/axes": ["test_normalize", "normalize-loops", "fuse-epilogues"],
    r"loops/bodies": ["fuse-producers", "fuse-epilogues", "normalize-loops"],
    r"loops/authoring": ["recomputed", "lower-to-loops-x", "distribute-nvidia"],
    r"loops/attention": [LARGE + ".pu-attention"],
    r"loops/blocks": [LARGE + "blocks"],
    r"loops/caches": ["each_op", "caches_keep"],
    r"loops/halves": [LARGE + "halves"],
    r"loops/inner_products": [LARGE + "pairs"],
    r"loops/parallel": [LARGE + "gpu-(scan|sort|scatter|selection)"],
    r"loops/(products|lowering)": ["lower-to-loops", LARGE + "(halves|pairs|narrow|aligned)"],
    r"loops/": ["lower-to-loops"],
    r"cpu/(.*queries|attention)|kernels/alternatives": ["tile-attention", LARGE + "cpu-attention"],
    r"kernels/online_softmax": [LARGE + ".pu-attention", DRAWN_CPU],
    r"gpu/(attention|contexts)": [LARGE + "gpu-attention"],
    r"gpu/(matrices|factors|blocking)": [LARGE + "gpu-matrices", "distribute"],
    r"gpu/(splitting|rows)": [LARGE + "gpu-reduction", "distribute", DRAWN_GPU],
    r"host/forms|loops/legality|kernels/scheduled": ["ordered_pipelines", DRAWN_CPU, DRAWN_GPU],
    r"loops/elements": ["lower-to-loops", LARGE + "cpu-attention-spelled"],
    r"host/buffers": ["caches_keep"],
    r"cpu/(band|stages)": ["test_bands.*are_kept", CHOSEN],
    r"cpu/batches|host/batch_groups": ["test_batches.*are_kept", CHOSEN],
    r"cpu/(choosing|register_tiles)": ["choose-cpu-schedules", r"\[tile-", CHOSEN, LARGE + "(blocks|pairs)"],
    r"cpu/": [DRAWN_CPU, CHOSEN],
    r"gpu/": ["distribute", DRAWN_GPU],
    r"kernels/doubles": [r"test_functions.*\[cuda"],
    r"kernels/(approximations|functions)": ["expand-functions", "test_functions", "ordered_pipelines"],
    r"kernels/vectorizer": ["vectorize", LARGE + "(blocks|pairs)", "distribute", DRAWN_CPU, DRAWN_GPU],
    r"kernels/editing": ["through_text"],
    r"kernels/(packing|tied_tables)": ["pack-weights", "pack-gpu-weights", DRAWN_CPU],
    r"kernels/": ["vectorize", "distribute", DRAWN_CPU, DRAWN_GPU],
}
CAUGHT = ("wrong result", "error", "crash or hang")
REACHED, UNREACHED = "survived", "not reached"


def tests_of(mutant: Mutant, items: list[pytest.Function]) -> list[pytest.Function]:
    names = re.findall(r'(?m)^    name = "([\w-]+)"', mutant.path.read_text(encoding="utf-8"))
    path = mutant.path.relative_to(PASSES).as_posix()
    wanted = [rf"[\[,]{name}\b" for name in names]
    wanted += next((tests for files, tests in MORE_TESTS.items() if re.match(files, path)), [])
    wanted = [pattern.format(stem=mutant.path.stem) for pattern in wanted]
    return list(dict.fromkeys(item for pattern in wanted for item in items if re.search(pattern, item.nodeid)))


def verdict_on(error: Exception) -> str | None:
    """A pass that only stops firing fails its test too, but has changed no result."""
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    if "never fired" in str(error) or re.match(r"assert (sum\()?check\(", line):
        return None
    is_wrong = re.search("changes output|unsound|Not equal to tolerance|out of range in", str(error))
    return "wrong result" if is_wrong else "error"


def run_tests(mutant: Mutant | None, tests: list[pytest.Function]) -> str:
    reached = set()
    if mutant:
        mutant.apply(lambda: reached.add(True))
    for item in tests:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            item.obj(**(item.callspec.params if hasattr(item, "callspec") else {}))
        except Exception as error:
            if not reached:
                raise  # it fails without the mutant
            if verdict := verdict_on(error):
                return verdict
    return REACHED if reached else UNREACHED


def in_child(mutant: Mutant | None, tests: list[pytest.Function]) -> str:
    verdicts = [*CAUGHT, REACHED, UNREACHED]
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
            os._exit(verdicts.index(run_tests(mutant, tests)))
        except BaseException:
            traceback.print_exc()
            os._exit(len(verdicts))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status >= len(verdicts):
        sys.exit("the study is broken, or a test fails without any mutant")
    return "crash or hang" if status < 0 else verdicts[status]


class Study:
    """A plug-in that takes the tests from pytest, and runs them itself."""

    def __init__(self, mutants: list[Mutant], verdicts: dict[str, str], path: Path) -> None:
        self.mutants, self.verdicts, self.path = mutants, verdicts, path

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        checks.SHRINK_STEPS, checks.shrink = 0, lambda subject, example: example
        for mutant in self.mutants:
            self.verdicts[mutant.name] = verdict = in_child(mutant, tests_of(mutant, session.items))
            self.path.write_text(json.dumps(self.verdicts, indent=1), encoding="utf-8")
            print(f"{verdict:13} line {mutant.old.lineno:3} of {mutant.name}", flush=True)
        return True


def summary(verdicts: dict[str, str], harmless: dict[str, str]) -> str:
    counts = Counter(verdicts.values())
    caught = sum(counts[verdict] for verdict in CAUGHT)
    survivors = [name for name, verdict in verdicts.items() if verdict not in CAUGHT]
    missed = [name for name in survivors if name not in harmless]
    lines = [f"missed, or not yet labelled: {name}" for name in missed]
    lines.append(f"{len(verdicts)} mutants: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    lines.append(f"{len(survivors) - len(missed)} of the {len(survivors)} survivors are labelled as changing no result")
    return "\n".join([*lines, f"caught {caught} of {caught + len(missed)}: {caught / (caught + len(missed) or 1):.0%}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", action="store_true", help="skip those that the last run caught, or found harmless")
    options = parser.parse_args()
    harmless = tomllib.loads((HERE / "harmless.toml").read_text(encoding="utf-8"))
    (path := ROOT / "build" / f"mutants-{options.seed}.json").parent.mkdir(exist_ok=True)
    verdicts = json.loads(path.read_text(encoding="utf-8")) if options.resume and path.exists() else {}
    mutants = sample(options.count, options.seed)
    settled = {name for name, verdict in verdicts.items() if verdict in CAUGHT or name in harmless}
    study = Study([mutant for mutant in mutants if mutant.name not in settled], verdicts, path)
    files = [str(ROOT / "tests" / name) for name in TEST_FILES]
    if status := pytest.main(["-qq", "-s", "-p", "no:cacheprovider", "--disable-warnings", *files], [study]):
        sys.exit(status)
    print(summary({mutant.name: verdicts[mutant.name] for mutant in mutants}, harmless))


if __name__ == "__main__":
    main()

"""The speed of one training step, and of prediction, as ratios taken in one run.

The paper's forest has 1,024 trees of depth 5 and a batch of 512. A step includes attention, loss,
optimizer and batch assembly, on generated rows. The two sides of a ratio take turns, and each is
given the median of its timings.

    python -m benchmarks.step [plain|wide|entmax|threads|predict|node|deep|classes|bf16 ...]
"""

import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg.blas
import torch

from benchmarks.plain_step import plain_step
from qfbench.core.machine import usable_cores
from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.forest.settings import ForestPlusSettings
from qfbench.models.base import Setup
from qfbench.models.registry import model_spec
from qfbench.training.batches import Batches, PreparedChunks
from qfbench.training.devices import has_bf16
from qfbench.training.settings import TrainingPlan
from qfbench.training.trainer import Trainer

TREES, DEPTH, ROWS = 1024, 5, 512
GATES = TREES * (2**DEPTH - 1)
CORES = usable_cores()

Work = Callable[[], object]


def on_threads(n_threads: int, work: Work) -> Work:
    def limited() -> None:
        torch.set_num_threads(n_threads)
        work()

    return limited


def started(
    width: int, model: str, n_threads: int, n_classes: int = 0, **settings: Any
) -> tuple[Any, TrainingPlan, MemoryTable]:
    values = np.random.default_rng(0).standard_normal((4032, width), np.float32)
    target = np.arange(len(values)) % n_classes if n_classes else np.sin(values[:, 0])
    rows = Rows(values, np.empty((len(values), 0), np.uint64), target.astype(float))
    names, classes = (tuple(map(str, range(count))) for count in (width, n_classes))
    table = MemoryTable(Schema("multiclass" if classes else "regression", names, (), classes), rows)
    setup = Setup(table.schema, settings, threads=n_threads, device="cpu")
    learner: Any = model_spec(model).load_class()(setup)
    return learner, learner.start(table, None, Monitor()), table


def our_step(width: int, model: str = "forest", n_threads: int = CORES, **settings: Any) -> Work:
    """The very step that `train` takes."""
    learner, plan, table = started(width, model, n_threads, **settings)
    size = plan.batch_size
    batches = Batches(PreparedChunks(table, learner.examples, width), size, seed=0)
    trainer = Trainer(learner.module, plan)
    torch_threads = learner.torch_threads()
    return on_threads(torch_threads, lambda: trainer.step(batches[trainer.progress.step]))


def seconds(*works: Work, turns: int = 5, each: float = 0.3) -> list[float]:
    timings: list[list[float]] = [[] for _ in works]
    for work in works:
        work()
    for _ in range(turns):
        for work, own in zip(works, timings, strict=True):
            time.sleep(0.15)  # until the last side's idle threads have stopped spinning
            end = time.perf_counter() + each
            while (start := time.perf_counter()) < end:
                work()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in timings]


def bare_products(width: int) -> dict[str, Work]:
    """A step's two products, into arrays that exist already, on each installed BLAS."""
    x, w, logits = torch.randn(ROWS, width), torch.randn(width, GATES), torch.randn(ROWS, GATES)
    gradient = torch.zeros_like(w)
    a, b, c, d = (tensor.numpy() for tensor in (x, w, logits, gradient))
    gemm = scipy.linalg.blas.sgemm
    return {
        "torch": on_threads(
            CORES, lambda: (torch.mm(x, w, out=logits), torch.mm(x.T, logits, out=gradient))
        ),
        "NumPy": lambda: (np.matmul(a, b, out=c), np.matmul(a.T, c, out=d)),
        "SciPy": lambda: (
            gemm(1, b.T, a.T, c=c.T, overwrite_c=True),
            gemm(1, c.T, a.T, trans_b=True, c=d.T, overwrite_c=True),
        ),
    }


def square_product(n_threads: int, size: int = 2048) -> Work:
    from threadpoolctl import ThreadpoolController  # `benchmarks.gpu` runs without it

    a, b, c = np.ones((3, size, size), np.float32)
    pools = ThreadpoolController()

    def work() -> None:
        with pools.limit(limits=n_threads, user_api="blas"):
            np.matmul(a, b, out=c)

    return work


def peak_flops() -> float:
    """The best that either BLAS does in 20 tries."""
    a = torch.ones(2048, 2048)
    products = square_product(CORES), on_threads(CORES, lambda: a @ a)
    return 2 * 2048**3 / min(min(timeit.repeat(work, number=1, repeat=20)) for work in products)


def share_of_peak(width: int, step_seconds: float, peak: float) -> str:
    return f"{4 * ROWS * width * GATES / step_seconds / peak:.0%} of the product peak"


def show(case: str, ratio: float, target: float | None, detail: str, at_most: bool = False) -> None:
    verdict = "no target"
    if target is not None:
        met = ratio <= target if at_most else ratio >= target
        verdict = f"{'at most' if at_most else 'at least'} {target}: {'met' if met else 'MISSED'}"
    print(f"{case:46} {ratio:6.2f}x  {verdict:22} {detail}", flush=True)


def both(first: float, second: float) -> str:
    return f"{first * 1e3:.1f} ms against {second * 1e3:.1f} ms"


def plain(peak: float) -> None:
    for width, over_eager, over_compiled in (28, 25, 8), (136, 12, 4.5):
        peers = (plain_step(width, TREES, DEPTH, ROWS, compiled=way) for way in (False, True))
        works = our_step(width, selection="dense"), *(on_threads(CORES, peer) for peer in peers)
        ours, eager, compiled = seconds(*works, each=0.6)
        case, bare = f"dense, {width} features:", 4 * ROWS * width * GATES / peak
        show(f"{case} speed over plain PyTorch", eager / ours, over_eager, both(ours, eager))
        show(
            f"{case} speed over torch.compile", compiled / ours, over_compiled, both(ours, compiled)
        )
        show(f"{case} time over products at peak", ours / bare, None, both(ours, bare))


def wide(peak: float) -> None:
    for width in 699, 2000:
        products = bare_products(width)
        ours, *theirs = seconds(our_step(width, selection="dense"), *products.values())
        best, blas = min(zip(theirs, products, strict=True))
        detail = f"{both(ours, best)} ({blas}); {share_of_peak(width, ours, peak)}"
        show(f"dense, {width} features: time over two products", ours / best, 1.3, detail, True)


def entmax(peak: float) -> None:
    for width in 28, 136, 699, 2000:
        sparse, dense = seconds(our_step(width), our_step(width, selection="dense"))
        case = f"entmax, {width} features: time over dense"
        show(case, sparse / dense, 1.3, both(sparse, dense), at_most=True)


def threads(peak: float) -> None:
    for width in 28, 136:
        steps = (our_step(width, n_threads=n, selection="dense") for n in (1, CORES))
        one, many, bare_one, bare_many = seconds(*steps, *map(square_product, (1, CORES)), turns=9)
        ours, bare = one / many, bare_one / bare_many
        case = f"{CORES} threads, {width} features: gain over a product's"
        show(case, ours / bare, 0.9, f"{ours:.2f}x against {bare:.2f}x")


def predict(peak: float) -> None:
    learner, _, table = started(28, "forest", CORES)
    step, whole = seconds(our_step(28), lambda: learner.predict(table.rows), turns=9)
    training, predicting = ROWS / step, len(table.rows) / whole
    detail = f"{predicting:,.0f} rows a second against {training:,.0f}"
    show("prediction, 28 features: speed over training", predicting / training, 2.5, detail)


def node(peak: float) -> None:
    ours, theirs = seconds(our_step(28, "node"), our_step(28, "node", kernel="torch"))
    show("NODE, 28 features: speed over its plain path", theirs / ours, 10, both(ours, theirs))


def deep(peak: float) -> None:
    """As on a long table. Its operations are those of its matrices, in all three products."""
    long = ForestPlusSettings(n_packs=1).resolve(10**6, Schema("regression", ("x",))).settings
    sizes = long.model_dump(include=set(long.follows_table)) | {"crosses": 0}
    steps = (our_step(28, "forest-plus", **sizes, kernel=kernel) for kernel in ("numba", "torch"))
    ours, theirs = seconds(*steps, turns=7)
    show("deep forest-plus: speed over its plain path", theirs / ours, 2, both(ours, theirs))
    module = started(28, "forest-plus", 1, **sizes)[0].module
    matrices = (
        module.stream.inlet,
        module.stream.weights,
        module.stream.leaves,
        module.trees.weights,
    )
    flops = 6 * long.batch_size * sum(each.numel() for each in matrices)
    share = flops / ours / peak
    show("deep forest-plus: share of the product peak", share, 0.6, f"{flops / 1e9:.1f} GFLOP")


def classes(peak: float) -> None:
    few, many = seconds(*(our_step(28, "forest-plus", n_classes=count) for count in (20, 1000)))
    show("forest-plus, 1,000 classes: time over 20", many / few, None, both(many, few))


def bf16(peak: float) -> None:
    if not has_bf16(torch.device("cpu")):
        print("bf16: this processor has none")
        return
    for width in 28, 136, 699, 2000:
        half, full = seconds(our_step(width, precision="bf16"), our_step(width), turns=3)
        show(f"bf16, {width} features: speed over float32", full / half, None, both(half, full))


def main(names: list[str]) -> None:
    every = plain, wide, entmax, threads, predict, node, deep, classes, bf16
    cases = {case.__name__: case for case in every}
    if set(names) - set(cases):
        sys.exit(f"error: choose from {', '.join(cases)}")
    peak = peak_flops()
    print(f"{CORES} cores; a large float32 product reaches {peak / 1e9:.0f} GFLOP/s")
    for name in names or cases:
        cases[name](peak)


if __name__ == "__main__":
    main(sys.argv[1:])

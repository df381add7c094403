"""Markdown tables. A ratio divides two times of one case, unless its heading says otherwise."""

import re
from typing import Callable, Dict, Hashable, Iterable, List, NamedTuple, Optional, Sequence, Tuple

from results import Case, figure, size_text

Value = Callable[[Case], Optional[float]]
Key = Callable[[Case], Hashable]
Column = Tuple[str, Callable[[Case], str]]


class Table(NamedTuple):
    title: str
    wants: Callable[[Case], bool]
    columns: List[Column]


def escape(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]&])", r"\\\1", " ".join(text.split()))


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [list(map(escape, headings)), ["---"] * len(headings)]
    lines += [list(map(escape, row)) for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def of(contenders: str, mode: str = "launch") -> Value:
    return lambda case: case.time(contenders, mode)


def combined(left: Value, right: Value, how: Callable[[float, float], float]) -> Value:
    def value(case: Case) -> Optional[float]:
        a, b = left(case), right(case)
        return None if a is None or b is None else how(a, b)

    return value


def shown(heading: str, value: Value, form: Callable[[float], str] = figure) -> Column:
    def text(case: Case) -> str:
        result = value(case)
        return "" if result is None else form(result)

    return heading, text


def ratio(heading: str, above: Value, below: Value) -> Column:
    quotient = combined(above, below, lambda a, b: a / b if b else float("nan"))
    return shown(heading, quotient, lambda value: f"{value:.{1 if value >= 10 else 2}f}×")


def excess(heading: str, above: Value, below: Value) -> Column:
    return shown(heading, combined(above, below, lambda a, b: a - b), "{:+.2f}".format)


def route(contender: str) -> Column:
    return "Route", lambda case: next((r.route for r in case.rows if r.contender == contender), "")


def has(works: str, space: str = "", contenders: str = "pcomm") -> Callable[[Case], bool]:
    return lambda case: (
        case.work in works.split()
        and space in ("", case.space)
        and any(case.best(contenders, row.mode) for row in case.rows)
    )


def sibling(cases: List[Case], value: Value, wanted: Key, offered: Key) -> Value:
    """The least value among the cases of the same work and space that offer the wanted key."""
    least: Dict[Hashable, float] = {}
    for case in cases:
        if (found := value(case)) is not None:
            key = case.work, case.space, offered(case)
            least[key] = min(found, least.get(key, found))
    return lambda case: least.get((case.work, case.space, wanted(case)))


SPACE: Column = ("Memory", lambda case: case.space)
SIZE: Column = ("Size", lambda case: f"{case.size:,}")
SHAPE: Column = (
    "Round",
    lambda case: f"{case.messages} × {size_text(case.size)}"
    if case.work in ("sweep", "fresh")
    else f"{case.work} {case.size:,}",
)
MPI, BEST = of("@mpi"), of("@mpi,@merged")
PCOMM, GRAPH, KERNEL = of("pcomm"), of("pcomm", "graph"), of("pcomm", "kernel")
BASELINES = [shown("MPI", MPI), shown("MPI, merged", of("@merged"))]
LAUNCHED = [shown("pcomm", PCOMM), ratio("vs MPI", MPI, PCOMM), ratio("vs best", BEST, PCOMM)]
GRAPHED = [shown("In a graph", GRAPH), ratio("vs MPI", MPI, GRAPH), ratio("vs best", BEST, GRAPH)]


def is_solver(case: Case) -> bool:
    return case.work.split("-")[0] in ("cg", "heat3d", "jacobi", "particles") and bool(PCOMM(case))


def beside(name: str, contenders: str) -> List[Column]:
    launched, graphed = of(contenders), of(contenders, "graph")
    return [
        SHAPE,
        shown("pcomm", PCOMM),
        shown(name, launched),
        ratio("Ratio", launched, PCOMM),
        shown("pcomm in a graph", GRAPH),
        shown(f"{name} in a graph", graphed),
        ratio("Ratio", graphed, GRAPH),
        shown("pcomm in a kernel", KERNEL),
    ]


def main_tables() -> List[Table]:
    local = shown("Local copy in a graph", of("local", "graph"))
    device = [*BASELINES, *LAUNCHED, *GRAPHED, local, route("pcomm")]
    persistent = of("mpi-host,mpi-types")
    host = [
        shown("Persistent", persistent),
        *BASELINES,
        *LAUNCHED,
        ratio("vs persistent", persistent, PCOMM),
        ratio("mpi route alone vs MPI", MPI, of("pcomm-mpi")),
        ratio("vs polled MPI", of("mpi-polled"), of("pcomm-mpi")),
        shown("Two bare copies", of("bare-shm")),
        shown("One", of("bare-cma")),
        route("pcomm"),
    ]

    def raced(works: str, space: str) -> Callable[[Case], bool]:
        return lambda case: has(works, space)(case) and bool(MPI(case))

    return [
        Table("Halo on the GPU", raced("halo", "device"), [SIZE, *device]),
        Table("Messages on the GPU", raced("sweep", "device"), [SHAPE, *device]),
        Table("Allreduce of doubles on the GPU", raced("allreduce", "device"), [SIZE, *device]),
        Table("On the host", raced("sweep halo allreduce", "host"), [SHAPE, *host]),
        Table("On the host, with fresh data", raced("fresh", "host"), [SHAPE, *host]),
        Table(
            "Beside the bare kernel", has("halo sweep", "", "bare-ipc"), beside("Bare", "bare-ipc")
        ),
        Table("Beside NVSHMEM", has("halo sweep", "", "nvshmem*"), beside("NVSHMEM", "nvshmem*")),
        Table(
            "Beside NCCL (with one rank, every message goes to self)",
            has("halo sweep allreduce", "", "nccl*"),
            beside("NCCL", "nccl*"),
        ),
    ]


def bandwidth(contender: str, copies: int) -> Value:
    """GB/s for each rank, one way."""
    return combined(lambda case: copies * case.bytes / 1e3, of(contender), lambda a, b: a / b)


def device_tables(cases: List[Case]) -> List[Table]:
    def split(mode: str, name: str) -> List[Column]:
        return [
            shown(f"Exchange, {name}", of("pcomm", mode)),
            excess("Start and wait add", of("pcomm-split", mode), of("pcomm", mode)),
            shown("Empty launch", of("launch", mode)),
            shown("With an event", of("launch-event", mode)),
        ]

    def overlap(mode: str, name: str) -> List[Column]:
        alone, both = of("interior", mode), of("pcomm-split", mode)
        return [
            shown(f"Interior, {name}", alone),
            excess("Start and wait add", both, alone),
            ratio("Ratio", both, alone),
            excess("Exchange first adds", of("pcomm", mode), alone),
            excess("A second stream adds", of("pcomm-beside", mode), alone),
            excess("A local copy there adds", of("local-beside", mode), alone),
        ]

    def at_level(case: Case, threads: str) -> Hashable:
        return case.folder, case.machine._replace(threads=threads), case.size, case.messages

    port = of("pcomm-port", "graph")
    single = sibling(
        cases, BEST, lambda c: at_level(c, "single"), lambda c: at_level(c, c.machine.threads)
    )
    hidden = [SIZE, *overlap("launch", "launched"), excess("MPI adds", BEST, of("interior"))]
    hidden += overlap("graph", "in a graph")
    copy, twice = bandwidth("copy", 1), bandwidth("pcomm", 2)
    return [
        Table(
            "Start and wait apart",
            has("halo", "device", "pcomm-split"),
            [SIZE, *split("launch", "launched"), *split("graph", "in a graph")],
        ),
        Table("Overlap with a memory-bound kernel", has("overlap", "", "interior"), hidden),
        Table(
            "Overlap with a compute-bound kernel", has("overlap-compute", "", "interior"), hidden
        ),
        Table(
            "Bandwidth of each rank, in GB/s",
            lambda case: has("sweep", "device", "copy")(case) and case.size >= 2**23,
            [SHAPE, shown("Device copy", copy), shown("pcomm", bandwidth("pcomm", 1))]
            + [shown("Counting both copies, into the inbox and out", twice)]
            + [ratio("Ratio", twice, copy), route("pcomm")],
        ),
        Table(
            "The port route",
            has("sweep halo allreduce", "", "pcomm-port"),
            [SHAPE, shown("Best MPI", BEST), shown("Launched", of("pcomm-port"))]
            + [shown("In a graph", port), ratio("vs best", BEST, port)]
            + [shown("MPI_THREAD_SINGLE, another run", single), ratio("vs that", single, port)],
        ),
        Table(
            "The FIFO, in millions of triggers a second",
            has("fifo"),
            [("Producers", SIZE[1])]
            + [
                shown(mode.title(), of("pcomm", mode), lambda value: figure(1 / value))
                for mode in ("ordered", "relaxed")
            ],
        ),
    ]


def layout_tables(cases: List[Case]) -> List[Table]:
    def by_hand(mode: str, name: str) -> List[Column]:
        ours, packed = of("pcomm", mode), of("pcomm-packed", mode)
        return [
            shown(f"pcomm{name}", ours),
            shown("Packed by hand", packed),
            ratio("Ratio", packed, ours),
            shown("That packing alone", of("pack", mode)),
        ]

    def as_types(mode: str, name: str) -> List[Column]:
        views, types = of("pcomm", mode), of("pcomm-types", mode)
        return [shown(f"Views{name}", views), shown("Types", types), ratio("Ratio", types, views)]

    def of_a_tenth(value: Value) -> Value:
        def sized(factor: int) -> Key:
            return lambda case: (case.source, case.machine.ranks, case.settings, factor * case.size)

        return sibling(cases, value, sized(1), sized(10))

    first, late = of("pcomm", "round-1"), of("pcomm", "round-100")
    time, memory = of("pcomm", "time"), of("pcomm", "memory")
    return [
        Table(
            "Faces and index lists",
            has("face-x face-y face-z indices", "", "pcomm-packed"),
            [SPACE, SHAPE, shown("MPI", BEST), *by_hand("launch", "")]
            + by_hand("graph", " in a graph"),
        ),
        Table(
            "The halo as subarray datatypes",
            has("halo", "", "pcomm-types"),
            [SPACE, SIZE, *as_types("launch", ""), *as_types("graph", " in a graph")],
        ),
        Table(
            "The first round",
            has("first"),
            [SPACE, SIZE, shown("Round 1", first), shown("Round 100", late)]
            + [ratio("Ratio", first, late)],
        ),
        Table(
            "Recording and committing",
            has("commit-indices commit-messages"),
            [SPACE, SHAPE, shown("Time", time)]
            + [ratio("vs a tenth the size", time, of_a_tenth(time))]
            + [shown("Held", memory, size_text)]
            + [ratio("vs a tenth the size", memory, of_a_tenth(memory))],
        ),
    ]


def step_tables() -> List[Table]:
    alone, counted = of("no-exchange", "graph"), of("pcomm-counted", "graph")
    ways = {"Views": "pcomm", "Rebind": "pcomm-rebind", "Packed": "pcomm-packed"}
    ways.update({"Slots": "pcomm-slots", "Floor of slots": "bare-slots"})
    ways.update({"Fused": "pcomm-fused", "Floor of fused": "bare-fused"})
    return [
        Table(
            "A 7-point step with its halo, in a graph",
            lambda case: case.work == "stencil" and bool(alone(case)),
            [SIZE, shown("No exchange", alone)]
            + [shown(name, of(way, "graph")) for name, way in ways.items()]
            + [ratio("Fused, over no exchange", of("pcomm-fused", "graph"), alone)],
        ),
        Table(
            "Counted messages with a capacity of 8 MB, in a graph",
            lambda case: case.work == "counted" and bool(counted(case)),
            [SIZE, shown("Plain", GRAPH), shown("Counted", counted)]
            + [ratio("Times as long", counted, GRAPH)],
        ),
    ]


def reduction_tables() -> List[Table]:
    call, graphed, norm = of("pcomm-call"), of("pcomm-call", "graph"), of("pcomm-norm")
    one, several = of("pcomm", "time"), of("pcomm-set", "time")
    return [
        Table(
            "pcomm_allreduce of doubles",
            has("allreduce", "", "pcomm-call"),
            [SPACE, SIZE, shown("Call", call), ratio("vs MPI", MPI, call)]
            + [ratio("vs recorded", PCOMM, call), shown("In a graph", graphed)]
            + [ratio("vs recorded, in a graph", GRAPH, graphed)],
        ),
        Table(
            "pcomm_allreduce of doubles, from the device to the host",
            has("norm", "", "pcomm-norm"),
            [SIZE, shown("MPI", MPI), shown("Recorded", of("pcomm-norm-recorded"))]
            + [shown("Call", norm), ratio("vs MPI", MPI, norm)],
        ),
        Table(
            "Committing the halo as a set",
            has("commit-set"),
            [SPACE, SIZE, shown("One channel", one), shown("26 channels", several)]
            + [ratio("Times as long", several, one)],
        ),
    ]


def losses(cases: List[Case]) -> Table:
    """Compares launched with launched, and graph with graph."""

    def winner(case: Case) -> Tuple[float, str]:
        found = [(1.0, "")]
        for mode in ("launch", "graph"):
            ours, other = case.best("pcomm", mode), case.best("@mpi,@merged,@peer", mode)
            if ours and other and other.high < ours.low:
                found.append((other.median / ours.median, f"{other.contender}, {mode}"))
        return min(found)

    return Table(
        "Where another library wins, by more than the spread",
        lambda case: not case.work.startswith("overlap") and bool(winner(case)[1]),
        [SPACE, SHAPE, ("Winner", lambda case: winner(case)[1])]
        + [("Its time over pcomm's", lambda case: f"{winner(case)[0]:.2f}×")],
    )


def leftovers(cases: List[Case], tables: List[Table]) -> Table:
    """Every timing of the cases that no other table shows, such as those of pcomm alone."""
    taken = [is_solver, *(table.wants for table in tables)]
    left = {case for case in cases if not any(wants(case) for wants in taken)}
    kinds = {(row.contender, row.mode, row.unit) for case in left for row in case.rows}
    columns = [
        shown(f"{name}, {mode}", of(name, mode), size_text if unit == "bytes" else figure)
        for name, mode, unit in sorted(kinds, key=lambda kind: (kind[1] != "launch", kind))
    ]
    work: Column = ("Round", lambda case: "fresh " * (case.work == "fresh") + SHAPE[1](case))
    return Table("Timings on their own", left.__contains__, [SPACE, work, *columns, route("pcomm")])


def render(table: Table, cases: List[Case]) -> str:
    runs: Dict[str, List[Case]] = {}
    for case in filter(table.wants, cases):
        runs.setdefault(f"{case.machine} ({case.source})", []).append(case)
    text = f"## {table.title}\n\n" if runs else ""
    for caption, chosen in runs.items():
        offered: List[Column] = [("Settings", lambda case: case.settings), *table.columns]
        columns = [column for column in offered if any(map(column[1], chosen))]
        rows = [[cell(case) for _, cell in columns] for case in chosen]
        text += f"{escape(caption)}:\n\n{markdown([name for name, _ in columns], rows)}\n"
    return text


SOLVERS = """\
## Whole programs

A step of heat3d, jacobi or particles, or an iteration of cg. pcomm's steps are replayed from a graph,
except in jacobi and the "launched" rows. "Split" rows ran on two pretend nodes, and jacobi's on one for
each rank. heat3d has a start and a wait around its interior, unless it is "exchange" or "fused".

"""


def solvers(cases: List[Case]) -> str:
    columns = [shown("MPI", MPI), *LAUNCHED[:2]]
    rows = [
        [case.work, str(case.machine.ranks), *(cell(case) for _, cell in columns), case.source]
        for case in filter(is_solver, cases)
    ]
    table = markdown(["Example", "Ranks", *(name for name, _ in columns), "Run"], rows)
    return f"{SOLVERS}{table}\n" if rows else ""


def all_tables(cases: List[Case]) -> str:
    tables = main_tables() + device_tables(cases) + layout_tables(cases)
    tables += step_tables() + reduction_tables()
    text = "".join(render(table, cases) for table in [*tables, leftovers(cases, tables)])
    return text + solvers(cases) + render(losses(cases), cases)

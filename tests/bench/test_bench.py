"""pcomm-bench's options, checks and CSV, and the report. Argument: the program to run."""

import csv
import io
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

REPORT = Path(__file__).resolve().parents[2] / "perf" / "report"
sys.path.insert(0, str(REPORT))
sys.dont_write_bytecode = True
import fitting  # noqa: E402
import model  # noqa: E402
import results  # noqa: E402
import tables  # noqa: E402

COMMAND = sys.argv[1:]
HEADER = (
    "format,work,space,size,messages,bytes,contender,role,mode,settings,route,median,low,high,unit,"
    "check,ranks,nodes,ranks_per_gpu,gpu,mpi,threads\n"
)


def bench(options):
    brief = "--space host --time 0.0001 --samples 3 --csv - "
    command = COMMAND + (brief + options).split()
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    return result, list(csv.DictReader(io.StringIO(result.stdout)))


class Benchmark(unittest.TestCase):
    def test_wrong_data_is_caught(self):
        result, rows = bench("--work halo --sizes 3 --contenders test-*,mpi-host")
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertEqual(
            [(row["contender"], row["check"], bool(row["vs_mpi"])) for row in rows],
            [("mpi-host", "ok", True), ("test-sound", "ok", True)]
            + [(f"test-{name}", "WRONG", False) for name in ("stale", "short", "scribble")],
        )

    def test_rebuilds_are_checked_and_set_beside_mpis(self):
        result, rows = bench("--work rebuild --sizes 5 --contenders pcomm,mpi-*,test-s[oth]*")
        self.assertEqual(result.returncode, 1, result.stderr)
        right = ("pcomm", "mpi-host", "mpi-types", "mpi-merged", "test-sound")
        self.assertEqual(
            [(row["contender"], row["mode"], row["check"], bool(row["vs_mpi"])) for row in rows],
            [(name, "rebuild", "ok", True) for name in right]
            + [(name, "rebuild", "WRONG", False) for name in ("test-stale", "test-short")],
        )

    def test_options_select_rows_and_ratios_take_the_best_baseline(self):
        result, rows = bench(
            "--contenders pcomm,mpi-* --work halo --sizes=4 --vary pcomm_timeout=50,60 "
            "--vary pcomm_routes=mpi,shm --work sweep --sizes 1K --messages 2 --contenders pcomm"
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        *halo, sweep = rows
        self.assertEqual((sweep["bytes"], sweep["settings"], sweep["vs_mpi"]), ("2048", "", ""))
        self.assertEqual(
            [row["settings"] for row in halo if row["role"] == "pcomm"],
            [f"pcomm_timeout={t} pcomm_routes={r}" for r in ("mpi", "shm") for t in (50, 60)],
        )
        for column, roles in (("vs_mpi", ["mpi"]), ("vs_best", ["mpi", "merged"])):
            best = min(float(row["median"]) for row in halo if row["role"] in roles)
            for row in halo:
                self.assertAlmostEqual(float(row[column]) * float(row["median"]) / best, 1, 2)
                self.assertEqual(row["bytes"], str(8 * (6**3 - 4**3)))
        self.assertIn("| halo 4 |", report(result.stdout.encode())[0].stdout)

    def test_sizes_and_times_as_people_type_them(self):
        options = "--work sweep --messages 1 --contenders pcomm --time 1ms --sizes 32kb,1.5K,1e3"
        result, rows = bench(options)
        self.assertEqual([row["size"] for row in rows], ["32768", "1536", "1000"], result.stderr)

    def test_bad_options_are_refused(self):
        for options, said in (
            ("--work sweep --sizes 12", "steps of 8, not 12"),
            ("--sizes 99999999999999999999G", "--sizes is"),
            ("--contenders pcom", "--contenders is"),
            ("--vary pcomm_packet_tile=512,big", "pcomm_packet_tile"),
        ):
            with self.subTest(options):
                result, rows = bench(options)
                self.assertEqual((result.returncode, rows), (2, []))
                self.assertIn(said, result.stderr)


def report(content=None, **folders):
    """Of run.csv, or of one in each of some folders."""
    with tempfile.TemporaryDirectory() as folder:
        named = folders or {"": content}
        files = {Path(folder, name, "run.csv"): its for name, its in named.items()}
        for path, its in files.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(its)
        command = [sys.executable, "-B", REPORT / "report.py", *files, "--charts", folder]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=100)
        return result, {svg.name: ElementTree.parse(svg) for svg in Path(folder).glob("*.svg")}


def made_up_run(launch=3, sides=(16, 64, 256)):
    """Times that follow the cost model exactly, with MPI at ten times a launched round."""
    text = HEADER
    cases = [("sweep", size, n, n * size, 0) for size in (8, 8192, 2**20) for n in (1, 26)]
    cases += [("halo", n, 26, 8 * ((n + 2) ** 3 - n**3), 2 * n * n) for n in sides]
    for work, size, messages, payload, scattered in cases:
        graph = 2 + 0.01 * messages + 2 * (payload / 500e3 + scattered * 1e-4)
        for name, role, mode, time in (
            ("pcomm", "pcomm", "launch", graph + launch),
            ("pcomm", "pcomm", "graph", graph),
            ("mpi-pinned", "mpi", "launch", 10 * (graph + launch)),
            ("mpi-copied", "mpi", "launch", 20 * (graph + launch)),
            ("mpi-merged", "merged", "launch", 5 * (graph + launch)),
        ):
            text += f"1,{work},device,{size},{messages},{payload},{name},{role},{mode},,memory,"
            text += f"{time},{time},{time},us,ok,2,1,2,<G|PU> & co,An MPI,single\n"
    return text


def saved(rows, separator=",", number=str):
    """As a spreadsheet would, which knows numbers from text."""
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(
        [number(cell) if cell.replace(".", "").isdigit() else cell for cell in row] for row in rows
    )
    return out.getvalue().encode()


def stored(name):
    """A file that version 0.2 wrote."""
    with (Path(__file__).parent / "format1" / name).open(encoding="utf-8") as file:
        return list(csv.reader(file))


def german(cell):
    whole, _, decimals = cell.partition(".")
    return f"{int(whole):,}".replace(",", ".") + f",{decimals}" * bool(decimals)


class Spreadsheets(unittest.TestCase):
    def text(self, content):
        result, _ = report(content)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def test_any_order_and_any_locale_give_the_same_tables(self):
        header, *rows = stored("halo-2-openmpi.csv")
        rows += stored("host-rest-openmpi.csv")[1:]
        plain = self.text(saved([header, *rows]))
        self.assertIn("| 16 | 32.8 | 24.2 | 4.67 | 7.04× | 5.18× |", plain)
        median = header.index("median")
        for name, content in {
            "by time": saved([header, *sorted(rows, key=lambda row: float(row[median]))]),
            "with the header": saved(random.Random(1).sample([header, *rows], len(rows) + 1)),
            "semicolons": saved([header, *rows], ";"),
            "decimal commas": saved([header, *rows], ";", lambda cell: cell.replace(".", ",")),
            "thousands": saved([header, *rows], "\t", german),
            "some of each": saved([header, *rows], ";", lambda cell: cell.replace(
                ".", "," if len(cell) > 7 else ".") + "0" * (cell[-4:-3] == ".")),
            "quoted commas": saved([header, *rows], ",", german),
            "points": saved([header, *rows], ",", lambda cell: str(float(cell))),
            "title": saved([["sep=;"], ["2026"], [f"{name.title()} " for name in header], *rows,
                            [""] * len(header)], ";"),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.text(content), plain)

    def test_a_number_with_two_readings_is_refused(self):
        text = "format;work;ranks;contender;microseconds\n1;cg;2;mpi;1,250\n"
        self.assertIn("line 2: its microseconds, '1,250', has", report(text.encode())[0].stderr)
        self.assertIn("| 1.25 | 0.500 |", self.text((text + "1;cg;2;pcomm;0,5\n").encode()))

    def test_a_case_that_was_timed_twice_keeps_each_timings_rows_together(self):
        def line(name, time, mpi):
            return f"1,halo,host,4,26,8,{name},{name},launch,,,{time},0,99,us,ok,2,1,0,,,single," \
                   f"{mpi / time}\n"

        header = HEADER.replace("\n", ",vs_best\n")
        lines = [line("pcomm", 1, 8), line("mpi", 8, 8), line("pcomm", 2, 6), line("mpi", 6, 6)]
        for order in ((0, 1, 2, 3), (1, 3, 0, 2)):
            text = self.text((header + "".join(lines[i] for i in order)).encode())
            self.assertRegex(text, r"8.00 \| 1.00 \| 8.00×.*\n.* 6.00 \| 2.00 \| 3.00×")
        by_time = header + "".join(lines[i] for i in (0, 2, 3, 1))
        self.assertIn("timed more than once", report(by_time.encode())[0].stderr)


class Report(unittest.TestCase):
    def test_files_of_one_name_stay_apart(self):
        result, charts = report(before=made_up_run(5).encode(), after=made_up_run(3).encode())
        self.assertEqual(result.returncode, 0, result.stderr)
        for folder, launch in (("before", "5.00"), ("after", "3.00")):
            self.assertEqual(result.stdout.count(f"({folder}/run.csv):"), 2)
            model_text = result.stdout.split(f"## Cost model of {folder}\n")[1].split("##")[0]
            self.assertIn(f"| launch | {launch} µs", model_text)
            self.assertIn(f"{folder}-projection.svg", charts)
            self.assertIn(f"{folder}-run-device-halo.svg", charts)

    def test_an_examples_stored_times_are_read(self):
        text = report(saved(stored("cg-2-openmpi.csv")))[0].stdout
        self.assertIn("| cg | 2 | 63.6 | 26.9 | 2.36× |", text)

    def test_the_manuals_results_are_read(self):
        files = list((REPORT.parents[1] / "docs/results").glob("*.csv"))
        sources = {case.source for case in results.read(files)}
        self.assertTrue(files)
        self.assertEqual(sources, {file.name for file in files})

    def test_one_contender_alone_gives_a_table(self):
        header, *rows = stored("halo-2-openmpi.csv")
        rows += stored("host-rest-openmpi.csv")[1:]
        for name in ("pcomm", "pcomm-types", "mpi-pinned"):
            with self.subTest(name):
                kept = [row for row in rows if row[header.index("contender")] == name]
                text = report(saved([header, *kept]))[0].stdout
                times = [float(row[header.index("median")]) for row in kept if "us" in row]
                self.assertTrue(times)
                for time in times:
                    self.assertIn(f"| {results.figure(time)} |", text)

    def steps(self, timings):
        """The lines of Python that a report runs."""
        text = made_up_run(sides=range(8, 2 + timings // 2))
        commits = "1,commit-indices,host,{},1,8,pcomm,pcomm,time,,,5,5,5,us,ok,2,1,0,,,single\n"
        text += "".join(map(commits.format, range(1, timings)))
        count = 0

        def step(*_):
            nonlocal count
            count += 1
            return step

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.csv")
            path.write_text(text)
            sys.settrace(step)
            try:
                cases = results.read([path])
                text = tables.all_tables(cases) + model.model(cases, model.Network())[0]
            finally:
                sys.settrace(None)
        self.assertIn(f"Fitted to {timings} timings", text)
        return count

    def test_work_is_linear_in_the_timings(self):
        self.assertLess(self.steps(400), 11 * self.steps(40))

    def test_each_timing_is_predicted_without_itself(self):
        numbers = random.Random(1)
        rows = [[numbers.random() for _ in range(3)] for _ in range(8)]
        for i, found in enumerate(fitting.fits_without_each(rows)):
            for a, b in zip(found, fitting.fit(rows[:i] + rows[i + 1 :])):
                self.assertAlmostEqual(a, b)
        # Unconstrained, these two would give 2 and -1.
        self.assertEqual(fitting.fit([[1, 1], [2, 3]]), [0.6, 0])

    def test_tables_charts_and_model(self):
        result, charts = report(made_up_run().encode())
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout.count("| 10.0× | 5.00× |"), 9)
        for said in ("3.00 µs", "2.00 µs", "10.0 ns", "500 GB/s", "0.100 ns", "median error of 0%"):
            self.assertIn(said, result.stdout)
        self.assertIn(r"\<G\|PU\> \& co", result.stdout)
        names = ["projection", "run-device-halo", "run-device-sweep-1", "run-device-sweep-26"]
        self.assertEqual(sorted(charts), [f"{name}.svg" for name in names])
        self.assertIn("<G|PU> & co", "".join(charts["run-device-halo.svg"].getroot().itertext()))

    def test_files_as_other_programs_save_them(self):
        text = made_up_run()
        plain = report(text.encode())[0].stdout
        for encoding in ("utf-8-sig", "utf-16"):
            saved = (HEADER + text + "\n").replace("\n", "\r\n").encode(encoding)
            self.assertEqual(report(saved)[0].stdout, plain)

    def test_bad_files_are_refused(self):
        for text, said in (
            (made_up_run().replace(",ok,", ",WRONG,", 1), "line 2: pcomm delivered wrong data"),
            (made_up_run().replace("\n1,", "\n2,"), "its format is '2'"),
            (made_up_run()[:-50], "line 46"),
            ("a,b\n1,2\n", "no column"),
            ("", "no results"),
        ):
            result, _ = report(text.encode())
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(said, result.stderr)

    def test_what_leaves_a_node(self):
        self.assertEqual(model.grid_of(10_000), (25, 20, 20))
        self.assertEqual(model.off_node(8, 8, 10), (0, 0))
        self.assertEqual(model.off_node(64, 1, 10), (8 * (12**3 - 10**3), 26))
        # A node holds a whole row of the 4 x 4 x 4 grid, so two faces stay on it.
        self.assertEqual(model.off_node(64, 4, 10), (8 * (12**3 - 10**3 - 200), 24))


unittest.main(argv=sys.argv[:1])

"""The loader and the checker, through pcomm-plan check and show.

usage: tool_test.py PCOMM_PLAN [unittest's arguments]
"""

import json
import re
import resource
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from plans import HALVES, PLANS, forward, idle, loop, make, meet, others, pair, racy_pipeline
from writer import GROUP, inp, local, move, out, scratch, sync, write

TOOL = sys.argv[1]
OP = "gpus[1].threadblocks[0].ops[0]"
GONE = object()


def tool(*arguments, memory=None):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))

    done = subprocess.run([TOOL, *arguments], capture_output=True, timeout=100, check=False,
                          preexec_fn=limit if memory else None)
    return done.returncode, (done.stdout + done.stderr).decode()


def changed(plan, path, value):
    """A copy, with the value at a path such as gpus[1].id replaced."""
    plan = node = json.loads(json.dumps(plan))
    *keys, last = (int(key) if key.isdigit() else key for key in re.findall(r"\w+", path))
    for key in keys:
        node = node[key]
    if value is GONE:
        del node[last]
    else:
        node[last] = value
    return plan


def paths_of_keys(value, path=""):
    """Each key in a plan, with the path to its object."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from paths_of_keys(item, f"{path}[{i}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            prefix = f"{path}." if path else ""
            yield prefix, key, item
            yield from paths_of_keys(item, prefix + key)


class Case(unittest.TestCase):
    def run_on(self, plans, *command):
        """One process for all of them. Returns its status, and what it said of each."""
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{i}.json") for i in range(len(plans))]
            for path, plan in zip(paths, plans):
                text = json.dumps(plan) if isinstance(plan, dict) else plan
                path.write_bytes(text.encode() if isinstance(text, str) else text)
            status, said = tool(*command, *paths)
        if command[0] == "show":
            return status, said
        lines = said.splitlines()
        return status, ["\n".join(line.removeprefix(f"{path}: ") for line in lines
                                  if line.startswith(f"{path}: ")) for path in paths]

    def expect(self, status, cases, *options):
        """Each case is a plan, and then what must be said of it."""
        got, answers = self.run_on([plan for plan, *_ in cases], "check", *options)
        for (_, *parts), answer in zip(cases, answers):
            with self.subTest(parts[0]):
                self.assertEqual(answer.startswith("ok at"), status == 0, answer)
                for part in parts:
                    self.assertIn(part, answer)
        self.assertEqual(got, status)

    def show(self, plan):
        status, said = self.run_on([plan], "show")
        self.assertEqual(status, 0, said)
        return said


class Files(Case):
    plan = make("respkt")
    text = json.dumps(plan, indent=2)

    def test_a_file_reads_the_same_however_it_was_saved(self):
        text = self.text
        extra = changed(changed(self.plan, "note", {"a": [None, 1.5]}), f"{OP}.comment", "é")
        forms = [text.encode("utf-8-sig"), text.replace("\n", "\r\n"), text.replace("\n", "\r"),
                 text.encode("utf-16"), text.encode("utf-16-be"), f"\n\t{text}\n\n",
                 text.replace('"collective"', '"colletive"'), text.replace(": 0,", ": 0.0,"),
                 json.dumps(self.plan, sort_keys=True), json.dumps(extra, ensure_ascii=False),
                 changed(self.plan, "max_message_size", 2**64 - 1),
                 changed(self.plan, "max_message_size", float(2**64))]
        status, said = self.run_on(forms, "show")
        self.assertEqual((status, said), (0, self.show(self.plan) * len(forms)))

    def test_text_that_is_no_plan_is_refused_with_its_line(self):
        text, lines = self.text, self.text.count("\n") + 1
        self.expect(1, [
            ("", "the file is empty"),
            (f"\nGenerating...\n{text}", "line 2, column 1: a plan begins with '{'"),
            (f"[{text}]", "a plan begins with '{'"),
            (f"{text}\ndone", f"line {lines + 1}, column 1: there is more text after"),
            (text[:200], "the file ends in the middle of the plan"),
            (text.replace('"LL",', '"LL"'), "line 5, column 3: not valid JSON"),
            (text.replace('"LL",', '"LL"').replace("\n", "\r\n"), "line 5, column 3"),
            (text.replace("true", "tr\0ue", 1), "line 5, column 16: a zero byte"),
            (text[:-2] + ",\n}", f"line {lines - 1}, column 4: not valid JSON: remove this last"),
            (text.replace('"LL",', '"LL", // packets'), "line 4, column 21", "this comment")])

    def test_bad_text_within_a_rank_is_refused_with_its_line(self):
        lines = self.text.splitlines()
        at = max(i for i, line in enumerate(lines) if line.strip() == '"name": "ppkt",')

        def with_line(line):
            return "\n".join([*lines[:at], line, *lines[at + 1:]])

        self.expect(1, [(with_line(line), f"line {at + 1}, column {column}: not valid JSON")
                        for line, column in (('"name" 1,', 8), ('"name": 1]],', 10),
                                             ('"name": {{', 10), ('"name": "a" "b,', 13))])
        self.expect(1, [("\n".join(lines[:at]), f"line {at}, ", "ends in the middle")])

    def test_lack_of_memory_is_called_so(self):
        most = 256 << 20
        if tool("--version", memory=most)[0]:
            self.skipTest("pcomm-plan does not start under ulimit -v, as with a sanitizer")
        least = next(m for m in range(8 << 20, most, 4 << 20) if not tool("-h", memory=m)[0])
        plan = pair(lambda _: [[move("copy", [inp(0)], [out(0)])] * 2000])
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(plan, file)
            file.flush()
            for memory in range(least, least + most, 2 << 20):
                status, said = tool("check", file.name, memory=memory)
                if not status:
                    break
                self.assertEqual(status, 1, said)
                self.assertIn("out of host memory", said)
        self.assertEqual(status, 0)
        self.assertGreater(memory, least + (8 << 20))

    def test_a_file_that_cannot_be_read_is_named(self):
        self.assertEqual(tool("check", "/"), (1, "/: cannot be read: Is a directory\n"))

    def test_limits(self):
        with tempfile.NamedTemporaryFile() as file:
            file.truncate((1 << 30) + 1)
            self.assertIn("over the limit of 1 GiB", tool("check", file.name)[1])
        self.expect(1, [
            ('{"gpus":[{"a":[' + "[]," * (1 << 20), "1048576 objects and lists in a rank"),
            ('{"a":' + "[" * 40, "nested over 32 levels deep"),
            ('{"a":[' + "[]," * (1 << 20), "over the limit of 1048576 objects and lists"),
            ('{"a":[' + "0," * (4 << 20), "over the limit of 4194304 values"),
            (changed(self.plan, "gpus", [{}] * 1025), "gpus: has 1025 entries, over the limit"),
            (changed(self.plan, "gpus[0].threadblocks", [{}] * 1025), "over the limit of 1024"),
            (changed(self.plan, "gpus[0].scratch_chunks", 2**24 + 1), "from 0 to 16777216")])
        self.expect(1, [(make("pipeline"), "over the limit of 8388608 steps")], "--size", "1000G")

    def test_control_characters_in_labels_are_not_printed(self):
        self.assertIn("a?[2Jb?: ", self.show(changed(self.plan, "name", "a\x1b[2Jb\n")))


class Values(Case):
    def refuse(self, plan, *cases):
        """Each case is a path, a value for it, the cause, and any other path to blame."""
        self.expect(1, [(changed(plan, path, value), f"{blamed[0] if blamed else path}: ", cause)
                        for path, value, cause, *blamed in cases])

    def test_the_top_level(self):
        self.refuse(
            make("put"),
            ("name", GONE, "is missing or null; expected a string"),
            ("collective", GONE, "is missing"),
            ("protocol", 1, "expected a string, but found 1"),
            ("inplace", "n/a", 'expected true or false, but found "n/a"'),
            ("gpus", [], "is empty"),
            ("gpus[1]", 7, "expected an object"),
            ("gpus[1].id", 0, "must equal the entry's position, 1"),
            ("gpus[0]", {"id": 0}, "has neither input_chunks"),
            ("gpus[1].input_chunks", 1.5, "expected a whole number"),
            ("gpus[1].threadblocks[0].id", 3, "must equal the entry's position, 0"),
            ("num_threads_per_block", 2048, "from 1 to 1024"),
            ("buffer_alignment", 0, "from 1 to"),
            ("min_message_size", -1, "a whole number of bytes"))

    def test_the_current_format(self):
        block = "gpus[1].threadblocks[0]"
        self.refuse(
            make("put"),
            ("gpus[1].channels[0].connected_to[0]", 2, "the number of ranks is 2"),
            ("gpus[1].channels[0].channel_type", "sm", 'one of "memory", "port", "switch"'),
            ("gpus[1].remote_buffers[0].rank", 2, "out of range"),
            ("gpus[1].remote_buffers[0].type", "x", 'one of "i", "o", "s"'),
            (f"{block}.channels[0].channel_ids[0]", 1, "the rank's channels of this type is 1"),
            (f"{block}.remote_buffer_refs[0].remote_buffer_ids[0]", 1, "remote buffers is 1"),
            (f"{block}.ops[2].channel_ids[0]", 1, "the block's channels of this type is 1"),
            (f"{block}.ops[2].name", "flush", "flush needs port channels", f"{block}.ops[2]"),
            (f"{block}.ops[4].src_buff", [], "has 0 entries, but copy takes 1"),
            (f"{block}.ops[4].channel_type", "port", "copy cannot use port channels"),
            (f"{OP}.name", "tpkt", '"tpkt" is not an operation of the current format'),
            (f"{OP}.name", "pws", "pws needs port channels", OP),
            (f"{OP}.channel_type", "switch", "put cannot use switch channels"),
            (f"{OP}.dst_buff[0].buffer_id", 1, "out of range"),
            (f"{OP}.dst_buff[1]", GONE, "pairs 2 sources with 1 destinations", OP),
            (f"{OP}.dst_buff[0].size", 2, "differ in length: 1 and 2 chunks", OP),
            (f"{OP}.src_buff[0].index", -1, "but found -1"),
            (f"{OP}.reduce_op", "prod", 'one of "sum", "min", "max"'),
            (f"{OP}.tbg_info", {"tb_id": 2, "tbg_size": 2}, "from 0 to 1", f"{OP}.tbg_info.tb_id"))
        self.refuse(
            make("pipeline"),
            (f"{OP}.iter_context.unit_size", 0, "from 1 byte"),
            (f"{OP}.ops[0].semaphore_ids[0]", 2, "the rank's semaphores is 2"),
            (f"{OP}.ops[1]", {"name": "pipeline"}, "pipelines cannot be nested"))
        self.refuse(
            make("glre"),
            ("gpus[1].channels[0].rank_groups[0].ranks", [0], "does not list its own rank"),
            ("gpus[1].channels[0].rank_groups[0].ranks", [1, 1], "lists rank 1 twice"),
            (f"{OP}.buffer_type", "o", "bound to the input buffer"))
        self.refuse(make("pwsf", 4), ("gpus[1].threadblocks[0].ops[2].channel_ids[0]", 0,
                                      "is on rank 2, but its channel leads to rank 0",
                                      "gpus[1].threadblocks[0].ops[2]"))
        self.refuse(make("port_ppkt"), (f"{OP}.dst_buff[0].type", "o", "only be in scratch", OP))

    def test_the_legacy_format(self):
        self.refuse(
            make("put", legacy=True),
            ("gpus[1].chunkGroups", 3, "3 groups do not divide the 2 chunks"),
            ("gpus[1].channels[0].type", "tcp", 'one of "memory", "sm", "port", "proxy", "nvls"'),
            ("gpus[1].threadblocks[0].channels[0].cids[0]", 1, "out of range"),
            (f"{OP}.name", "upkt", "is not an operation of the legacy format"),
            (f"{OP}.cnt", GONE, "is missing"),
            (f"{OP}.reduce_op", "max", 'one of "sum", but found "max"'),
            (f"{OP}.ctype", "nvls", "put cannot use switch channels"),
            (f"{OP}.o_cids[0].id", 1, "out of range"),
            (f"{OP}.o_buff.dst", "o", "these buffers is 0", f"{OP}.o_cids[0].id"))

    def test_a_key_in_another_case_or_with_other_underscores_is_refused(self):
        plans = [make(name) for name in ("recpkt_max", "group_min", "pipeline", "glre", "gstore",
                                         "barrier", "pwsf")]
        plans += [make(name, legacy=True) for name in ("get", "res", "glres", "barrier", "rres")]
        cases, seen = [], set()
        for plan in plans:
            for prefix, key, value in paths_of_keys(plan):
                kind = ("inputChunks" in plan["gpus"][0], re.sub(r"\d+", "", prefix), key)
                if kind in seen or "deps[" in prefix:
                    continue
                seen.add(kind)
                camel = re.sub("_(.)", lambda match: match[1].upper(), key)
                snake = re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", key)
                for wrong in {camel, snake, key.upper(), f"_{key}"} - {key}:
                    both = changed(plan, prefix + wrong, value)
                    said = f'{prefix}{wrong}: is not a key of the format; write "{key}"'
                    cases += [(both, said), (changed(both, prefix + key, GONE), said)]
        self.assertGreater(len(seen), 100)
        self.expect(1, cases)
        self.expect(1, [(changed(make("re", legacy=True), f"{OP}.reduceOp", "max"), "reduceOp")])

    def test_both_generations_lower_to_the_same(self):
        def moves(plan):
            lines = [line[20:] for line in self.show(plan).splitlines() if " = " in line]
            return [re.sub(r"channel \d+", "channel", line) for line in lines]

        for name in ("put", "get", "pwsf", "port_ppkt", "res", "rres", "respkt", "glres"):
            self.assertEqual(moves(make(name, 4)), moves(make(name, 4, legacy=True)), name)
            self.assertTrue(moves(make(name)))

    def test_the_listing(self):
        self.assertIn("""\
rank 1: 2 input, 2 output and 4 scratch chunks
  block 0
      0 ppkt        rank0.scratch[1]* = input[0]
      1 respkt      input[1], rank0.scratch[3]* = sum(scratch[0]*, input[1])
      2 upkt        output[0] = scratch[2]*
""", self.show(make("respkt")))


class Sizes(Case):
    def test_chunks_of_the_current_format_are_even(self):
        ranged = {**make("rre"), "min_message_size": 160, "max_message_size": 320}
        self.expect(1, [(make("rre"), "it admits an input of k * 80 bytes")], "--size", "96")
        for size, status in ((80, 1), (160, 0), (320, 0), (400, 1)):
            said = "where the input is from 160 to 320 bytes" if status else f"ok at {size}"
            self.expect(status, [(ranged, said)], "--size", str(size))

    def test_legacy_chunks_fall_by_their_groups(self):
        """160 bytes in 4 chunks are 48, 48, 32, 32; or in two groups 48, 32, 48, 32."""

        def copies(groups, source, target):
            plan = pair(lambda _: [[move("copy", [inp(source)], [out(target)])]], (4, 4, 0),
                        legacy=True)
            for rank in plan["gpus"]:
                rank["chunkGroups"] = groups
            return plan

        self.expect(0, [(copies(1, 0, 1), "ok"), (copies(1, 2, 3), "ok"), (copies(2, 0, 2), "ok"),
                        (copies(2, 1, 3), "ok")], "--size", "160")
        self.expect(1, [(copies(1, 0, 2), "differ in length"),
                        (copies(2, 0, 1), "differ in length"),
                        (copies(4, 0, 0), "does not admit")], "--size", "160")
        self.expect(1, [(copies(1, 0, 0), "does not admit")], "--size", "48")

    def test_a_group_of_blocks_cuts_80_bytes_into_32_32_and_16(self):
        def slices(first, second):
            return pair(lambda _: [[move("copy", [inp(0)], [out(0)],
                                         tbg_info={"tb_id": first, "tbg_size": 3})],
                                   [move("copy", [second], [out(0)])]])

        self.expect(1, [(slices(1, scratch(0)), "bytes 32 to 63 of rank 0's output"),
                        (slices(2, scratch(0)), "bytes 64 to 79 of rank 0's output")],
                    "--size", "80")


def barrier(blocks):
    return local("barrier", barrier_id=0, num_threadblocks=blocks)


def send(peer, name="put", via="memory"):
    return move(name, [inp(0)], [scratch(0, rank=peer)], via)


def greet(peer):
    return sync("signal", [peer]), sync("wait", [peer])


KEEP = move("copy", [scratch(0)], [out(0)])
UNPACK = move("upkt", [scratch(0)], [out(0)])
SPOIL = move("copy", [out(0)], [inp(0)])


class Checker(Case):
    def test_every_plan_of_the_tests_passes(self):
        self.expect(0, [(make(name, 3), "ok") for name in PLANS])

    def test_operands_out_of_range(self):
        self.expect(1, [
            (pair(lambda _: [[move("copy", [inp(0)], [out(1)])]]), "out of range: gpus[0]"),
            (pair(lambda p: [[move("put", [inp(0)], [scratch(2, rank=p)])]]), "rank 1's scratch"),
            (pair(lambda p: [[move("ppkt", [inp(0)], [scratch(2, rank=p)])]], **HALVES),
             "out of range"),
            (pair(lambda _: [[move("gstore", [inp(0)], [out(1, rank=GROUP)], "switch")]]),
             "out of range")])

    def test_signals_and_waits_must_match(self):
        release, acquire = (local(n, semaphore_ids=[0]) for n in ("sem_release", "sem_acquire"))
        self.expect(1, [
            (pair(lambda p: [[sync("signal", [p])]]),
             "unmatched signal: memory channel 0 from rank 0 to rank 1", "1, but waits: 0"),
            (pair(lambda p: [[sync("signal", [p]), sync("wait", [p, p])]]),
             "deadlock: ", "signals: 1, but waits: 2"),
            (pair(lambda p: [[sync("signal", [p]), sync("wait", [p], "port")]]), "port channel 0"),
            (pair(lambda _: [[release]], semaphores=[0]), "releases: 1, but acquires: 0"),
            (pair(lambda _: [[acquire]], semaphores=[1]), "releases: 0, but acquires: 1")])

    def test_deadlocks(self):
        release, acquire = (local(n, semaphore_ids=[0]) for n in ("sem_release", "sem_acquire"))
        self.expect(1, [
            (pair(lambda p: [[sync("wait", [p]), sync("signal", [p])]]),
             f"deadlock: {OP} (wait) waits for ever on memory channel 0 from rank 0 to rank 1"),
            (pair(lambda p: [[UNPACK, send(p, "ppkt")]], **HALVES), "for ever for packets in"),
            (pair(lambda _: [[acquire, release]], semaphores=[0]), "for ever on semaphore 0"),
            (pair(lambda _: [[barrier(3)], [barrier(3)]]), "which 2 of 3 blocks reach"),
            (pair(lambda _: [[barrier(2)], [barrier(3)]]), "barrier count: "),
            (pair(lambda _: [[UNPACK]], **HALVES), f"no writer: {OP} (upkt)"),
            (pair(lambda p: [[send(p), UNPACK]], **HALVES), "no writer: ")])

    def test_races(self):
        self.expect(1, [
            (pair(lambda p: [[send(p), KEEP]]), "race: ", "(put) writes bytes 0 to 63", "(copy)"),
            (pair(lambda p: [[*greet(p), send(p), KEEP]]), "race: "),
            (pair(lambda p: [[send(p), *greet(p)], [KEEP]]), "race: "),
            (pair(lambda p: [[send(p)], [*greet(p), KEEP]]), "race: "),
            (pair(lambda p: [[send(p, via="port"), *greet(p), KEEP]]), "race: "),
            (pair(lambda p: [[send(p, "pws", "port"), SPOIL, sync("wait", [p], "port")]]),
             "(pws) reads bytes 0 to 63 of rank 0's input"),
            (pair(lambda _: [[move("copy", [inp(0)], [out(0)])], [KEEP]]), "writes them"),
            (pair(lambda _: [[move("copy", [inp(0, 2)], [inp(1, 2)])]], (3, 3, 0)), "overlap"),
            (pair(lambda p: [[send(p, "ppkt"), UNPACK, *greet(p),
                              move("ppkt", [out(0)], [scratch(0, rank=p)]), UNPACK]], **HALVES),
             "may take what was there before")])
        self.expect(0, [
            (pair(lambda p: [[send(p), *greet(p), barrier(2)], [barrier(2), KEEP]]), "ok"),
            (pair(lambda p: [[send(p, "pwsf", "port"), SPOIL, sync("wait", [p], "port")]]), "ok")])

    def test_a_plan_must_not_count_on_which_block_takes_a_signal(self):
        def program(peer):
            return [[sync("signal", [peer]), send(peer), sync("signal", [peer])],
                    [sync("wait", [peer])], [local("nop"), sync("wait", [peer]), KEEP]]

        self.expect(1, [(pair(program), "race: ")])

    def test_what_replay_needs(self):
        self.expect(0, [
            (make("rres"), "safe to repeat as written"),
            (make("ppkt", legacy=True), "safe to repeat as written"),
            (make("ppkt", 4, legacy=True), "pcomm adds an opening handshake"),
            (make("ppkt"), "pcomm adds an opening handshake"),
            (make("glres"), "pcomm adds a closing handshake"),
            (make("pws"), "pcomm adds a flush of port channels")])

    def test_a_packet_orders_only_the_element_that_it_carries(self):
        def answered(part, spoilt, via="memory"):
            """Sends two chunks. The peer answers one, and another block then overwrites one."""
            source = scratch(4, 2) if via == "port" else inp(0, 2)
            spoil = (move("cpkt", [out(2)], [scratch(4 + spoilt)]) if via == "port"
                     else move("copy", [out(2)], [inp(spoilt)]))
            return pair(lambda p: [
                [*[move("cpkt", [inp(0, 2)], [source])] * (via == "port"),
                 move("ppkt", [source], [scratch(0, 2, rank=p)], via)],
                [move("upkt", [scratch(part)], [out(0)]), *greet(p), spoil]], (3, 3, 6), **HALVES)

        def returned(index):
            """The peer sends both chunks back, and each lands in the input as it comes."""
            return pair(lambda p: [
                [move("ppkt", [inp(0, 2)], [scratch(0, 2, rank=p)])],
                [move("rppkt", [scratch(0, 2)], [scratch(2, 2, rank=p)])],
                [move("upkt", [scratch(2, 2)], [inp(index, 2)])]], (3, 3, 4), **HALVES)

        def passed_on(spoilt):
            """Only the first of the two chunks that the peer passes on is its own."""
            return pair(lambda p: [
                [move("ppkt", [inp(0)], [scratch(0, rank=p)])],
                [move("cpkt", [inp(1)], [scratch(1)])],
                [move("rppkt", [scratch(0, 2)], [scratch(2, 2, rank=p)])],
                [move("upkt", [scratch(2 + spoilt)], [out(0)]), SPOIL]], (2, 2, 4), **HALVES)

        # As returned(1), but the peer begins to send back only when all has come.
        returned_later = pair(lambda p: [
            [move("ppkt", [inp(0, 2)], [scratch(0, 2, rank=p)])],
            [move("upkt", [scratch(0, 2)], [out(0, 2)]),
             move("ppkt", [out(0, 2)], [scratch(2, 2, rank=p)])],
            [move("upkt", [scratch(2, 2)], [inp(1, 2)])]], (3, 3, 4), **HALVES)

        self.expect(0, [(plan, "ok") for plan in (
            answered(0, 0), answered(1, 1), answered(0, 0, "port"), returned(0), passed_on(0),
            returned_later)])
        self.expect(1, [
            (answered(0, 1), "(ppkt) reads bytes 64 to 127 of rank 0's input"),
            (answered(1, 0), "(ppkt) reads bytes 0 to 63 of rank 0's input"),
            (answered(0, 1, "port"), "(ppkt) reads bytes 640 to 767 of rank 0's scratch"),
            (returned(1), "(ppkt) reads bytes 64 to 127 of rank 0's input"),
            (passed_on(1), "(ppkt) reads bytes 0 to 63 of rank 0's input")])

    def test_a_racy_pipeline_is_refused_at_any_size(self):
        for size in ("4K", "4M"):
            self.expect(1, [(racy_pipeline(), "race: ")], "--size", size)

    def test_a_race_in_the_last_iteration_of_many(self):
        """The reader's signals are one behind, so nothing guards the last window."""

        def lagging(rank):
            if rank:
                return [[loop(sync("wait", [0])), move("copy", [scratch(0)], [out(0)]),
                         sync("wait", [0])]]
            return [[sync("signal", [1]), loop(send(1), sync("signal", [1]))]]

        self.expect(1, [(write("test", 2, (1, 1, 1), lagging), "bytes 16776192 to 16777215")],
                    "--size", "16M")

    def test_a_long_pipeline_is_proven(self):
        self.expect(0, [(make("pipeline"), "ok at 16777216")], "--size", "16M")
        whole = pair(lambda p: [[loop(send(p), unit=1 << 19), *greet(p), KEEP]])
        self.expect(0, [(whole, "ok at 8589934592")], "--size", "8G")

    def test_all_pairs_on_many_ranks(self):
        n = 72

        def put(me, peer):
            return move("put", [inp(0)], [out(me, rank=peer)])

        def block_for_each_peer(me):
            return [[*greet(peer), put(me, peer), *greet(peer)] for peer in others(me, n)]

        def between_barriers(me):
            return [[*meet(me, n), barrier(n), barrier(n), *meet(me, n)],
                    *([barrier(n), put(me, peer), barrier(n)] for peer in others(me, n))]

        safe = [write("allgather", n, (1, n, 0), program)
                for program in (block_for_each_peer, between_barriers)]
        self.expect(0, [(plan, "safe to repeat as written") for plan in safe])
        racy = changed(safe[0], "gpus[70].threadblocks[5].ops[2].dst_buff[0].index", 69)
        self.expect(1, [(racy, "race: ", "rank 4's output (chunk 69)")])

    def test_scratch_must_be_written_before_it_is_read(self):
        half = move("copy", [inp(0)], [scratch(0)], tbg_info={"tb_id": 0, "tbg_size": 2})
        self.expect(1, [
            (pair(lambda _: [[KEEP]]), f"uninitialised: {OP} (copy) reads bytes 0 to 63 of rank 1"),
            (pair(lambda _: [[KEEP]], legacy=True), "uninitialised: "),
            (pair(lambda _: [[half, KEEP]]), "uninitialised: ", "bytes 32 to 63"),
            (pair(lambda _: [[KEEP, move("copy", [inp(0)], [scratch(0)])]]), "uninitialised: "),
            (pair(lambda _: [[move("re", [scratch(0), inp(0)], [scratch(0)])]]), "uninitialised: "),
            (pair(lambda p: [[move("get", [scratch(1, rank=p)], [out(0)])]]), "scratch (chunk 1)")])
        self.assertNotIn("uninit", self.run_on([pair(lambda p: [[KEEP, send(p)]])], "check")[1][0])

    def test_a_rank_may_have_no_buffers(self):
        plans = (idle(2), idle(3, legacy=True), forward(3, "memory"), forward(3, "port"))
        self.expect(0, [(plan, "ok at 64 bytes") for plan in plans])
        self.assertIn("admits an input of k * 16 bytes", self.show(idle(2)))

    def test_a_plan_passes_at_8_gib(self):
        self.expect(0, [(make(name, 4), "ok at 8589934592") for name in ("put", "respkt", "glres")],
                    "--size", "8G")


class CommandLine(unittest.TestCase):
    def test_bad_ones(self):
        for arguments, cause in (([], "the command must be"), (["check"], "needs a file"),
                                 (["check", "--size", "1x", "f"], "--size takes bytes"),
                                 (["show", "--size=1", "f"], "show has no option '--size'"),
                                 (["run", "--type", "char", "f"], "one of int32, "),
                                 (["run", "--rounds", "0", "f"], "from 1 to")):
            status, said = tool(*arguments)
            self.assertEqual(status, 2)
            self.assertIn(cause, said)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[2:], verbosity=2)

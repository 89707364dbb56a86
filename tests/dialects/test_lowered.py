"""Every op of `loop`, `simd`, `host` and `device` prints and parses back, and its verifier refuses what it should."""

import pytest
from ir import function, in_map, parsed, printed
from lowerdeck.dialects import device, host, loop, simd
from lowerdeck.passes.running import first_defect

ARGUMENTS = {"x": "4x6xf32", "open": "{n}xf32", "bytes": "64xi8"}
VALUES = """%f = simd.constant <value=-0.0> : f32
%i = simd.constant <value=-3> : i32
%b = simd.constant <value=True> : i1
%v = simd.load %x[row * 6 + lane] : <4x6xf32>
"""
KERNEL = """host.kernel (w0 < 2) <symbol="fill", sizes=[n]> {
^bb0(%to: !host.buffer<f32>):
%one = simd.constant <value=float("inf")> : f32
simd.store %to[n - 1 - w0], %one
}"""
WRITTEN = "%f = simd.constant <value=1.5> : f32\nloop.write %out[i0], %f"


def in_body(text):
    return in_map(VALUES + text)


def in_items(count, text):
    return in_map(f"device.items (l0 < {count}) {{\n{VALUES}{text}\n}}")


def contraction(parameters, factors):
    return f"%a = loop.contract (k0 < 2) <rows=[i0], {parameters}> : f32 {{\nloop.yield {factors}\n}}"


PAIRED, BLOCKS = 'form="paired"', 'dot=[dtype("ui8"), dtype("i8")], form="scaled_blocks", small=True'
ATTEND = "%a = loop.attend (k0 < n) : f32 {\n%t = loop.read %open[k0] : f32\nloop.yield %t, %f\n}"
MATRIX = """%l = simd.load %bytes[lane] : <1x4xi8>
%a = device.matrix %l, %l, %i <instruction="mma.m8n8k16.s8"> : <1x2xi32>"""
VALID_IN_BODY = [
    ATTEND,
    "loop.each (j0 < n - 1) {\n%a = loop.read %open[i0 * (n - 1) + j0] <shape=[4 * n - 4]> : f32\n}",
    contraction(PAIRED, "%f, %f, %f, %f, %f, %f"),
    contraction(BLOCKS, "%f, %f, %i, %i, %i, %i"),
    contraction(BLOCKS, "%f, %f, %f, %f, %i, %i, %i, %i"),
    "%a = loop.read %x[3 - i0, (i0 * 5) % 6] : f32\nloop.write %out[i0], %a",
    "%a = loop.read %x[i0, 0, 1] <shape=[4, 2, 3]> : f32",
    "loop.each (j0 < n, j1 < i0 + 1) {\n%a = simd.index <value=min(j0 // 2, j1)> : i64\n}",
    '%a = loop.reduce (k0 < n) <kind="max"> : f32 {\n%t = loop.read %open[k0] : f32\nloop.yield %t\n}',
    "%a = loop.for %f (k0 < 6) <start=2, unroll=2> : <4x6xf32> {\n^bb0(%s: !simd.tile<4x6xf32>):\nloop.yield %v\n}",
    "%a = loop.for %b (k0 < n) <exits=True> : i1 {\n^bb0(%s: !simd.tile<i1>):\nloop.yield %s\n}",
    "loop.for (k0 < n) {\nloop.yield\n}",
    "%a = loop.contract %f (k0 < 6) <rows=[i0]> : f32 {\n%t = loop.read %x[i0, k0] : f32\nloop.yield %t, %f\n}",
    "loop.tile <rows=2, lanes=4, count=n % 4, pack=True> {\nloop.write %out[i0], %f\n}",
    "loop.when <low=i0, high=n> {\nloop.write %out[i0], %f\n}",
    "loop.let %i <symbol=g0, extent=n>\n%a = loop.read %open[g0] : f32",
    "loop.define <symbol=i1, extent=3, value=i0 % 3>\n%a = simd.index <value=i1 + lane> : <1x8xi64>",
    "%a = loop.local : tensor<2x3xf32>\nloop.write %a[1, 2], %f",
    "%a = simd.fma %v, %f, %v : <4x6xf32>",
    "%w = simd.load %bytes[lane * 4] : <1x8xi32>",
    '%a = simd.dot %i, %i, %i <parts=[dtype("ui8"), dtype("i8")]> : i32',
    "%c = simd.cast %v : <4x6xui8>\n%a = simd.pack %c, %c, %c : <4x6xi32>",
    '%a = simd.fold %v <kind="add"> : <4x1xf32>',
    "%a = simd.load %open[lane] <count=n % 8> : <1x8xf32>\nsimd.store %out[lane], %a <tile=[1, 8], count=n % 8>",
    "simd.prefetch %x[i0 * 64]",
    "%a = simd.select %b, %v, %f : <4x6xf32>",
    "%a = simd.cast %v : <4x6xui8>",
    "%a = simd.bitcast %v : <4x6xi32>",
]
for name, kind in simd.COMPUTE.items():
    if name not in ("select", "cast", "bitcast"):
        first, second, result = ("%v", "%f", "<4x6xf32>") if "f" in kind.MEANING.ACCEPTS else ("%i", "%i", "i32")
        operands = [first, second][: len(kind.MEANING.get_irdl_definition().operands)]
        result = "<4x6xi1>" if name in ("equal", "less", "less_equal") else result
        VALID_IN_BODY.append(f"%a = {kind.name} {', '.join(operands)} : {result}")

LAYERS = """%a, %b, %c = loop.layers %x, %open, %open <count=2, nodes=[["one"], ["two"]]>
    : tensor<4x6xf32>, tensor<{n}xf32>, tensor<{n}xf32> {
^bb0(%state: !nn.tensor<4x6xf32>, %own: !nn.tensor<{n}xf32>):
nn.yield %state, %own
}"""
VALID = [
    LAYERS,
    *map(in_body, VALID_IN_BODY),
    in_map(WRITTEN, "i0 < n", "{n + 1}xf32", initial="%open"),
    in_map(WRITTEN) + "\n%z = loop.join %y : tensor<4xf32>",
    'loop.map () <strategy="direct", nodes=["a", "b"]> {\n}',
    in_map("%l = device.local : tensor<8xf32>\ndevice.items (l0 < 8) {\ndevice.barrier <buffers=True>\n}"),
    in_items(32, "%a = device.shuffle %f <partner=16> : f32"),
    in_items(64, MATRIX),
    "%y = loop.view %x : tensor<24xf32>",
    "%a = host.alloc : tensor<{n}xf32>\n%b = host.grow %a : tensor<{n + 1}xf32>\nhost.free %b",
    "%a = host.alloc <offset=128> : tensor<4x6xf32>\nhost.copy %x, %a",
    "%a = host.output <position=0> : tensor<2xi1>",
    'host.launch %open <kernel="fill", nodes=["a"], operations=n * 2>',
]

INVALID = {
    in_body("%a = loop.read %x[0, 0, 0] : f32"): "an entry for each axis",
    in_body("%a = loop.read %x[0, 0] : i32"): "the tensor's element type",
    in_body("loop.write %out[0], %v"): "the tensor's element type",
    in_body("%a = loop.read %x[i7, 0] : f32"): "the size 'i7', which nothing before it defines",
    in_body("loop.each (j0 < 2) {\n}\n%a = simd.index <value=j0> : i64"): "the size 'j0'",
    in_body("loop.each (j0 < 2) {\n}\nloop.each (j0 < 3) {\n}"): "two of its variables are named j0",
    in_body('%a = loop.reduce (k0 < 2) <kind="sub"> : f32 {\nloop.yield %f\n}'): "the kind must be one of",
    in_body('%a = loop.reduce (k0 < 2) <kind="add"> : f32 {\nloop.yield %i\n}'): "yields one term",
    in_body("%a = loop.contract (k0 < 2) <rows=[i0]> : f32 {\nloop.yield %f\n}"): "yields two factors",
    in_body("%a = loop.contract (k0 < 2) : f32 {\nloop.yield %f, %f\n}"): "each axis of the map has one role",
    in_body(
        "%a = loop.contract (k0 < 6) <columns=[i0]> : f32 {\n%t = loop.read %x[i0, k0] : f32\nloop.yield %t, %f\n}"
    ): "lhs varies along i0, which is among the columns",
    in_body(contraction('form="other"', "%f, %f")): "the form is plain, paired or scaled_blocks",
    in_body(contraction("small=True", "%f, %f")): "`small` is for scaled_blocks",
    in_body(contraction(PAIRED, "%f, %f, %f, %f")): "yields six factors",
    in_body(contraction(f"offset=1, {PAIRED}", "%f, %f, %f, %f, %f, %f")): "with no offset",
    in_body(contraction('form="scaled_blocks"', "%f, %f, %i, %i, %i, %i")): "no integer dot product",
    in_body(contraction(BLOCKS, "%f, %f, %i, %i")): "and then words",
    in_body(contraction(BLOCKS, "%f, %f, %i, %f, %i, %i")): "and then words",
    in_body(contraction(PAIRED, "%f, %f, %f, %f, %f, %t").replace("{\n", "{\n%t = loop.read %x[i0, k0] : f32\n")): (
        "rhs varies along i0, which is among the rows"
    ),
    in_body("loop.for (k0 < 2, k1 < 2) {\nloop.yield\n}"): "it has one axis",
    in_body("loop.for (k0 < 5) <unroll=2> {\nloop.yield\n}"): "the unrolling must divide",
    in_body("loop.for (k0 < n) <unroll=2> {\nloop.yield\n}"): "the unrolling must divide",
    in_body("loop.for (k0 < 5) <exits=True> {\nloop.yield\n}"): "exits on a boolean",
    in_body("%a = loop.for %f (k0 < 2) : f32 {\n^bb0(%s: !simd.tile<f32>):\nloop.yield %v\n}"): "values must fit",
    in_body("loop.let %f <symbol=g0, extent=3>"): "an int32 or an int64",
    in_body("loop.define <symbol=n + 1, extent=3, value=0>"): "a bare name",
    in_body("%a = loop.local : tensor<{i0}xf32>"): "the same at every point",
    in_body("%a = simd.constant <value=1.0> : <1x8xf32>"): "one number",
    in_body("%a = simd.index <value=i0> : i32"): "an index is an int64",
    in_body("%a = simd.add %f, %i : f32"): "element types must agree",
    in_body("%a = simd.add %f : f32"): "the number of operands",
    in_body("%a = simd.add %f, %v : f32"): "does not fit the operands",
    in_body("%a = simd.exp %i : i32"): "does not take int32",
    in_body("%w = simd.load %x[lane] : <1x8xf32>\n%a = simd.add %v, %w : <4x8xf32>"): "tiles must broadcast",
    in_body("%a = simd.fma %v, %f, %f : f32"): "must fit the result",
    in_body('%a = simd.dot %i, %i, %i <parts=[dtype("i8"), dtype("i16")]> : i32'): "no dot product",
    in_body("simd.store %x[lane + 8], %f <tile=[1, 16], nontemporal=True>"): "must fill whole cache lines",
    in_body("%a = simd.pack %i, %i : i32"): "one to four bytes",
    in_body("%c = simd.cast %i : i8\n%a = simd.pack %c, %c, %c, %c, %c : i32"): "to four bytes",
    in_body("%c = simd.cast %v : <4x6xui8>\n%a = simd.pack %c, %c : i32"): "must fit the result",
    in_body('%a = simd.fold %v <kind="add"> : f32'): "one lane remains",
    in_body("%a = simd.load %x[0, 0] : f32"): "one flat offset",
    in_body("%a = simd.load %x[0] : i32"): "the buffer's type",
    in_body("simd.store %out[lane], %v <tile=[1, 6]>"): "must fit the buffer",
    "%y = loop.map (i0 < 4) : tensor<4xf32> {\n}": "the body's arguments are the results",
    in_map(WRITTEN, initial="%bytes"): "the operand starts a result",
    "%y = loop.view %x : tensor<24xi32>": "the element type stays",
    "%y = loop.join %x : tensor<4x6xf32>": "each part is a map's result",
    in_map(WRITTEN) + "\n%z = loop.join %y, %y : tensor<4xf32>": "joined once",
    "%a = host.alloc <offset=0> : tensor<{n}xf32>": "fixed sizes only",
    "%a = host.output <position=0> : tensor<{n}xf32>": "outputs of fixed size",
    in_map("device.items (l0 < n) {\n}"): "a fixed number of items",
    in_map("device.items () {\n}\n" + WRITTEN): "it ends a kernel's body",
    in_map("device.items () {\n%l = device.local : tensor<8xf32>\n}"): "belongs to the work-group",
    in_items(16, "%a = device.shuffle %f <partner=16> : f32"): "a multiple of 32",
    in_items(32, "%a = device.shuffle %f <partner=3> : f32"): "partner is one bit",
    in_items(32, MATRIX.replace("1x2xi32", "1x4xi32")): "one item's share",
    in_items(32, MATRIX.replace("m8n8", "m9n9")): "the instruction is one of",
    in_body(ATTEND.replace("%t, %f", "%t")): "a score and a value",
    in_map("device.barrier"): "inside device.items",
    LAYERS.replace("count=2", "count=0"): "must be counts",
    LAYERS.replace("%state, %own\n", "%own, %own\n"): "what the next one takes",
    LAYERS.replace("%open, %open", "%open"): "an operand per layer",
    LAYERS.replace("%state, %own\n", "%state, %state\n"): "a result per layer",
    LAYERS.replace('["two"]', "[]"): "as many nodes",
    "host.copy %x, %bytes": "element types must agree",
    'host.launch %open <kernel="absent">': "no kernel named 'absent'",
    'host.launch %bytes <kernel="fill">': "those that the kernel takes",
    'host.launch %open, %open <kernel="fill">': "those that the kernel takes",
}


@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
def test_round_trip(generic):
    for text in VALID:
        module = function(ARGUMENTS, text, before=KERNEL)
        assert first_defect(module) is None, text
        again = parsed(printed(module, generic))
        assert again.is_structurally_equivalent(module) and printed(again) == printed(module), text


CACHE = """func.func @main(%past: !nn.tensor<{n}xf32>) -> !nn.tensor<{n + 1}xf32>
    attributes {inputs = #nn.param<[["p", "cache", None]]>, outputs = #nn.param<[["q", "cache", None]]>} {
  %present = host.extend %past : tensor<{n + 1}xf32>
  host.save %present <first=n - 1>
  func.return %present : !nn.tensor<{n + 1}xf32>
}"""


def test_only_a_cache_is_extended():
    assert first_defect(module := parsed(CACHE)) is None and parsed(printed(module)).is_structurally_equivalent(module)
    assert "it takes a cache" in first_defect(parsed(CACHE.replace('"cache"', '"state"')))
    assert "the result of host.extend" in first_defect(parsed(CACHE.replace("save %present", "save %past")))


def test_every_op_has_a_round_trip():
    covered = {op.name for op in function(ARGUMENTS, "", before=KERNEL).walk()}
    covered |= {op.name for op in parsed(CACHE).walk()}
    covered |= {op.name for text in VALID for op in function(ARGUMENTS, text).walk()}
    assert {op.name for dialect in (loop, simd, host, device) for op in dialect.DIALECT.operations} <= covered


@pytest.mark.parametrize(("text", "complaint"), INVALID.items(), ids=INVALID.values())
def test_the_verifier_refuses(text, complaint):
    assert complaint in (first_defect(function(ARGUMENTS, text, before=KERNEL)) or "nothing")


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [(", sizes=[n]", "", "the size 'n'"), ("!host.buffer<f32>", "!nn.tensor<2xf32>", "the arguments are buffers")],
)
def test_a_kernel_declares_what_it_takes(right, wrong, complaint):
    assert complaint in (first_defect(function({}, "", before=KERNEL.replace(right, wrong))) or "nothing")

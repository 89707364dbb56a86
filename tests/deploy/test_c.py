"""`--emit c`: the header's promises, from C programs."""

import ctypes
import re

import lowerdeck
import numpy as np
import pytest
import shipped_models as shipped
import small_models
from c_programs import WARNINGS, Failure, Program, emit, output_of
from commands import command
from lowerdeck.runtime import binding

NO_MEMORY, FAULT = 2, 3


def interpreted(source):
    return lowerdeck.compile(source, "interp")


def assert_close(got, want):
    for pair in zip(got, want, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, strict=True)


def c_output(folder, text, *objects, flags=()):
    (folder / "main.c").write_text(text)
    output_of("cc", "main.c", *objects, "-lm", "-lpthread", *flags, cwd=folder)
    return output_of(folder / "a.out").decode()


def test_open_and_data_dependent_sizes(tmp_path):
    source, (boxes, scores) = shipped.written(shipped.suppression, tmp_path)
    calls = [[boxes[:, :n], scores[:, :, :n]] for n in (50, 0, 7, 50)] + [[boxes, scores * 0]]
    for threads, spare in ((1, 0), (3, 0), (0, 1 << 17)):
        results = Program(emit(source, tmp_path / "m")).run(*calls, threads=threads, spare=spare)
        for got, inputs in zip(results, calls, strict=True):
            assert_close(got, shipped.run(interpreted(source), inputs))
        assert len({len(kept) for kept, _ in results}) == 3


@pytest.mark.parametrize("threads", [0, 1])
def test_state_is_kept_and_reset(threads, tmp_path):
    source, inputs = shipped.written(shipped.streaming, tmp_path)
    results = Program(emit(source, tmp_path / "m")).run(inputs, inputs, inputs, "reset", inputs, threads=threads)
    reference = interpreted(source)
    want = [shipped.run(reference, inputs) for _ in range(3)]
    assert not np.allclose(want[0], want[1])
    for got, wanted in zip(results, [*want, want[0]], strict=True):
        assert_close(got, wanted)


def test_a_sequence_is_two_tensors(tmp_path):
    source, (items, more) = shipped.written(shipped.sequences, tmp_path)
    flat, table = np.concatenate([item.ravel() for item in items]), np.int64([[0, 1, 2], [2, 4, 2]])
    (got,) = Program(emit(source, tmp_path / "m")).run([flat, table, more])
    shipped.assert_identical(binding.unpack_sequence(*got), [*items, more])


def test_a_fault_has_the_message_of_python_and_the_model_goes_on(tmp_path):
    text = "m (float[n] x, float[m] z, int64[1] at) => (float[1] y) { [sum] s = Add(x, z) [pick] y = Gather(s, at) }"
    source, x = small_models.saved(text, tmp_path / "m.onnx"), np.arange(120, dtype="f")
    calls = [[x, x, np.int64([120])], [x, x[:7], np.int64([0])], [x, x, np.int64([-2])]]
    *failures, last = Program(emit(source, tmp_path / "m")).run(*calls)
    for failure, inputs in zip(failures, calls):
        with pytest.raises(lowerdeck.RunError) as caught:
            lowerdeck.compile(source)(*inputs)
        assert failure == Failure(FAULT, caught.value.message)
    assert "'pick'" in failures[0].message and re.search(r"'sum'.*\b7\b", failures[1].message)
    assert last[0].tolist() == [236]


def test_an_arena_that_open_sizes_outgrow_is_a_status(tmp_path):
    source = small_models.saved(small_models.ADD, tmp_path / "m.onnx")
    calls = [[np.ones((n, 3), "f")] * 2 for n in (10, 100, 5000, 200, 40)]
    results = Program(emit(source, tmp_path / "m")).run(*calls, threads=0, spare=4096)
    assert results.pop(2).status == NO_MEMORY
    assert [y.sum() for (y,) in results] == [60, 600, 1200, 240]


@pytest.mark.parametrize("make", [shipped.int8_network, shipped.recurrence, shipped.streaming])
def test_a_static_model_stays_in_its_arena_and_never_allocates(make, tmp_path):
    source, inputs = shipped.written(make, tmp_path)
    (got,) = Program(emit(source, tmp_path / "m", "--threads", 2)).run(inputs, threads=0)
    assert_close(got, shipped.run(interpreted(source), inputs))
    header = (tmp_path / "m.h").read_text()
    fields = [f"{'in' if name[0] == 'i' else 'out'}puts.{name}" for name in re.findall(r"\*((?:in|out)_\w+);", header)]
    banned = ("malloc", "calloc", "posix_memalign", "free", "pthread_create")
    text = f"""
        #include <stdio.h>
        #include "m.h"
        {" ".join(f"void __wrap_{name}(void) {{ abort(); }}" for name in banned)}
        static unsigned char room[256 + M_ARENA_BYTES + 256], tensors[{len(fields)}][8192];
        int main(void) {{
            m_model *model; m_inputs inputs; m_outputs outputs; int wrong = !M_ARENA_IS_ENOUGH;
            {" ".join(f"{field} = (void *)tensors[{at}];" for at, field in enumerate(fields))}
            wrong += m_create_in(&model, room, M_ARENA_BYTES - 1) != M_BAD_ARGUMENT;
            for (size_t start = 64; start < 130; start++) {{
                memset(room, 0xA5, sizeof room);
                wrong += m_create_in(&model, room + start, M_ARENA_BYTES);
                for (int run = 0; run < 3; run++) wrong += m_run(model, &inputs, &outputs);
                m_destroy(model);
                for (size_t at = 0; at < sizeof room; at++)
                    wrong += (at < start || at >= start + M_ARENA_BYTES) && room[at] != 0xA5;
            }}
            printf("%d", wrong);
        }}"""
    assert c_output(tmp_path, text, "m.o", flags=[f"-Wl,--wrap={name}" for name in banned]) == "0"


def test_a_run_needs_no_more_stack_than_the_header_says(tmp_path):
    text = """m (float[1, 16, 96, 96] x) => (float y) {
        wide = Conv(x, up)
        mixed = Conv<pads = [1, 1, 1, 1], group = 96>(wide, each)
        y = Conv(mixed, down)
    }"""
    shapes = {"up": (96, 16, 1, 1), "each": (96, 1, 3, 3), "down": (16, 96, 1, 1)}
    model = small_models.from_text(text, **{name: np.ones(shape, "f") for name, shape in shapes.items()})
    emit(small_models.saved(model, tmp_path / "m.onnx"), tmp_path / "m", "--threads", 2)
    text = """
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <stdio.h>
        #include "m.h"
        static unsigned char stack[16 << 20] __attribute__((aligned(4096)));
        static float x[M_IN_X_COUNT], y[M_OUT_Y_COUNT];
        static void *run(void *unused) {
            m_model *model; m_inputs inputs = {x}; m_outputs outputs = {y};
            pthread_attr_t small;  /* for threads that ask for no size */
            pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 17), pthread_setattr_default_np(&small);
            for (int at = 0; at < M_IN_X_COUNT; at++) x[at] = 1;
            m_create(&model, 2);
            for (int at = 0; at < 20; at++) m_run(model, &inputs, &outputs);
            m_destroy(model);
            return unused;
        }
        int main(void) {
            pthread_attr_t own; pthread_t thread; size_t untouched = 0;
            pthread_attr_init(&own), pthread_attr_setstack(&own, stack, sizeof stack);
            pthread_create(&thread, &own, run, NULL), pthread_join(thread, NULL);
            while (!stack[untouched]) untouched++;
            printf("%g %zu %d", y[97], sizeof stack - untouched, M_STACK_BYTES);
        }"""
    value, used, promised = map(float, c_output(tmp_path, text, "m.o").split())
    assert value == 16 * 9 * 96 and used <= promised < 2 << 20


def test_two_models_link_into_one_program_and_bad_arguments_are_statuses(tmp_path):
    for name, factor in (("double", 2), ("3-fold", 3)):
        model = small_models.from_text("m (float[n] x) => (float[n] y) { y = Mul(x, k) }", k=np.float32(factor))
        emit(small_models.saved(model, tmp_path / "m.onnx"), tmp_path / name)
    text = """
        #include <stdio.h>
        #include "double.h"
        #include "3-fold.h"
        #include "double.h"
        int main(void) {
            double_model *a, *none; model_3_fold_model *b; float x[] = {1, 5};
            double_create(&a, 2), model_3_fold_create(&b, 2);
            double_inputs first = {2, x}, missing = {2, NULL}, negative = {-1, x}, empty = {0, NULL};
            double_outputs middle;
            double_run(a, &first, &middle);
            model_3_fold_inputs second = {2, middle.out_y};
            model_3_fold_outputs last;
            model_3_fold_run(b, &second, &last);
            printf("%g %g [%s]\\n", last.out_y[0], last.out_y[1], double_message(a));
            double_inputs *tries[] = {&missing, &negative, NULL, &empty};
            for (int at = 0; at < 4; at++) {
                int status = double_run(a, tries[at], &middle);
                printf("%d %s\\n", status, double_message(a));
            }
            printf("%d %d\\n", double_create(&none, 0), double_run(NULL, &first, &middle));
            double_destroy(a), double_destroy(none), model_3_fold_destroy(b);
        }"""
    assert c_output(tmp_path, text, "double.o", "3-fold.o", flags=["-fsanitize=address,undefined"]).splitlines() == [
        "6 30 []",
        "1 in_x is null",
        "1 dim_n is out of range",
        "1 the inputs or the outputs are null",
        "0 ",
        "1 1",
    ]


def test_a_header_does_not_link_with_another_object(tmp_path):
    for folder, make in (("a", shipped.lookup), ("b", shipped.classifier)):
        emit(shipped.written(make, tmp_path)[0], tmp_path / folder / "m")
    with pytest.raises(AssertionError, match="undefined reference"):
        c_output(tmp_path, '#include "a/m.h"\nint main(void) { return m_run(0, 0, 0); }', "b/m.o")


def test_the_header_is_cpp_too_and_makes_a_shared_library(tmp_path):
    emit(shipped.written(shipped.suppression, tmp_path)[0], tmp_path / "m")
    output_of("c++", "-std=c++11", *WARNINGS, "-fsyntax-only", "-xc++", "-", input=b'#include "m.h"', cwd=tmp_path)
    flags = ["-shared", "-fPIC", "-Wl,--fatal-warnings", "-o", "libm.so"]
    output_of("cc", "-DM_API=", "-xc", "m.h", "-xnone", "m.o", *flags, cwd=tmp_path)
    library, model = ctypes.CDLL(tmp_path / "libm.so"), ctypes.c_void_p()
    assert library.m_create(ctypes.byref(model), 1) == 0 and library.m_run(model, None, None) == 1
    library.m_destroy(model)


@pytest.mark.parametrize(
    "name", ['a"b\\', "*/ #error /*", "line\nbreak??/\n", "模型 🙂 %s%n $p", "\0\1{0}", "int", "x" * 5000], ids=range(7)
)
def test_names_stay_names(name, tmp_path):
    model = small_models.from_text("m (float[n] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }")
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = graph.node[0].name = name
    graph.input[1].name = graph.node[0].input[1] = f"{name.upper()}!"  # the same once it is an identifier
    graph.output[0].name = graph.node[0].output[0] = f"{name}?"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    stem, x = emit(small_models.saved(model, tmp_path / "m.onnx"), tmp_path / "m"), np.float32([4, 5])
    good, bad = Program(stem).run([x, np.int64([1])], [x, np.int64([2])])
    assert good[0].tolist() == [5] and (tmp_path / "m.h").read_text().isascii()
    assert "node '" + re.sub("[\0\1]", "\ufffd", name[:200]) in bad.message


def test_a_model_with_no_input(tmp_path):
    source = small_models.saved("m () => (int64[2] y) { y = Constant<value_ints = [3, 4]>() }", tmp_path / "m.onnx")
    assert Program(emit(source, tmp_path / "m")).run([])[0][0].tolist() == [3, 4]


def test_the_header_describes_each_tensor(tmp_path):
    emit(shipped.written(shipped.int8_network, tmp_path)[0], tmp_path / "m")
    header = (tmp_path / "m.h").read_text()
    assert "int8[1, 9, 9, 8], real = 0.5 * (stored - -3)" in header and "int8[1, 10], real = 0.3" in header


@pytest.mark.parametrize("emitted", ["c", "ldk"])
def test_an_input_that_decides_an_axis_must_be_pinned(emitted, tmp_path):
    source = small_models.saved("m (float[2] x, int64[1] axes) => (float y) { y = Unsqueeze(x, axes) }", tmp_path / "s")
    arguments = ["compile", source, "--emit", emitted, "-o", tmp_path / "m"]
    result = command("lowerdeck", *arguments)
    assert result.status == 1 and "pin the value of 'axes' with constants= or --constant" in result.err
    assert list(tmp_path.iterdir()) == [source]
    np.save(tmp_path / "axes.npy", [1])
    assert command("lowerdeck", *arguments, "--constant", f"axes={tmp_path}/axes.npy").status == 0

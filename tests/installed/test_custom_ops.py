"""Custom ops, and external data for a model in memory, in C, C++ and Python."""

import gc
import pickle
import shlex
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import HERE, LENET, model_of, run, simulated
from onnx import TensorProto, helper

import stepdown
import stepdown.onnxruntime

RANDOM = np.random.default_rng(0)
W1, W2 = (RANDOM.normal(size=shape).astype("f4") / 4 for shape in ((4, 96), (96, 3)))
X = np.arange(8, dtype="f4").reshape(2, 4)

# As custom_op_host.cpp. It ends with status 2 unless its context is released once, and last.
C_HOST = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <stepdown/custom_op.h>

static int releases = 0;
static char contents[1 << 16];

static size_t read_file(const char* folder, const char* name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE* file = fopen(path, "rb");
  const size_t bytes = fread(contents, 1, sizeof contents, file);
  fclose(file);
  return bytes;
}

static void check(stepdown_error* error) {
  if (!error) return;
  printf("%s %s\n", stepdown_error_reason(error)->message, stepdown_error_reason(error)->found);
  exit(1);
}

static int32_t shapes(void* context, stepdown_custom_call* call) {
  const stepdown_tensor* x = stepdown_custom_call_input(call, 0);
  if (x->shape[0] > 100) return 42;
  stepdown_custom_call_add_output(call, x->type, x->rank, x->shape);
  return *(int*)context;
}

static int32_t swish(void* context, stepdown_custom_call* call) {
  const float beta = stepdown_custom_call_attribute(call, "beta")->floats[0];
  const float* x = stepdown_custom_call_input(call, 0)->data;
  float* y = stepdown_custom_call_output_data(call, 0);
  const size_t count = stepdown_custom_call_output(call, 0)->bytes / sizeof *y;
  for (size_t i = 0; i < count; ++i) y[i] = x[i] / (1 + expf(-beta * x[i]));
  return *(int*)context;
}

static void release(void* context) { ++*(int*)context; }

int main(int count, char** arguments) {
  const stepdown_custom_op op = {sizeof op, "com.acme", "Swish", shapes, swish, &releases, release};
  stepdown_options* options;
  stepdown_session* session;
  stepdown_outputs* outputs;
  check(stepdown_options_create(&options));
  check(stepdown_options_add_custom_op(options, &op));
  stepdown_error_free(stepdown_options_add_custom_op(options, &op));
  if (strcmp(arguments[2], "folder") == 0) {
    check(stepdown_options_set(options, "external_data_dir", arguments[1]));
  } else {
    const size_t bytes = read_file(arguments[1], "w.bin");
    check(stepdown_options_add_external_data(options, "w.bin", contents, bytes));
  }
  const size_t bytes = read_file(arguments[1], "model.onnx");
  check(stepdown_session_open_memory(contents, bytes, options, &session));
  stepdown_options_free(options);

  const int64_t shape[] = {atoi(arguments[count - 1]), 4};
  float x[4096];
  for (int i = 0; i < 4096; ++i) x[i] = (float)i;
  const stepdown_tensor input = {sizeof input, "x", STEPDOWN_FLOAT32, 2, shape, x, 16 * shape[0]};
  check(stepdown_session_run(session, &input, 1, NULL, &outputs));
  const stepdown_tensor* y = stepdown_outputs_get(outputs, 0);
  for (size_t i = 0; i < y->bytes / 4; ++i) printf("%g\n", ((const float*)y->data)[i]);
  stepdown_outputs_free(outputs);
  stepdown_session_free(session);
  return releases == 1 ? 0 : 2;
}
"""


def like_first(x, *others, **attributes):
    return x


def swish(x, beta=1.0):
    return x / (1 + np.exp(-beta * x))


SWISH = stepdown.CustomOp("com.acme", "Swish", like_first, swish)


def expected(x):
    return swish(x.astype("f8") @ W1, 0.5) @ W2


def network():
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"], "before"),
        helper.make_node("Swish", ["a"], ["b"], "mine", domain="com.acme", beta=0.5),
        helper.make_node("MatMul", ["b", "w2"], ["y"], "after"),
    ]
    return model_of(nodes, [("x", TensorProto.FLOAT, ["n", 4])], [("w1", W1), ("w2", W2)])


def save_apart(model, folder):
    """Returns the model's bytes, without the weights, and those of its other file."""
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="w.bin")
    return (folder / "model.onnx").read_bytes(), (folder / "w.bin").read_bytes()


def session_of(shapes, kernel, inputs=("x",), outputs=("y",), number=0, **given):
    """One node. Its input "w" is the weight W1. `number` is the type of both "x" and "y"."""
    node = helper.make_node("Op", inputs, outputs, "mine", domain="com.acme", **given)
    model = model_of([node], [("x", number or TensorProto.FLOAT, None)], [("w", W1)])
    model.graph.output[0].type.tensor_type.elem_type = number
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs[1:]))
    op = stepdown.CustomOp("com.acme", "Op", shapes, kernel)
    return stepdown.Session(model.SerializeToString(), custom_ops=[op])


@pytest.fixture(scope="module", params=["c", "c++"])
def host(request, tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    save_apart(network(), folder)
    (folder / "host.c").write_text(C_HOST)
    compiler = {
        "c": ["cc", "-std=c99", folder / "host.c"],
        "c++": ["c++", "-std=c++20", HERE / "custom_op_host.cpp"],
    }[request.param]
    search = tree / "lib/pkgconfig"
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "stepdown", PKG_CONFIG_PATH=search))
    strict = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
    run(*compiler, *strict, *flags, "-lm", "-o", folder / "host")
    return folder / "host", folder


@pytest.mark.parametrize("spoil", [lambda x: x.astype("f8"), lambda x: x[:, :5]])
def test_a_later_node_that_cannot_use_its_output_names_the_custom_op(spoil):
    def function(x, beta):
        return spoil(x)

    op = stepdown.CustomOp("com.acme", "Swish", function, function)
    with pytest.raises(stepdown.Error, match="the custom op Swish gives at node 'mine'"):
        stepdown.Session(network().SerializeToString(), custom_ops=[op]).run(X)


def test_a_shape_without_a_dtype_is_explained():
    with pytest.raises(stepdown.Error, match=r"\(2, 4\) lacks its dtype"):
        session_of(lambda x: x.shape, lambda x: x).run(X)


@pytest.mark.parametrize("external_data", ["folder", "bytes"])
def test_a_native_host(host, external_data):
    printed = np.array(run(*host, external_data, 2).split(), "f4")
    np.testing.assert_allclose(printed, expected(X).ravel(), atol=1e-3)


def test_a_native_host_hears_of_its_own_failure(host):
    found = {"status 42", "too many rows"}
    message = "Node 'mine' (Swish): Its shape function failed. "
    assert run(*host, "bytes", 101, status=1).strip().removeprefix(message) in found


@pytest.mark.parametrize("isolate", [False, True])
def test_changing_shapes_on_several_threads(isolate):
    session = stepdown.Session(network().SerializeToString(), custom_ops=[SWISH], isolate=isolate)
    batches = [RANDOM.normal(size=(rows % 11, 4)).astype("f4") for rows in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(batches, pool.map(session.run, batches), strict=True):
            np.testing.assert_allclose(outputs["y"], expected(x), atol=1e-5)


def test_between_nodes_on_a_simulated_gpu(tmp_path):
    onnx.save(network(), tmp_path / "model.onnx")
    # PyTorch has brought the real cuBLAS, which would be found before the machine's.
    script = (
        "import os, numpy as np, stepdown\n"
        "root = os.environ['GPUSIM_ROOT']\n"
        "os.environ['STEPDOWN_LIBRARY_PATH'] = root + '/usr/local/cuda/lib64'\n"
        "swish = lambda x, beta: x / (1 + np.exp(-beta * x))\n"
        "op = stepdown.CustomOp('com.acme', 'Swish', lambda x, beta: x, swish)\n"
        "session = stepdown.Session('model.onnx', custom_ops=[op], backends='cublas')\n"
        "np.save('y.npy', session.run(np.arange(8.0).reshape(2, 4))['y'])\n"
        "print(*(each['node'] + '@' + each['backend'] for each in session.report()['placement']))"
    )
    printed = run(*simulated("healthy"), sys.executable, "-c", script, cwd=tmp_path)
    assert printed.split() == ["before@cublas:0", "after@cublas:0"]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected(X), atol=1e-4)


def test_attributes_are_keywords():
    given = {"f": 0.5, "i": -3, "s": "é", "fs": [1.5, 2.5], "ns": [2**40], "ss": ["a", ""]}
    seen = {}

    def kernel(x, table, **attributes):
        seen.update(attributes)
        return x + table

    table = onnx.numpy_helper.from_array(X)
    np.testing.assert_equal(session_of(like_first, kernel, table=table, **given).run(X)["y"], 2 * X)
    assert repr(sorted(seen.items())) == repr(sorted(given.items()))


def test_optional_inputs_and_any_number_of_outputs():
    def shapes(x, absent, w, output_count):
        assert absent is None
        return [(x.dtype, (len(x), w.shape[1] // output_count))] * output_count

    def kernel(x, absent, w, output_count):
        return np.split(x @ w, output_count, axis=1)

    for names in ("a", "ab", "abc"):
        outputs = session_of(shapes, kernel, ("x", "", "w"), tuple(names)).run(X)
        np.testing.assert_equal(np.hstack([outputs[name] for name in names]), X @ W1)


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16])
def test_any_element_type(number):
    session = session_of(like_first, np.flip, number=number)
    x = np.array([0, 0, 1], session.inputs[0].dtype)
    np.testing.assert_equal(session.run(x)["y"], x[::-1], strict=True)


def test_bfloat16_is_asked_for_by_name():
    def shapes(x):
        return "bfloat16", x.shape

    session = session_of(shapes, lambda x: x + 2**-10, number=TensorProto.BFLOAT16)
    assert session.run([0, 1])["y"].tolist() == [2**-10, 1]


def test_a_scalar_result_and_a_shape_that_depends_on_values():
    def shapes(x):
        return (x.dtype, [np.count_nonzero(x > 4)]), (np.int64, ())

    session = session_of(shapes, lambda x: (x[x > 4], x.argmax()), outputs=("large", "where"))
    assert [each.tolist() for each in session.run(X).values()] == [[5, 6, 7], 7]


def test_arrays_that_a_kernel_keeps_or_returns_stay_as_they_were():
    kept = []
    reused = np.zeros_like(X)

    def kernel(x, w):
        kept.append((x, w))
        return np.add(x, 1, out=reused)

    session = session_of(like_first, kernel, ("x", "w"))
    x = X.copy()
    first = session.run(x)["y"]
    x[:] = -1
    session.run(x)
    del session
    gc.collect()
    np.testing.assert_equal((*kept[0], first), (X, W1, X + 1))
    assert not any(array.flags.writeable for array in kept[0])
    assert np.shares_memory(kept[0][1], kept[1][1])


def test_a_session_whose_kernel_is_a_method_of_its_owner_is_collected():
    class Owner:
        def __init__(self):
            self.session = session_of(like_first, self.kernel)

        def kernel(self, x):
            return -x

    owner = Owner()
    gc.collect()
    np.testing.assert_equal(owner.session.run(X)["y"], -X)
    watched = weakref.ref(owner)
    del owner
    gc.collect()
    assert watched() is None


def test_an_exception_is_the_cause_of_the_error():
    troubles = [KeyboardInterrupt(), LookupError("no table")]

    def troubled_kernel(x):
        if troubles:
            raise troubles.pop()
        return -x

    session = session_of(like_first, troubled_kernel)
    message = r"Node 'mine' \(Op\): Its kernel failed. \[op.failed\] Found: LookupError: no table"
    with pytest.raises(stepdown.Error, match=message) as caught:
        session.run(X)
    assert "in troubled_kernel" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(KeyboardInterrupt):
        session.run(X)
    np.testing.assert_equal(session.run(X)["y"], -X)


def test_a_kernel_may_get_over_the_failure_of_a_session_that_it_runs():
    inner = session_of(like_first, lambda x: 1 / 0)

    def kernel(x):
        with pytest.raises(stepdown.Error, match="ZeroDivisionError"):
            inner.run(x)
        return x[5]

    with pytest.raises(stepdown.Error) as caught:
        session_of(like_first, kernel).run(X)
    assert isinstance(caught.value.__cause__, IndexError)


MISTAKES = {
    "float64 of shape (2, 4), but": (like_first, lambda x: x.astype("f8")),
    "float32 of shape (4, 2), but": (like_first, lambda x: x.T),
    "is a NoneType": (like_first, lambda x: None),
    "It gave 2 outputs": (like_first, lambda x: (x, x)),
    "read-only": (like_first, lambda x: x.fill(0)),
    "wrong number of outputs": (lambda x: [x, x], np.negative),
    "impossible shape": (lambda x: (x.dtype, (-1, 4)), np.negative),
    "OverflowError": (lambda x: (x.dtype, (2**70,)), np.negative),
    "can't be of complex128": (lambda x: (complex, x.shape), np.negative),
    "cannot be interpreted as an integer": (lambda x: (x.dtype, (2.5,)), np.negative),
    "(dtype, shape) or an array": (lambda x: None, np.negative),
    "missing 1 required": (lambda x, y: x, np.negative),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_a_clear_error(words):
    with pytest.raises(stepdown.Error, match=r"Node 'mine' .*\[op.failed\]") as caught:
        session_of(*MISTAKES[words]).run(X)
    assert words in str(caught.value)


def test_an_output_must_have_the_type_that_the_model_declares():
    session = session_of(lambda x: ("f4", x.shape), np.float32, number=TensorProto.DOUBLE)
    with pytest.raises(stepdown.Error, match=r"declares.*Found: float32. Required: float64"):
        session.run(X)


def test_a_timeout_ends_the_run_after_the_kernel():
    def slow(x):
        threading.Event().wait(0.2)
        return x

    with pytest.raises(stepdown.Error, match=r"run\.timed_out"):
        session_of(like_first, slow).run(X, timeout=0.1)


def test_python_exits_cleanly_while_daemon_threads_are_in_kernels(tmp_path):
    onnx.save(network(), tmp_path / "model.onnx")
    script = """
import threading, time, numpy, stepdown
inside = threading.Semaphore(0)
def start(is_endless):
    def kernel(x, beta):
        inside.release()
        while is_endless:
            time.sleep(0.001)
        return x
    op = stepdown.CustomOp("com.acme", "Swish", lambda x, beta: x, kernel)
    session = stepdown.Session("model.onnx", custom_ops=[op])
    def work():
        while True:
            session.run(numpy.zeros((2, 4), "f4"))
    threading.Thread(target=work, daemon=True).start()
    inside.acquire()
class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
time.last = SlowToGo()
start(True)
start(False)
"""
    run(sys.executable, "-c", script, cwd=tmp_path)


def test_a_pickle_holds_the_ops_and_the_external_data(tmp_path):
    model, weights = save_apart(network(), tmp_path)
    buffer = bytearray(weights)
    session = stepdown.Session(model, custom_ops=[SWISH], external_data={"w.bin": buffer})
    buffer[:] = bytes(len(buffer))
    for each in (session, pickle.loads(pickle.dumps(session))):
        np.testing.assert_allclose(each.run(X)["y"], expected(X), atol=1e-4)


def test_what_is_registered_wrongly_is_refused():
    model = network().SerializeToString()
    with pytest.raises(stepdown.Error, match="registered twice"):
        stepdown.Session(model, custom_ops=[SWISH, SWISH])
    with pytest.raises(TypeError, match="CustomOp"):
        stepdown.Session(model, custom_ops=[swish])
    with pytest.raises(stepdown.Error, match=r"custom op.*train\.no_gradient"):
        stepdown.Trainer(model, custom_ops=[SWISH])
    with pytest.raises(TypeError, match="external_data_dir"):
        stepdown.Session(model, external_data="a folder")


def test_external_data_serves_sessions_and_trainers(tmp_path):
    model, weights = save_apart(onnx.load(LENET), tmp_path)
    image = RANDOM.random((1, 1, 28, 28), "f4")
    (wanted,) = onnxruntime.InferenceSession(LENET).run(None, {"image": image})
    for where in ({"external_data": {"w.bin": weights}}, {"external_data_dir": tmp_path}):
        scores = stepdown.Session(model, **where).run(image)["probabilities"]
        np.testing.assert_allclose(scores, wanted, atol=1e-5)
        loss = stepdown.Trainer(model, **where).step(image, [3])
        assert loss == pytest.approx(-np.log(wanted[0, 3]), rel=1e-3)
    with pytest.raises(stepdown.Error, match=r"'w\.bin'.*external_data_dir"):
        stepdown.Session(model)


def test_the_stand_in_finds_external_data_as_onnx_runtime_does(tmp_path):
    model, _ = save_apart(onnx.load(LENET), tmp_path)
    (tmp_path / "away").mkdir()
    moved = (tmp_path / "model.onnx").rename(tmp_path / "away/model.onnx")
    feed = {"image": RANDOM.random((1, 1, 28, 28), "f4")}
    results = []
    for ort in (onnxruntime, stepdown.onnxruntime):
        options = ort.SessionOptions()
        entry = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(entry, str(tmp_path))
        results.append([ort.InferenceSession(m, options).run(None, feed) for m in (model, moved)])
    np.testing.assert_allclose(*results, atol=1e-5)
    options.optimized_model_filepath = str(tmp_path / "away/copy.onnx")
    with pytest.raises(Exception, match="away from its external data"):
        stepdown.onnxruntime.InferenceSession(model, options)

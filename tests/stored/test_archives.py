"""Objects that a release stored load, and give the outputs that they gave then.

``generate_archive.py`` defines the cases and describes the archives.
"""

import io
import pickle
import tarfile
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

import skrkhs
from skrkhs._persistence import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


def read_archives():
    """Return the content of each file, by ``<archive>/<case>.<suffix>``."""
    contents = {}
    for path in sorted(Path(__file__).parent.glob("archive_*.tar.xz")):
        with tarfile.open(path) as archive:
            for member in archive:
                name = f"{path.name.removesuffix('.tar.xz')}/{member.name}"
                contents[name] = archive.extractfile(member).read()
    return contents


def load_skops(content):
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def load_joblib(content):
    return joblib.load(io.BytesIO(content))


LOADERS = {"pickle": pickle.loads, "joblib": load_joblib, "skops": load_skops}
CONTENTS = read_archives()


def assert_same_output(actual, expected, expression):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_same_output(actual[key], value, f"{expression}[{key!r}]")
    elif isinstance(expected, tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same_output(actual_item, expected_item, expression)
    elif sparse.issparse(expected):
        assert_same_output(actual.toarray(), expected.toarray(), expression)
    else:
        assert np.shape(actual) == np.shape(expected), expression
        if np.asarray(expected).dtype.kind == "f":
            # A standard deviation near 0 has an error of sqrt(machine epsilon).
            atol = 1e-6 if "return_" in expression else 1e-8
            assert_allclose(actual, expected, atol=atol, err_msg=expression)
        elif np.asarray(expected).dtype == object:  # NaN must equal NaN there too
            assert_equal(
                np.ravel(actual).tolist(), np.ravel(expected).tolist(), expression
            )
        else:
            assert_array_equal(actual, expected, err_msg=expression)


@pytest.mark.parametrize(
    "name", [name for name in CONTENTS if not name.endswith(".expected")]
)
def test_stored_object_gives_stored_outputs(name):
    case, suffix = name.split(".")
    model = LOADERS[suffix](CONTENTS[name])
    inputs, outputs = pickle.loads(CONTENTS[f"{case}.expected"])
    assert outputs
    for expression, expected in outputs.items():
        actual = eval(expression, {"model": model, **inputs})
        assert_same_output(actual, expected, expression)


def test_current_format_has_every_estimator_and_names_only_public_packages():
    modules, estimator_names = set(), set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    for name, content in CONTENTS.items():
        if name.startswith(f"archive_{FORMAT_VERSION}/") and name.endswith(".pickle"):
            model = RecordingUnpickler(io.BytesIO(content)).load()
            if hasattr(model, "kernel_"):
                estimator_names.add(type(model).__name__)
    public_names = [n for n in skrkhs.__all__ if hasattr(getattr(skrkhs, n), "fit")]
    assert estimator_names == set(public_names)
    own_modules = {module for module in modules if module.startswith("skrkhs")}
    assert own_modules == {"skrkhs", "skrkhs.kernels", "skrkhs.measures"}

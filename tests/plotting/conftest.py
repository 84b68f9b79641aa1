import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure

plt.switch_backend("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def ax():
    return Figure().subplots()

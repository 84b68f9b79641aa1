"""
A composed kernel on a seasonal series
======================================

Sums and products of kernels are kernels, so what is known of a series can be written
down as an expression. Here that is a smooth trend, plus a yearly pattern whose shape
drifts. The forecast extrapolates both, and its interval widens with the horizon.
"""

# %%
# The weekly series is generated, and its last years are held out.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

from skrkhs import RepresenterRidgeCV, RKHSFunction
from skrkhs.kernels import Gaussian, Matern, Periodic
from skrkhs.plotting import FitDisplay, KernelSectionDisplay

YEAR = 365.25 * 86400  # kernels read dates in seconds

weeks = pd.DataFrame({"week": pd.date_range("2012", "2025", freq="W")})
t = (weeks["week"] - weeks["week"][0]).dt.total_seconds() / YEAR
demand = (
    50
    + 1.5 * t
    + 3 * np.sin(t / 1.6)
    + (4 + 0.4 * t) * (np.cos(2 * np.pi * t) + 0.4 * np.sin(4 * np.pi * t))
    + np.random.default_rng(0).normal(0, 1.2, len(t))
).rename("demand")
is_past = weeks["week"] < "2022"
X, y, X_test, y_test = (
    weeks[is_past],
    demand[is_past],
    weeks[~is_past],
    demand[~is_past],
)

# %%
# The period stays fixed. The length scales, the weight of the season and alpha are
# learned, and an unpenalized linear term prevents reversion to the mean.

trend = Matern(5 * YEAR, nu=2.5)
season = 1.0 * Periodic(periodicity=YEAR) * Gaussian(10 * YEAR)
model = RepresenterRidgeCV(kernel=trend + season, trend="linear").fit(X, y)

forecast, interval = model.predict(X_test, return_interval=True)
print(model.kernel_)
print(f"noise:           {model.noise_std_:.2f}")
print(f"forecast RMSE:   {root_mean_squared_error(y_test, forecast):.2f}")
print(f"in the interval: {y_test.between(*interval.T).mean():.0%}")

_, ax = plt.subplots(figsize=(10, 4), layout="constrained")
ax.scatter(X_test, y_test, s=10, color="C1", linewidth=0, label="held out")
FitDisplay.from_estimator(model, X, y, grid=weeks["week"], ax=ax)
ax.set_title("The fit and its forecast")

# %%
# Under a sum of kernels the fit is a sum too: each part is the same coefficients with
# one of the kernels. A section of the learned kernel shows which weeks are similar.

seasonal = RKHSFunction(model.kernel_.k2, model.X_fit_, model.dual_coef_)(weeks)
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
left.plot(weeks["week"], model.predict(weeks) - seasonal, label="trend")
left.plot(weeks["week"], seasonal, label="season")
left.set(title="The parts of the fit", xlabel="week", ylabel="demand")
left.legend()
KernelSectionDisplay.from_estimator(
    model, weeks, centers="2018-07-01", grid=1000, ax=right
)
right.set_title("The learned kernel")
right.legend(loc="lower center")
plt.show()

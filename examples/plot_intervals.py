"""
Intervals and quantiles under uneven noise
==========================================

Delays are small in the morning, and grow large and skewed during the day. An interval
of constant width is then too wide at first and too narrow later. By default
:class:`~skrkhs.RepresenterRidgeCV` detects that, and scales its interval with the
noise. :class:`~skrkhs.RepresenterRegressorCV` fits quantiles, which also follow the
skew.
"""

# %%
# The delays are generated. Each model is fitted on 400 of them, and tested on 4,000.

import matplotlib.pyplot as plt
import numpy as np

from skrkhs import RepresenterRegressorCV, RepresenterRidgeCV

rng = np.random.default_rng(0)
hours = rng.uniform(6, 22, (4400, 1))
delay = 10 + 5 * np.sin(hours[:, 0] / 2) + rng.gamma(3, 0.4 * (hours[:, 0] - 5.5))
X, y = hours[:400], delay[:400]
order = 400 + hours[400:, 0].argsort()
X_test, y_test = hours[order], delay[order]


def predict_interval(**params):
    """Return a ridge model's 90% interval at the test samples."""
    model = RepresenterRidgeCV(**params).fit(X, y)
    return model.predict(X_test, return_interval=True, coverage=0.9)[1]


quantiles = RepresenterRegressorCV(loss="quantile", quantile=[0.05, 0.95]).fit(X, y)
intervals = {
    'noise_model="homoscedastic"': predict_interval(noise_model="homoscedastic"),
    "The default interval": predict_interval(),
    "The 5% and 95% quantiles": quantiles.predict(X_test),
}

# %%
# All three cover about 90% overall. The figure gives the coverage in each quarter of
# the day.

_, axes = plt.subplots(1, 3, figsize=(10, 3.8), layout="constrained", sharey=True)
for ax, (title, interval) in zip(axes, intervals.items(), strict=True):
    lower, upper = interval.T
    coverage = ((lower <= y_test) & (y_test <= upper)).reshape(4, -1).mean(axis=1)
    ax.fill_between(X_test[:, 0], lower, upper, alpha=0.25, linewidth=0)
    ax.scatter(X, y, s=5, color="0.3", linewidth=0)
    by_quarter = ", ".join(f"{fraction:.0%}" for fraction in coverage)
    ax.set(title=title, xlabel=f"hour\ncovered: {by_quarter}")
axes[0].set_ylabel("delay (minutes)")
plt.show()

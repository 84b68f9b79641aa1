"""
A raw data frame
================

A table of apartments has numbers in several units, a date, a category and missing
values. The default kernel accepts them all, with no imputer, scaler or encoder.
"""

# %%
# The rents are generated. They ignore the house number.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.plotting import AlphaPathDisplay, FitDisplay, RelevanceDisplay

rng, n = np.random.default_rng(0), 900
premiums = pd.Series({"center": 1.3, "harbor": 1.15, "hills": 1.0, "suburb": 0.85})
district, days = rng.choice(premiums.index, n), rng.integers(0, 4 * 365, n)
apartments = pd.DataFrame(
    {
        "area (m²)": rng.uniform(25, 130, n),
        "age (years)": rng.uniform(0, 100, n),
        "listed": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"),
        "district": pd.Categorical(district),
        "house number": rng.integers(1, 200, n),
    }
)
rent = (
    45 * apartments["area (m²)"] ** 0.7 * premiums[district].to_numpy()
    + 0.1 * (apartments["age (years)"] - 55) ** 2
    + 150 * np.tanh((days - 800) / 200)
    + rng.normal(0, 60, n)
).rename("rent ($)")
apartments.loc[rng.random(n) < 0.05, "age (years)"] = np.nan
X, X_test, y, y_test = train_test_split(apartments, rent, random_state=0)
X.head()

# %%
# :class:`~skrkhs.RepresenterRidge` makes one exact fit, under a kernel that it derives
# from the columns. :class:`~skrkhs.RepresenterRidgeCV` learns the kernel and alpha.

learned = RepresenterRidgeCV()
for model in RepresenterRidge(), learned:
    print(f"{model!r:22}test R² {model.fit(X, y).score(X_test, y_test):.3f}")
print(learned.kernel_)

# %%
# The displays take the same frame. A fit is drawn along one column, with the others
# fixed at typical values. Each point is a test sample's residual, added to that curve.

_, ((left, right), (lower_left, lower_right)) = plt.subplots(
    2, 2, figsize=(10, 7), layout="constrained"
)
RelevanceDisplay.from_estimator(learned, X_test, ax=left)
left.set_title("What the rent depends on")
AlphaPathDisplay.from_estimator(learned, ax=right)
right.set_title("The score at each alpha")
FitDisplay.from_estimator(learned, X_test, y_test, feature="listed", ax=lower_left)
lower_left.set_title("The fit along a date")
FitDisplay.from_estimator(learned, X_test, y_test, feature="district", ax=lower_right)
lower_right.set_title("The fit along a category")
plt.show()

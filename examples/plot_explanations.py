"""
Effects and Shapley values
==========================

Which measurements predict the progression of diabetes a year later, and by how much?
Marginal effects answer that for the population, with standard errors, as the
coefficients of a linear model do. Shapley values answer it for each patient.

The data ship with scikit-learn (Efron, Hastie, Johnstone and Tibshirani, 2004).
"""

# %%
# The features stay in their own units. The learned kernel prints each term's share of
# the variance, and the features that it depends on most.

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from skrkhs import RepresenterRidgeCV
from skrkhs.inspection import compute_marginal_effects, compute_shapley_values
from skrkhs.plotting import EffectsDisplay, FitDisplay

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
serum_names = ["cholesterol", "LDL", "HDL", "cholesterol / HDL", "log TG", "glucose"]
X.columns = ["age", "sex", "BMI", "blood pressure", *serum_names]
X, X_test, y, y_test = train_test_split(X, y.rename("progression"), random_state=1)
model = RepresenterRidgeCV().fit(X, y)
print(f"test R² {model.score(X_test, y_test):.2f}")
print(model.kernel_)

# %%
# An effect is per unit of its feature. For a binary feature, it is the difference
# between the two values.

effects = compute_marginal_effects(model, X)
for name, average, standard_error in zip(
    effects.feature_names, effects.average, effects.standard_error, strict=True
):
    print(f"{name:18}{average:8.2f} ± {1.96 * standard_error:.2f}")

# %%
# A patient's Shapley values sum to the difference between that prediction and the mean
# one.

shapley = compute_shapley_values(model, X_test[:40], background=X[:20])
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
EffectsDisplay.from_result(shapley, ax=left)
left.set_title("Shapley values of 40 patients")
FitDisplay.from_estimator(model, X_test, y_test, feature="BMI", ax=right)
right.set_title("The fit along one feature")
plt.show()

"""
Strings
=======

A kernel needs no vectors. :class:`~skrkhs.kernels.Spectrum` compares two strings by the
substrings of length k that they share, so a list of strings of any lengths can be X.
Here a classifier finds DNA sequences that contain a motif, given only the labels.
"""

# %%
# Half of the generated sequences have the motif at a random offset, with some letters
# changed.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV, train_test_split

from skrkhs import RepresenterClassifier
from skrkhs.kernels import Spectrum

MOTIF = "TGACGTCATGCA"
rng = np.random.default_rng(0)


def generate_sequence(has_motif):
    """Return random letters, of which some may spell most of the motif."""
    letters = rng.choice(list("ACGT"), rng.integers(40, 70))
    if has_motif:
        window = letters[rng.integers(len(letters) - len(MOTIF)) :][: len(MOTIF)]
        window[:] = np.where(rng.random(len(MOTIF)) < 0.9, list(MOTIF), window)
    return "".join(letters)


labels = np.arange(1000) % 2
X, X_test, y, y_test = train_test_split(
    [generate_sequence(label) for label in labels], labels, random_state=0
)
print(*X[:3], sep="\n")

# %%
# Short substrings occur everywhere by chance, and long ones seldom survive the changes,
# so k is worth a search.

lengths = range(1, 13)
search = GridSearchCV(
    RepresenterClassifier(alpha=0.1, kernel=Spectrum().normalized()),
    {"kernel__kernel__k": lengths},
    cv=3,
).fit(X, y)
k = search.best_params_["kernel__kernel__k"]
print(f"k = {k}, test accuracy {search.score(X_test, y_test):.3f}")

# %%
# The fitted function takes any string. Its values on the substrings of one test
# sequence show where the evidence lies.

text = next(text for text in X_test if MOTIF in text)
scores = search.best_estimator_.function_(
    [text[i : i + k] for i in range(len(text) - k + 1)]
)
start = text.index(MOTIF)

_, (top, bottom) = plt.subplots(2, figsize=(10, 6), layout="constrained")
top.errorbar(
    lengths,
    search.cv_results_["mean_test_score"],
    search.cv_results_["std_test_score"],
    marker="o",
)
top.set(
    title="The search", xlabel="k", ylabel="cross-validated accuracy", xticks=lengths
)
bottom.axvspan(
    start - 0.5,
    start + len(MOTIF) - 0.5,
    color="C1",
    alpha=0.2,
    lw=0,
    label="the motif",
)
bottom.bar(np.arange(len(scores)) + (k - 1) / 2, scores)
bottom.set_xticks(range(len(text)), list(text), family="monospace")
bottom.set(
    title="One test sequence",
    ylabel=f"f on each run of {k} letters",
    xlim=(-1, len(text)),
)
bottom.legend()
plt.show()

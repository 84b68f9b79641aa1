"""Metadata routing from ``fit`` to the splitter in a ``cv`` parameter."""

from typing import Any, ClassVar

from sklearn import get_config
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    process_routing,
)


class SplitterRoutingMixin:
    """Passes ``groups`` and other metadata of ``fit`` on to ``cv``. It has no state."""

    cv: Any
    __metadata_request__fit: ClassVar = {"groups": UNUSED}  # the splitter requests it

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of `fit`'s metadata to this estimator and to ``cv``."""
        router = super().get_metadata_routing()  # type: ignore[misc]
        if not hasattr(self.cv, "split"):
            return router
        mapping = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=self.cv, method_mapping=mapping)

    def _get_split_params(self, groups: Any, params: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments for ``cv.split``."""
        params = params if groups is None else params | {"groups": groups}
        if not params:
            return params
        if hasattr(self.cv, "split") and get_config()["enable_metadata_routing"]:
            return process_routing(self, "fit", **params).splitter.split
        if unknown := params.keys() - {"groups"}:
            raise TypeError(f"fit got an unexpected argument {unknown.pop()!r}.")
        if not hasattr(self.cv, "split"):
            raise ValueError(
                f"cv={self.cv!r} would ignore groups. Pass a splitter that reads them, "
                "such as cv=GroupKFold()."
            )
        return params

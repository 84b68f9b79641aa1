"""Sphinx settings. The build needs no network, and its pages load no other host."""

import importlib
import inspect
import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.util import logging
from sphinx_gallery.sorting import ExplicitOrder

import skrkhs

PUBLIC_MODULES = [
    "diagnostics",
    "inspection",
    "kernels",
    "measures",
    "plotting",
    "testing",
]
GALLERY_ORDER = [
    "plot_kernel_ridge.py",
    "plot_mixed_frame.py",
    "plot_explanations.py",
    "plot_intervals.py",
    "plot_seasonal_series.py",
    "plot_raster.py",
    "plot_million_samples.py",
    "plot_multiple_kernels.py",
    "plot_strings.py",
    "plot_feature_maps.py",
    "plot_brownian_motion.py",
    "plot_not_a_kernel.py",
    "plot_norm_ball.py",
]

project = "skrkhs"
release = skrkhs.__version__

extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"
smartquotes = False
toc_object_entries_show_parents = "hide"
# Links to headings are written as on GitHub, so the pages also read in the checkout.
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False

plot_formats = [("png", 120)]
plot_include_source = True
plot_html_show_formats = plot_html_show_source_link = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "abort_on_example_error": True,
    "capture_repr": ("_repr_html_",),
    "download_all_examples": False,
    "notebook_extensions": set(),
    "remove_config_comments": True,
    "show_signature": False,
    "within_subsection_order": ExplicitOrder([*GALLERY_ORDER, "*"]),
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = f"skrkhs {release}"
html_static_path = ["_static"]
html_css_files = ["style.css"]
html_math_renderer = "mathml"
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {page: [] for page in ["index", "start", "performance"]}
html_theme_options = {
    "header_links_before_dropdown": 6,
    "footer_start": [],
    "footer_end": [],
    "secondary_sidebar_items": ["page-toc"],
}


def skip_member(app, what, name, member, skip, options):
    """Skip all but skrkhs's methods. The class docstring lists fitted attributes."""
    if what != "class":
        return None
    if skip or not inspect.isroutine(member) or name.endswith("_request"):
        return True
    return not member.__module__.startswith("skrkhs")


def escape_markup(app, what, name, member, options, lines):
    """Keep the shape (n_components_,) and the size |x| from being read as markup."""
    for i, line in enumerate(lines):
        if line.strip().startswith(">>>"):
            break
        lines[i] = re.sub(
            r"(`+).*?\1|(_(?=[,)])|\|)", lambda m: "\\" * bool(m[2]) + m[0], line
        )


def trim_snippets(app, doctree):
    """Drop the blank line that doctest needs before a closing fence."""
    for block in list(doctree.findall(nodes.literal_block)):
        if block.get("language") == "pycon":
            block.rawsource = block.rawsource.rstrip()
            block[:] = [nodes.Text(block.rawsource)]


def write_mathml(writer, node):
    """Write a formula as MathML, which unlike MathJax needs no script."""
    writer.body.append(tex2mathml(node.astext(), isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def check_api(app, env):
    """Warn of each public name that `api.md` omits."""
    documented = env.domains["py"].objects
    for module in ["skrkhs", *(f"skrkhs.{name}" for name in PUBLIC_MODULES)]:
        for name in importlib.import_module(module).__all__:
            if f"{module}.{name}" not in documented:
                logging.getLogger(__name__).warning(f"api.md lacks {module}.{name}")


def setup(app):
    """Connect the hooks above."""
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("autodoc-skip-member", skip_member)
    app.connect("autodoc-process-docstring", escape_markup, priority=600)
    app.connect("doctree-read", trim_snippets)
    app.connect("env-check-consistency", check_api)

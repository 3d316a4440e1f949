import scipy_probsolve

project, release = "scipy_probsolve", scipy_probsolve.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build", "examples"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 2
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py",
    "abort_on_example_error": True,
    "download_all_examples": False,
}

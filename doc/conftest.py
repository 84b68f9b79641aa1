"""Only the pages hold doctests: skip the scripts, and what the build generates."""

collect_ignore_glob = ["*.py", "_build", "gallery", "reference"]

import sys

# MuJoCo has no build for older versions, so the extra installs nothing there.
collect_ignore_glob = ["test_*.py"] if sys.version_info < (3, 11) else []

import importlib.util

# Every test here makes its models with torch, even those of the reader that needs none.
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]

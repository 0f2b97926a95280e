import importlib.util

if importlib.util.find_spec("jax") is None:
    collect_ignore_glob = ["test_*.py"]

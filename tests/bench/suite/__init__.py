"""What `compare.py`, `bench.py` and `check_nexmark.py` are made of."""

"""Speed and accuracy benchmarks, with baselines and lower bounds. `make bench` runs them."""

"""The reader and the SVMs, with their training and scoring. This package never imports pyspark."""

import os

# OpenMP reads both variables when torch is imported. With the default spin count of 300,000,
# busy-waiting threads make training many times slower when other processes compete for the cores.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# oneDNN compiles a kernel for each matrix multiplication shape, and by default caches only 1,024.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
# ONNX Runtime sends usage telemetry to Microsoft by default.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

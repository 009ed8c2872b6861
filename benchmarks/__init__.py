"""Long studies of speed and calibration. Run each as ``python -m benchmarks.<name>``."""

"""Gold files, review labels, metrics and calibration."""

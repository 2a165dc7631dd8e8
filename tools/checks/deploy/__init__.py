"""Checks of the image, the chart and the monitoring files, against the real binary."""

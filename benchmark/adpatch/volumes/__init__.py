"""Volumes: every image read, checked, smoothed and cropped once."""

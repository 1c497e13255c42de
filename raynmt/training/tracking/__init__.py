"""Mirrors run folders into MLflow. No other package imports it."""

"""Configuration, addon descriptors, detection and effective abilities."""

"""The ways to turn a prepared fundus into a score."""

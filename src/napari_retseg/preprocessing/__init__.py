"""Preparation: field of view, channel, polarity and working scale."""

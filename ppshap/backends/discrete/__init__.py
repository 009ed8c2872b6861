"""Conditioning discrete networks, exactly."""

"""A ColorChecker in the picture: finding it, reading it and calibrating from it."""

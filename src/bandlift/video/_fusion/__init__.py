"""The default video method: aligned samples from neighbouring frames, fused with a prediction."""

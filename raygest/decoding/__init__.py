"""From a frame network's outputs to labels."""

"""The parts of the comparison between lifts, the kernel trick and approximations."""

"""Speed-ups that `apply.accelerate` gives to a plain model. They change no result beyond rounding."""

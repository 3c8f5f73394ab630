"""From episodes to figures, and from figures to what a person reads."""

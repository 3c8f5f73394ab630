"""From credited episodes to updates: samples, advantages, the league and the loop."""

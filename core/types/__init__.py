"""The plain data that everything else passes around."""

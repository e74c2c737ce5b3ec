"""From a configuration to a compiled round: its parts, its weights and its plans."""

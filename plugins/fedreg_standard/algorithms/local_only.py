"""The baseline without federation: all weights are local, so every client trains alone."""

from fedreg.protocol import Recipe

RECIPE = Recipe(
    name="local-only",
    description="Every client trains its own model, and nothing is sent.",
    evaluation="personal",
    defaults={"local": "@all"},
)

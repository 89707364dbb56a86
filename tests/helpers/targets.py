"""The targets that end-to-end tests run on."""

COMPILED = ("cpu",)
TARGETS = ("interp", *COMPILED)

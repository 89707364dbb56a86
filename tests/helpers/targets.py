"""The targets that end-to-end tests run on."""

COMPILED = ()
TARGETS = ("interp", *COMPILED)

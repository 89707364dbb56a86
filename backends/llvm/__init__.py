"""The CPU back end: scheduled IR becomes LLVM IR, then an object file."""
